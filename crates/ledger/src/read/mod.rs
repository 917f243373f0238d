//! Reading a ledger, from any process and whether or not it is being written.
//!
//! What a question means, and what it may cost, is decided here. A [`Source`] only fetches.

mod clickhouse;
mod engines;
mod excerpt;
mod groups;
mod requests;
mod responses;
mod rollups;
mod source;
mod sql;
mod sqlite;
mod stats;
mod summary;
mod usage;

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use weir_types::Record;

pub use self::groups::{Group, Grouping, Groups};
pub use self::requests::{ListQuery, Listing, Order};
use self::source::{Budget, Source};
pub use self::sql::{SqlQuery, SqlResult};
pub use self::stats::{Percentiles, Rates, Stats, WaitedBehind};
pub use self::summary::{Basis, Effort, Kind, Summary};
use crate::error::Result;
use crate::selection::before;
use crate::store::head::Head;
use crate::{ClickHouse, LengthEdges, Range, Selection, Totals};

const BUDGET_ROWS: u64 = 100_000;
/// Records from further ahead than this were made while a clock was wrong.
const CLOCK_SKEW: Duration = Duration::from_mins(1);

/// A view of a ledger. Opening is cheap.
///
/// A view of a file is of the moment at which it was opened, so that the parts of one answer agree. Drop it soon:
/// while it lives, the writer cannot trim its write-ahead log.
pub struct Reader {
    source: Box<dyn Source>,
    head: Head,
    budget: Budget,
    open: Vec<Record>,
}

impl Reader {
    pub fn open(data_dir: &Path) -> Result<Self> {
        Self::of(sqlite::File::open(data_dir)?)
    }

    pub fn connect(server: &ClickHouse) -> Result<Self> {
        Self::of(clickhouse::Database::open(server, Timestamp::now())?)
    }

    fn of(source: impl Source + 'static) -> Result<Self> {
        Ok(Self {
            head: source.head()?,
            source: Box::new(source),
            budget: Budget::of(BUDGET_ROWS),
            open: Vec::new(),
        })
    }

    /// A quick read tests this many rows, and a thorough one ranks this many exactly.
    pub fn with_budget(self, rows: u64) -> Self {
        Self { budget: Budget::of(rows), ..self }
    }

    /// Requests that have not ended. Their tokens so far count in the rates of steps, which would otherwise fall off
    /// towards the present.
    pub fn with_open(self, open: Vec<Record>) -> Self {
        Self { open, ..self }
    }

    pub fn totals(&self) -> Totals {
        self.head.totals
    }

    /// From the first arrival to the last end. `None` for an empty ledger.
    pub fn span(&self) -> Option<Range> {
        self.head.span
    }

    /// Those that the ledger was last written with.
    pub fn output_length_edges(&self) -> &LengthEdges {
        &self.head.output_length_edges
    }

    /// Whether sampling may have left out requests that arrived in this range, or weighted their rows.
    pub fn is_sampled(&self, range: Range) -> Result<bool> {
        Ok(range.from < range.to && self.source.is_sampled(range)?)
    }

    /// Whether retention has removed the rows of some time in the range that had requests.
    pub fn has_removed_rows(&self, range: Range) -> bool {
        let removed =
            self.head.span.zip(self.head.rows_from).map(|(span, to)| span.within(Range { to, ..span }));
        removed.is_some_and(|removed| range.within(removed).seconds() > 0.0)
    }

    /// "The last 15 minutes" must not reach into a future that a wrong clock once recorded.
    fn asked_range(&self, selection: &Selection, now: Timestamp) -> Result<Range> {
        let has_future = self.head.span.is_some_and(|span| before(span.to, CLOCK_SKEW) > now);
        let range = selection.range(now)?;
        let ends_now = has_future && selection.since.is_some() && selection.to.is_none();
        Ok(if ends_now { Range { to: now, ..range } } else { range })
    }

    /// Time before the first request, or still to come, must not dilute a rate.
    fn recorded_part(&self, selection: &Selection, now: Timestamp) -> Result<Range> {
        let recorded = self.head.span.unwrap_or(Range { from: now, to: now });
        let ends_now = selection.since.is_some() || selection.to.is_some();
        let to = if ends_now { recorded.to.max(now) } else { recorded.to };
        Ok(self.asked_range(selection, now)?.within(Range { from: recorded.from, to }))
    }

    /// What can be said of the rows of a range before they are read.
    fn basis_of_rows(&self, range: Range) -> Result<Basis> {
        let rows_from = self.head.rows_from.filter(|&rows_from| rows_from > range.from);
        let range = Range { from: rows_from.unwrap_or(range.from).min(range.to), ..range };
        let (sampled, dropped_rows) = (self.is_sampled(range)?, self.source.dropped_rows(range)?);
        Ok(Basis {
            sampled,
            cut_by_retention: rows_from.is_some(),
            dropped_rows,
            ..Basis::new(Kind::Exact, range)
        })
    }
}
