//! What the engines were doing.

use rusqlite::Row;
use weir_types::{EngineEvent, EngineSample};

use super::Reader;
use crate::Range;
use crate::error::Result;
use crate::store::columns::{Column, load};

pub const SELECT_SAMPLES: &str =
    "SELECT at, backend, freshness, signals, ours, bypass_requests FROM engine_samples";

impl Reader {
    /// Visits one backend's samples, or every backend's, oldest first.
    pub fn scan_samples(
        &self,
        range: Range,
        backend: Option<&str>,
        mut visit: impl FnMut(EngineSample),
    ) -> Result<()> {
        let mut statement = self.connection.prepare(&format!(
            "{SELECT_SAMPLES} WHERE at >= ?1 AND at < ?2 AND (?3 IS NULL OR backend = ?3) ORDER BY at"
        ))?;
        let mut samples = statement.query_map((range.from.store(), range.to.store(), backend), sample)?;
        Ok(samples.try_for_each(|sample| sample.map(&mut visit))?)
    }

    /// The newest `limit`, oldest first. Events about the whole service are about every backend.
    ///
    /// Alerts are left out, so that they crowd out no change; [`Self::alert_events`] has them.
    pub fn events(&self, range: Range, backend: Option<&str>, limit: u32) -> Result<Vec<EngineEvent>> {
        let mut statement = self.connection.prepare(
            "SELECT at, backend, kind, text, settings FROM events WHERE kind NOT GLOB 'alert_*'
             AND at >= ?1 AND at < ?2 AND coalesce(backend = ?3, true) ORDER BY at DESC, rowid DESC LIMIT ?4",
        )?;
        let events = statement.query_map((range.from.store(), range.to.store(), backend, limit), event)?;
        let mut events = events.collect::<rusqlite::Result<Vec<_>>>()?;
        events.reverse();
        Ok(events)
    }

    /// The last `limit` firings and endings of alerts, in the order in which they were written.
    pub fn alert_events(&self, limit: u32) -> Result<Vec<EngineEvent>> {
        let mut statement = self.connection.prepare(
            "SELECT * FROM (SELECT at, backend, kind, text, settings, rowid AS written FROM events
             WHERE kind GLOB 'alert_*' ORDER BY rowid DESC LIMIT ?) ORDER BY written",
        )?;
        let events = statement.query_map([limit], event)?;
        Ok(events.collect::<rusqlite::Result<_>>()?)
    }
}

pub fn sample(row: &Row<'_>) -> rusqlite::Result<EngineSample> {
    Ok(EngineSample {
        at: load(row, 0)?,
        backend: load(row, 1)?,
        freshness: load(row, 2)?,
        signals: load(row, 3)?,
        ours: load(row, 4)?,
        bypass_requests: load(row, 5)?,
    })
}

fn event(row: &Row<'_>) -> rusqlite::Result<EngineEvent> {
    let (at, backend, kind) = (load(row, 0)?, load(row, 1)?, load(row, 2)?);
    Ok(EngineEvent { at, backend, kind, text: row.get(3)?, settings: load(row, 4)? })
}
