//! The `row_keys` table, an index by which a read finds a bounded number of rows however many there are.
//!
//! A row is filed under several keys, each time on a level. Under most keys the level is drawn at random, with each
//! level half as likely as the one below, so the levels from N up are a uniform sample of one row in 2^N. Under the
//! key of a [`Timing`] the level grows with that time, so the slowest rows of any range are on the top levels.
//!
//! Retention finds a row's entries by working them out again, so every rule in this file is part of the format.

use std::time::Duration;

use rusqlite::Connection;
use twox_hash::XxHash3_64;
use weir_types::Record;

use crate::Dimension;
use crate::error::Result;

pub type Key = i32;
pub type Level = u8;

/// Every row is filed under it.
pub const EVERY_ROW: Key = 0;
pub const TOP_RANDOM_LEVEL: Level = 20;
const LEVELS_PER_DOUBLING: f64 = 8.0;

#[derive(Debug, Clone, Copy)]
pub enum Timing {
    Total = 1,
    FirstToken = 2,
    Wait = 3,
}

impl Timing {
    pub fn key(self) -> Key {
        self as Key
    }

    /// No time on this level is longer. The last level is the exception, and it starts at 46 days.
    pub fn longest_on(level: Level) -> Duration {
        let doublings = (f64::from(level) + 1.0) / LEVELS_PER_DOUBLING;
        Duration::from_secs_f64(
            f64::from_bits(1.0_f64.to_bits() + (doublings * (1_u64 << 52) as f64) as u64) / 1e3,
        )
    }

    /// Read off the float's bits, which unlike a logarithm are the same on every platform.
    fn level(self, record: &Record) -> Level {
        let ms = match self {
            Self::Total => record.total_ms,
            Self::FirstToken => record.ttft_ms.unwrap_or(0.0),
            Self::Wait => record.phases.queue_ms + record.phases.engine_wait_ms,
        };
        let doublings = ((ms.max(0.0) + 1.0).to_bits() - 1.0_f64.to_bits()) as f64 / (1_u64 << 52) as f64;
        (doublings * LEVELS_PER_DOUBLING) as Level
    }
}

/// Rows are filed under the values that clients choose, and under those that mark a request as unusual.
pub fn of_value(dimension: &Dimension, value: &str) -> Option<Key> {
    let (name, usual) = match dimension {
        Dimension::Tenant => ("=tenant", ""),
        Dimension::Key => ("=key", ""),
        Dimension::User => ("=user", ""),
        Dimension::Session => ("=session", ""),
        Dimension::Tag(name) => (name.as_str(), ""),
        Dimension::Outcome => ("=outcome", "complete"),
        Dimension::Reason => ("=reason", ""),
        Dimension::Status => ("=status", "200"),
        Dimension::Cache => ("=cache", ""),
        Dimension::Degraded => ("=degraded", "false"),
        Dimension::Retry => ("=retry", "false"),
        _ => return None,
    };
    // Negative, to stay clear of the fixed keys. Two values that share a key cost time, and never a wrong row.
    let hash = XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(name.as_bytes()), value.as_bytes());
    (!value.is_empty() && value != usual).then_some(hash as Key | Key::MIN)
}

pub fn random_level(row_number: i64) -> Level {
    (XxHash3_64::oneshot(&row_number.to_le_bytes()).trailing_zeros() as Level).min(TOP_RANDOM_LEVEL)
}

/// Key, level, arrival in microseconds, and the row's number.
type Entry = (Key, Level, i64, i64);

#[derive(Default)]
pub struct Entries(Vec<Entry>);

impl Entries {
    pub fn push(&mut self, number: i64, record: &Record) {
        let at = record.arrived_at.as_microsecond();
        let random = random_level(number);
        let mut file = |dimension: Dimension, value: Option<&str>| {
            let key = value.and_then(|value| of_value(&dimension, value));
            self.0.extend(key.map(|key| (key, random, at, number)));
        };
        file(Dimension::Tenant, Some(&record.tenant));
        file(Dimension::Key, record.key.as_deref());
        file(Dimension::User, record.user.as_deref());
        file(Dimension::Session, record.session.as_deref());
        record.tags.iter().for_each(|(name, value)| file(Dimension::Tag(name.clone()), Some(value)));
        file(Dimension::Outcome, record.outcome.map(|outcome| outcome.as_str()));
        file(Dimension::Reason, record.reason.map(|reason| reason.as_str()));
        file(Dimension::Status, crate::dimension::text(record.status).as_deref());
        file(Dimension::Cache, record.cache.map(|cache| cache.as_str()));
        file(Dimension::Degraded, record.degraded.then_some("true"));
        file(Dimension::Retry, record.retry.then_some("true"));
        self.0.push((EVERY_ROW, random, at, number));
        let timings = [Timing::Total, Timing::FirstToken, Timing::Wait];
        self.0.extend(timings.map(|timing| (timing.key(), timing.level(record), at, number)));
    }

    pub fn insert(self, connection: &Connection) -> Result<()> {
        self.run(connection, "INSERT OR IGNORE INTO row_keys VALUES (?, ?, ?, ?)")
    }

    pub fn delete(self, connection: &Connection) -> Result<()> {
        self.run(connection, "DELETE FROM row_keys WHERE key = ? AND level = ? AND at = ? AND row = ?")
    }

    /// In the table's order, so that each page is visited once.
    fn run(mut self, connection: &Connection, sql: &str) -> Result<()> {
        self.0.sort_unstable();
        let mut statement = connection.prepare_cached(sql)?;
        let mut pauses = super::pauses::Pauses::begin();
        for entry in self.0 {
            pauses.offer();
            statement.execute(entry)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of xxHash's C library. Rows that are on disk are found by them.
    #[test]
    fn stored_hashes_never_change() {
        assert_eq!(of_value(&Dimension::Tenant, "acme"), Some(-997302494));
        assert_eq!(of_value(&Dimension::Tag("app".into()), &"x".repeat(250)), Some(-2018811628));
        assert_eq!((1..=12).map(random_level).collect::<Vec<_>>(), [1, 0, 0, 3, 2, 0, 0, 1, 0, 0, 2, 0]);
    }
}
