//! What an engine says that it did, and what a class asks of it.

use std::time::Duration;

/// The engine's own account of one request. `None` means that it did not say.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Usage {
    /// The whole prompt, cached tokens included.
    pub prompt_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    pub reasoning_tokens: Option<u32>,
    /// From first being scheduled to the first token.
    pub prefill: Option<Duration>,
    /// From the first token to the last.
    pub decode: Option<Duration>,
}

/// What a class promises. A missing part is always met.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Objective {
    pub ttft: Option<Duration>,
    pub min_tokens_per_second: Option<f64>,
}

impl Objective {
    /// The longest mean gap between tokens, in seconds.
    pub fn gap_allowance(&self) -> Option<f64> {
        self.min_tokens_per_second.map(f64::recip)
    }

    pub fn is_late(&self, ttft_ms: f64) -> bool {
        self.ttft.is_some_and(|limit| ttft_ms > crate::millis(limit))
    }

    /// Judges a stream that was answered whole. `tpot_ms` is `None` under two tokens.
    pub fn met_by_stream(&self, ttft_ms: f64, tpot_ms: Option<f64>) -> bool {
        let too_slow = self.gap_allowance().zip(tpot_ms).is_some_and(|(gap, tpot_ms)| tpot_ms > gap * 1e3);
        !self.is_late(ttft_ms) && !too_slow
    }

    /// Judges an unstreamed answer, which shows only its total time.
    pub fn met_unstreamed(&self, total_ms: f64, output_tokens: u32) -> bool {
        match self.gap_allowance() {
            Some(gap) => !self.is_late(total_ms - f64::from(output_tokens) * gap * 1e3),
            None => output_tokens > 1 || !self.is_late(total_ms),
        }
    }
}
