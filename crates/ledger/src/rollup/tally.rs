//! What is added up about a set of requests. Rows and rollups share it, so they cannot disagree on a definition.

use std::ops::{Index, IndexMut};

use weir_types::{CacheUse, Outcome, Phase, Record, Source};

use super::Cell;
use super::blamed::Blamed;
use super::codec::{put_bytes, put_integer, put_number, take_bytes, take_integer, take_number};

/// The order is part of the stored format: add at the end.
#[derive(Debug, Clone, Copy)]
pub enum Count {
    Requests,
    Complete,
    Truncated,
    ClientGone,
    StreamBroken,
    UpstreamError,
    Timeout,
    Refused,
    Invalid,
    HttpErrors,
    SoftFailures,
    FirstTokenLate,
    Judged,
    WithinObjective,
    Retries,
    Failovers,
    PromptTokens,
    OutputTokens,
    OfferedPromptTokens,
    WastedPromptTokens,
    WastedOutputTokens,
    WithCachedTokens,
    CachedTokens,
    WithReasoningTokens,
    ReasoningTokens,
    WithCost,
    Cost,
    EstimatedTokens,
    EstimatedSplit,
    Repeated,
    Joined,
    CacheHits,
    SimilarHits,
    Degraded,
    EngineRequests,
    EnginePromptTokens,
    EngineOutputTokens,
    SavedPromptTokens,
    SavedOutputTokens,
    WithEstimatedCachedTokens,
    EstimatedCachedTokens,
    /// Cells of format 1 count their costs under neither of these two.
    WithReportedCost,
    WithEstimatedCost,
    /// What to add to the four counts of those names, to have tokens by when they were processed and not by when
    /// their requests arrived. Cells from before format 3 have none.
    MovedPromptTokens,
    MovedOutputTokens,
    MovedEnginePromptTokens,
    MovedEngineOutputTokens,
}

const COUNTS: usize = Count::MovedEngineOutputTokens as usize + 1;

impl From<Outcome> for Count {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Complete => Self::Complete,
            Outcome::Truncated => Self::Truncated,
            Outcome::ClientGone => Self::ClientGone,
            Outcome::StreamBroken => Self::StreamBroken,
            Outcome::UpstreamError => Self::UpstreamError,
            Outcome::Timeout => Self::Timeout,
            Outcome::Refused => Self::Refused,
            Outcome::Invalid => Self::Invalid,
        }
    }
}

/// All but `Queue` and the last are of whole answers only. The order is part of the stored format: add at the end.
#[derive(Debug, Clone, Copy)]
pub enum Measure {
    Ttft,
    Tpot,
    Total,
    Receive,
    Prepare,
    Queue,
    EngineWait,
    Prefill,
    Decode,
    Deliver,
    MaxGap,
    PromptTokens,
    OutputTokens,
    FailedTotal,
}

impl From<Phase> for Measure {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Receive => Self::Receive,
            Phase::Prepare => Self::Prepare,
            Phase::Queue => Self::Queue,
            Phase::EngineWait => Self::EngineWait,
            Phase::Prefill => Self::Prefill,
            Phase::Decode => Self::Decode,
            Phase::Deliver => Self::Deliver,
        }
    }
}

const MEASURES: usize = Measure::FailedTotal as usize + 1;

pub trait Distribution: Default {
    fn add(&mut self, value: f64, weight: f64);
}

#[derive(Debug, Clone, PartialEq)]
pub struct Tally<D> {
    pub(super) counts: [f64; COUNTS],
    pub measures: [D; MEASURES],
    pub blamed: Blamed,
}

impl<D: Default> Default for Tally<D> {
    fn default() -> Self {
        Self { counts: [0.0; COUNTS], measures: Default::default(), blamed: Blamed::default() }
    }
}

impl<D> Index<Count> for Tally<D> {
    type Output = f64;

    fn index(&self, count: Count) -> &f64 {
        &self.counts[count as usize]
    }
}

impl<D> IndexMut<Count> for Tally<D> {
    fn index_mut(&mut self, count: Count) -> &mut f64 {
        &mut self.counts[count as usize]
    }
}

impl<D: Distribution> Tally<D> {
    /// As `weight` requests.
    pub fn add(&mut self, record: &Record, weight: f64) {
        self.count(record, weight);
        self.measure(record, weight);
        self.blamed.add(record, weight);
    }

