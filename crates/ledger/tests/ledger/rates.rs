//! Token rates in steps of time, against a count of what was processed in each.

use std::time::Duration;

use jiff::Timestamp;
use tempfile::tempdir;
use weir_ledger::{Dimension, Effort, Group, Grouping, Kind, Options, Reader, Selection};
use weir_types::{Blame, Outcome, Phase, Phases, Record};

use crate::support::{ago, answered, keep_all, summarize, write};

fn steps(reader: &Reader, selection: &Selection, kind: Kind) -> Vec<Group> {
    let (by_time, step) = ([Grouping { by: vec![Dimension::Time], limit: 9 }], Some(Duration::from_secs(10)));
    let summary = reader.summarize(selection, &by_time, step, Effort::Quick, Timestamp::now()).unwrap();
    assert_eq!(summary.basis.kind, kind);
    let [steps] = summary.groups;
    steps.groups
}

fn start() -> Timestamp {
    Timestamp::from_second(ago(2000).as_second() / 10 * 10).unwrap()
}

/// It writes 50 tokens a second.
fn queued(number: u32, at: Timestamp, queue_seconds: u32, decode_seconds: u32) -> Record {
    let [queue_ms, decode_ms] = [queue_seconds, decode_seconds].map(|seconds| f64::from(seconds) * 1e3);
    let phases = Phases { queue_ms, decode_ms, ..Phases::default() };
    let record = answered(number, at, phases.total_ms());
    Record { phases, output_tokens: 50 * decode_seconds, backend: Some("gpu".into()), ..record }
}

#[test]
fn a_burst_is_charted_at_the_pace_that_it_was_served_from_rows_and_from_rollups() {
    let mut random = fastrand::Rng::with_seed(1);
    let (start, times) = (start(), Vec::from_iter((0..300).map(|_| (random.u32(..200), random.u32(1..60)))));
    let burst = || times.iter().zip(0..).map(|(&(wait, decode), n)| queued(n, start, wait, decode));
    for (rows_per_second, kind) in [(u32::MAX, Kind::Exact), (1, Kind::Sketch)] {
        let dir = tempdir().unwrap();
        let options =
            Options { rows_per_second, notable_rows_per_second: rows_per_second, ..keep_all(dir.path()) };
        let reader = write(options, burst());
        // The second range begins after every request has arrived.
        for first in [0, 10].into_iter().take(if kind == Kind::Exact { 2 } else { 1 }) {
            let second = |step: u32| start + Duration::from_secs(10 * u64::from(step));
            let found = steps(&reader, &Selection::between(second(first), second(20)), kind);
            assert_eq!(found.len() as u32, 20 - first);
            for (group, step) in found.iter().zip(first..) {
                let seconds = 10 * step..10 * step + 10;
                let writing =
                    |at| times.iter().filter(|(wait, decode)| (*wait..wait + decode).contains(&at)).count();
                let output = seconds.clone().map(writing).sum::<usize>() as f64 * 5.0;
                let prompt = times.iter().filter(|(wait, _)| seconds.contains(wait)).count() as f64 * 10.0;
                let rates = [group.stats.output_tokens_per_second, group.stats.prompt_tokens_per_second];
                assert_eq!(rates, [Some(output), Some(prompt)], "{kind:?}, step {step}");
                assert_eq!(group.stats.engine_output_tokens_per_second, Some(output));
            }
        }
    }
}

#[test]
fn answers_that_have_not_ended_count_in_the_rates_of_their_steps_and_nowhere_else() {
    let start = start();
    for (rows_per_second, kind) in [(u32::MAX, Kind::Exact), (1, Kind::Sketch)] {
        let dir = tempdir().unwrap();
        let options =
            Options { rows_per_second, notable_rows_per_second: rows_per_second, ..keep_all(dir.path()) };
        let open = |tenant: &str, wait, decode| Record {
            outcome: None,
            streamed: true,
            tenant: tenant.into(),
            ..queued(0, start, wait, decode)
        };
        let ended = (0..100).map(|n| Record { tenant: "a".into(), ..queued(n, start, 0, 10) });
        let reader =
            write(options, ended).with_open(vec![open("a", 0, 5), open("a", 10, 20), open("b", 0, 30)]);
        let selection =
            Selection::between(start, start + Duration::from_secs(30)).with(Dimension::Tenant, "a");
        let found = steps(&reader, &selection, kind).into_iter().map(|it| it.stats);
        assert_eq!(
            Vec::from_iter(found.map(|it| (it.requests, it.output_tokens_per_second))),
            [(100, Some(5025.0)), (0, Some(50.0)), (0, Some(50.0))]
        );
    }
}

#[test]
fn an_answer_whose_pace_changed_is_charted_by_its_progress() {
    let (dir, record) =
        (tempdir().unwrap(), Record { decode_progress: vec![100, 200], ..queued(0, start(), 0, 30) });
    let found = steps(&write(keep_all(dir.path()), [record]), &Selection::default(), Kind::Exact);
    let rates = found.iter().take(3).filter_map(|group| group.stats.output_tokens_per_second);
    assert_eq!(Vec::from_iter(rates), [10.0, 10.0, 130.0]);
}

#[test]
fn a_sliver_of_a_step_is_no_peak() {
    let (dir, edge) = (tempdir().unwrap(), start() - Duration::from_millis(50));
    let records =
        (0..100).map(|n| answered(n, edge, 1.0)).chain([answered(100, edge + Duration::from_secs(30), 1.0)]);
    let found = steps(&write(keep_all(dir.path()), records), &Selection::default(), Kind::Exact);
    assert!((9.9..10.0).contains(&found[0].stats.requests_per_second.unwrap()), "{:?}", found[0]);
}

#[test]
fn refused_waits_count_unknown_ones_do_not_and_slow_decoding_has_its_own_blame() {
    let blame =
        |tenant: &str| vec![Blame { tenant: tenant.into(), share: 0.5, requests: 1, mean_prompt_tokens: 1 }];
    for (rows_per_second, kind) in [(u32::MAX, Kind::Exact), (1, Kind::Sketch)] {
        let served = (0..100).map(|n| Record {
            engine_wait_known: Some(false),
            decode_lost_ms: Some(400.0),
            decode_blame: blame("index"),
            ..queued(n, start(), 0, 1)
        });
        let refused = |n, seconds| Record {
            outcome: Some(Outcome::Refused),
            backend: None,
            blame: blame("etl"),
            ..queued(n, start(), seconds, 0)
        };
        let refusals = (100..120).map(|n| refused(n, 30)).chain((120..900).map(|n| refused(n, 0)));
        let dir = tempdir().unwrap();
        let options =
            Options { rows_per_second, notable_rows_per_second: rows_per_second, ..keep_all(dir.path()) };
        let summary = summarize(&write(options, served.chain(refusals)), &Selection::default(), &[]);
        let (total, queue) = (&summary.total, summary.total.phases_ms[&Phase::Queue]);
        assert_eq!((summary.basis.kind, queue.count, (queue.p95 / 1e3).round()), (kind, 120, 30.0));
        assert!(!total.phases_ms.contains_key(&Phase::EngineWait));
        let blamed =
            [&total.waited_behind, &total.slowed_by].map(|it| (it.len(), &*it[0].tenant, it[0].waited_ms));
        assert_eq!(blamed, [(1, "etl", 300_000.0), (1, "index", 20_000.0)]);
    }
}
