//! Writing many records at once, without the gateway's threads, sampling or pace.

use std::time::Duration;

use jiff::Timestamp;
use weir_types::{EngineSample, Record};

use super::batch::Batch;
use super::commit::{flush, upkeep};
use crate::Options;
use crate::error::Result;
use crate::rollup::series::Series;
use crate::store::{engines, open};

const BATCH_ROWS: usize = 50_000;

/// Adds every record as a row, as benchmarks need. It is quickest with the records in order of time.
///
/// It keeps no journal, so a ledger is lost if the process ends meanwhile.
pub fn import(options: &Options, records: impl IntoIterator<Item = Record>) -> Result<()> {
    let mut database = open::for_writing(options, Duration::MAX)?;
    let connection = &mut database.connection;
    connection
        .execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -262144")?;
    let mut records = records.into_iter().peekable();
    while records.peek().is_some() {
        let mut batch = Batch::default();
        for record in records.by_ref() {
            batch.count(&record, Series::of(&record, &options.output_length_edges));
            batch.rows.push(record);
            if batch.rows.len() == BATCH_ROWS || batch.is_about_to_lose_detail() {
                break;
            }
        }
        flush(connection, &batch, options)?;
        upkeep(connection, options, Timestamp::now(), Duration::MAX)?;
    }
    Ok(connection.execute_batch("PRAGMA journal_mode = WAL")?)
}

/// Adds engine samples in one transaction.
pub fn import_samples(options: &Options, samples: impl IntoIterator<Item = EngineSample>) -> Result<()> {
    let mut database = open::for_writing(options, Duration::MAX)?;
    let transaction = database.connection.transaction()?;
    samples.into_iter().try_for_each(|sample| engines::insert_samples(&transaction, &[sample]))?;
    Ok(transaction.commit()?)
}
