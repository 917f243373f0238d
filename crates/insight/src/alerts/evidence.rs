//! The requests that a monitor has gathered since its last verdict.
//!
//! Windows never overlap, so breaches in a row are separate evidence and one bad moment cannot make several. Where
//! traffic is thin, a window stays open until it has enough.

use weir_ledger::Sketch;
use weir_types::AlertRule;

use super::rules;
use super::window::ClassFigures;

/// No window is in breach for fewer bad requests than this.
pub const MIN_BAD: f64 = 3.0;

#[derive(Debug, Default)]
pub struct Evidence {
    ended: u64,
    failed: u64,
    times_ms: Sketch,
    pub has_estimates: bool,
}

pub struct Measurement {
    pub badness: f64,
    pub samples: f64,
    /// Requests that failed, or that took longer than the limit.
    pub bad: f64,
    /// The share of bad requests at which the limit lies.
    pub tolerated: f64,
}

impl Evidence {
    pub fn add(&mut self, rule: AlertRule, figures: &ClassFigures) {
        self.ended += figures.ended;
        self.failed += figures.failed.get(&rule).unwrap_or(&0);
        match rule {
            AlertRule::TtftP95 | AlertRule::TtftP99 => self.times_ms.merge(&figures.ttft_ms),
            AlertRule::StreamSpeedP95 | AlertRule::StreamSpeedP99 => self.times_ms.merge(&figures.tpot_ms),
            _ => return,
        }
        self.has_estimates |= figures.has_estimates;
    }

    /// The standard deviation that chance alone gives a share of this many requests.
    pub fn noise(&self, rule: AlertRule, mean: f64) -> f64 {
        match rules::percent(rule) {
            Some(_) => 0.0,
            None => (mean * (1.0 - mean) / self.ended.max(1) as f64).sqrt(),
        }
    }

    /// `None` with no request.
    pub fn measure(&self, rule: AlertRule, limit: f64) -> Option<Measurement> {
        let (samples, bad) = (self.ended as f64, self.failed as f64);
        match rules::percent(rule) {
            Some(percent) => Some(Measurement {
                badness: self.times_ms.percentile(percent)?,
                samples: self.times_ms.weight(),
                bad: self.times_ms.weight_above(limit),
                tolerated: 1.0 - f64::from(percent) / 100.0,
            }),
            None => (samples > 0.0).then_some(Measurement {
                badness: bad / samples,
                samples,
                bad,
                tolerated: limit,
            }),
        }
    }
}
