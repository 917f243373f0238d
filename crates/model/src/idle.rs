//! The order in which an engine would evict what nobody holds: least recently used first.
//!
//! A clock counts the tokens as they are released. The *depth* of a time on it is how many idle tokens are newer.

/// Neighbours are merged beyond this many stretches.
const MOST_STRETCHES: usize = 512;

#[derive(Debug, Default)]
pub(crate) struct Idle {
    pub clock: f64,
    /// The oldest first.
    stretches: Vec<Stretch>,
    /// The one that was last changed. A prompt's blocks mostly lie in the same.
    last_changed: usize,
}

#[derive(Debug, Clone, Copy)]
struct Stretch {
    from: f64,
    until: f64,
    /// Those that have not been taken up again.
    tokens: f64,
}

impl Idle {
    /// The clock has moved on by tokens that are all idle now.
    pub fn push(&mut self, from: f64) {
        if self.clock > from {
            self.stretches.push(Stretch { from, until: self.clock, tokens: self.clock - from });
        }
        if self.stretches.len() > MOST_STRETCHES {
            let small = 4.0 * self.depth(f64::NEG_INFINITY) / MOST_STRETCHES as f64;
            self.stretches.dedup_by(|newer, older| {
                let is_merged = older.tokens + newer.tokens <= small;
                if is_merged {
                    (older.until, older.tokens) = (newer.until, older.tokens + newer.tokens);
                }
                is_merged
            });
        }
    }

    /// Tokens that were released `at` that time are idle again, or with a minus sign, no longer.
    pub fn change(&mut self, at: f64, tokens: f64) {
        if !self.stretches.get(self.last_changed).is_some_and(|it| it.from < at && at <= it.until) {
            self.last_changed = self.stretches.partition_point(|stretch| stretch.until < at);
        }
        if let Some(stretch) = self.stretches.get_mut(self.last_changed) {
            stretch.tokens = (stretch.tokens + tokens).max(0.0);
        }
    }

    pub fn depth(&self, at: f64) -> f64 {
        let newer = self.stretches.iter().rev().take_while(|stretch| stretch.until > at);
        newer.map(|it| it.tokens * ((it.until - at) / (it.until - it.from)).min(1.0)).sum()
    }

    /// The time that has this depth, or the start.
    pub fn time_at(&self, mut depth: f64) -> f64 {
        for Stretch { from, until, tokens } in self.stretches.iter().rev() {
            if *tokens > depth {
                return until - (until - from) * depth.max(0.0) / tokens;
            }
            depth -= tokens;
        }
        0.0
    }

    pub fn forget_before(&mut self, at: f64) {
        self.stretches.retain(|stretch| stretch.until >= at);
    }
}
