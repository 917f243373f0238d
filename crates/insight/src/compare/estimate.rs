//! How sure a difference is: a bootstrap over blocks of time, since neighbours in time share their luck.

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::side::MOST_BLOCKS;

/// Stricter than the usual 95%, because one verdict rests on a dozen figures.
pub(super) const CONFIDENCE: f64 = 0.99;
/// Student's t for that confidence, from 1 degree of freedom up.
const T: [f64; 22] = [
    63.66, 9.925, 5.841, 4.604, 4.032, 3.707, 3.499, 3.355, 3.250, 3.169, 3.106, 3.055, 3.012, 2.977, 2.947,
    2.921, 2.898, 2.878, 2.861, 2.845, 2.831, 2.819,
];
const RESAMPLES: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Better,
    Worse,
    /// Of a whole comparison only: some figures are better and others worse.
    Mixed,
    NoClearDifference,
    TooFewRequests,
}

impl Verdict {
    pub(super) fn of_all(parts: impl Iterator<Item = Self> + Clone) -> Self {
        let any = |verdict| parts.clone().any(|part| part == verdict);
        match (any(Self::Better), any(Self::Worse)) {
            (true, true) => Self::Mixed,
            (true, false) => Self::Better,
            (false, true) => Self::Worse,
            _ if any(Self::NoClearDifference) => Self::NoClearDifference,
            _ => Self::TooFewRequests,
        }
    }
}

/// After against before, with its interval. Less is better. All three are `None` with too few requests.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub change: Option<f64>,
    pub change_low: Option<f64>,
    pub change_high: Option<f64>,
    pub verdict: Verdict,
}

/// One side's figure, and how much it would vary between runs.
#[derive(Debug, Clone, Copy)]
pub(super) struct Estimate {
    pub value: f64,
    pub variance: f64,
    blocks: usize,
}

/// How many times each block is counted.
pub(super) type Draw = [f64; MOST_BLOCKS];

/// `figures` is asked for the data as it is, and for many redraws of the blocks that `present` names.
pub(super) fn bootstrap<const N: usize>(
    present: impl Iterator<Item = usize>,
    mut figures: impl FnMut(&Draw) -> [f64; N],
) -> [Estimate; N] {
    let mut whole = Draw::default();
    present.for_each(|block| whole[block] = 1.0);
    let present: Vec<usize> = (0..MOST_BLOCKS).filter(|&block| whole[block] > 0.0).collect();
    let mut random = Rng::with_seed(1);
    let redraw = |_| {
        let mut draw = Draw::default();
        present.iter().for_each(|_| draw[present[random.usize(..present.len())]] += 1.0);
        figures(&draw)
    };
    let redrawn: Vec<[f64; N]> = (0..RESAMPLES).map(redraw).collect();
    let (values, blocks) = (figures(&whole), present.len());
    std::array::from_fn(|figure| {
        let mean = redrawn.iter().map(|draw| draw[figure]).sum::<f64>() / RESAMPLES as f64;
        let spread = redrawn.iter().map(|draw| (draw[figure] - mean).powi(2)).sum::<f64>() / RESAMPLES as f64;
        Estimate { value: values[figure], variance: spread * blocks as f64 / (blocks as f64 - 1.0), blocks }
    })
}

impl Difference {
    pub(super) const TOO_FEW: Self =
        Self { change: None, change_low: None, change_high: None, verdict: Verdict::TooFewRequests };

    /// Welch's interval, shown through `scale`. A change under `material` is not worth calling one.
    pub(super) fn between([before, after]: [Estimate; 2], material: f64, scale: fn(f64) -> f64) -> Self {
        let variance = before.variance + after.variance;
        let change = after.value - before.value;
        if before.blocks.min(after.blocks) < 3 || !(variance + change).is_finite() {
            return Self::TOO_FEW;
        }
        let part = |side: Estimate| side.variance.powi(2) / (side.blocks - 1) as f64;
        let freedom = (variance.powi(2) / (part(before) + part(after))) as usize;
        let margin = T[freedom.clamp(1, T.len()) - 1] * variance.sqrt();
        let verdict = match change {
            _ if change.abs() <= margin || scale(change).abs() < material => Verdict::NoClearDifference,
            ..0.0 => Verdict::Better,
            _ => Verdict::Worse,
        };
        let [change, change_low, change_high] =
            [change, change - margin, change + margin].map(|value| Some(scale(value)));
        Self { change, change_low, change_high, verdict }
    }
}
