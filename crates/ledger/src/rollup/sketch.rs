//! A mergeable sketch with logarithmic bins, after DDSketch (Masson et al., VLDB 2019).
//!
//! It is our own because its bytes are part of the stored format, because most cells hold a handful of
//! values and so must be sparse, and because its ranks must be the nearest ranks that exact results use.

use super::codec::{put_integer, put_number, take_integer, take_number};
use super::tally::Distribution;

/// Each bin is e^0.0196 times as wide as the one before, so its middle is within 0.98% of all in it.
const LN_GROWTH: f64 = 0.0196;
/// Smaller values count as zero, which has bin 0.
const SMALLEST: f64 = 1e-6;
/// A merge skips ahead by this many bins.
const STRIDE: usize = 8;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sketch {
    /// Bins in order, each with its weight.
    pub(super) bins: Vec<(u16, f64)>,
    pub sum: f64,
    pub max: f64,
}

impl Distribution for Sketch {
    fn add(&mut self, value: f64, weight: f64) {
        let bin = if value < SMALLEST { 0 } else { ((value / SMALLEST).ln() / LN_GROWTH + 1.0) as u16 };
        match self.bins.binary_search_by_key(&bin, |&(known, _)| known) {
            Ok(position) => self.bins[position].1 += weight,
            Err(position) => self.bins.insert(position, (bin, weight)),
        }
        self.sum += value * weight;
        self.max = self.max.max(value);
    }
}

impl Sketch {
    /// `more` must be in order. One walk over both finds the bins that exist, and the new ones are sorted in at once.
    pub(super) fn add_bins(&mut self, more: impl Iterator<Item = (u16, f64)>) {
        let (known, mut position) = (self.bins.len(), 0);
        for (bin, weight) in more {
            while position + STRIDE < known && self.bins[position + STRIDE].0 <= bin {
                position += STRIDE;
            }
            while position < known && self.bins[position].0 < bin {
                position += 1;
            }
            match self.bins[..known].get_mut(position) {
                Some((found, total)) if *found == bin => *total += weight,
                _ => self.bins.push((bin, weight)),
            }
        }
        if known > 0 && self.bins.len() > known {
            let new = self.bins[known..].to_vec();
            let mut unmoved = known;
            for (before, &(bin, weight)) in new.iter().enumerate().rev() {
                let place =
                    self.bins[..unmoved].iter().rposition(|&(old, _)| old < bin).map_or(0, |last| last + 1);
                self.bins.copy_within(place..unmoved, place + before + 1);
                self.bins[place + before] = (bin, weight);
                unmoved = place;
            }
        }
    }

    /// Counts one value, unless it is no number.
    pub fn record(&mut self, value: f64) {
        if value.is_finite() {
            self.add(value, 1.0);
        }
    }

    /// `None` while it is empty.
    pub fn percentile(&self, percent: u8) -> Option<f64> {
        nearest_rank(self.values(), self.weight(), percent)
    }

    pub fn weight_above(&self, limit: f64) -> f64 {
        self.values().filter(|(value, _)| *value > limit).map(|(_, weight)| weight).sum()
    }

    pub fn bins_used(&self) -> usize {
        self.bins.len()
    }

    pub fn weight(&self) -> f64 {
        self.bins.iter().map(|(_, weight)| weight).sum()
    }

    /// The values that stand for the bins, in order, each with its weight.
    pub fn values(&self) -> impl Iterator<Item = (f64, f64)> + Clone {
        self.bins.iter().map(|&(bin, weight)| {
            let low = SMALLEST * ((f64::from(bin) - 1.0) * LN_GROWTH).exp();
            let middle = 2.0 * low / (1.0 + (-LN_GROWTH).exp());
            (if bin == 0 { 0.0 } else { middle.min(self.max) }, weight)
        })
    }

    pub fn merge(&mut self, other: &Self) {
        self.bins.reserve(other.bins.len().saturating_sub(self.bins.len()));
        self.add_bins(other.bins.iter().copied());
        self.sum += other.sum;
        self.max = self.max.max(other.max);
    }

    /// Stored sketches count whole requests, so their weights are integers.
    pub fn encode(&self, out: &mut Vec<u8>) {
        put_integer(out, self.bins.len() as u64);
        if self.bins.is_empty() {
            return;
        }
        put_number(out, self.sum);
        put_number(out, self.max);
        let mut previous = 0;
        for &(bin, weight) in &self.bins {
            put_integer(out, u64::from(bin - previous));
            put_integer(out, weight as u64);
            previous = bin;
        }
    }

    pub fn merge_encoded(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let bins = take_integer(bytes)?;
        if bins > 0 {
            self.sum += take_number(bytes)?;
            self.max = self.max.max(take_number(bytes)?);
        }
        self.bins.reserve((bins as usize).min(bytes.len()).saturating_sub(self.bins.len()));
        let (mut bin, mut read) = (0_u16, 0);
        self.add_bins((0..bins).map_while(|_| {
            bin = bin.checked_add(u16::try_from(take_integer(bytes)?).ok()?)?;
            let weight = take_integer(bytes)? as f64;
            read += 1;
            Some((bin, weight))
        }));
        (read == bins).then_some(())
    }
}

/// The value at rank ceil(percent / 100 x total), among sorted values with weights.
///
/// It multiplies and never divides: 0.07 x 100 is 7.000000000000001 in floating point, which has the wrong ceiling.
pub fn nearest_rank(sorted: impl Iterator<Item = (f64, f64)>, total: f64, percent: u8) -> Option<f64> {
    let (mut seen, mut last) = (0.0, None);
    for (value, weight) in sorted {
        seen += weight;
        last = Some(value);
        if seen * 100.0 >= total * f64::from(percent) {
            break;
        }
    }
    last
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_and_stored_sketches_stay_within_one_percent_of_every_rank() {
        let mut random = fastrand::Rng::with_seed(2);
        for count in [1, 2, 7, 100, 5000] {
            let mut values: Vec<f64> = (0..count)
                .map(|n| if n % 9 == 8 { 0.0 } else { (random.f64() * 25.0 - 7.0).exp() })
                .collect();
            let mut merged = Sketch::default();
            for part in values.chunks(37) {
                let (mut sketch, mut bytes) = (Sketch::default(), Vec::new());
                part.iter().for_each(|&value| sketch.add(value, 1.0));
                sketch.encode(&mut bytes);
                merged.merge_encoded(&mut bytes.as_slice()).unwrap();
            }
            values.sort_by(f64::total_cmp);
            for percent in 1..=100_u8 {
                let exact = values[(count * usize::from(percent)).div_ceil(100) - 1];
                let estimate = nearest_rank(merged.values(), merged.weight(), percent).unwrap();
                assert!(
                    (estimate - exact).abs() <= 0.01 * exact,
                    "p{percent} of {count}: {estimate} for {exact}"
                );
            }
        }
    }

    #[test]
    fn a_rank_that_is_a_whole_number_is_not_rounded_up() {
        for percent in 1..=100_u8 {
            let values = (1..=100).map(|value| (f64::from(value), 1.0));
            assert_eq!(nearest_rank(values, 100.0, percent), Some(f64::from(percent)));
        }
    }

    #[test]
    fn a_sketch_that_is_cut_short_is_an_error() {
        let (mut sketch, mut bytes) = (Sketch::default(), Vec::new());
        [0.0, 0.3, 1e9].into_iter().for_each(|value| sketch.add(value, 1.0));
        sketch.encode(&mut bytes);
        assert!((0..bytes.len()).all(|cut| Sketch::default().merge_encoded(&mut &bytes[..cut]).is_none()));
    }
}
