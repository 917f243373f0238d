//! Empties the spool into ClickHouse. The writer takes its turns, and a thread waits on the network.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::health::{Reminder, SpoolHealth};
use crate::clickhouse::shipment::{Seal, prepare};
use crate::clickhouse::terms::ReaderSettings;
use crate::error::Result;
use crate::store::spool;
use crate::{Options, Shipping};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// With this much left, the next shipment goes at once.
const BACKLOG_BYTES: u64 = 1 << 20;
/// How long a gateway that is stopping goes on sending.
const LAST_TIME: Duration = Duration::from_secs(5);

pub struct Shipper {
    shipping: Shipping,
    terms: ReaderSettings,
    last_seal: Seal,
    under_way: Option<Receiver<Result<()>>>,
    /// Whether the last shipment arrived, so that the tables are known to exist.
    is_in_touch: bool,
    pause: Duration,
    due_at: Instant,
    reminder: Reminder,
    full_reminder: Reminder,
    pub health: SpoolHealth,
}

impl Shipper {
    /// `None` without ClickHouse.
    pub fn new(options: &Options) -> Option<Self> {
        let shipping = options.shipping.clone()?;
        Some(Self {
            pause: shipping.interval,
            shipping,
            terms: ReaderSettings::of(options),
            last_seal: Seal {
                sender: getrandom::u64().unwrap_or_else(|_| fastrand::u64(..)).cast_signed(),
                sequence: 0,
            },
            under_way: None,
            is_in_touch: false,
            due_at: Instant::now(),
            reminder: Reminder::default(),
            full_reminder: Reminder::default(),
            health: SpoolHealth::default(),
        })
    }

    pub fn note_dropped(&mut self, requests: u64) {
        self.health.dropped_requests += requests;
        if requests > 0 && self.full_reminder.is_due() {
            tracing::error!(
                "the spool is full, so new requests will not reach ClickHouse. The gateway's own ledger has them"
            );
        }
    }

    /// Never waits for ClickHouse.
    pub fn take_turn(&mut self, connection: &mut Connection) {
        let result = self.collect(connection, Duration::ZERO).and_then(|()| {
            let is_due = self.under_way.is_none() && Instant::now() >= self.due_at;
            if is_due { self.send(connection) } else { Ok(()) }
        });
        self.note(connection, result);
    }

    /// Sends what it can in a few seconds. The rest goes after the next start.
    pub fn finish(&mut self, connection: &mut Connection) {
        let deadline = Instant::now() + LAST_TIME;
        let mut drain = || loop {
            self.collect(connection, deadline.saturating_duration_since(Instant::now()))?;
            if Instant::now() >= deadline {
                return Ok(());
            }
            self.send(connection)?;
            if self.under_way.is_none() {
                return Ok(());
            }
        };
        let result = drain();
        self.note(connection, result);
        if self.health.spooled_requests > 0 {
            let requests = self.health.spooled_requests;
            tracing::warn!(
                "{requests} requests wait in the spool, and go to ClickHouse when this data directory is next used"
            );
        }
    }

    fn send(&mut self, connection: &Connection) -> Result<()> {
        self.last_seal.sequence += 1;
        let Some(shipment) = spool::shipment(connection, self.last_seal)? else { return Ok(()) };
        let (to, terms, is_in_touch) = (self.shipping.to.clone(), self.terms.clone(), self.is_in_touch);
        let (report, result) = mpsc::channel();
        let deliver = move || {
            let prepared = if is_in_touch { Ok(()) } else { prepare(&to) };
            drop(report.send(prepared.and_then(|()| shipment.deliver(&to, &terms))));
        };
        let thread = thread::Builder::new().name("clickhouse".into()).spawn(deliver);
        thread.map_err(|error| self.shipping.to.fault(format!("cannot start a thread: {error}")))?;
        (self.under_way, self.due_at) = (Some(result), Instant::now() + self.shipping.interval);
        Ok(())
    }

    /// Takes the result of the shipment under way, if that comes within `patience`.
    fn collect(&mut self, connection: &mut Connection, patience: Duration) -> Result<()> {
        let result = match self.under_way.as_ref().map(|result| result.recv_timeout(patience)) {
            None | Some(Err(RecvTimeoutError::Timeout)) => return Ok(()),
            Some(Err(RecvTimeoutError::Disconnected)) => {
                Err(self.shipping.to.fault("the sending thread failed"))
            }
            Some(Ok(result)) => result,
        };
        (self.under_way, self.is_in_touch) = (None, result.is_ok());
        result?;
        self.health.sent_requests += spool::remove_shipment(connection)?;
        self.pause = self.shipping.interval;
        if spool::load_of(connection)?.bytes >= BACKLOG_BYTES {
            self.due_at = Instant::now();
        }
        if self.health.error.take().is_some() {
            tracing::info!("ClickHouse is being written again");
        }
        Ok(())
    }

    fn note(&mut self, connection: &Connection, result: Result<()>) {
        if let Ok(load) = spool::load_of(connection) {
            (self.health.spool_bytes, self.health.spooled_requests) = (load.bytes, load.requests);
        }
        let Err(error) = result else { return };
        if self.reminder.is_due() {
            tracing::error!("{error}. Requests are still relayed, and their records wait in the spool");
        }
        self.health.failures += 1;
        self.health.error = Some(error.to_string());
        // At random, so that a fleet does not come back all at once.
        self.due_at = Instant::now() + self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = (self.pause * 2).min(LONGEST_PAUSE.max(self.shipping.interval));
    }
}
