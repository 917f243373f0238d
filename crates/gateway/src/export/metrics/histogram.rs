//! A histogram with fixed bounds and no lock of its own.

pub const SECONDS: &[f64] = &[
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0, 120.0, 300.0,
    600.0,
];
pub const TOKEN_SECONDS: &[f64] =
    &[0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0, 2.5];
pub const RATIO: &[f64] = &[0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0];

#[derive(Debug, Clone)]
pub struct Histogram {
    /// Each upper bound, with the samples above the bound before it.
    pub buckets: Vec<(f64, u64)>,
    pub sum: f64,
    pub count: u64,
}

impl Histogram {
    pub fn new(bounds: &[f64]) -> Self {
        Self { buckets: bounds.iter().map(|&bound| (bound, 0)).collect(), sum: 0.0, count: 0 }
    }

    pub fn observe(&mut self, value: f64) {
        if let Some((_, count)) = self.buckets.iter_mut().find(|(bound, _)| value <= *bound) {
            *count += 1;
        }
        self.sum += value;
        self.count += 1;
    }

    /// Both have the same bounds.
    pub fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(&other.buckets).for_each(|(ours, theirs)| ours.1 += theirs.1);
        self.sum += other.sum;
        self.count += other.count;
    }
}
