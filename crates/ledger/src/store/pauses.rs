//! On a shared core, a few milliseconds of writing would be the p99 of every request's latency.

use std::time::{Duration, Instant};

const BETWEEN: Duration = Duration::from_micros(50);
/// On a core that is full, each pause lasts a whole time slice, and the writer must not fall behind.
const LONGEST: Duration = Duration::from_millis(15);

/// Lets any thread that is ready run, during the first part of one write.
pub struct Pauses {
    began: Instant,
    last: Instant,
}

impl Pauses {
    pub fn begin() -> Self {
        let now = Instant::now();
        Self { began: now, last: now }
    }

    pub fn offer(&mut self) {
        let now = Instant::now();
        if now - self.last > BETWEEN && now - self.began < LONGEST {
            std::thread::yield_now();
            self.last = Instant::now();
        }
    }
}
