//! The `ledger` table, whose one row speaks for the whole file.

use jiff::Timestamp;
use rusqlite::Connection;

use super::columns::{Column, load};
use crate::error::Result;
use crate::{LengthEdges, Range, Totals};

#[derive(Clone, Default)]
pub struct Head {
    pub totals: Totals,
    pub output_length_edges: LengthEdges,
    /// From the first arrival to the last end.
    pub span: Option<Range>,
    /// Retention has removed the rows that arrived before this.
    pub rows_from: Option<Timestamp>,
}

pub fn read(connection: &Connection) -> Result<Head> {
    let sql = "SELECT requests, prompt_tokens, output_tokens, output_length_edges, first_at, last_at, rows_from FROM ledger";
    Ok(connection.query_row(sql, [], |row| {
        let total = |position| row.get::<_, i64>(position).map(i64::unsigned_abs);
        Ok(Head {
            totals: Totals { requests: total(0)?, prompt_tokens: total(1)?, output_tokens: total(2)? },
            output_length_edges: load(row, 3)?,
            span: Option::zip(load(row, 4)?, load(row, 5)?).map(|(from, to)| Range { from, to }),
            rows_from: load(row, 6)?,
        })
    })?)
}

pub fn add(connection: &Connection, totals: Totals, span: Range, edges: &LengthEdges) -> Result<()> {
    let mut statement = connection.prepare_cached(
        "UPDATE ledger SET requests = requests + ?1, prompt_tokens = prompt_tokens + ?2,
             output_tokens = output_tokens + ?3, first_at = min(coalesce(first_at, ?4), ?4),
             last_at = max(coalesce(last_at, ?5), ?5), output_length_edges = ?6",
    )?;
    let [requests, prompt, output] =
        [totals.requests, totals.prompt_tokens, totals.output_tokens].map(u64::cast_signed);
    statement.execute((requests, prompt, output, span.from.store(), span.to.store(), edges.store()))?;
    Ok(())
}

pub fn note_rows_removed(connection: &Connection, before: Timestamp) -> Result<()> {
    connection.execute("UPDATE ledger SET rows_from = max(coalesce(rows_from, ?1), ?1)", [before.store()])?;
    Ok(())
}
