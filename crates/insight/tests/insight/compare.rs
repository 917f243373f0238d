//! `compare` over made-up traffic whose truth is known.

use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;
use weir_config::{Config, Overrides};
use weir_insight::compare::{
    CompareQuery, Comparison, Measure, ShareKind, Side, Verdict, WarningKind, WorkloadMeasure, compare,
};
use weir_ledger::{Ledger, LengthEdges, Options, Range, Reader};
use weir_sim::{Fault, FaultKind, Profile, Workload};
use weir_types::{Moment, Outcome, Record, ServiceEvent, ServiceEventKind};

use crate::incident::{at, chat};
use crate::simulated::{arrivals, records, scenario};

const SECONDS: u64 = 600;

#[derive(Clone, Copy)]
struct Traffic {
    requests: u64,
    longest_answer: u32,
    slowness: f64,
    /// How far the engine's speed wanders, every half minute.
    drift: f64,
}

const USUAL: Traffic = Traffic { requests: 600, longest_answer: 300, slowness: 1.0, drift: 0.02 };

impl Traffic {
    fn records(self, start: u64, seed: u64) -> Vec<Record> {
        let mut random = Rng::with_seed(seed);
        let spells: Vec<f64> =
            (0..SECONDS / 30).map(|_| 1.0 + self.drift * (2.0 * random.f64() - 1.0)).collect();
        let record = |n| {
            let second = n * SECONDS / self.requests;
            let slowness = self.slowness * spells[second as usize / 30] * (0.95 + 0.1 * random.f64());
            let (prompt_tokens, output_tokens) = (random.u32(100..1000), random.u32(20..self.longest_answer));
            let (ttft_ms, tpot_ms) = (f64::from(prompt_tokens) * 0.2 * slowness, 20.0 * slowness);
            Record {
                prompt_tokens: Some(prompt_tokens),
                output_tokens,
                ttft_ms: Some(ttft_ms),
                tpot_ms: Some(tpot_ms),
                total_ms: ttft_ms + tpot_ms * f64::from(output_tokens - 1),
                ..chat(&format!("r{start}-{n}"), start + second, 0.0, 0.0)
            }
        };
        (0..self.requests).map(record).collect()
    }
}

fn compared(before: &[Record], after: &[Record]) -> Comparison {
    let sides = [(before, 0), (after, SECONDS)].map(|(records, start)| {
        let mut side = Side::new(Range { from: at(start), to: at(start + SECONDS) });
        records.iter().for_each(|record| side.add(record));
        side
    });
    Comparison::of(sides, &[], &LengthEdges::default())
}

fn warnings(comparison: &Comparison) -> Vec<WarningKind> {
    comparison.warnings.iter().map(|warning| warning.id).collect()
}

fn event(second: u64, kind: ServiceEventKind, text: &str, settings: &[(&str, &str)]) -> ServiceEvent {
    let settings = settings.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    ServiceEvent { at: at(second), backend: Some("gpu-1".into()), kind, text: text.into(), settings }
}

/// An engine that comes back 20% slower from an upgrade, which a gateway that restarted with it sees as new.
fn upgrade() -> (TempDir, Reader) {
    let seen = |second, version, block_size| {
        event(
            second,
            ServiceEventKind::Seen,
            "vLLM",
            &[("version", version), ("block_size", block_size), ("models", "m")],
        )
    };
    let note = event(590, ServiceEventKind::Note, "Rolling out \x1b[2Jimage 7", &[]);
    slower_from_the_middle([seen(0, "0.31", "16"), note, seen(SECONDS, "0.32", "32")])
}

fn slower_from_the_middle(events: impl IntoIterator<Item = ServiceEvent>) -> (TempDir, Reader) {
    let dir = tempfile::tempdir().unwrap();
    let forever = Options { row_age: Duration::MAX, rollup_age: Duration::MAX, ..Options::new(dir.path()) };
    let ledger = Ledger::open(Options { rows_per_second: 100_000, ..forever });
    let slower = Traffic { slowness: 1.2, ..USUAL }.records(SECONDS, 2);
    USUAL.records(0, 1).into_iter().chain(slower).for_each(|record| ledger.submit(record));
    events.into_iter().for_each(|event| ledger.submit_event(event));
    ledger.close();
    (dir, ledger.reader().unwrap())
}

