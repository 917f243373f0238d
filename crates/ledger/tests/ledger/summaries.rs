use std::time::Duration;

use jiff::Timestamp;
use tempfile::tempdir;
use weir_ledger::{Dimension, Effort, Grouping, Kind, Ledger, ListQuery, Options, Selection, Stats};
use weir_types::{Blame, Outcome, Record};

use crate::support::{ago, answered, eventually, keep_all, summarize, write};

/// Three hours of varied traffic, with times that add up exactly in any order.
fn traffic(count: u32) -> Vec<Record> {
    let (mut random, now) = (fastrand::Rng::with_seed(4), ago(0));
    let records = (0..count).map(|n| {
        let at = now - Duration::from_millis(random.u64(1000..10_800_000));
        let mut record = answered(n, at, (random.f64() * 10.0).exp().ceil());
        record.tenant = ["a", "b", "c"][random.usize(..3)].into();
        record.user = Some(if n % 4 == 0 { "rare" } else { "common" }.into());
        record.output_tokens = random.u32(..2000);
        record.phases.queue_ms = 8.0;
        record.blame = vec![Blame { tenant: "etl".into(), share: 0.5, requests: 1, mean_prompt_tokens: 1 }];
        if n % 10 == 0 {
            (record.outcome, record.status) = (Some(Outcome::Timeout), Some(504));
        }
        record
    });
    records.collect()
}

#[test]
fn exact_percentiles_are_nearest_rank_and_leave_failures_out() {
    let dir = tempdir().unwrap();
    let failed = Record { outcome: Some(Outcome::Refused), status: Some(503), ..answered(0, ago(5), 9e6) };
    let reader = write(keep_all(dir.path()), (1..=20).map(|n| answered(n, ago(5), n.into())).chain([failed]));
    let summary = summarize(&reader, &Selection::default(), &[]);
    let total = summary.total.total_ms.unwrap();
    assert_eq!(summary.basis.kind, Kind::Exact);
    assert_eq!((total.count, [total.p50, total.p90, total.p95, total.p99]), (20, [10.0, 18.0, 19.0, 20.0]));
    assert_eq!(
        (summary.total.http_errors, summary.total.soft_failures, summary.total.output_tokens),
        (1, 0, 200)
    );
    assert_eq!((summary.total.ttft_ms, summary.total.cost, summary.total.cached_tokens), (None, None, None));
}

#[test]
fn rollups_of_sampled_traffic_agree_with_the_rows_of_all_of_it() {
    let (whole_dir, sampled_dir) = (tempdir().unwrap(), tempdir().unwrap());
    let records = traffic(2000);
    let whole = write(keep_all(whole_dir.path()), records.clone());
    let few = Options { rows_per_second: 100, notable_rows_per_second: 20, ..keep_all(sampled_dir.path()) };
    // One half is folded into the tiers, and the other is read while the writer still runs.
    write(few.clone(), records[..1000].to_vec());
    let ledger = Ledger::open(few);
    records[1000..].iter().for_each(|record| ledger.submit(record.clone()));
    eventually("the flush", || ledger.reader().unwrap().totals().requests == 2000);
    let sampled = ledger.reader().unwrap();

    let aligned = |age| Timestamp::from_second(ago(age).as_second() / 10 * 10).unwrap();
    let part = Selection::between(aligned(9000), aligned(700));
    for (selection, by) in [
        (Selection::default(), vec![Dimension::OutputLength]),
        (part.clone(), vec![Dimension::Tenant, Dimension::Outcome]),
        (part.clone().with(Dimension::Tenant, "b"), vec![Dimension::Time]),
        (part.with(Dimension::OutputLength, "128+"), vec![Dimension::Status]),
    ] {
        let (exact, sketch) = (summarize(&whole, &selection, &by), summarize(&sampled, &selection, &by));
        assert_eq!((exact.basis.kind, sketch.basis.kind), (Kind::Exact, Kind::Sketch));
        assert_eq!(exact.basis.range, sketch.basis.range);
        assert_close(&exact.total, &sketch.total);
        let ([exact], [sketch]) = (exact.groups, sketch.groups);
        assert!(!exact.groups.is_empty() && exact.groups.len() == sketch.groups.len());
        for (exact, sketch) in exact.groups.iter().zip(&sketch.groups) {
            assert_eq!(exact.key, sketch.key);
            assert_close(&exact.stats, &sketch.stats);
        }
    }

    let by_user = summarize(&sampled, &Selection::default(), &[Dimension::User]);
    assert_eq!(
        (by_user.basis.kind, by_user.basis.sampled, by_user.total.requests),
        (Kind::Weighted, true, 2000)
    );
}

