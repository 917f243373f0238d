//! A cache of one prompt for each slot, with llama.cpp's way of choosing among them.

use std::sync::Arc;

use crate::Job;

/// A slot must have more than this share of a prompt to be chosen for it.
const LEAST_SIMILARITY: f64 = 0.1;

#[derive(Default)]
pub(super) struct Slots(Vec<Slot>);

#[derive(Default, Clone)]
struct Slot {
    /// The last one that ran in it.
    request: Option<u64>,
    serial: u64,
    blocks: Arc<[u64]>,
}

impl Slots {
    /// Gives the job the first of the idle slots that have most of its prompt, or else the least recently used.
    /// So a new session with a known system prompt overwrites another, even while slots are empty.
    ///
    /// Returns the tokens that need not be read.
    pub fn take(&mut self, count: u32, id: u64, job: &Job, is_running: impl Fn(u64) -> bool) -> u32 {
        self.0.resize(count as usize, Slot::default());
        let serial = self.0.iter().map(|slot| slot.serial + 1).max().unwrap_or(0);
        let cached_tokens = |slot: &Slot| {
            let same = slot.blocks.iter().zip(job.whole_blocks()).take_while(|(old, new)| old == new);
            (same.count() as u32 * job.prefix.block_tokens).min(job.prompt_tokens - 1)
        };
        let idle = self.0.iter_mut().filter(|slot| !slot.request.is_some_and(&is_running));
        let best = idle.min_by_key(|slot| match cached_tokens(slot) {
            tokens if f64::from(tokens) > LEAST_SIMILARITY * f64::from(job.prompt_tokens) => {
                -i64::from(tokens)
            }
            _ => slot.serial as i64,
        });
        let new = Slot { request: Some(id), serial, blocks: job.whole_blocks().into() };
        best.map_or(0, |slot| cached_tokens(&std::mem::replace(slot, new)))
    }
}
