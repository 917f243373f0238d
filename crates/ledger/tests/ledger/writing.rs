use jiff::Timestamp;
use tempfile::tempdir;
use weir_ledger::{Ledger, Options, Reader, State, Totals};

use crate::support::{answered, eventually, keep_all, with_every_field, write};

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
