//! Sorts requests, or cells of them, into groups.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_types::{Name, Record};

use super::source::Rows;
use super::stats::{Flow, Ranked, Stats};
use super::summary::{Basis, Summary};
use crate::error::Result;
use crate::length::parse_bucket;
use crate::rollup::bucket_start;
use crate::rollup::moved::moves;
use crate::rollup::series::{OTHER, Series};
use crate::rollup::tally::{Count, Tally};
use crate::{Dimension, Error, LengthEdges, Range};

/// Further values are pooled under `(other)`.
const MAX_KEYS: usize = 10_000;
/// Of one grouping, over all its steps.
const MAX_TALLIES: usize = 50_000;

/// One way to split the requests. With no dimension there are no groups.
#[derive(Debug, Clone)]
pub struct Grouping {
    pub by: Vec<Dimension>,
    /// The groups with the most tokens are kept. Each one's steps in time count as one.
    pub limit: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// One value for each dimension, or `None` for requests without one. A time is the start of its step.
    pub key: BTreeMap<Dimension, Option<Name>>,
    #[serde(flatten)]
    pub stats: Stats,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Groups {
    /// In order of time, then of length, and otherwise with the most tokens first.
    pub groups: Vec<Group>,
    pub omitted: usize,
}

/// The values of a grouping's dimensions, with `None` in place of time.
type Key = Vec<Option<Name>>;

/// A place in each grouping.
pub type Keys = Vec<usize>;

/// The total and several groupings of the same requests.
pub struct Sorter<'a, D> {
    total: Tally<D>,
    groupers: Vec<Grouper<'a, D>>,
}

impl<'a, D: Ranked> Sorter<'a, D> {
    pub fn new(groupings: &'a [Grouping], step_seconds: Option<i64>) -> Self {
        let groupers = groupings.iter().map(|grouping| Grouper::new(grouping, step_seconds.unwrap_or(1)));
        Self { total: Tally::default(), groupers: groupers.collect() }
    }

    /// Of whatever has these values.
    pub fn keys(&mut self, value_of: impl Fn(&Dimension) -> Option<Name>) -> Keys {
        self.groupers.iter_mut().map(|grouper| grouper.key(&value_of)).collect()
    }

    /// Calls `add` on the tally for these keys and this time in each grouping by time.
    pub fn add_to_step(
        &mut self,
        keys: &Keys,
        second: i64,
        add: impl Fn(&mut Tally<D>) -> Result<()>,
    ) -> Result<()> {
        let mut by_time = self.groupers.iter_mut().zip(keys).filter(|(grouper, _)| grouper.step.is_some());
        by_time.try_for_each(|(grouper, &key)| add(grouper.tally(key, second)?))
    }

    pub fn keys_of(&mut self, record: &Record, edges: &LengthEdges) -> Keys {
        let series = Series::of(record, edges);
        self.keys(|dimension| dimension.value_in(record, &series))
    }

    /// Adds the tokens so far of requests that have not ended, and are counted nowhere else.
    pub fn add_open(&mut self, open: &[Record], edges: &LengthEdges, range: Range) -> Result<()> {
        let rows = Rows::new(range, Vec::new());
        open.iter().filter(|record| record.output_tokens > 0).try_for_each(|record| {
            let keys = self.keys_of(record, edges);
            self.add_moves(&keys, record, &rows)
        })
    }

    /// Moves the tokens of one of `rows` to the steps in which they were processed.
    pub fn add_moves(&mut self, keys: &Keys, record: &Record, rows: &Rows) -> Result<()> {
        let Some(step) = self.groupers.iter().find_map(|grouper| grouper.step) else { return Ok(()) };
        let within = [rows.arrivals.from, rows.arrivals.to].map(|at| at.as_duration().as_secs_f64());
        let weight = record.weight * f64::from(rows.one_row_in());
        moves(record, step, within).try_for_each(|moved| {
            self.add_to_step(keys, moved.start, |tally| {
                moved.add_to(tally, record, weight);
                Ok(())
            })
        })
    }

    /// Calls `add` on the total, and on the tally for these keys in each of the other groupings.
    pub fn add_to_whole_range(
        &mut self,
        keys: &Keys,
        add: impl Fn(&mut Tally<D>) -> Result<()>,
    ) -> Result<()> {
        for (grouper, &key) in self.groupers.iter_mut().zip(keys) {
            if grouper.step.is_none() && !grouper.grouping.by.is_empty() {
                add(grouper.tally(key, 0)?)?;
            }
        }
        add(&mut self.total)
    }

    /// `N` is the number of groupings.
    pub fn finish<const N: usize>(self, basis: Basis) -> Summary<N> {
        let flow = Flow::arrived(&self.total, basis.range.seconds());
        let total = Stats::new(self.total, flow);
        let mut groups = self.groupers.into_iter().map(|grouper| grouper.finish(basis.range));
        Summary { total, groups: std::array::from_fn(|_| groups.next().unwrap_or_default()), basis }
    }
}

