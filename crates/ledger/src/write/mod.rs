//! The gateway's side of the ledger.
//!
//! `submit` counts and samples a record in memory, under a lock that is never held across I/O. Five times a
//! second the writer thread takes what has gathered and commits it as one transaction.

mod access_log;
mod batch;
mod commit;
mod health;
mod import;
mod sampler;
mod shipper;
mod worker;
mod writer;

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use weir_types::{EngineSample, Moment, Record, ServiceEvent};

use self::access_log::AccessLog;
use self::batch::Batch;
use self::health::Reminder;
pub use self::health::{AccessLogHealth, Health, SpoolHealth, State, Totals};
pub use self::import::{import, import_samples};
use self::sampler::Sampler;
use self::worker::Worker;
use self::writer::Writer;
use crate::rollup::series::Series;
use crate::rollup::{TIERS, bucket_start};
use crate::store::files::{self, FileId};
use crate::{Error, Options, Reader, Selection};

/// A write that takes longer is reported as slow.
const SLOW_WRITE: Duration = Duration::from_secs(2);
/// While the writer is held up, `submit` cuts the sample this often, so that a stall does not thin the rows.
const STALLED_CUT_SECONDS: f64 = 0.5;

/// The handle that writes. Clones share one ledger, and dropping the last one closes it.
#[derive(Clone)]
pub struct Ledger(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    access_log: Option<AccessLog>,
    writer: Mutex<Option<Worker>>,
    log_writer: Mutex<Option<Worker>>,
}

/// What the handle and the writer thread both see.
struct Shared {
    options: Options,
    started: Instant,
    intake: Mutex<Intake>,
}

struct Intake {
    batch: Batch,
    sampler: Sampler,
    /// What the file held when it was opened, and all that was submitted since.
    totals: Totals,
    health: Health,
    /// Requests since the start.
    submitted: u64,
    committed: u64,
    /// Rows that the writer has taken and not yet committed.
    rows_with_writer: usize,
    writing_since: Option<Instant>,
    slow_reminder: Reminder,
    /// Nothing is being written, and nothing waits to be.
    shut: bool,
    /// Another process has the directory.
    is_released: bool,
    /// The database that the writer has, or last had, open.
    own_file: Option<FileId>,
}

impl Shared {
    fn new(options: Options) -> Self {
        let intake = Intake {
            batch: Batch::default(),
            sampler: Sampler::new(
                options.rows_per_second,
                options.notable_rows_per_second,
                fastrand::u64(..),
            ),
            totals: Totals::default(),
            health: Health::default(),
            submitted: 0,
            committed: 0,
            rows_with_writer: 0,
            writing_since: None,
            slow_reminder: Reminder::default(),
            shut: false,
            is_released: false,
            own_file: None,
        };
        Self { options, started: Instant::now(), intake: Mutex::new(intake) }
    }

    fn now(&self) -> Moment {
        Moment::START + self.started.elapsed()
    }
}

impl Intake {
    fn cut_sample(&mut self, now: Moment) {
        let (rows, left_out) = self.sampler.cut(now);
        self.health.sampled_out += left_out;
        self.health.dropped += self.batch.keep_rows(rows);
    }

    fn is_slow(&self) -> bool {
        self.writing_since.is_some_and(|since| since.elapsed() > SLOW_WRITE)
    }
}

impl Ledger {
    /// Never fails. A ledger that cannot be used is left as it is, and the log and [`Self::health`] say why.
    pub fn open(options: Options) -> Self {
        let shared = Arc::new(Shared::new(options));
        let writer = start_writer(&shared).into();
        let access_log = shared.options.access_log.as_ref().map(|_| AccessLog::default());
        let log = access_log.as_ref().zip(shared.options.access_log.clone());
        let log_writer = log.and_then(|(log, path)| started(&shared, log.start(path))).into();
        Self(Arc::new(Handle { shared, access_log, writer, log_writer }))
    }

    /// Takes the record of a request that has ended. It does no I/O, wakes no thread, and copies the record only
    /// if sampling keeps it.
    pub fn submit(&self, record: impl Borrow<Record>) {
        let (shared, record) = (&self.0.shared, record.borrow());
        if let Some(log) = &self.0.access_log {
            log.submit(as_row(record));
        }
        let (series, now) = (Series::of(record, &shared.options.output_length_edges), shared.now());
        let mut intake = shared.intake.lock();
        intake.totals += Totals::of(record);
        if intake.shut {
            return intake.health.dropped += 1;
        }
        intake.submitted += 1;
        intake.batch.count(record, series);
        if let Some(left_out) = intake.sampler.offer(record) {
            intake.batch.note_sampled(bucket_start(left_out.as_second(), TIERS[0]));
        }
        if now.seconds_since(intake.sampler.cut_at()) > STALLED_CUT_SECONDS {
            intake.cut_sample(now);
            if intake.is_slow() && intake.slow_reminder.is_due() {
                drop(intake);
                tracing::warn!(
                    "the ledger's disk is slow; records wait in memory, and requests are not held up"
                );
            }
        }
    }

    pub fn submit_sample(&self, sample: EngineSample) {
        self.submit_signal(|batch| batch.keep_sample(sample));
    }

    pub fn submit_event(&self, event: ServiceEvent) {
        self.submit_signal(|batch| batch.keep_event(event));
    }

