//! How sure a difference is: a bootstrap over blocks of time, since neighbours in time share their luck.
//!
//! A queue or a warm GPU can outlast a block, and then the blocks are not independent either. So the variance is also
//! taken from the slowest swings within each range, as in the equal-weighted cosine estimator, and the wider interval counts.

use std::f64::consts::PI;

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
/// Fewer would resist a drift better, and find a real change less often.
const SLOW_SWINGS: usize = 3;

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
    /// The variance of the slowest swings over that of all. It is about 1 where blocks are independent.
    persistence: f64,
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
    let without = |&block: &usize| {
        let mut draw = whole;
        draw[block] = 0.0;
        figures(&draw)
    };
    let left_out: Vec<[f64; N]> = present.iter().map(without).collect();
    std::array::from_fn(|figure| {
        let mean = redrawn.iter().map(|draw| draw[figure]).sum::<f64>() / RESAMPLES as f64;
        let spread = redrawn.iter().map(|draw| (draw[figure] - mean).powi(2)).sum::<f64>() / RESAMPLES as f64;
        let variance = spread * blocks as f64 / (blocks as f64 - 1.0);
        let persistence = persistence(&left_out.iter().map(|rest| rest[figure]).collect::<Vec<_>>());
        Estimate { value: values[figure], variance, blocks, persistence }
    })
}

/// Of a value for each block, in order of time.
fn persistence(values: &[f64]) -> f64 {
    let blocks = values.len();
    let power = |swings: usize| {
        let wave = |block: usize| (PI * swings as f64 * (block as f64 + 0.5) / blocks as f64).cos();
        let terms = values.iter().enumerate().map(|(block, value)| (value - values[0]) * wave(block));
        terms.sum::<f64>().powi(2)
    };
    let mean_power = |most: usize| (1..=most).map(power).sum::<f64>() / most as f64;
    let all = blocks.saturating_sub(1);
    Some(mean_power(SLOW_SWINGS.min(all)) / mean_power(all)).filter(|ratio| ratio.is_finite()).unwrap_or(1.0)
}

/// Welch's, from each side's variance and degrees of freedom.
fn margin(sides: [(f64, usize); 2]) -> f64 {
    let variance: f64 = sides.iter().map(|(variance, _)| variance).sum();
    let parts: f64 = sides.iter().map(|(variance, freedom)| variance.powi(2) / *freedom as f64).sum();
    T[((variance.powi(2) / parts) as usize).clamp(1, T.len()) - 1] * variance.sqrt()
}

impl Difference {
    pub(super) const TOO_FEW: Self =
        Self { change: None, change_low: None, change_high: None, verdict: Verdict::TooFewRequests };

    /// The interval is shown through `scale`. A change under `material` is not worth calling one.
    pub(super) fn between([before, after]: [Estimate; 2], material: f64, scale: fn(f64) -> f64) -> Self {
        let variance = before.variance + after.variance;
        let change = after.value - before.value;
        if before.blocks.min(after.blocks) < 3 || !(variance + change).is_finite() {
            return Self::TOO_FEW;
        }
        let by_blocks = |side: Estimate| (side.variance, side.blocks - 1);
        let by_swings = |side: Estimate| (side.variance * side.persistence, SLOW_SWINGS.min(side.blocks - 1));
        let margin = margin([before, after].map(by_blocks)).max(margin([before, after].map(by_swings)));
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
