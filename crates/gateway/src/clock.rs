//! The gateway's one monotonic clock.

use std::time::{Duration, Instant};

use weir_types::Moment;

#[derive(Debug, Clone, Copy)]
pub struct Clock {
    start: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { start: Instant::now() }
    }

    pub fn now(self) -> Moment {
        Moment::START + self.start.elapsed()
    }

    /// Zero if it has passed.
    pub fn until(self, moment: Moment) -> Duration {
        moment - self.now()
    }
}
