use jiff::Timestamp;
use tempfile::tempdir;
use weir_ledger::{
    Dimension, Effort, Kind, Ledger, ListQuery, Options, Range, Reader, Selection, SqlQuery, State, Summary,
    Totals,
};
use weir_types::{Outcome, Phase, Record, Source};

use crate::support::{ago, answered, eventually, keep_all, summarize, with_every_field, write};

#[test]
fn a_record_comes_back_whole_by_any_of_its_ids() {
    let dir = tempdir().unwrap();
    let record = with_every_field();
    let reader = write(keep_all(&dir.path().join("odd ?#%20 name")), [record.clone()]);
    for id in [&record.id, &record.uid, record.trace_id.as_ref().unwrap()] {
        assert_eq!(reader.record(id).unwrap().as_ref(), Some(&record));
    }
    assert_eq!(reader.record("unknown").unwrap(), None);
}

#[test]
fn a_row_is_readable_while_the_writer_runs_and_totals_survive_a_restart() {
    let dir = tempdir().unwrap();
    write(Options::new(dir.path()), [answered(1, Timestamp::now(), 5.0)]);
    let ledger = Ledger::open(Options::new(dir.path()));
    ledger.submit(answered(2, Timestamp::now(), 5.0));
    assert_eq!(ledger.totals(), Totals { requests: 2, prompt_tokens: 200, output_tokens: 20 });
    eventually("the row", || Reader::open(dir.path()).unwrap().record("r2").unwrap().is_some());
    assert_eq!(ledger.health().state, State::Ok);
}

#[test]
fn a_reused_id_gives_the_newest_record() {
    let dir = tempdir().unwrap();
    let records = [(1, 30), (2, 10), (3, 20)]
        .map(|(n, age)| Record { id: "same".into(), ..answered(n, ago(age), 1.0) });
    let reader = write(keep_all(dir.path()), records);
    assert_eq!(reader.record("same").unwrap().unwrap().uid, "r2");
    assert_eq!(reader.record("r1").unwrap().unwrap().uid, "r1");
}

#[test]
fn every_field_of_the_record_is_a_column_of_the_same_name() {
    let dir = tempdir().unwrap();
    let query = SqlQuery { sql: "SELECT * FROM requests".into(), ..SqlQuery::default() };
    let columns = write(keep_all(dir.path()), []).query(&query).unwrap().columns;
    let record = serde_json::to_value(with_every_field()).unwrap();
    let added = [
        "estimated_cached_tokens",
        "cost_source",
        "session",
        "session_source",
        "parent_session",
        "turn",
        "recomputed_tokens",
        "key",
        "requested_model",
        "engine_wait_known",
        "decode_lost_ms",
        "decode_blame",
        "decode_progress",
        "unread_prompt_tokens",
    ];
    let fields = record.as_object().unwrap().keys().map(String::as_str);
    let (later, first): (Vec<_>, Vec<_>) = fields.partition(|field| added.contains(field));
    assert_eq!(later.len(), added.len());
    assert_eq!(columns, [&first[..], &["number"], &added].concat());
}

#[test]
fn a_list_is_filtered_ordered_and_limited_from_a_query_string() {
    let dir = tempdir().unwrap();
    let others = (1..=5).map(|n| answered(n, ago(100 - i64::from(n)), f64::from(n % 3)));
    let reader = write(keep_all(dir.path()), others.chain([with_every_field()]));
    let uids = |query: &str| -> Vec<_> {
        let query: ListQuery = serde_urlencoded::from_str(query).unwrap();
        assert_eq!(
            serde_urlencoded::from_str::<ListQuery>(&serde_urlencoded::to_string(&query).unwrap()).unwrap(),
            query
        );
        reader.list(&query, Timestamp::now()).unwrap().into_iter().map(|record| record.uid).collect()
    };
    assert_eq!(uids("limit=2&tenant=default"), ["r5", "r4"]);
    assert_eq!(uids("order=slowest&limit=1"), ["uid-1"]);
    assert_eq!(uids("order=oldest&limit=1&since=1h&user="), ["r1"]);
    for filter in [
        "tag:app=support",
        "tag:a.%22b=1",
        "user=007",
        "session=00000000000000a1",
        "streamed=true",
        "retry=true&repeated=true",
        "output_length=128-1024",
        "outcome=timeout,truncated&status=200&attempt=2",
    ] {
        assert_eq!(uids(filter), ["uid-1"], "{filter}");
    }
    assert!(uids("tenant=x'+OR+1=1--").is_empty());
    assert!(serde_urlencoded::from_str::<ListQuery>("tenent=a").unwrap_err().to_string().contains("tenent"));
}

