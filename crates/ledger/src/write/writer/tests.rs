//! Faults of the disk, staged on the writer's own connection.

use weir_types::{Record, Route};

use super::*;
use crate::write::{Handle, Ledger};
use crate::{Dimension, Effort, Kind, Options, Selection};

fn without_thread(options: Options) -> (Writer, Ledger) {
    let shared = Arc::new(Shared::new(options));
    (
        Writer::open(Arc::clone(&shared)),
        Ledger(Arc::new(Handle {
            shared,
            access_log: None,
            writer: Default::default(),
            log_writer: Default::default(),
        })),
    )
}

#[test]
fn a_disk_that_hangs_is_called_slow_holds_up_no_request_and_loses_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (mut writer, ledger) = without_thread(Options::new(dir.path()));
    let (release, released) = std::sync::mpsc::channel::<()>();
    let hang = move || released.recv().is_ok();
    writer.database.as_mut().unwrap().connection.commit_hook(Some(hang)).unwrap();
    let submit = || ledger.submit(Record::new("r".into(), Timestamp::now(), Route::Chat));
    submit();
    let turns = std::thread::spawn(move || (0..2).for_each(|_| _ = writer.take_turn(Turn::Regular)));
    let started = Instant::now();
    while ledger.health().state != State::Slow {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(20));
    }
    (0..99).for_each(|_| submit());
    assert_eq!((ledger.health().backlog, ledger.health().written, ledger.totals().requests), (100, 0, 100));

    drop(release);
    turns.join().unwrap();
    let health = ledger.health();
    assert_eq!((health.state, health.written, health.dropped), (State::Ok, 100, 0));
}

#[test]
fn a_full_disk_loses_rows_but_no_count_and_is_recovered_from() {
    let dir = tempfile::tempdir().unwrap();
    let options = Options { notable_rows_per_second: u32::MAX, ..Options::new(dir.path()) };
    let (mut writer, ledger) = without_thread(options);
    let limit_pages = |writer: &Writer, pages: u32| {
        writer.database.as_ref().unwrap().connection.pragma_update(None, "max_page_count", pages).unwrap();
    };

    limit_pages(&writer, 1);
    for _ in 0..5 {
        (0..4200).for_each(|_| ledger.submit(Record::new("r".into(), Timestamp::now(), Route::Chat)));
        writer.take_turn(Turn::Regular);
    }
    let health = ledger.health();
    assert_eq!(
        (health.state, health.written, health.backlog, health.dropped),
        (State::Failing, 0, 20_000, 1000)
    );
    assert!(health.last_error.unwrap().contains("full"));

    limit_pages(&writer, 1_000_000);
    writer.take_turn(Turn::Regular);
    let health = ledger.health();
    assert_eq!((health.state, health.written, health.backlog), (State::Ok, 20_000, 0));
    let reader = ledger.reader().unwrap();
    let summarize =
        |selection| reader.summarize(&selection, &[], None, Effort::Quick, Timestamp::now()).unwrap();
    let all = summarize(Selection::default());
    assert_eq!(
        (all.basis.kind, all.total.requests, reader.totals().requests),
        (Kind::Sketch, 21_000, 21_000)
    );
    let from_rows = summarize(Selection::default().with(Dimension::User, ""));
    assert_eq!((from_rows.total.requests, from_rows.basis.dropped_rows), (20_000, 1000));
}

#[test]
fn a_file_that_is_written_over_in_place_is_not_taken_for_sound() {
    for (text, state) in [("", State::Restored), ("something else", State::Damaged)] {
        let dir = tempfile::tempdir().unwrap();
        let (mut writer, ledger) = without_thread(Options::new(dir.path()));
        writer.take_turn(Turn::Regular);
        writer
            .database
            .as_ref()
            .unwrap()
            .connection
            .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
            .unwrap();
        writer.take_turn(Turn::Regular);
        assert_eq!(ledger.health().state, State::Ok);

        std::fs::write(dir.path().join("ledger.db"), text).unwrap();
        writer.take_turn(Turn::Regular);
        assert_eq!((ledger.health().state, ledger.health().last_error.is_some()), (state, true));
    }
}
