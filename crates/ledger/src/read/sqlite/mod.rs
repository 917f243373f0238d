//! Reads the SQLite file.

mod candidates;
mod cells;
mod condition;
mod engines;
mod search;
mod sql;
mod tenants;

use std::path::Path;

use rusqlite::{Connection, OptionalExtension, params_from_iter};
use weir_types::{EngineSample, Name, Record, ServiceEvent};

use self::condition::Condition;
use super::rollups::Merger;
use super::source::{Budget, Rows, Source};
use super::{Listing, Order, SqlQuery, SqlResult};
use crate::error::Result;
use crate::rollup::cover::{Run, Tier};
use crate::store::columns::Column;
use crate::store::head::{self, Head};
use crate::store::keys::Level;
use crate::store::rows::{self, SELECT};
use crate::store::{gaps, open, rollups, usage};
use crate::{Billed, Payer, Range};

/// One read transaction.
pub struct File(Connection);

impl File {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let connection = open::for_reading(data_dir)?;
        connection.execute_batch("BEGIN")?;
        Ok(Self(connection))
    }
}

impl Source for File {
    fn head(&self) -> Result<Head> {
        head::read(&self.0)
    }

    fn record(&self, id: &str, among: &Rows) -> Result<Option<Record>> {
        // A client may send one id with every request, so only the last rows that have it are compared.
        let [by_id, by_uid, by_trace] = ["id = ?1", "uid = ?1 AND uid <> id", "trace_id = lower(?1)"].map(|test| {
            format!("SELECT * FROM (SELECT number FROM requests WHERE {test} ORDER BY number DESC LIMIT 10000)")
        });
        let among = Condition::new(among);
        // The plus keeps SQLite from going by the index of times.
        let sql = format!(
            "{} WHERE number IN ({by_id} UNION ALL {by_uid} UNION ALL {by_trace}) AND {}
             ORDER BY +arrived_at DESC, number DESC LIMIT 1",
            *SELECT,
            among.sql.replace("arrived_at", "+arrived_at")
        );
        let values = [id.to_owned().into()].into_iter().chain(among.values);
        Ok(self.0.query_row(&sql, params_from_iter(values), rows::record).optional()?)
    }

    fn list(&self, rows: &Rows, order: Order, limit: usize, budget: Budget) -> Result<Listing> {
        let found = search::first(&self.0, rows, order, limit, budget)?;
        let mut statement = self.0.prepare(&format!("{} WHERE number = ?", *SELECT))?;
        let records = found.numbers.iter().map(|number| statement.query_row([number], rows::record));
        Ok(Listing {
            requests: records.collect::<rusqlite::Result<_>>()?,
            partial: found.partial,
            ..Listing::default()
        })
    }

    fn affordable_level(&self, rows: &Rows, budget: Budget) -> Result<Level> {
        candidates::affordable_level(&self.0, rows, budget)
    }

    fn has_more_rows(&self, rows: &Rows, than: u64) -> Result<bool> {
        let condition = candidates::condition(&self.0, rows)?;
        let sql = format!("SELECT 1 FROM requests WHERE {} LIMIT 1 OFFSET {than}", condition.sql);
        Ok(self.0.prepare(&sql)?.exists(params_from_iter(&condition.values))?)
    }

    fn scan(&self, rows: &Rows, visit: &mut dyn FnMut(Record) -> Result<()>) -> Result<()> {
        let condition = candidates::condition(&self.0, rows)?;
        let mut statement = self.0.prepare(&format!("{} WHERE {}", *SELECT, condition.sql))?;
        let mut records = statement.query_map(params_from_iter(&condition.values), rows::record)?;
        records.try_for_each(|record| visit(record?))
    }

    fn two_tenants(&self, rows: &Rows, test: &str, budget: Budget) -> Result<Option<Vec<Name>>> {
        tenants::first_two(&self.0, rows, test, budget)
    }

    fn is_sampled(&self, range: Range) -> Result<bool> {
        let sql = "SELECT 1 FROM main.requests INDEXED BY requests_sampled WHERE arrived_at >= ? AND arrived_at < ? AND weight <> 1";
        Ok(self.0.prepare(sql)?.exists((range.from.store(), range.to.store()))?
            || gaps::any_sampled(&self.0, range)?)
    }

    fn dropped_rows(&self, range: Range) -> Result<u64> {
        gaps::dropped_rows(&self.0, range)
    }

    fn tiers(&self) -> Result<Vec<Tier>> {
        rollups::tiers(&self.0)
    }

    fn merge_cells(&self, runs: &[Run], merger: &mut Merger<'_>, budget: Budget) -> Result<bool> {
        cells::merge(&self.0, runs, merger, budget)
    }

    fn gaps_reach_rollups(&self) -> bool {
        false
    }

    fn usage(&self, range: Range, tenant: Option<&str>) -> Result<Vec<(Payer, Billed)>> {
        usage::read(&self.0, range, tenant)
    }

    fn samples(&self, range: Range, backend: Option<&str>, limit: u32) -> Result<Vec<EngineSample>> {
        engines::samples(&self.0, range, backend, limit)
    }

    fn events(&self, range: Range, backend: Option<&str>, limit: u32) -> Result<Vec<ServiceEvent>> {
        engines::events(&self.0, range, backend, limit)
    }

    fn alert_events(&self, limit: u32) -> Result<Vec<ServiceEvent>> {
        engines::alert_events(&self.0, limit)
    }

    fn query(self: Box<Self>, query: &SqlQuery) -> Result<SqlResult> {
        sql::query(self.0, query)
    }
}
