//! Narrows a question down to a bounded number of rows, with the help of `row_keys`.

use rusqlite::{Connection, params_from_iter};

use super::condition::Condition;
use crate::Range;
use crate::error::Result;
use crate::read::source::{Budget, Rows, halvings};
use crate::selection::Filters;
use crate::store::keys::{self, EVERY_ROW, Key, Level, TOP_RANDOM_LEVEL};

/// An estimate rests on this many rows, which makes it good to about 5%.
const PILOT_ROWS: u64 = 400;

/// Rows among which are all that pass the filters.
pub struct Candidates {
    pub keys: Vec<Key>,
    /// An estimate, unless it is small.
    pub rows: u64,
    range: Range,
}

impl Candidates {
    /// Those of the most selective filter that rows are filed under, or else every row of the range.
    pub fn of(connection: &Connection, range: Range, filters: &Filters) -> Result<Self> {
        let filed = filters.iter().filter_map(|(dimension, values)| {
            values.iter().map(|value| keys::of_value(dimension, value)).collect::<Option<Vec<_>>>()
        });
        let counted = |mut keys: Vec<Key>| -> Result<Self> {
            keys.sort_unstable();
            keys.dedup();
            let mut candidates = Self { keys, rows: 0, range };
            candidates.rows = estimate(0, |level| {
                let sql = format!("SELECT count(*) FROM ({})", candidates.numbers(level..=level));
                Ok(connection.query_row(&sql, [], |row| row.get(0))?)
            })?;
            Ok(candidates)
        };
        let choices = filed.map(counted).collect::<Result<Vec<_>>>()?;
        choices.into_iter().min_by_key(|choice| choice.rows).map_or_else(|| counted(vec![EVERY_ROW]), Ok)
    }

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

/// The rows' condition, in the form that SQLite answers fastest.
pub fn condition(connection: &Connection, rows: &Rows) -> Result<Condition> {
    let (candidates, condition) =
        (Candidates::of(connection, rows.arrivals, &rows.filters)?, Condition::new(rows));
    let is_whole_range = rows.level == 0 && candidates.keys == [EVERY_ROW];
    Ok(if is_whole_range { condition } else { candidates.narrow(&condition, rows.level..=TOP_RANDOM_LEVEL) })
}

pub fn affordable_level(connection: &Connection, rows: &Rows, budget: Budget) -> Result<Level> {
    let (candidates, condition) =
        (Candidates::of(connection, rows.arrivals, &rows.filters)?, Condition::new(rows));
    let lowest = halvings(candidates.rows, budget.tested);
    if candidates.rows >> lowest <= budget.loaded {
        return Ok(lowest);
    }
    // The pilot stops well above the levels that may be read, so it costs a small part of the whole.
    let passing = estimate(lowest + 3, |level| {
        let Condition { sql, values } = candidates.narrow(&condition, level..=level);
        let sql = format!("SELECT count(*) FROM requests WHERE {sql}");
        Ok(connection.query_row(&sql, params_from_iter(values), |row| row.get(0))?)
    })?;
    Ok(lowest.max(halvings(passing, budget.loaded)))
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
