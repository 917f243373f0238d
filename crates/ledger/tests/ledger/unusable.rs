//! Ledgers that must not, or cannot, be written.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::Connection;
use tempfile::{TempDir, tempdir};
use weir_ledger::{Error, Ledger, Options, Reader, State};
use weir_types::Record;

use crate::support::{answered, eventually, keep_all, write};

fn files(dir: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

/// A ledger of 300 rows as a crash would leave it, with the effects of `sql` only in its write-ahead log.
fn crashed_after(sql: &str) -> TempDir {
    let (live, copy) = (tempdir().unwrap(), tempdir().unwrap());
    write(keep_all(live.path()), (0..300).map(|n| answered(n, Timestamp::now(), 1.0)));
    let connection = Connection::open(live.path().join("ledger.db")).unwrap();
    connection.execute_batch(sql).unwrap();
    for (name, bytes) in files(live.path()) {
        fs::write(copy.path().join(name), bytes).unwrap();
    }
    assert_eq!(files(copy.path()).len(), 3);
    copy
}

fn assert_left_alone(dir: &Path, state: State) {
    let before = files(dir);
    let ledger = Ledger::open(Options::new(dir));
    ledger.submit(answered(1, Timestamp::now(), 1.0));
    assert!(ledger.reader().is_err());
    ledger.close();
    let health = ledger.health();
    assert_eq!((health.state, health.dropped, health.backlog, ledger.totals().requests), (state, 1, 0, 1));
    assert!(health.last_error.is_some());
    assert!(files(dir) == before, "a ledger that is {state:?} was changed");
}

#[test]
fn a_newer_ledger_is_left_untouched_even_when_only_its_log_says_so() {
    let dir = crashed_after("PRAGMA user_version = 5");
    assert_left_alone(dir.path(), State::Newer);
    drop(Connection::open(dir.path().join("ledger.db")).unwrap().prepare("SELECT * FROM ledger"));
    assert_eq!(files(dir.path()).len(), 1);
    assert_left_alone(dir.path(), State::Newer);
    assert!(matches!(Reader::open(dir.path()), Err(Error::Newer { found: 5, known: 4 })));
}

#[test]
fn a_damaged_ledger_is_left_untouched_wherever_the_damage_is() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes[..100].fill(7),
        |bytes| bytes.iter_mut().rev().take(8192).for_each(|byte| *byte = 7),
        |bytes| bytes.truncate(bytes.len() / 2),
        Vec::clear,
    ];
    for damage in damages {
        let dir = crashed_after("UPDATE ledger SET requests = 1");
        let mut bytes = fs::read(dir.path().join("ledger.db")).unwrap();
        damage(&mut bytes);
        fs::write(dir.path().join("ledger.db"), bytes).unwrap();
        assert_left_alone(dir.path(), State::Damaged);
    }
}

/// Whatever is submitted from here on is dropped, and the files stay as they are.
fn assert_stops_for_good(ledger: &Ledger, dir: &Path) {
    eventually("the damage to be found", || ledger.health().state == State::Damaged);
    eventually("the writer to stop", || ledger.health().backlog == 0);
    let stored = || ["ledger.db", "ledger.db-wal"].map(|name| fs::read(dir.join(name)).unwrap());
    let (before, dropped) = (stored(), ledger.health().dropped);
    ledger.submit(answered(9, Timestamp::now(), 1.0));
    ledger.close();
    assert!(ledger.health().dropped == dropped + 1 && ledger.reader().is_err() && stored() == before);
}

#[test]
fn damage_that_the_first_check_had_no_time_for_is_found_between_writes() {
    let dir = tempdir().unwrap();
    let page_long = |n| Record { model: Some("m".repeat(3000).into()), ..answered(n, Timestamp::now(), 1.0) };
    write(keep_all(dir.path()), (0..4000).map(page_long));
    let path = dir.path().join("ledger.db");
    // The middle of a large table, which the writer never reads and a check reaches late.
    let connection = Connection::open(&path).unwrap();
    let sql = "SELECT pgoffset FROM dbstat WHERE name = 'requests' AND pagetype = 'leaf' LIMIT 1 OFFSET 2000";
    let offset: u32 = connection.query_row(sql, [], |row| row.get(0)).unwrap();
    drop(connection);
    let mut bytes = fs::read(&path).unwrap();
    bytes[offset as usize..][..4096].fill(7);
    fs::write(&path, &bytes).unwrap();

    let ledger = Ledger::open(Options { check_time: Duration::ZERO, ..keep_all(dir.path()) });
    assert_stops_for_good(&ledger, dir.path());
    assert!(fs::read(&path).unwrap() == bytes);
}

