//! Whether two ranges asked the same of the engines.

use serde::{Deserialize, Serialize};

use super::side::{Row, Side};

/// A smaller change passes. One that chance explains passes too, up to `GROSS` times this.
const TOLERATED_RATIO: f64 = 0.10;
const TOLERATED_SHARE: f64 = 0.05;
const GROSS: f64 = 3.0;
const STANDARD_ERRORS: f64 = 3.0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    /// Whether no check failed.
    pub matches: bool,
    pub checks: Vec<Check>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkloadMeasure {
    RequestsPerSecond,
    MeanPromptTokens,
    MeanOutputTokens,
    /// Of prompt tokens, those that the engine had cached.
    CachedPromptShare,
    /// Of requests, those that the gateway answered without work of their own.
    GatewayCacheShare,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: WorkloadMeasure,
    pub before: Option<f64>,
    pub after: Option<f64>,
    /// `None` if a side is unknown.
    pub matches: Option<bool>,
}

impl Workload {
    pub(super) fn of(sides: &[Side; 2]) -> Self {
        let check = |name: WorkloadMeasure| {
            let [before, after] = sides.each_ref().map(|side| name.measure(side));
            let matches = before.zip(after).map(|((before, before_variance), (after, after_variance))| {
                let tolerated = if name.is_share() { TOLERATED_SHARE } else { TOLERATED_RATIO * before };
                let chance = STANDARD_ERRORS * (before_variance + after_variance).sqrt();
                (after - before).abs() <= chance.max(tolerated).min(GROSS * tolerated)
            });
            Check {
                name,
                before: before.map(|(value, _)| value),
                after: after.map(|(value, _)| value),
                matches,
            }
        };
        let checks = Vec::from(WorkloadMeasure::ALL.map(check));
        Self { matches: checks.iter().all(|check| check.matches != Some(false)), checks }
    }
}

impl WorkloadMeasure {
    const ALL: [Self; 5] = [
        Self::RequestsPerSecond,
        Self::MeanPromptTokens,
        Self::MeanOutputTokens,
        Self::CachedPromptShare,
        Self::GatewayCacheShare,
    ];

    pub(super) fn is_share(self) -> bool {
        matches!(self, Self::CachedPromptShare | Self::GatewayCacheShare)
    }

    /// The value and its variance.
    fn measure(self, side: &Side) -> Option<(f64, f64)> {
        let weights = side.rows.iter().map(|row| row.weight);
        match self {
            Self::RequestsPerSecond => {
                let seconds = Some(side.range.seconds()).filter(|seconds| *seconds > 0.0)?;
                let variance = weights.clone().map(|weight| (weight / seconds).powi(2)).sum();
                Some((weights.sum::<f64>() / seconds, variance))
            }
            Self::MeanPromptTokens => ratio(side, |row| Some((row.prompt_tokens?, 1))),
            Self::MeanOutputTokens => {
                ratio(side, |row| row.outcome.is_whole().then_some((row.output_tokens, 1)))
            }
            Self::CachedPromptShare => ratio(side, |row| row.cached_tokens.zip(row.prompt_tokens)),
            Self::GatewayCacheShare => ratio(side, |row| Some((row.from_cache.into(), 1))),
        }
    }
}

/// One weighted sum over another, and its variance.
fn ratio(side: &Side, parts: fn(&Row) -> Option<(u32, u32)>) -> Option<(f64, f64)> {
    let terms = side.rows.iter().filter_map(|row| {
        parts(row).map(|(above, below)| (f64::from(above) * row.weight, f64::from(below) * row.weight))
    });
    let (above, below) = terms.clone().fold((0.0, 0.0), |sums, term| (sums.0 + term.0, sums.1 + term.1));
    let value = (below > 0.0).then(|| above / below)?;
    Some((value, terms.map(|term| ((term.0 - value * term.1) / below).powi(2)).sum()))
}
