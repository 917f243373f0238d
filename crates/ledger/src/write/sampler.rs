//! Chooses which records become rows.
//!
//! Between two cuts, each kind of request fills a reservoir as large as its budget allows. So rows are kept at
//! min(1, budget / rate), a burst of a second's budget is kept whole, and the weights add up to the requests.

use std::mem;

use jiff::Timestamp;
use weir_types::{Moment, Record};

use super::as_row;
use crate::rollup::sketch::Sketch;
use crate::rollup::tally::Distribution;

const SLOW_FACTOR: f64 = 1.5;
/// The p95 is of the period under way and the one before it.
const RECENT_SECONDS: f64 = 30.0;

pub struct Sampler {
    ordinary: Reservoir,
    notable: Reservoir,
    random: fastrand::Rng,
    cut_at: Moment,
    slow_ms: f64,
    recent: [Sketch; 2],
    recent_since: Moment,
}

impl Sampler {
    pub fn new(rows_per_second: u32, notable_rows_per_second: u32, seed: u64) -> Self {
        Self {
            ordinary: Reservoir::new(rows_per_second),
            notable: Reservoir::new(notable_rows_per_second),
            random: fastrand::Rng::with_seed(seed),
            cut_at: Moment::START,
            slow_ms: f64::INFINITY,
            recent: Default::default(),
            recent_since: Moment::START,
        }
    }

    /// Returns the arrival of the request that is left out: this one, or one whose place it takes.
    pub fn offer(&mut self, record: &Record) -> Option<Timestamp> {
        if record.is_whole() {
            self.recent[0].add(record.total_ms, 1.0);
        }
        let notable = !record.is_whole() || record.total_ms > self.slow_ms;
        if notable { &mut self.notable } else { &mut self.ordinary }.offer(record, &mut self.random)
    }

    pub fn held(&self) -> usize {
        self.ordinary.kept.len() + self.notable.kept.len()
    }

    pub fn cut_at(&self) -> Moment {
        self.cut_at
    }

    /// The rows kept since the last cut, with their weights, and how many records were left out.
    pub fn cut(&mut self, now: Moment) -> (Vec<Record>, u64) {
        let seconds = now.seconds_since(mem::replace(&mut self.cut_at, now));
        let offered = self.ordinary.offered + self.notable.offered;
        let mut rows = self.ordinary.cut(seconds);
        rows.append(&mut self.notable.cut(seconds));

        if now.seconds_since(self.recent_since) >= RECENT_SECONDS {
            self.recent[1] = mem::take(&mut self.recent[0]);
            self.recent_since = now;
        }
        let mut recent = self.recent[0].clone();
        recent.merge(&self.recent[1]);
        self.slow_ms = recent.percentile(95).map_or(f64::INFINITY, |p95| p95 * SLOW_FACTOR);

        let left_out = (offered - rows.len()) as u64;
        (rows, left_out)
    }
}

struct Reservoir {
    rows_per_second: f64,
    /// Rows that may be kept before the next cut.
    allowance: f64,
    kept: Vec<Record>,
    offered: usize,
}

impl Reservoir {
    fn new(rows_per_second: u32) -> Self {
        let rows_per_second = rows_per_second.into();
        Self { rows_per_second, allowance: rows_per_second, kept: Vec::new(), offered: 0 }
    }

    fn offer(&mut self, record: &Record, random: &mut fastrand::Rng) -> Option<Timestamp> {
        self.offered += 1;
        // One row is always kept, to carry the weight of the rest.
        if self.kept.len() < (self.allowance as usize).max(1) {
            self.kept.push(as_row(record));
            return None;
        }
        Some(match self.kept.get_mut(random.usize(..self.offered)) {
            Some(place) => mem::replace(place, as_row(record)).arrived_at,
            None => record.arrived_at,
        })
    }

    fn cut(&mut self, seconds: f64) -> Vec<Record> {
        let room = Vec::with_capacity(self.kept.len());
        let mut rows = mem::replace(&mut self.kept, room);
        let offered = mem::take(&mut self.offered);
        // Weights are whole numbers, so they add up exactly in any order.
        let kept = rows.len();
        for (position, row) in rows.iter_mut().enumerate() {
            row.weight = (offered * (position + 1) / kept - offered * position / kept) as f64;
        }
        let left = (self.allowance - kept as f64).max(0.0);
        self.allowance = (left + seconds * self.rows_per_second).min(self.rows_per_second);
        rows
    }
}

#[cfg(test)]
mod tests {
    use weir_types::{Outcome, Route};

    use super::*;

    /// Ten seconds of cuts, 0.2 s apart. `shape` gives each record's outcome and total time.
    fn sample(per_second: usize, shape: impl Fn(usize) -> (Outcome, f64)) -> Vec<Record> {
        let mut sampler = Sampler::new(100, 100, 3);
        let mut rows = Vec::new();
        for cut in 0..50 {
            for number in cut * per_second / 5..(cut + 1) * per_second / 5 {
                let (outcome, total_ms) = shape(number);
                let blank = Record::new("r".into(), Timestamp::UNIX_EPOCH, Route::Chat);
                sampler.offer(&Record { outcome: Some(outcome), total_ms, ..blank });
            }
            rows.extend(sampler.cut(Moment::from_seconds(0.2 * (cut + 1) as f64)).0);
        }
        rows
    }

    fn weight<'a>(rows: impl IntoIterator<Item = &'a Record>) -> f64 {
        rows.into_iter().map(|row| row.weight).sum()
    }

    #[test]
    fn traffic_within_the_budget_is_kept_whole() {
        let rows = sample(100, |_| (Outcome::Complete, 10.0));
        assert_eq!((rows.len(), weight(&rows)), (1000, 1000.0));
    }

    #[test]
    fn a_flood_is_cut_to_the_budget_and_its_weights_add_up_without_bias() {
        let truncated = |number| number % 1000 >= 750;
        let rows =
            sample(5000, |n| (if truncated(n) { Outcome::Truncated } else { Outcome::Complete }, 10.0));
        assert!((1000..=1100).contains(&rows.len()), "{}", rows.len());
        assert_eq!(weight(&rows), 50_000.0);
        let late_in_window = weight(rows.iter().filter(|row| row.outcome == Some(Outcome::Truncated)));
        assert!((10_500.0..14_500.0).contains(&late_in_window), "{late_in_window}");
    }

    #[test]
    fn a_flood_does_not_crowd_out_failed_or_slow_requests() {
        let rows = sample(5000, |number| match number % 200 {
            0 => (Outcome::Timeout, 1.0),
            1 if number > 1000 => (Outcome::Complete, 16.0),
            _ => (Outcome::Complete, 10.0),
        });
        let notable: Vec<_> = rows.iter().filter(|row| row.total_ms != 10.0).collect();
        assert_eq!((notable.len(), weight(notable)), (495, 495.0));
    }
}