/// The fixture was written by the first release, and must never be made again.
#[test]
fn a_ledger_of_format_1_is_read_and_written_on() {
    let dir = tempdir().unwrap();
    std::fs::write(dir.path().join("ledger.db"), include_bytes!("format_1.db")).unwrap();
    let old = Record {
        estimated_cached_tokens: None,
        cost_source: None,
        session: None,
        session_source: None,
        parent_session: None,
        turn: None,
        recomputed_tokens: None,
        unread_prompt_tokens: None,
        key: None,
        requested_model: None,
        engine_wait_known: None,
        decode_lost_ms: None,
        decode_blame: Vec::new(),
        decode_progress: Vec::new(),
        ..with_every_field()
    };
    let check = |reader: Reader, more: u64| {
        assert_eq!(reader.record("uid-1").unwrap(), Some(old.clone()));
        assert_eq!(reader.totals().requests, 101 + more);
        // Its rows are sampled, so these figures come from its rollups.
        let summary = summarize(&reader, &Selection::default(), &[Dimension::Tenant]);
        assert_eq!((summary.basis.kind, summary.total.requests), (Kind::Sketch, 101 + more));
        let acme = summarize(&reader, &Selection::default().with(Dimension::Tenant, "acme"), &[]).total;
        assert_eq!((acme.output_tokens, acme.cached_tokens, acme.cost), (200, Some(64), Some(0.0123)));
        assert_eq!((acme.estimated_cached_tokens, acme.cost_source), (None, None));
        assert_eq!((acme.requests_with_reported_cost, acme.requests_with_estimated_cost), (0, 0));
        assert_eq!((acme.outcomes[&Outcome::Truncated], acme.waited_behind[0].waited_ms), (1, 3075.0));
        assert!((acme.phases_ms[&Phase::Queue].p50 - 3200.0).abs() < 32.0);
        for filter in
            ["user=007", "tag:app=support&order=slowest", "outcome=truncated", "order=longest_wait&limit=1"]
        {
            let listed = reader.list(&serde_urlencoded::from_str(filter).unwrap(), Timestamp::now()).unwrap();
            assert_eq!(listed, std::slice::from_ref(&old), "{filter}");
        }
        let around = Range::of(&with_every_field());
        assert_eq!(reader.events(around, Some("b"), 9).unwrap()[0].settings["version"], "0.32");
        let samples = reader.thinned_samples(around, 9).unwrap();
        assert_eq!(Vec::from_iter(samples.iter().map(|sample| sample.signals.running)), [Some(4)]);
        let sql =
            "SELECT cost, cost_source, estimated_cached_tokens FROM requests WHERE uid = 'uid-1'".into();
        let rows = reader.query(&SqlQuery { sql, ..SqlQuery::default() }).unwrap().rows;
        assert_eq!(serde_json::json!(rows), serde_json::json!([[0.0123, null, null]]));
    };
    check(Reader::open(dir.path()).unwrap(), 0);
    assert!(std::fs::read(dir.path().join("ledger.db")).unwrap() == include_bytes!("format_1.db"));
    check(write(keep_all(dir.path()), [answered(500, old.arrived_at, 1.0)]), 1);

    // It goes into the very cell that the old one is in.
    let new = Record { uid: "new".into(), cost_source: Some(Source::Reported), ..old.clone() };
    let reader = write(keep_all(dir.path()), [new.clone()]);
    assert_eq!(reader.record("new").unwrap(), Some(new));
    let acme = summarize(&reader, &Selection::default().with(Dimension::Tenant, "acme"), &[]).total;
    assert_eq!((acme.requests_with_cost, acme.requests_with_reported_cost, acme.cost_source), (2, 1, None));
}

#[test]
fn rows_and_rollups_keep_what_was_reported_apart_from_what_was_estimated() {
    let dir = tempdir().unwrap();
    let priced = |tenant: &str, cached_tokens, estimated_cached_tokens, source| Record {
        tenant: tenant.into(),
        cached_tokens,
        estimated_cached_tokens,
        cost: Some(1.0),
        cost_source: Some(source),
        ..answered(0, ago(60), 1.0)
    };
    let (said, silent) = (
        priced("said", Some(30), None, Source::Reported),
        priced("silent", None, Some(80), Source::Estimated),
    );
    write(keep_all(dir.path()), [said, silent.clone(), silent, answered(0, ago(60), 1.0)]);
    for (budget, kind) in [(1000, Kind::Exact), (0, Kind::Sketch)] {
        let reader = Reader::open(dir.path()).unwrap().with_budget(budget);
        let of = |filter: &str| {
            let selection = serde_urlencoded::from_str(filter).unwrap();
            let Summary { basis, total, .. } =
                reader.summarize(&selection, &[], None, Effort::Thorough, Timestamp::now()).unwrap();
            assert_eq!(basis.kind, kind);
            let requests = [total.requests_with_cached_tokens, total.requests_with_estimated_cost];
            (total.cached_tokens, total.estimated_cached_tokens, total.cost_source, requests)
        };
        assert_eq!(of("tenant=default"), (None, None, None, [0, 0]));
        assert_eq!(of("tenant=said"), (Some(30), None, Some(Source::Reported), [1, 0]));
        assert_eq!(of("tenant=silent"), (None, Some(160), Some(Source::Estimated), [0, 2]));
        assert_eq!(of(""), (Some(30), Some(160), Some(Source::Estimated), [1, 2]));
    }
}
