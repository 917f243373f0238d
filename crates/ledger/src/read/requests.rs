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
    /// Searches to the end, however long that takes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub thorough: bool,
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub requests: Vec<Record>,
    /// Whether the search stopped early, so that requests which belong in the list may be missing.
    pub partial: bool,
}

impl Reader {
    /// The newest record with this request id, uid or trace id.
    pub fn record(&self, id: &str) -> Result<Option<Record>> {
        // A client may send one id with every request, so only the last rows that have it are compared.
        let [by_id, by_uid, by_trace] = ["id = ?1", "uid = ?1 AND uid <> id", "trace_id = lower(?1)"].map(|test| {
            format!("SELECT * FROM (SELECT number FROM requests WHERE {test} ORDER BY number DESC LIMIT 10000)")
        });
        let sql = format!(
            "{} WHERE number IN ({by_id} UNION ALL {by_uid} UNION ALL {by_trace})
             ORDER BY +arrived_at DESC, number DESC LIMIT 1",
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

    pub fn search(&self, query: &ListQuery, now: Timestamp) -> Result<Listing> {
        let limit = query.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT) as usize;
        let found = self.find_first(query, query.selection.range(now)?, limit)?;
        let mut statement = self.connection.prepare(&format!("{} WHERE number = ?", *SELECT))?;
        let records = found.numbers.iter().map(|number| statement.query_row([number], rows::record));
        Ok(Listing { requests: records.collect::<rusqlite::Result<_>>()?, partial: found.partial })
    }

    /// [`Self::search`], for a caller that only wants examples.
    pub fn list(&self, query: &ListQuery, now: Timestamp) -> Result<Vec<Record>> {
        Ok(self.search(query, now)?.requests)
    }
}
