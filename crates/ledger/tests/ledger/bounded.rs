//! Reads of a ledger with more rows than a quick read may touch.

use std::cmp::Reverse;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use weir_ledger::{Dimension, Effort, Grouping, Kind, ListQuery, Order, Reader, Selection, import};
use weir_types::{Outcome, Record};

use crate::support::{ago, answered, keep_all, summarize};

const ROWS: u32 = 13_000;

/// A hundred a second. Every 100th is from the user "rare", and only the very first has the class "lonely".
fn request(start: Timestamp, n: u32) -> Record {
    let mut random = fastrand::Rng::with_seed(n.into());
    let at = start + Duration::from_millis(u64::from(n) * 10);
    let mut record = answered(n, at, (random.f64() * random.f64() * 9.0).exp());
    record.ttft_ms = random.bool().then(|| random.f64() * 500.0);
    record.phases.queue_ms = random.f64() * 40.0;
    if n.is_multiple_of(100) {
        record.user = Some("rare".into());
    }
    if n % 4 == 1 {
        record.tags = [("app".into(), "chat".into())].into();
    }
    if n == 0 {
        (record.class, record.outcome) = ("lonely".into(), Some(Outcome::Timeout));
    }
    record
}

/// The reader keeps the file open after its directory is gone.
static LARGE: LazyLock<(parking_lot::Mutex<Reader>, Timestamp)> = LazyLock::new(|| {
    let (dir, start) = (tempfile::tempdir().unwrap(), ago(2000));
    import(&keep_all(dir.path()), (0..ROWS).map(|n| request(start, n))).unwrap();
    (Reader::open(dir.path()).unwrap().with_budget(10_000).into(), start)
});

#[test]
fn a_large_result_is_a_marked_sample_and_a_small_or_thorough_one_is_exact() {
    let reader = LARGE.0.lock();
    let chat = Selection::default().with(Dimension::Tag("app".into()), "chat");
    let thorough = reader.summarize(&chat, &[], None, Effort::Thorough, Timestamp::now()).unwrap();
    assert_eq!(
        (thorough.basis.kind, thorough.basis.sampled, thorough.total.requests),
        (Kind::Exact, false, 3250)
    );

    let near = |estimate: f64, truth: f64| (estimate / truth - 1.0).abs() < 0.12;
    let quick = summarize(&reader, &chat, &[]);
    assert!(quick.basis.sampled && quick.basis.one_row_in > 1 && near(quick.total.requests as f64, 3250.0));
    assert!(near(quick.total.total_ms.unwrap().mean, thorough.total.total_ms.unwrap().mean));

    let by_app = [Grouping { by: vec![Dimension::Tag("app".into())], limit: 9 }];
    let quick =
        reader.summarize(&Selection::default(), &by_app, None, Effort::Quick, Timestamp::now()).unwrap();
    assert!(quick.basis.one_row_in >= 8 && near(quick.groups[0].groups[0].stats.requests as f64, 9750.0));

    let rare = summarize(&reader, &Selection::default().with(Dimension::User, "rare"), &[Dimension::Time]);
    assert_eq!((rare.basis.kind, rare.basis.one_row_in, rare.total.requests), (Kind::Exact, 1, 130));
}

#[test]
fn percentiles_are_exact_up_to_the_budget_when_thorough() {
    let (reader, start) = (LARGE.0.lock(), LARGE.1);
    let kinds = [100_000, 100_001].map(|ms| {
        let selection =
            Selection::between(start, start + Duration::from_millis(ms)).with(Dimension::Tenant, "nobody");
        reader.summarize(&selection, &[], None, Effort::Thorough, Timestamp::now()).unwrap().basis.kind
    });
    assert_eq!(kinds, [Kind::Exact, Kind::Sketch]);
}

