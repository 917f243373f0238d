//! Who shares an answer, in virtual time. Flights and answers are plain numbers here.

use weir_config::{Cached, Sharing};
use weir_share::{Breaker, Directive, Eligibility, Question, SimilarAnswers, Table, Verdict, details};
use weir_types::Moment;

fn at(seconds: f64) -> Moment {
    Moment::from_seconds(seconds)
}

fn eligibility(settings: &Sharing, body: u8, key: Option<u8>) -> Eligibility {
    Eligibility::new(settings, true, false, key.map(|key| [key; 32]), Directive::Any, || [body; 32]).unwrap()
}

/// Flies and ends with a whole answer.
fn compute(table: &mut Table<u8, u8>, now: Moment, eligibility: &Eligibility, answer: u8, bytes: usize) {
    table.announce(eligibility, &answer);
    table.withdraw(&eligibility.aliases().collect::<Vec<_>>(), |flight| *flight == answer);
    table.keep(now, eligibility.digest, eligibility.aliases(), &answer, bytes);
}

#[test]
fn a_request_that_can_share_nothing_is_never_hashed() {
    let hashed = || panic!("hashed");
    let (default, off) = (Sharing::default(), Sharing { join: false, ..Sharing::default() });
    assert_eq!(Eligibility::new(&default, false, false, None, Directive::Any, hashed), None);
    assert_eq!(Eligibility::new(&default, true, false, None, Directive::NoStore, hashed), None);
    assert_eq!(Eligibility::new(&off, true, false, None, Directive::Any, hashed), None);
}

#[test]
fn a_key_holds_its_body_until_its_answer_expires() {
    let settings = Sharing::default();
    let (mut table, first, other) =
        (Table::new(&settings), eligibility(&settings, 1, Some(9)), eligibility(&settings, 2, Some(9)));
    compute(&mut table, at(10.0), &first, 7, 100);
    assert_eq!(table.decide(at(309.0), &first, |_| true), Verdict::Hit(7));
    assert_eq!(table.decide(at(309.0), &other, |_| true), Verdict::Conflict);
    assert_eq!(table.decide(at(309.0), &eligibility(&settings, 1, None), |_| true), Verdict::Lead);
    assert_eq!(table.decide(at(310.0), &other, |_| true), Verdict::Lead);
    assert_eq!(table.occupancy(at(310.0)).bytes, 0);
}

#[test]
fn a_key_that_gets_anothers_answer_is_bound_to_its_body_too() {
    let settings = Sharing { cache: Cached::Deterministic, ..Sharing::default() };
    let mut table = Table::new(&settings);
    table.announce(&eligibility(&settings, 1, None), &5);
    compute(&mut table, at(0.0), &eligibility(&settings, 2, None), 6, 100);
    assert_eq!(
        table.decide(at(0.0), &eligibility(&settings, 1, Some(8)), |flight| *flight == 5),
        Verdict::Joined
    );
    assert_eq!(table.decide(at(0.0), &eligibility(&settings, 2, Some(9)), |_| true), Verdict::Hit(6));
    for key in [8, 9] {
        assert_eq!(table.decide(at(0.0), &eligibility(&settings, 3, Some(key)), |_| true), Verdict::Conflict);
    }
}

#[test]
fn a_flight_that_was_replaced_does_not_take_its_successor_with_it() {
    let settings = Sharing::default();
    let (mut table, same) = (Table::<u8, u8>::new(&settings), eligibility(&settings, 1, None));
    table.announce(&same, &1);
    assert_eq!(table.decide(at(0.0), &same, |_| false), Verdict::Lead);
    table.announce(&same, &2);
    table.withdraw(&same.aliases().collect::<Vec<_>>(), |flight| *flight == 1);
    assert_eq!(table.decide(at(0.0), &same, |flight| *flight == 2), Verdict::Joined);
}

#[test]
fn the_cache_keeps_to_its_size_and_gives_only_a_bodys_newest_fresh_answer() {
    let settings = Sharing { cache: Cached::Deterministic, cache_bytes: 50_000, ..Sharing::default() };
    let (mut table, mut random) = (Table::new(&settings), fastrand::Rng::with_seed(3));
    let (mut now, mut newest) = (at(0.0), [None; 40]);
    for _ in 0..20_000 {
        now = now.plus_seconds(random.f64() * 40.0);
        let (body, answer) = (random.u8(0..40), random.u8(..));
        let (eligibility, newest) = (eligibility(&settings, body, None), &mut newest[usize::from(body)]);
        if let Verdict::Hit(found) = table.decide(now, &eligibility, |_| true) {
            assert!(newest.is_some_and(|(kept, since)| kept == found && now - since < settings.cache_ttl));
        }
        if random.bool() {
            let bytes = if random.u8(..) == 0 { 60_000 } else { random.usize(..12_000) };
            compute(&mut table, now, &eligibility, answer, bytes);
            *newest = Some((answer, now));
        }
        assert!(table.occupancy(now).bytes <= settings.cache_bytes);
    }
    let left = table.occupancy(now + settings.cache_ttl);
    assert!(table.hits > 1000 && left.evictions > 1000, "{} hits, {left:?}", table.hits);
    assert_eq!((left.entries, left.bytes), (0, 0));
}

#[test]
fn the_nearest_question_answers_if_it_is_near_enough_in_the_same_context() {
    let mut answers = SimilarAnswers::new(&Sharing::default(), 0.99);
    let question = |context, last: f32| {
        Question::new([context; 32], &[[1.0 / 3.0; 9].as_slice(), &[last]].concat()).unwrap()
    };
    answers.keep(at(0.0), question(1, 0.0), 'a', 10);
    answers.keep(at(0.0), question(1, 0.1), 'b', 10);
    let found = [question(1, 0.01), question(1, 0.09), question(1, 0.3), question(2, 0.0)];
    assert_eq!(found.map(|asked| answers.find(at(1.0), &asked)), [Some('a'), Some('b'), None, None]);
    assert_eq!(answers.find(at(1.0), &Question::new([1; 32], &[1.0; 9]).unwrap()), None, "another model");
    assert_eq!(answers.find(at(300.0), &question(1, 0.0)), None);
    for no_direction in [&[][..], &[0.0], &[f32::NAN], &[f32::MAX; 2]] {
        assert_eq!(Question::new([1; 32], no_direction), None);
    }
}

#[test]
fn details_tell_numbers_names_and_negations_apart_and_ignore_the_rest() {
    for (one, other) in [
        ("Is it 5?", "Is it -5?"),
        ("What is 2 + 3", "What is 2 * 3"),
        ("Stay twenty-two days", "Stay twenty-six days"),
        ("Go from Paris to Lyon", "Go from Lyon to Paris"),
        ("It is safe", "It isn’t safe"),
        ("Tea with milk", "Tea without milk"),
        ("你好吗", "再见吧"),
    ] {
        assert_ne!(details(one), details(other));
    }
    assert_eq!(
        details("Hello. Why can't I see Anna's 3 files?"),
        details("why can I not open (Anna) 3 notes")
    );
}

#[test]
fn an_endpoint_that_keeps_failing_is_tried_once_in_a_pause_until_it_answers() {
    let mut breaker = Breaker::default();
    for _ in 0..3 {
        assert!(breaker.allows(at(1.0)));
        breaker.handle_result(at(1.0), false);
    }
    assert_eq!([5.9, 6.0, 6.1, 11.0].map(|now| breaker.allows(at(now))), [false, true, false, true]);
    breaker.handle_result(at(11.1), true);
    assert!(breaker.allows(at(11.2)) && breaker.allows(at(11.2)));
}
