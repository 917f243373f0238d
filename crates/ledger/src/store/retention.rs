//! Removing what is too old or too much, in steps short enough to run between flushes.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};

use super::columns::{Column, load};
use super::rollups::{ROW_OVERHEAD_BYTES, tiers};
use super::{gaps, head, rows, spool, usage};
use crate::Options;
use crate::error::Result;
use crate::rollup::cover::Tier;
use crate::rollup::{TIERS, bucket_start, tier_ages};
use crate::selection::before;

const STEP_ROWS: i64 = 1000;
const STEP_PAGES: i64 = 1000;

/// Returns whether there may be more to remove.
pub fn step(connection: &Connection, options: &Options, now: Timestamp) -> Result<bool> {
    // The spool has a limit of its own, and an outage of ClickHouse must not cost the file its rows.
    let spool_bytes = if options.shipping.is_some() { spool::load_of(connection)?.bytes } else { 0 };
    let max_size_bytes = options.max_size_bytes.saturating_add(spool_bytes);
    let removed = by_age(connection, options, now)? | by_size(connection, max_size_bytes)?;
    Ok(removed | return_space(connection)?)
}

fn by_age(connection: &Connection, options: &Options, now: Timestamp) -> Result<bool> {
    let mut more = remove_rows(connection, before(now, options.row_age), STEP_ROWS)? >= STEP_ROWS;
    let tiers = tiers(connection)?;
    for (&tier, age) in tiers.iter().zip(tier_ages(options.rollup_age)) {
        let oldest = before(now, age).as_second();
        more |= remove_oldest_buckets(connection, tier, bucket_start(oldest, tier.width))?;
    }
    let oldest = before(now, options.rollup_age);
    connection.execute("DELETE FROM events WHERE at < ?", [oldest.store()])?;
    gaps::remove_old(connection, oldest)?;
    usage::remove_old(connection, oldest)?;
    Ok(more)
}

/// The oldest rows go first. Rollups finer than a day give way only when they take over half of the room.
fn by_size(connection: &Connection, max_size_bytes: u64) -> Result<bool> {
    let room_bytes = i64::try_from(max_size_bytes).unwrap_or(i64::MAX);
    let used_pages = pragma(connection, "page_count")? - pragma(connection, "freelist_count")?;
    let excess_bytes = used_pages * pragma(connection, "page_size")? - room_bytes;
    if excess_bytes <= 0 {
        return Ok(false);
    }
    let tiers = tiers(connection)?;
    let fine = &tiers[..tiers.len().saturating_sub(1)];
    if fine.iter().map(|tier| tier.size_bytes).sum::<i64>() > room_bytes / 2
        && let Some(&largest) = fine.iter().max_by_key(|tier| tier.size_bytes)
    {
        return remove_oldest_buckets(connection, largest, i64::MAX);
    }
    let rows = (excess_bytes / 512).clamp(16, STEP_ROWS);
    Ok(remove_rows(connection, Timestamp::MAX, rows)? > 0)
}

/// Removes up to `limit` each of the oldest rows and engine samples before `cutoff`, keeping the two level in time.
fn remove_rows(connection: &Connection, cutoff: Timestamp, limit: i64) -> Result<i64> {
    let mut last = before(cutoff, Duration::from_micros(1));
    for sql in [
        "SELECT arrived_at FROM requests WHERE arrived_at <= ? ORDER BY 1 LIMIT 1 OFFSET ?",
        "SELECT at FROM engine_samples WHERE at <= ? ORDER BY 1 LIMIT 1 OFFSET ?",
    ] {
        let found = connection.query_row(sql, (last.store(), limit - 1), |row| load(row, 0)).optional()?;
        last = found.unwrap_or(last);
    }
    let sql = "SELECT max(arrived_at) FROM requests WHERE arrived_at <= ?";
    let newest: Option<Timestamp> = connection.query_row(sql, [last.store()], |row| load(row, 0))?;
    if let Some(newest) = newest {
        head::note_rows_removed(connection, newest.checked_add(Duration::from_micros(1)).unwrap_or(newest))?;
    }
    let rows = rows::delete_through(connection, last)?;
    let samples = connection.execute("DELETE FROM engine_samples WHERE at <= ?", [last.store()])?;
    Ok((rows + samples) as i64)
}

/// Removes a few whole buckets that start before `cutoff`, and returns whether there were any.
fn remove_oldest_buckets(connection: &Connection, tier: Tier, cutoff: i64) -> Result<bool> {
    let sql = "SELECT max(start) FROM (SELECT start FROM rollups WHERE width = ? AND detail = 1 AND start < ? ORDER BY 1 LIMIT 200)";
    let Some(last) = connection.query_row(sql, (tier.width, cutoff), |row| row.get::<_, Option<i64>>(0))?
    else {
        return Ok(false);
    };
    let doomed = "FROM rollups WHERE width = ?1 AND detail IN (0, 1) AND start <= ?2";
    let sql = format!(
        "UPDATE rollup_tiers SET kept_from = max(kept_from, ?2 + width),
             size_bytes = size_bytes - (SELECT sum(length(cell) + {ROW_OVERHEAD_BYTES}) {doomed}) WHERE width = ?1"
    );
    connection.execute(&sql, (tier.width, last))?;
    connection.execute(&format!("DELETE {doomed}"), (tier.width, last))?;
    if TIERS.last() == Some(&tier.width) {
        let sql = "DELETE FROM rollup_series WHERE last_start <= ?1 AND NOT EXISTS
                   (SELECT 1 FROM rollups WHERE width IN (10, 60, 300, 3600) AND detail = 1 AND start < ?1 + 86400)";
        connection.execute(sql, [last])?;
    }
    Ok(true)
}

/// Gives free pages back to the file system, but for a few that the next flush would ask for again.
fn return_space(connection: &Connection) -> Result<bool> {
    let free_pages = pragma(connection, "freelist_count")?;
    if free_pages * 100 <= pragma(connection, "page_count")? {
        return Ok(false);
    }
    let mut vacuum = connection.prepare(&format!("PRAGMA incremental_vacuum({STEP_PAGES})"))?;
    let mut pages = vacuum.query([])?;
    while pages.next()?.is_some() {}
    Ok(pragma(connection, "freelist_count")? < free_pages)
}

fn pragma(connection: &Connection, name: &str) -> Result<i64> {
    Ok(connection.pragma_query_value(None, name, |row| row.get(0))?)
}
