use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use weir_ledger::{Dimension, Effort, Grouping, Ledger, Options, Reader, Selection, Summary};
use weir_types::{Blame, CacheUse, HeldBy, Outcome, Phases, Reason, Record, Route, Source};

/// Keeps every row, however old.
pub fn keep_all(dir: &Path) -> Options {
    Options {
        rows_per_second: u32::MAX,
        notable_rows_per_second: u32::MAX,
        row_age: Duration::MAX,
        rollup_age: Duration::MAX,
        ..Options::new(dir)
    }
}

pub fn write(options: Options, records: impl IntoIterator<Item = Record>) -> Reader {
    let ledger = Ledger::open(options);
    records.into_iter().for_each(|record| ledger.submit(record));
    ledger.close();
    ledger.reader().unwrap()
}

/// A whole answer with 100 prompt and 10 output tokens.
pub fn answered(number: u32, arrived_at: Timestamp, total_ms: f64) -> Record {
    Record {
        outcome: Some(Outcome::Complete),
        status: Some(200),
        backend: Some("a".into()),
        prompt_tokens: Some(100),
        output_tokens: 10,
        tokens_source: Source::Reported,
        phases: Phases { decode_ms: total_ms, ..Phases::default() },
        total_ms,
        ..Record::new(format!("r{number}").into(), arrived_at, Route::Chat)
    }
}

/// No field has its default, and no two neighbours are equal.
pub fn with_every_field() -> Record {
    Record {
        uid: "uid-1".into(),
        id: "客户'; --".into(),
        trace_id: Some("4bf92f3577b34da6a3ce929d0e0e4736".into()),
        arrived_at: "2026-01-02T03:04:05.678901Z".parse().unwrap(),
        tenant: "acme".into(),
        key: Some("ann".into()),
        user: Some("007".into()),
        class: "interactive".into(),
        pool: Some("short".into()),
        tags: [("app".into(), "support".into()), ("a.\"b".into(), "1".into())].into(),
        repeated: true,
        attempt: 2,
        retry: true,
        session: Some("00000000000000a1".into()),
        session_source: Some(weir_types::SessionSource::Header),
        parent_session: Some("00000000000000a0".into()),
        turn: Some(3),
        gateway: "gw".into(),
        route: Route::Messages,
        streamed: true,
        model: Some("m".into()),
        requested_model: Some("alias".into()),
        max_tokens: Some(200),
        backend: Some("b".into()),
        engine_version: Some("0.32".into()),
        failovers: 1,
        outcome: Some(Outcome::Truncated),
        reason: Some(Reason::LengthLimit),
        finish_reason: Some("length".into()),
        status: Some(200),
        within_objective: Some(false),
        first_token_late: true,
        prompt_tokens: Some(900),
        output_tokens: 200,
        cached_tokens: Some(64),
        estimated_cached_tokens: Some(48),
        recomputed_tokens: Some(500),
        unread_prompt_tokens: Some(0),
        reasoning_tokens: Some(7),
        cost: Some(0.0123),
        cost_source: Some(Source::Estimated),
        tokens_source: Source::Reported,
        phases: Phases {
            receive_ms: 0.125,
            prepare_ms: 0.25,
            queue_ms: 3200.0,
            engine_wait_ms: 900.0,
            prefill_ms: 100.5,
            decode_ms: 798.0,
            deliver_ms: 1.125,
        },
        total_ms: 5000.0,
        split_source: Source::Reported,
        ttft_ms: Some(4200.875),
        tpot_ms: Some(4.01),
        max_gap_ms: Some(30.0),
        network_ms: Some(2.0),
        held_by: Some(HeldBy::KvCache),
        blame: vec![Blame { tenant: "etl".into(), share: 0.75, requests: 14, mean_prompt_tokens: 9000 }],
        engine_wait_known: Some(true),
        decode_lost_ms: Some(800.0),
        decode_progress: vec![20, 90],
        decode_blame: vec![Blame {
            tenant: "index".into(),
            share: 0.5,
            requests: 3,
            mean_prompt_tokens: 700,
        }],
        cache: Some(CacheUse::Joined),
        work_saved: true,
        joined_to: Some("uid-0".into()),
        degraded: true,
        ..answered(0, Timestamp::UNIX_EPOCH, 0.0)
    }
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn ago(seconds: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() - seconds).unwrap()
}

pub fn summarize(reader: &Reader, selection: &Selection, by: &[Dimension]) -> Summary<1> {
    reader
        .summarize(
            selection,
            &[Grouping { by: by.into(), limit: usize::MAX }],
            None,
            Effort::Quick,
            Timestamp::now(),
        )
        .unwrap()
}
