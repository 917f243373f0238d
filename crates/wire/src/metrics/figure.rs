//! What one scrape says of one signal, and what two say together.

use super::dialect::Formula;
use super::kv_size::kv_size_tokens;
use super::series::{EngineScrape, PLAUSIBLE};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Figure {
    Level(f64),
    /// A counter, to be divided by time.
    Running(f64),
    /// Two counters, to be divided by each other.
    Ratio(f64, f64),
    /// The series is there, and cannot be believed.
    Unusable(&'static str),
}

impl Figure {
    /// With the names of the series behind it. `None` if they are absent.
    pub fn read(formula: Formula, scrape: EngineScrape<'_, '_>) -> Option<(Self, Vec<String>)> {
        let mut names = Vec::new();
        let mut series = |name: &str| scrape.series(name).inspect(|series| names.push(series.name.clone()));
        let mut mean = |name: &str, zeros: f64| {
            let (sum, count) = (series(&format!("{name}_sum"))?, series(&format!("{name}_count"))?);
            Some(Self::Ratio(sum.total(), (count.total() - zeros).max(0.0)))
        };
        let figure = match formula {
            Formula::Mean(name) => mean(name, 0.0)?,
            Formula::MeanWithout(name, zeros) => mean(name, scrape.total(zeros).unwrap_or(0.0))?,
            Formula::Sum(name) => Self::Level(series(name)?.total()),
            Formula::Rate(name) => Self::Running(series(name)?.total()),
            Formula::Per(above, below) => Self::Ratio(series(above)?.total(), series(below)?.total()),
            Formula::HitShare(hits, misses) => {
                let hits = series(hits)?.total();
                Self::Ratio(hits, hits + series(misses)?.total())
            }
            Formula::Fullest(pools) => {
                let pools = pools.iter().filter_map(|name| series(name)?.values().reduce(f64::max));
                Self::share(pools.reduce(f64::max)?)
            }
            Formula::Average(name) => {
                series(name).map(|s| Self::share(s.total() / s.samples.len() as f64))?
            }
            Formula::Product(blocks, size) => {
                Self::Level(series(blocks)?.total() * series(size)?.values().fold(0.0, f64::max))
            }
            Formula::CacheLabels(name) => {
                kv_size_tokens(scrape, &series(name)?).map_or_else(Self::Unusable, Self::Level)
            }
        };
        Some((figure, names))
    }

    fn share(value: f64) -> Self {
        if value < 1.001 {
            Self::Level(value.min(1.0))
        } else {
            Self::Unusable("its value is not between 0 and 1")
        }
    }

    /// `earlier` is the same figure that many seconds ago. Without it, a mean covers the engine's lifetime.
    pub fn value(self, earlier: Option<(Self, f64)>) -> Result<f64, &'static str> {
        let value = match (self, earlier) {
            (Self::Level(level), _) => level,
            (Self::Unusable(why), _) => return Err(why),
            (Self::Running(now), Some((Self::Running(then), seconds))) if seconds > 0.0 => {
                (now - then) / seconds
            }
            (Self::Running(_), _) => return Err("a rate needs two scrapes"),
            (Self::Ratio(above, below), Some((Self::Ratio(above_then, below_then), _))) => {
                (above - above_then) / (below - below_then).max(0.0)
            }
            (Self::Ratio(above, below), _) => above / below,
        };
        if PLAUSIBLE.contains(&value) { Ok(value) } else { Err("nothing was counted to take a mean of") }
    }

    /// The part that only a restart can lower.
    pub fn counter(self) -> Option<f64> {
        match self {
            Self::Running(count) | Self::Ratio(count, _) => Some(count),
            Self::Level(_) | Self::Unusable(_) => None,
        }
    }
}
