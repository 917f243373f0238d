//! The `usage` table. As with rollups, each commit appends to a table of fresh lines, and they are folded in later.

use jiff::Timestamp;
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use super::columns::load;
use super::rollups::blob;
use crate::error::Result;
use crate::usage::{Billed, Payer, UsageLines};
use crate::{Error, Range};

pub fn append(connection: &Connection, lines: &UsageLines) -> Result<()> {
    if !lines.0.is_empty() {
        connection.prepare_cached("INSERT INTO fresh_usage VALUES (?)")?.execute([lines.encode()])?;
    }
    Ok(())
}

pub fn fold(connection: &Connection) -> Result<()> {
    let mut lines = Vec::from_iter(fresh(connection)?.0);
    if lines.is_empty() {
        return Ok(());
    }
    lines.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let sums = Billed::COUNTS.map(|name| format!("{name} = {name} + excluded.{name}")).join(", ");
    let mut upsert = connection.prepare_cached(&format!(
        "INSERT INTO usage (start, tenant, key, model, cost, {}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
         ON CONFLICT DO UPDATE SET cost = cost + excluded.cost, {sums}",
        Billed::COUNTS.join(", ")
    ))?;
    for ((start, Payer { tenant, key, model }), mut billed) in lines {
        let names = [tenant, key, model].map(|name| Value::Text(name.into()));
        let counts = billed.counts().map(|count| Value::Integer(count.cast_signed()));
        let values = [start.into()].into_iter().chain(names).chain([billed.cost.into()]).chain(counts);
        upsert.execute(params_from_iter(values))?;
    }
    connection.execute("DELETE FROM fresh_usage", [])?;
    Ok(())
}

fn fresh(connection: &Connection) -> Result<UsageLines> {
    let (mut lines, mut statement) =
        (UsageLines::default(), connection.prepare_cached("SELECT lines FROM fresh_usage")?);
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        lines
            .merge_encoded(blob(row, 0)?)
            .ok_or_else(|| Error::Damaged("its usage cannot be read".into()))?;
    }
    Ok(lines)
}

/// A payer may come more than once.
pub fn read(connection: &Connection, range: Range, tenant: Option<&str>) -> Result<Vec<(Payer, Billed)>> {
    let (from, to) = (range.from.as_second(), range.to.as_second());
    let mut statement = connection.prepare(&format!(
        "SELECT tenant, key, model, sum(cost), {} FROM usage
         WHERE start >= ?1 AND start < ?2 AND tenant = coalesce(?3, tenant) GROUP BY 1, 2, 3",
        Billed::COUNTS.map(|name| format!("sum({name})")).join(", ")
    ))?;
    let folded = statement.query_map((from, to, tenant), |row| {
        let mut billed = Billed { cost: row.get(3)?, ..Billed::default() };
        for (count, position) in billed.counts().into_iter().zip(4..) {
            *count = row.get::<_, i64>(position)?.unsigned_abs();
        }
        Ok((Payer { tenant: load(row, 0)?, key: load(row, 1)?, model: load(row, 2)? }, billed))
    })?;
    let fresh = fresh(connection)?.0.into_iter().filter_map(|((start, payer), billed)| {
        ((from..to).contains(&start) && tenant.is_none_or(|it| it == payer.tenant))
            .then_some(Ok((payer, billed)))
    });
    Ok(folded.chain(fresh).collect::<rusqlite::Result<_>>()?)
}

pub fn remove_old(connection: &Connection, oldest: Timestamp) -> Result<()> {
    // A day's line holds what came up to a day after its start.
    connection.execute("DELETE FROM usage WHERE start < ? - 86400", [oldest.as_second()])?;
    Ok(())
}
