//! Counts and hashes a prompt's text, a block at a time.

use twox_hash::XxHash3_64;
use weir_types::{PrefixMark, PromptShape};

use crate::json::Read;

const MIN_BLOCK_BYTES: usize = 512;
/// Blocks grow with the offset, so a match is found to within 1% and a huge prompt has few marks.
const BLOCKS_PER_OFFSET: usize = 128;
const ATTACHMENT_OFFSET_BYTES: usize = 64;
/// Of a message's text past the last mark, this much of the end tells it from another of the same length.
const ENDING_BYTES: usize = 256;
const MOST_MESSAGE_ENDS: usize = 128;

pub(super) struct Shaper {
    shape: PromptShape,
    /// Covers the blocks before this one, and whatever was mixed in since. `None` if no marks are wanted.
    hash: Option<u64>,
    block: Vec<u8>,
    block_bytes: usize,
    /// Spaces that were added to move the offset, and are no text.
    padding_bytes: u32,
}

/// A shaper at the end of a message, without the text of its last block.
pub(super) struct SavedShaper {
    shaper: Shaper,
    text_bytes: usize,
}

impl Shaper {
    pub fn new(wants_marks: bool) -> Self {
        Self {
            shape: PromptShape::default(),
            hash: wants_marks.then_some(0),
            block: Vec::with_capacity(MIN_BLOCK_BYTES),
            block_bytes: MIN_BLOCK_BYTES,
            padding_bytes: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        if bytes.len() < self.block_bytes - self.block.len() {
            self.block.extend_from_slice(bytes);
        } else {
            self.push_across_blocks(bytes);
        }
    }

    /// Makes every later mark depend on `bytes` and their place, without counting them.
    pub fn mix(&mut self, bytes: &[u8]) {
        self.hash = self.hash.map(|hash| chain(hash ^ self.block.len() as u64, bytes));
    }

    pub fn begin_message(&mut self) {
        self.shape.messages = self.shape.messages.saturating_add(1);
        self.shape.last_message_offset = self.shape.length.saturating_add(self.block.len() as u32);
        self.mix(b"");
    }

    pub fn end_message(&mut self) {
        let (Some(hash), ends) = (self.hash, &mut self.shape.message_ends) else { return };
        if ends.len() == MOST_MESSAGE_ENDS {
            ends.drain(2..MOST_MESSAGE_ENDS / 2);
        }
        let ending = &self.block[self.block.len().saturating_sub(ENDING_BYTES)..];
        ends.push(chain(hash ^ self.block.len() as u64, ending));
    }

    pub fn attachment(&mut self, bytes: &[u8]) {
        self.shape.attachments = self.shape.attachments.saturating_add(1);
        self.mix(bytes);
        self.pad(&[b' '; ATTACHMENT_OFFSET_BYTES]);
    }

    /// Moves the offset as far as a token of prose would.
    pub fn token_id(&mut self, digits: &[u8]) {
        self.shape.token_ids = self.shape.token_ids.saturating_add(1);
        self.mix(digits);
        self.pad(b"    ");
    }

    /// Of all that it has been given.
    pub fn digest(&self) -> (Option<u64>, u32, u32, &[u8]) {
        (self.hash, self.shape.length, self.shape.messages, &self.block)
    }

    /// `None` unless the last message holds all the text that would be left out.
    pub fn progress(&self) -> Option<SavedShaper> {
        (self.shape.last_message_offset <= self.shape.length)
            .then(|| SavedShaper { shaper: self.with_block(Vec::new()), text_bytes: self.block.len() })
    }

    pub fn resume(&mut self, progress: &SavedShaper, last_message: impl FnOnce(&mut Self) -> Read) -> Read {
        let mut text = Self { block_bytes: usize::MAX, ..Self::new(false) };
        last_message(&mut text)?;
        text.block.drain(..text.block.len().saturating_sub(progress.text_bytes));
        *self = progress.shaper.with_block(text.block);
        Ok(())
    }

    fn with_block(&self, block: Vec<u8>) -> Self {
        Self { shape: self.shape.clone(), block, ..*self }
    }

    pub fn finish(mut self) -> PromptShape {
        count(&mut self.shape, &self.block);
        self.shape.word_bytes = self.shape.word_bytes.saturating_sub(self.padding_bytes);
        self.shape
    }

    fn pad(&mut self, spaces: &[u8]) {
        self.padding_bytes = self.padding_bytes.saturating_add(spaces.len() as u32);
        self.push(spaces);
    }

    fn push_across_blocks(&mut self, mut bytes: &[u8]) {
        while let Some((filling, rest)) = bytes.split_at_checked(self.block_bytes - self.block.len()) {
            let block = if self.block.is_empty() {
                filling
            } else {
                self.block.extend_from_slice(filling);
                &self.block
            };
            count(&mut self.shape, block);
            if let Some(hash) = &mut self.hash {
                *hash = chain(*hash, block);
                self.shape.marks.push(PrefixMark { hash: *hash, offset: self.shape.length });
            }
            self.block.clear();
            self.block_bytes = MIN_BLOCK_BYTES.max(self.shape.length as usize / BLOCKS_PER_OFFSET);
            bytes = rest;
        }
        self.block.extend_from_slice(bytes);
    }
}

/// In two steps, since a seed costs as much as a short block does.
pub(super) fn chain(before: u64, bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(before, &XxHash3_64::oneshot(bytes).to_le_bytes())
}

fn count(shape: &mut PromptShape, text: &[u8]) {
    // Sums of at most 255 fit a byte, which lets the compiler take a whole vector of text at once.
    for run in text.chunks(224) {
        let (words, wide) = run.iter().fold((0_u8, 0_u8), |(words, wide), &byte| {
            let is_word = ((byte | 0x20).wrapping_sub(b'a') < 26) | (byte == b' ');
            (words.wrapping_add(u8::from(is_word)), wide.wrapping_add(byte >> 7))
        });
        let (words, wide, all) = (u32::from(words), u32::from(wide), run.len() as u32);
        shape.word_bytes = shape.word_bytes.saturating_add(words);
        shape.wide_bytes = shape.wide_bytes.saturating_add(wide);
        shape.symbol_bytes = shape.symbol_bytes.saturating_add(all - words - wide);
        shape.length = shape.length.saturating_add(all);
    }
}
