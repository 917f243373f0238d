//! The one thread that writes to the database.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::{Connection, TransactionBehavior};

use super::batch::Batch;
use super::health::Reminder;
use super::worker::Turn;
use super::{Shared, State};
use crate::error::Result;
use crate::store::damage::Inspection;
use crate::store::open::{self, Writable};
use crate::store::{clock, engines, head, retention, rollups, rows};
use crate::{Error, Options};

const FLUSH_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Between rounds of folding and retention, once they have caught up.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
/// For upkeep in one turn, so that new rows are not kept waiting.
const UPKEEP_TIME: Duration = Duration::from_millis(100);

pub struct Writer {
    shared: Arc<Shared>,
    database: Option<Writable>,
    /// Kept until it has been committed.
    unwritten: Batch,
    upkeep_at: Instant,
    /// When the clock of retention was last advanced, and whether it then doubted the wall clock.
    aged_at: Instant,
    doubts_clock: bool,
    reminder: Reminder,
}

impl Writer {
    pub fn open(shared: Arc<Shared>) -> Self {
        let (unwritten, reminder) = (Batch::default(), Reminder::default());
        let (upkeep_at, aged_at) = (Instant::now(), Instant::now());
        let mut writer =
            Self { shared, database: None, unwritten, upkeep_at, aged_at, doubts_clock: false, reminder };
        let opened = writer.connect();
        writer.note(opened);
        writer
    }

    pub fn take_turn(&mut self, turn: Turn) -> Duration {
        let started = Instant::now();
        if self.shared.intake.lock().shut {
            return Duration::from_secs(3600);
        }
        let last = matches!(turn, Turn::Last);
        self.collect(last);
        let result = self.connect().and_then(|()| self.write(last));
        let failed = result.is_err();
        self.note(result);
        if last {
            self.abandon();
            self.database = None;
        }
        if failed { RETRY_INTERVAL } else { FLUSH_INTERVAL.saturating_sub(started.elapsed()) }
    }

    fn connect(&mut self) -> Result<()> {
        if self.database.is_none() {
            let database = open::for_writing(&self.shared.options.data_dir, self.shared.options.check_time)?;
            let stored = head::read(&database.connection)?.totals;
            self.shared.intake.lock().totals += stored;
            self.database = Some(database);
        }
        Ok(())
    }

    fn collect(&mut self, last: bool) {
        let mut intake = self.shared.intake.lock();
        intake.shut |= last;
        intake.cut_sample(self.shared.now());
        intake.writing_since = Some(Instant::now());
        let batch = mem::take(&mut intake.batch);
        intake.rows_with_writer += batch.rows.len();
        drop(intake);

        let (dropped_rows, dropped_signals) = self.unwritten.absorb(batch);
        let mut intake = self.shared.intake.lock();
        intake.rows_with_writer = self.unwritten.rows.len();
        intake.health.dropped += dropped_rows;
        intake.health.dropped_signals += dropped_signals;
    }

    fn write(&mut self, last: bool) -> Result<()> {
        let Some(Writable { connection, inspection, .. }) = &mut self.database else { return Ok(()) };
        inspection.as_mut().map_or(Ok(()), Inspection::poll)?;
        let options = &self.shared.options;
        let flushed = flush(connection, &self.unwritten, options);
        if flushed.is_ok() {
            let written = mem::take(&mut self.unwritten).rows.len() as u64;
            let mut intake = self.shared.intake.lock();
            intake.rows_with_writer = 0;
            intake.health.written += written;
        } else if let Err(Error::Damaged(_)) = flushed {
            return flushed;
        }
        // Upkeep runs after a failed flush too, since it may free the space that the next one needs.
        if last || Instant::now() >= self.upkeep_at {
            let caught_up = self.keep_up(if last { 10 * UPKEEP_TIME } else { UPKEEP_TIME });
            if !matches!(caught_up, Ok(false)) {
                self.upkeep_at = Instant::now() + UPKEEP_INTERVAL;
            }
            return flushed.and(caught_up.map(drop));
        }
        flushed
    }

    fn keep_up(&mut self, time: Duration) -> Result<bool> {
        let Some(Writable { connection, .. }) = &mut self.database else { return Ok(true) };
        let (wall, ran) = (Timestamp::now(), mem::replace(&mut self.aged_at, Instant::now()).elapsed());
        let now = clock::advance(connection, wall, ran)?;
        if !mem::replace(&mut self.doubts_clock, now != wall) && self.doubts_clock {
            tracing::warn!(
                "the clock has leapt from {now} to {wall}; in case it is wrong, the ledger's retention keeps to the \
                 earlier time for a day"
            );
        }
        upkeep(connection, &self.shared.options, now, time)
    }

    fn note(&mut self, result: Result<()>) {
        let data_dir = &self.shared.options.data_dir;
        let size_bytes = open::size_bytes(data_dir);
        let state = result.as_ref().map_or_else(State::after, |()| State::Ok);
        let mut intake = self.shared.intake.lock();
        intake.writing_since = None;
        intake.health.size_bytes = size_bytes;
        let before = mem::replace(&mut intake.health.state, state);
        if let Err(error) = &result {
            intake.health.write_errors += 1;
            intake.health.last_error = Some(error.to_string());
        }
        let dropped = intake.health.dropped;
        drop(intake);

        let data_dir = data_dir.display();
        match result {
            Ok(()) if before != State::Ok => tracing::info!(dropped, "the ledger is being written again"),
            Err(error) if state.is_final() => {
                tracing::error!(
                    "NO REQUESTS ARE BEING RECORDED: {error}. The files in {data_dir} are left untouched, and \
                     requests are still relayed. Move them away or choose another --data-dir, then restart"
                );
                if let Some(database) = self.database.take() {
                    let _ = open::leave_untouched(&database.connection);
                }
                self.collect(true);
                self.abandon();
            }
            Err(error) if self.reminder.is_due() => tracing::error!(
                dropped,
                "the ledger in {data_dir} cannot be written: {error}. Requests are still relayed, and their \
                 counts are kept in memory until it can"
            ),
            _ => {}
        }
    }

    /// Counts what will now never be written.
    fn abandon(&mut self) {
        let lost = mem::take(&mut self.unwritten);
        let mut intake = self.shared.intake.lock();
        intake.rows_with_writer = 0;
        intake.health.dropped += lost.rows.len() as u64;
        intake.health.dropped_signals += (lost.samples.len() + lost.events.len()) as u64;
        drop(intake);
        if lost.totals.requests > 0 {
            tracing::error!("the ledger closed with {} requests unwritten", lost.totals.requests);
        }
    }
}

pub fn flush(connection: &mut Connection, batch: &Batch, options: &Options) -> Result<()> {
    if batch.is_empty() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    rows::insert(&transaction, &batch.rows)?;
    rollups::append(&transaction, &batch.cells)?;
    engines::insert_samples(&transaction, &batch.samples)?;
    engines::insert_events(&transaction, &batch.events)?;
    if let Some(gap) = batch.gap {
        gap.insert(&transaction)?;
    }
    if let Some(span) = batch.span {
        head::add(&transaction, batch.totals, span, &options.output_length_edges)?;
    }
    Ok(transaction.commit()?)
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

#[cfg(test)]
mod tests;
