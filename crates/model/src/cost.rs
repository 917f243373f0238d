//! What work costs one engine in time. One fit learns the prices from first tokens, steps and whole answers.
//!
//! A request also has a delay, and waits for part of the step that is running. Those are kept apart from the work,
//! since an engine that is merely far away, or slow to tokenise, is not short of capacity.

use crate::fit::{Fit, Prior};
use crate::{Learned, Load, Prices, Work};

const DELAY: usize = 0;
const WAITED_STEPS: usize = 1;
const STEP: usize = 2;
const PROMPT_TOKEN: usize = 5;
const PAIR: usize = 6;
const CACHED_TOKEN: usize = 7;
const PRIORS: [Prior; 8] = [
    Prior { price: 0.05, follows: None },
    Prior { price: 1.0, follows: None },
    Prior { price: 0.02, follows: None },
    Prior { price: 1e-4, follows: Some(STEP) },
    Prior { price: 1e-7, follows: Some(STEP) },
    Prior { price: 5e-4, follows: None },
    // In most models, attention doubles a token's cost at a context of about 30,000.
    Prior { price: 5e-4 / 30_000.0, follows: Some(PROMPT_TOKEN) },
    Prior { price: 1e-6, follows: None },
];
/// Shorter contexts teach nothing of attention, whose price would only take up the errors of the others.
const TELLING_CONTEXT_TOKENS: f64 = 4000.0;
/// With each sample, the median error moves by this factor towards it.
const ERROR_STEP: f64 = 1.1;
const MARGIN_DECAY: f64 = 1.05;
/// The step that is running, and one that the engine has already planned.
const MOST_WAITED_STEPS: f64 = 2.0;
const LEAST_NOISE: f64 = 0.05;
const MOST_PRESUMED_PREFILL_SHARE: f64 = 0.8;

#[derive(Debug)]
pub struct Cost {
    pub pinned_tokens_per_second: Option<f64>,
    fit: Fit<8>,
    /// The fit says little about far more tokens than this.
    pub most_sampled_tokens: f64,
    /// How much later than predicted first tokens have come lately, at worst.
    pub margin_seconds: f64,
    /// Medians of |predicted - real| / real. `None` until there has been a sample.
    first_token_error: Option<f64>,
    step_error: Option<f64>,
    quickest_gap: f64,
    /// Its steps and seconds.
    last_stretch: (f64, f64),
}

impl Default for Cost {
    fn default() -> Self {
        Self {
            pinned_tokens_per_second: None,
            fit: Fit::new(&PRIORS),
            most_sampled_tokens: 0.0,
            margin_seconds: 0.0,
            first_token_error: None,
            step_error: None,
            quickest_gap: f64::INFINITY,
            last_stretch: (0.0, 0.0),
        }
    }
}

impl Cost {
    pub fn knows_prefill(&self) -> bool {
        self.most_sampled_tokens > 0.0
    }

    /// Whether it has been seen to do work of this kind.
    pub fn can_price(&self, work: Work) -> bool {
        work.tokens() > 0.0
            && self.knows_prefill()
            && (work.output_tokens == 0.0 || self.step_error.is_some())
    }

    /// How far off its steps have been, as a share; `None` while their prices are a mere guess.
    pub fn step_error(&self) -> Option<f64> {
        self.step_error
    }

    pub fn prices(&self) -> Prices {
        let [_, _, step, output_token, held_token, prompt_token, pair, _] = *self.fit.prices();
        let (prompt_token, pair) =
            self.pinned_tokens_per_second.map_or((prompt_token, pair), |rate| (rate.recip(), 0.0));
        Prices { step, output_token, held_token, prompt_token, pair }
    }

    pub fn seconds(&self, work: Work) -> f64 {
        self.prices().seconds(work)
    }

    /// The gap between the tokens of a stream that has the engine to itself.
    pub fn lone_step_seconds(&self) -> Option<f64> {
        self.step_error.map(|_| self.seconds(Work::step(Load { sequences: 1.0, kv_tokens: 0.0 })))
    }