fn assert_close(exact: &Stats, sketch: &Stats) {
    let counts =
        |stats: &Stats| (stats.outcomes.clone(), stats.output_tokens_per_second, stats.waited_behind.clone());
    assert_eq!(counts(exact), counts(sketch));
    let ranks = |stats: &Stats| {
        stats.total_ms.into_iter().flat_map(|m| [m.p50, m.p90, m.p95, m.p99, m.mean]).collect::<Vec<_>>()
    };
    assert_eq!(ranks(exact).len(), ranks(sketch).len());
    assert!(
        ranks(exact).into_iter().zip(ranks(sketch)).all(|(exact, near)| (near - exact).abs() <= 0.01 * exact)
    );
}

#[test]
fn a_crowd_of_tenants_is_pooled_and_the_result_says_so() {
    let dir = tempdir().unwrap();
    let (at, few) = (ago(5), Options { rows_per_second: 1, ..keep_all(dir.path()) });
    for half in [0..2100, 2100..4200] {
        write(few.clone(), half.map(|n| Record { tenant: format!("t{n}").into(), ..answered(n, at, 1.0) }));
    }
    let reader = weir_ledger::Reader::open(dir.path()).unwrap();
    let top = [Grouping { by: vec![Dimension::Tenant], limit: 1 }];
    let summary =
        reader.summarize(&Selection::default(), &top, None, Effort::Quick, Timestamp::now()).unwrap();
    assert_eq!(
        (summary.total.requests, summary.basis.pooled_requests, summary.groups[0].omitted),
        (4200, 200, 4000)
    );
    assert_eq!(summary.groups[0].groups[0].key[&Dimension::Tenant].as_deref(), Some("(other)"));
    assert_eq!(summarize(&reader, &Selection::default(), &[Dimension::Backend]).basis.pooled_requests, 0);
}

#[test]
fn a_range_with_no_requests_has_no_figures() {
    let dir = tempdir().unwrap();
    let reader = write(keep_all(dir.path()), [answered(1, ago(5000), 1.0)]);
    let far = |second| Timestamp::from_second(second).unwrap();
    for (from, to) in [(ago(60), ago(0)), (Timestamp::MIN, far(1000)), (far(200_000_000_000), Timestamp::MAX)]
    {
        let summary = summarize(&reader, &Selection::between(from, to), &[Dimension::Time]);
        assert_eq!((summary.total.requests, summary.total.rates, summary.total.total_ms), (0, None, None));
    }
}

#[test]
fn a_range_that_sampling_left_without_a_row_is_not_called_exact() {
    let dir = tempdir().unwrap();
    let [calm, arrivals @ ..] = [600, 500, 400, 300, 200, 100].map(ago);
    let one_row = Options { rows_per_second: 1, ..keep_all(dir.path()) };
    write(one_row.clone(), [answered(9, calm, 1.0)]);
    let records = (0..).zip(arrivals).flat_map(|(n, at)| vec![answered(n, at, 1.0); 20]);
    let reader = write(one_row, records);
    let around = |at| Selection::between(at - Duration::from_secs(30), at + Duration::from_secs(30));
    for selection in arrivals.map(around) {
        let summary = summarize(&reader, &selection, &[]);
        assert_eq!((summary.basis.kind, summary.total.requests), (Kind::Sketch, 20));
        let by_user = summarize(&reader, &selection, &[Dimension::User]).basis;
        for basis in [by_user, reader.excerpt(&selection, ago(0), 100).unwrap().0] {
            assert_eq!((basis.kind, basis.sampled), (Kind::Weighted, true));
        }
    }
    assert_eq!(summarize(&reader, &around(calm), &[]).basis.kind, Kind::Exact);
}

#[test]
fn a_clock_that_stepped_either_way_loses_no_request_and_leaves_recent_ranges_alone() {
    const YEAR: i64 = 365 * 86_400;
    for (rows_per_second, step) in
        [1, u32::MAX].into_iter().flat_map(|rows| [3600, -3600, 10 * YEAR].map(|step| (rows, step)))
    {
        let dir = tempdir().unwrap();
        let records = [100, 90, 80 - step, 70 - step, 60, 50].map(|age| answered(age as u32, ago(age), 1.0));
        let reader = write(Options { rows_per_second, ..keep_all(dir.path()) }, records);
        assert_eq!(summarize(&reader, &Selection::default(), &[]).total.requests, 6);

        let recent = Selection { since: Some("5m".into()), ..Selection::default() };
        let summary = summarize(&reader, &recent, &[Dimension::Time]);
        assert!(summary.total.requests == 4 && summary.basis.range.seconds() < 330.0, "{:?}", summary.basis);
        let query = ListQuery { selection: recent, ..ListQuery::default() };
        assert!(
            reader.list(&query, Timestamp::now()).unwrap().iter().all(|record| record.arrived_at < ago(0))
        );
    }
}
