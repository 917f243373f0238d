//! A bounded sample of a range's rows, with what they really cover.

use jiff::Timestamp;
use weir_types::Record;

use super::{Basis, Kind, Reader};
use crate::Selection;
use crate::error::Result;

impl Reader {
    /// As [`Self::thinned_rows`], over the part of the selection's range that the ledger has rows for.
    pub fn excerpt(&self, selection: &Selection, now: Timestamp, limit: u32) -> Result<(Basis, Vec<Record>)> {
        let mut range = self.recorded_part(selection, now)?;
        let rows_from = self.head.rows_from.filter(|&rows_from| rows_from > range.from);
        range.from = rows_from.unwrap_or(range.from).min(range.to);
        let records = self.thinned_rows(range, selection, None, limit)?;
        let sampled = records.iter().any(|record| record.weight != 1.0);
        let dropped_rows = self.dropped_rows(range)?;
        let kind = if sampled || dropped_rows > 0 { Kind::Weighted } else { Kind::Exact };
        let basis = Basis::new(kind, range, None);
        Ok((Basis { sampled, cut_by_retention: rows_from.is_some(), dropped_rows, ..basis }, records))
    }
}
