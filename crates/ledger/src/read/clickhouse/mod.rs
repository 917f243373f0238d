//! Reads ClickHouse, which holds the records of many gateways.

mod cells;
mod condition;
mod engines;
mod receipts;

use std::time::Duration;

use jiff::Timestamp;
use weir_types::{EngineSample, Name, Record, ServiceEvent};

use self::condition::{condition, during};
use super::rollups::Merger;
use super::source::{Budget, Rows, Source, halvings};
use super::{Listing, Order, SqlQuery, SqlResult};
use crate::clickhouse::shipment::UsageRow;
use crate::clickhouse::{text, time};
use crate::error::Result;
use crate::rollup::cover::{Run, Tier};
use crate::selection::before;
use crate::store::head::Head;
use crate::store::keys::Level;
use crate::{Billed, ClickHouse, Error, Payer, Range};

/// ClickHouse tests this many rows in the time that SQLite takes for one.
const SPEED: u64 = 20;
/// A list by time looks at this much of its range first, since that usually fills it.
const FIRST_LOOKS: [Duration; 2] = [Duration::from_mins(10), Duration::from_hours(24)];

pub struct Database {
    server: ClickHouse,
    head: Head,
    tiers: Vec<Tier>,
}

impl Database {
    pub fn open(server: &ClickHouse, now: Timestamp) -> Result<Self> {
        let (head, tiers) = receipts::read(server, now)?;
        Ok(Self { server: server.clone(), head, tiers })
    }

    /// FINAL hides a row that was sent twice. Its copies are equal, so they can be tested before that.
    fn requests(&self, condition: &str) -> String {
        format!("{}.requests FINAL PREWHERE {condition}", self.server.database)
    }

    /// It may count a row twice.
    fn rough_count(&self, condition: &str, limit: Option<u64>) -> Result<u64> {
        let rows = format!("{}.requests WHERE {condition}", self.server.database);
        let rows = limit.map_or(rows.clone(), |limit| format!("(SELECT 1 FROM {rows} LIMIT {limit})"));
        self.server.value("count()", &rows)
    }

    fn first(&self, rows: &Rows, order: Order, limit: usize) -> Result<Vec<Record>> {
        let rank = match order {
            Order::Newest => "arrived_at DESC",
            Order::Oldest => "arrived_at",
            Order::Slowest => "total_ms DESC",
            Order::SlowestFirstToken => "ttft_ms DESC NULLS LAST",
            Order::LongestWait => "queue_ms + engine_wait_ms DESC",
        };
        let (key, order) =
            ("level, arrived_at, origin, number", format!("ORDER BY {rank}, number DESC, origin"));
        // Only the chosen rows are read in all their columns.
        let chosen = format!(
            "({key}) IN (SELECT {key} FROM {} {order} LIMIT {limit})",
            self.requests(&condition(rows))
        );
        self.server.all(&format!("SELECT * FROM {} {order}", self.requests(&chosen)))
    }
}

impl Source for Database {
    fn head(&self) -> Result<Head> {
        Ok(self.head.clone())
    }

    fn record(&self, id: &str, among: &Rows) -> Result<Option<Record>> {
        let newest = "ORDER BY arrived_at DESC, number DESC LIMIT 1";
        let by = [("id", id), ("uid", id), ("trace_id", &id.to_ascii_lowercase())].map(|(column, id)| {
            format!(
                "(SELECT * FROM {}.requests WHERE {column} = {} AND {} {newest})",
                self.server.database,
                text(id),
                condition(among)
            )
        });
        Ok(self.server.all(&format!("SELECT * FROM ({}) {newest}", by.join(" UNION ALL ")))?.pop())
    }

    fn list(&self, rows: &Rows, order: Order, limit: usize, _: Budget) -> Result<Listing> {
        let whole = rows.arrivals;
        let recorded = self.head.span.map_or(whole, |span| whole.within(span));
        let looks = FIRST_LOOKS.into_iter().filter(|look| look.as_secs_f64() < recorded.seconds());
        for arrivals in looks.filter_map(|look| match order {
            Order::Newest => Some(Range { from: before(recorded.to, look), ..whole }),
            Order::Oldest => Some(Range { to: recorded.from.checked_add(look).ok()?, ..whole }),
            _ => None,
        }) {
            let requests = self.first(&Rows { arrivals, ..rows.clone() }, order, limit)?;
            if requests.len() == limit {
                return Ok(Listing { requests, ..Listing::default() });
            }
        }
        Ok(Listing { requests: self.first(rows, order, limit)?, ..Listing::default() })
    }

