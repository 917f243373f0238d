//! Both stores give the same answers. `tests/test_clickhouse.py` starts a server and runs these.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use tempfile::tempdir;
use weir_ledger::{
    ClickHouse, Effort, Grouping, Kind, Ledger, ListQuery, Login, Options, Range, Reader, Selection, Shipping,
};
use weir_types::{
    EngineSample, Freshness, Outcome, OwnLoad, Record, ServiceEvent, ServiceEventKind, Signals,
};

use crate::support::{ago, answered, eventually, keep_all, summarize, with_every_field};
use crate::usage::ALWAYS;

const HOSTILE: &str = "o'\\\"); DROP TABLE requests; -- {x:String} 客户\t/";

fn database(name: &str) -> ClickHouse {
    let url = std::env::var("TOKENWEIR_TEST_CLICKHOUSE").unwrap();
    let database = format!("{name}_{}", fastrand::u32(..));
    ClickHouse::new(&Login { url, database, user: "default".into(), password: None, authorities: None })
        .unwrap()
}

fn shipping(dir: &Path, to: &ClickHouse) -> Options {
    let (gateway, interval) = ("gw".into(), Duration::from_millis(100));
    let shipping = Shipping { to: to.clone(), gateway, interval, max_spool_bytes: u64::MAX };
    Options { shipping: Some(shipping), ..keep_all(dir) }
}

fn close_when_sent(ledger: &Ledger, requests: usize) {
    eventually("the shipments", || {
        let spool = ledger.health().clickhouse.unwrap();
        assert_eq!(spool.error, None);
        spool.sent_requests == requests as u64
    });
    ledger.close();
}

fn write(options: Options, records: &[Record]) {
    let ledger = Ledger::open(options);
    records.iter().for_each(|record| ledger.submit(record));
    close_when_sent(&ledger, records.len());
}

/// Bursts in the last two days, so that every tier is read, with every kind of value.
fn traffic() -> Vec<Record> {
    let (mut random, now) = (fastrand::Rng::with_seed(8), ago(0));
    let records = (0..900).map(|n| {
        let age = [170_000, 40_000, 7000, 500, 100][random.usize(..5)] * 1_000_000 - random.u64(..30_000_000);
        let plain = answered(n, now - Duration::from_micros(age), (random.f64() * 9.0).exp());
        let Record { uid, id, arrived_at, total_ms, .. } = plain.clone();
        let mut record = match n % 7 {
            0 => Record { uid, id, arrived_at, total_ms, trace_id: None, ..with_every_field() },
            1 => Record { outcome: Some(Outcome::Refused), status: Some(503), prompt_tokens: None, ..plain },
            _ => Record { output_tokens: random.u32(..1500), ttft_ms: Some(random.f64() * 900.0), ..plain },
        };
        record.tenant = ["a", "b", HOSTILE][random.usize(..3)].into();
        record.phases.queue_ms = random.u32(..90_000).into();
        record.tags.extend((n % 5 == 0).then(|| (HOSTILE.into(), HOSTILE.into())));
        record
    });
    records.collect()
}

const FILTERS: [&[(&str, &str)]; 8] = [
    &[],
    &[("since", "3h"), ("tenant", HOSTILE)],
    &[("since", "20h"), ("outcome", "refused,truncated"), ("status", "200")],
    &[("output_length", "128+"), ("streamed", "false"), ("model", "")],
    &[("prompt_length", ""), ("since", "10m")],
    &[("user", "007"), ("attempt", "2"), ("retry", "true"), ("output_length", "150-250")],
    &[("tag:o'\\\"); DROP TABLE requests; -- {x:String} 客户\t/", HOSTILE), ("tag:app", "")],
    &[("tenant", "nobody")],
];

fn selections() -> impl Iterator<Item = Selection> {
    FILTERS
        .iter()
        .map(|pairs| serde_urlencoded::from_str(&serde_urlencoded::to_string(pairs).unwrap()).unwrap())
}

