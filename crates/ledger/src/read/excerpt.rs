//! A bounded number of rows that stand for all those of a range.

use jiff::Timestamp;
use weir_types::Record;

use super::source::{Budget, Rows};
use super::{Basis, Kind, Reader};
use crate::error::Result;
use crate::length::parse_bucket;
use crate::rollup::series::Series;
use crate::{Dimension, Range, Selection};

/// 2^64 over the golden ratio. Its multiples spread evenly, with no period for traffic to fall in step with.
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
/// So many rows cost little, and an even choice among them is better than a random one.
const FEWEST_LOADED: u64 = 1000;

impl Reader {
    /// About `limit` at most of the requests that arrived in `arrivals` and pass the selection's filters, oldest
    /// first. Their weights are scaled to stand for the rest. With `open_at`, those that ended before it are left out.
    pub fn thinned_rows(
        &self,
        arrivals: Range,
        selection: &Selection,
        open_at: Option<Timestamp>,
        limit: u32,
    ) -> Result<Vec<Record>> {
        let mut rows = Rows { open_at, ..Rows::new(arrivals, selection.checked_filters()?) };
        // The count behind the level is an estimate, and a range that fits the limit must be read whole.
        let loaded = (u64::from(limit) * 5 / 4).max(FEWEST_LOADED.min(self.budget.loaded));
        rows.level =
            self.source.affordable_level(&rows, Budget { tested: self.budget.tested.max(loaded), loaded })?;
        let mut records = Vec::new();
        self.source.scan(&rows, &mut |record| {
            records.push(record);
            Ok(())
        })?;
        records.sort_by_cached_key(|record| (record.arrived_at, record.uid.clone()));

        let scale = (records.len() as f64 / f64::from(limit.max(1))).max(1.0);
        let (bound, mut position) = ((u64::MAX as f64 / scale) as u64, 0_u64);
        records.retain_mut(|record| {
            record.weight *= scale * f64::from(rows.one_row_in());
            position = position.wrapping_add(GOLDEN);
            position <= bound
        });
        Ok(records)
    }

    /// As [`Self::thinned_rows`], over the part of the selection's range that the ledger has rows for.
    pub fn excerpt(&self, selection: &Selection, now: Timestamp, limit: u32) -> Result<(Basis, Vec<Record>)> {
        let basis = self.basis_of_rows(self.recorded_part(selection, now)?)?;
        let records = self.thinned_rows(basis.range, selection, None, limit)?;
        let sampled = basis.sampled || records.iter().any(|record| record.weight != 1.0);
        let kind = if sampled || basis.dropped_rows > 0 { Kind::Weighted } else { Kind::Exact };
        Ok((Basis { kind, sampled, ..basis }, records))
    }

    /// Keeps those of `records`, which need not be in the ledger, that pass the selection's filters.
    pub fn retain_selected(&self, records: &mut Vec<Record>, selection: &Selection) -> Result<()> {
        for (dimension, values) in selection.checked_filters()? {
            records.retain(|record| {
                let is_within = |tokens: u32| {
                    let mut buckets = values.iter().filter_map(|value| parse_bucket(value));
                    buckets.any(|(least, most)| (least..=most).contains(&tokens))
                };
                match dimension {
                    Dimension::OutputLength => is_within(record.output_tokens),
                    Dimension::PromptLength => record.prompt_tokens.is_some_and(is_within),
                    _ => {
                        let series = Series::of(record, self.output_length_edges());
                        values.contains(&dimension.value_in(record, &series).unwrap_or_default())
                    }
                }
            });
        }
        Ok(())
    }
}