    fn count(&mut self, record: &Record, weight: f64) {
        let (received, wasted) = (record.received_tokens(), record.wasted_tokens());
        let http_error = record.status.is_some_and(|status| status >= 400);
        let flawed = record.outcome != Some(Outcome::Complete) || record.first_token_late || record.degraded;
        let mut add = |count: Count, amount: f64| {
            if amount.is_finite() {
                self[count] += amount * weight;
            }
        };
        add(Count::Requests, 1.0);
        if let Some(outcome) = record.outcome {
            add(outcome.into(), 1.0);
        }
        add(Count::HttpErrors, http_error.into());
        add(Count::SoftFailures, (flawed && !http_error).into());
        add(Count::FirstTokenLate, record.first_token_late.into());
        add(Count::Judged, record.within_objective.is_some().into());
        add(Count::WithinObjective, (record.within_objective == Some(true)).into());
        add(Count::Retries, record.retry.into());
        add(Count::Failovers, record.failovers.into());
        add(Count::PromptTokens, received.0 as f64);
        add(Count::OutputTokens, received.1 as f64);
        add(Count::OfferedPromptTokens, record.prompt_tokens.unwrap_or(0).into());
        add(Count::WastedPromptTokens, wasted.0 as f64);
        add(Count::WastedOutputTokens, wasted.1 as f64);
        add(Count::WithCachedTokens, record.cached_tokens.is_some().into());
        add(Count::CachedTokens, record.cached_tokens.unwrap_or(0).into());
        add(Count::WithEstimatedCachedTokens, record.estimated_cached_tokens.is_some().into());
        add(Count::EstimatedCachedTokens, record.estimated_cached_tokens.unwrap_or(0).into());
        add(Count::WithReasoningTokens, record.reasoning_tokens.is_some().into());
        add(Count::ReasoningTokens, record.reasoning_tokens.unwrap_or(0).into());
        add(Count::WithCost, record.cost.is_some().into());
        add(Count::Cost, record.cost.unwrap_or(0.0));
        add(Count::WithReportedCost, (record.cost_source == Some(Source::Reported)).into());
        add(Count::WithEstimatedCost, (record.cost_source == Some(Source::Estimated)).into());
        let counted = received != (0, 0) || wasted != (0, 0);
        add(Count::EstimatedTokens, (counted && record.tokens_source == Source::Estimated).into());
        add(Count::EstimatedSplit, (record.is_whole() && record.split_source == Source::Estimated).into());
        add(Count::Repeated, record.repeated.into());
        add(Count::Joined, (record.cache == Some(CacheUse::Joined)).into());
        add(Count::CacheHits, (record.cache == Some(CacheUse::Hit)).into());
        add(Count::SimilarHits, (record.cache == Some(CacheUse::Similar)).into());
        add(Count::Degraded, record.degraded.into());
        let (engine, saved) = (record.engine_tokens(), record.saved_tokens());
        add(Count::EngineRequests, record.reached_engine().into());
        add(Count::EnginePromptTokens, engine.0 as f64);
        add(Count::EngineOutputTokens, engine.1 as f64);
        add(Count::SavedPromptTokens, saved.0 as f64);
        add(Count::SavedOutputTokens, saved.1 as f64);
    }

    fn measure(&mut self, record: &Record, weight: f64) {
        let mut add = |measure: Measure, value: Option<f64>| {
            if let Some(value) = value.filter(|value| value.is_finite()) {
                self.measures[measure as usize].add(value, weight);
            }
        };
        record.measured_phases().for_each(|(phase, ms)| add(phase.into(), Some(ms)));
        if !record.is_whole() {
            return add(Measure::FailedTotal, Some(record.total_ms));
        }
        add(Measure::Ttft, record.ttft_ms);
        add(Measure::Tpot, record.engine_tpot_ms());
        add(Measure::Total, Some(record.total_ms));
        add(Measure::MaxGap, record.max_gap_ms);
        add(Measure::PromptTokens, record.prompt_tokens.map(f64::from));
        add(Measure::OutputTokens, Some(record.output_tokens.into()));
    }
}

impl Cell {
    pub fn merge(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(total, more)| *total += more);
        other.blamed.stored().for_each(|(key, ms)| self.blamed.add_stored(&key, ms));
        self.measures.iter_mut().zip(&other.measures).for_each(|(total, more)| total.merge(more));
    }

    pub fn memory_bytes(&self) -> usize {
        let bins: usize = self.measures.iter().map(|sketch| sketch.bins_used()).sum();
        size_of::<Self>() + 32 * (bins + self.blamed.len())
    }

    /// Each part starts with its length, so cells from before a count or measure was added stay readable.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(256);
        let used = self.counts.iter().enumerate().filter(|(_, count)| **count != 0.0);
        put_integer(&mut out, used.clone().fold(0, |mask, (position, _)| mask | 1 << position));
        used.for_each(|(_, &count)| put_number(&mut out, count));
        put_integer(&mut out, self.blamed.len() as u64);
        for (key, ms) in self.blamed.stored() {
            put_bytes(&mut out, key.as_bytes());
            put_number(&mut out, ms);
        }
        put_integer(&mut out, MEASURES as u64);
        self.measures.iter().for_each(|sketch| sketch.encode(&mut out));
        out
    }

    pub fn merge_encoded(&mut self, mut bytes: &[u8]) -> Result<(), crate::Error> {
        self.read(&mut bytes).ok_or_else(|| crate::Error::Damaged("a rollup cannot be read".into()))
    }

    fn read(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let mut used = take_integer(bytes)?;
        while used != 0 {
            *self.counts.get_mut(used.trailing_zeros() as usize)? += take_number(bytes)?;
            used &= used - 1;
        }
        for _ in 0..take_integer(bytes)? {
            let key = str::from_utf8(take_bytes(bytes)?).ok()?;
            self.blamed.add_stored(key, take_number(bytes)?);
        }
        for position in 0..take_integer(bytes)? {
            self.measures.get_mut(position as usize)?.merge_encoded(bytes)?;
        }
        Some(())
    }
}
