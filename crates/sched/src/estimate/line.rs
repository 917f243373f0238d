//! A straight line through recent samples, with neither a negative slope nor a negative intercept.

use super::blend;

/// The slope holds still until `x` has varied by about this share of its mean.
const SPREAD_NEEDED: f64 = 0.3;

#[derive(Debug, Clone)]
pub(crate) struct LineFit {
    weight: f64,
    mean_x: f64,
    mean_y: f64,
    variance_x: f64,
    covariance: f64,
    slope: f64,
}

impl LineFit {
    /// A prior, which the first sample replaces as far as it can.
    pub fn new(intercept: f64, slope: f64) -> Self {
        Self { weight: 0.0, mean_x: 0.0, mean_y: intercept, variance_x: 0.0, covariance: 0.0, slope }
    }

    /// Earlier samples keep the share `kept` of their weight.
    pub fn add(&mut self, x: f64, y: f64, kept: f64) {
        self.weight = self.weight * kept + 1.0;
        let share = self.weight.recip();
        let (dx, dy) = (x - self.mean_x, y - self.mean_y);
        blend(&mut self.mean_x, x, share);
        blend(&mut self.mean_y, y, share);
        blend(&mut self.variance_x, dx * (x - self.mean_x), share);
        blend(&mut self.covariance, dy * (x - self.mean_x), share);

        let inertia = (SPREAD_NEEDED * self.mean_x.max(1.0)).powi(2) * share;
        let fitted = (self.covariance + inertia * self.slope) / (self.variance_x + inertia);
        // One noisy sample may halve the slope, no more; but it is never steeper than the means allow.
        self.slope = fitted.max(self.slope / 2.0).min(self.mean_y / self.mean_x.max(1.0));
    }

    /// How many samples it remembers, by weight.
    pub fn samples(&self) -> f64 {
        self.weight
    }

    pub fn slope(&self) -> f64 {
        self.slope
    }

    pub fn intercept(&self) -> f64 {
        (self.mean_y - self.slope * self.mean_x).max(0.0)
    }
}
