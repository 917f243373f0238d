//! Remembers hashes of the prefixes sent to one engine, to expect its cache hits and to count a prefix
//! that several running requests share only once.
//!
//! A block's depth is the tokens that the engine would evict only after it. The cache holds what is no deeper than
//! its size. Deeper blocks are remembered too, since a hit on one shows that the cache is larger than we thought.

use foldhash::fast::FixedState;
use indexmap::IndexMap;
use weir_types::PromptShape;

use crate::blend;
use crate::cache_size::{CacheSize, SURE_KV_SHARE};
use crate::hits::Hits;
use crate::idle::Idle;

/// Beyond this many blocks that nobody holds, the older half is forgotten.
const BLOCKS_KEPT: usize = 100_000;
/// Until the KV cache's size is known.
const PRIOR_CAPACITY_TOKENS: f64 = 1e6;
/// Blocks are remembered down to this many times the cache's size.
const REMEMBERED_FACTOR: f64 = 4.0;
const NEVER_READ: f64 = f64::NEG_INFINITY;

#[derive(Debug, Default)]
pub struct Prefixes {
    /// In the order in which they were first sent, so a prompt's next block is often found beside its last.
    blocks: IndexMap<u64, Block, FixedState>,
    idle: Idle,
    forgotten_before: f64,
    pruned_at: f64,
    held_tokens: u64,
    held_blocks: usize,
    size: CacheSize,
    has_hit: bool,
    miss_rate: f64,
    timed: u8,
    engine_reports_hits: bool,
    /// The engine says that it keeps prompts in other memory too.
    pub offloads: bool,
    pub hits: Hits,
    pub expected_tokens: u64,
    pub missed_tokens: u64,
}

/// The stretch of prompt that ends at a mark.
#[derive(Debug)]
struct Block {
    tokens: u32,
    holders: u32,
    /// On the clock; `NEVER_READ` until an engine has read it.
    released_at: f64,
}

/// How much of a prompt's start is in use, how much should be cached, and how much has been sent before at all.
#[derive(Debug, Clone, Copy, Default)]
pub struct PrefixMatch {
    pub held_tokens: f64,
    pub cached_tokens: f64,
    pub remembered_tokens: f64,
    /// Of the middle of what is remembered and not in use.
    depth: f64,
}

impl PrefixMatch {
    /// The cached tokens of a miss and of a hit, for the larger of the two parts that are in doubt.
    pub fn miss_and_hit(&self) -> [f64; 2] {
        match self.is_mostly_evicted() {
            true => [self.cached_tokens, self.remembered_tokens],
            false => [0.0, self.cached_tokens],
        }
    }

    pub fn is_mostly_evicted(&self) -> bool {
        self.remembered_tokens - self.cached_tokens > self.cached_tokens - self.held_tokens
    }
}

impl Prefixes {
    /// `kv_tokens`, here and below, is the size of the KV cache if that is known.
    pub fn capacity(&self, kv_tokens: Option<f64>) -> Option<f64> {
        self.size.tokens(kv_tokens)
    }

    /// What may be kept for sessions. Offloading adds an unknown amount, which shows only once it has been filled.
    pub fn room(&self, kv_tokens: Option<f64>) -> Option<f64> {
        Some(
            self.capacity(kv_tokens)?
                * if self.offloads && !self.size.is_confirmed { REMEMBERED_FACTOR } else { 1.0 },
        )
    }

