//! Judges one rule for one subject, a window at a time.

use std::mem;

use weir_config::AlertSettings;
use weir_types::{AlertRule, AlertUnit};

use super::alert::{Figures, Trigger};
use super::baseline::Baseline;
use super::evidence::{Evidence, MIN_BAD};
use super::rules::{self, flip};
use super::window::ClassFigures;

/// A window is judged once it would hold this many bad requests at the limit, or does hold them.
const TELLING_BAD: f64 = 5.0;
/// After this many intervals a window is judged on what it has, or given up.
const PATIENCE_INTERVALS: u32 = 30;

pub enum Verdict {
    /// The window is still open.
    Pending,
    Breach {
        figures: Option<Figures>,
        detail: Option<String>,
    },
    Clear,
    NoData,
}

#[derive(Debug, Default)]
pub struct Monitor {
    evidence: Evidence,
    /// In the window that is open.
    intervals: u32,
    pub baseline: Baseline,
    /// The share of bad requests in the last breach.
    last_bad_share: f64,
    /// Of a queue.
    last_length: f64,
}

impl Monitor {
    /// `firing` is what its alert says, while there is one.
    pub fn judge_requests(
        &mut self,
        rule: AlertRule,
        threshold: f64,
        class: Option<&ClassFigures>,
        firing: Option<&Figures>,
        settings: &AlertSettings,
    ) -> Verdict {
        class.into_iter().for_each(|class| self.evidence.add(rule, class));
        let usual = self.baseline.mean();
        let unusual = match (firing, usual) {
            // After a restart the alert may have outlived its baseline.
            (Some(figures), _) if figures.trigger == Trigger::Baseline => flip(rule, figures.limit),
            (_, Some(mean)) if settings.rule(rule).baseline => self
                .baseline
                .edge(self.evidence.noise(rule, mean))
                .max(mean + rules::material_rise(rule, mean)),
            _ => f64::INFINITY,
        };
        let limit = threshold.min(unusual);
        let measured = self.evidence.measure(rule, limit);
        let Some(measured) = measured.filter(|measured| measured.samples >= settings.min_samples.into())
        else {
            return self.wait();
        };
        // The worse an incident is, the fewer good requests it takes to show that it is over.
        let bad_share = |figures: &Figures| match figures.unit {
            // This one outlives a restart.
            AlertUnit::Share => figures.value,
            _ => self.last_bad_share,
        };
        let expected = firing.map_or(0.0, bad_share) / 4.0;
        let is_telling = measured.bad.max(measured.samples * measured.tolerated.max(expected)) >= TELLING_BAD;
        if !is_telling && self.intervals + 1 < PATIENCE_INTERVALS {
            return self.wait();
        }
        self.intervals = 0;
        let estimated = mem::take(&mut self.evidence).has_estimates;
        if measured.badness <= limit || measured.bad < MIN_BAD {
            if firing.is_none() {
                self.baseline.offer(measured.badness, rules::material_rise(rule, usual.unwrap_or(0.0)) / 4.0);
            }
            return Verdict::Clear;
        }
        self.last_bad_share = measured.bad / measured.samples;
        let (trigger, limit) = if measured.badness > threshold {
            (Trigger::Threshold, threshold)
        } else {
            (Trigger::Baseline, limit)
        };
        let figures = figures(rule, measured.badness, limit).map(|figures| Figures {
            trigger,
            usual: usual.map(|mean| flip(rule, mean)).or(firing.and_then(|figures| figures.usual)),
            samples: Some(measured.samples as u64),
            estimated,
            ..figures
        });
        Verdict::Breach { figures, detail: None }
    }

    /// `None` is a signal that is missing.
    pub fn judge_level(&mut self, rule: AlertRule, threshold: f64, level: Option<f64>) -> Verdict {
        let Some(level) = level else { return self.wait() };
        self.intervals = 0;
        if level < threshold {
            self.last_length = level;
            return Verdict::Clear;
        }
        Verdict::Breach { figures: figures(rule, level, threshold), detail: None }
    }

    /// Before its alert fires, a queue that is working off a burst is no breach.
    pub fn judge_queue(&mut self, threshold: f64, length: Option<f64>, is_firing: bool) -> Verdict {
        match (self.judge_level(AlertRule::QueueGrowth, threshold, length), length) {
            (breach @ Verdict::Breach { .. }, Some(length)) => {
                let is_shrinking = length < 0.9 * mem::replace(&mut self.last_length, length);
                if is_shrinking && !is_firing { Verdict::Clear } else { breach }
            }
            (verdict, _) => verdict,
        }
    }

    pub fn wait(&mut self) -> Verdict {
        self.intervals += 1;
        if self.intervals < PATIENCE_INTERVALS {
            return Verdict::Pending;
        }
        (self.intervals, self.evidence) = Default::default();
        Verdict::NoData
    }
}

fn figures(rule: AlertRule, badness: f64, limit: f64) -> Option<Figures> {
    let (value, limit) = (flip(rule, badness), flip(rule, limit));
    let (unit, trigger) = (rule.unit()?, Trigger::Threshold);
    Some(Figures { unit, value, worst: value, limit, trigger, usual: None, samples: None, estimated: false })
}
