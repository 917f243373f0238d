//! A sum in which what is older counts for less.

use std::ops::{Add, Mul};

use weir_types::Moment;

/// What is added fades to about a third in `SECONDS`.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Recent<T, const SECONDS: u32> {
    /// As it was when something was last added.
    pub last: T,
    then: Moment,
}

impl<T: Copy + Add<Output = T> + Mul<f64, Output = T>, const SECONDS: u32> Recent<T, SECONDS> {
    pub fn add(&mut self, now: Moment, amount: T) {
        *self = Self { last: self.sum(now) + amount, then: now };
    }

    pub fn sum(&self, now: Moment) -> T {
        self.last * (-now.seconds_since(self.then) / f64::from(SECONDS)).exp()
    }

    pub fn each_second(&self, now: Moment) -> T {
        self.sum(now) * f64::from(SECONDS).recip()
    }
}
