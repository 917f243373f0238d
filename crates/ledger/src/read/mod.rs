//! Reading a ledger, from any process and whether or not it is being written.

mod candidates;
mod engines;
mod excerpt;
mod filter;
mod groups;
mod requests;
mod rollups;
mod search;
mod sql;
mod stats;
mod summary;
mod thinned;

use std::path::Path;

use rusqlite::Connection;

use self::candidates::Budget;
pub use self::groups::{Group, Grouping, Groups};
pub use self::requests::{ListQuery, Listing, Order};
pub use self::sql::{SqlQuery, SqlResult};
pub use self::stats::{Percentiles, Rates, Stats, WaitedBehind};
pub use self::summary::{Basis, Kind, Summary};
use crate::error::Result;
use crate::store::{head, open};
use crate::{LengthEdges, Totals};

const BUDGET_ROWS: u64 = 100_000;

/// A view of the ledger as it was when opened, so that the parts of one answer agree.
///
/// Opening is cheap. Drop it soon: while it lives, the writer cannot trim its write-ahead log.
pub struct Reader {
    connection: Connection,
    head: head::Head,
    budget: Budget,
}

impl Reader {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let connection = open::for_reading(data_dir)?;
        connection.execute_batch("BEGIN")?;
        Ok(Self { head: head::read(&connection)?, connection, budget: Budget::of(BUDGET_ROWS) })
    }

    /// A quick read tests this many rows, and a thorough one ranks this many exactly.
    pub fn with_budget(self, rows: u64) -> Self {
        Self { budget: Budget::of(rows), ..self }
    }

    pub fn totals(&self) -> Totals {
        self.head.totals
    }

    /// Those that the ledger was last written with.
    pub fn output_length_edges(&self) -> &LengthEdges {
        &self.head.output_length_edges
    }
}
