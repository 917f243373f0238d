//! The one thread that writes to the database.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::batch::Batch;
use super::commit::{flush, upkeep};
use super::health::Reminder;
use super::shipper::Shipper;
use super::worker::Turn;
use super::{Shared, State};
use crate::Error;
use crate::error::Result;
use crate::store::open::{self, Writable};
use crate::store::{clock, files, head, restore};

const FLUSH_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A large copy that fails is tried again after this many times as long as it took.
const RESTORE_REST: u32 = 10;
/// Between rounds of folding and retention, once they have caught up.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
/// For upkeep in one turn, so that new rows are not kept waiting.
const UPKEEP_TIME: Duration = Duration::from_millis(100);
/// For the check for damage in one turn, which makes it 2% of a core at most.
const INSPECTION_TIME: Duration = Duration::from_millis(4);

pub struct Writer {
    shared: Arc<Shared>,
    database: Option<Writable>,
    /// Kept until it has been committed.
    unwritten: Batch,
    shipper: Option<Shipper>,
    upkeep_at: Instant,
    /// When the clock of retention was last advanced, and whether it then doubted the wall clock.
    aged_at: Instant,
    doubts_clock: bool,
    /// When lost files may next be put back.
    restore_at: Instant,
    /// When they last were, and what to say of that.
    restored: Option<(Instant, String)>,
    /// Why they cannot be.
    displacement: Option<String>,
    /// Of the database file, as the last turn left it.
    left_bytes: Option<u64>,
    reminder: Reminder,
}

impl Writer {
    pub fn open(shared: Arc<Shared>) -> Self {
        let (unwritten, reminder) = (Batch::default(), Reminder::default());
        let (upkeep_at, aged_at) = (Instant::now(), Instant::now());
        let shipper = Shipper::new(&shared.options);
        let mut writer = Self {
            shared,
            database: None,
            unwritten,
            shipper,
            upkeep_at,
            aged_at,
            doubts_clock: false,
            restore_at: Instant::now(),
            restored: None,
            displacement: None,
            left_bytes: None,
            reminder,
        };
        let opened = writer.connect();
        writer.note(opened);
        writer.ship(false);
        writer
    }

    pub fn take_turn(&mut self, turn: Turn) -> Duration {
        let started = Instant::now();
        let last = matches!(turn, Turn::Last);
        if self.shared.intake.lock().shut {
            if last || !open::is_vacant(&self.shared.options.data_dir) {
                return RETRY_INTERVAL;
            }
            self.shared.intake.lock().shut = false;
        }
        self.collect(last);
        self.keep_in_place(last);
        self.distrust_if_overwritten();
        let result = self.connect().and_then(|()| self.inspect()).and_then(|()| self.write(last));
        let failed = result.is_err();
        self.note(result);
        self.ship(last);
        self.left_bytes = self.file_bytes();
        if last {
            if let Some(displacement) = &self.displacement {
                tracing::error!("the ledger's records are lost as it closes, because {displacement}");
            }
            self.abandon();
            self.database = None;
        }
        if failed { RETRY_INTERVAL } else { FLUSH_INTERVAL.saturating_sub(started.elapsed()) }
    }

    fn connect(&mut self) -> Result<()> {
        if self.database.is_none() {
            let database = open::for_writing(&self.shared.options, self.shared.options.check_time)?;
            let mut totals = head::read(&database.connection)?.totals;
            totals += self.unwritten.totals;
            let mut intake = self.shared.intake.lock();
            totals += intake.batch.totals;
            (intake.totals, intake.own_file) = (totals, database.files[0]);
            self.database = Some(database);
        }
        Ok(())
    }

    /// Until lost files are back, writing goes on through the open ones, so that a later try saves everything.
    fn keep_in_place(&mut self, last: bool) {
        let data_dir = &self.shared.options.data_dir;
        let Some(database) = &mut self.database else { return };
        let Some(loss) = restore::loss(database, data_dir) else { return self.displacement = None };
        let started = Instant::now();
        if started < self.restore_at && !last {
            return;
        }
        if self.displacement.is_none() {
            // The copy can take a while.
            let health = &mut self.shared.intake.lock().health;
            (health.state, health.last_error) = (State::Displaced, Some(loss.clone()));
        }
        match restore::put_back(database, data_dir) {
            Ok(aside) => {
                let aside = aside.map(|path| format!("; what was in its place is now {}", path.display()));
                let notice = format!("{loss}, and has been put back whole{}", aside.unwrap_or_default());
                tracing::warn!("{notice}. To remove or replace a ledger, stop the gateway first");
                (self.database, self.displacement, self.restored) =
                    (None, None, Some((Instant::now(), notice)));
                self.shared.intake.lock().health.write_errors += 1;
            }
            Err(cause) => {
                self.restore_at = Instant::now() + RETRY_INTERVAL.max(started.elapsed() * RESTORE_REST);
                self.displacement = Some(format!("{loss}, and cannot be put back yet: {}", explain(&cause)));
            }
        }
    }

