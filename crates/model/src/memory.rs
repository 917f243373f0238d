//! How many sequences and KV tokens an engine holds.
//!
//! Ordering a queue cannot help once the engine is full, because the wait then moves into its queue.

use weir_types::{HeldBy, Moment};

use crate::{Learned, Load, blend};

/// Below this the gauge's blocks are too coarse to divide by.
const TELLING_KV_USAGE: f64 = 0.1;
const HIGH_KV_USAGE: f64 = 0.7;
const SMALLEST_KV_TOKENS: f64 = 4096.0;
/// The rest is for the growth of running sequences, and for the error in our estimates.
const USABLE_KV_SHARE: f64 = 0.98;
const PROBE_SECONDS: f64 = 1.0;
const PROBE_REACH: f64 = 1.05;
/// The wait before the first probe doubles, up to this, each time a ceiling is confirmed.
const LONGEST_REST_SECONDS: f64 = 8.0;

#[derive(Debug, Default)]
pub struct Memory {
    slots: Ceiling,
    kv: Ceiling,
    /// In our own estimated tokens, which makes it right even where the engine's stated size is not.
    kv_by_gauge: Option<f64>,
    /// The same over a longer time.
    steady_kv: Option<f64>,
    /// The most that the engine has been seen to run at once.
    peak: Load,
    /// The ceilings as they were before a request was passed over, while nothing has ended to make way for it.
    before_unconfirmed: Option<(Option<f64>, Option<f64>)>,
}

#[derive(Debug, Default)]
struct Ceiling {
    pinned: Option<f64>,
    learned: Option<f64>,
    /// What is allowed beyond it, to find out whether it still holds.
    probe: f64,
    next_probe: Moment,
    rest_seconds: f64,
}

impl Memory {
    pub fn pin(&mut self, slots: Option<u32>, kv_tokens: Option<u64>) {
        (self.slots.pinned, self.kv.pinned) = (slots.map(f64::from), kv_tokens.map(|tokens| tokens as f64));
    }

    /// The share of the tighter known ceiling that `load` takes.
    pub fn fill(&self, load: Load) -> f64 {
        let by_slots = self.slots().map_or(0.0, |slots| load.sequences / slots);
        by_slots.max(self.kv_capacity().map_or(0.0, |capacity| load.kv_tokens / capacity))
    }

    pub fn kv_capacity(&self) -> Option<f64> {
        self.kv.pinned.or(self.kv_by_gauge).or(self.kv.learned)
    }

    /// For what lasts longer than a request.
    pub fn steady_kv_capacity(&self) -> Option<f64> {
        self.kv.pinned.or(self.steady_kv.filter(|_| self.kv_by_gauge.is_some())).or(self.kv_capacity())
    }

    /// Whether `load`, which counts the newcomer, fits into `share` of the engine.
    pub fn check(&self, load: Load, share: f64) -> Result<(), HeldBy> {
        if self.slot_limit(share).is_some_and(|slots| load.sequences > slots) {
            return Err(HeldBy::Slots);
        }
        let kv_limit = self.kv.pinned.or(self.kv_capacity().map(|tokens| tokens + self.kv.probe));
        if kv_limit.is_some_and(|tokens| load.kv_tokens > share.min(USABLE_KV_SHARE) * tokens) {
            return Err(HeldBy::KvCache);
        }
        Ok(())
    }

    pub fn slots(&self) -> Option<f64> {
        self.slots.pinned.or(self.slots.learned)
    }

    fn slot_limit(&self, share: f64) -> Option<f64> {
        let limit = (share * self.slots.limit()?).ceil();
        // Each probe is confirmed, so there is no need to reach far beyond what has been seen to run.
        let seen = self.slots.learned.filter(|_| self.slots.pinned.is_none());
        Some(seen.map_or(limit, |slots| limit.min((PROBE_REACH * slots).floor() + 1.0)))
    }

    pub fn handle_shut(&mut self, now: Moment, by: HeldBy) {
        match by {
            HeldBy::Slots => self.slots.probe(now, 1.0),
            _ => self.kv.probe(now, 0.02 * self.kv_capacity().unwrap_or(0.0).min(1e9)),
        }
    }

    /// The engine is known to be running at least this much.
    pub fn handle_running(&mut self, now: Moment, load: Load) {
        self.peak.sequences = self.peak.sequences.max(load.sequences);
        self.peak.kv_tokens = self.peak.kv_tokens.max(load.kv_tokens);
        self.slots.raise_to(now, load.sequences);
    }

    /// With `running` in it, the engine let steps go by without a request that needs `kv_tokens`.
    pub fn handle_passed_over(&mut self, now: Moment, running: Load, kv_tokens: f64, kv_usage: Option<f64>) {
        let wanted_kv = running.kv_tokens + kv_tokens;
        let is_kv = match kv_usage.filter(|usage| *usage > 0.0) {
            Some(usage) => usage * wanted_kv / running.kv_tokens.max(1.0) > 0.85,
            // It has run more sequences than this, and never so many tokens.
            None => running.sequences < self.peak.sequences && wanted_kv > 0.9 * self.peak.kv_tokens,
        };
        let is_news = is_kv || self.slots.learned != Some(running.sequences);
        self.before_unconfirmed = is_news.then_some((self.slots.learned, self.kv.learned));
        if is_kv {
            self.kv.hit(now, self.peak.kv_tokens.clamp(running.kv_tokens, wanted_kv.max(running.kv_tokens)));
        } else {
            self.handle_slots_full(now, running.sequences);
        }
    }

