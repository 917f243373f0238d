//! Remembers hashes of the prefixes sent to one engine, to expect its cache hits and to count a prefix
//! that several running requests share only once.
//!
//! A block's depth is the tokens that the engine would evict only after it. The cache holds what is no deeper than
//! its size. Deeper blocks are remembered too, since a hit on one shows that the cache is larger than we thought.

use weir_types::PromptShape;

use crate::blend;
use crate::hits::Hits;
use crate::idle::Idle;

/// Hashes with a fixed seed, so that a run can be repeated.
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// Beyond this many blocks that nobody holds, the older half is forgotten.
const BLOCKS_KEPT: usize = 100_000;
/// Until the KV cache's size is known.
const PRIOR_CAPACITY_TOKENS: f64 = 1e6;
/// Blocks are remembered down to this many times the cache's size.
const REMEMBERED_FACTOR: f64 = 4.0;
/// The KV cache's size is an estimate, so a miss deeper than this share of it is put down to that.
const SURE_KV_SHARE: f64 = 0.7;
/// Likewise for a hit that is less than this much deeper.
const LEAST_OFFLOADING_FACTOR: f64 = 1.15;
const DEEP_HITS_TO_GROW: u32 = 3;
const NEVER_READ: f64 = f64::NEG_INFINITY;

#[derive(Debug, Default)]
pub struct Prefixes {
    blocks: Map<u64, Block>,
    idle: Idle,
    forgotten_before: f64,
    pruned_at: f64,
    held_tokens: u64,
    held_blocks: usize,
    /// As hits and misses show it. It is above the KV cache's size where the engine offloads to other memory.
    capacity_tokens: Option<f64>,
    mean_hit_depth: Option<f64>,
    /// Since the last miss, those beyond that size.
    deep_hits: u32,
    miss_rate: f64,
    timed: u8,
    engine_reports_hits: bool,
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
pub struct Found {
    pub held_tokens: f64,
    pub cached_tokens: f64,
    pub remembered_tokens: f64,
    /// Of the middle of what is remembered and not in use.
    depth: f64,
}

impl Found {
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
        match self.capacity_tokens.zip(kv_tokens) {
            Some((tokens, kv)) if tokens < LEAST_OFFLOADING_FACTOR * kv => {
                Some(tokens.clamp(SURE_KV_SHARE * kv, kv))
            }
            _ => self.capacity_tokens.or(kv_tokens),
        }
    }

