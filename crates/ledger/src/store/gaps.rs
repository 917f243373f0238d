//! The `gaps` table: times of arrival at which some requests have no row.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::Connection;

use super::columns::Column;
use crate::Range;
use crate::error::Result;
use crate::rollup::TIERS;

#[derive(Debug, Clone, Copy, serde::Serialize)]
pub struct Gap {
    pub first_at: Timestamp,
    pub last_at: Timestamp,
    /// Rows that could not be written. With none, it was sampling that left rows out.
    pub dropped: u32,
}

impl Gap {
    /// Over the whole of a bucket of the finest rollups. The rows that carry the weight may have arrived in others.
    pub fn sampled(bucket_start: i64) -> Self {
        let first_at = Timestamp::from_second(bucket_start).unwrap_or_default();
        let last_at = first_at.checked_add(Duration::from_secs(TIERS[0].unsigned_abs())).unwrap_or(first_at);
        Self { first_at, last_at, dropped: 0 }
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            first_at: self.first_at.min(other.first_at),
            last_at: self.last_at.max(other.last_at),
            dropped: self.dropped.saturating_add(other.dropped),
        }
    }
}

/// Sampling can go on for days, so a gap of its making extends a recent one that it touches.
pub fn insert(connection: &Connection, gap: Gap) -> Result<()> {
    let mut extend = connection.prepare_cached(
        "UPDATE gaps SET first_at = min(first_at, ?1), last_at = max(last_at, ?2) WHERE rowid = (
             SELECT rowid FROM gaps WHERE rowid > (SELECT max(rowid) - 100 FROM gaps)
                 AND dropped = 0 AND last_at >= ?1 AND first_at <= ?2 ORDER BY rowid DESC)",
    )?;
    let (first_at, last_at) = (gap.first_at.store(), gap.last_at.store());
    if gap.dropped > 0 || extend.execute((&first_at, &last_at))? == 0 {
        connection.execute("INSERT INTO gaps VALUES (?, ?, ?)", (first_at, last_at, gap.dropped))?;
    }
    Ok(())
}

pub fn dropped_rows(connection: &Connection, range: Range) -> Result<u64> {
    let sql = "SELECT total(dropped) FROM gaps WHERE last_at >= ? AND first_at < ?";
    Ok(connection.query_row(sql, (range.from.store(), range.to.store()), |row| row.get::<_, f64>(0))? as u64)
}

pub fn any_sampled(connection: &Connection, range: Range) -> Result<bool> {
    let sql = "SELECT 1 FROM gaps WHERE dropped = 0 AND last_at > ? AND first_at < ?";
    Ok(connection.prepare(sql)?.exists((range.from.store(), range.to.store()))?)
}

/// Those of sampling say nothing once the rows around them are gone.
pub fn remove_old(connection: &Connection, before: Timestamp) -> Result<()> {
    let sql =
        "DELETE FROM gaps WHERE iif(dropped = 0, last_at <= (SELECT rows_from FROM ledger), last_at < ?)";
    connection.execute(sql, [before.store()])?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::head;

    #[test]
    fn lasting_sampling_takes_one_row_which_goes_with_the_rows_around_it() {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(include_str!("format_1.sql")).unwrap();
        let at = |second| Timestamp::from_second(second).unwrap();
        let count =
            || connection.query_row("SELECT count(*) FROM gaps", [], |row| row.get::<_, u32>(0)).unwrap();
        insert(&connection, Gap { first_at: at(100), last_at: at(100), dropped: 7 }).unwrap();
        for start in (100..5000).step_by(10).flat_map(|start| [start, start - 10]).chain([9000]) {
            insert(&connection, Gap::sampled(start)).unwrap();
        }
        let sampled = |(from, to)| any_sampled(&connection, Range { from: at(from), to: at(to) }).unwrap();
        assert_eq!([(0, 90), (0, 91), (4999, 9000), (5000, 9000)].map(sampled), [false, true, true, false]);
        assert_eq!(count(), 3);

        head::note_rows_removed(&connection, at(5000)).unwrap();
        remove_old(&connection, at(0)).unwrap();
        assert_eq!(
            (count(), dropped_rows(&connection, Range { from: at(0), to: at(9999) }).unwrap()),
            (2, 7)
        );
    }
}
