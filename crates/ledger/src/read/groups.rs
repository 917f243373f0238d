//! Sorts requests, or cells of them, into groups.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_types::Name;

use super::filter::parse_bucket;
use super::stats::{Ranked, Stats};
use crate::rollup::bucket_start;
use crate::rollup::series::OTHER;
use crate::rollup::tally::{Count, Tally};
use crate::{Dimension, Range};

/// Further values are pooled under `(other)`.
const MAX_KEYS: usize = 10_000;

/// One way to split the requests. With no dimension there is one group, of them all.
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

#[derive(Debug, Clone, PartialEq)]
pub struct Groups {
    /// In order of time, then of length, and otherwise with the most tokens first.
    pub groups: Vec<Group>,
    pub omitted: usize,
}

/// The values of a grouping's dimensions, with `None` in place of time.
pub type Key = Vec<Option<Name>>;

pub struct Grouper<'a, D> {
    grouping: &'a Grouping,
    /// In seconds, if the grouping is by time.
    step: Option<i64>,
    keys: HashMap<Key, usize>,
    tallies: HashMap<(usize, i64), Box<Tally<D>>>,
}

impl<'a, D: Ranked> Grouper<'a, D> {
    pub fn new(grouping: &'a Grouping, step: i64) -> Self {
        let step = grouping.by.contains(&Dimension::Time).then_some(step);
        Self { grouping, step, keys: HashMap::default(), tallies: HashMap::default() }
    }

    /// A number for the key that `value_of` describes.
    pub fn key(&mut self, value_of: impl Fn(&Dimension) -> Option<Name>) -> usize {
        let mut key: Key = self.grouping.by.iter().map(value_of).collect();
        if self.keys.len() >= MAX_KEYS && !self.keys.contains_key(&key) {
            key.fill(Some(OTHER));
        }
        let next = self.keys.len();
        *self.keys.entry(key).or_insert(next)
    }

    pub fn tally(&mut self, key: usize, second: i64) -> &mut Tally<D> {
        self.tallies.entry((key, self.step.map_or(0, |step| bucket_start(second, step)))).or_default()
    }

    pub fn len(&self) -> usize {
        self.tallies.len()
    }

    pub fn finish(mut self, range: Range) -> Groups {
        if self.grouping.by.is_empty() {
            let key = self.key(|_| None);
            self.tally(key, 0);
        }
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
            .filter_map(|((number, start), tally)| Some((start, *places.get(&number)?, tally)))
            .collect();
        kept.sort_by_key(|&(start, (place, _), _)| (start, place));
        let groups = kept.into_iter().map(|(start, (_, key), tally)| {
            let time = |second| Timestamp::from_second(second).unwrap_or(range.to);
            let span = self
                .step
                .map_or(range, |step| range.within(Range { from: time(start), to: time(start + step) }));
            let key = self.grouping.by.iter().zip(key).map(|(dimension, value)| match dimension {
                Dimension::Time => Some(time(start).to_string().into()),
                _ => value.clone(),
            });
            Group { key: self.grouping.by.iter().cloned().zip(key).collect(), stats: Stats::new(*tally, span.seconds()) }
        });
        Groups { groups: groups.collect(), omitted }
    }

    fn lengths(&self, key: &Key) -> Vec<Option<(u32, u32)>> {
        let values = self.grouping.by.iter().zip(key).filter(|(dimension, _)| dimension.is_length());
        values.map(|(_, value)| parse_bucket(value.as_ref()?)).collect()
    }
}
