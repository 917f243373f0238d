//! Reads what the doctor examines.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use weir_config::Config;
use weir_ledger::{Dimension, Error, Range, Reader, Selection};
use weir_types::{EngineSample, Record, ServiceEvent};

use crate::settings::running_config;

/// How far before the range to look for normal traffic, and for requests that were still open in it.
pub const LOOK_BACK: Duration = Duration::from_mins(15);
const MAX_ROWS: u32 = 20_000;
const MAX_EARLIER_ROWS: u32 = 5000;
const MAX_SAMPLES: u32 = 10_000;
const MAX_EVENTS: u32 = 1000;

/// Every list is oldest first.
pub struct Observations {
    pub range: Range,
    /// The requests that were open at any time in the range, on the engines that the chosen ones use.
    pub rows: Vec<Record>,
    /// Those whose experience is asked about. `None` is all.
    pub chosen: Option<Vec<Record>>,
    /// Those that arrived before the range.
    pub earlier: Vec<Record>,
    pub samples: Vec<EngineSample>,
    /// Up to the range's end.
    pub events: Vec<ServiceEvent>,
    /// What is in force now, if the ledger has it.
    pub config: Option<Config>,
    pub is_cut_by_retention: bool,
    pub is_sampled: bool,
}

pub struct Source<'a> {
    pub reader: &'a Reader,
    pub selection: &'a Selection,
    /// Requests that have not ended.
    pub open: Vec<Record>,
    /// Reads this many times less.
    pub thinning: u32,
}

/// Whether a filter says whose requests are meant. One on how they went would choose the evidence by the verdict.
fn chooses_callers(dimension: &Dimension) -> bool {
    use Dimension::*;
    !matches!(
        dimension,
        Outcome
            | Reason
            | Status
            | FinishReason
            | HeldBy
            | Cache
            | Degraded
            | Repeated
            | Attempt
            | Retry
            | TokensSource
    )
}

impl Source<'_> {
    pub fn read(&self, range: Range) -> Result<Observations, Error> {
        let (reader, everyone) = (self.reader, Selection::default());
        let before = Range { from: range.widened(LOOK_BACK).from, to: range.from };
        let whole = Range { from: before.from, to: range.to };
        let rows_of = |selection: &Selection| -> Result<Vec<Record>, Error> {
            let mut open = Vec::from_iter(self.open.iter().filter(|row| row.arrived_at < range.to).cloned());
            reader.retain_selected(&mut open, selection)?;
            let mut rows =
                reader.thinned_rows(whole, selection, Some(range.from), MAX_ROWS / self.thinning)?;
            rows.append(&mut open);
            // A plain stable sort would make a copy of the rows.
            rows.sort_by_cached_key(|row| row.arrived_at);
            Ok(rows)
        };
        let mut callers = self.selection.clone();
        callers.filters.retain(|dimension, _| chooses_callers(dimension));
        let mut events =
            reader.events(Range { from: Timestamp::UNIX_EPOCH, to: Timestamp::MAX }, None, MAX_EVENTS)?;
        let config = running_config(&events);
        events.retain(|event| event.at < range.to);
        let mut observations = Observations {
            range,
            rows: rows_of(&everyone)?,
            chosen: (!callers.filters.is_empty()).then(|| rows_of(&callers)).transpose()?,
            earlier: reader.thinned_rows(before, &everyone, None, MAX_EARLIER_ROWS / self.thinning)?,
            samples: reader.thinned_samples(range, MAX_SAMPLES / self.thinning)?,
            events,
            config,
            is_cut_by_retention: reader.has_removed_rows(range),
            is_sampled: reader.is_sampled(range)?,
        };
        observations.is_sampled |= observations.rows.iter().any(|row| row.weight > 1.0);
        observations.leave_out_other_engines();
        Ok(observations)
    }
}

impl Observations {
    pub fn chosen(&self) -> &[Record] {
        self.chosen.as_ref().unwrap_or(&self.rows)
    }

    /// An engine that serves none of the chosen requests' models cannot be what ails them.
    fn leave_out_other_engines(&mut self) {
        let Some(chosen) = &self.chosen else { return };
        let models: BTreeSet<_> = chosen.iter().map(|row| row.model.clone()).collect();
        let of_models = self.rows.iter().chain(chosen).filter(|row| models.contains(&row.model));
        let backends: BTreeSet<_> = of_models.filter_map(|row| row.backend.clone()).collect();
        let is_near = |row: &Record| {
            row.backend.as_ref().map_or(models.contains(&row.model), |it| backends.contains(it))
        };
        self.rows.retain(is_near);
        self.earlier.retain(is_near);
        self.samples.retain(|sample| backends.contains(&sample.backend));
    }
}
