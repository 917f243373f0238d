//! The last resort, for unstreamed work on an engine with no metrics: a concurrency limit that shrinks
//! when the time for each token of a finished answer grows too long.

use weir_types::Moment;

use crate::Learned;
use crate::estimate::blend_in;

/// Shorter answers are mostly prefill and chance.
const TELLING_TOKENS: f64 = 16.0;
/// For classes with no minimum speed.
const LONGEST_GAP_SECONDS: f64 = 0.25;
/// With no more than this in flight, a slow answer shows a slow engine and not a crowded one.
const LOWEST_LIMIT: f64 = 2.0;
/// A limit that no answer has moved for this long is raised, to see whether it is still needed.
const PROBE_SECONDS: f64 = 20.0;

#[derive(Debug, Default)]
pub(super) struct UnstreamedLimit {
    limit: Option<f64>,
    best_gap: Option<f64>,
    /// How far recent answers were from what is allowed; above 1 is too slow.
    strain: Option<f64>,
    last_cut: Moment,
    last_judged: Moment,
    was_shut: bool,
}

#[derive(Debug)]
pub(super) struct Answer {
    pub now: Moment,
    pub sent: Moment,
    pub in_flight_then: u32,
    pub tokens: f64,
    /// Its time less the expected time to a first token.
    pub decode_seconds: f64,
    /// The mean step in its lifetime, where streams showed it.
    pub step_seconds: Option<f64>,
    pub gap_allowance: Option<f64>,
}

impl UnstreamedLimit {
    pub fn allows(&self, in_flight: u32) -> bool {
        self.limit.is_none_or(|limit| f64::from(in_flight) < limit)
    }

    pub fn handle_shut(&mut self, now: Moment) {
        self.was_shut = true;
        if now.seconds_since(self.last_judged) > PROBE_SECONDS {
            self.limit = self.limit.map(|limit| 1.5 * limit);
            self.last_judged = now;
        }
    }

    pub fn handle_answer(&mut self, answer: Answer) {
        if answer.tokens < TELLING_TOKENS || answer.sent < self.last_cut {
            return;
        }
        let gap = answer.decode_seconds.max(0.0) / answer.tokens;
        let is_crowded = f64::from(answer.in_flight_then) > LOWEST_LIMIT;
        let best = self.best_gap.filter(|_| is_crowded).map_or(gap, |best| gap.min(best * 1.001));
        self.last_judged = answer.now;
        self.best_gap = Some(best);
        let allowed = match answer.step_seconds {
            // Streams show the pace, so what is left to find is time spent waiting inside the engine.
            Some(step) => 1.1 * step + 0.5 / answer.tokens,
            None => (0.9 * answer.gap_allowance.unwrap_or(LONGEST_GAP_SECONDS)).max(1.5 * best),
        };
        blend_in(&mut self.strain, (gap / allowed).min(4.0), 0.25);
        match (self.strain, &mut self.limit) {
            (Some(strain), limit) if strain > 1.0 && is_crowded => {
                let load = f64::from(answer.in_flight_then).min(limit.unwrap_or(f64::INFINITY));
                *limit = Some((load * strain.recip().clamp(0.5, 0.9)).max(LOWEST_LIMIT));
                self.last_cut = answer.now;
                self.strain = None;
            }
            (Some(strain), Some(limit)) if std::mem::take(&mut self.was_shut) => {
                *limit += (1.0 - strain).max(0.0) / 2.0
            }
            _ => {}
        }
    }

    pub fn describe(&self, learned: &mut Learned) {
        learned.unstreamed_limit = self.limit.map(|limit| limit.ceil() as u32);
    }

    pub fn restore(&mut self, learned: &Learned) {
        self.limit = learned.unstreamed_limit.filter(|limit| *limit > 0).map(f64::from);
    }
}