    /// `step_seconds` is that of the sequences that run beside it, and 0 on an idle engine.
    pub fn first_token_seconds(&self, prefill: Work, step_seconds: f64) -> f64 {
        let [delay, share_of_step, .., cached_token] = *self.fit.prices();
        delay + cached_token * prefill.cached_tokens + share_of_step * step_seconds + self.seconds(prefill)
    }

    /// What comes before prefill: the network, tokenising, decoding images.
    pub fn idle_delay_seconds(&self) -> Option<f64> {
        self.first_token_error?;
        Some((self.fit.prices()[DELAY] - self.lone_step_seconds()?).max(0.0))
    }

    /// Among steps that read other prompts too, a delay cannot be told from a wait for them, so none is learned there.
    pub fn handle_first_token(
        &mut self,
        prefill: Work,
        step_seconds: f64,
        seconds: f64,
        is_among_steps: bool,
    ) {
        let predicted = self.first_token_seconds(prefill, step_seconds);
        if self.first_token_error.is_some() {
            self.margin_seconds = (self.margin_seconds / MARGIN_DECAY).max(seconds - predicted);
        }
        let error = track_median(&mut self.first_token_error, predicted, seconds);
        let (requests, known_seconds) =
            if is_among_steps { (0.0, self.fit.prices()[DELAY]) } else { (1.0, 0.0) };
        let cached_tokens = Some(prefill.cached_tokens).filter(|tokens| *tokens > TELLING_CONTEXT_TOKENS);
        self.add(
            [requests, step_seconds, cached_tokens.unwrap_or(0.0)],
            prefill,
            known_seconds,
            seconds,
            error,
        );
        self.fit.cap(DELAY, seconds);
        cached_tokens.inspect(|tokens| self.fit.cap(CACHED_TOKEN, seconds / tokens));
        self.fit.cap(WAITED_STEPS, MOST_WAITED_STEPS);
    }

    /// For a stretch of steps, and the time of one request's delay if it was the life of that request.
    pub fn handle_steps(&mut self, work: Work, delay_seconds: f64, seconds: f64) {
        let predicted = delay_seconds + self.seconds(work);
        let error = track_median(&mut self.step_error, predicted, seconds);
        self.add([0.0; 3], work, delay_seconds, seconds, error);
        // A wait inside the engine, or others' work, must not pass for a slow engine.
        let is_alone = work.output_tokens <= 2.0 * work.steps;
        // Tokens that were held up on their way come in a rush, so a stretch counts with the one before it.
        let (steps_before, seconds_before) = std::mem::replace(&mut self.last_stretch, (work.steps, seconds));
        let gap = (seconds / work.steps).max((seconds + seconds_before) / (work.steps + steps_before));
        self.quickest_gap = gap.min(if is_alone { f64::INFINITY } else { 1.001 * self.quickest_gap });
        self.fit.cap(STEP, self.quickest_gap);
    }

    /// The same where prompts were only presumed to be read. A price that is too high would then confirm itself:
    /// prompts would go only that fast, and seem to take all the time.
    pub fn handle_presumed_steps(&mut self, work: Work, is_answer: bool, seconds: f64) {
        let (prefill, error) = (work.only_prefill(), self.step_error.unwrap_or(1.0).min(0.5));
        let (prefill_seconds, most_seconds) = (self.seconds(prefill), MOST_PRESUMED_PREFILL_SHARE * seconds);
        if is_answer {
            self.fit.cap(DELAY, seconds / 2.0);
        }
        if prefill_seconds > most_seconds && !self.knows_prefill() {
            self.fit
                .guess(PROMPT_TOKEN, self.fit.prices()[PROMPT_TOKEN] * most_seconds / prefill_seconds / 2.0);
        } else if prefill_seconds > most_seconds {
            self.add([0.0; 3], prefill, 0.0, most_seconds, error);
        } else if work.steps > 0.0 {
            self.handle_steps(work, if is_answer { self.fit.prices()[DELAY] } else { 0.0 }, seconds);
        }
    }

