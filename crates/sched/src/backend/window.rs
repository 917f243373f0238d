//! The prefill window: how much unacknowledged prompt an engine may have, from how fast it reads prompts.
//!
//! The time to a first token is fitted as a delay plus a cost for each token ahead. Keeping the two apart
//! matters: an engine that is merely far away, or slow to tokenise, is not short of capacity.

use weir_types::Moment;

use crate::Learned;
use crate::estimate::{LineFit, blend, blend_in};

const PRIOR_TOKENS_PER_SECOND: f64 = 2000.0;
const PRIOR_DELAY_SECONDS: f64 = 0.05;
const HIGHEST_TOKENS_PER_SECOND: f64 = 1e8;
const MEMORY_SECONDS: f64 = 10.0;
/// The share of their weight that older samples keep with each new one, in sparse and in heavy traffic.
const KEPT_RANGE: (f64, f64) = (0.9, 0.98);
const SHUT_RECENTLY_SECONDS: f64 = 1.0;

#[derive(Debug)]
pub(super) struct Window {
    pub pinned_tokens_per_second: Option<f64>,
    fit: LineFit,
    last_sample: Option<Moment>,
    most_sampled_tokens: f64,
    /// How much later than expected first tokens have come lately, at worst.
    margin_seconds: f64,
    idle_delay_seconds: Option<f64>,
    /// Unstreamed work gives no samples, so its presumed rate is raised for as long as the engine keeps up.
    boost: f64,
    last_boosted: Moment,
    last_shut: Option<Moment>,
}

impl Window {
    pub fn new(pinned_tokens_per_second: Option<f64>) -> Self {
        Self {
            pinned_tokens_per_second,
            fit: LineFit::new(PRIOR_DELAY_SECONDS, PRIOR_TOKENS_PER_SECOND.recip()),
            last_sample: None,
            most_sampled_tokens: 0.0,
            margin_seconds: 0.0,
            idle_delay_seconds: None,
            boost: 1.0,
            last_boosted: Moment::START,
            last_shut: None,
        }
    }

    pub fn is_learned(&self) -> bool {
        self.last_sample.is_some()
    }

    pub fn seconds_per_token(&self) -> f64 {
        match self.pinned_tokens_per_second {
            Some(rate) => rate.recip(),
            None => self.fit.slope().max(HIGHEST_TOKENS_PER_SECOND.recip()),
        }
    }

    pub fn presumed_tokens_per_second(&self) -> f64 {
        self.pinned_tokens_per_second.unwrap_or(self.boost / self.seconds_per_token())
    }

    pub fn delay_seconds(&self) -> f64 {
        self.fit.intercept()
    }

    pub fn idle_delay_seconds(&self) -> f64 {
        self.idle_delay_seconds.unwrap_or(0.0).min(self.delay_seconds())
    }

    pub fn seconds_to_first_token(&self, tokens: f64) -> f64 {
        self.delay_seconds() + tokens * self.seconds_per_token()
    }

    /// The fit says little about far more tokens than this.
    pub fn most_sampled_tokens(&self) -> f64 {
        self.most_sampled_tokens
    }

    pub fn margin_seconds(&self) -> f64 {
        self.margin_seconds
    }

    /// A first token came `seconds` after dispatch, with `tokens` to be read before it.
    pub fn handle_sample(&mut self, now: Moment, tokens: f64, seconds: f64) {
        let age = self.last_sample.replace(now).map(|last| now.seconds_since(last));
        let kept = age.map_or(0.0, |age| (-age / MEMORY_SECONDS).exp().clamp(KEPT_RANGE.0, KEPT_RANGE.1));
        let lateness = age.map_or(0.0, |_| seconds - self.seconds_to_first_token(tokens));
        self.margin_seconds = (self.margin_seconds * kept).max(lateness);
        self.fit.add(tokens, seconds, kept);
        self.most_sampled_tokens = self.most_sampled_tokens.max(tokens);
        blend(&mut self.boost, 1.0, 0.5);
    }

    /// The same from an engine with nothing else to do, where all but one step and the prompt is delay.
    pub fn handle_idle_sample(&mut self, tokens: f64, seconds: f64, decode_step_seconds: Option<f64>) {
        let Some(step_seconds) = decode_step_seconds else { return };
        let reading_seconds = tokens * self.seconds_per_token();
        // A long prompt's error would drown the delay, but even such a prompt shows what it cannot exceed.
        if reading_seconds < seconds / 4.0 {
            let delay = (seconds - step_seconds - reading_seconds).max(0.0);
            blend_in(&mut self.idle_delay_seconds, delay, 0.2);
        }
        if let Some(delay) = &mut self.idle_delay_seconds {
            *delay = delay.min((seconds - step_seconds - reading_seconds / 2.0).max(0.0));
        }
    }

    pub fn handle_shut(&mut self, now: Moment) {
        self.last_shut = Some(now);
    }

    /// A scrape showed nobody waiting.
    pub fn handle_keeping_up(&mut self, now: Moment) {
        self.raise_boost(now, 0.2);
    }

    /// A scrape showed requests waiting.
    pub fn handle_falling_behind(&mut self) {
        self.boost = (self.boost * 0.7).max(1.0);
    }

    /// With neither streams nor scrapes, only the latency of answers will show that we sent too much.
    pub fn handle_blind_time(&mut self, now: Moment) {
        self.raise_boost(now, 0.5);
    }

    fn raise_boost(&mut self, now: Moment, interval_seconds: f64) {
        let was_shut = self.last_shut.is_some_and(|at| now.seconds_since(at) < SHUT_RECENTLY_SECONDS);
        // The more samples the fit has, the longer it is believed without a new one.
        let unsampled =
            self.last_sample.is_none_or(|at| now.seconds_since(at) > self.fit.samples().min(MEMORY_SECONDS));
        if was_shut && unsampled && now.seconds_since(self.last_boosted) >= interval_seconds {
            self.boost = (self.boost * 2.0).min(HIGHEST_TOKENS_PER_SECOND * self.seconds_per_token());
            self.last_boosted = now;
            self.last_shut = None;
        }
    }

    pub fn describe(&self, learned: &mut Learned) {
        let known = self.is_learned();
        learned.prefill_tokens_per_second =
            (known || self.pinned_tokens_per_second.is_some()).then(|| self.seconds_per_token().recip());
        learned.first_token_delay_ms = known.then(|| self.delay_seconds() * 1e3);
        learned.idle_delay_ms = self.idle_delay_seconds.map(|_| self.idle_delay_seconds() * 1e3);
    }

    pub fn restore(&mut self, learned: &Learned) {
        let seconds = |ms: Option<f64>| ms.filter(|ms| (0.0..60_000.0).contains(ms)).map(|ms| ms / 1e3);
        let rate =
            learned.prefill_tokens_per_second.filter(|rate| (1.0..=HIGHEST_TOKENS_PER_SECOND).contains(rate));
        if let Some((rate, delay)) = rate.zip(seconds(learned.first_token_delay_ms)) {
            self.fit = LineFit::new(delay, rate.recip());
            self.last_sample = Some(Moment::START);
            self.idle_delay_seconds = seconds(learned.idle_delay_ms);
        }
    }
}
