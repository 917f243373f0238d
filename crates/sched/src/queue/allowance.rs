//! A bucket that holds a minute's tokens. It may be overdrawn, since a request's size is known only later.
//!
//! Where several keys draw on it, each must leave in it half of what it has lately taken. A heavy key is then refused
//! while a light one is still served, and two heavy ones settle at equal shares, with none of the refill lost.

use weir_types::Moment;

use super::keys::KeyName;
use crate::Map;

/// In minutes of an allowance.
const NOTABLE_CHANGE: f64 = 0.01;

#[derive(Debug, Default)]
pub(super) struct Allowance {
    per_minute: f64,
    tokens: f64,
    at: Moment,
    /// All that has gone through this gateway.
    pub spent_here: f64,
    /// Taken and given back since the save with this number.
    moved_tokens: f64,
    save: u64,
    /// What each key has taken: in this minute, and in the one before.
    by_key: [Map<KeyName, f64>; 2],
    minute_since: Moment,
}

impl Allowance {
    /// As full as the one before it, so that a change of limit gives no fresh minute.
    pub fn after(before: Option<Self>, now: Moment, per_minute: f64) -> Self {
        let Some(before) = before else {
            return Self { per_minute, tokens: per_minute, at: now, minute_since: now, ..Self::default() };
        };
        let scale = |tokens: f64| tokens / before.per_minute * per_minute;
        let (tokens, moved_tokens) = (scale(before.left(now)), scale(before.moved_tokens));
        Self { per_minute, tokens, at: now, moved_tokens, ..before }
    }

    /// How far below full it is: 1 is empty, and more is debt.
    pub fn minutes_owed(&self, now: Moment) -> f64 {
        1.0 - self.left(now) / self.per_minute
    }

    /// A floor and no spending, so other gateways are not told of it, and what they tell us is not added to it.
    pub fn owe_at_least(&mut self, now: Moment, minutes: f64) {
        (self.tokens, self.at) = (self.left(now).min((1.0 - minutes) * self.per_minute), now);
    }

    pub fn left(&self, now: Moment) -> f64 {
        (self.tokens + now.seconds_since(self.at) * self.per_minute / 60.0).min(self.per_minute)
    }

    /// Negative tokens are given back. Returns whether it has changed notably since the `last_save`.
    pub fn spend(&mut self, now: Moment, key: &KeyName, tokens: f64, last_save: u64) -> bool {
        if now.seconds_since(self.minute_since) >= 60.0 {
            let last_minute = std::mem::take(&mut self.by_key[0]);
            self.by_key[1] =
                if now.seconds_since(self.minute_since) < 120.0 { last_minute } else { Map::default() };
            self.minute_since = now;
        }
        *self.by_key[0].entry(key.clone()).or_default() += tokens;
        self.spent_here += tokens;
        self.spend_elsewhere(now, tokens, None, last_save)
    }

    pub fn spend_elsewhere(
        &mut self,
        now: Moment,
        tokens: f64,
        most_left: Option<f64>,
        last_save: u64,
    ) -> bool {
        let left = (self.left(now) - tokens).min(self.per_minute);
        (self.tokens, self.at) = (left.min(most_left.unwrap_or(left)), now);
        let before = if self.save == last_save { self.moved_tokens } else { 0.0 };
        (self.moved_tokens, self.save) = (before + tokens.abs() + (left - self.tokens), last_save);
        self.moved_tokens >= NOTABLE_CHANGE * self.per_minute
    }

    /// Until it covers these tokens, or is full; `None` if that is so now.
    pub fn seconds_until(&self, now: Moment, key: &KeyName, tokens: f64) -> Option<f64> {
        let short = (tokens + self.kept_for_others(now, key)).min(self.per_minute) - self.left(now);
        (short > 0.0).then(|| short * 60.0 / self.per_minute)
    }

    fn kept_for_others(&self, now: Moment, key: &KeyName) -> f64 {
        let has_company = self.by_key.iter().any(|taken| taken.keys().any(|other| other != key));
        let [this, last] = self.by_key.each_ref().map(|taken| taken.get(key).copied().unwrap_or(0.0));
        let minutes = now.seconds_since(self.minute_since) / 60.0;
        let lately = this * (2.0 - minutes).clamp(0.0, 1.0) + last * (1.0 - minutes).max(0.0);
        if has_company { lately.max(0.0) / 2.0 } else { 0.0 }
    }
}