    pub fn find(&self, prompt: &PromptShape, prompt_tokens: f64, kv_tokens: Option<f64>) -> Found {
        // Hashes are chained, so the blocks that pass a test are the first ones.
        let count_since = |oldest: f64| {
            let passes = |block: &Block| block.holders > 0 || block.released_at >= oldest;
            prompt.marks.partition_point(|mark| self.blocks.get(&mark.hash).is_some_and(passes))
        };
        let remembered = count_since(self.forgotten_before);
        if remembered == 0 {
            return Found::default();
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
        Found { held_tokens, cached_tokens, remembered_tokens, depth }
    }

    /// Returns the tokens that the prompt's marks cover.
    pub fn hold(&mut self, prompt: &PromptShape, prompt_tokens: f64) -> f64 {
        let mut covered = 0.0;
        for (hash, tokens) in prompt.blocks(prompt_tokens) {
            covered += f64::from(tokens);
            let block =
                self.blocks.entry(hash).or_insert(Block { tokens, holders: 0, released_at: NEVER_READ });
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
        for mark in prompt.marks.iter().rev() {
            let Some(block) = self.blocks.get_mut(&mark.hash).filter(|block| block.holders > 0) else {
                continue;
            };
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
                (None, 0) if block.released_at == NEVER_READ => drop(self.blocks.remove(&mark.hash)),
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
        // A new table, since one with holes is slower to search.
        let mut kept = Map::with_capacity_and_hasher(self.blocks.len(), Default::default());
        kept.extend(self.blocks.drain().filter(|(_, block)| block.holders > 0 || block.released_at > oldest));
        self.blocks = kept;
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
    pub fn is_sure_hit(&self, found: &Found, kv_tokens: Option<f64>) -> bool {
        match kv_tokens {
            Some(tokens) => found.depth < SURE_KV_SHARE * tokens && self.hits.are_as_expected(),
            None => self.hits.show_no_eviction(),
        }
    }

    /// `scale` is the engine's count of the prompt over ours.
    pub fn handle_reported(&mut self, found: &Found, scale: f64, cached_tokens: f64, kv_tokens: Option<f64>) {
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

    /// The time to a first token was nearer to one of [`Found::miss_and_hit`].
    pub fn handle_timed(&mut self, found: &Found, was_hit: bool, kv_tokens: Option<f64>) {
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

    /// Returns whether the cache's size explains the result. A miss where others hit says nothing of it.
    fn learn_capacity(&mut self, found: &Found, was_hit: bool, kv_tokens: Option<f64>) -> bool {
        let (depth, capacity) = (found.depth, self.capacity(kv_tokens));
        let is_deep =
            kv_tokens.map(|it| SURE_KV_SHARE * it).or(self.mean_hit_depth).is_some_and(|usual| depth > usual);
        if was_hit {
            blend(self.mean_hit_depth.get_or_insert(depth), depth, 0.1);
        }
        let is_within = capacity.is_none_or(|capacity| depth <= capacity);
        if was_hit == is_within {
            // Once nothing is sent that would be deeper, no hit could show that it was taken for too small.
            if let Some((learned, kv_tokens)) =
                self.capacity_tokens.as_mut().zip(kv_tokens).filter(|it| *it.0 < it.1)
            {
                blend(learned, kv_tokens, 0.05);
            }
            self.deep_hits *= u32::from(was_hit);
            return found.is_mostly_evicted();
        }
        // A cache that is taken for too large thrashes, so one hit is not enough.
        self.deep_hits = if was_hit { self.deep_hits.saturating_add(1) } else { 0 };
        let is_news = self.deep_hits >= DEEP_HITS_TO_GROW || !was_hit && is_deep && self.miss_rate < 0.5;
        if is_news {
            let before = capacity.unwrap_or(depth);
            (self.capacity_tokens, self.deep_hits) = (Some(before.midpoint(depth.min(2.0 * before))), 0);
        }
        is_news || found.is_mostly_evicted()
    }

    pub(crate) fn forget(&mut self) {
        (self.forgotten_before, self.hits) = (self.idle.clock + 1.0, Hits::default());
        (self.miss_rate, self.timed, self.capacity_tokens, self.mean_hit_depth) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KV_TOKENS: Option<f64> = Some(100_000.0);

    fn after(results: impl Iterator<Item = (f64, bool)>) -> f64 {
        let mut prefixes = Prefixes::default();
        for (depth, was_hit) in results {
            let found = Found { remembered_tokens: 10_000.0, depth, ..Found::default() };
            prefixes.handle_timed(&found, was_hit, KV_TOKENS);
        }
        prefixes.capacity(KV_TOKENS).unwrap()
    }

    #[test]
    fn only_many_hits_well_beyond_the_kv_cache_make_the_cache_much_larger() {
        let hits = |depth: f64, count: usize| after(std::iter::repeat_n((depth, true), count));
        assert_eq!(hits(110_000.0, 100), 100_000.0);
        assert!(hits(400_000.0, 5) <= 150_000.0);
        assert!(hits(400_000.0, 30) > 380_000.0);
    }

    #[test]
    fn a_stray_miss_is_soon_forgotten() {
        let results =
            |hits| [(75_000.0, false)].into_iter().chain(std::iter::repeat_n((50_000.0, true), hits));
        assert!(after(results(0)) < 90_000.0 && after(results(50)) > 98_000.0);
    }
}