    /// The connection would go on from the pages that it remembers. Opening again checks what is really there.
    fn distrust_if_overwritten(&mut self) {
        let is_resized = self.left_bytes.zip(self.file_bytes()).is_some_and(|(left, found)| left != found);
        let Some(database) = self.database.take_if(|_| is_resized) else { return };
        let _ = open::leave_untouched(&database.connection);
        if open::is_vacant(&self.shared.options.data_dir) {
            let notice =
                "the ledger's file was emptied while in use, so its records are lost and a new one starts";
            tracing::error!("{notice}");
            self.restored = Some((Instant::now(), notice.into()));
        }
    }

    /// `None` unless the file at the path is the open one.
    fn file_bytes(&self) -> Option<u64> {
        let file = files::path(&self.shared.options.data_dir, "").metadata().ok()?;
        let is_own = self.database.as_ref()?.files[0] == Some(files::FileId::of(&file));
        (is_own && self.displacement.is_none()).then_some(file.len())
    }

    fn inspect(&mut self) -> Result<()> {
        if let Some(database) = &mut self.database
            && let Some(inspection) = &mut database.inspection
            && inspection.advance(INSPECTION_TIME)?
        {
            tracing::info!("the check of the ledger for damage has ended");
            database.inspection = None;
        }
        Ok(())
    }

    fn collect(&mut self, last: bool) {
        let mut intake = self.shared.intake.lock();
        intake.shut |= last && !intake.is_released;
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
        let Some(Writable { connection, .. }) = &mut self.database else { return Ok(()) };
        let options = &self.shared.options;
        let flushed = flush(connection, &self.unwritten, options);
        if let Ok(unspooled) = flushed {
            self.shipper.iter_mut().for_each(|shipper| shipper.note_dropped(unspooled));
            let written = mem::take(&mut self.unwritten);
            let mut intake = self.shared.intake.lock();
            intake.rows_with_writer = 0;
            intake.health.written += written.rows.len() as u64;
            intake.committed += written.totals.requests;
        }
        let flushed = flushed.map(drop);
        if let Err(Error::Damaged(_)) = flushed {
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

    /// Also after a failed flush, since each shipment frees space.
    fn ship(&mut self, last: bool) {
        let Some(shipper) = &mut self.shipper else { return };
        match &mut self.database {
            Some(Writable { connection, .. }) if last => shipper.finish(connection),
            Some(Writable { connection, .. }) => shipper.take_turn(connection),
            None => {
                shipper.health.error =
                    Some("the spool is in the gateway's own ledger, which cannot be used".into())
            }
        }
        self.shared.intake.lock().health.clickhouse = Some(shipper.health.clone());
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
        let restored =
            self.restored.as_ref().filter(|(at, _)| at.elapsed() < self.shared.options.notice_time);
        let (state, fault) = match (result.map_err(|error| (State::after(&error), error)), &self.displacement)
        {
            (Err((state, error)), displacement) if state.is_final() || displacement.is_none() => {
                (state, Some(explain(&error)))
            }
            (_, Some(displacement)) => (State::Displaced, Some(displacement.clone())),
            _ if restored.is_some() => (State::Restored, None),
            _ => (State::Ok, None),
        };
        let mut intake = self.shared.intake.lock();
        intake.writing_since = None;
        intake.health.size_bytes = size_bytes;
        let before = mem::replace(&mut intake.health.state, state);
        if fault.is_some() {
            intake.health.write_errors += 1;
            intake.health.last_error.clone_from(&fault);
        } else if let Some((_, notice)) = restored {
            intake.health.last_error = Some(notice.clone());
        }
        if state.is_final() {
            intake.own_file = None;
        }
        let dropped = intake.health.dropped;
        drop(intake);

        let data_dir = data_dir.display();
        match fault {
            None if !matches!(before, State::Ok | State::Restored) => {
                tracing::info!(dropped, "the ledger is being written again");
            }
            Some(error) if state.is_final() => {
                tracing::error!(
                    "NO REQUESTS ARE BEING RECORDED: {error}. The files in {data_dir} are left untouched, and \
                     requests are still relayed. Move them away, and a new ledger starts"
                );
                if let Some(database) = self.database.take() {
                    let _ = open::leave_untouched(&database.connection);
                }
                self.displacement = None;
                self.collect(true);
                self.abandon();
            }
            Some(error) if self.reminder.is_due() => tracing::error!(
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
        intake.committed += lost.totals.requests;
        intake.health.dropped += lost.rows.len() as u64;
        intake.health.dropped_signals += (lost.samples.len() + lost.events.len()) as u64;
        drop(intake);
        if lost.totals.requests > 0 {
            tracing::error!("the ledger closed with {} requests unwritten", lost.totals.requests);
        }
    }
}

/// SQLite says only "disk I/O error" of a file that has reached the limit.
fn explain(error: &Error) -> String {
    match (error, rlimit::Resource::FSIZE.get_soft()) {
        (Error::Storage(_), Ok(limit)) if limit != rlimit::INFINITY => {
            format!("{error} (this process has a file size limit of {limit} bytes)")
        }
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests;