    /// The kind of sample that has been further off counts for less.
    fn add(
        &mut self,
        [requests, waited, cached_tokens]: [f64; 3],
        work: Work,
        known_seconds: f64,
        seconds: f64,
        error: f64,
    ) {
        let Work { steps, output_tokens, held_tokens, mut prompt_tokens, mut pairs, .. } = work;
        self.most_sampled_tokens = self.most_sampled_tokens.max(prompt_tokens);
        if pairs < TELLING_CONTEXT_TOKENS * prompt_tokens {
            let prices = self.fit.prices();
            prompt_tokens += std::mem::take(&mut pairs) * prices[PAIR] / prices[PROMPT_TOKEN];
        }
        let amounts =
            [requests, waited, steps, output_tokens, held_tokens, prompt_tokens, pairs, cached_tokens];
        self.fit.add(&amounts, known_seconds, seconds, LEAST_NOISE + error);
    }

    /// Keeps the prices as a first guess.
    pub(crate) fn doubt(&mut self) {
        self.fit.doubt();
        self.quickest_gap = f64::INFINITY;
    }

    pub(crate) fn describe(&self, learned: &mut Learned) {
        let is_pinned = self.pinned_tokens_per_second.is_some();
        let prices = Some(self.prices()).filter(|_| self.knows_prefill() || is_pinned);
        learned.prefill_tokens_per_second = prices.map(|prices| prices.prompt_token.recip());
        learned.prefill_doubling_tokens = prices.filter(|_| !is_pinned).map(|it| it.prompt_token / it.pair);
        learned.first_token_delay_ms = self.knows_prefill().then(|| self.fit.prices()[DELAY] * 1e3);
        learned.idle_delay_ms = self.idle_delay_seconds().map(|seconds| seconds * 1e3);
        learned.single_stream_tokens_per_second = self.lone_step_seconds().map(f64::recip);
        (learned.first_token_error, learned.step_error) = (self.first_token_error, self.step_error);
    }

    /// Values that make no sense are left out, since the file may have been edited.
    pub(crate) fn restore(&mut self, learned: &Learned) {
        let sound = |value: Option<f64>| value.filter(|value| value.is_normal() && *value > 0.0);
        if let Some((rate, delay_ms)) =
            sound(learned.prefill_tokens_per_second).zip(sound(learned.first_token_delay_ms))
        {
            self.fit.guess(DELAY, delay_ms / 1e3);
            self.fit.guess(PROMPT_TOKEN, rate.recip());
            sound(learned.prefill_doubling_tokens)
                .inspect(|tokens| self.fit.guess(PAIR, (rate * tokens).recip()));
            self.most_sampled_tokens = self.most_sampled_tokens.max(1.0);
        }
        if let Some(speed) = sound(learned.single_stream_tokens_per_second) {
            self.fit.guess(STEP, speed.recip());
            self.step_error = Some(sound(learned.step_error).unwrap_or(1.0).min(1.0));
        }
    }
}

fn track_median(median: &mut Option<f64>, predicted: f64, real: f64) -> f64 {
    let error = ((predicted - real).abs() / real.max(1e-6)).clamp(1e-3, 1e3);
    let before = median.unwrap_or(error.min(0.3));
    *median.insert(error.clamp(before / ERROR_STEP, before * ERROR_STEP))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_that_were_held_up_and_then_came_in_a_rush_do_not_make_steps_cheap() {
        for held_steps in [20.0, 100.0, 1000.0] {
            let (mut cost, step) = (Cost::default(), Work::step(Load { sequences: 30.0, kv_tokens: 3e4 }));
            let usual = || std::iter::repeat_n((10.0, 0.2), 50);
            let rush = [(10.0, 0.02 * held_steps), (held_steps, 0.1)];
            for (steps, seconds) in usual().chain(rush).chain(usual()) {
                cost.handle_steps(step * steps, 0.0, seconds);
            }
            assert!((cost.seconds(step) / 0.02 - 1.0).abs() < 0.1, "{held_steps}: {:?}", cost.prices());
            assert!(cost.prices().step > 0.01, "{held_steps}: {:?}", cost.prices());
        }
    }
}
