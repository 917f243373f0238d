//! A bucket that holds a minute's tokens. It may be overdrawn, since a request's size is known only later.

use weir_types::Moment;

#[derive(Debug)]
pub(super) struct Allowance {
    per_minute: f64,
    tokens: f64,
    at: Moment,
    /// All that has gone through this gateway.
    pub spent_here: f64,
}

impl Allowance {
    /// As full as the one before it, so that a change of limit gives no fresh minute.
    pub fn after(before: Option<Self>, now: Moment, per_minute: f64) -> Self {
        let fullness = before.as_ref().map_or(1.0, |before| before.left(now) / before.per_minute);
        let spent_here = before.map_or(0.0, |before| before.spent_here);
        Self { per_minute, tokens: fullness * per_minute, at: now, spent_here }
    }

    pub fn left(&self, now: Moment) -> f64 {
        (self.tokens + now.seconds_since(self.at) * self.per_minute / 60.0).min(self.per_minute)
    }

    /// Negative tokens are given back.
    pub fn spend(&mut self, now: Moment, tokens: f64) {
        self.spent_here += tokens;
        self.spend_elsewhere(now, tokens, None);
    }

    pub fn spend_elsewhere(&mut self, now: Moment, tokens: f64, most_left: Option<f64>) {
        let left = (self.left(now) - tokens).min(self.per_minute);
        (self.tokens, self.at) = (left.min(most_left.unwrap_or(left)), now);
    }

    /// Until it covers these tokens, or is full; `None` if that is so now.
    pub fn seconds_until(&self, now: Moment, tokens: f64) -> Option<f64> {
        let short = tokens.min(self.per_minute) - self.left(now);
        (short > 0.0).then(|| short * 60.0 / self.per_minute)
    }
}
