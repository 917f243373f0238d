//! What ClickHouse does not have yet. The two tables exist only in a ledger that has been told to ship.

use rusqlite::Connection;

use super::columns::{Column, load};
use super::gaps::Gap;
use super::rollups::blob;
use crate::clickhouse::parcel::Parcel;
use crate::clickhouse::shipment::{Seal, Shipment};
use crate::error::Result;
use crate::{Error, Range};

/// A shipment is closed once it has this much.
const SHIPMENT_BYTES: i64 = 4 << 20;

/// `spool_head` has one row. The parcels numbered up to `sealed_through` make the shipment that is under way.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS spool (
        number INTEGER PRIMARY KEY, requests INTEGER NOT NULL, first_at TEXT, last_at TEXT, parcel BLOB NOT NULL
    );
    CREATE TABLE IF NOT EXISTS spool_head (
        origin INTEGER NOT NULL, bytes INTEGER NOT NULL DEFAULT 0, requests INTEGER NOT NULL DEFAULT 0,
        sealed_through INTEGER, sender INTEGER, sequence INTEGER,
        gap_first_at TEXT, gap_last_at TEXT, gap_dropped INTEGER
    );
    INSERT INTO spool_head (origin) SELECT random() WHERE NOT EXISTS (SELECT 1 FROM spool_head)";

#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub bytes: u64,
    pub requests: u64,
}

pub fn create(connection: &Connection) -> Result<()> {
    Ok(connection.execute_batch(TABLES)?)
}

/// A random number that stands for this file.
pub fn origin(connection: &Connection) -> Result<i64> {
    Ok(connection.query_row("SELECT origin FROM spool_head", [], |row| row.get(0))?)
}

pub fn load_of(connection: &Connection) -> Result<Load> {
    Ok(connection.prepare_cached("SELECT bytes, requests FROM spool_head")?.query_row([], |row| {
        Ok(Load {
            bytes: row.get::<_, i64>(0)?.unsigned_abs(),
            requests: row.get::<_, i64>(1)?.unsigned_abs(),
        })
    })?)
}

pub fn push(connection: &Connection, parcel: &[u8], requests: u64, span: Option<Range>) -> Result<()> {
    let (from, to) = span.map(|span| (span.from, span.to)).unzip();
    let mut insert = connection.prepare_cached("INSERT INTO spool VALUES (NULL, ?, ?, ?, ?)")?;
    insert.execute((requests.cast_signed(), from.store(), to.store(), parcel))?;
    let mut count =
        connection.prepare_cached("UPDATE spool_head SET bytes = bytes + ?, requests = requests + ?")?;
    count.execute((parcel.len() as i64, requests.cast_signed()))?;
    Ok(())
}

/// The requests that found no room, of which ClickHouse has not been told.
pub fn gap(connection: &Connection) -> Result<Option<Gap>> {
    let mut statement =
        connection.prepare_cached("SELECT gap_first_at, gap_last_at, gap_dropped FROM spool_head")?;
    Ok(statement.query_row([], |row| {
        let Some(dropped) = row.get(2)? else { return Ok(None) };
        Ok(Some(Gap { first_at: load(row, 0)?, last_at: load(row, 1)?, dropped }))
    })?)
}

pub fn set_gap(connection: &Connection, gap: Option<Gap>) -> Result<()> {
    let (first_at, last_at) = gap.map(|gap| (gap.first_at, gap.last_at)).unzip();
    let mut statement = connection
        .prepare_cached("UPDATE spool_head SET gap_first_at = ?, gap_last_at = ?, gap_dropped = ?")?;
    statement.execute((first_at.store(), last_at.store(), gap.map(|gap| gap.dropped)))?;
    Ok(())
}

/// The shipment that is under way, or else the oldest parcels under `seal`. `None` if the spool is empty.
pub fn shipment(connection: &Connection, seal: Seal) -> Result<Option<Shipment>> {
    let sql = "SELECT sealed_through IS NOT NULL FROM spool_head";
    let may_have_arrived: bool = connection.query_row(sql, [], |row| row.get(0))?;
    if !may_have_arrived && !seal_oldest(connection, seal)? {
        return Ok(None);
    }
    let sealed = "FROM spool_head, spool WHERE number <= sealed_through";
    let mut parcel = Parcel::default();
    let mut statement = connection.prepare(&format!("SELECT parcel {sealed} ORDER BY number"))?;
    for absorbed in statement.query_map([], |row| Ok(parcel.absorb(blob(row, 0)?)))? {
        absorbed?.ok_or_else(|| Error::Damaged("a parcel in the spool cannot be read".into()))?;
    }
    let sql = format!("SELECT sender, sequence, min(first_at), max(last_at) {sealed}");
    Ok(Some(connection.query_row(&sql, [], |row| {
        let seal = Seal { sender: row.get(0)?, sequence: row.get(1)? };
        let span = Option::zip(load(row, 2)?, load(row, 3)?).map(|(from, to)| Range { from, to });
        Ok(Shipment { seal, parcel, span, may_have_arrived })
    })?))
}

/// Returns whether there were any.
fn seal_oldest(connection: &Connection, seal: Seal) -> Result<bool> {
    let mut sizes = connection.prepare_cached("SELECT number, length(parcel) FROM spool ORDER BY number")?;
    let (mut sizes, mut through, mut bytes) = (sizes.query([])?, None, 0);
    while bytes < SHIPMENT_BYTES
        && let Some(row) = sizes.next()?
    {
        (through, bytes) = (Some(row.get::<_, i64>(0)?), bytes + row.get::<_, i64>(1)?);
    }
    drop(sizes);
    let Some(through) = through else { return Ok(false) };
    // If a power cut took back the seal, the same parcels would go again under another.
    connection.execute_batch("PRAGMA synchronous = FULL")?;
    let sql = "UPDATE spool_head SET sealed_through = ?, sender = ?, sequence = ?";
    let sealed = connection.execute(sql, (through, seal.sender, seal.sequence));
    connection.execute_batch("PRAGMA synchronous = NORMAL")?;
    Ok(sealed? > 0)
}

/// Removes the shipment that has arrived, and returns how many requests it had.
pub fn remove_shipment(connection: &mut Connection) -> Result<u64> {
    let transaction = connection.transaction()?;
    let sealed = "FROM spool WHERE number <= (SELECT sealed_through FROM spool_head)";
    let sql = format!("SELECT coalesce(sum(length(parcel)), 0), coalesce(sum(requests), 0) {sealed}");
    let (bytes, requests): (i64, i64) =
        transaction.query_row(&sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    transaction.execute(&format!("DELETE {sealed}"), [])?;
    let sql = "UPDATE spool_head SET bytes = bytes - ?, requests = requests - ?, sealed_through = NULL";
    transaction.execute(sql, (bytes, requests))?;
    transaction.commit()?;
    Ok(requests.unsigned_abs())
}
