//! One request, as sizes.

use std::collections::HashMap;
use std::sync::Arc;

use weir_types::Moment;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Job {
    pub arrival: Moment,
    pub prompt_tokens: u32,
    /// 0 for a request without decode, such as an embedding.
    pub output_tokens: u32,
    pub prefix: Prefix,
    /// Leading tokens that the engine has cached from before the run began.
    pub precached_tokens: u32,
}

/// The start of a prompt, in blocks. Prompts that have the same id at a place are the same up to that block's end.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Prefix {
    pub block_tokens: u32,
    pub blocks: Arc<[u64]>,
}

impl Prefix {
    /// Whether it only stands for a cached length, as those of [`CommonPrefix`] do.
    pub fn is_common(&self) -> bool {
        self.blocks.first() == Some(&CommonPrefix::FIRST_BLOCK)
    }
}

/// A record says how much of a prompt was cached, but not what it shared that with. So all share one long prefix.
pub struct CommonPrefix {
    block_tokens: u32,
    by_length: HashMap<u32, Arc<[u64]>>,
}

impl CommonPrefix {
    const FIRST_BLOCK: u64 = 1 << 62;
    const FEWEST_BLOCKS: u32 = 32;
    const MOST_BLOCKS: u32 = 512;
    const USUAL_BLOCK_TOKENS: u32 = 16;

    pub fn new(longest_tokens: u32) -> Self {
        let fine = (longest_tokens / Self::FEWEST_BLOCKS).clamp(1, Self::USUAL_BLOCK_TOKENS);
        Self { block_tokens: fine.max(longest_tokens / Self::MOST_BLOCKS), by_length: HashMap::new() }
    }

    pub fn of(&mut self, cached_tokens: u32) -> Prefix {
        let count = (cached_tokens.saturating_add(self.block_tokens / 2) / self.block_tokens)
            .min(2 * Self::MOST_BLOCKS);
        if count == 0 {
            return Prefix::default();
        }
        let blocks = self
            .by_length
            .entry(count)
            .or_insert_with(|| (Self::FIRST_BLOCK..).take(count as usize).collect());
        Prefix { block_tokens: self.block_tokens, blocks: Arc::clone(blocks) }
    }
}

impl Job {
    /// A job at the start of time that shares its prompt with no other.
    pub fn new(prompt_tokens: u32, output_tokens: u32) -> Self {
        Self { prompt_tokens, output_tokens, ..Self::default() }
    }

    pub fn tokens(&self) -> u64 {
        u64::from(self.prompt_tokens) + u64::from(self.output_tokens)
    }

    /// The blocks that lie wholly within the prompt. Only those can be shared.
    pub fn whole_blocks(&self) -> &[u64] {
        let whole = self.prompt_tokens.checked_div(self.prefix.block_tokens).unwrap_or(0) as usize;
        self.prefix.blocks.get(..whole).unwrap_or(&self.prefix.blocks)
    }

    /// Multiplies the lengths. Blocks scale with the prompt, so about the same share of it is reused.
    pub fn scale(&mut self, prompt_factor: f64, output_factor: f64) {
        let times =
            |tokens: u32, factor: f64| ((f64::from(tokens) * factor).round() as u32).max(tokens.min(1));
        self.prompt_tokens = times(self.prompt_tokens, prompt_factor);
        self.prefix.block_tokens = times(self.prefix.block_tokens, prompt_factor);
        self.output_tokens = times(self.output_tokens, output_factor);
    }

    /// Cuts the job to a context. The prompt gives way first, but keeps up to half of the room.
    pub fn fit(&mut self, context_tokens: u32) {
        let context_tokens = context_tokens.max(2);
        let prompt_room = context_tokens.saturating_sub(self.output_tokens).max(context_tokens / 2);
        self.prompt_tokens = self.prompt_tokens.min(prompt_room);
        self.output_tokens = self.output_tokens.min(context_tokens - self.prompt_tokens);
    }
}
