//! Hash maps for the code that runs in virtual time.

use std::hash::Hash;

/// Hashes with a fixed seed, so that a run can be repeated.
pub type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// A bounded map. It keeps at least the last `N` keys that were written, and at most twice as many.
#[derive(Debug)]
pub struct Generations<K, V, const N: usize> {
    newer: Map<K, V>,
    older: Map<K, V>,
}

impl<K, V, const N: usize> Default for Generations<K, V, N> {
    fn default() -> Self {
        Self { newer: Map::default(), older: Map::default() }
    }
}

impl<K: Hash + Eq, V, const N: usize> Generations<K, V, N> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.newer.get(key).or_else(|| self.older.get(key))
    }

    /// Leaves it as old as it is.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.newer.get_mut(key).or_else(|| self.older.get_mut(key))
    }

    /// Moves it to the newer generation.
    pub fn get_or_insert(&mut self, key: K, value: V) -> &mut V {
        let value = self.remove(&key).unwrap_or(value);
        if self.is_full() {
            self.turn();
        }
        self.newer.entry(key).or_insert(value)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.newer.remove(key).or_else(|| self.older.remove(key))
    }

    pub fn is_full(&self) -> bool {
        self.newer.len() >= N
    }

    /// Begins a new generation. Returns how many keys that forgets.
    pub fn turn(&mut self) -> usize {
        std::mem::replace(&mut self.older, std::mem::take(&mut self.newer)).len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_written_keeps_its_value_through_a_flood_of_others() {
        let mut map = Generations::<u32, u32, 10>::default();
        for key in 1..=1000 {
            map.get_or_insert(key, key);
            *map.get_or_insert(0, 0) += 1;
            assert!((key.saturating_sub(8).max(1)..=key).all(|kept| map.get(&kept) == Some(&kept)));
            assert!(map.newer.len() + map.older.len() <= 20);
        }
        assert_eq!((map.get(&0), map.get(&980)), (Some(&1000), None));
    }
}
