//! `whatif` over what simulated engines recorded, where the truth is known.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use weir_config::{Config, Overrides};
use weir_insight::whatif::{
    LimitSource, Prediction, Problem, Question, Recording, Replicas, Settings, Subject, WhatIf, each_record,
    whatif,
};
use weir_ledger::{Ledger, Options, Selection};
use weir_model::Prices;
use weir_sim::{Fault, FaultKind, Job, Prefix, Profile, Scenario, Workload};
use weir_types::{Moment, Objective, Outcome, Record, ServiceEvent, ServiceEventKind};

use crate::incident::chat;
use crate::simulated::{arrivals, p95_total_ms, recording, records, scenario, write_ledger};

/// Unlike any built-in profile. It is saturated at about 20 requests a second.
const ENGINE: Profile = Profile {
    prices: Prices { step: 0.02, prompt_token: 2e-4, output_token: 5e-4, ..Profile::A100.prices },
    noise: 0.1,
    ..Profile::A100
};

/// Short, so that a test has few steps to play.
fn jobs(per_second: f64, requests: f64, seed: u64) -> Vec<Job> {
    let mut jobs = arrivals(Workload::Chat, per_second, requests / per_second, seed);
    jobs.iter_mut().for_each(|job| job.scale(0.15, 0.1));
    jobs
}

fn on(engine: Profile, per_second: f64) -> Scenario {
    scenario(&[engine], jobs(per_second, 250.0, 1), 1)
}

fn ask(records: &[Record], question: &Question) -> WhatIf {
    whatif(Subject::Ledger(&recording(records), None), question).unwrap()
}

fn config(text: &str) -> Option<Config> {
    Some(Config::parse(text, &Overrides::default()).unwrap())
}

fn predict(subject: Subject<'_>, question: &Question) -> Prediction {
    let answer = whatif(subject, question).unwrap();
    answer.prediction.clone().unwrap_or_else(|| panic!("{answer}"))
}

/// In p95 total latency, when an engine fitted to `recorded` is sent the requests of `other`.
fn error_on(recorded: &[Record], other: &Scenario) -> f64 {
    let jobs = other.requests.iter().map(|request| request.job.clone()).collect();
    let prediction = predict(Subject::TraceOnLedger(jobs, &recording(recorded)), &Question::default());
    (prediction.figures.total_ms.unwrap().p95 / p95_total_ms(&records(other)) - 1.0).abs()
}

fn event(second: i64, kind: ServiceEventKind, settings: BTreeMap<String, String>) -> ServiceEvent {
    let backend = (kind != ServiceEventKind::Config).then(|| "engine-1".into());
    ServiceEvent { at: Timestamp::from_second(second).unwrap(), backend, kind, text: String::new(), settings }
}

fn twice_the_load_is_within_9_percent(streamed: bool) {
    let mut light = scenario(&[ENGINE], jobs(6.0, 1000.0, 1), 1);
    light.requests.iter_mut().for_each(|request| request.streamed = streamed);
    let error = error_on(&records(&light), &scenario(&[ENGINE], jobs(12.0, 1000.0, 2), 2));
    assert!(error < 0.09, "{error}");
}

#[test]
fn twice_the_load_is_predicted_from_a_light_range_of_streams() {
    twice_the_load_is_within_9_percent(true);
}

#[test]
fn twice_the_load_is_predicted_from_a_light_range_without_streams() {
    twice_the_load_is_within_9_percent(false);
}

#[test]
fn an_engine_whose_every_prefill_step_is_slow_is_told_from_one_with_dear_tokens() {
    let prices = Prices { prompt_token: 1e-4, output_token: 4e-4, ..ENGINE.prices };
    let engine = Profile { prices, prefill_step_seconds: 0.06, ..ENGINE };
    let answer = ask(&records(&on(engine, 5.0)), &Question::default());
    assert!((answer.engine.prefill_step_ms / 60.0 - 1.0).abs() < 0.2, "{answer}");
}