/// Sums are made in different orders, so their last digits may differ.
fn assert_same(path: &str, file: &Value, clickhouse: &Value) {
    match (file, clickhouse) {
        (Value::Number(a), Value::Number(b)) => {
            let (a, b) = (a.as_f64().unwrap(), b.as_f64().unwrap());
            assert!((a - b).abs() <= 1e-9 * a.abs(), "{path}: {a} and {b}");
        }
        (Value::Array(a), Value::Array(b)) => {
            assert_eq!(a.len(), b.len(), "{path}");
            a.iter().zip(b).enumerate().for_each(|(n, (a, b))| assert_same(&format!("{path}[{n}]"), a, b));
        }
        (Value::Object(a), Value::Object(b)) => {
            assert!(a.keys().eq(b.keys()), "{path}");
            a.iter().for_each(|(key, a)| assert_same(&format!("{path}.{key}"), a, &b[key]));
        }
        _ => assert_eq!(file, clickhouse, "{path}"),
    }
}

/// `ask` runs twice, so it must not read the clock.
fn ask_both<T: Serialize>(readers: &[Reader; 2], what: &str, ask: impl Fn(&Reader) -> T) -> T {
    let [file, clickhouse] = readers.each_ref().map(ask);
    assert_same(what, &json!(file), &json!(clickhouse));
    clickhouse
}

/// Returns the kinds of result that came up.
fn assert_same_summaries(readers: &[Reader; 2], effort: Effort) -> Vec<Kind> {
    let now = Timestamp::now();
    let groupings = [["time"].as_slice(), &["tenant", "status", "output_length"], &["time", "backend"]];
    let ask = |(selection, by): (Selection, &[&str])| {
        let by = [Grouping { by: by.iter().map(|name| name.parse().unwrap()).collect(), limit: 100 }];
        let (basis, ..) = ask_both(readers, &format!("{selection:?} by {by:?}"), |reader| {
            let summary = reader.summarize(&selection, &by, None, effort, now).unwrap();
            (summary.basis, summary.total, summary.groups[0].groups.clone())
        });
        basis.kind
    };
    selections().zip(groupings.into_iter().cycle()).map(ask).collect()
}

#[test]
#[ignore = "needs ClickHouse; tests/test_clickhouse.py runs it"]
fn rows_lists_and_exact_figures_are_the_same() {
    let (dir, server, mut records, now) = (tempdir().unwrap(), database("rows"), traffic(), Timestamp::now());
    records.push(Record { arrived_at: ago(50), ..with_every_field() });
    write(shipping(dir.path(), &server), &records);
    let readers = [Reader::open(dir.path()).unwrap(), Reader::connect(&server).unwrap()];

    assert_eq!(ask_both(&readers, "head", |reader| (reader.totals(), reader.span())).0.requests, 901);
    for id in ["uid-1", "客户'; --", "4BF92F3577B34DA6A3CE929D0E0E4736"] {
        assert_eq!(readers[1].record(id).unwrap().as_ref(), records.last());
    }
    assert_eq!(readers[1].record(HOSTILE).unwrap(), None);
    assert!(assert_same_summaries(&readers, Effort::Quick).iter().all(|&kind| kind == Kind::Exact));

    let orders = ["newest", "oldest", "slowest", "slowest_first_token", "longest_wait"];
    let (mut listed, mid_burst) = (Vec::new(), ago(6985));
    for (selection, order) in selections().zip(orders.into_iter().cycle()) {
        let order = serde_json::from_value(order.into()).unwrap();
        let query = ListQuery { order, limit: Some(20), thorough: false, selection: selection.clone() };
        listed.push(
            ask_both(&readers, &format!("{query:?}"), |reader| reader.list(&query, now).unwrap()).len(),
        );
        let range = selection.range(now).unwrap();
        ask_both(&readers, "thinned", |reader| {
            reader.thinned_rows(range, &selection, Some(mid_burst), 30).unwrap()
        });
    }
    assert_eq!(listed, [20, 20, 20, 20, 20, 20, 20, 0]);
}