#[test]
fn every_order_lists_what_sorting_all_the_rows_would() {
    let (reader, start) = (LARGE.0.lock(), LARGE.1);
    let all: Vec<_> = (0..ROWS).map(|n| request(start, n)).collect();
    let part = Selection::between(all[500].arrived_at, all[12_000].arrived_at);
    type Rank = fn(&Record) -> f64;
    let orders: [(Order, Rank); 5] = [
        (Order::Newest, |record| record.arrived_at.as_microsecond() as f64),
        (Order::Oldest, |record| -record.arrived_at.as_microsecond() as f64),
        (Order::Slowest, |record| record.total_ms),
        (Order::SlowestFirstToken, |record| record.ttft_ms.unwrap_or(-1.0)),
        (Order::LongestWait, |record| record.phases.queue_ms),
    ];
    for (order, rank) in orders {
        let mut sorted: Vec<_> = all[500..12_000].iter().collect();
        sorted.sort_by_cached_key(|record| Reverse(((rank(record) * 1e3) as i64, record.arrived_at)));
        type Test = fn(&Record) -> bool;
        let filters: [(Selection, Test); 3] = [
            (part.clone(), |_| true),
            (part.clone().with(Dimension::User, "rare"), |record| record.user.is_some()),
            (part.clone().with(Dimension::Tag("app".into()), "chat"), |record| !record.tags.is_empty()),
        ];
        for (selection, passes) in filters {
            let query = ListQuery { order, limit: Some(40), selection, ..ListQuery::default() };
            let listing = reader.search(&query, Timestamp::now()).unwrap();
            let thousandths = |record: &Record| (rank(record) * 1e3) as i64;
            let expected: Vec<_> =
                sorted.iter().copied().filter(|record| passes(record)).take(40).map(thousandths).collect();
            assert_eq!(listing.requests.iter().map(thousandths).collect::<Vec<_>>(), expected, "{query:?}");
            assert!(!listing.partial && listing.requests.iter().all(passes));
        }
    }
}

#[test]
fn a_search_that_gives_up_says_so_and_a_thorough_one_does_not_give_up() {
    let reader = LARGE.0.lock();
    let found = |dimension, value, order, thorough| {
        let selection = Selection::default().with(dimension, value);
        let listing =
            reader.search(&ListQuery { order, thorough, selection, limit: None }, Timestamp::now()).unwrap();
        (listing.requests.len(), listing.partial)
    };
    assert_eq!(found(Dimension::Class, "lonely", Order::Newest, false), (0, true));
    assert_eq!(found(Dimension::Class, "lonely", Order::Newest, true), (1, false));
    assert_eq!(found(Dimension::Class, "nobody", Order::Slowest, false), (0, true));
    assert_eq!(found(Dimension::Outcome, "timeout,refused", Order::Newest, false), (1, false));
}

#[test]
fn rows_stand_in_for_rollups_that_are_too_many() {
    let (dir, start) = (tempfile::tempdir().unwrap(), ago(2000));
    let crowd = (0..600).map(|n| Record { tenant: format!("t{n}").into(), ..request(start, n) });
    import(&keep_all(dir.path()), crowd).unwrap();
    let reader = Reader::open(dir.path()).unwrap().with_budget(200);
    let [all, by_tenant] =
        [&[][..], &[Dimension::Tenant]].map(|by| summarize(&reader, &Selection::default(), by));
    assert_eq!((all.basis.kind, all.total.requests), (Kind::Sketch, 600));
    assert!(by_tenant.basis.kind == Kind::Weighted && by_tenant.basis.one_row_in > 1);
}

#[test]
fn a_few_rows_of_a_long_range_are_chosen_without_loading_the_rest() {
    let (dir, start) = (tempfile::tempdir().unwrap(), ago(2000));
    import(&keep_all(dir.path()), (0..6000).map(|n| request(start, n))).unwrap();
    // Seven rows in eight can no longer be loaded.
    let spoil = "UPDATE requests SET route = '?' WHERE number IN (SELECT row FROM row_keys WHERE key = 0 AND level < 3)";
    rusqlite::Connection::open(dir.path().join("ledger.db")).unwrap().execute_batch(spoil).unwrap();
    let reader = Reader::open(dir.path()).unwrap();
    let thinned = |limit| reader.thinned_rows(reader.span().unwrap(), &Selection::default(), None, limit);
    let rows = thinned(500).unwrap();
    let requests: f64 = rows.iter().map(|row| row.weight).sum();
    assert!((490..=510).contains(&rows.len()) && (5000.0..7000.0).contains(&requests), "{requests}");
    assert!(thinned(6000).is_err());
}