    pub fn find(&self, prompt: &PromptShape, prompt_tokens: f64, kv_tokens: Option<f64>) -> PrefixMatch {
        // Hashes are chained, so the blocks that pass a test are the first ones.
        let count_since = |oldest: f64| {
            let passes = |block: &Block| block.holders > 0 || block.released_at >= oldest;
            prompt.marks.partition_point(|mark| self.blocks.get(&mark.hash).is_some_and(passes))
        };
        let remembered = count_since(self.forgotten_before);
        if remembered == 0 {
            return PrefixMatch::default();
        }
        let free_tokens = self.capacity(kv_tokens).unwrap_or(PRIOR_CAPACITY_TOKENS) - self.held_tokens();
        let cached = count_since(self.idle.time_at(free_tokens).max(self.forgotten_before));
        let held = count_since(f64::INFINITY);
        let middle = self.blocks.get(&prompt.marks[(held + remembered - 1) / 2].hash);
        let [held_tokens, cached_tokens, remembered_tokens] = [held, cached, remembered].map(|count| {
            prompt.marks[..count].last().map_or(0.0, |mark| prompt.tokens_up_to(mark, prompt_tokens))
        });
        let depth =
            middle.filter(|it| it.holders == 0).map_or(self.held_tokens(), |it| self.depth(it.released_at));
        PrefixMatch { held_tokens, cached_tokens, remembered_tokens, depth }
    }

    /// Returns the tokens that the prompt's marks cover.
    pub fn hold(&mut self, prompt: &PromptShape, prompt_tokens: f64) -> f64 {
        let (mut covered, mut next) = (0.0, 0);
        for (hash, tokens) in prompt.blocks(prompt_tokens) {
            covered += f64::from(tokens);
            let new = Block { tokens, holders: 0, released_at: NEVER_READ };
            let index = self.index_of(hash, next).unwrap_or_else(|| self.blocks.insert_full(hash, new).0);
            let block = &mut self.blocks[index];
            next = index + 1;
            if block.holders == 0 {
                if block.released_at != NEVER_READ {
                    self.idle.change(block.released_at, -f64::from(block.tokens));
                }
                // The estimate of a prompt's tokens gets better.
                block.tokens = tokens;
                self.held_tokens += u64::from(tokens);
                self.held_blocks += 1;
            }
            block.holders += 1;
        }
        covered
    }

    /// `other_tokens` are those past its marks, or `None` if the engine did not read it. That leaves the cache as it was.
    pub fn release(&mut self, prompt: &PromptShape, other_tokens: Option<f64>, kv_tokens: Option<f64>) {
        let from = self.idle.clock;
        self.idle.clock += other_tokens.unwrap_or(0.0).max(0.0);
        // The engine evicts a prompt's tail first.
        let mut next = 0;
        for mark in prompt.marks.iter().rev() {
            let Some(index) = self.index_of(mark.hash, next).filter(|it| self.blocks[*it].holders > 0) else {
                continue;
            };
            let block = &mut self.blocks[index];
            next = index.saturating_sub(1);
            block.holders -= 1;
            if block.holders == 0 {
                self.held_tokens -= u64::from(block.tokens);
                self.held_blocks -= 1;
            }
            match (other_tokens, block.holders) {
                (Some(_), holders) => {
                    self.idle.clock += if holders == 0 { f64::from(block.tokens.max(1)) } else { 0.0 };
                    block.released_at = self.idle.clock;
                }
                (None, 0) if block.released_at == NEVER_READ => drop(self.blocks.swap_remove_index(index)),
                (None, 0) => self.idle.change(block.released_at, block.tokens.into()),
                (None, _) => {}
            }
        }
        self.idle.push(from);
        // Without the deepest blocks, the table fits a processor's cache.
        let horizon = self.capacity(kv_tokens).map_or(PRIOR_CAPACITY_TOKENS, |it| REMEMBERED_FACTOR * it);
        if self.blocks.len() > self.held_blocks + BLOCKS_KEPT {
            self.prune(self.idle.depth(NEVER_READ) / 2.0);
        } else if self.idle.clock - self.pruned_at > horizon.max(self.held_tokens()) {
            self.prune(horizon);
        }
    }

    fn prune(&mut self, depth: f64) {
        let oldest = self.idle.time_at(depth);
        self.idle.forget_before(oldest);
        self.pruned_at = self.idle.clock;
        self.blocks.retain(|_, block| block.holders > 0 || block.released_at > oldest);
    }