#[test]
#[ignore = "needs ClickHouse; tests/test_clickhouse.py runs it"]
fn both_know_to_the_microsecond_which_requests_were_still_open() {
    let (dir, server, start) = (tempdir().unwrap(), database("open"), ago(100));
    let after = |micros| start + Duration::from_micros(micros);
    let records: Vec<_> = (0..20).map(|n| answered(n, after(u64::from(n) * 70), 500.0)).collect();
    write(shipping(dir.path(), &server), &records);
    let readers = [Reader::open(dir.path()).unwrap(), Reader::connect(&server).unwrap()];
    let (range, everyone) = (Range { from: start, to: Timestamp::MAX }, Selection::default());
    for ended in 0..20 {
        let at = after(500_000 + ended * 70);
        let open = ask_both(&readers, "open", |it| it.thinned_rows(range, &everyone, Some(at), 30).unwrap());
        assert_eq!(open.len() as u64, 20 - ended);
    }
}

#[test]
#[ignore = "needs ClickHouse; tests/test_clickhouse.py runs it"]
fn three_gateways_that_sample_add_up_to_one_that_had_all_the_traffic() {
    let (server, records, whole) = (database("fleet"), traffic(), tempdir().unwrap());
    let sampling = |options| Options { rows_per_second: 10, notable_rows_per_second: 10, ..options };
    for part in records.chunks(300) {
        write(sampling(shipping(tempdir().unwrap().path(), &server)), part);
    }
    let readers =
        [crate::support::write(sampling(keep_all(whole.path())), records), Reader::connect(&server).unwrap()];
    let now = Timestamp::now();
    // The later filters ask what only rows can tell, and each gateway has drawn its own.
    for (selection, by) in selections().take(4).zip(["time", "tenant", "outcome", "status"]) {
        let by = [Grouping { by: vec![by.parse().unwrap()], limit: 100 }];
        let (basis, total, _) = ask_both(&readers, &format!("{selection:?}"), |reader| {
            let summary = reader.summarize(&selection, &by, None, Effort::Quick, now).unwrap();
            (summary.basis, summary.total, summary.groups[0].groups.clone())
        });
        assert!(basis.kind == Kind::Sketch && total.requests > 50);
    }
    for tenant in [None, Some(HOSTILE)] {
        let lines =
            ask_both(&readers, "usage", |reader| Vec::from_iter(reader.usage(ALWAYS, tenant).unwrap()));
        assert_eq!(lines.len(), if tenant.is_some() { 2 } else { 6 });
    }
    let by_user = summarize(&readers[1], &Selection::default(), &["user".parse().unwrap()]);
    assert_eq!((by_user.basis.sampled, by_user.total.requests), (true, 900));
}

#[test]
#[ignore = "needs ClickHouse; tests/test_clickhouse.py runs it"]
fn both_know_where_sampling_left_no_row() {
    let (dir, server) = (tempdir().unwrap(), database("gaps"));
    let records: Vec<_> = (0..100).map(|n| answered(n, ago(100 + i64::from(n / 20) * 100), 1.0)).collect();
    write(Options { rows_per_second: 1, ..shipping(dir.path(), &server) }, &records);
    let readers = [Reader::open(dir.path()).unwrap(), Reader::connect(&server).unwrap()];
    for age in (100..=500).step_by(50) {
        let range = Range { from: ago(age + 20), to: ago(age - 20) };
        assert_eq!(ask_both(&readers, "gaps", |reader| reader.is_sampled(range).unwrap()), age % 100 == 0);
    }
}

#[test]
#[ignore = "needs ClickHouse; tests/test_clickhouse.py runs it"]
fn beyond_the_budget_both_read_rollups_or_a_marked_sample() {
    let (dir, server) = (tempdir().unwrap(), database("budget"));
    write(shipping(dir.path(), &server), &traffic());
    let readers =
        [Reader::open(dir.path()), Reader::connect(&server)].map(|reader| reader.unwrap().with_budget(20));
    let kinds = assert_same_summaries(&readers, Effort::Thorough);
    assert!(kinds.contains(&Kind::Sketch) && kinds.contains(&Kind::Weighted));

    let (readers, now) = (readers.map(|reader| reader.with_budget(700)), Timestamp::now());
    let by = [Grouping { by: vec!["user".parse().unwrap()], limit: 100 }];
    let (basis, requests) = ask_both(&readers, "a sample", |reader| {
        let summary = reader.summarize(&Selection::default(), &by, None, Effort::Quick, now).unwrap();
        (summary.basis, summary.total.requests)
    });
    assert!(basis.one_row_in == 8 && (700..1100).contains(&requests), "{requests}");
}

