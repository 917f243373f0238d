//! The KV cache: what sequences hold, and what lingers for a later prompt to reuse.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use crate::{PrefixCache, Profile};

struct Block {
    tokens: u32,
    holders: u32,
    /// Which release left it idle. An entry in the idle list from an earlier one is stale.
    release: u64,
}

enum Idle {
    Block {
        id: u64,
        release: u64,
    },
    /// Nobody will ask for these again, but as in vLLM they push older blocks out.
    Private {
        tokens: u64,
    },
}

#[derive(Default)]
pub(super) struct Kv {
    capacity_tokens: u64,
    offloaded_tokens: u64,
    held_tokens: u64,
    idle_tokens: u64,
    blocks: HashMap<u64, Block>,
    /// Least recently used first.
    idle: VecDeque<Idle>,
    releases: u64,
    /// The idle list's length after it was last swept of stale entries.
    swept_length: usize,
}

impl Kv {
    pub fn new(profile: &Profile) -> Self {
        let offloaded_tokens = match profile.prefix_cache {
            PrefixCache::Blocks { offloaded_tokens } => offloaded_tokens.into(),
            PrefixCache::Off | PrefixCache::Slots => 0,
        };
        Self { capacity_tokens: profile.kv_tokens.into(), offloaded_tokens, ..Self::default() }
    }

    pub fn held_tokens(&self) -> u64 {
        self.held_tokens
    }

    #[inline]
    pub fn free_tokens(&self) -> u64 {
        self.capacity_tokens.saturating_sub(self.held_tokens)
    }

    /// How many of the leading blocks are cached, and the tokens in those of them that nobody holds.
    pub fn find(&self, ids: &[u64], block_tokens: u32) -> (usize, u64) {
        let hits =
            ids.iter().map_while(|id| self.blocks.get(id).filter(|block| block.tokens == block_tokens));
        hits.fold((0, 0), |(count, idle_tokens), block| {
            (count + 1, idle_tokens + if block.holders == 0 { u64::from(block.tokens) } else { 0 })
        })
    }

    /// Takes a hold on a block, which is new or cached.
    pub fn hold(&mut self, id: u64, tokens: u32) {
        let (block, cached) = match self.blocks.entry(id) {
            Entry::Occupied(entry) => (entry.into_mut(), true),
            Entry::Vacant(entry) => (entry.insert(Block { tokens, holders: 0, release: 0 }), false),
        };
        if block.holders == 0 {
            self.held_tokens += u64::from(block.tokens);
            self.idle_tokens -= if cached { u64::from(block.tokens) } else { 0 };
        }
        block.holders += 1;
    }

    /// Turns tokens that a sequence has computed into a block that others can share.
    pub fn publish(&mut self, id: u64, tokens: u32) {
        self.held_tokens -= u64::from(tokens);
        self.hold(id, tokens);
    }

    /// Takes room for a sequence's own tokens, and evicts what lingered there.
    #[inline]
    pub fn grow(&mut self, tokens: u32) {
        self.held_tokens += u64::from(tokens);
        if self.excess_tokens() > 0 {
            self.evict();
        }
    }

    #[inline]
    fn excess_tokens(&self) -> u64 {
        self.idle_tokens.saturating_sub(self.free_tokens() + self.offloaded_tokens)
    }

    fn evict(&mut self) {
        while let excess @ 1.. = self.excess_tokens() {
            match self.idle.front_mut() {
                Some(Idle::Private { tokens }) if *tokens > excess => {
                    *tokens -= excess;
                    self.idle_tokens -= excess;
                    return;
                }
                Some(Idle::Private { tokens }) => self.idle_tokens -= *tokens,
                Some(&mut Idle::Block { id, release }) => {
                    if let Entry::Occupied(entry) = self.blocks.entry(id)
                        && entry.get().is_idle_since(release)
                    {
                        self.idle_tokens -= u64::from(entry.remove().tokens);
                    }
                }
                None => break,
            }
            self.idle.pop_front();
        }
    }

    /// Lets go of a sequence, tail first, so that the start of a prompt is the last to be evicted.
    pub fn release(&mut self, ids: &[u64], private_tokens: u32) {
        let tokens = u64::from(private_tokens);
        self.releases += 1;
        self.held_tokens -= tokens;
        self.idle_tokens += tokens;
        self.idle.push_back(Idle::Private { tokens });
        for &id in ids.iter().rev() {
            let Some(block) = self.blocks.get_mut(&id) else { continue };
            block.holders -= 1;
            if block.holders == 0 {
                block.release = self.releases;
                self.held_tokens -= u64::from(block.tokens);
                self.idle_tokens += u64::from(block.tokens);
                self.idle.push_back(Idle::Block { id, release: self.releases });
            }
        }
        if self.idle.len() > 2 * self.swept_length + 1024 {
            self.idle.retain(|entry| match entry {
                Idle::Block { id, release } => self.blocks.get(id).is_some_and(|b| b.is_idle_since(*release)),
                Idle::Private { tokens } => *tokens > 0,
            });
            self.swept_length = self.idle.len();
        }
    }
}

impl Block {
    fn is_idle_since(&self, release: u64) -> bool {
        self.holders == 0 && self.release == release
    }
}
