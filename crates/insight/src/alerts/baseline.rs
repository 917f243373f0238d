//! What is usual for one figure: a moving mean and variance that an incident cannot drag up.
//!
//! Windows in breach are never offered. The others count only once a few more have passed without an alert, so the
//! build-up to an incident is forgotten, and an outlier counts only as far as the edge of what was usual.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weir_types::{AlertRule, Name};

const SIGMAS: f64 = 3.0;
const HELD_WINDOWS: usize = 6;
const READY_WINDOWS: u32 = 6;
/// Two hours of the shortest windows.
const REMEMBERED_WINDOWS: u32 = 720;

#[derive(Debug, Default)]
pub struct Baseline {
    held: VecDeque<f64>,
    learned: u32,
    mean: f64,
    variance: f64,
}

/// A baseline as it is kept over a restart.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Usual {
    pub rule: AlertRule,
    pub class: Name,
    windows: u32,
    mean: f64,
    variance: f64,
}

impl Baseline {
    /// `None` while it has learned nothing.
    pub fn keep(&self, rule: AlertRule, class: &Name) -> Option<Usual> {
        let Self { learned: windows, mean, variance, .. } = *self;
        (windows > 0).then(|| Usual { rule, class: class.clone(), windows, mean, variance })
    }

    /// Figures that no baseline can have are left out.
    pub fn recall(&mut self, &Usual { windows, mean, variance, .. }: &Usual) {
        if [mean, variance].iter().all(|figure| (0.0..f64::MAX).contains(figure)) {
            *self = Self { held: VecDeque::new(), learned: windows.min(REMEMBERED_WINDOWS), mean, variance };
        }
    }

    pub fn mean(&self) -> Option<f64> {
        (self.learned >= READY_WINDOWS).then_some(self.mean)
    }

    /// Mean + 3 sigma, where sigma is at least `noise`.
    pub fn edge(&self, noise: f64) -> f64 {
        self.mean + SIGMAS * self.variance.sqrt().max(noise)
    }

    /// `trifle` is a difference too small to call an outlier.
    pub fn offer(&mut self, value: f64, trifle: f64) {
        self.held.push_back(value);
        if self.held.len() <= HELD_WINDOWS {
            return;
        }
        let Some(value) = self.held.pop_front() else { return };
        let edge = if self.mean().is_some() { self.edge(trifle / SIGMAS) } else { value };
        self.learned = (self.learned + 1).min(REMEMBERED_WINDOWS);
        // While the baseline is young, each window weighs much, and a run of outliers would soon move it.
        let weight = f64::from(if value > edge { REMEMBERED_WINDOWS } else { self.learned }).recip();
        let step = value.min(edge) - self.mean;
        self.mean += weight * step;
        self.variance = (1.0 - weight) * (self.variance + weight * step * step);
    }

    pub fn forget_build_up(&mut self) {
        self.held.clear();
    }
}
