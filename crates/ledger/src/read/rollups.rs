//! Figures from rollups, at a cost that depends on the range's buckets and not on its requests.

use foldhash::HashMap;
use jiff::Timestamp;
use weir_types::Name;

use super::Reader;
use super::filter::parse_bucket;
use super::groups::Sorter;
use super::summary::{Basis, Kind, Question, Summary};
use crate::error::Result;
use crate::rollup::cover::{Run, cover, finest_at};
use crate::rollup::series::{OTHER, Series};
use crate::rollup::sketch::Sketch;
use crate::rollup::tally::Count;
use crate::rollup::{Cell, bucket_start};
use crate::store::columns::load;
use crate::store::rollups::{Detail, blob, tiers};
use crate::{Dimension, Range};

/// For each row of its budget, a quick read may list this many cells and merge this many bytes.
const LISTED_CELLS_PER_ROW: usize = 4;
const MERGED_BYTES_PER_ROW: usize = 250;
/// Fetching a cell costs as much as merging this much more.
const CELL_COST_BYTES: usize = 200;
/// Cells whose sizes stand for those of all.
const WEIGHED_CELLS: usize = 200;

/// A stored cell that the question needs.
struct Wanted<const N: usize> {
    rowid: i64,
    start: i64,
    placing: Placing<N>,
}

/// Where the cells of one series go.
#[derive(Clone, Copy)]
struct Placing<const N: usize> {
    /// For each grouping. `None` if a filter leaves the series out.
    keys: Option<[usize; N]>,
    pooled: bool,
}

struct Merger<'a, const N: usize> {
    question: &'a Question<'a, N>,
    sorter: Sorter<'a, Sketch, N>,
    pooled_requests: f64,
}

impl Reader {
    /// `None` if it may decline, and there is too much to merge in good time.
    pub(super) fn summarize_rollups<const N: usize>(
        &self,
        mut question: Question<'_, N>,
        may_decline: bool,
    ) -> Result<Option<Summary<N>>> {
        let runs = self.plan(&mut question)?;
        let (from, to) = (runs.first().map_or(0, |run| run.from), runs.last().map_or(0, |run| run.to));
        let mut merger = Merger {
            question: &question,
            sorter: Sorter::new(question.groupings, question.step_seconds),
            pooled_requests: 0.0,
        };
        let rows = self.budget.tested as usize;
        let max_listed = if may_decline { rows.saturating_mul(LISTED_CELLS_PER_ROW) } else { usize::MAX };
        let Some(wanted) = self.wanted_cells(&runs, &mut merger, max_listed)? else { return Ok(None) };
        if may_decline && self.cost_bytes(&wanted)? > rows.saturating_mul(MERGED_BYTES_PER_ROW) {
            return Ok(None);
        }
        let mut cell = self.connection.prepare("SELECT cell FROM rollups WHERE rowid = ?")?;
        for Wanted { rowid, start, placing } in wanted {
            cell.query_row([rowid], |row| Ok(merger.add(placing, start, blob(row, 0)?)))??;
        }

        let sql = "SELECT start, dimensions, cell FROM fresh_rollups WHERE start >= ? AND start < ?";
        let mut statement = self.connection.prepare(sql)?;
        let mut fresh = statement.query((from, to))?;
        while let Some(row) = fresh.next()? {
            let placing = merger.place(&load(row, 1)?);
            merger.add(placing, row.get(0)?, blob(row, 2)?)?;
        }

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
            cut_by_retention: range.from > asked.from,
            pooled_requests: merger.pooled_requests as u64,
            ..Basis::new(Kind::Sketch, range, question.step_seconds)
        };
        Ok(Some(merger.sorter.finish(basis)))
    }

    /// Also lengthens the step to whole buckets of the finest tier that is left.
    fn plan<const N: usize>(&self, question: &mut Question<'_, N>) -> Result<Vec<Run>> {
        let mut tiers = tiers(&self.connection)?;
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

    fn cost_bytes<const N: usize>(&self, wanted: &[Wanted<N>]) -> Result<usize> {
        let mut length = self.connection.prepare("SELECT length(cell) FROM rollups WHERE rowid = ?")?;
        let stride = wanted.len() / WEIGHED_CELLS + 1;
        let costs = wanted.iter().step_by(stride).map(|cell| {
            Ok((length.query_row([cell.rowid], |row| row.get::<_, u32>(0))? as usize + CELL_COST_BYTES)
                * stride)
        });
        costs.sum()
    }

    /// `None` if the runs have over `max_listed` cells.
    fn wanted_cells<const N: usize>(
        &self,
        runs: &[Run],
        merger: &mut Merger<'_, N>,
        max_listed: usize,
    ) -> Result<Option<Vec<Wanted<N>>>> {
        let in_outline = merger.question.dimensions().all(Dimension::is_in_outline);
        let detail = if in_outline { Detail::Outline } else { Detail::Full };
        let mut placings: HashMap<i64, Placing<N>> = HashMap::default();
        let mut series = self.connection.prepare("SELECT dimensions FROM rollup_series WHERE id = ?")?;
        // The index alone lists the cells, so those that a filter leaves out are never read.
        let mut cells = self.connection.prepare(
            "SELECT series, start, rowid FROM rollups WHERE width = ? AND detail = ? AND start >= ? AND start < ?",
        )?;
        let (mut wanted, mut listed) = (Vec::new(), 0);
        for run in runs {
            let mut rows = cells.query((run.width, detail as u8, run.from, run.to))?;
            while let Some(row) = rows.next()? {
                listed += 1;
                if listed > max_listed {
                    return Ok(None);
                }
                let id = row.get(0)?;
                let placing = match placings.get(&id) {
                    Some(&placing) => placing,
                    None => {
                        let placing = merger.place(&series.query_row([id], |row| load(row, 0))?);
                        *placings.entry(id).or_insert(placing)
                    }
                };
                if placing.keys.is_some() || placing.pooled {
                    wanted.push(Wanted { rowid: row.get(2)?, start: row.get(1)?, placing });
                }
            }
        }
        Ok(Some(wanted))
    }
}

impl<const N: usize> Merger<'_, N> {
    fn place(&mut self, series: &Series) -> Placing<N> {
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
        Placing {
            keys: filters.iter().all(passes).then(|| self.sorter.keys(|dimension| series.value(dimension))),
            pooled: may_pass && self.question.dimensions().any(is_pooled),
        }
    }

    fn add(&mut self, placing: Placing<N>, start: i64, bytes: &[u8]) -> Result<()> {
        if placing.pooled {
            let mut cell = Cell::default();
            cell.merge_encoded(bytes)?;
            self.pooled_requests += cell[Count::Requests];
        }
        placing.keys.map_or(Ok(()), |keys| self.sorter.add(keys, start, |cell| cell.merge_encoded(bytes)))
    }
}