#[test]
fn slow_spells_are_found_in_an_engine_that_has_them_and_in_no_other() {
    let spread = |speeds: [f64; 3]| {
        let mut range = scenario(&[ENGINE], jobs(9.0, 800.0, 1), 1);
        let spell = |(number, speed)| Fault {
            at: Moment::from_seconds(7.0 * f64::from(number)),
            engine: 0,
            kind: FaultKind::Speed(speed),
        };
        range.faults = (0..13).zip(speeds.into_iter().cycle()).map(spell).collect();
        ask(&records(&range), &Question::default()).engine.speed_spread
    };
    assert_eq!(spread([1.0; 3]), None);
    // The logarithms of these have a standard deviation of 0.18.
    let found = spread([0.8, 1.0, 1.25]);
    assert!(found.is_some_and(|spread| (0.1..0.25).contains(&spread)), "{found:?}");
}

#[test]
fn the_spread_of_a_short_range_allows_for_the_luck_of_its_lengths() {
    // An idle engine, so that nothing but the lengths can move a request's time.
    let recording = recording(&records(&scenario(&[ENGINE], jobs(0.02, 60.0, 1), 1)));
    let question = Question { load: 0.99, ..Question::default() };
    let prediction = predict(Subject::Ledger(&recording, Some(Profile { noise: 0.0, ..ENGINE })), &question);
    let [low, high] = prediction.p95_total_range_ms.unwrap();
    assert!(high > 1.1 * low, "{prediction}");
}

#[test]
fn the_baseline_is_the_config_under_which_most_requests_came() {
    let mut capped = on(ENGINE, 10.0);
    capped.config.backends[0].max_concurrency = Some(6);
    let other = Config { observe: true, ..capped.config.clone() }.recorded();
    let mut recording = recording(&records(&capped));
    let configs = [(-90, &other), (-60, &capped.config.recorded()), (20, &other), (9000, &BTreeMap::new())];
    recording
        .add_events(&configs.map(|(at, settings)| event(at, ServiceEventKind::Config, settings.clone())));
    let answer = whatif(Subject::Ledger(&recording, None), &Question::default()).unwrap();
    let fit = answer.fit.as_ref().unwrap();
    assert_eq!((fit.settings, fit.good), (Settings::Recorded, true), "{answer}");
    assert!(fit.replayed.queue_ms.unwrap().p95 > 500.0, "{answer}");
    assert!(answer.notes[0].contains("settings changed at 1970-01-01 00:00:20"), "{answer}");
}

#[test]
fn what_an_operator_changed_is_part_of_the_baseline() {
    let mut capped = on(ENGINE, 10.0);
    capped.config.backends[0].max_concurrency = Some(6);
    let mut started = Config { observe: true, ..capped.config.clone() };
    started.classes.values_mut().for_each(|class| class.observe = Some(true));
    let unset = started.classes.keys().map(|class| (format!("classes.{class}.observe"), String::new()));
    let enforce: BTreeMap<_, _> = unset.chain([("observe".into(), "false".into())]).collect();
    for (enforced_at, is_in_range) in [(-30, false), (1, true)] {
        let mut recording = recording(&records(&capped));
        recording.add_events(&[
            event(-60, ServiceEventKind::Config, started.recorded()),
            event(enforced_at, ServiceEventKind::Action, enforce.clone()),
            // As a cancel is, which changes no setting.
            event(10, ServiceEventKind::Action, BTreeMap::new()),
        ]);
        let answer = whatif(Subject::Ledger(&recording, None), &Question::default()).unwrap();
        let fit = answer.fit.as_ref().unwrap();
        assert!(fit.good && fit.replayed.queue_ms.unwrap().p95 > 500.0, "{answer}");
        assert_eq!(
            answer.notes.iter().any(|note| note.contains("settings changed")),
            is_in_range,
            "{answer}"
        );
    }
}

#[test]
fn an_engine_is_credited_with_no_more_than_it_can_do_whichever_class_is_behind() {
    let engine = Profile { max_sequences: 4, ..ENGINE };
    let most_tokens_per_second = 4.0 / engine.prices.step;
    for batch_every in [1, 3, 5] {
        let mut mixed = on(engine, 6.0);
        for (number, request) in mixed.requests.iter_mut().enumerate() {
            let (class, tokens) = if number % batch_every == 0 { ("batch", 200) } else { ("standard", 10) };
            (request.class, request.job.output_tokens) = (class.into(), tokens);
        }
        let fit = ask(&records(&mixed), &Question::default()).fit.unwrap();
        for figures in [fit.recorded, fit.replayed] {
            let share = figures.output_tokens_per_second / most_tokens_per_second;
            assert!((0.55..1.0).contains(&share), "one in {batch_every} is batch: {share}");
        }
    }
}

