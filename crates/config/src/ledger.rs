//! `[ledger]`: how much is kept, and for how long.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::values::{Key, Size, or};

#[derive(Debug, Clone, PartialEq)]
pub struct LedgerSettings {
    pub retention: Duration,
    pub rollup_retention: Duration,
    /// In bytes.
    pub max_size: u64,
    /// The sampling budget.
    pub rows_per_second: u32,
    /// A JSON-lines file that gets every record.
    pub access_log: Option<PathBuf>,
}

impl Default for LedgerSettings {
    fn default() -> Self {
        Self {
            retention: Duration::from_hours(14 * 24),
            rollup_retention: Duration::from_hours(397 * 24),
            max_size: 5 << 30,
            rows_per_second: 1_000,
            access_log: None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WrittenLedger {
    retention: Key<Duration>,
    rollup_retention: Key<Duration>,
    max_size: Key<Size>,
    rows_per_second: Key<u32>,
    access_log: Option<PathBuf>,
}

pub fn merge(written: WrittenLedger) -> LedgerSettings {
    let default = LedgerSettings::default();
    LedgerSettings {
        retention: or(written.retention, default.retention),
        rollup_retention: or(written.rollup_retention, default.rollup_retention),
        max_size: or(written.max_size, Size(default.max_size)).0,
        rows_per_second: or(written.rows_per_second, default.rows_per_second),
        access_log: written.access_log,
    }
}