    /// A scrape's counts, while we had `in_flight` in the engine.
    pub fn handle_counts(&mut self, now: Moment, running: u32, waiting: u32, in_flight: u32) {
        let running = f64::from(running.min(in_flight));
        let has_probe_failed =
            |slots: &f64| waiting > 0 && running == *slots && f64::from(in_flight) > *slots;
        match self.slots.learned.filter(has_probe_failed) {
            Some(slots) if self.slots.probe > 0.0 => self.slots.hit(now, slots),
            _ => self.slots.raise_to(now, running),
        }
    }

    pub fn handle_flight_end(&mut self) {
        self.before_unconfirmed = None;
    }

    /// A request that was passed over has begun. Returns whether it had really waited for room.
    pub fn handle_late_start(&mut self) -> bool {
        self.before_unconfirmed.inspect(|before| (self.slots.learned, self.kv.learned) = *before).is_none()
    }

    pub fn handle_slots_full(&mut self, now: Moment, sequences: f64) {
        self.slots.hit(now, sequences.max(1.0));
        self.peak.sequences = sequences;
    }

    /// Others' use makes the capacity look smaller than it is, so it is probed until the gauge is high. So does a prompt
    /// that the engine `is_reading`, since we do not count it yet.
    pub fn handle_kv_gauge(&mut self, now: Moment, usage: f64, our_kv_tokens: f64, is_reading: bool) {
        if usage >= HIGH_KV_USAGE {
            (self.kv.probe, self.kv.next_probe) = (0.0, now.plus_seconds(PROBE_SECONDS));
        }
        if usage >= TELLING_KV_USAGE && our_kv_tokens > 0.0 {
            let capacity = (our_kv_tokens / usage.min(1.0)).max(SMALLEST_KV_TOKENS);
            let lately = self.kv_by_gauge.get_or_insert(capacity);
            blend(lately, capacity, 0.3 * usage.min(1.0));
            let steady = self.steady_kv.get_or_insert(capacity);
            let weight = if is_reading && capacity < *steady { 0.05 } else { 0.1 };
            blend(steady, capacity, weight * usage.min(1.0));
        } else if let Some(capacity) = &mut self.kv_by_gauge {
            *capacity = capacity.max(our_kv_tokens / TELLING_KV_USAGE);
        }
    }

    /// Without the gauge, what it taught becomes a ceiling like any other, to be probed.
    pub fn handle_gauge_lost(&mut self) {
        if let Some(capacity) = self.kv_by_gauge.take() {
            self.kv.learned = Some(capacity);
        }
    }

    pub(crate) fn forget(&mut self) {
        let [slots, kv] =
            [&self.slots, &self.kv].map(|old| Ceiling { pinned: old.pinned, ..Ceiling::default() });
        *self = Self { slots, kv, ..Self::default() };
    }

    pub(crate) fn describe(&self, learned: &mut Learned) {
        learned.slots = self.slots().map(|slots| slots as u32);
        learned.kv_tokens = self.kv_capacity().map(|tokens| tokens as u64);
    }

    pub(crate) fn restore(&mut self, learned: &Learned) {
        self.slots.learned = learned.slots.filter(|slots| *slots > 0).map(f64::from);
        self.kv.learned = learned.kv_tokens.map(|tokens| (tokens as f64).max(SMALLEST_KV_TOKENS));
    }
}

impl Ceiling {
    fn limit(&self) -> Option<f64> {
        self.pinned.or(self.learned.map(|value| value + self.probe))
    }

    fn hit(&mut self, now: Moment, value: f64) {
        let is_confirmed = self.learned.is_some_and(|old| (value - old).abs() <= 0.1 * old);
        self.rest_seconds = if is_confirmed { 2.0 * self.rest_seconds } else { 0.0 };
        self.rest_seconds = self.rest_seconds.clamp(PROBE_SECONDS, LONGEST_REST_SECONDS);
        self.learned = Some(value);
        self.probe = 0.0;
        self.next_probe = now.plus_seconds(self.rest_seconds);
    }

    fn probe(&mut self, now: Moment, first_step: f64) {
        if now >= self.next_probe {
            self.probe = (2.0 * self.probe).clamp(first_step, f64::from(u32::MAX));
            self.next_probe = now.plus_seconds(PROBE_SECONDS);
        }
    }

    /// A probe has got through, so go on at once.
    fn raise_to(&mut self, now: Moment, value: f64) {
        if let Some(learned) = self.learned.as_mut().filter(|learned| value > **learned) {
            *learned = value;
            self.next_probe = self.next_probe.min(now.plus_seconds(PROBE_SECONDS / 4.0));
        }
    }
}
