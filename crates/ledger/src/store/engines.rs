//! The `engine_samples` and `events` tables.

use rusqlite::Connection;
use weir_types::{EngineSample, ServiceEvent};

use super::columns::Column;
use crate::error::Result;

pub fn insert_samples(connection: &Connection, samples: &[EngineSample]) -> Result<()> {
    let mut statement = connection.prepare_cached("INSERT INTO engine_samples VALUES (?, ?, ?, ?, ?, ?)")?;
    for EngineSample { at, backend, freshness, signals, ours, bypass_requests } in samples {
        let (signals, ours) = (signals.store(), ours.store());
        statement.execute((
            at.store(),
            backend.store(),
            freshness.store(),
            signals,
            ours,
            bypass_requests,
        ))?;
    }
    Ok(())
}

pub fn insert_events(connection: &Connection, events: &[ServiceEvent]) -> Result<()> {
    let mut statement = connection.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?)")?;
    for ServiceEvent { at, backend, kind, text, settings } in events {
        statement.execute((at.store(), backend.store(), kind.store(), text, settings.store()))?;
    }
    Ok(())
}
