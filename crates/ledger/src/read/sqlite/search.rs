//! Finds the first rows in an order, testing a bounded number.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rusqlite::{Connection, Statement, params_from_iter};

use super::candidates::Candidates;
use super::condition::Condition;
use crate::Order;
use crate::error::Result;
use crate::read::source::{Budget, Rows};
use crate::store::keys::{Key, Level, TOP_RANDOM_LEVEL, Timing};

pub struct Found {
    /// In the order that was asked for.
    pub numbers: Vec<i64>,
    pub partial: bool,
}

struct Search<'a> {
    /// Gives the arrival, number and rank of the rows of one key and level. The rank is null if the filters say no.
    statement: Statement<'a>,
    condition: Condition,
    order: Order,
    /// The arrivals that are still of interest, in microseconds.
    times: Range<i64>,
    /// The rank and number of the best so far, with the worst on top.
    best: BinaryHeap<Reverse<(i64, i64)>>,
    limit: usize,
    tests_left: u64,
    partial: bool,
}

impl Order {
    /// A whole number that is greatest for the row that comes first.
    fn rank_sql(self) -> &'static str {
        match self {
            Self::Newest => "at",
            Self::Oldest => "-at",
            Self::Slowest => "total_ms * 1e6",
            Self::SlowestFirstToken => "ttft_ms * 1e6",
            Self::LongestWait => "(queue_ms + engine_wait_ms) * 1e6",
        }
    }

    fn timing(self) -> Option<Timing> {
        match self {
            Self::Newest | Self::Oldest => None,
            Self::Slowest => Some(Timing::Total),
            Self::SlowestFirstToken => Some(Timing::FirstToken),
            Self::LongestWait => Some(Timing::Wait),
        }
    }
}

pub fn first(
    connection: &Connection,
    rows: &Rows,
    order: Order,
    limit: usize,
    budget: Budget,
) -> Result<Found> {
    let range = rows.arrivals;
    let (condition, candidates) = (Condition::new(rows), Candidates::of(connection, range, &rows.filters)?);
    let sql = format!(
        "SELECT at, row, CASE WHEN {} THEN CAST(coalesce({}, -1) AS INTEGER) END
             FROM row_keys CROSS JOIN requests ON number = row
             WHERE row_keys.key = ? AND level = ? AND at >= ? AND at < ? ORDER BY at {}",
        condition.sql,
        order.rank_sql(),
        if order == Order::Oldest { "ASC" } else { "DESC" }
    );
    let reads_all = candidates.rows <= budget.tested;
    let mut search = Search {
        statement: connection.prepare(&sql)?,
        condition,
        order,
        times: range.from.as_microsecond()..range.to.as_microsecond(),
        best: BinaryHeap::new(),
        limit,
        tests_left: u64::MAX,
        partial: false,
    };
    // Walking down from the slowest of all rows meets a candidate once in so many tests.
    let rarity = Candidates::of(connection, range, &Vec::new())?.rows / candidates.rows.max(1);
    match order.timing() {
        Some(timing) if !reads_all || rarity.saturating_mul(4 * limit as u64) < candidates.rows => {
            search.tests_left = budget.tested;
            search.slowest_first(timing)?;
            if search.partial && reads_all {
                (search.best, search.partial) = (BinaryHeap::new(), false);
                search.each_of(&candidates.keys, u64::MAX)?;
            }
        }
        _ => search.each_of(&candidates.keys, if reads_all { u64::MAX } else { budget.tested / 2 })?,
    }
    let numbers = search.best.into_sorted_vec().into_iter().map(|Reverse((_, number))| number).collect();
    Ok(Found { numbers, partial: search.partial })
}

impl Search<'_> {
    /// Level 0 has half of a key's rows, so the stretch of time that it gets through bounds the other levels too.
    fn each_of(&mut self, keys: &[Key], tests_on_a_level: u64) -> Result<()> {
        for level in 0..=TOP_RANDOM_LEVEL {
            for &key in keys {
                self.tests_left = tests_on_a_level / keys.len() as u64;
                self.walk(key, level)?;
            }
        }
        Ok(())
    }

    fn slowest_first(&mut self, timing: Timing) -> Result<()> {
        for level in (0..=Level::MAX).rev() {
            if self.partial || self.best.len() >= self.limit {
                break;
            }
            self.walk(timing.key(), level)?;
        }
        Ok(())
    }

    fn walk(&mut self, key: Key, level: Level) -> Result<()> {
        let place = [key.into(), level.into(), self.times.start, self.times.end].map(Into::into);
        let mut rows = self.statement.query(params_from_iter(self.condition.values.iter().chain(&place)))?;
        while let Some(row) = rows.next()? {
            let (at, number): (i64, i64) = (row.get(0)?, row.get(1)?);
            let rank_by_time = if self.order == Order::Oldest { -at } else { at };
            let is_beaten = self.order.timing().is_none()
                && self.best.len() >= self.limit
                && self.best.peek().is_none_or(|Reverse((worst, _))| rank_by_time < *worst);
            if is_beaten || self.tests_left == 0 {
                self.partial |= !is_beaten;
                if self.order == Order::Oldest {
                    self.times.end = at
                } else {
                    self.times.start = at + 1
                }
                break;
            }
            self.tests_left -= 1;
            self.best.extend(row.get::<_, Option<i64>>(2)?.map(|rank| Reverse((rank, number))));
            if self.best.len() > self.limit {
                self.best.pop();
            }
        }
        Ok(())
    }
}
