//! Monotonic time as a plain value, so that the same code runs live and in virtual time.

use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

/// Microseconds since an arbitrary start. All arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(u64);

impl Moment {
    pub const START: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    #[inline]
    pub fn from_seconds(seconds: f64) -> Self {
        // `round` would be a call into the C library.
        Self((seconds * 1e6 + 0.5) as u64)
    }

    pub const fn micros(self) -> u64 {
        self.0
    }

    #[inline]
    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// Zero if `earlier` is in fact later.
    #[inline]
    pub fn seconds_since(self, earlier: Self) -> f64 {
        self.0.saturating_sub(earlier.0) as f64 / 1e6
    }

    #[inline]
    pub fn plus_seconds(self, seconds: f64) -> Self {
        Self(self.0.saturating_add(Self::from_seconds(seconds).0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
    }
}

impl AddAssign<Duration> for Moment {
    fn add_assign(&mut self, span: Duration) {
        *self = *self + span;
    }
}

impl Sub for Moment {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// A span in milliseconds, to the microsecond.
pub fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1e3
}
