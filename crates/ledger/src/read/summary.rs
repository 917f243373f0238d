//! Figures for a range, from the most exact source that can give them in good time.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::params_from_iter;
use serde::{Deserialize, Serialize};

use super::Reader;
use super::candidates::{Budget, Subsample};
use super::filter::{Condition, parse_bucket};
use super::groups::{Grouping, Groups, Sorter};
use super::stats::{Ranked, Stats, Values};
use crate::error::Result;
use crate::rollup::series::Series;
use crate::rollup::sketch::Sketch;
use crate::selection::Filters;
use crate::store::columns::Column;
use crate::{Dimension, Error, LengthEdges, Range, Selection};

const MAX_STEPS: f64 = 2000.0;
const DEFAULT_STEPS: f64 = 60.0;
const ROUND_STEPS: [i64; 14] =
    [1, 5, 10, 30, 60, 300, 900, 1800, 3600, 10_800, 21_600, 86_400, 604_800, 2_592_000];

/// Where figures came from, and so how far to trust them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Nearest-rank over every request.
    Exact,
    /// From rollups: counts are exact, and percentiles within 1%.
    Sketch,
    /// From rows and their weights: percentiles are within 1% of those of the rows that were kept.
    Weighted,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    pub kind: Kind,
    /// What the figures really cover, and what rates are divided by.
    pub range: Range,
    /// `None` unless grouped by time.
    pub step_seconds: Option<i64>,
    /// Whether counts and sums are themselves estimates from a sample.
    pub sampled: bool,
    /// Above 1, only a uniform sample of the rows was read, to answer quickly.
    pub one_row_in: u32,
    /// Whether retention has removed the start of the range that was asked for.
    pub cut_by_retention: bool,
    /// Rows that the figures lack because they could not be written, at most.
    pub dropped_rows: u64,
    /// Requests that a rollup had no room to keep apart. They are grouped under `(other)`, and no filter finds them.
    pub pooled_requests: u64,
}

impl Basis {
    pub(super) fn new(kind: Kind, range: Range, step_seconds: Option<i64>) -> Self {
        Self {
            kind,
            range,
            step_seconds,
            sampled: false,
            one_row_in: 1,
            cut_by_retention: false,
            dropped_rows: 0,
            pooled_requests: 0,
        }
    }
}

pub struct Summary<const N: usize> {
    pub basis: Basis,
    pub total: Stats,
    /// One for each grouping.
    pub groups: [Groups; N],
}

/// A checked question.
#[derive(Clone)]
pub(super) struct Question<'a, const N: usize> {
    pub range: Range,
    pub filters: Filters,
    pub groupings: &'a [Grouping; N],
    pub step_seconds: Option<i64>,
}

impl<const N: usize> Question<'_, N> {
    pub fn dimensions(&self) -> impl Iterator<Item = &Dimension> {
        let filtered = self.filters.iter().map(|(dimension, _)| dimension);
        filtered.chain(self.groupings.iter().flat_map(|grouping| &grouping.by))
    }
}

impl Reader {
    /// Several groupings of the same requests, in one pass. Without a `step`, time is cut into about 60.
    ///
    /// Its time does not grow with the number of requests: where it must, it reads a sample, and says so.
    pub fn summarize<const N: usize>(
        &self,
        selection: &Selection,
        groupings: &[Grouping; N],
        step: Option<Duration>,
        now: Timestamp,
    ) -> Result<Summary<N>> {
        self.answer(self.question(selection, groupings, step, now)?, false)
    }

    /// As [`Self::summarize`], but it reads all that the question touches, however long that takes.
    pub fn summarize_thoroughly<const N: usize>(
        &self,
        selection: &Selection,
        groupings: &[Grouping; N],
        step: Option<Duration>,
        now: Timestamp,
    ) -> Result<Summary<N>> {
        self.answer(self.question(selection, groupings, step, now)?, true)
    }

