use std::collections::HashSet;

use weir_insight::why::{Why, why};
use weir_ledger::{Options, Reader, import_samples};
use weir_types::{EngineSample, Freshness, Outcome, OwnLoad, Phases, Reason, Record, Route};

use crate::incident::{at, chat, ledger, victim};

#[test]
fn a_request_that_waited_behind_a_batch_job() {
    let (_dir, reader) = ledger(1000);
    let why = why(&reader, "victim", at(60)).unwrap().unwrap();
    let json = serde_json::to_string(&why).unwrap();
    assert_eq!(serde_json::from_str::<Record>(&json).unwrap(), victim());
    assert_eq!(serde_json::from_str::<Why>(&json).unwrap().to_string(), why.to_string());
    insta::assert_snapshot!(why);
}

#[test]
fn a_request_that_was_refused() {
    let (_dir, reader) = ledger(1000);
    insta::assert_snapshot!(why(&reader, "refused", at(60)).unwrap().unwrap());
}

#[test]
fn among_many_engines_a_request_with_none_is_shown_the_busiest_at_its_moment() {
    let dir = tempfile::tempdir().unwrap();
    let sample = |second, backend: u64| EngineSample {
        at: at(second),
        backend: backend.to_string().into(),
        freshness: Freshness::Fresh,
        signals: Default::default(),
        ours: OwnLoad { tokens_in_flight: backend, ..OwnLoad::default() },
        bypass_requests: None,
    };
    let samples = (0..60).flat_map(|second| (0..300).map(move |backend| sample(second, backend)));
    import_samples(&Options::new(dir.path()), samples).unwrap();
    let why = Why::of(Record::new("w".into(), at(30), Route::Chat));
    let engines = why.in_context(&Reader::open(dir.path()).unwrap(), at(60)).unwrap().engines;
    let shown: Vec<_> = engines.into_iter().filter_map(|engine| engine.sample).collect();
    assert_eq!(shown, [299, 298, 297, 296].map(|backend| sample(30, backend)));
}

#[test]
fn a_request_that_is_still_waiting() {
    let Record { held_by, blame, .. } = victim();
    let phases = Phases { queue_ms: 2500.0, ..Phases::default() };
    let arrived = Record::new("w".into(), at(30), Route::Chat);
    insta::assert_snapshot!(Why::of(Record {
        place_in_line: Some(37),
        held_by,
        blame,
        phases,
        total_ms: 2500.0,
        ..arrived
    }));
}

#[test]
fn signals_are_fresh_stale_or_missing_by_their_distance() {
    let (_dir, reader) = ledger(1000);
    let freshness = |second| {
        Why::of(chat("x", second, 0.0, 0.0)).in_context(&reader, at(9000)).unwrap().engines[0].freshness
    };
    assert_eq!([30, 130, 3000].map(freshness), [Freshness::Fresh, Freshness::Stale, Freshness::Missing]);
}

#[test]
fn a_request_that_did_not_wait_blames_nobody() {
    assert!(Why::of(Record { blame: victim().blame, ..chat("x", 0, 0.0, 2.0) }).explanation.is_empty());
}

#[test]
fn each_reason_has_words_of_its_own_and_is_in_the_manual() {
    let ending =
        |reason| Why::of(Record { outcome: Some(Outcome::Timeout), reason: Some(reason), ..victim() }).ending;
    assert_eq!(HashSet::from(Reason::ALL.map(ending)).len(), Reason::ALL.len());
    let manual = include_str!("../../../../docs/ledger.md");
    Reason::ALL.iter().for_each(|reason| assert!(manual.contains(&format!("`{reason}`")), "{reason}"));
}
