//! Tells a retry from a first attempt, and keeps each tenant's retries within a budget.
//!
//! A request is a retry if its client says so, or if it repeats one that failed. Each failure explains one
//! repeat, so a prompt that is merely popular is not taken for a storm.

use weir_types::{Fingerprint, Generations, Moment};

use crate::Attempt;
use crate::estimate::Recent;

/// A failure is remembered for between one and two of these, which outlasts our longest hint.
const GENERATION_SECONDS: f64 = 90.0;
const GENERATION_FINGERPRINTS: usize = 50_000;
/// Timers are not exact, and hints go out in whole milliseconds.
const EARLY_SECONDS: f64 = 0.02;
const BUDGET_MEMORY_SECONDS: u32 = 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AttemptKind {
    First,
    /// It was refused, and has come back no sooner than it was told to. That costs no budget.
    Invited,
    WithinBudget,
    OverBudget,
}

/// The failed requests that have not been repeated yet.
#[derive(Debug, Default)]
pub(crate) struct Failures {
    unrepeated: Generations<Fingerprint, Unrepeated, GENERATION_FINGERPRINTS>,
    turned: Moment,
    /// Forgotten before their time, for lack of room.
    pub dropped: u64,
}

#[derive(Debug, Clone, Copy)]
struct Unrepeated {
    count: u32,
    /// The earliest that any of them failed, and was told to come back.
    failed_at: Moment,
    invited_at: Moment,
}

impl Failures {
    pub fn note(&mut self, now: Moment, fingerprint: Fingerprint, invited_at: Moment) {
        self.forget_old(now);
        let known =
            self.unrepeated.get_or_insert(fingerprint, Unrepeated { count: 0, failed_at: now, invited_at });
        (known.count, known.invited_at) = (known.count.saturating_add(1), known.invited_at.min(invited_at));
    }

    pub fn has(&self, fingerprint: Fingerprint) -> bool {
        self.unrepeated.get(&fingerprint).is_some()
    }

    /// A joiner that takes over from a refused call `came` before that refusal, and so does not repeat it.
    pub fn judge(&mut self, now: Moment, came: Moment, attempt: Attempt, budget: &mut Budget) -> AttemptKind {
        match attempt.fingerprint.and_then(|fingerprint| self.take(now, came, fingerprint)) {
            Some(invited_at) if invited_at <= now.plus_seconds(EARLY_SECONDS) => AttemptKind::Invited,
            None if attempt.number == 0 => budget.earn(now),
            _ => budget.spend(now),
        }
    }

    /// When the failure that this request repeats was told to come back, if it repeats one.
    fn take(&mut self, now: Moment, came: Moment, fingerprint: Fingerprint) -> Option<Moment> {
        self.forget_old(now);
        let known = self.unrepeated.get_mut(&fingerprint).filter(|known| known.failed_at <= came)?;
        known.count -= 1;
        let Unrepeated { count, invited_at, .. } = *known;
        if count == 0 {
            self.unrepeated.remove(&fingerprint);
        }
        Some(invited_at)
    }

    fn forget_old(&mut self, now: Moment) {
        let generations = now.seconds_since(self.turned) / GENERATION_SECONDS;
        if generations >= 2.0 {
            (self.unrepeated, self.turned) = (Generations::default(), now);
        } else if generations >= 1.0 {
            self.unrepeated.turn();
            self.turned = self.turned.plus_seconds(GENERATION_SECONDS);
        } else if self.unrepeated.is_full() {
            self.dropped += self.unrepeated.turn() as u64;
            self.turned = now;
        }
    }
}

/// One tenant's recent first attempts and retries. Both fade, so a quiet hour banks nothing for a storm.
#[derive(Debug, Default)]
pub(crate) struct Budget {
    share: Option<f64>,
    reserve: f64,
    firsts: Recent<f64, BUDGET_MEMORY_SECONDS>,
    retries: Recent<f64, BUDGET_MEMORY_SECONDS>,
}

impl Budget {
    pub fn set(&mut self, share: Option<f64>, reserve: u32) {
        (self.share, self.reserve) = (share, reserve.into());
    }

    fn earn(&mut self, now: Moment) -> AttemptKind {
        self.firsts.add(now, 1.0);
        AttemptKind::First
    }

    fn spend(&mut self, now: Moment) -> AttemptKind {
        // Rounded, since what has faded for a moment is no longer whole.
        if self
            .share
            .is_some_and(|share| self.retries.sum(now) + 0.5 > self.reserve + share * self.firsts.sum(now))
        {
            return AttemptKind::OverBudget;
        }
        self.retries.add(now, 1.0);
        AttemptKind::WithinBudget
    }
}
