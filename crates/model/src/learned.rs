//! The model as operators see it, and as it is kept over a restart.

use serde::{Deserialize, Serialize};

use crate::Model;

/// `None` is not learned yet, or for a ceiling, never reached.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    pub prefill_tokens_per_second: Option<f64>,
    /// The context at which attention doubles the cost of a prompt token.
    pub prefill_doubling_tokens: Option<f64>,
    /// How far the predicted time to a first token is from the real one, as a share of it, at the median.
    pub first_token_error: Option<f64>,
    /// The same for the length of its steps.
    pub step_error: Option<f64>,
    /// The part of the time to a first token that does not grow with the prompt.
    pub first_token_delay_ms: Option<f64>,
    /// What an idle engine adds before prefill: the network, tokenising, decoding images.
    pub idle_delay_ms: Option<f64>,
    pub single_stream_tokens_per_second: Option<f64>,
    pub slots: Option<u32>,
    pub kv_tokens: Option<u64>,
    /// What it keeps of prompts for later turns. That is more where it offloads to other memory.
    pub cache_tokens: Option<u64>,
    /// How many answers like those in flight would stay fast enough, while none of them is streamed.
    pub unstreamed_limit: Option<u32>,
}

impl Model {
    /// With pinned values in place of learned ones.
    pub fn learned(&self) -> Learned {
        let cache_tokens = self.prefixes.capacity(self.memory.steady_kv_capacity());
        let mut learned = Learned { cache_tokens: cache_tokens.map(|it| it as u64), ..Learned::default() };
        self.cost.describe(&mut learned);
        self.memory.describe(&mut learned);
        learned
    }

    pub fn restore(&mut self, learned: &Learned) {
        self.cost.restore(learned);
        self.memory.restore(learned);
    }
}
