//! Figures for a range, from the most exact source that can give them in good time.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_types::Record;

use super::Reader;
use super::groups::{Grouping, Groups, Sorter};
use super::source::{Budget, Rows};
use super::stats::{Ranked, Stats, Values};
use crate::error::Result;
use crate::length::parse_bucket;
use crate::rollup::Detail;
use crate::rollup::sketch::Sketch;
use crate::rollup::tally::Tally;
use crate::selection::{Filters, before};
use crate::{Dimension, Error, LengthEdges, Range, Selection};

/// How far before a range to look for answers that were still being written in it.
const LOOK_BACK: Duration = Duration::from_mins(15);
const MAX_STEPS: f64 = 2000.0;
const DEFAULT_STEPS: f64 = 60.0;
const ROUND_STEPS: [i64; 14] =
    [1, 5, 10, 30, 60, 300, 900, 1800, 3600, 10_800, 21_600, 86_400, 604_800, 2_592_000];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Its time does not grow with the number of requests: where it must, it reads a sample, and says so.
    Quick,
    /// It reads all that the question touches, however long that takes.
    Thorough,
}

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
    pub(super) fn new(kind: Kind, range: Range) -> Self {
        Self {
            kind,
            range,
            step_seconds: None,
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
pub struct Question<'a> {
    pub range: Range,
    pub filters: Filters,
    pub groupings: &'a [Grouping],
    pub step_seconds: Option<i64>,
    /// Leaves out the requests that the table of usage has.
    pub skips_usage: bool,
    /// Those that pass the filters.
    pub open: &'a [Record],
}

impl Question<'_> {
    /// Of the smallest rollups that can answer it.
    pub fn detail(&self) -> Detail {
        if self.dimensions().all(Dimension::is_in_outline) { Detail::Outline } else { Detail::Full }
    }

    pub fn dimensions(&self) -> impl Iterator<Item = &Dimension> {
        let filtered = self.filters.iter().map(|(dimension, _)| dimension);
        filtered.chain(self.groupings.iter().flat_map(|grouping| &grouping.by))
    }
}

impl Reader {
    /// Several groupings of the same requests, in one pass. Without a `step`, time is cut into about 60.
    pub fn summarize<const N: usize>(
        &self,
        selection: &Selection,
        groupings: &[Grouping; N],
        step: Option<Duration>,
        effort: Effort,
        now: Timestamp,
    ) -> Result<Summary<N>> {
        let range = self.recorded_part(selection, now)?;
        let by_time = groupings.iter().any(|grouping| grouping.by.contains(&Dimension::Time));
        let step_seconds = by_time.then(|| step_seconds(range, step)).transpose()?;
        let mut open = if by_time { self.open.clone() } else { Vec::new() };
        self.retain_selected(&mut open, selection)?;
        let question = Question {
            range,
            filters: selection.checked_filters()?,
            groupings,
            step_seconds,
            skips_usage: false,
            open: &open,
        };
        let (budget, exact_rows) = match effort {
            Effort::Quick => (self.budget, self.budget.loaded),
            Effort::Thorough => (Budget::UNLIMITED, self.budget.tested),
        };

        let basis = Basis { step_seconds, ..self.basis_of_rows(range)? };
        let has_every_row = !basis.sampled && basis.dropped_rows == 0 && !basis.cut_by_retention;
        if self.is_rolled_up(&question)
            && (!has_every_row || self.source.has_more_rows(&Rows::new(range, Vec::new()), exact_rows)?)
        {
            // Rows stand in for too many rollups only where they cover the same time.
            let budget = if basis.cut_by_retention { Budget::UNLIMITED } else { budget };
            if let Some(summary) = self.summarize_rollups(question.clone(), budget)? {
                return Ok(summary);
            }
        }

        let mut rows = Rows::new(basis.range, question.filters);
        rows.level = self.source.affordable_level(&rows, budget)?;
        let basis =
            Basis { sampled: basis.sampled || rows.level > 0, one_row_in: rows.one_row_in(), ..basis };
        if basis.sampled
            || basis.dropped_rows > 0
            || (effort == Effort::Thorough && self.source.has_more_rows(&rows, exact_rows)?)
        {
            self.summarize_rows::<Sketch, N>(groupings, &rows, &open, Basis { kind: Kind::Weighted, ..basis })
        } else {
            self.summarize_rows::<Values, N>(groupings, &rows, &open, basis)
        }
    }

    fn is_rolled_up(&self, question: &Question<'_>) -> bool {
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

    fn summarize_rows<D: Ranked, const N: usize>(
        &self,
        groupings: &[Grouping; N],
        rows: &Rows,
        open: &[Record],
        basis: Basis,
    ) -> Result<Summary<N>> {
        let mut sorter = Sorter::<D>::new(groupings, basis.step_seconds);
        self.source.scan(rows, &mut |record| {
            let keys = sorter.keys_of(&record, self.output_length_edges());
            let add = |tally: &mut Tally<D>| {
                tally.add(&record, record.weight * f64::from(rows.one_row_in()));
                Ok(())
            };
            sorter.add_to_step(&keys, record.arrived_at.as_second(), add)?;
            sorter.add_moves(&keys, &record, rows)?;
            sorter.add_to_whole_range(&keys, add)
        })?;
        if basis.step_seconds.is_some() {
            let before = Range { from: before(rows.arrivals.from, LOOK_BACK), to: rows.arrivals.from };
            let mut open = Rows { open_at: Some(before.to), ..Rows::new(before, rows.filters.clone()) };
            open.level = self.source.affordable_level(&open, self.budget)?;
            let counted = Rows { arrivals: rows.arrivals, ..open.clone() };
            self.source.scan(&open, &mut |record| {
                let keys = sorter.keys_of(&record, self.output_length_edges());
                sorter.add_moves(&keys, &record, &counted)
            })?;
        }
        sorter.add_open(open, self.output_length_edges(), basis.range)?;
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
