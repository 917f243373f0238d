//! What comes out of the engine: tokens, the truth about each request, and its metrics.

use std::time::Duration;

use weir_types::{Moment, Usage};

/// One step's results. Keep one and pass it in again, and no step allocates.
#[derive(Debug, Clone, Default)]
pub struct Step {
    pub at: Moment,
    /// Prompt and output tokens that the step computed.
    pub computed_tokens: u32,
    pub tokens: Vec<Token>,
    /// A request's last token is in `tokens` too. One without decode appears only here.
    pub finished: Vec<Finished>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token {
    pub id: u64,
    /// The request's output tokens so far: 1 for its first.
    pub count: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Finished {
    pub id: u64,
    pub truth: Truth,
}

/// What really happened to a request.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Truth {
    pub submitted: Moment,
    /// When the engine's scheduler first saw it, which is never during a step. Its own queue time starts here.
    pub queued: Option<Moment>,
    pub first_scheduled: Option<Moment>,
    /// Without decode, the end of its prefill.
    pub first_token: Option<Moment>,
    pub last_token: Option<Moment>,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    pub cached_tokens: u32,
    pub preemptions: u32,
}

impl Truth {
    /// From submission to first being scheduled.
    pub fn wait(&self) -> Option<Duration> {
        Some(self.first_scheduled? - self.submitted)
    }

    /// The part of the wait that the engine knows of.
    pub fn queue(&self) -> Option<Duration> {
        Some(self.first_scheduled? - self.queued?)
    }

    pub fn prefill(&self) -> Option<Duration> {
        Some(self.first_token? - self.first_scheduled?)
    }

    pub fn decode(&self) -> Option<Duration> {
        Some(self.last_token? - self.first_token?)
    }

    /// What an engine with every kind of reporting switched on would say.
    pub fn usage(&self) -> Usage {
        Usage {
            prompt_tokens: Some(self.prompt_tokens),
            output_tokens: Some(self.output_tokens),
            cached_tokens: Some(self.cached_tokens),
            reasoning_tokens: None,
            prefill: self.prefill(),
            decode: self.decode(),
        }
    }
}

/// Gauges and counters as vLLM exposes them: they move only when a step ends, and a restart zeroes them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Stats {
    pub running: u32,
    /// Leaves out the requests that came during the last step.
    pub waiting: u32,
    /// From 0 to 1. Blocks that only linger count as free.
    pub kv_usage: f64,
    pub steps: u64,
    pub computed_tokens: u64,
    /// A prompt is booked whole, at its first token.
    pub prompt_tokens: u64,
    pub output_tokens: u64,
    pub preemptions: u64,
    pub prefix_query_tokens: u64,
    pub prefix_hit_tokens: u64,
    pub first_tokens: u64,
    /// Summed over `first_tokens`.
    pub ttft_seconds: f64,
    pub gaps: u64,
    /// Summed over `gaps`.
    pub gap_seconds: f64,
    pub finished: u64,
    /// These three are summed over `finished`.
    pub queue_seconds: f64,
    pub prefill_seconds: f64,
    pub decode_seconds: f64,
}