#[test]
#[ignore = "needs ClickHouse; tests/test_clickhouse.py runs it"]
fn engine_samples_and_events_are_the_same() {
    let (dir, server) = (tempdir().unwrap(), database("engines"));
    let ledger = Ledger::open(shipping(dir.path(), &server));
    for (age, backend) in (1..300).rev().flat_map(|age| [(age, "a"), (age, HOSTILE)]) {
        let signals = Signals { running: Some(age as u64), kv_usage: Some(0.1), ..Signals::default() };
        let (at, ours) = (ago(age), OwnLoad { in_flight: 3, ..OwnLoad::default() });
        let (backend, freshness) = (backend.into(), Freshness::Fresh);
        ledger.submit_sample(EngineSample { at, backend, freshness, signals, ours, bypass_requests: None });
    }
    for (n, kind) in ServiceEventKind::ALL.into_iter().enumerate() {
        let (backend, settings) =
            ([None, Some("a"), Some(HOSTILE)][n % 3], [(HOSTILE.into(), "1".into())].into());
        ledger.submit_event(ServiceEvent {
            at: ago(9),
            backend: backend.map(Into::into),
            kind,
            text: HOSTILE.into(),
            settings,
        });
    }
    ledger.submit(answered(0, ago(1), 1.0));
    close_when_sent(&ledger, 1);

    let readers = [ledger.reader().unwrap(), ledger.shared_reader().unwrap()];
    let range = Range { from: ago(1000), to: Timestamp::MAX };
    assert_eq!(
        ask_both(&readers, "samples", |reader| reader.thinned_samples(range, 1000).unwrap()).len(),
        598
    );
    assert_eq!(
        ask_both(&readers, "events", |reader| reader.events(range, Some(HOSTILE), 3).unwrap()).len(),
        3
    );
    assert_eq!(ask_both(&readers, "alerts", |reader| reader.alert_events(9).unwrap()).len(), 2);
    for reader in &readers {
        let thin = reader.thinned_samples(range, 100).unwrap();
        let of_a = thin.iter().filter(|sample| sample.backend == "a").count();
        assert!((90..110).contains(&thin.len()) && (40..60).contains(&of_a), "{of_a} of {}", thin.len());
        assert!(thin[0].at < ago(280) && thin[thin.len() - 1].at > ago(90));
    }
}

#[test]
#[ignore = "needs ClickHouse; tests/test_clickhouse.py runs it"]
fn old_rows_go_and_their_counts_stay() {
    let (dir, server) = (tempdir().unwrap(), database("retention"));
    let options = Options { row_age: Duration::from_hours(48), ..shipping(dir.path(), &server) };
    write(options, &[answered(0, ago(10 * 86_400), 1.0), answered(1, ago(60), 1.0)]);
    let reader = Reader::connect(&server).unwrap();
    eventually("the removal", || reader.record("r0").unwrap().is_none());
    let [all, by_user] =
        [vec![], vec!["user".parse().unwrap()]].map(|by| summarize(&reader, &Selection::default(), &by));
    assert_eq!((all.basis.kind, all.total.requests), (Kind::Sketch, 2));
    assert_eq!((by_user.basis.cut_by_retention, by_user.total.requests), (true, 1));
}

#[test]
#[ignore = "needs ClickHouse; tests/test_clickhouse.py runs it"]
fn the_owners_of_a_response_are_the_same() {
    let (dir, server, start) = (tempdir().unwrap(), database("owners"), ago(5000));
    write(shipping(dir.path(), &server), &crate::responses::traffic(start));
    let reader = Reader::connect(&server).unwrap();
    crate::responses::assert_owners(&reader, start);
    assert_eq!(reader.with_budget(0).response_owners(jiff::Timestamp::MAX, None, None).unwrap(), None);
}
