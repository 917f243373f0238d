//! A thread that works at intervals, and once more when told to stop.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

/// How long stopping waits for a disk that does not answer.
const PATIENCE: Duration = Duration::from_secs(20);

pub enum Turn {
    Regular,
    Last,
}

pub struct Worker {
    stop: Sender<()>,
    ended: Receiver<()>,
}

impl Worker {
    /// `work` returns how long to rest before its next turn.
    pub fn spawn(name: &str, mut work: impl FnMut(Turn) -> Duration + Send + 'static) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let (end, ended) = mpsc::channel();
        thread::Builder::new().name(name.into()).spawn(move || {
            while stopped.recv_timeout(work(Turn::Regular)) == Err(RecvTimeoutError::Timeout) {}
            work(Turn::Last);
            drop((work, end));
        })?;
        Ok(Self { stop, ended })
    }

    /// Returns whether the last turn ended in time.
    pub fn finish(self) -> bool {
        drop(self.stop);
        self.ended.recv_timeout(PATIENCE) != Err(RecvTimeoutError::Timeout)
    }
}
