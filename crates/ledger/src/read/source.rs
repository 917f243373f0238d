//! What a reader needs of the place where a ledger is kept.

use jiff::Timestamp;
use weir_types::{EngineSample, Name, Record, ServiceEvent};

use super::rollups::Merger;
use super::{Listing, Order, SqlQuery, SqlResult};
use crate::error::Result;
use crate::rollup::cover::{Run, Tier};
use crate::selection::Filters;
use crate::store::head::Head;
use crate::store::keys::{Level, TOP_RANDOM_LEVEL};
use crate::{Billed, Payer, Range};

pub trait Source: Send {
    fn head(&self) -> Result<Head>;

    /// The newest with this request id, uid or trace id, of those that pass the filters.
    fn record(&self, id: &str, among: &Rows) -> Result<Option<Record>>;
    fn list(&self, rows: &Rows, order: Order, limit: usize, budget: Budget) -> Result<Listing>;
    /// The lowest [`Rows::level`] at which reading them stays within the budget.
    fn affordable_level(&self, rows: &Rows, budget: Budget) -> Result<Level>;
    fn has_more_rows(&self, rows: &Rows, than: u64) -> Result<bool>;
    /// In any order.
    fn scan(&self, rows: &Rows, visit: &mut dyn FnMut(Record) -> Result<()>) -> Result<()>;
    /// Up to two of the tenants of those that also pass `test`, which is SQL. `None` if that is beyond the budget.
    fn two_tenants(&self, rows: &Rows, test: &str, budget: Budget) -> Result<Option<Vec<Name>>>;
    /// Whether any row stands for more than one request, or sampling has left a gap.
    fn is_sampled(&self, range: Range) -> Result<bool>;
    fn dropped_rows(&self, range: Range) -> Result<u64>;

    /// Finest first.
    fn tiers(&self) -> Result<Vec<Tier>>;
    /// Gives the merger the cells of these runs. If they are beyond the budget, it gives none and returns false.
    fn merge_cells(&self, runs: &[Run], merger: &mut Merger<'_>, budget: Budget) -> Result<bool>;
    /// Whether rollups may lack the requests whose rows were dropped.
    fn gaps_reach_rollups(&self) -> bool;

    /// A payer may come more than once.
    fn usage(&self, range: Range, tenant: Option<&str>) -> Result<Vec<(Payer, Billed)>>;

    /// Oldest first, spread evenly over the range if it has more than about `limit`.
    fn samples(&self, range: Range, backend: Option<&str>, limit: u32) -> Result<Vec<EngineSample>>;
    /// Newest first, without alerts.
    fn events(&self, range: Range, backend: Option<&str>, limit: u32) -> Result<Vec<ServiceEvent>>;
    /// Newest first.
    fn alert_events(&self, limit: u32) -> Result<Vec<ServiceEvent>>;

    fn query(self: Box<Self>, query: &SqlQuery) -> Result<SqlResult>;
}

/// Some of the rows of `requests`.
#[derive(Debug, Clone)]
pub struct Rows {
    pub arrivals: Range,
    pub filters: Filters,
    /// Leaves out those that ended before it.
    pub open_at: Option<Timestamp>,
    /// Keeps a uniform sample of one row in 2^level.
    pub level: Level,
}

impl Rows {
    pub fn new(arrivals: Range, filters: Filters) -> Self {
        Self { arrivals, filters, open_at: None, level: 0 }
    }

    pub fn one_row_in(&self) -> u32 {
        1 << self.level
    }
}

/// What a read may spend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    /// Rows to test against the filters.
    pub tested: u64,
    /// Rows to load and add up, which costs several times as much.
    pub loaded: u64,
}

impl Budget {
    pub const UNLIMITED: Self = Self { tested: u64::MAX, loaded: u64::MAX };

    pub const fn of(rows: u64) -> Self {
        Self { tested: rows, loaded: rows / 5 }
    }
}

/// How often `rows` must be halved to come within `budget`.
pub fn halvings(rows: u64, budget: u64) -> Level {
    (0..TOP_RANDOM_LEVEL).find(|&times| rows >> times <= budget).unwrap_or(TOP_RANDOM_LEVEL)
}
