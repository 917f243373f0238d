//! Sets the cache hits that we expect beside those that the engine's metrics count.
//!
//! The metrics say nothing of one request. But where the sums agree, a slow first token is no sign of a miss.

use crate::{PrefixMatch, blend};

/// The two cover slightly different requests.
const AGREEING_SHARE: f64 = 0.8;
const WEIGHT: f64 = 0.03;

/// Means over recent requests, and over recent scrapes.
#[derive(Debug, Default)]
pub struct Hits {
    /// It rises to 1, so that the first requests count in full.
    sent_weight: f64,
    prompt_tokens: f64,
    expected_tokens: f64,
    remembered_tokens: f64,
    counted_share: f64,
    /// Likewise for the first scrapes.
    counted_weight: f64,
}

impl Hits {
    pub fn handle_sent(&mut self, prompt_tokens: f64, found: &PrefixMatch) {
        blend(&mut self.sent_weight, 1.0, WEIGHT);
        blend(&mut self.prompt_tokens, prompt_tokens, WEIGHT);
        blend(&mut self.expected_tokens, found.cached_tokens, WEIGHT);
        blend(&mut self.remembered_tokens, found.remembered_tokens, WEIGHT);
    }

    pub fn handle_counted(&mut self, share: f64) {
        if (0.0..=1.0).contains(&share) {
            blend(&mut self.counted_share, share, WEIGHT);
            blend(&mut self.counted_weight, 1.0, WEIGHT);
        }
    }

    pub(crate) fn mean_prompt_tokens(&self) -> f64 {
        self.prompt_tokens / self.sent_weight.max(WEIGHT)
    }

    pub(crate) fn are_as_expected(&self) -> bool {
        self.reach(self.expected_tokens)
    }

    /// Whether about all that has been sent before is a hit.
    pub(crate) fn show_no_eviction(&self) -> bool {
        self.reach(self.remembered_tokens)
    }

    fn reach(&self, tokens: f64) -> bool {
        self.counted_share * self.prompt_tokens > AGREEING_SHARE * tokens * self.counted_weight
    }
}
