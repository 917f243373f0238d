//! Output length, learned for each tenant and model. Reserving `max_tokens` would waste the engine.

use std::hash::BuildHasher;

use weir_model::blend;

use crate::{Arrival, Map};

/// Engines refuse more, and a request that they refuse must not be booked as an enormous one.
pub(crate) const MOST_CHOICES: u32 = 128;
const HISTORIES_KEPT: usize = 50_000;
const SAMPLES_REMEMBERED: f64 = 32.0;
/// A limit above this says nothing of the answer's length.
const LONGEST_TELLING_LIMIT: u32 = 8192;

#[derive(Debug, Default)]
pub(crate) struct OutputEstimator {
    histories: Map<u64, OutputHistory>,
}

/// How one kind of request tends to end.
#[derive(Debug, Clone, Copy)]
struct OutputHistory {
    samples: f64,
    share_at_limit: f64,
    mean_tokens_otherwise: f64,
}

const PRIOR: OutputHistory =
    OutputHistory { samples: 0.5, share_at_limit: 0.5, mean_tokens_otherwise: 256.0 };

impl OutputEstimator {
    pub fn estimate(&self, request: &Arrival) -> u32 {
        if !request.route.generates() {
            return 0;
        }
        let history = keys(request).iter().find_map(|key| self.histories.get(key)).unwrap_or(&PRIOR);
        let tokens = match request.max_tokens {
            Some(limit) => {
                let at_limit = f64::from(limit.min(LONGEST_TELLING_LIMIT));
                let mut tokens = history.mean_tokens_otherwise.min(limit.into());
                blend(&mut tokens, at_limit, history.share_at_limit);
                tokens
            }
            None => history.mean_tokens_otherwise,
        };
        (tokens.round() as u32).max(1).saturating_mul(request.choices.clamp(1, MOST_CHOICES))
    }

    /// From an answer that was whole.
    pub fn learn(&mut self, request: &Arrival, output_tokens: u32) {
        if self.histories.len() >= HISTORIES_KEPT {
            self.histories.clear();
        }
        let tokens = output_tokens / request.choices.max(1);
        let at_limit = request.max_tokens.is_some_and(|limit| tokens >= limit);
        let [tenants, everyones] = keys(request);
        let shared = self.histories.entry(everyones).or_insert(PRIOR);
        let start = OutputHistory { samples: PRIOR.samples, ..*shared };
        shared.learn(tokens, at_limit);
        self.histories.entry(tenants).or_insert(start).learn(tokens, at_limit);
    }
}

impl OutputHistory {
    fn learn(&mut self, tokens: u32, at_limit: bool) {
        self.samples = (self.samples + 1.0).min(SAMPLES_REMEMBERED);
        blend(&mut self.share_at_limit, f64::from(u8::from(at_limit)), self.samples.recip());
        if !at_limit {
            blend(&mut self.mean_tokens_otherwise, tokens.into(), self.samples.recip());
        }
    }
}

/// The tenant's own history, then everyone's. One tenant's features differ in their `max_tokens`.
fn keys(request: &Arrival) -> [u64; 2] {
    let limit_size = request.max_tokens.map(|limit| limit.max(1).ilog2() / 2);
    let hasher = foldhash::quality::FixedState::default();
    let everyones = hasher.hash_one((&request.model, limit_size));
    [hasher.hash_one((everyones, &request.tenant)), everyones]
}
