//! An engine's own latency histograms.

use serde::Serialize;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Histogram {
    /// Finite upper bounds, rising.
    pub bounds: Vec<f64>,
    /// How many samples were at most each bound.
    pub at_most: Vec<f64>,
    pub count: f64,
    pub sum: f64,
}

/// What buckets can tell of a quantile.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantile {
    /// In the first bucket, where interpolating would invent a figure.
    AtMost(f64),
    /// Interpolated between two bounds.
    About(f64),
    /// Beyond the last bound.
    Over(f64),
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("the histograms cannot be merged, because their bounds differ: {ours:?} and {theirs:?}")]
pub struct BoundsDiffer {
    ours: Vec<f64>,
    theirs: Vec<f64>,
}

impl Histogram {
    /// From `(le, count)` in any order.
    pub(super) fn new(mut buckets: Vec<(f64, f64)>, sum: f64) -> Self {
        buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
        let count = buckets.last().map_or(0.0, |(_, count)| *count);
        let (bounds, at_most) = buckets.into_iter().filter(|(bound, _)| bound.is_finite()).unzip();
        Self { bounds, at_most, count, sum }
    }

    pub fn merge(&self, other: &Self) -> Result<Self, BoundsDiffer> {
        // Exporters print one bound as 0.00015 and as 0.00015000000000000001.
        let agree = |(a, b): (&f64, &f64)| (a - b).abs() <= a.abs() * 1e-9;
        if self.bounds.len() != other.bounds.len() || !self.bounds.iter().zip(&other.bounds).all(agree) {
            return Err(BoundsDiffer { ours: self.bounds.clone(), theirs: other.bounds.clone() });
        }
        Ok(Self {
            bounds: self.bounds.clone(),
            at_most: self.at_most.iter().zip(&other.at_most).map(|(a, b)| a + b).collect(),
            count: self.count + other.count,
            sum: self.sum + other.sum,
        })
    }

    /// `None` without samples.
    pub fn quantile(&self, share: f64) -> Option<Quantile> {
        let rank = (self.count > 0.0).then_some(share * self.count)?;
        let mut below = None;
        for (&bound, &at_most) in self.bounds.iter().zip(&self.at_most) {
            if at_most >= rank {
                return Some(below.map_or(Quantile::AtMost(bound), |(low, passed): (f64, f64)| {
                    Quantile::About(low + (bound - low) * (rank - passed) / (at_most - passed))
                }));
            }
            below = Some((bound, at_most));
        }
        below.map(|(bound, _)| Quantile::Over(bound))
    }
}
