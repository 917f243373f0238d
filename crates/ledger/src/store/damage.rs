//! Looking for damage: before the first write if that is quick, and otherwise beside the writer.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use rusqlite::{Connection, ErrorCode};

use super::open;
use crate::Error;
use crate::error::Result;

/// Reads every page. Returns whether it got to the end before the connection's progress handler stopped it.
pub fn check(connection: &Connection) -> Result<bool> {
    match connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0)) {
        Ok(verdict) if verdict == "ok" => Ok(true),
        Ok(fault) => Err(Error::Damaged(fault.lines().last().unwrap_or_default().to_owned())),
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::OperationInterrupted) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// A whole check on a thread of its own. Dropping it stops the thread.
pub struct Inspection {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<bool>>>,
}

impl Inspection {
    pub fn start(data_dir: &Path) -> Self {
        let (stop, data_dir) = (Arc::new(AtomicBool::new(false)), data_dir.to_owned());
        let stopped = Arc::clone(&stop);
        let thread = thread::Builder::new().name("ledger-check".into()).spawn(move || {
            let mut connection = open::for_reading(&data_dir)?;
            connection.progress_handler(1000, Some(move || stopped.load(Ordering::Relaxed)))?;
            check(&connection)
        });
        Self { stop, thread: thread.inspect_err(|error| unchecked(error)).ok() }
    }

    /// Fails once, when the check has found damage.
    pub fn poll(&mut self) -> Result<()> {
        match self.thread.take_if(|thread| thread.is_finished()).and_then(|thread| thread.join().ok()) {
            Some(Err(damage @ Error::Damaged(_))) => return Err(damage),
            Some(Err(error)) => unchecked(&error),
            _ => {}
        }
        Ok(())
    }
}

impl Drop for Inspection {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

fn unchecked(error: &dyn std::error::Error) {
    tracing::warn!("the ledger could not be checked for damage: {error}");
}