    fn affordable_level(&self, rows: &Rows, budget: Budget) -> Result<Level> {
        if budget == Budget::UNLIMITED {
            return Ok(0);
        }
        let in_range = self.rough_count(&during("arrived_at", rows.arrivals), None)?;
        if in_range <= budget.loaded {
            return Ok(0);
        }
        let pilot = Rows { level: halvings(in_range, budget.tested.saturating_mul(SPEED)), ..rows.clone() };
        Ok(halvings(self.rough_count(&condition(&pilot), None)? << pilot.level, budget.loaded))
    }

    fn has_more_rows(&self, rows: &Rows, than: u64) -> Result<bool> {
        Ok(self.rough_count(&condition(rows), Some(than + 1))? > than)
    }

    fn scan(&self, rows: &Rows, visit: &mut dyn FnMut(Record) -> Result<()>) -> Result<()> {
        self.server.each(&format!("SELECT * FROM {}", self.requests(&condition(rows))), visit)
    }

    fn two_tenants(&self, rows: &Rows, test: &str, budget: Budget) -> Result<Option<Vec<Name>>> {
        let most = budget.tested.saturating_mul(SPEED);
        if self.rough_count(&during("arrived_at", rows.arrivals), Some(most.saturating_add(1)))? > most {
            return Ok(None);
        }
        let passing = format!("{}.requests WHERE {} AND {test}", self.server.database, condition(rows));
        let tenants = format!("(SELECT DISTINCT tenant FROM {passing} ORDER BY tenant LIMIT 2)");
        self.server.value("groupArray(tenant)", &tenants).map(Some)
    }

    fn is_sampled(&self, range: Range) -> Result<bool> {
        let (database, from, to) = (&self.server.database, time(range.from), time(range.to));
        let gaps = format!("{database}.gaps WHERE dropped = 0 AND last_at > {from} AND first_at < {to}");
        Ok(self.server.value::<u64>("count()", &gaps)? > 0
            || self.rough_count(&format!("{} AND weight > 1", during("arrived_at", range)), Some(1))? > 0)
    }

    fn dropped_rows(&self, range: Range) -> Result<u64> {
        let (database, from, to) = (&self.server.database, time(range.from), time(range.to));
        self.server.value(
            "sum(dropped)",
            &format!("{database}.gaps FINAL WHERE last_at >= {from} AND first_at < {to}"),
        )
    }

    fn tiers(&self) -> Result<Vec<Tier>> {
        Ok(self.tiers.clone())
    }

    fn merge_cells(&self, runs: &[Run], merger: &mut Merger<'_>, budget: Budget) -> Result<bool> {
        cells::merge(&self.server, runs, merger, budget)
    }

    fn gaps_reach_rollups(&self) -> bool {
        true
    }

    fn usage(&self, range: Range, tenant: Option<&str>) -> Result<Vec<(Payer, Billed)>> {
        let (database, from, to) = (&self.server.database, range.from.as_second(), range.to.as_second());
        let table =
            format!("system.tables WHERE database = {} AND name = 'usage'", text(database.trim_matches('`')));
        if self.server.value::<u64>("count()", &table)? == 0 {
            return Ok(Vec::new());
        }
        let sums = Billed::COUNTS.iter().chain(&["cost"]).map(|name| format!("sum(usage.{name}) AS {name}"));
        let lines: Vec<UsageRow> = self.server.all(&format!(
            "SELECT tenant, key, model, {} FROM {database}.usage FINAL WHERE start >= {from} AND start < {to}{}
             GROUP BY tenant, key, model",
            sums.collect::<Vec<_>>().join(", "),
            tenant.map(|tenant| format!(" AND tenant = {}", text(tenant))).unwrap_or_default()
        ))?;
        Ok(lines.into_iter().map(|line| (line.payer, line.billed)).collect())
    }

    fn samples(&self, range: Range, backend: Option<&str>, limit: u32) -> Result<Vec<EngineSample>> {
        engines::samples(&self.server, range, backend, limit)
    }

    fn events(&self, range: Range, backend: Option<&str>, limit: u32) -> Result<Vec<ServiceEvent>> {
        engines::events(&self.server, range, backend, limit)
    }

    fn alert_events(&self, limit: u32) -> Result<Vec<ServiceEvent>> {
        engines::alert_events(&self.server, limit)
    }

    fn query(self: Box<Self>, _: &SqlQuery) -> Result<SqlResult> {
        let advice = "give --data-dir or --admin for one gateway's own file, or use ClickHouse's client";
        Err(Error::BadQuery(format!(
            "this ledger is in ClickHouse, and the statement is for SQLite; {advice}"
        )))
    }
}