    fn submit_signal(&self, keep: impl FnOnce(&mut Batch) -> bool) {
        let mut intake = self.0.shared.intake.lock();
        let kept = !intake.shut && keep(&mut intake.batch);
        intake.health.dropped_signals += u64::from(!kept);
    }

    /// For the whole ledger, with what has not been flushed yet. Without a usable file, since this start.
    pub fn totals(&self) -> Totals {
        self.0.shared.intake.lock().totals
    }

    pub fn health(&self) -> Health {
        let access_log = self.0.access_log.as_ref().map(AccessLog::health);
        let intake = self.0.shared.intake.lock();
        let state = if matches!(intake.health.state, State::Ok | State::Restored) && intake.is_slow() {
            State::Slow
        } else {
            intake.health.state
        };
        let backlog = (intake.sampler.held() + intake.batch.rows.len() + intake.rows_with_writer) as u64;
        Health { state, backlog, access_log, ..intake.health.clone() }
    }

    /// A new reader of this gateway's own file. It blocks on the disk, so keep it off the relay's threads.
    pub fn reader(&self) -> Result<Reader, Error> {
        let (data_dir, health) = (&self.0.shared.options.data_dir, self.health());
        let own_file = self.0.shared.intake.lock().own_file;
        // Whatever else is at the path may be another gateway's.
        let is_own = match own_file {
            Some(_) => FileId::at(&files::path(data_dir, "")).ok() == Some(own_file),
            None => matches!(health.state, State::Failing | State::Unwritable),
        };
        match is_own.then(|| Reader::open(data_dir)) {
            None | Some(Err(Error::Missing(_))) => {}
            Some(opened) => return opened,
        }
        let cause = health.last_error.filter(|_| !matches!(health.state, State::Ok | State::Restored));
        Err(Error::Abandoned(cause.unwrap_or_else(|| "the ledger's file is being put back".into())))
    }

    /// A new reader of ClickHouse, which has every gateway's records. Without ClickHouse, it is [`Self::reader`].
    pub fn shared_reader(&self) -> Result<Reader, Error> {
        match &self.0.shared.options.shipping {
            Some(shipping) => Reader::connect(&shipping.to),
            None => self.reader(),
        }
    }

    /// The newest such record. One moves from the file to ClickHouse, so they are asked in that order.
    pub fn record_among(&self, id: &str, selection: &Selection) -> Result<Option<Record>, Error> {
        let look_in = |reader: Result<Reader, Error>| reader?.record_among(id, selection);
        let own = look_in(self.reader());
        match (own, self.is_shared().then(|| look_in(self.shared_reader()))) {
            (Ok(Some(own)), Some(Ok(Some(shared)))) if own.arrived_at > shared.arrived_at => Ok(Some(own)),
            (Ok(Some(own)), Some(Err(_) | Ok(None))) => Ok(Some(own)),
            (own, shared) => shared.unwrap_or(own),
        }
    }

    /// Blocks until the file has what was submitted, or for half a second.
    pub fn catch_up(&self) {
        let (intake, started) = (&self.0.shared.intake, Instant::now());
        let submitted = intake.lock().submitted;
        while intake.lock().committed < submitted && started.elapsed() < Duration::from_millis(500) {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn is_shared(&self) -> bool {
        self.0.shared.options.shipping.is_some()
    }

    /// Writes what was submitted and lets go of the directory, so that another process can have it. It blocks.
    /// Later records wait in memory for [`Self::resume`].
    pub fn release(&self) {
        self.0.shared.intake.lock().is_released = true;
        if let Some(writer) = self.0.writer.lock().take() {
            writer.finish();
        }
    }

    /// It blocks.
    pub fn resume(&self) {
        let mut writer = self.0.writer.lock();
        if std::mem::take(&mut self.0.shared.intake.lock().is_released) {
            *writer = start_writer(&self.0.shared);
        }
    }

    /// Writes everything that was submitted, and blocks until then. Later records count as dropped.
    pub fn close(&self) {
        // What the other process could not take is saved if that has gone.
        let intake = self.0.shared.intake.lock();
        let has_unwritten = intake.committed < intake.submitted;
        drop(intake);
        if has_unwritten {
            self.resume();
        }
        self.0.close();
    }
}

fn start_writer(shared: &Arc<Shared>) -> Option<Worker> {
    let mut writer = Writer::open(Arc::clone(shared));
    started(shared, Worker::spawn("ledger", move |turn| writer.take_turn(turn)))
}

fn started(shared: &Shared, worker: std::io::Result<Worker>) -> Option<Worker> {
    let report = |error: &std::io::Error| {
        tracing::error!("the ledger cannot start a thread: {error}");
        let health = &mut shared.intake.lock().health;
        (health.state, health.last_error) = (State::Failing, Some(error.to_string()));
    };
    worker.inspect_err(report).ok()
}

/// The ledger keeps microseconds, and the access log must carry the same record.
fn as_row(record: &Record) -> Record {
    let arrived_at = Timestamp::from_microsecond(record.arrived_at.as_microsecond()).unwrap_or_default();
    Record { arrived_at, weight: 1.0, ..record.clone() }
}

impl Handle {
    fn close(&self) {
        // The lock is held throughout, so that a second caller also waits.
        let mut writer = self.writer.lock();
        for worker in [writer.take(), self.log_writer.lock().take()].into_iter().flatten() {
            if !worker.finish() {
                tracing::error!("the ledger's disk does not answer; the last records may be lost");
            }
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close();
    }
}
