//! One request inside the engine.

use weir_model::Work;
use weir_types::Moment;

use super::kv::Kv;
use super::output::{Stats, Truth};
use crate::Job;

pub(super) struct Sequence {
    pub id: u64,
    pub truth: Truth,
    /// Tokens that the step in progress computes for it.
    pub scheduled_tokens: u32,
    /// Tokens that have room in the KV cache, the scheduled ones included.
    pub held_tokens: u32,
    /// Leading blocks of the prefix that it holds in common with others.
    shared_blocks: usize,
    shareable_blocks: usize,
    pub job: Job,
}

impl Sequence {
    pub fn new(now: Moment, id: u64, job: Job, shares_blocks: bool) -> Self {
        let truth = Truth { submitted: now, prompt_tokens: job.prompt_tokens, ..Truth::default() };
        let shareable_blocks = if shares_blocks { job.whole_blocks().len() } else { 0 };
        Self { id, truth, scheduled_tokens: 0, held_tokens: 0, shared_blocks: 0, shareable_blocks, job }
    }

    /// What it must compute before its next token. After a preemption, that includes its own output.
    #[inline]
    pub fn missing_tokens(&self) -> u32 {
        self.job.prompt_tokens + self.truth.output_tokens - self.held_tokens
    }

    /// Its part of the coming step. Its last token there costs what an output token does, even within a prompt.
    #[inline]
    pub fn scheduled_work(&self) -> Work {
        let (new, held) = (f64::from(self.scheduled_tokens), f64::from(self.held_tokens));
        // One token alone only reads its context.
        let pairs = if self.scheduled_tokens > 1 { Work::prefill(new, held).pairs } else { 0.0 };
        Work { output_tokens: 1.0, held_tokens: held, prompt_tokens: new - 1.0, pairs, ..Work::default() }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.truth.first_token.is_some() && self.truth.output_tokens >= self.job.output_tokens
    }

    /// Takes hold of its cached prefix, if the rest of it fits too.
    pub fn try_start(&mut self, now: Moment, kv: &mut Kv, counters: &mut Stats) -> bool {
        let block_tokens = self.job.prefix.block_tokens;
        // The last token is always computed, since the next one comes from it.
        let usable = (self.missing_tokens() - 1).checked_div(block_tokens).unwrap_or(0) as usize;
        let ids = &self.job.prefix.blocks[..self.shareable_blocks.min(usable)];
        let (hits, idle_tokens) = kv.find(ids, block_tokens);
        let cached_tokens = hits as u32 * block_tokens;
        if u64::from(self.missing_tokens() - cached_tokens) + idle_tokens > kv.free_tokens() {
            return false;
        }
        ids[..hits].iter().for_each(|&id| kv.hold(id, block_tokens));
        self.shared_blocks = hits;
        self.held_tokens = cached_tokens;
        if self.truth.first_scheduled.is_none() {
            self.truth.first_scheduled = Some(now);
            self.truth.cached_tokens = cached_tokens;
            counters.prefix_query_tokens += u64::from(self.job.prompt_tokens);
            counters.prefix_hit_tokens += u64::from(cached_tokens);
        }
        true
    }

    /// Gives it `tokens` of the coming step. As in vLLM, its blocks can be shared from this moment.
    #[inline]
    pub fn schedule(&mut self, tokens: u32, kv: &mut Kv) {
        self.scheduled_tokens = tokens;
        self.held_tokens += tokens;
        kv.grow(tokens);
        while self.shared_blocks < self.shareable_blocks
            && self.private_tokens() >= self.job.prefix.block_tokens
        {
            kv.publish(self.job.prefix.blocks[self.shared_blocks], self.job.prefix.block_tokens);
            self.shared_blocks += 1;
        }
    }

    /// Books the end of a step, and says whether it gave a token.
    #[inline]
    pub fn advance(&mut self, now: Moment, counters: &mut Stats) -> bool {
        if std::mem::take(&mut self.scheduled_tokens) == 0 || self.missing_tokens() > 0 {
            return false;
        }
        match self.truth.last_token.replace(now) {
            Some(previous) => {
                counters.gaps += 1;
                counters.gap_seconds += now.seconds_since(previous);
            }
            None => {
                self.truth.first_token = Some(now);
                counters.first_tokens += 1;
                counters.ttft_seconds += now.seconds_since(self.truth.submitted);
                counters.prompt_tokens += u64::from(self.job.prompt_tokens);
            }
        }
        let decodes = self.job.output_tokens > 0;
        self.truth.output_tokens += u32::from(decodes);
        counters.output_tokens += u64::from(decodes);
        decodes
    }

    pub fn release(&mut self, kv: &mut Kv) {
        kv.release(&self.job.prefix.blocks[..self.shared_blocks], self.private_tokens());
        (self.held_tokens, self.shared_blocks, self.scheduled_tokens) = (0, 0, 0);
    }

    fn private_tokens(&self) -> u32 {
        self.held_tokens - self.shared_blocks as u32 * self.job.prefix.block_tokens
    }
}
