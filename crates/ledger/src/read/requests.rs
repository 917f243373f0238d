//! Finding and listing records.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_types::Record;

use super::Reader;
use super::source::{Budget, Rows};
use crate::Selection;
use crate::error::Result;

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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub requests: Vec<Record>,
    /// Whether the search stopped early, so that requests which belong in the list may be missing.
    pub partial: bool,
    /// Whether the range had requests whose rows have since been removed.
    #[serde(default)]
    pub cut_by_retention: bool,
}

impl Reader {
    /// The newest record with this request id, uid or trace id.
    pub fn record(&self, id: &str) -> Result<Option<Record>> {
        self.record_among(id, &Selection::default())
    }

    /// As [`Self::record`], of the requests that are selected.
    pub fn record_among(&self, id: &str, selection: &Selection) -> Result<Option<Record>> {
        self.source.record(id, &Rows::new(selection.range(Timestamp::MAX)?, selection.checked_filters()?))
    }

    pub fn search(&self, query: &ListQuery, now: Timestamp) -> Result<Listing> {
        let range = self.asked_range(&query.selection, now)?;
        let rows = Rows::new(range, query.selection.checked_filters()?);
        let limit = query.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT) as usize;
        let budget = if query.thorough { Budget::UNLIMITED } else { self.budget };
        let listing = self.source.list(&rows, query.order, limit, budget)?;
        Ok(Listing { cut_by_retention: self.has_removed_rows(range), ..listing })
    }

    /// [`Self::search`], for a caller that only wants examples.
    pub fn list(&self, query: &ListQuery, now: Timestamp) -> Result<Vec<Record>> {
        Ok(self.search(query, now)?.requests)
    }
}
