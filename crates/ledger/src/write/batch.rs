//! What has been submitted and is not on disk yet. However long the disk fails, it stays bounded.

use std::collections::BTreeSet;

use weir_types::{EngineSample, Record, ServiceEvent};

use crate::rollup::moved::moves;
use crate::rollup::series::Series;
use crate::rollup::{Cell, Cells, TIERS, bucket_start};
use crate::store::gaps::Gap;
use crate::usage::UsageLines;
use crate::{Range, Totals};

const MAX_ROWS: usize = 20_000;
const MAX_SAMPLES: usize = 10_000;
const MAX_EVENTS: usize = 1000;
const MAX_SAMPLED_BUCKETS: usize = 10_000;
/// Past this, new cells keep only their outline. Past twice this they are pooled by the hour, and then by the day.
const CELL_MEMORY_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Batch {
    pub totals: Totals,
    /// From the first arrival to the last end.
    pub span: Option<Range>,
    pub cells: Cells,
    cell_bytes: usize,
    pub usage: UsageLines,
    pub rows: Vec<Record>,
    gap: Option<Gap>,
    /// The starts of the buckets in which requests arrived that sampling left out.
    sampled_buckets: BTreeSet<i64>,
    pub samples: Vec<EngineSample>,
    pub events: Vec<ServiceEvent>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.span.is_none() && self.rows.is_empty() && self.samples.is_empty() && self.events.is_empty()
    }

    pub fn is_about_to_lose_detail(&self) -> bool {
        self.cell_bytes >= CELL_MEMORY_BYTES
    }

    pub fn count(&mut self, record: &Record, series: Series) {
        self.totals += Totals::of(record);
        self.cover(Range::of(record));
        self.usage.count(record);
        for moved in moves(record, TIERS[0], [f64::MIN, f64::MAX]) {
            self.update_cell(moved.start, series.clone(), |cell| moved.add_to(cell, record, 1.0));
        }
        self.update_cell(bucket_start(record.arrived_at.as_second(), TIERS[0]), series, |cell| {
            cell.add(record, 1.0)
        });
    }

    /// Returns how many found no room.
    #[must_use]
    pub fn keep_rows(&mut self, mut rows: Vec<Record>) -> u64 {
        if self.rows.is_empty() {
            self.rows = rows;
            return 0;
        }
        let dropped = rows.split_off(rows.len().min(MAX_ROWS.saturating_sub(self.rows.len())));
        self.rows.append(&mut rows);
        let gaps =
            dropped.iter().map(|row| Gap { first_at: row.arrived_at, last_at: row.arrived_at, dropped: 1 });
        self.gap = gaps.chain(self.gap).reduce(Gap::join);
        dropped.len() as u64
    }

    pub fn note_sampled(&mut self, bucket_start: i64) {
        if self.sampled_buckets.len() < MAX_SAMPLED_BUCKETS {
            self.sampled_buckets.insert(bucket_start);
        } else {
            self.gap = self.gap.into_iter().chain([Gap::sampled(bucket_start)]).reduce(Gap::join);
        }
    }

    pub fn gaps(&self) -> impl Iterator<Item = Gap> {
        self.gap.into_iter().chain(self.sampled_buckets.iter().copied().map(Gap::sampled))
    }

    pub fn keep_sample(&mut self, sample: EngineSample) -> bool {
        push_within(&mut self.samples, sample, MAX_SAMPLES)
    }

    pub fn keep_event(&mut self, event: ServiceEvent) -> bool {
        push_within(&mut self.events, event, MAX_EVENTS)
    }

    /// Takes in a later batch. Returns how many rows, and how many samples and events, found no room.
    #[must_use]
    pub fn absorb(&mut self, later: Self) -> (u64, u64) {
        if self.is_empty() {
            *self = later;
            return (0, 0);
        }
        self.totals += later.totals;
        later.span.into_iter().for_each(|span| self.cover(span));
        for ((start, series), more) in later.cells {
            self.update_cell(start, series, |cell| cell.merge(&more));
        }
        later.usage.0.into_iter().for_each(|((start, payer), billed)| self.usage.add(start, payer, billed));
        self.gap = self.gap.into_iter().chain(later.gap).reduce(Gap::join);
        later.sampled_buckets.into_iter().for_each(|start| self.note_sampled(start));
        let samples =
            later.samples.into_iter().map(|sample| u64::from(!self.keep_sample(sample))).sum::<u64>();
        let events = later.events.into_iter().map(|event| u64::from(!self.keep_event(event))).sum::<u64>();
        (self.keep_rows(later.rows), samples + events)
    }

    fn cover(&mut self, more: Range) {
        let span = self.span.unwrap_or(more);
        self.span = Some(Range { from: span.from.min(more.from), to: span.to.max(more.to) });
    }

    fn update_cell(&mut self, start: i64, series: Series, update: impl FnOnce(&mut Cell)) {
        let key = match self.cell_bytes / CELL_MEMORY_BYTES {
            0 => (start, series),
            1 => (start, series.overflowed()),
            2 => (bucket_start(start, TIERS[3]), series.overflowed()),
            _ => (bucket_start(start, TIERS[4]), series.overflowed()),
        };
        let cell = self.cells.entry(key).or_insert_with(|| {
            self.cell_bytes += size_of::<(Series, Cell)>();
            Box::default()
        });
        let before = cell.memory_bytes();
        update(cell);
        self.cell_bytes += cell.memory_bytes().saturating_sub(before);
    }
}

pub fn push_within<T>(items: &mut Vec<T>, item: T, limit: usize) -> bool {
    let has_room = items.len() < limit;
    if has_room {
        items.push(item);
    }
    has_room
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use weir_types::Route;

    use super::*;
    use crate::LengthEdges;
    use crate::rollup::tally::Count;

    #[test]
    fn days_of_outage_with_ever_new_tenants_lose_no_count_and_stay_bounded() {
        let (mut held, mut dropped) = (Batch::default(), 0);
        for minute in 0..5000 {
            let mut later = Batch::default();
            for n in 0..6 {
                let at = Timestamp::from_second(minute * 60 + n * 10).unwrap();
                let record = Record {
                    tenant: format!("t{minute}").into(),
                    ..Record::new("r".into(), at, Route::Chat)
                };
                later.count(&record, Series::of(&record, &LengthEdges::default()));
                assert_eq!(later.keep_rows(vec![record]), 0);
            }
            dropped += held.absorb(later).0;
        }
        assert_eq!(held.cells.values().map(|cell| cell[Count::Requests]).sum::<f64>(), 30_000.0);
        assert!(held.cell_bytes < 3 * CELL_MEMORY_BYTES);
        assert_eq!((held.rows.len(), dropped, held.gap.unwrap().dropped), (MAX_ROWS, 10_000, 10_000));
    }
}
