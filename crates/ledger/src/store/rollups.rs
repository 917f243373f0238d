//! Writing rollups.
//!
//! Each flush appends its cells to `fresh_rollups`, which is cheap. Every few seconds they are folded into the
//! tiers, so a long-lived cell is rewritten once a fold and not once a flush. Readers add the two up.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension};

use super::columns::{Column, load};
use crate::error::Result;
use crate::rollup::cover::Tier;
use crate::rollup::series::Series;
use crate::rollup::{Cell, Cells, Detail, bucket_start, each_rollup};

/// With this many series in a bucket, new ones lose their tenant.
const SERIES_WITH_TENANTS: u32 = 4000;
/// With this many, they keep only their outline.
const MAX_SERIES: u32 = 5000;
/// Fresh cells in one fold, so that a fold never keeps rows waiting for long.
const FOLD_CELLS: u32 = 20_000;
/// What a row and its index entry take beside the cell.
pub const ROW_OVERHEAD_BYTES: i64 = 48;

/// Finest first.
pub fn tiers(connection: &Connection) -> Result<Vec<Tier>> {
    let mut statement =
        connection.prepare_cached("SELECT width, kept_from, size_bytes FROM rollup_tiers ORDER BY 1")?;
    let tiers = statement.query_map([], |row| {
        Ok(Tier { width: row.get(0)?, kept_from: row.get(1)?, size_bytes: row.get(2)? })
    })?;
    Ok(tiers.collect::<rusqlite::Result<_>>()?)
}

pub fn append(connection: &Connection, cells: &Cells) -> Result<()> {
    let mut statement = connection.prepare_cached("INSERT INTO fresh_rollups VALUES (?, ?, ?)")?;
    for ((start, series), cell) in cells {
        statement.execute((start, series.store(), cell.encode()))?;
    }
    Ok(())
}

/// Returns whether fresh cells may be left.
pub fn fold(connection: &Connection) -> Result<bool> {
    let (fresh, more) = take_fresh(connection)?;
    if fresh.is_empty() {
        return Ok(false);
    }
    let last_start = fresh.keys().map(|(start, _)| *start).max().unwrap_or_default();
    let mut folder = Folder { connection, last_start, ids: HashMap::default(), crowds: HashMap::default() };
    let tiers = tiers(connection)?;
    each_rollup(fresh, |width, detail, cells| -> Result<()> {
        let kept_from = tiers.iter().find(|tier| tier.width == width).map_or(0, |tier| tier.kept_from);
        let mut grown_bytes = 0;
        for ((start, series), cell) in cells.iter().filter(|((start, _), _)| *start >= kept_from) {
            grown_bytes += folder.add((width, detail, *start), series, cell)?;
        }
        let sql = "UPDATE rollup_tiers SET size_bytes = size_bytes + ? WHERE width = ?";
        connection.execute(sql, (grown_bytes, width))?;
        Ok(())
    })?;
    Ok(more)
}

fn take_fresh(connection: &Connection) -> Result<(Cells, bool)> {
    let mut fresh = Cells::default();
    let mut parsed: HashMap<Vec<u8>, Series> = HashMap::default();
    let mut statement = connection
        .prepare_cached("SELECT start, dimensions, cell, rowid FROM fresh_rollups ORDER BY rowid LIMIT ?")?;
    let mut rows = statement.query([FOLD_CELLS])?;
    let (mut taken, mut last) = (0, 0_i64);
    while let Some(row) = rows.next()? {
        let text = row.get_ref(1)?.as_bytes().unwrap_or_default();
        let series = match parsed.get(text) {
            Some(series) => series.clone(),
            None => parsed.entry(text.into()).or_insert(load(row, 1)?).clone(),
        };
        fresh.entry((row.get(0)?, series)).or_default().merge_encoded(blob(row, 2)?)?;
        (taken, last) = (taken + 1, row.get(3)?);
    }
    connection.execute("DELETE FROM fresh_rollups WHERE rowid <= ?", [last])?;
    Ok((fresh, taken == FOLD_CELLS))
}

