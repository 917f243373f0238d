//! Figures from rollups, at a cost that depends on the range's buckets and not on its requests.

use foldhash::HashMap;
use jiff::Timestamp;
use weir_types::Name;

use super::Reader;
use super::groups::{Keys, Sorter};
use super::source::Budget;
use super::summary::{Basis, Kind, Question, Summary};
use crate::error::Result;
use crate::length::parse_bucket;
use crate::rollup::cover::{Run, cover, finest_at};
use crate::rollup::series::{OTHER, Series};
use crate::rollup::sketch::Sketch;
use crate::rollup::tally::Count;
use crate::rollup::{Cell, bucket_start};
use crate::{Dimension, Range};

impl Reader {
    /// `None` if there is too much to merge within the budget.
    pub(super) fn summarize_rollups<const N: usize>(
        &self,
        mut question: Question<'_>,
        budget: Budget,
    ) -> Result<Option<Summary<N>>> {
        let runs = self.plan(&mut question)?;
        let mut merger = Merger::new(&question);
        if !self.source.merge_cells(&runs, &mut merger, budget)? {
            return Ok(None);
        }
        let (from, to) = (runs.first().map_or(0, |run| run.from), runs.last().map_or(0, |run| run.to));
        let time = |second| Timestamp::from_second(second).unwrap_or(Timestamp::MAX);
        let asked = question.range;
        let recorded = self.head.span.unwrap_or(asked);
        let buckets = if runs.is_empty() {
            Range { from: asked.to, ..asked }
        } else {
            Range { from: time(from), to: time(to) }
        };
        let range = buckets.within(Range { from: recorded.from, to: recorded.to.max(asked.to) });
        let basis = Basis {
            step_seconds: question.step_seconds,
            cut_by_retention: range.from > asked.from,
            dropped_rows: if self.source.gaps_reach_rollups() {
                self.source.dropped_rows(range)?
            } else {
                0
            },
            ..Basis::new(Kind::Sketch, range)
        };
        merger.sorter.add_open(question.open, self.output_length_edges(), range)?;
        merger.finish(basis).map(Some)
    }

    /// Also lengthens the step to whole buckets of the finest tier that is left.
    fn plan(&self, question: &mut Question<'_>) -> Result<Vec<Run>> {
        let mut tiers = self.source.tiers()?;
        let Range { from, to } = question.range;
        let (mut first, mut end) = (from.as_second(), to.as_second() + i64::from(to.subsec_nanosecond() > 0));
        if let Some(step) = &mut question.step_seconds {
            let finest = finest_at(&tiers, first).or(tiers.last()).map_or(1, |tier| tier.width);
            *step = bucket_start(*step + finest - 1, finest);
            tiers.retain(|tier| *step % tier.width == 0);
        }
        // Beyond the first and last request there is nothing, so the widest buckets can serve there.
        if let (Some(widest), Some(recorded)) = (tiers.last(), self.head.span) {
            if from <= recorded.from && widest.kept_from <= first {
                first = bucket_start(first, widest.width);
            }
            if to >= recorded.to {
                end = bucket_start(end + widest.width - 1, widest.width);
            }
        }
        Ok(cover(&tiers, first, end))
    }
}

/// Adds cells up into the groups of a question.
pub struct Merger<'a> {
    pub question: &'a Question<'a>,
    sorter: Sorter<'a, Sketch>,
    placings: HashMap<Destination, Placing>,
    /// By placing, each with the sum of its cells. The groups that ignore time take only that sum.
    sums: Vec<(Destination, Cell)>,
}

/// Stands for a [`Destination`].
#[derive(Clone, Copy)]
pub struct Placing(usize);

/// Where the cells of a series go.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Destination {
    /// `None` if a filter leaves the series out.
    keys: Option<Keys>,
    pooled: bool,
}

impl<'a> Merger<'a> {
    fn new(question: &'a Question<'a>) -> Self {
        let sorter = Sorter::new(question.groupings, question.step_seconds);
        Self { question, sorter, placings: HashMap::default(), sums: Vec::new() }
    }

    /// `None` if the question has no use for the series.
    pub fn place(&mut self, series: &Series) -> Option<Placing> {
        if self.question.skips_usage && series.in_usage {
            return None;
        }
        let is_pooled = |dimension: &Dimension| series.value(dimension) == Some(OTHER);
        let passes = |(dimension, values): &(Dimension, Vec<Name>)| {
            let value = series.value(dimension).unwrap_or_default();
            values.iter().any(|wanted| match (parse_bucket(wanted), parse_bucket(&value)) {
                (Some(wanted), Some(bucket)) if dimension.is_length() => {
                    wanted.0 <= bucket.0 && bucket.1 <= wanted.1
                }
                _ => *wanted == value,
            })
        };
        let filters = &self.question.filters;
        let may_pass = filters.iter().all(|filter| passes(filter) || is_pooled(&filter.0));
        let keys = filters.iter().all(passes).then(|| self.sorter.keys(|dimension| series.value(dimension)));
        let pooled = may_pass && self.question.dimensions().any(is_pooled);
        (keys.is_some() || pooled).then(|| {
            *self.placings.entry(Destination { keys, pooled }).or_insert_with_key(|destination| {
                self.sums.push((destination.clone(), Cell::default()));
                Placing(self.sums.len() - 1)
            })
        })
    }

    /// `merge` adds the cell of the bucket at `start` to the one that it is given.
    pub fn add(
        &mut self,
        placing: Placing,
        start: i64,
        merge: impl Fn(&mut Cell) -> Result<()>,
    ) -> Result<()> {
        let (destination, sum) = &mut self.sums[placing.0];
        merge(sum)?;
        destination.keys.as_ref().map_or(Ok(()), |keys| self.sorter.add_to_step(keys, start, merge))
    }

    fn finish<const N: usize>(mut self, mut basis: Basis) -> Result<Summary<N>> {
        for (Destination { keys, pooled }, sum) in self.sums {
            if pooled {
                basis.pooled_requests += sum[Count::Requests] as u64;
            }
            if let Some(keys) = keys {
                self.sorter.add_to_whole_range(&keys, |cell| {
                    cell.merge(&sum);
                    Ok(())
                })?;
            }
        }
        Ok(self.sorter.finish(basis))
    }
}
