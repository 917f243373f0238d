//! Reads `engine_samples` and `events`.

use rusqlite::{Connection, OptionalExtension, Row};
use weir_types::{EngineSample, ServiceEvent};

use crate::Range;
use crate::error::Result;
use crate::store::columns::{Column, load};

const SAMPLES: &str = "SELECT at, backend, freshness, signals, ours, bypass_requests FROM engine_samples";
const IN_RANGE: &str = "at >= ?1 AND at < ?2";
const EVENTS: &str = "SELECT at, backend, kind, text, settings FROM events";
const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;

pub fn samples(
    connection: &Connection,
    range: Range,
    backend: Option<&str>,
    limit: u32,
) -> Result<Vec<EngineSample>> {
    let (from, to) = (range.from.store(), range.to.store());
    let rowid = |order: &str, skipped: u32| {
        let sql = format!(
            "SELECT rowid FROM engine_samples WHERE {IN_RANGE} ORDER BY at {order} LIMIT 1 OFFSET {skipped}"
        );
        connection.query_row(&sql, (&from, &to), |row| row.get::<_, i64>(0)).optional()
    };
    let wanted = format!("{IN_RANGE} AND (?3 IS NULL OR backend = ?3)");
    let (Some(first), Some(last), Some(_)) = (rowid("ASC", 0)?, rowid("DESC", 0)?, rowid("ASC", limit)?)
    else {
        let mut statement = connection.prepare(&format!("{SAMPLES} WHERE {wanted} ORDER BY at"))?;
        return Ok(statement.query_map((&from, &to, backend), sample)?.collect::<rusqlite::Result<_>>()?);
    };
    // Samples are numbered as time goes on, so one from each stretch of numbers is an even choice, with no scan.
    let numbers = (first.abs_diff(last) + 1) as f64;
    let stride = (numbers / f64::from(limit)).max(1.0);
    let mut statement = connection.prepare(&format!("{SAMPLES} WHERE rowid = ?4 AND {wanted}"))?;
    let mut samples = Vec::new();
    for stretch in (0..limit.min(numbers as u32)).map(f64::from) {
        let [start, end] = [stretch, stretch + 1.0].map(|edge| (edge * stride).floor());
        // Backends take turns, so a fixed place in the stretch could always fall on the same one.
        let number = first.min(last) + (start + (end - start) * (stretch * GOLDEN_RATIO).fract()) as i64;
        samples.extend(statement.query_row((&from, &to, backend, number), sample).optional()?);
    }
    samples.sort_by_key(|sample| sample.at);
    Ok(samples)
}

pub fn events(
    connection: &Connection,
    range: Range,
    backend: Option<&str>,
    limit: u32,
) -> Result<Vec<ServiceEvent>> {
    let mut statement = connection.prepare(&format!(
        "{EVENTS} WHERE kind NOT GLOB 'alert_*' AND {IN_RANGE} AND coalesce(backend = ?3, true)
         ORDER BY at DESC, rowid DESC LIMIT ?4"
    ))?;
    let events = statement.query_map((range.from.store(), range.to.store(), backend, limit), event)?;
    Ok(events.collect::<rusqlite::Result<_>>()?)
}

pub fn alert_events(connection: &Connection, limit: u32) -> Result<Vec<ServiceEvent>> {
    let mut statement =
        connection.prepare(&format!("{EVENTS} WHERE kind GLOB 'alert_*' ORDER BY rowid DESC LIMIT ?"))?;
    Ok(statement.query_map([limit], event)?.collect::<rusqlite::Result<_>>()?)
}

fn sample(row: &Row<'_>) -> rusqlite::Result<EngineSample> {
    Ok(EngineSample {
        at: load(row, 0)?,
        backend: load(row, 1)?,
        freshness: load(row, 2)?,
        signals: load(row, 3)?,
        ours: load(row, 4)?,
        bypass_requests: load(row, 5)?,
    })
}

fn event(row: &Row<'_>) -> rusqlite::Result<ServiceEvent> {
    let (at, backend, kind) = (load(row, 0)?, load(row, 1)?, load(row, 2)?);
    Ok(ServiceEvent { at, backend, kind, text: row.get(3)?, settings: load(row, 4)? })
}