#[test]
fn slots_and_config_are_read_from_behind_a_page_of_other_events() {
    let (directory, mut light) = (tempfile::tempdir().unwrap(), on(ENGINE, 2.0));
    light.requests.truncate(5);
    light.requests.iter_mut().for_each(|request| request.job.arrival += Duration::from_secs(2000));
    write_ledger(directory.path(), records(&light));
    let slots = |count: &str| BTreeMap::from([("total_slots".to_owned(), count.to_owned())]);
    let events = [
        event(1, ServiceEventKind::Config, light.config.recorded()),
        event(2, ServiceEventKind::Seen, slots("4")),
        event(3, ServiceEventKind::Changed, slots("24")),
    ];
    let flapping = (4..1100).map(|second| event(second, ServiceEventKind::Ejected, BTreeMap::new()));
    let ledger = Ledger::open(Options {
        row_age: Duration::MAX,
        rollup_age: Duration::MAX,
        ..Options::new(directory.path())
    });
    events.into_iter().chain(flapping).for_each(|event| ledger.submit_event(event));
    ledger.close();
    let read = Recording::read(
        &weir_ledger::Reader::open(directory.path()).unwrap(),
        &Selection::default(),
        Timestamp::now(),
    )
    .unwrap();
    assert_eq!(read.engines.slots, Some(24));
    assert_eq!(read.config.unwrap().classes, light.config.classes);
}

#[test]
fn slots_that_were_full_are_found_whether_or_not_the_gateway_held_back() {
    for observe in [true, false] {
        let mut full = on(Profile { max_sequences: 8, ..ENGINE }, 11.0);
        full.config.observe = observe;
        let answer = ask(&records(&full), &Question::default());
        assert_eq!((answer.engine.slots.value, answer.engine.slots.source), (Some(8), LimitSource::Reached));
        assert!(answer.fit.as_ref().unwrap().good && answer.prediction.is_none(), "{answer}");
    }
}

#[test]
fn an_overloaded_range_in_which_nothing_was_held_is_replayed_as_observed() {
    let mut flood = on(ENGINE, 30.0);
    flood.config.observe = true;
    let fit = ask(&records(&flood), &Question::default()).fit.unwrap();
    assert_eq!((fit.settings, fit.good), (Settings::Observe, true), "{fit}");
}

#[test]
fn a_load_beyond_anything_seen_is_marked_and_a_lighter_one_is_not() {
    let recording = recording(&records(&on(ENGINE, 5.0)));
    let at = |load| predict(Subject::Ledger(&recording, None), &Question { load, ..Question::default() });
    let (light, heavy) = (at(0.5), at(8.0));
    assert!(light.extrapolations.is_empty() && !light.overloaded, "{light}");
    assert!(heavy.extrapolations.len() == 2 && heavy.overloaded, "{heavy}");
    assert!((heavy.figures.requests_per_second / light.figures.requests_per_second - 16.0).abs() < 0.2);
    assert!(
        (light.littles_law.in_flight.unwrap() / light.figures.mean_in_flight - 1.0).abs() < 0.15,
        "{light}"
    );
}

#[test]
fn an_engine_that_changed_speed_in_the_range_gets_no_prediction() {
    let mut changed = on(ENGINE, 3.0);
    changed.faults = vec![Fault { at: Moment::from_seconds(40.0), engine: 0, kind: FaultKind::Speed(0.35) }];
    let answer = ask(&records(&changed), &Question { load: 2.0, ..Question::default() });
    assert!(answer.prediction.is_none() && answer.to_string().contains("The fit is bad"), "{answer}");
}

#[test]
fn sampled_rows_and_refused_requests_count_as_load() {
    let mut alike = on(ENGINE, 8.0);
    alike.requests.iter_mut().for_each(|request| request.job.output_tokens = 20);
    let all = records(&alike);
    let thinned = all.iter().step_by(2).enumerate().map(|(n, record)| match n % 4 {
        0 => Record {
            outcome: Some(Outcome::Refused),
            output_tokens: 0,
            backend: None,
            weight: 2.0,
            ..record.clone()
        },
        _ => Record { weight: 2.0, ..record.clone() },
    });
    let rate = |records: &[Record]| {
        let prediction = predict(Subject::Ledger(&recording(records), Some(ENGINE)), &Question::default());
        prediction.figures.output_tokens_per_second
    };
    assert!((rate(&thinned.collect::<Vec<_>>()) / rate(&all) - 1.0).abs() < 0.03);
}