fn ask(reader: &Reader, query: &str) -> Result<Comparison, String> {
    let query: CompareQuery = serde_urlencoded::from_str(query).map_err(|error| error.to_string())?;
    compare(reader, &query, at(2 * SECONDS)).map_err(|error| error.to_string())
}

#[test]
fn an_upgrade_that_made_it_slower() {
    let (_dir, reader) = upgrade();
    let comparison = ask(&reader, "").unwrap();
    assert_eq!(
        (comparison.verdict, warnings(&comparison)),
        (Verdict::Worse, vec![WarningKind::SeveralChanges])
    );
    let json = serde_json::to_string(&comparison).unwrap();
    assert_eq!(serde_json::from_str::<Comparison>(&json).unwrap().to_string(), comparison.to_string());
    insta::assert_snapshot!(comparison.to_string());
}

fn started(second: u64, config: &str) -> ServiceEvent {
    let settings = Config::parse(config, &Overrides::default()).unwrap().recorded();
    ServiceEvent {
        backend: None,
        settings,
        ..event(second, ServiceEventKind::Config, "the gateway started", &[])
    }
}

#[test]
fn the_gateways_settings_are_listed_and_an_unchanged_restart_is_no_change() {
    let (old, new) = ("timeouts.client = '9s'", "observe = true");
    let (_dir, reader) = slower_from_the_middle([started(0, old), started(SECONDS, new), started(900, new)]);
    for query in ["", "event=config", "event=changed", "event=Observe"] {
        let comparison = ask(&reader, query).unwrap();
        let changes: Vec<_> = comparison.settings_changed.iter().map(ToString::to_string).collect();
        assert_eq!(changes, ["observe false -> true", r#"timeouts.client "9s" -> (not set)"#]);
        assert_eq!(comparison.after.range.from, at(SECONDS), "{query}");
        assert_eq!(warnings(&comparison), [WarningKind::SeveralChanges]);
    }
    assert_eq!(ask(&reader, "event=started").unwrap().after.range.from, at(900));

    let (_dir, reader) = slower_from_the_middle([started(0, old), started(SECONDS, old)]);
    assert!(ask(&reader, "").unwrap_err().contains("no note or change"));
    let restart = ask(&reader, "event=config").unwrap();
    assert_eq!((warnings(&restart), restart.settings_changed), (vec![], vec![]));
}

#[test]
fn a_new_class_is_one_change_and_one_that_was_undone_is_warned_of() {
    let (_dir, reader) = slower_from_the_middle([started(0, ""), started(SECONDS, "[classes.new]")]);
    let added = ask(&reader, "").unwrap();
    assert!(added.settings_changed.len() > 1 && added.warnings.is_empty(), "{added}");

    let (_dir, reader) =
        slower_from_the_middle([started(0, ""), started(SECONDS, "observe = true"), started(900, "")]);
    let undone = ask(&reader, &format!("at={}", at(SECONDS))).unwrap();
    assert_eq!((warnings(&undone), undone.settings_changed), (vec![WarningKind::ChangeInsideRange], vec![]));
}

#[test]
fn an_operators_action_changes_the_config_once_and_a_cancellation_changes_nothing() {
    let action = |second, text, settings| event(second, ServiceEventKind::Action, text, settings);
    let (_dir, reader) = slower_from_the_middle([
        started(0, "tenants.etl.paused = true"),
        action(SECONDS, "resumed the tenant etl", &[("tenants.etl.paused", "")]),
        started(700, "[tenants.etl]"),
        action(800, "cancelled the request r", &[]),
    ]);
    for query in ["", "event=resumed", "event=changed"] {
        let comparison = ask(&reader, query).unwrap();
        assert_eq!((comparison.after.range.from, warnings(&comparison)), (at(SECONDS), vec![]));
        let changes: Vec<_> = comparison.settings_changed.iter().map(ToString::to_string).collect();
        assert_eq!(changes, ["tenants.etl.paused true -> (not set)"]);
    }
    assert_eq!(ask(&reader, "event=action").unwrap().after.range.from, at(800));
}

#[test]
fn naming_a_tenant_changes_none_of_its_defaults() {
    let (weight, limit) = (r#"tenants."a.b".weight"#, r#"tenants."a.b".max_concurrency"#);
    let action = |settings| event(SECONDS, ServiceEventKind::Action, "an action", settings);
    let [throttle, resume] = [[(weight, "1.0"), (limit, "2")], [(weight, ""), (limit, "")]];
    let throttled = "tenants.'a.b'.max_concurrency = 2";
    for (history, name) in [
        (vec![started(0, ""), action(&throttle)], limit),
        (vec![action(&throttle)], limit),
        (vec![started(0, throttled), action(&resume)], limit),
        (vec![action(&resume)], limit),
        (vec![started(0, ""), started(SECONDS, throttled)], limit),
        (vec![started(0, "[tenants.gone]"), started(SECONDS, "tenants.'a.b'.weight = 3")], weight),
    ] {
        let (_dir, reader) = slower_from_the_middle(history);
        let changes = ask(&reader, "").unwrap().settings_changed;
        assert_eq!(Vec::from_iter(changes.iter().map(|change| &change.name)), [name]);
    }
}

#[test]
fn every_way_of_naming_the_ranges_agrees() {
    let (_dir, reader) = upgrade();
    let ranges =
        |query: &str| ask(&reader, query).map(|found| [found.before.range, found.after.range]).unwrap();
    let expected = [Range { from: at(300), to: at(600) }, Range { from: at(600), to: at(900) }];
    for query in [
        "window=5m".to_owned(),
        "event=0.32&window=5m&tenant=chat".into(),
        format!("at={}&from={}&to={}", at(600), at(300), at(900)),
        format!("since=5m&to={}", at(900)),
        format!("before_from={}&before_to={}&from={}&to={}", at(300), at(600), at(600), at(900)),
    ] {
        assert_eq!(ranges(&query), expected, "{query}");
    }
    let around_the_note = [Range { from: at(500), to: at(560) }, Range { from: at(620), to: at(680) }];
    assert_eq!(ranges("event=ROLLING&window=1m&skip=30s"), around_the_note);
}

#[test]
fn a_question_that_cannot_be_answered_says_why() {
    let (_dir, reader) = upgrade();
    for (query, cause) in [
        ("event=rollback".to_owned(), "no event has"),
        ("tenant=nobody".into(), "the before range"),
        (format!("at={}", at(5000)), "has no requests"),
        ("since=5m&window=1m".into(), "need at or event"),
        ("window=soon".into(), "not a span"),
        (format!("before_to={}&from={}", at(700), at(600)), "must end"),
        (format!("before_from={}", at(0)), "needs an after range"),
    ] {
        let error = ask(&reader, &query).unwrap_err();
        assert!(error.contains(cause), "{query}: {error}");
    }
}

#[test]
fn an_engine_whose_speed_wanders_is_not_called_changed() {
    let wandering = Traffic { drift: 0.4, requests: 400, ..USUAL };
    let verdict =
        |seed| compared(&wandering.records(0, seed), &wandering.records(SECONDS, seed + 100)).verdict;
    let verdicts: Vec<_> = (0..12).map(verdict).collect();
    assert!(
        verdicts.iter().filter(|&&verdict| verdict != Verdict::NoClearDifference).count() <= 1,
        "{verdicts:?}"
    );
}

#[test]
fn a_drift_that_began_before_the_split_is_not_called_a_change() {
    let after_a_step = |step: f64| {
        let [before, after] = [(0, 1.0), (SECONDS, step)].map(|(start, step)| {
            let slowed = |record: Record| {
                let seconds = record.arrived_at.duration_since(at(0)).as_secs_f64();
                let by = step * (1.0 + 0.2 * (seconds / 240.0).sin());
                let [ttft_ms, tpot_ms] = [record.ttft_ms, record.tpot_ms].map(|ms| ms.map(|ms| ms * by));
                Record { ttft_ms, tpot_ms, total_ms: record.total_ms * by, ..record }
            };
            USUAL.records(start, start).into_iter().map(slowed).collect::<Vec<_>>()
        });
        compared(&before, &after).verdict
    };
    assert_eq!([1.0, 2.0].map(after_a_step), [Verdict::NoClearDifference, Verdict::Worse]);
}

#[test]
fn a_shares_interval_stays_within_what_a_share_can_do() {
    let mut after = USUAL.records(SECONDS, 2);
    after[..400].iter_mut().for_each(|record| record.outcome = Some(Outcome::Refused));
    let failed = compared(&USUAL.records(0, 1), &after).shares.remove(0);
    assert_eq!((failed.share, failed.difference.change_high), (ShareKind::Failed, Some(1.0)));
}

#[test]
fn longer_answers_are_a_change_of_workload_and_not_of_speed() {
    let comparison =
        compared(&USUAL.records(0, 1), &Traffic { longest_answer: 600, ..USUAL }.records(SECONDS, 2));
    let differing = comparison.workload.checks.iter().filter(|check| check.matches == Some(false));
    assert_eq!(differing.map(|check| check.name).collect::<Vec<_>>(), [WorkloadMeasure::MeanOutputTokens]);
    assert_eq!(warnings(&comparison), [WarningKind::WorkloadDiffers]);
    assert_eq!(comparison.verdict, Verdict::NoClearDifference, "{comparison}");
}

#[test]
fn a_sample_that_favours_slow_requests_is_weighed_back() {
    let slow_tail = |(n, record): (usize, Record)| match n % 50 {
        0 => Record { total_ms: record.total_ms * 10.0, ..record },
        _ => record,
    };
    let all = |start| {
        Traffic { requests: 3000, ..USUAL }.records(start, start).into_iter().enumerate().map(slow_tail)
    };
    let kept = all(SECONDS).enumerate().filter_map(|(n, record)| match n % 50 {
        0 => Some(record),
        place => (place % 7 == 0).then_some(Record { weight: 7.0, ..record }),
    });
    let comparison = compared(&all(0).collect::<Vec<_>>(), &kept.collect::<Vec<_>>());
    assert!(comparison.workload.matches && comparison.after.sampled && comparison.after.requests == 3000);
    let p95 =
        comparison.latency.iter().find(|figure| (figure.measure, figure.percentile) == (Measure::Total, 95));
    assert!(p95.unwrap().difference.change.unwrap().abs() < 0.1, "{comparison}");
}

#[test]
fn refusing_the_slow_requests_is_no_plain_improvement() {
    let mut after = Traffic { slowness: 0.7, ..USUAL }.records(SECONDS, 2);
    after.iter_mut().step_by(5).for_each(|record| record.outcome = Some(Outcome::Refused));
    let comparison = compared(&USUAL.records(0, 1), &after);
    let failed = comparison.shares.iter().find(|share| share.share == ShareKind::Failed).unwrap();
    assert_eq!((comparison.verdict, failed.after), (Verdict::Mixed, 0.2));
}

#[test]
fn a_handful_of_requests_decides_nothing() {
    for requests in [1, 2, 15] {
        let few = |slowness, start| Traffic { requests, slowness, ..USUAL }.records(start, 1);
        assert_eq!(compared(&few(1.0, 0), &few(3.0, SECONDS)).verdict, Verdict::TooFewRequests);
    }
}

#[test]
fn thinning_keeps_the_count_of_requests() {
    let (_dir, reader) = upgrade();
    let (basis, records) = reader.excerpt(&Default::default(), at(2 * SECONDS), 100).unwrap();
    let (rows, requests) = (records.len(), records.iter().map(|record| record.weight).sum::<f64>());
    assert!(
        basis.sampled && (95..=105).contains(&rows) && (requests - 1200.0).abs() < 60.0,
        "{rows} {requests}"
    );
}

#[test]
fn a_busy_engine_that_is_a_fifth_slower_is_told_from_one_that_has_more_to_do() {
    let play = |per_second: f64, slowness: f64, seed: u64| {
        let jobs = arrivals(Workload::Chat, per_second, SECONDS as f64 / 2.0, seed);
        let mut scenario = scenario(&[Profile { noise: 0.1, ..Profile::A100 }], jobs, seed);
        scenario.faults =
            vec![Fault { at: Moment::START, engine: 0, kind: FaultKind::Speed(slowness.recip()) }];
        records(&scenario)
    };
    let before = play(7.0, 1.0, 1);
    let slower = compared(&before, &play(7.0, 1.2, 2));
    assert_eq!((slower.verdict, slower.engine.verdict), (Verdict::Worse, Verdict::Worse), "{slower}");
    assert!((slower.engine.change.unwrap() - 0.2).abs() <= 0.05, "{slower}");
    assert!(slower.headline.starts_with("The engine is slower: the same work takes "));
    let busier = compared(&before, &play(9.0, 1.0, 3));
    assert_eq!(
        (busier.engine.verdict, busier.workload.matches),
        (Verdict::NoClearDifference, false),
        "{busier}"
    );
}
