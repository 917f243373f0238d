//! Weighted statistics over some of a case's records.

use std::collections::BTreeMap;

use weir_types::{Name, Outcome, Record};

const EXAMPLES: usize = 3;

#[derive(Clone, Default)]
pub struct Rows<'a>(pub Vec<&'a Record>);

impl<'a> Rows<'a> {
    /// The rows that were read, which is what certainty rests on.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The requests that they stand for.
    pub fn requests(&self) -> f64 {
        self.sum(|_| 1.0)
    }

    pub fn share_of(&self, all: &Self) -> f64 {
        ratio(self.requests(), all.requests())
    }

    pub fn only(&self, keep: impl Fn(&Record) -> bool) -> Self {
        Self(self.0.iter().copied().filter(|row| keep(row)).collect())
    }

    pub fn ended(&self, outcome: Outcome) -> Self {
        self.only(|row| row.outcome == Some(outcome))
    }

    pub fn whole(&self) -> Self {
        self.only(Record::is_whole)
    }

    pub fn sum(&self, of: impl Fn(&Record) -> f64) -> f64 {
        self.0.iter().fold(0.0, |sum, row| sum + row.weight * of(row))
    }

    pub fn mean(&self, of: impl Fn(&Record) -> f64) -> f64 {
        ratio(self.sum(of), self.requests())
    }

    pub fn quantile<T: Into<Option<f64>>>(&self, share: f64, of: impl Fn(&Record) -> T) -> Option<f64> {
        quantile(self.0.iter().filter_map(|row| Some((of(row).into()?, row.weight))), share)
    }

    pub fn by<K: Ord>(&self, key: impl Fn(&Record) -> Option<K>) -> BTreeMap<K, Self> {
        let mut groups = BTreeMap::<K, Self>::new();
        for (key, row) in self.0.iter().filter_map(|row| Some((key(row)?, *row))) {
            groups.entry(key).or_default().0.push(row);
        }
        groups
    }

    /// The key with the largest sum of `of`, and its share of the sum over all rows.
    pub fn largest<K: Ord>(
        &self,
        key: impl Fn(&Record) -> Option<K>,
        of: impl Fn(&Record) -> f64,
    ) -> Option<(K, f64)> {
        let sums = self.by(key).into_iter().map(|(key, rows)| (key, rows.sum(&of)));
        highest(sums).map(|(key, sum)| (key, ratio(sum, self.sum(&of))))
    }

    /// The name that nearly all of these rows have, where others exist in `all`.
    pub fn singled_out(&self, all: &Self, name: impl Fn(&Record) -> Option<Name>) -> Option<Name> {
        let (leader, share) = self.largest(&name, |_| 1.0)?;
        let usual = all.only(|row| name(row).as_ref() == Some(&leader)).share_of(all);
        (share >= 0.8 && usual < 0.9 * share && all.by(&name).len() > 1).then_some(leader)
    }

    /// The tenth with the most of `of`, and the rest.
    pub fn top_tenth(&self, of: impl Fn(&Record) -> f64) -> (Self, Self) {
        let bound = self.quantile(0.9, &of).unwrap_or_default();
        (self.only(|row| of(row) > bound), self.only(|row| of(row) <= bound))
    }

    /// The ids of the few with the most of `of`.
    pub fn worst(&self, of: impl Fn(&Record) -> f64) -> Vec<Name> {
        let mut rows = self.0.clone();
        rows.sort_by(|a, b| of(b).total_cmp(&of(a)));
        rows.iter().take(EXAMPLES).map(|row| row.id.clone()).collect()
    }
}

/// A sum that changes in steps over time.
pub struct Steps(Vec<(f64, f64)>);

impl Steps {
    /// From each change and its time.
    pub fn new(changes: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut steps: Vec<_> = changes.collect();
        steps.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut sum = 0.0;
        for (_, value) in &mut steps {
            sum += *value;
            *value = sum;
        }
        Self(steps)
    }

    /// The weight of those that are open, from each span's start, end and weight.
    pub fn of_spans(spans: impl Iterator<Item = (f64, f64, f64)>) -> Self {
        Self::new(spans.flat_map(|(start, end, weight)| [(start, weight), (end, -weight)]))
    }

    pub fn at(&self, seconds: f64) -> f64 {
        self.0[..self.0.partition_point(|(at, _)| *at <= seconds)].last().map_or(0.0, |(_, sum)| *sum)
    }
}

/// Of values with weights, by nearest rank.
pub fn quantile(values: impl Iterator<Item = (f64, f64)>, share: f64) -> Option<f64> {
    let mut values: Vec<_> = values.filter(|(value, _)| value.is_finite()).collect();
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = share * values.iter().map(|(_, weight)| weight).sum::<f64>();
    let reached = values.iter().find(|(_, weight)| {
        left -= weight;
        left <= 1e-9
    });
    reached.or(values.last()).map(|(value, _)| *value)
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    quantile(values.map(|value| (value, 1.0)), 0.5)
}

pub fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then_some(sum / count)
}

pub fn highest<K>(scored: impl Iterator<Item = (K, f64)>) -> Option<(K, f64)> {
    scored.max_by(|a, b| a.1.total_cmp(&b.1))
}

/// Zero where there is no whole.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

pub fn arrival_seconds(row: &Record) -> f64 {
    row.arrived_at.as_duration().as_secs_f64()
}

/// In our queue and the engine's.
pub fn wait_ms(row: &Record) -> f64 {
    row.phases.queue_ms + row.phases.engine_wait_ms
}

/// The time for which it held a place in the running batch.
pub fn slot_ms(row: &Record) -> f64 {
    if row.work_saved { 0.0 } else { row.phases.prefill_ms + row.phases.decode_ms }
}

/// Those that the engine had to read. Where it did not say what it had cached, our estimate stands in.
pub fn prompt_tokens(row: &Record) -> f64 {
    (row.prompt_tokens.unwrap_or(0) - row.likely_cached_tokens()).into()
}

pub fn output_tokens(row: &Record) -> f64 {
    row.output_tokens.into()
}

pub fn tokens(row: &Record) -> f64 {
    prompt_tokens(row) + output_tokens(row)
}

/// The mean time from token to token, of an answer that is long enough to show it.
pub fn gap_ms(row: &Record) -> Option<f64> {
    const FEWEST_TOKENS: u32 = 8;
    if row.output_tokens < FEWEST_TOKENS || row.cache.is_some() {
        return None;
    }
    let unstreamed =
        || (!row.streamed && row.is_whole()).then(|| row.phases.decode_ms / (output_tokens(row) - 1.0));
    row.tpot_ms.or_else(unstreamed).filter(|gap| *gap > 0.0)
}

pub fn is_retry(row: &Record) -> bool {
    row.retry || row.attempt > 0
}

pub fn tenant(row: &Record) -> Option<Name> {
    Some(row.tenant.clone())
}

pub fn backend(row: &Record) -> Option<Name> {
    row.backend.clone()
}
