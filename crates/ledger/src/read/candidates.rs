//! Narrows a question down to a bounded number of rows, with the help of `row_keys`.

use rusqlite::params_from_iter;

use super::Reader;
use super::filter::Condition;
use crate::Range;
use crate::error::Result;
use crate::selection::Filters;
use crate::store::keys::{self, EVERY_ROW, Key, Level, TOP_RANDOM_LEVEL};

/// An estimate rests on this many rows, which makes it good to about 5%.
const PILOT_ROWS: u64 = 400;

/// What a quick read may spend.
#[derive(Debug, Clone, Copy)]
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

/// Rows among which are all that pass the filters.
pub struct Candidates {
    pub keys: Vec<Key>,
    /// An estimate, unless it is small.
    pub rows: u64,
    range: Range,
}

impl Candidates {
    /// A query for the numbers of those on these levels.
    fn numbers(&self, levels: impl Iterator<Item = Level>) -> String {
        let (from, to) = (self.range.from.as_microsecond(), self.range.to.as_microsecond());
        let (keys, levels) = (listed(self.keys.iter()), listed(levels));
        format!(
            "SELECT row FROM row_keys WHERE key IN ({keys}) AND level IN ({levels}) AND at >= {from} AND at < {to}"
        )
    }

    /// `condition`, for only those on these levels.
    fn narrow(&self, condition: &Condition, levels: impl Iterator<Item = Level>) -> Condition {
        // As the operand of IS, the condition cannot lead SQLite to another index.
        let sql = format!("number IN ({}) AND ({}) IS TRUE", self.numbers(levels), condition.sql);
        Condition { sql, values: condition.values.clone() }
    }
}

fn listed(numbers: impl Iterator<Item = impl ToString>) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(", ")
}

/// A uniform sample of the rows that meet a condition.
pub struct Subsample {
    pub condition: Condition,
    /// 1 if it has them all.
    pub one_row_in: u32,
}

impl Reader {
    /// Those of the most selective filter that rows are filed under, or else every row of the range.
    pub(super) fn candidates(&self, range: Range, filters: &Filters) -> Result<Candidates> {
        let filed = filters.iter().filter_map(|(dimension, values)| {
            values.iter().map(|value| keys::of_value(dimension, value)).collect::<Option<Vec<_>>>()
        });
        let counted = |mut keys: Vec<Key>| -> Result<Candidates> {
            keys.sort_unstable();
            keys.dedup();
            let mut candidates = Candidates { keys, rows: 0, range };
            candidates.rows = estimate(0, |level| {
                let sql = format!("SELECT count(*) FROM ({})", candidates.numbers(level..=level));
                Ok(self.connection.query_row(&sql, [], |row| row.get(0))?)
            })?;
            Ok(candidates)
        };
        let choices = filed.map(counted).collect::<Result<Vec<_>>>()?;
        choices.into_iter().min_by_key(|choice| choice.rows).map_or_else(|| counted(vec![EVERY_ROW]), Ok)
    }

    /// The largest within the budget. `condition` must imply `range` and `filters`.
    pub(super) fn subsample(
        &self,
        condition: Condition,
        range: Range,
        filters: &Filters,
        budget: Budget,
    ) -> Result<Subsample> {
        let candidates = self.candidates(range, filters)?;
        let mut lowest = halvings(candidates.rows, budget.tested);
        if candidates.rows >> lowest > budget.loaded {
            // The pilot stops well above the levels that may be read, so it costs a small part of the whole.
            let passing = estimate(lowest + 3, |level| {
                let Condition { sql, values } = candidates.narrow(&condition, level..=level);
                let sql = format!("SELECT count(*) FROM requests WHERE {sql}");
                Ok(self.connection.query_row(&sql, params_from_iter(values), |row| row.get(0))?)
            })?;
            lowest = lowest.max(halvings(passing, budget.loaded));
        }
        let is_whole_range = lowest == 0 && candidates.keys == [EVERY_ROW];
        let condition =
            if is_whole_range { condition } else { candidates.narrow(&condition, lowest..=TOP_RANDOM_LEVEL) };
        Ok(Subsample { condition, one_row_in: 1 << lowest })
    }
}

/// The rows on all levels, from a count of the top ones. It goes no lower than `lowest`.
fn estimate(lowest: Level, mut count_on: impl FnMut(Level) -> Result<u32>) -> Result<u64> {
    let (mut counted, mut level) = (0, TOP_RANDOM_LEVEL);
    loop {
        counted += u64::from(count_on(level)?);
        if counted >= PILOT_ROWS || level <= lowest {
            return Ok(counted << level);
        }
        level -= 1;
    }
}

/// How often `rows` must be halved to come within `budget`.
fn halvings(rows: u64, budget: u64) -> Level {
    (0..TOP_RANDOM_LEVEL).find(|&times| rows >> times <= budget).unwrap_or(TOP_RANDOM_LEVEL)
}
