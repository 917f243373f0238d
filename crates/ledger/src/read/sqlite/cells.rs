//! Reads rollups.

use foldhash::HashMap;
use rusqlite::Connection;

use crate::error::Result;
use crate::read::rollups::{Merger, Placing};
use crate::read::source::Budget;
use crate::rollup::cover::Run;
use crate::store::columns::load;
use crate::store::rollups::blob;

/// For each row of its budget, a read may list this many cells and merge this many bytes.
const LISTED_CELLS_PER_ROW: u64 = 4;
const MERGED_BYTES_PER_ROW: u64 = 250;
/// Fetching a cell costs as much as merging this much more.
const CELL_COST_BYTES: u64 = 200;
/// Cells whose sizes stand for those of all.
const WEIGHED_CELLS: usize = 200;

/// A stored cell that the question needs.
struct Wanted {
    rowid: i64,
    start: i64,
    placing: Placing,
}

pub fn merge(connection: &Connection, runs: &[Run], merger: &mut Merger<'_>, budget: Budget) -> Result<bool> {
    let max_listed = budget.tested.saturating_mul(LISTED_CELLS_PER_ROW);
    let Some(wanted) = wanted_cells(connection, runs, merger, max_listed)? else { return Ok(false) };
    if cost_bytes(connection, &wanted)? > budget.tested.saturating_mul(MERGED_BYTES_PER_ROW) {
        return Ok(false);
    }
    let mut stored = connection.prepare("SELECT cell FROM rollups WHERE rowid = ?")?;
    for Wanted { rowid, start, placing } in wanted {
        stored.query_row([rowid], |row| {
            let bytes = blob(row, 0)?;
            Ok(merger.add(placing, start, |cell| cell.merge_encoded(bytes)))
        })??;
    }

    let sql = "SELECT start, dimensions, cell FROM fresh_rollups WHERE start >= ? AND start < ?";
    let mut statement = connection.prepare(sql)?;
    let mut fresh = statement.query((runs.first().map(|run| run.from), runs.last().map(|run| run.to)))?;
    while let Some(row) = fresh.next()? {
        if let Some(placing) = merger.place(&load(row, 1)?) {
            let bytes = blob(row, 2)?;
            merger.add(placing, row.get(0)?, |cell| cell.merge_encoded(bytes))?;
        }
    }
    Ok(true)
}

fn cost_bytes(connection: &Connection, wanted: &[Wanted]) -> Result<u64> {
    let mut length = connection.prepare("SELECT length(cell) FROM rollups WHERE rowid = ?")?;
    let stride = wanted.len() / WEIGHED_CELLS + 1;
    let costs = wanted.iter().step_by(stride).map(|cell| {
        let bytes: u32 = length.query_row([cell.rowid], |row| row.get(0))?;
        Ok((u64::from(bytes) + CELL_COST_BYTES) * stride as u64)
    });
    costs.sum()
}

/// `None` if the runs have over `max_listed` cells.
fn wanted_cells(
    connection: &Connection,
    runs: &[Run],
    merger: &mut Merger<'_>,
    max_listed: u64,
) -> Result<Option<Vec<Wanted>>> {
    let mut placings: HashMap<i64, Option<Placing>> = HashMap::default();
    let mut series = connection.prepare("SELECT dimensions FROM rollup_series WHERE id = ?")?;
    // The index alone lists the cells, so those that a filter leaves out are never read.
    let mut cells = connection.prepare(
        "SELECT series, start, rowid FROM rollups WHERE width = ? AND detail = ? AND start >= ? AND start < ?",
    )?;
    let (mut wanted, mut listed) = (Vec::new(), 0);
    for run in runs {
        let mut rows = cells.query((run.width, merger.question.detail() as u8, run.from, run.to))?;
        while let Some(row) = rows.next()? {
            listed += 1;
            if listed > max_listed {
                return Ok(None);
            }
            let id = row.get(0)?;
            let placing = match placings.get(&id) {
                Some(&placing) => placing,
                None => {
                    let placing = merger.place(&series.query_row([id], |row| load(row, 0))?);
                    *placings.entry(id).or_insert(placing)
                }
            };
            if let Some(placing) = placing {
                wanted.push(Wanted { rowid: row.get(2)?, start: row.get(1)?, placing });
            }
        }
    }
    Ok(Some(wanted))
}
