//! The transactions that change the file.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::{Connection, TransactionBehavior};

use super::batch::Batch;
use crate::clickhouse::parcel::Packer;
use crate::error::Result;
use crate::store::gaps::Gap;
use crate::store::{engines, gaps, head, retention, rollups, rows, spool, usage};
use crate::{Options, Shipping};

/// The numbers that the last row, sample and event of a batch were given.
type LastNumbers = [i64; 3];

/// Returns how many requests found the spool full.
pub fn flush(connection: &mut Connection, batch: &Batch, options: &Options) -> Result<u64> {
    if batch.is_empty() {
        return Ok(0);
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let last_number = |()| transaction.last_insert_rowid();
    let last_numbers = [
        rows::insert(&transaction, &batch.rows).map(last_number)?,
        engines::insert_samples(&transaction, &batch.samples).map(last_number)?,
        engines::insert_events(&transaction, &batch.events).map(last_number)?,
    ];
    rollups::append(&transaction, &batch.cells)?;
    usage::append(&transaction, &batch.usage)?;
    batch.gaps().try_for_each(|gap| gaps::insert(&transaction, gap))?;
    if let Some(span) = batch.span {
        head::add(&transaction, batch.totals, span, &options.output_length_edges)?;
    }
    let unspooled = match &options.shipping {
        Some(shipping) => add_to_spool(&transaction, batch, last_numbers, options, shipping)?,
        None => 0,
    };
    transaction.commit()?;
    Ok(unspooled)
}

/// Returns how many requests found it full. ClickHouse learns of them with the next parcel that fits.
fn add_to_spool(
    connection: &Connection,
    batch: &Batch,
    [row, sample, event]: LastNumbers,
    options: &Options,
    shipping: &Shipping,
) -> Result<u64> {
    let (requests, untold) = (batch.totals.requests, spool::gap(connection)?);
    if spool::load_of(connection)?.bytes >= shipping.max_spool_bytes {
        let dropped = u32::try_from(requests).unwrap_or(u32::MAX);
        let gap = batch.span.map(|span| Gap { first_at: span.from, last_at: span.to, dropped });
        spool::set_gap(connection, gap.into_iter().chain(untold).reduce(Gap::join))?;
        return Ok(requests);
    }
    let mut packer = Packer::new(options, &shipping.gateway, spool::origin(connection)?);
    numbered(&batch.rows, row).for_each(|(number, record)| packer.row(number, record));
    numbered(&batch.samples, sample).for_each(|(number, sample)| packer.sample(number, sample));
    numbered(&batch.events, event).for_each(|(number, event)| packer.event(number, event));
    batch.gaps().chain(untold).for_each(|gap| packer.gap(gap));
    spool::push(connection, &packer.finish(&batch.cells, &batch.usage), requests, batch.span)?;
    spool::set_gap(connection, None)?;
    Ok(0)
}

fn numbered<T>(items: &[T], last: i64) -> impl Iterator<Item = (i64, &T)> {
    (last + 1 - items.len() as i64..).zip(items)
}

/// Returns whether it caught up within `time`.
pub fn upkeep(
    connection: &mut Connection,
    options: &Options,
    now: Timestamp,
    time: Duration,
) -> Result<bool> {
    let started = Instant::now();
    let mut changed = false;
    loop {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let more_to_fold = rollups::fold(&transaction)?;
        usage::fold(&transaction)?;
        let more_to_remove = retention::step(&transaction, options, now)?;
        transaction.commit()?;
        changed |= more_to_remove;
        let caught_up = !more_to_fold && !more_to_remove;
        if caught_up || started.elapsed() > time {
            if changed {
                // The file shrinks only at a checkpoint.
                connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
            }
            return Ok(caught_up);
        }
    }
}
