//! Who goes next among those that share something: tenants in a lane, and keys in a tenant.
//!
//! It is by virtual token counters (Sheng et al., OSDI 2024). The one that has been served the fewest tokens goes next,
//! and one that returns is lifted to the others' level, so that idleness banks no credit.

use std::collections::BTreeSet;
use std::hash::Hash;

use crate::Map;

#[derive(Debug, Default)]
pub(super) struct Turns<K> {
    counters: Map<K, Counter>,
    /// By their counters when they were put in. Counters change meanwhile, so `sort` puts the first one right.
    waiting: BTreeSet<(u64, K)>,
    /// The counter of the one that was served last, which was the lowest at that time.
    level: f64,
}

#[derive(Debug, Default)]
struct Counter {
    tokens: f64,
    /// In `waiting`. The bits of floats that are not negative sort as the floats do.
    place: Option<u64>,
}

impl<K: Clone + Ord + Hash> Turns<K> {
    /// For one that had nothing waiting.
    pub fn lift(&mut self, who: &K) {
        let counter = self.counters.entry(who.clone()).or_default();
        counter.tokens = counter.tokens.max(self.level);
    }

    pub fn set_waiting(&mut self, who: &K, is_waiting: bool) {
        let Some(counter) = self.counters.get_mut(who) else { return };
        if let Some(place) = counter.place {
            self.waiting.remove(&(place, who.clone()));
        }
        counter.place = is_waiting.then_some(counter.tokens.to_bits());
        self.waiting.extend(counter.place.map(|place| (place, who.clone())));
    }

    /// Negative tokens correct an earlier guess.
    pub fn charge(&mut self, who: &K, tokens: f64) {
        let counter = self.counters.entry(who.clone()).or_default();
        counter.tokens = (counter.tokens + tokens).max(0.0);
    }

    pub fn handle_dispatch(&mut self, who: &K) {
        self.level = self.level.max(self.counters.get(who).map_or(0.0, |counter| counter.tokens));
    }

    /// One that may not go stops waiting, until `set_waiting` is called for it.
    pub fn sort(&mut self, may_go: impl Fn(&K) -> bool) {
        while let Some((place, who)) = self.waiting.first().cloned()
            && (!may_go(&who) || place != self.counters[&who].tokens.to_bits())
        {
            self.set_waiting(&who, may_go(&who));
        }
    }

    pub fn first(&self) -> Option<&K> {
        self.waiting.first().map(|(_, who)| who)
    }

    pub fn goes_before(&self, one: &K, other: &K) -> bool {
        let [one, other] = [one, other].map(|who| (self.counters.get(who).and_then(|it| it.place), who));
        one < other
    }

    /// Forgets those that are gone, once they outnumber the `count` that are not.
    pub fn retain(&mut self, count: usize, exists: impl Fn(&K) -> bool) {
        if self.counters.len() > 2 * count {
            self.counters.retain(|who, _| exists(who));
        }
    }
}
