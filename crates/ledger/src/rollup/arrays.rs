//! A cell as pairs of keys and values, which ClickHouse can add up with `sumMap` and `maxMap`.

use serde::{Deserialize, Serialize};
use weir_types::Name;

use super::Cell;

type Pairs<K, V> = (Vec<K>, Vec<V>);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Arrays {
    /// By `Count`.
    counts: Pairs<usize, f64>,
    /// These two are by `Measure`.
    sums: Pairs<usize, f64>,
    maxima: Pairs<usize, f64>,
    /// By `Measure` in the upper half, and bin in the lower. They are in order.
    bins: Pairs<u32, u64>,
    blamed: Pairs<Name, f64>,
}

impl Arrays {
    pub fn of(cell: &Cell) -> Self {
        let sketches = || cell.measures.iter().enumerate().filter(|(_, sketch)| !sketch.bins.is_empty());
        let bins = sketches().flat_map(|(measure, sketch)| {
            sketch
                .bins
                .iter()
                .map(move |&(bin, weight)| ((measure as u32) << 16 | u32::from(bin), weight as u64))
        });
        Self {
            counts: cell.counts.into_iter().enumerate().filter(|(_, count)| *count != 0.0).unzip(),
            sums: sketches().map(|(measure, sketch)| (measure, sketch.sum)).unzip(),
            maxima: sketches().map(|(measure, sketch)| (measure, sketch.max)).unzip(),
            bins: bins.unzip(),
            blamed: cell.blamed.stored().unzip(),
        }
    }

    pub fn only_counts(self) -> Self {
        Self { counts: self.counts, ..Self::default() }
    }

    /// Counts and measures that a later release has added are passed over.
    pub fn add_to(&self, cell: &mut Cell) {
        for (&count, more) in each(&self.counts) {
            cell.counts.get_mut(count).into_iter().for_each(|total| *total += more);
        }
        for (&measure, more) in each(&self.sums) {
            cell.measures.get_mut(measure).into_iter().for_each(|sketch| sketch.sum += more);
        }
        for (&measure, max) in each(&self.maxima) {
            cell.measures.get_mut(measure).into_iter().for_each(|sketch| sketch.max = sketch.max.max(*max));
        }
        let mut bins = each(&self.bins).peekable();
        for (measure, sketch) in (0..).zip(&mut cell.measures) {
            let of_measure = std::iter::from_fn(|| bins.next_if(|(key, _)| *key >> 16 == measure));
            sketch.add_bins(of_measure.map(|(&key, &weight)| (key as u16, weight as f64)));
        }
        each(&self.blamed).for_each(|(key, ms)| cell.blamed.add_stored(key, *ms));
    }
}

fn each<K, V>((keys, values): &Pairs<K, V>) -> impl Iterator<Item = (&K, &V)> {
    keys.iter().zip(values)
}
