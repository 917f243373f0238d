//! The keys of one tenant share its turns as tenants share a lane: the one that has been served least goes next.

use weir_types::{Moment, Name};

use super::line::{Line, Rank};
use super::turns::Turns;
use crate::{CallId, Map};

/// `None` stands for all of a tenant's callers that have no named key.
pub(crate) type KeyName = Option<Name>;

/// One tenant's calls in a lane, with a line for each key.
#[derive(Debug, Default)]
pub(crate) struct TenantLines {
    lines: Map<KeyName, Line>,
    pub(super) turns: Turns<KeyName>,
    /// Has about the most waiting.
    longest: KeyName,
    pub len: usize,
    pub tokens: u64,
}

impl TenantLines {
    pub fn of(&self, key: &KeyName) -> Option<&Line> {
        self.lines.get(key)
    }

    pub fn of_mut(&mut self, key: &KeyName) -> Option<&mut Line> {
        self.lines.get_mut(key)
    }

    pub fn all(&self) -> impl Iterator<Item = &Line> {
        self.lines.values()
    }

    pub fn longest(&self) -> Option<&Line> {
        self.of(&self.longest).or_else(|| self.all().next())
    }

    pub fn insert(&mut self, now: Moment, key: &KeyName, rank: Rank, call: CallId, tokens: u32) {
        let line = self.lines.entry(key.clone()).or_insert_with(|| {
            self.turns.lift(key);
            self.turns.set_waiting(key, true);
            Line::default()
        });
        line.insert(now, rank, call, tokens);
        if line.len() > self.of(&self.longest).map_or(0, Line::len) {
            self.longest.clone_from(key);
        }
        (self.len, self.tokens) = (self.len + 1, self.tokens + u64::from(tokens));
    }

    pub fn remove(&mut self, key: &KeyName, rank: Rank) -> Option<()> {
        let line = self.lines.get_mut(key)?;
        let (_, tokens) = line.remove(rank)?;
        if line.len() == 0 {
            self.turns.set_waiting(key, false);
            self.lines.remove(key);
        }
        (self.len, self.tokens) = (self.len - 1, self.tokens - u64::from(tokens));
        Some(())
    }

    /// With its tokens.
    pub fn next(&self) -> Option<(CallId, u32)> {
        self.of(self.turns.first()?)?.next()
    }

    /// Those of its own key that go before a newcomer of this size, and the other keys' turns between them.
    pub fn tokens_before(&self, key: &KeyName, tokens: f64, is_late: bool) -> f64 {
        let (own, all_own) = self.of(key).map_or((0, 0), |line| (line.tokens_before(is_late), line.tokens));
        let other_keys = self.lines.len() - usize::from(self.of(key).is_some());
        own as f64 + ((own as f64 + tokens / 2.0) * other_keys as f64).min((self.tokens - all_own) as f64)
    }

    pub fn count_before(&self, key: &KeyName, rank: Rank) -> usize {
        let own = self.of(key).map_or(0, |line| line.count_before(rank));
        let others = self.lines.iter().filter(|(other, _)| *other != key);
        own + others.map(|(_, line)| line.len().min(own)).sum::<usize>()
    }
}
