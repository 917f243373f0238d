//! One range's requests, cut into blocks of time.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_ledger::{Basis, Range};
use weir_types::{Name, Outcome, Record};

use super::engine::{self, Stays};

const FEWEST_BLOCKS: usize = 5;
pub(super) const MOST_BLOCKS: usize = 12;
/// Requests that overlap in an engine slow each other, so a block must outlast several of them.
const REQUEST_TIMES_A_BLOCK: f64 = 4.0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// The part of the range that the ledger has rows for.
    pub range: Range,
    pub requests: u64,
    pub rows: u64,
    pub sampled: bool,
    pub cut_by_retention: bool,
    pub dropped_rows: u64,
    /// Those that took requests.
    pub backends: Vec<Name>,
}

pub(super) struct Row {
    arrived_at: Timestamp,
    pub block: usize,
    pub weight: f64,
    pub outcome: Outcome,
    pub within_objective: Option<bool>,
    pub from_cache: bool,
    pub prompt_tokens: Option<u32>,
    pub output_tokens: u32,
    pub cached_tokens: Option<u32>,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub total_ms: f64,
}

pub struct Side {
    pub(super) range: Range,
    pub(super) rows: Vec<Row>,
    /// Of all the engines' requests, whatever the filters.
    pub(super) stays: Stays,
    pub(super) blocks: usize,
    /// Whether even the fewest blocks are too short to be independent.
    pub(super) is_short: bool,
    backends: BTreeSet<Name>,
    sampled: bool,
    cut_by_retention: bool,
    dropped_rows: u64,
}

impl Side {
    pub fn new(range: Range) -> Self {
        let (rows, backends) = Default::default();
        Self {
            range,
            rows,
            stays: Stays::new(),
            blocks: 1,
            is_short: false,
            backends,
            sampled: false,
            cut_by_retention: false,
            dropped_rows: 0,
        }
    }

    pub fn add(&mut self, record: &Record) {
        let Some(outcome) = record.outcome.filter(|_| record.weight.is_normal() && record.weight > 0.0)
        else {
            return;
        };
        self.backends.extend(record.backend.clone());
        engine::add(&mut self.stays, record);
        self.rows.push(Row {
            arrived_at: record.arrived_at,
            block: 0,
            weight: record.weight,
            outcome,
            within_objective: record.within_objective,
            from_cache: record.work_saved,
            prompt_tokens: record.prompt_tokens,
            output_tokens: record.output_tokens,
            cached_tokens: record.cached_tokens,
            ttft_ms: record.ttft_ms,
            tpot_ms: record.tpot_ms,
            total_ms: record.total_ms,
        });
    }

    /// `all` takes the place of the chosen requests, on the backends that served those.
    pub(super) fn set_all_traffic(&mut self, all: &[Record]) {
        self.stays.clear();
        all.iter().for_each(|record| engine::add(&mut self.stays, record));
        self.stays.retain(|backend, _| self.backends.contains(backend));
    }

    pub(super) fn resting_on(self, basis: &Basis) -> Self {
        Self {
            range: basis.range,
            sampled: basis.sampled,
            cut_by_retention: basis.cut_by_retention,
            dropped_rows: basis.dropped_rows,
            ..self
        }
    }

    /// Blocks hold equal numbers of rows, so that a lull leaves none empty.
    pub(super) fn cut_into_blocks(&mut self) {
        self.rows.sort_by_key(|row| row.arrived_at);
        let Some((first, last)) = self.rows.first().zip(self.rows.last()) else { return };
        let span_ms = last.arrived_at.duration_since(first.arrived_at).as_secs_f64() * 1e3;
        let whole = self.rows.iter().filter(|row| row.outcome.is_whole());
        let (sum_ms, weight) = whole
            .fold((0.0, 0.0), |(sum, weight), row| (sum + row.total_ms * row.weight, weight + row.weight));
        let room = if sum_ms > 0.0 { span_ms * weight / sum_ms / REQUEST_TIMES_A_BLOCK } else { f64::MAX };
        self.is_short = room < FEWEST_BLOCKS as f64;
        self.blocks = (room as usize).clamp(FEWEST_BLOCKS, MOST_BLOCKS);
        let rows = self.rows.len();
        for (place, row) in self.rows.iter_mut().enumerate() {
            row.block = place * self.blocks / rows;
        }
    }

    pub(super) fn coverage(&self) -> Coverage {
        Coverage {
            range: self.range,
            requests: self.rows.iter().map(|row| row.weight).sum::<f64>().round() as u64,
            rows: self.rows.len() as u64,
            sampled: self.sampled || self.rows.iter().any(|row| row.weight != 1.0),
            cut_by_retention: self.cut_by_retention,
            dropped_rows: self.dropped_rows,
            backends: self.backends.iter().cloned().collect(),
        }
    }
}