pub fn blob<'a>(row: &'a rusqlite::Row<'_>, position: usize) -> rusqlite::Result<&'a [u8]> {
    Ok(row.get_ref(position)?.as_blob()?)
}

/// Width, detail and start.
type Bucket = (i64, Detail, i64);

struct Folder<'a> {
    connection: &'a Connection,
    last_start: i64,
    ids: HashMap<Series, i64>,
    /// How many series each bucket has.
    crowds: HashMap<Bucket, u32>,
}

impl Folder<'_> {
    /// Returns by how many bytes the tier grew.
    fn add(&mut self, bucket: Bucket, series: &Series, cell: &Cell) -> Result<i64> {
        let choices = [(series.clone(), SERIES_WITH_TENANTS), (series.among_other_tenants(), MAX_SERIES)];
        for (series, room) in choices.into_iter().chain([(series.overflowed(), u32::MAX)]) {
            if let Some(grown_bytes) = self.merge_into_stored(bucket, &series, cell)? {
                return Ok(grown_bytes);
            }
            let crowd = self.crowd(bucket)?;
            if *crowd < room {
                *crowd += 1;
                let (id, bytes) = (self.intern(series)?, cell.encode());
                let mut insert =
                    self.connection.prepare_cached("INSERT INTO rollups VALUES (?, ?, ?, ?, ?)")?;
                insert.execute((bucket.0, bucket.1 as u8, bucket.2, id, &bytes))?;
                return Ok(bytes.len() as i64 + ROW_OVERHEAD_BYTES);
            }
        }
        Ok(0)
    }

    fn merge_into_stored(&mut self, bucket: Bucket, series: &Series, cell: &Cell) -> Result<Option<i64>> {
        let Some(id) = self.known_id(series)? else { return Ok(None) };
        let sql =
            "SELECT rowid, cell FROM rollups WHERE width = ? AND detail = ? AND start = ? AND series = ?";
        let stored =
            self.connection.prepare_cached(sql)?.query_row((bucket.0, bucket.1 as u8, bucket.2, id), |row| {
                Ok((row.get::<_, i64>(0)?, row.get::<_, Vec<u8>>(1)?))
            });
        let Some((rowid, old)) = stored.optional()? else { return Ok(None) };
        let mut sum = Cell::default();
        sum.merge_encoded(&old)?;
        sum.merge(cell);
        let new = sum.encode();
        self.connection
            .prepare_cached("UPDATE rollups SET cell = ? WHERE rowid = ?")?
            .execute((&new, rowid))?;
        Ok(Some(new.len() as i64 - old.len() as i64))
    }

    fn crowd(&mut self, bucket: Bucket) -> Result<&mut u32> {
        Ok(match self.crowds.entry(bucket) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let sql = "SELECT count(*) FROM rollups WHERE width = ? AND detail = ? AND start = ?";
                let key = (bucket.0, bucket.1 as u8, bucket.2);
                unknown.insert(self.connection.prepare_cached(sql)?.query_row(key, |row| row.get(0))?)
            }
        })
    }

    /// Also notes that the series is still in use, so that retention keeps it.
    fn known_id(&mut self, series: &Series) -> Result<Option<i64>> {
        if let Some(&id) = self.ids.get(series) {
            return Ok(Some(id));
        }
        let sql =
            "UPDATE rollup_series SET last_start = max(last_start, ?) WHERE dimensions = ? RETURNING id";
        let values = (bucket_start(self.last_start, 86_400), series.store());
        let id = self.connection.prepare_cached(sql)?.query_row(values, |row| row.get(0)).optional()?;
        self.ids.extend(id.map(|id| (series.clone(), id)));
        Ok(id)
    }

    fn intern(&mut self, series: Series) -> Result<i64> {
        if let Some(&id) = self.ids.get(&series) {
            return Ok(id);
        }
        let mut insert = self.connection.prepare_cached("INSERT INTO rollup_series VALUES (NULL, ?, ?)")?;
        let id = insert.insert((series.store(), bucket_start(self.last_start, 86_400)))?;
        self.ids.insert(series, id);
        Ok(id)
    }
}