#[test]
fn damage_that_the_writer_runs_into_stops_it() {
    let dir = tempdir().unwrap();
    let ledger = Ledger::open(keep_all(dir.path()));
    ledger.submit(answered(1, Timestamp::now(), 1.0));
    eventually("the row", || ledger.health().written == 1);
    let connection = Connection::open(dir.path().join("ledger.db")).unwrap();
    connection.execute("INSERT INTO fresh_rollups SELECT 0, dimensions, x'ff' FROM (SELECT dimensions FROM fresh_rollups UNION SELECT dimensions FROM rollup_series)", []).unwrap();
    assert_stops_for_good(&ledger, dir.path());
}

#[test]
fn a_ledger_that_lacks_a_table_is_left_untouched() {
    assert_left_alone(crashed_after("DROP TABLE events").path(), State::Damaged);
}

#[test]
fn another_programs_database_is_left_untouched() {
    let dir = tempdir().unwrap();
    Connection::open(dir.path().join("ledger.db"))
        .unwrap()
        .execute_batch("CREATE TABLE requests (x)")
        .unwrap();
    assert_left_alone(dir.path(), State::Foreign);
}

#[test]
fn a_crashed_ledger_is_read_with_its_log_and_written_on() {
    let dir = crashed_after("UPDATE ledger SET requests = 1000");
    fs::remove_file(dir.path().join("ledger.db-shm")).unwrap();
    let before = files(dir.path());
    assert_eq!(Reader::open(dir.path()).unwrap().totals().requests, 1000);
    assert!(files(dir.path()) == before);
    assert_eq!(write(keep_all(dir.path()), [answered(1, Timestamp::now(), 1.0)]).totals().requests, 1001);
}

#[test]
fn a_second_writer_waits_for_the_first_and_loses_nothing() {
    let dir = tempdir().unwrap();
    let [first, second] = [1, 2].map(|n| {
        let ledger = Ledger::open(Options::new(dir.path()));
        ledger.submit(answered(n, Timestamp::now(), 1.0));
        ledger
    });
    assert_eq!(second.health().state, State::Locked);
    // The file is the first one's, and must not pass for its own.
    assert_eq!(second.reader().err().map(|error| error.to_string()), second.health().last_error);
    first.close();
    eventually("the takeover", || second.health().written == 1);
    assert_eq!((second.totals().requests, second.reader().unwrap().totals().requests), (2, 2));
}

#[test]
fn a_directory_that_cannot_be_made_is_tried_again() {
    let dir = tempdir().unwrap();
    let obstacle = dir.path().join("data");
    fs::write(&obstacle, "a file").unwrap();
    let ledger = Ledger::open(Options::new(&obstacle));
    ledger.submit(answered(1, Timestamp::now(), 1.0));
    assert_eq!(ledger.health().state, State::Unwritable);
    assert_eq!(ledger.reader().err().map(|error| error.to_string()), ledger.health().last_error);
    fs::remove_file(&obstacle).unwrap();
    eventually("the row", || ledger.health().written == 1);
}

#[test]
fn once_a_damaged_ledger_is_moved_away_a_new_one_starts() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("ledger.db"), "not a database").unwrap();
    let ledger = Ledger::open(Options::new(dir.path()));
    assert_eq!(ledger.health().state, State::Damaged);
    fs::rename(dir.path().join("ledger.db"), dir.path().join("damaged.db")).unwrap();
    eventually("the new ledger", || ledger.health().state == State::Ok);
    ledger.submit(answered(1, Timestamp::now(), 1.0));
    ledger.close();
    assert_eq!((ledger.totals().requests, ledger.reader().unwrap().totals().requests), (1, 1));
}
