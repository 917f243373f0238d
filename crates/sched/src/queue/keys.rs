//! The keys of one tenant share its turns as tenants share a lane: the one that has been served least goes next.

use std::collections::BTreeSet;

use weir_types::{Moment, Name};

use super::LaneId;
use super::line::{Line, Rank};
use crate::{CallId, Map};

/// `None` stands for all of a tenant's callers that have no named key.
pub(crate) type KeyName = Option<Name>;

/// The tokens served, of each key that has had to wait since its tenant was last idle.
#[derive(Debug, Default)]
pub(crate) struct KeyCounters {
    counters: Map<(LaneId, KeyName), f64>,
    /// The counter of the key that was served last.
    levels: Map<LaneId, f64>,
}

impl KeyCounters {
    pub fn charge(&mut self, lane: LaneId, key: &KeyName, tokens: f64) {
        if let Some(counter) = self.counters.get_mut(&(lane, key.clone())) {
            *counter = (*counter + tokens).max(0.0);
        }
    }

    pub fn handle_dispatch(&mut self, lane: LaneId, key: &KeyName) {
        let counter = f64::from_bits(self.turn(lane, key));
        let level = self.levels.entry(lane).or_default();
        *level = level.max(counter);
    }

    /// For a key that had nothing waiting in this lane, so that idleness banks no credit.
    fn lift(&mut self, lane: LaneId, key: &KeyName) {
        let counter = self.counters.entry((lane, key.clone())).or_default();
        *counter = counter.max(self.levels.get(&lane).copied().unwrap_or(0.0));
    }

    /// The bits of floats that are not negative sort as the floats do.
    fn turn(&self, lane: LaneId, key: &KeyName) -> u64 {
        self.counters.get(&(lane, key.clone())).map_or(0, |counter| counter.to_bits())
    }
}

/// One tenant's calls in a lane, with a line for each key.
#[derive(Debug, Default)]
pub(crate) struct TenantLines {
    /// Each with its place in `turns`.
    lines: Map<KeyName, (Line, u64)>,
    /// Keys by their counter when they were put in. Counters grow meanwhile, so `sort` puts the first one right.
    turns: BTreeSet<(u64, KeyName)>,
    /// Has about the most waiting.
    longest: KeyName,
    pub len: usize,
    pub tokens: u64,
    /// Its own place among the lane's turns; `None` while the tenant is at its concurrency limit.
    pub(super) turn: Option<u64>,
}

impl TenantLines {
    pub fn of(&self, key: &KeyName) -> Option<&Line> {
        self.lines.get(key).map(|(line, _)| line)
    }

    pub fn of_mut(&mut self, key: &KeyName) -> Option<&mut Line> {
        self.lines.get_mut(key).map(|(line, _)| line)
    }

    pub fn all(&self) -> impl Iterator<Item = &Line> {
        self.lines.values().map(|(line, _)| line)
    }

    pub fn longest(&self) -> Option<&Line> {
        self.of(&self.longest).or_else(|| self.all().next())
    }

    pub fn open_line(&mut self, lane: LaneId, key: &KeyName, counters: &mut KeyCounters) {
        self.lines.entry(key.clone()).or_insert_with(|| {
            counters.lift(lane, key);
            self.turns.insert((counters.turn(lane, key), key.clone()));
            (Line::default(), counters.turn(lane, key))
        });
    }

    /// The key's line must be open.
    pub fn insert(&mut self, now: Moment, key: &KeyName, rank: Rank, call: CallId, tokens: u32) {
        let Some(line) = self.of_mut(key) else { return };
        line.insert(now, rank, call, tokens);
        if line.len() > self.of(&self.longest).map_or(0, Line::len) {
            self.longest.clone_from(key);
        }
        (self.len, self.tokens) = (self.len + 1, self.tokens + u64::from(tokens));
    }

    pub fn remove(&mut self, key: &KeyName, rank: Rank) -> Option<()> {
        let (line, turn) = self.lines.get_mut(key)?;
        let (_, tokens) = line.remove(rank)?;
        if line.len() == 0 {
            self.turns.remove(&(*turn, key.clone()));
            self.lines.remove(key);
        }
        (self.len, self.tokens) = (self.len - 1, self.tokens - u64::from(tokens));
        Some(())
    }

    pub fn sort(&mut self, lane: LaneId, counters: &KeyCounters) {
        while self.turns.len() > 1
            && let Some((turn, key)) = self.turns.first()
            && *turn != counters.turn(lane, key)
            && let Some((_, key)) = self.turns.pop_first()
        {
            let turn = counters.turn(lane, &key);
            self.lines.entry(key.clone()).and_modify(|(_, kept)| *kept = turn);
            self.turns.insert((turn, key));
        }
    }

    /// With its tokens.
    pub fn next(&self) -> Option<(CallId, u32)> {
        self.of(&self.turns.first()?.1)?.next()
    }

    /// Those of its own key that go before a newcomer of this size, and the other keys' turns between them.
    pub fn tokens_before(&self, key: &KeyName, tokens: f64, is_late: bool) -> f64 {
        let (own, all_own) = self.of(key).map_or((0, 0), |line| (line.tokens_before(is_late), line.tokens));
        let other_keys = self.lines.len() - usize::from(self.of(key).is_some());
        own as f64 + ((own as f64 + tokens / 2.0) * other_keys as f64).min((self.tokens - all_own) as f64)
    }

    pub fn count_before(&self, key: &KeyName, rank: Rank) -> usize {
        let own = self.of(key).map_or(0, |line| line.count_before(rank));
        own + self
            .lines
            .iter()
            .filter(|(other, _)| *other != key)
            .map(|(_, it)| it.0.len().min(own))
            .sum::<usize>()
    }
}
