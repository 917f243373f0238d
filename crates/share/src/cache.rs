//! Values by key, within a size and an age. All live equally long, so the oldest always goes first.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use weir_types::Moment;

use super::Key;
use crate::Map;

/// What an item costs besides its value.
const ITEM_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Occupancy {
    pub entries: usize,
    pub bytes: usize,
    /// Entries that made way for others before their time.
    pub evictions: u64,
}

pub(super) struct ExpiringCache<V> {
    ttl: Duration,
    max_bytes: usize,
    max_for_one_key: usize,
    /// Each oldest first, and never empty.
    items: Map<Key, VecDeque<Item<V>>>,
    /// By serial number: each item's key and expiry.
    order: BTreeMap<u64, (Key, Moment)>,
    last_serial: u64,
    bytes: usize,
    evictions: u64,
}

struct Item<V> {
    serial: u64,
    bytes: usize,
    value: V,
}

impl<V> ExpiringCache<V> {
    pub fn new(ttl: Duration, max_bytes: usize, max_for_one_key: usize) -> Self {
        let (items, order) = Default::default();
        Self { ttl, max_bytes, max_for_one_key, items, order, last_serial: 0, bytes: 0, evictions: 0 }
    }

    /// Oldest first. Call [`Self::expire`] before.
    pub fn get(&self, key: &Key) -> impl Iterator<Item = &V> {
        self.items.get(key).into_iter().flatten().map(|item| &item.value)
    }

    pub fn put(&mut self, now: Moment, key: Key, value: V, value_bytes: usize) {
        self.expire(now);
        if self.items.get(&key).is_some_and(|items| items.len() >= self.max_for_one_key) {
            self.remove_oldest_of(key);
        }
        let bytes = value_bytes.saturating_add(ITEM_BYTES);
        let Some(room) = self.max_bytes.checked_sub(bytes) else { return };
        while let Some((_, &(oldest, _))) = self.order.first_key_value().filter(|_| self.bytes > room) {
            self.remove_oldest_of(oldest);
            self.evictions += 1;
        }
        self.last_serial += 1;
        self.bytes += bytes;
        self.order.insert(self.last_serial, (key, now + self.ttl));
        let items = self.items.entry(key).or_insert_with(|| VecDeque::with_capacity(1));
        items.push_back(Item { serial: self.last_serial, bytes, value });
    }

    pub fn expire(&mut self, now: Moment) {
        while let Some((_, &(key, _))) = self.order.first_key_value().filter(|(_, (_, until))| *until <= now)
        {
            self.remove_oldest_of(key);
        }
    }

    pub fn occupancy(&self) -> Occupancy {
        Occupancy { entries: self.order.len(), bytes: self.bytes, evictions: self.evictions }
    }

    fn remove_oldest_of(&mut self, key: Key) {
        let Some(items) = self.items.get_mut(&key) else { return };
        if let Some(item) = items.pop_front() {
            self.order.remove(&item.serial);
            self.bytes -= item.bytes;
        }
        if items.is_empty() {
            self.items.remove(&key);
        }
    }
}