struct Grouper<'a, D> {
    grouping: &'a Grouping,
    /// In seconds, if the grouping is by time.
    step: Option<i64>,
    keys: HashMap<Key, usize>,
    tallies: HashMap<(usize, i64), Box<Tally<D>>>,
}

impl<'a, D: Ranked> Grouper<'a, D> {
    fn new(grouping: &'a Grouping, step: i64) -> Self {
        let step = grouping.by.contains(&Dimension::Time).then_some(step);
        Self { grouping, step, keys: HashMap::default(), tallies: HashMap::default() }
    }

    fn key(&mut self, value_of: impl Fn(&Dimension) -> Option<Name>) -> usize {
        let mut key: Key = self.grouping.by.iter().map(value_of).collect();
        if self.keys.len() >= MAX_KEYS && !self.keys.contains_key(&key) {
            key.fill(Some(OTHER));
        }
        let next = self.keys.len();
        *self.keys.entry(key).or_insert(next)
    }

    fn tally(&mut self, key: usize, second: i64) -> Result<&mut Tally<D>> {
        if self.tallies.len() > MAX_TALLIES {
            let advice = "use a longer step, a shorter range, a filter or fewer dimensions";
            return Err(Error::BadQuery(format!("that makes over {MAX_TALLIES} groups; {advice}")));
        }
        Ok(self.tallies.entry((key, self.step.map_or(0, |step| bucket_start(second, step)))).or_default())
    }

    /// A sliver of a step at the range's edge would pass for a peak, so it is taken together with the step beside it.
    fn flow(&self, (key, start): (usize, i64), tally: &Tally<D>, range: Range) -> Flow {
        let Some(step) = self.step else { return Flow::arrived(tally, range.seconds()) };
        let seconds = |start: i64| {
            let time = |second| Timestamp::from_second(second).unwrap_or(range.to);
            range.within(Range { from: time(start), to: time(start + step) }).seconds()
        };
        let own = Flow::processed(tally, seconds(start));
        if seconds(start) >= step as f64 / 2.0 {
            return own;
        }
        let beside = if start < range.from.as_second() || seconds(start - step) == 0.0 {
            start + step
        } else {
            start - step
        };
        own.with(Flow::processed(
            self.tallies.get(&(key, beside)).map_or(&Tally::default(), |it| it),
            seconds(beside),
        ))
    }

    fn finish(mut self, range: Range) -> Groups {
        // Tokens that were moved into a range make no group where it has no steps.
        self.tallies.retain(|_, tally| self.step.is_some() || tally[Count::Requests] > 0.0);
        let flows: HashMap<_, _> =
            self.tallies.iter().map(|(place, tally)| (*place, self.flow(*place, tally, range))).collect();
        let mut sizes: HashMap<usize, (u64, u64)> = HashMap::default();
        for ((key, _), tally) in &self.tallies {
            let (tokens, requests) = sizes.entry(*key).or_default();
            *tokens += (tally[Count::PromptTokens] + tally[Count::OutputTokens]) as u64;
            *requests += tally[Count::Requests] as u64;
        }
        let mut keys: Vec<_> = self.keys.iter().filter(|(_, number)| sizes.contains_key(number)).collect();
        keys.sort_by_key(|&(key, number)| (Reverse(sizes.get(number)), key));
        let omitted = keys.len().saturating_sub(self.grouping.limit);
        keys.truncate(self.grouping.limit);
        keys.sort_by_cached_key(|(key, _)| self.lengths(key));
        let places: HashMap<_, _> =
            keys.iter().enumerate().map(|(place, &(key, &number))| (number, (place, key))).collect();

        let mut kept: Vec<_> = self
            .tallies
            .into_iter()
            .filter_map(|((number, start), tally)| {
                Some((start, *places.get(&number)?, tally, flows[&(number, start)]))
            })
            .collect();
        kept.sort_by_key(|&(start, (place, _), ..)| (start, place));
        let groups = kept.into_iter().map(|(start, (_, key), tally, flow)| {
            let time = |second| Timestamp::from_second(second).unwrap_or(range.to);
            let key = self.grouping.by.iter().zip(key).map(|(dimension, value)| match dimension {
                Dimension::Time => Some(time(start).to_string().into()),
                _ => value.clone(),
            });
            Group {
                key: self.grouping.by.iter().cloned().zip(key).collect(),
                stats: Stats::new(*tally, flow),
            }
        });
        Groups { groups: groups.collect(), omitted }
    }

    fn lengths(&self, key: &Key) -> Vec<Option<(u32, u32)>> {
        let values = self.grouping.by.iter().zip(key).filter(|(dimension, _)| dimension.is_length());
        values.map(|(_, value)| parse_bucket(value.as_ref()?)).collect()
    }
}