#[test]
fn an_engine_that_came_back_under_another_name_is_still_one_replica() {
    let mut restarted = scenario(&[ENGINE], jobs(8.0, 120.0, 1), 1);
    restarted.requests[60..].iter_mut().for_each(|request| request.job.arrival += Duration::from_secs(30));
    let mut records = records(&restarted);
    records[60..].iter_mut().for_each(|record| record.backend = Some("its-successor".into()));
    let fit = ask(&records, &Question::default()).fit.unwrap();
    assert_eq!((fit.replicas, fit.good), (1, true), "{fit}");
}

#[test]
fn littles_law_holds_where_a_request_is_mostly_its_own_work() {
    let prices = Prices { step: 0.002, output_token: 0.0052, ..ENGINE.prices };
    let engine = Profile { prices, prefill_step_seconds: 0.04, ..ENGINE };
    let prediction = predict(Subject::Trace(jobs(1.0, 300.0, 1), engine), &Question::default());
    let ratio = prediction.littles_law.in_flight.unwrap() / prediction.figures.mean_in_flight;
    assert!((0.8..1.25).contains(&ratio), "{prediction}");
}

#[test]
fn a_thin_sample_gets_no_prediction() {
    let all = records(&scenario(&[ENGINE], jobs(8.0, 140.0, 1), 1));
    let half: Vec<_> = all.into_iter().step_by(2).map(|record| Record { weight: 2.0, ..record }).collect();
    let answer = ask(&half, &Question { load: 2.0, ..Question::default() });
    assert!(answer.prediction.is_none() && answer.to_string().contains("rows_per_second"), "{answer}");
}

#[test]
fn cached_prompt_tokens_cost_no_prefill() {
    let mut cached = on(ENGINE, 6.0);
    cached.detailed_usage = true;
    for job in cached.requests.iter_mut().step_by(2).map(|request| &mut request.job) {
        (job.prompt_tokens, job.prefix) =
            (job.prompt_tokens + 2048, Prefix { block_tokens: 512, blocks: [1, 2, 3, 4].into() });
    }
    let answer = ask(&records(&cached), &Question::default());
    assert!((answer.engine.prompt_token_ms / 0.2 - 1.0).abs() < 0.25, "{answer}");
}

#[test]
fn a_config_that_moves_a_tenant_to_batch_shortens_the_others_wait() {
    let mut shared = on(Profile { max_sequences: 8, ..ENGINE }, 16.0);
    shared.requests.iter_mut().step_by(2).for_each(|request| request.tenant = "etl".into());
    let recording = recording(&records(&shared));
    let question = Question { config: config("[tenants.etl]\nclass = 'batch'"), ..Question::default() };
    let classes = predict(Subject::Ledger(&recording, None), &question).by_class;
    let wait = |class: &str| classes[class].queue_ms.unwrap().p95;
    assert!(3.0 * wait("standard") < wait("batch"), "{classes:?}");
}

#[test]
fn the_replicas_that_are_named_hold_the_objective_and_one_fewer_does_not() {
    let objective = Objective { ttft: Some(Duration::from_millis(400)), min_tokens_per_second: Some(20.0) };
    let question = Question { objective, replicas: Replicas::Holding(0.95), ..Question::default() };
    let answer = whatif(Subject::Trace(jobs(45.0, 600.0, 1), ENGINE), &question).unwrap();
    let (sizing, prediction) = (answer.sizing.as_ref().unwrap(), answer.prediction.as_ref().unwrap());
    let replicas = sizing.replicas.unwrap();
    let share =
        |count| sizing.tried.iter().find(|trial| trial.replicas == count).unwrap().within_objective_share;
    assert!(share(replicas) >= 0.95 && share(replicas - 1) < 0.95, "{answer}");
    assert!(prediction.littles_law.fewest_replicas.unwrap() <= replicas, "{answer}");

    let objective = Objective { min_tokens_per_second: Some(100.0), ..objective };
    let answer =
        whatif(Subject::Trace(jobs(5.0, 100.0, 1), ENGINE), &Question { objective, ..question }).unwrap();
    assert_eq!(answer.sizing.unwrap().replicas, None);
    assert_eq!(answer.prediction.unwrap().littles_law.fewest_replicas, None);
}