    fn question<'a, const N: usize>(
        &self,
        selection: &Selection,
        groupings: &'a [Grouping; N],
        step: Option<Duration>,
        now: Timestamp,
    ) -> Result<Question<'a, N>> {
        let range = self.recorded_part(selection, now)?;
        let by_time = groupings.iter().any(|grouping| grouping.by.contains(&Dimension::Time));
        let step_seconds = by_time.then(|| step_seconds(range, step)).transpose()?;
        Ok(Question { range, filters: selection.checked_filters()?, groupings, step_seconds })
    }

    fn answer<const N: usize>(&self, question: Question<'_, N>, thorough: bool) -> Result<Summary<N>> {
        let mut range = question.range;
        let rows_from = self.head.rows_from.filter(|&rows_from| rows_from > range.from);
        let dropped_rows = self.dropped_rows(range)?;
        if self.is_rolled_up(&question) {
            let has_every_row = rows_from.is_none() && dropped_rows == 0;
            let affordable = if thorough { self.budget.tested } else { self.budget.loaded };
            let everything = Condition::new(range, &Vec::new())?;
            if !has_every_row || self.has_more_rows(&everything, affordable)? || self.is_sampled(range)? {
                // Rows stand in for too many rollups only where they cover the same time.
                let may_decline = !thorough && rows_from.is_none();
                if let Some(summary) = self.summarize_rollups(question.clone(), may_decline)? {
                    return Ok(summary);
                }
            }
        }
        range.from = rows_from.unwrap_or(range.from).min(range.to);
        let (filters, budget) = (&question.filters, if thorough { Budget::UNLIMITED } else { self.budget });
        let Subsample { condition, one_row_in } =
            self.subsample(Condition::new(range, filters)?, range, filters, budget)?;
        let sampled = one_row_in > 1 || self.is_sampled(range)?;
        let is_exact = !sampled
            && dropped_rows == 0
            && !(thorough && self.has_more_rows(&condition, self.budget.tested)?);
        let basis =
            Basis::new(if is_exact { Kind::Exact } else { Kind::Weighted }, range, question.step_seconds);
        let basis =
            Basis { sampled, one_row_in, cut_by_retention: rows_from.is_some(), dropped_rows, ..basis };
        if is_exact {
            self.summarize_rows::<Values, N>(question.groupings, &condition, basis)
        } else {
            self.summarize_rows::<Sketch, N>(question.groupings, &condition, basis)
        }
    }

    /// Time before the first request, or still to come, must not dilute a rate.
    pub(super) fn recorded_part(&self, selection: &Selection, now: Timestamp) -> Result<Range> {
        let recorded = self.head.span.unwrap_or(Range { from: now, to: now });
        let ends_now = selection.since.is_some() || selection.to.is_some();
        let to = if ends_now { recorded.to.max(now) } else { recorded.to };
        Ok(selection.range(now)?.within(Range { from: recorded.from, to }))
    }

    fn is_rolled_up<const N: usize>(&self, question: &Question<'_, N>) -> bool {
        let on_edges = |edges: &LengthEdges, value: &str| {
            parse_bucket(value).is_some_and(|(min, max)| {
                edges.bucket(min).min == min && edges.bucket(max).max.unwrap_or(u32::MAX) == max
            })
        };
        question.dimensions().all(Dimension::is_rolled_up)
            && question.filters.iter().all(|(dimension, values)| match dimension {
                Dimension::OutputLength => {
                    values.iter().all(|value| on_edges(self.output_length_edges(), value))
                }
                Dimension::PromptLength => {
                    values.iter().all(|value| on_edges(LengthEdges::of_prompts(), value))
                }
                _ => true,
            })
    }

    fn has_more_rows(&self, condition: &Condition, than: u64) -> Result<bool> {
        let sql = format!("SELECT 1 FROM requests WHERE {} LIMIT 1 OFFSET {than}", condition.sql);
        Ok(self.connection.prepare(&sql)?.exists(params_from_iter(&condition.values))?)
    }

    fn is_sampled(&self, range: Range) -> Result<bool> {
        let sql = "SELECT 1 FROM requests INDEXED BY requests_sampled WHERE arrived_at >= ? AND arrived_at < ? AND weight <> 1";
        Ok(self.connection.prepare(sql)?.exists((range.from.store(), range.to.store()))?)
    }

    pub(super) fn dropped_rows(&self, range: Range) -> Result<u64> {
        let sql = "SELECT total(dropped) FROM gaps WHERE last_at >= ? AND first_at < ?";
        Ok(self
            .connection
            .query_row(sql, (range.from.store(), range.to.store()), |row| row.get::<_, f64>(0))?
            as u64)
    }

    fn summarize_rows<D: Ranked, const N: usize>(
        &self,
        groupings: &[Grouping; N],
        condition: &Condition,
        basis: Basis,
    ) -> Result<Summary<N>> {
        let mut sorter = Sorter::<D, N>::new(groupings, basis.step_seconds);
        self.scan_where(condition, |record| {
            let series = Series::of(&record, self.output_length_edges());
            let keys = sorter.keys(|dimension| dimension.value_in(&record, &series));
            sorter.add(keys, record.arrived_at.as_second(), |tally| {
                tally.add(&record, record.weight * f64::from(basis.one_row_in));
                Ok(())
            })
        })?;
        Ok(sorter.finish(basis))
    }
}

fn step_seconds(range: Range, step: Option<Duration>) -> Result<i64> {
    let Some(step) = step else {
        let fits = |&step: &i64| range.seconds() / step as f64 <= DEFAULT_STEPS;
        return Ok(ROUND_STEPS.into_iter().find(fits).unwrap_or(365 * 86_400));
    };
    if step.is_zero() || step.subsec_nanos() > 0 {
        return Err(Error::BadQuery("step must be a whole number of seconds, from 1s up".into()));
    }
    if range.seconds() / step.as_secs_f64() > MAX_STEPS {
        return Err(Error::BadQuery(format!(
            "that makes over {MAX_STEPS} steps; use a longer step or a shorter range"
        )));
    }
    Ok(step.as_secs().min(u32::MAX.into()) as i64)
}
