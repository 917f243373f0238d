//! Finding and listing records.

use jiff::Timestamp;
use rusqlite::{OptionalExtension, params_from_iter};
use serde::{Deserialize, Serialize};
use weir_types::Record;

use super::Reader;
use super::filter::Condition;
use crate::Selection;
use crate::error::Result;
use crate::store::rows::{self, SELECT};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 10_000;

/// As a query string: `since=1h&tenant=etl&order=slowest&limit=20`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ListQuery {
    #[serde(default)]
    pub order: Order,
    /// 100 by default, and 10,000 at most.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
    #[serde(flatten)]
    pub selection: Selection,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Newest,
    Oldest,
    Slowest,
    SlowestFirstToken,
    LongestWait,
}

impl Order {
    fn sql(self) -> &'static str {
        match self {
            Self::Newest => "arrived_at DESC",
            Self::Oldest => "arrived_at",
            Self::Slowest => "total_ms DESC",
            Self::SlowestFirstToken => "ttft_ms DESC",
            Self::LongestWait => "queue_ms + engine_wait_ms DESC",
        }
    }
}

impl Reader {
    /// The newest record with this request id, uid or trace id.
    pub fn record(&self, id: &str) -> Result<Option<Record>> {
        let sql = format!(
            "{} WHERE rowid IN (SELECT rowid FROM requests WHERE id = ?1
                 UNION ALL SELECT rowid FROM requests WHERE uid = ?1 AND uid <> id
                 UNION ALL SELECT rowid FROM requests WHERE trace_id = lower(?1))
             ORDER BY +arrived_at DESC, rowid DESC LIMIT 1",
            *SELECT
        );
        Ok(self.connection.query_row(&sql, [id], rows::record).optional()?)
    }

    pub(super) fn scan_where(
        &self,
        condition: &Condition,
        mut visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare(&format!("{} WHERE {}", *SELECT, condition.sql))?;
        let mut records = statement.query_map(params_from_iter(&condition.values), rows::record)?;
        records.try_for_each(|record| visit(record?))
    }

    pub fn list(&self, query: &ListQuery, now: Timestamp) -> Result<Vec<Record>> {
        let Condition { sql, values } =
            Condition::new(query.selection.range(now)?, &query.selection.checked_filters()?)?;
        let (order, limit) = (query.order.sql(), query.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT));
        // The inner query sorts row ids and not whole rows, and often needs only the index.
        let chosen = format!("SELECT rowid FROM requests WHERE {sql} ORDER BY {order} LIMIT {limit}");
        let mut statement =
            self.connection.prepare(&format!("{} WHERE rowid IN ({chosen}) ORDER BY {order}", *SELECT))?;
        let records = statement.query_map(params_from_iter(values), rows::record)?;
        Ok(records.collect::<rusqlite::Result<_>>()?)
    }
}