    fn index_of(&self, hash: u64, guess: usize) -> Option<usize> {
        match self.blocks.get_index(guess) {
            Some((found, _)) if *found == hash => Some(guess),
            _ => self.blocks.get_index_of(&hash),
        }
    }

    /// Where the next prompt that is released will stand in the order of eviction.
    pub fn position(&self) -> f64 {
        self.idle.clock
    }

    /// The tokens that the engine would keep rather than those at this position.
    pub fn depth(&self, position: f64) -> f64 {
        self.held_tokens() + self.idle.depth(position)
    }

    pub fn held_tokens(&self) -> f64 {
        self.held_tokens as f64
    }

    /// The share of expected hits that come true. It is near 0 for an engine with no prefix cache.
    pub fn hit_rate(&self) -> f64 {
        if !self.engine_reports_hits && self.hits.are_as_expected() { 1.0 } else { 1.0 - self.miss_rate }
    }

    /// Whether no timing could make us doubt that this is cached.
    pub fn is_sure_hit(&self, found: &PrefixMatch, kv_tokens: Option<f64>) -> bool {
        match kv_tokens {
            Some(tokens) => found.depth < SURE_KV_SHARE * tokens && self.hits.are_as_expected(),
            None => self.hits.show_no_eviction(),
        }
    }

    /// `scale` is the engine's count of the prompt over ours.
    pub fn handle_reported(
        &mut self,
        found: &PrefixMatch,
        scale: f64,
        cached_tokens: f64,
        kv_tokens: Option<f64>,
    ) {
        self.engine_reports_hits = true;
        let ([miss, hit], expected_tokens) = (found.miss_and_hit(), scale * found.cached_tokens);
        let is_explained =
            hit > 0.0 && self.learn_capacity(found, cached_tokens > scale * miss.midpoint(hit), kv_tokens);
        if expected_tokens > 0.0 {
            // Engines cache whole blocks, and our tokens are estimates.
            let slack = (0.05 * expected_tokens).max(128.0);
            let missed =
                Some(expected_tokens - cached_tokens).filter(|missed| *missed > slack).unwrap_or(0.0);
            self.expected_tokens += expected_tokens as u64;
            self.missed_tokens += missed as u64;
            if !is_explained {
                blend(&mut self.miss_rate, missed / expected_tokens, (expected_tokens / 20_000.0).min(0.1));
            }
        }
    }

    /// The time to a first token was nearer to one of [`PrefixMatch::miss_and_hit`].
    pub fn handle_timed(&mut self, found: &PrefixMatch, was_hit: bool, kv_tokens: Option<f64>) {
        if !(self.engine_reports_hits || self.learn_capacity(found, was_hit, kv_tokens)) {
            // An engine with no cache shows with the first few.
            self.timed = self.timed.saturating_add(1);
            blend(
                &mut self.miss_rate,
                f64::from(u8::from(!was_hit)),
                (1.0 / (2.0 + f64::from(self.timed))).max(0.1),
            );
        }
    }

    /// Returns whether the cache's size explains the result.
    fn learn_capacity(&mut self, found: &PrefixMatch, was_hit: bool, kv_tokens: Option<f64>) -> bool {
        self.size.learn(found.depth, was_hit, kv_tokens);
        self.has_hit |= was_hit;
        let is_beyond = self.capacity(kv_tokens).is_some_and(|tokens| found.depth >= tokens);
        // An engine that has had no hit and states no size may have no cache at all.
        (self.has_hit || kv_tokens.is_some()) && (found.is_mostly_evicted() || !was_hit && is_beyond)
    }

    pub(crate) fn forget(&mut self) {
        (self.forgotten_before, self.hits) = (self.idle.clock + 1.0, Hits::default());
        (self.miss_rate, self.timed, self.size, self.has_hit) = Default::default();
    }
}
