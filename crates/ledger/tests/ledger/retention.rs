use std::time::Duration;

use tempfile::tempdir;
use weir_ledger::{Dimension, Kind, Ledger, ListQuery, Options, Selection, SqlQuery};

use crate::support::{ago, answered, eventually, keep_all, summarize, with_every_field, write};

const DAY: i64 = 86_400;

#[test]
fn old_rows_go_while_their_rollups_stay_for_thirteen_months() {
    let dir = tempdir().unwrap();
    let ages = [420 * DAY, 390 * DAY, 30 * DAY, 13 * DAY, 60];
    write(keep_all(dir.path()), (0..).zip(ages).map(|(n, age)| answered(n, ago(age), 1.0)));
    let reader = write(Options::new(dir.path()), []);
    let kept = ["r0", "r1", "r2", "r3", "r4"].map(|id| reader.record(id).unwrap().is_some());
    assert_eq!((kept, reader.totals().requests), ([false, false, false, true, true], 5));

    let all = summarize(&reader, &Selection::default(), &[Dimension::Tenant]);
    assert_eq!((all.basis.kind, all.total.requests, all.basis.cut_by_retention), (Kind::Sketch, 4, true));
    let by_user = summarize(&reader, &Selection::default(), &[Dimension::User]);
    assert_eq!((by_user.total.requests, by_user.basis.cut_by_retention), (2, true));

    for (from, to, is_cut) in [(40, 20, true), (40, 0, true), (13, 0, false), (500, 450, false)] {
        let query =
            ListQuery { selection: Selection::between(ago(from * DAY), ago(to * DAY)), ..Default::default() };
        assert_eq!(
            reader.search(&query, ago(0)).unwrap().cut_by_retention,
            is_cut,
            "{from} to {to} days ago"
        );
    }

    // Only hourly buckets are left of that day, and the result says so.
    let minute =
        summarize(&reader, &Selection::between(ago(30 * DAY + 50), ago(30 * DAY - 10)), &[Dimension::Time]);
    assert_eq!((minute.total.requests, minute.basis.step_seconds), (1, Some(3600)));
    assert!(minute.basis.range.seconds() >= 3600.0);
}

#[test]
fn a_ledger_over_its_size_loses_its_oldest_rows_and_gives_the_space_back() {
    let dir = tempdir().unwrap();
    write(keep_all(dir.path()), (0..10_000).map(|n| answered(n, ago(600 - i64::from(n) / 20), 1.0)));
    let size_bytes = || dir.path().join("ledger.db").metadata().unwrap().len();
    assert!(size_bytes() > 1_500_000);

    let ledger = Ledger::open(Options { max_size_bytes: 500_000, ..keep_all(dir.path()) });
    eventually("a smaller file", || size_bytes() <= 510_000);
    ledger.close();
    assert!(size_bytes() > 400_000);
    let reader = ledger.reader().unwrap();
    assert_eq!(["r0", "r9999"].map(|id| reader.record(id).unwrap().is_some()), [false, true]);
    assert_eq!(summarize(&reader, &Selection::default(), &[]).total.requests, 10_000);
}

#[test]
fn fine_rollups_do_not_crowd_out_the_rows() {
    let dir = tempdir().unwrap();
    write(keep_all(dir.path()), (0..3000).map(|n| answered(n, ago(30_000 - i64::from(n) * 10), 1.0)));
    let ledger =
        Ledger::open(Options { max_size_bytes: 600_000, row_age: Duration::MAX, ..keep_all(dir.path()) });
    eventually("a smaller file", || dir.path().join("ledger.db").metadata().unwrap().len() <= 610_000);
    ledger.close();
    let reader = ledger.reader().unwrap();
    assert!(reader.record("r2750").unwrap().is_some());
    assert_eq!(summarize(&reader, &Selection::default(), &[Dimension::Tenant]).total.requests, 3000);
}

#[test]
fn a_removed_row_leaves_nothing_in_the_index() {
    let dir = tempdir().unwrap();
    let entries = |reader: weir_ledger::Reader| {
        let query = SqlQuery { sql: "SELECT * FROM row_keys".into(), ..SqlQuery::default() };
        reader.query(&query).unwrap().rows.len()
    };
    let old = weir_types::Record { arrived_at: ago(20 * DAY), ..with_every_field() };
    assert_eq!(entries(write(keep_all(dir.path()), [old])), 15);
    assert_eq!(entries(write(Options::new(dir.path()), [])), 0);
}

#[test]
fn a_clock_that_leaps_a_year_ahead_removes_nothing_until_it_has_stood_for_a_day() {
    let dir = tempdir().unwrap();
    write(keep_all(dir.path()), [answered(1, ago(365 * DAY + 60), 1.0)]);
    let survives = |change: String| {
        let connection = rusqlite::Connection::open(dir.path().join("ledger.db")).unwrap();
        connection.execute_batch(&format!("UPDATE ledger SET {change}")).unwrap();
        drop(connection);
        write(Options::new(dir.path()), []).record("r1").unwrap().is_some()
    };
    assert!(survives(format!("aged_to = '{}'", ago(365 * DAY))));
    assert!(survives("doubted_ms = 80000000".into()));
    assert!(!survives("doubted_ms = 86400000".into()));
}
