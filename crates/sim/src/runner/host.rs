//! An engine as the gateway meets it: up or down, and with metrics to scrape.

use weir_meter::Bypass;
use weir_types::{EngineLoad, EngineSample, Freshness, Moment, Name, OwnLoad, Signals};

use super::timestamp;
use crate::{Engine, FaultKind, PrefixCache, Profile, Stats};

/// While neither we nor the engine have work, the gateway samples one second in this many.
const IDLE_SAMPLE_SECONDS: u64 = 30;

pub(super) struct Host {
    pub engine: Engine,
    pub is_up: bool,
    scraped: (Moment, Stats),
    /// `None` before the first scrape.
    signals: Option<Signals>,
    /// The most that we had in flight since the last scrape.
    peak_in_flight: u32,
    bypass: Bypass,
    bypass_requests: Option<f64>,
    was_busy: bool,
}

impl Host {
    pub fn new(profile: Profile, seed: u64) -> Self {
        Self {
            engine: Engine::new(profile, seed),
            is_up: true,
            scraped: Default::default(),
            signals: None,
            peak_in_flight: 0,
            bypass: Bypass::default(),
            bypass_requests: None,
            was_busy: true,
        }
    }

    /// Returns the requests that it loses.
    pub fn suffer(&mut self, now: Moment, fault: FaultKind) -> Vec<u64> {
        match fault {
            FaultKind::Speed(speed) => self.engine.set_speed(speed),
            FaultKind::Hang => self.engine.hang(),
            FaultKind::Resume => self.engine.resume(now),
            FaultKind::Die => {
                self.is_up = false;
                return self.engine.restart(*self.engine.profile());
            }
            FaultKind::Restart(profile) => {
                self.is_up = true;
                return self.engine.restart(profile);
            }
        }
        Vec::new()
    }

    pub fn note_in_flight(&mut self, in_flight: u32) {
        self.peak_in_flight = self.peak_in_flight.max(in_flight);
    }

    pub fn scrape(&mut self, at: Moment, in_flight: u32) -> Option<EngineLoad> {
        let now = *self.is_up.then(|| self.engine.stats())?;
        let (then, before) = std::mem::replace(&mut self.scraped, (at, now));
        let restarted = now.steps < before.steps;
        let since = if restarted { Stats::default() } else { before };
        let signals = signals(&since, &now, at.seconds_since(then), self.engine.profile());
        let mean_gap = signals.mean_gap_ms.filter(|_| !restarted).map(|ms| ms / 1e3);
        let &mut Signals { prefix_hit_rate: hit_share, kv_usage, .. } = self.signals.insert(signals);
        let ours = std::mem::replace(&mut self.peak_in_flight, in_flight).max(in_flight);
        self.bypass_requests = self.bypass.next(Some(now.running), Some(now.waiting), ours);
        Some(EngineLoad {
            running: Some(now.running),
            waiting: Some(now.waiting),
            kv_usage,
            mean_gap,
            hit_share,
            progressed: Some(
                now.output_tokens + now.prompt_tokens != before.output_tokens + before.prompt_tokens,
            ),
            counts_steps: true,
            offloads: matches!(
                self.engine.profile().prefix_cache,
                PrefixCache::Blocks { offloaded_tokens: 1.. }
            ),
            is_asleep: false,
            restarted,
        })
    }

    /// What the gateway would write to its ledger in this second.
    pub fn sample(&mut self, now: Moment, backend: &Name, ours: OwnLoad) -> Option<EngineSample> {
        let bypass_requests = self.bypass_requests.filter(|_| self.is_up);
        let is_busy = ours.in_flight > 0 || bypass_requests.is_some_and(|requests| requests > 0.0);
        let was_busy = std::mem::replace(&mut self.was_busy, is_busy);
        let is_due = was_busy || is_busy || (now.seconds() as u64).is_multiple_of(IDLE_SAMPLE_SECONDS);
        is_due.then(|| EngineSample {
            at: timestamp(now),
            backend: backend.clone(),
            freshness: match &self.signals {
                None => Freshness::Missing,
                Some(_) if self.is_up => Freshness::Fresh,
                Some(_) => Freshness::Stale,
            },
            signals: self.signals.clone().unwrap_or_default(),
            ours,
            bypass_requests,
        })
    }
}

fn signals(before: &Stats, now: &Stats, seconds: f64, profile: &Profile) -> Signals {
    let grown = |of: fn(&Stats) -> u64| of(now).saturating_sub(of(before)) as f64;
    let per = |sum: f64, count: f64| (count > 0.0).then(|| sum / count);
    let mean_ms = |of: fn(&Stats) -> f64, count| per((of(now) - of(before)) * 1e3, grown(count));
    Signals {
        running: Some(now.running.into()),
        waiting: Some(now.waiting.into()),
        kv_usage: Some(now.kv_usage).filter(|_| profile.prefix_cache != PrefixCache::Slots),
        kv_size_tokens: Some(profile.kv_tokens.into()),
        preemptions: Some(now.preemptions),
        preemptions_per_second: per(grown(|s| s.preemptions), seconds),
        tokens_per_step: per(grown(|s| s.computed_tokens), grown(|s| s.steps)),
        prefix_hit_rate: per(grown(|s| s.prefix_hit_tokens), grown(|s| s.prefix_query_tokens)),
        prompt_tokens_per_second: per(grown(|s| s.prompt_tokens), seconds),
        output_tokens_per_second: per(grown(|s| s.output_tokens), seconds),
        mean_ttft_ms: mean_ms(|s| s.ttft_seconds, |s| s.first_tokens),
        mean_queue_ms: mean_ms(|s| s.queue_seconds, |s| s.finished),
        mean_prefill_ms: mean_ms(|s| s.prefill_seconds, |s| s.finished),
        mean_decode_ms: mean_ms(|s| s.decode_seconds, |s| s.finished),
        mean_gap_ms: mean_ms(|s| s.gap_seconds, |s| s.gaps),
        ..Signals::default()
    }
}