#[test]
fn what_cannot_be_replayed_says_why() {
    let problem = |subject, load| whatif(subject, &Question { load, ..Question::default() }).unwrap_err();
    let later = |job| Job { arrival: Moment::from_seconds(1.0), ..job };
    assert_eq!(problem(Subject::Trace(vec![Job::new(5, 5)], ENGINE), 1.0), Problem::NoTime);
    assert_eq!(
        problem(Subject::Trace(vec![later(Job::new(5, u32::MAX))], ENGINE), 1.0),
        Problem::TooLong(u32::MAX)
    );
    assert!(matches!(
        problem(Subject::Trace(jobs(5.0, 2000.0, 1), ENGINE), 1000.0),
        Problem::TooManyRequests(_)
    ));

    let mut records = records(&scenario(&[ENGINE; 2], jobs(5.0, 80.0, 1), 1));
    let few = recording(&records[..10]);
    assert!(matches!(problem(Subject::Ledger(&few, None), 2.0), Problem::TooFewAnswers { found: 10, .. }));
    records.iter_mut().for_each(|record| record.model = record.backend.clone());
    let two_models = recording(&records);
    assert_eq!(problem(Subject::Ledger(&two_models, None), 2.0), Problem::SeparateFleets);
}

#[test]
fn a_ledger_gives_the_same_fit_as_the_records_that_went_into_it() {
    let (directory, records) = (tempfile::tempdir().unwrap(), records(&on(ENGINE, 6.0)));
    write_ledger(directory.path(), records.clone());
    let read = Recording::read(
        &weir_ledger::Reader::open(directory.path()).unwrap(),
        &Selection::default(),
        Timestamp::now(),
    )
    .unwrap();
    let answer = whatif(Subject::Ledger(&read, None), &Question::default()).unwrap();
    assert_eq!(answer.fit.as_ref().unwrap().requests, records.len() as u64);
    assert!((answer.engine.step_ms / 20.0 - 1.0).abs() < 0.05, "{answer}");
}

#[test]
fn requests_that_share_an_instant_at_the_end_of_a_page_are_read_once_each() {
    let directory = tempfile::tempdir().unwrap();
    write_ledger(directory.path(), (0..10_050).map(|n| chat(&n.to_string(), n / 70, 0.0, 0.0)).collect());
    let mut ids = Vec::new();
    let visit = |record: &Record| {
        ids.push(record.uid.parse::<u64>().unwrap());
        Ok(())
    };
    each_record(&weir_ledger::Reader::open(directory.path()).unwrap(), &Selection::default(), visit).unwrap();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..10_050));
}

#[test]
fn agents_that_thrash_one_cache_are_told_that_two_help_and_that_the_figure_is_rough() {
    const SECONDS: f64 = 200.0;
    let engine = Profile { kv_tokens: 100_000, ..Profile::A100 };
    let agents = |replicas: usize| {
        let sessions = weir_sim::Sessions::built_in(1).scaled(0.2, 0.2, Duration::from_secs(10), 3.0);
        let mut requests = Vec::new();
        for seed in 0..14 {
            let span = [f64::from(seed), SECONDS].map(Moment::from_seconds);
            sessions.add_agent(&mut requests, "dev", span, seed as u64);
        }
        let mut scenario = Scenario::new(&vec![engine; replicas], requests, 1);
        (scenario.config.observe, scenario.detailed_usage) = (true, true);
        scenario.until = Moment::from_seconds(SECONDS);
        (records(&scenario), scenario.config)
    };
    let (recorded, config) = agents(1);
    let mut recording = recording(&recorded);
    (recording.config, recording.engines.kv_size_tokens) = (Some(config), Some(100_000.0));
    let question = Question { replicas: Replicas::Count(2), ..Question::default() };
    let answer = whatif(Subject::Ledger(&recording, None), &question).unwrap();
    assert_eq!(
        (answer.engine.kv_tokens.value, answer.engine.kv_tokens.source),
        (Some(100_000), LimitSource::Reported)
    );
    let predicted =
        answer.prediction.as_ref().unwrap_or_else(|| panic!("{answer}")).figures.total_ms.unwrap().p95;
    let (before, after) = (p95_total_ms(&recorded), p95_total_ms(&agents(2).0));
    assert!(after < 0.6 * before && (predicted / after - 1.0).abs() < 0.15, "{after}: {answer}");
    assert!(answer.to_string().contains("rough guide"), "{answer}");
}
