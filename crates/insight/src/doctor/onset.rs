//! Finds when latency rose, and so a before and an after to compare.

use jiff::Timestamp;
use weir_types::Record;

use super::rows::{Rows, arrival_seconds, gap_ms, output_tokens, prompt_tokens, ratio};

/// Places where a period may start or end.
const CUTS: usize = 60;
pub const FEWEST_PERIOD_ROWS: usize = 8;
/// In standard errors. The best of all cuts reaches about 3.5 by chance.
const CLEAR_DIFFERENCE: f64 = 4.5;
/// A silence this many times the mean time between arrivals is a pause, and no part of a rate.
const PAUSE_FACTOR: f64 = 8.0;

pub struct Onset<'a> {
    pub at: Timestamp,
    pub before: Period<'a>,
    pub after: Period<'a>,
}

pub struct Period<'a> {
    pub rows: Rows<'a>,
    pub seconds: f64,
    pub requests_per_second: f64,
    /// These three are means over whole answers.
    pub prompt_tokens: f64,
    pub output_tokens: f64,
    pub total_ms: f64,
    pub gap_ms: Option<f64>,
}

impl<'a> Onset<'a> {
    /// The slowest stretch of `timeline` against all that came before it. It must reach well past `from`.
    pub fn find(timeline: &Rows<'a>, from: Timestamp) -> Option<Self> {
        let rows = &timeline.0;
        let first_in_range = rows.partition_point(|row| row.arrived_at < from);
        let mut sums = vec![Moments::default()];
        sums.extend(rows.iter().scan(Moments::default(), |sum, row| {
            // One that was refused, or has not ended, has not shown how long it would take.
            if row.is_whole() {
                sum.add(row.total_ms.max(1.0).ln());
            }
            Some(*sum)
        }));
        let cuts: Vec<_> = (1..=CUTS).map(|cut| rows.len() * cut / CUTS).collect();
        let stretches = cuts.iter().flat_map(|&start| cuts.iter().map(move |&end| (start, end)));
        let scored = stretches
            .filter(|&(start, end)| end >= start.max(first_in_range) + FEWEST_PERIOD_ROWS)
            .filter_map(|(start, end)| {
                let stretch = sums[end].less(sums[start]);
                stretch.above(sums[start])?;
                Some(((start, end), stretch.above(sums[rows.len()].less(stretch))?))
            });
        let ((start, end), _) = super::rows::highest(scored)?;
        (sums[end].less(sums[start]).above(sums[start])? >= CLEAR_DIFFERENCE).then(|| Self {
            at: rows[start].arrived_at,
            before: Period::of(&rows[..start]),
            after: Period::of(&rows[start..end]),
        })
    }

    /// How many times larger a figure became.
    pub fn growth(&self, of: impl Fn(&Period<'_>) -> f64) -> f64 {
        ratio(of(&self.after), of(&self.before))
    }

    /// Whether whole answers have more of `of` than chance would give them.
    pub fn clearly_grew(&self, of: impl Fn(&Record) -> f64) -> bool {
        let moments = |period: &Period<'_>| {
            let mut moments = Moments::default();
            period.rows.whole().0.iter().for_each(|row| moments.add(of(row)));
            moments
        };
        moments(&self.after).above(moments(&self.before)).is_some_and(|errors| errors >= CLEAR_DIFFERENCE)
    }
}

impl<'a> Period<'a> {
    fn of(rows: &[&'a Record]) -> Self {
        let gaps: Vec<_> =
            rows.windows(2).map(|pair| arrival_seconds(pair[1]) - arrival_seconds(pair[0])).collect();
        let longest = PAUSE_FACTOR * ratio(gaps.iter().sum(), gaps.len() as f64);
        let seconds = gaps.iter().map(|gap| gap.min(longest)).sum();
        let rows = Rows(rows.to_vec());
        let whole = rows.whole();
        Self {
            seconds,
            requests_per_second: ratio(rows.requests(), seconds),
            prompt_tokens: whole.mean(prompt_tokens),
            output_tokens: whole.mean(output_tokens),
            total_ms: whole.mean(|row| row.total_ms),
            gap_ms: rows.quantile(0.5, gap_ms),
            rows,
        }
    }

    pub fn tokens_per_second(&self) -> f64 {
        self.requests_per_second * (self.prompt_tokens + self.output_tokens)
    }
}

#[derive(Clone, Copy, Default)]
struct Moments {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, value: f64) {
        *self =
            Self { count: self.count + 1.0, sum: self.sum + value, squares: self.squares + value * value };
    }

    fn less(self, part: Self) -> Self {
        Self {
            count: self.count - part.count,
            sum: self.sum - part.sum,
            squares: self.squares - part.squares,
        }
    }

    /// By how many standard errors its mean exceeds the other's. `None` if it does not, or either is too small.
    fn above(self, other: Self) -> Option<f64> {
        let spread = |of: Self| (of.squares - of.sum * of.sum / of.count).max(0.0);
        let variance = (spread(self) + spread(other)) / (self.count + other.count - 2.0);
        let error = (variance * (self.count.recip() + other.count.recip())).sqrt().max(1e-9);
        let errors = (self.sum / self.count - other.sum / other.count) / error;
        (self.count.min(other.count) >= FEWEST_PERIOD_ROWS as f64 && errors > 0.0).then_some(errors)
    }
}
