use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use tempfile::tempdir;
use weir_ledger::{Billed, Ledger, Options, Range, Reader};
use weir_types::{Outcome, Reason, Record};

use crate::support::{answered, keep_all, write};

pub const ALWAYS: Range = Range { from: Timestamp::UNIX_EPOCH, to: Timestamp::MAX };

fn total(reader: &Reader, range: Range) -> Billed {
    let mut total = Billed::default();
    reader.usage(range, None).unwrap().into_values().for_each(|billed| total += billed);
    total
}

#[test]
fn a_month_is_exact_in_any_zone_under_sampling_and_with_no_rows_left() {
    let (dir, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(3));
    let first: Timestamp = "2026-01-29T00:00:00Z".parse().unwrap();
    let records: Vec<_> = (0..12_000)
        .map(|n| Record {
            tenant: format!("t{}", n % 6000).into(),
            key: Some("k".into()),
            output_tokens: random.u32(1..500),
            ..answered(n, first + Duration::from_secs(random.u64(..33 * 86_400)), 1.0)
        })
        .collect();
    let options = Options { rows_per_second: 1, row_age: Duration::from_secs(1), ..keep_all(dir.path()) };
    let reader = write(options, records.clone());
    for zone in ["UTC", "Asia/Kathmandu", "Pacific/Kiritimati", "Pacific/Pago_Pago"] {
        let start =
            |month| civil::date(2026, month, 1).to_zoned_datetime(TimeZone::get(zone).unwrap()).unwrap();
        let range = Range { from: start(2).timestamp(), to: start(3).timestamp() };
        let within = records.iter().filter(|record| (range.from..range.to).contains(&record.arrived_at));
        let tally: u64 = within.map(|record| u64::from(record.output_tokens)).sum();
        assert_eq!(total(&reader, range).output_tokens, tally, "{zone}");
    }
    assert_eq!(reader.usage(ALWAYS, None).unwrap().len(), 6000);
}

#[test]
fn a_request_that_got_nothing_is_nobodys_line() {
    let dir = tempdir().unwrap();
    let failed = |outcome, reason| Record {
        outcome: Some(outcome),
        reason: Some(reason),
        backend: None,
        output_tokens: 0,
        ..answered(0, Timestamp::now(), 1.0)
    };
    let records = [failed(Outcome::Invalid, Reason::BadKey), failed(Outcome::Refused, Reason::QueueFull)];
    assert_eq!(write(keep_all(dir.path()), records).usage(ALWAYS, None).unwrap().len(), 0);
}

#[test]
fn the_month_of_an_upgrade_counts_each_request_once() {
    let dir = tempdir().unwrap();
    std::fs::write(dir.path().join("ledger.db"), include_bytes!("format_1.db")).unwrap();
    let old = Reader::open(dir.path()).unwrap();
    let (before, at) = (old.totals(), old.span().unwrap().from);
    assert_eq!(total(&old, ALWAYS).output_tokens, before.output_tokens);
    drop(old);
    let reader = write(keep_all(dir.path()), [answered(1, at, 1.0)]);
    assert_eq!(total(&reader, ALWAYS).output_tokens, before.output_tokens + 10);
}

#[test]
fn two_processes_can_take_turns_at_a_ledger_and_lose_nothing() {
    let dir = tempdir().unwrap();
    let record = |number| answered(number, Timestamp::now(), 1.0);
    let old = Ledger::open(keep_all(dir.path()));
    old.submit(record(1));
    old.release();
    old.submit(record(2));
    assert_eq!(write(keep_all(dir.path()), [record(3)]).totals().requests, 2);
    old.close();
    assert_eq!(total(&Reader::open(dir.path()).unwrap(), ALWAYS).requests, 3);
}
