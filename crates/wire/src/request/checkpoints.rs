//! Remembers how far long lists of messages have been measured, so that an agent's next turn is measured from there.
//!
//! Only counts and hashes are kept. Every body is still checked whole, since these hashes are not cryptographic.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use weir_types::Generations;

use super::shape::{SavedShaper, Shaper, chain};
use crate::json::{Json, Read};

pub(super) const SHORTEST_LIST_BYTES: usize = 4 * CHUNK_BYTES;
const CHUNK_BYTES: usize = 4096;
/// In each of two generations. One takes up to 10 KiB.
const CHECKPOINTS_KEPT: usize = 512;

/// By a hash of the whole chunks of the list before each.
type ByPrefix = Generations<u64, Arc<Checkpoint>, CHECKPOINTS_KEPT>;

#[derive(Default)]
pub struct Checkpoints {
    seed: RandomState,
    by_prefix: Mutex<ByPrefix>,
}

struct Checkpoint {
    /// In its list, the last message that was measured.
    message: Range<usize>,
    /// Of the list up to that message's end.
    hash: u64,
    progress: SavedShaper,
}

impl Checkpoints {
    /// Has the same effect as calling `measure` at each item of `list`, which is valid and not empty.
    pub(super) fn measure(
        &self,
        list: &[u8],
        shaper: &mut Shaper,
        measure: impl Fn(&mut Json<'_>, &mut Shaper) -> Read,
    ) -> Read {
        let mut hashes = vec![self.seed.hash_one(shaper.digest())];
        list.chunks_exact(CHUNK_BYTES).for_each(|chunk| hashes.push(chain(hashes[hashes.len() - 1], chunk)));
        let hash_until = |end: usize| {
            Some(chain(*hashes.get(end / CHUNK_BYTES)?, list.get(end - end % CHUNK_BYTES..end)?))
        };
        let found = hashes
            .iter()
            .rev()
            .find_map(|key| self.get(*key).filter(|it| hash_until(it.message.end) == Some(it.hash)));
        let from = found.as_ref().map_or(0, |it| it.message.end);
        if let Some(found) = found {
            shaper.resume(&found.progress, |text| {
                measure(&mut Json::new(&list[found.message.clone()]), text)
            })?;
        }
        // Not at the very end, which clients change from turn to turn.
        let mut save_from = Some((hashes.len() - 2) * CHUNK_BYTES).filter(|offset| *offset > from);
        Json::new(&list[from..]).further_items(|json| {
            let start = from + json.position();
            measure(json, shaper)?;
            let end = from + json.position();
            if save_from.is_some_and(|offset| end >= offset)
                && let Some((progress, hash)) = shaper.progress().zip(hash_until(end))
            {
                self.put(
                    hashes[end / CHUNK_BYTES],
                    Arc::new(Checkpoint { message: start..end, hash, progress }),
                );
                save_from = None;
            }
            Ok(())
        })
    }

    fn get(&self, key: u64) -> Option<Arc<Checkpoint>> {
        self.lock().get(&key).cloned()
    }

    fn put(&self, key: u64, checkpoint: Arc<Checkpoint>) {
        let mut by_prefix = self.lock();
        by_prefix.remove(&key);
        by_prefix.get_or_insert(key, checkpoint);
    }

    fn lock(&self) -> MutexGuard<'_, ByPrefix> {
        self.by_prefix.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_turn_is_measured_from_near_the_end_of_the_one_before_it() {
        let checkpoints = Checkpoints::default();
        let measured = [100, 103, 106].map(|messages| {
            let list = format!("[{}]", vec![format!("\"{}\"", "word ".repeat(200)); messages].join(","));
            let count = Cell::new(0);
            let measure = |json: &mut Json<'_>, shaper: &mut Shaper| {
                count.set(count.get() + 1);
                shaper.begin_message();
                json.decode_text(|text| shaper.push(text))
            };
            checkpoints.measure(list.as_bytes(), &mut Shaper::new(true), measure).unwrap();
            count.get()
        });
        assert!(measured[0] == 100 && measured[1] < 15 && measured[2] < 15, "{measured:?}");
    }
}
