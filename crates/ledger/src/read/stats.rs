//! The figures for one set of requests.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_types::{Name, Outcome, Phase, Source};

use crate::rollup::sketch::{Sketch, nearest_rank};
use crate::rollup::tally::{Count, Distribution, Measure, Tally};

/// Each field is described in `docs/output.md`. `None` is unknown, never zero.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    pub output_tokens_per_second: Option<f64>,
    pub prompt_tokens_per_second: Option<f64>,
    pub requests_per_second: Option<f64>,
    pub engine_output_tokens_per_second: Option<f64>,
    pub engine_prompt_tokens_per_second: Option<f64>,
    pub requests: u64,
    pub prompt_tokens: u64,
    pub output_tokens: u64,
    pub offered_prompt_tokens: u64,
    pub wasted_prompt_tokens: u64,
    pub wasted_output_tokens: u64,
    pub cached_tokens: Option<u64>,
    pub estimated_cached_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    pub cost: Option<f64>,
    /// `None` also where no cost is known to be an estimate, and some have no source.
    pub cost_source: Option<Source>,
    pub requests_with_cached_tokens: u64,
    pub requests_with_estimated_cached_tokens: u64,
    pub requests_with_reasoning_tokens: u64,
    pub requests_with_cost: u64,
    pub requests_with_reported_cost: u64,
    pub requests_with_estimated_cost: u64,
    pub requests_with_estimated_tokens: u64,
    pub requests_with_estimated_split: u64,

    pub outcomes: BTreeMap<Outcome, u64>,
    pub http_errors: u64,
    pub soft_failures: u64,
    pub first_token_late: u64,
    pub retries: u64,
    /// Requests for each first attempt; `None` without one.
    pub amplification: Option<f64>,
    pub failovers: u64,
    pub repeated: u64,
    pub joined: u64,
    pub cache_hits: u64,
    pub similar_hits: u64,
    pub degraded_answers: u64,
    pub engine_requests: u64,
    pub engine_prompt_tokens: u64,
    pub engine_output_tokens: u64,
    pub saved_prompt_tokens: u64,
    pub saved_output_tokens: u64,
    pub rates: Option<Rates>,

    pub ttft_ms: Option<Percentiles>,
    pub tpot_ms: Option<Percentiles>,
    pub total_ms: Option<Percentiles>,
    pub max_gap_ms: Option<Percentiles>,
    /// Only the queue's counts requests that got no whole answer.
    pub phases_ms: BTreeMap<Phase, Percentiles>,
    pub prompt_length: Option<Percentiles>,
    pub output_length: Option<Percentiles>,
    pub failed_total_ms: Option<Percentiles>,

    /// Both have the largest first.
    pub waited_behind: Vec<WaitedBehind>,
    pub slowed_by: Vec<WaitedBehind>,
}

/// What rates are made from: the counts of `Flow::COUNTS`, and their time.
#[derive(Clone, Copy)]
pub struct Flow {
    amounts: [f64; 5],
    seconds: f64,
}

impl Flow {
    const COUNTS: [(Count, Option<Count>); 5] = [
        (Count::Requests, None),
        (Count::PromptTokens, Some(Count::MovedPromptTokens)),
        (Count::OutputTokens, Some(Count::MovedOutputTokens)),
        (Count::EnginePromptTokens, Some(Count::MovedEnginePromptTokens)),
        (Count::EngineOutputTokens, Some(Count::MovedEngineOutputTokens)),
    ];

    pub fn arrived<D>(tally: &Tally<D>, seconds: f64) -> Self {
        Self { amounts: Self::COUNTS.map(|(count, _)| tally[count]), seconds }
    }

    pub fn processed<D>(tally: &Tally<D>, seconds: f64) -> Self {
        let amount =
            |(count, moved): (Count, Option<Count>)| tally[count] + moved.map_or(0.0, |it| tally[it]);
        Self { amounts: Self::COUNTS.map(|counts| amount(counts).max(0.0)), seconds }
    }

    pub fn with(self, other: Self) -> Self {
        let amounts = std::array::from_fn(|place| self.amounts[place] + other.amounts[place]);
        Self { amounts, seconds: self.seconds + other.seconds }
    }
}

/// Shares of all requests, from 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub http_error: f64,
    pub soft_failure: f64,
    pub truncated: f64,
    pub stream_broken: f64,
    pub client_gone: f64,
    pub first_token_late: f64,
    pub repeated: f64,
    pub joined: f64,
    pub cache_hit: f64,
    pub similar_hit: f64,
    /// Of the requests that could be judged.
    pub within_objective: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    pub count: u64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitedBehind {
    pub tenant: Name,
    pub waited_ms: f64,
}

pub trait Ranked: Distribution {
    fn percentiles(&mut self) -> Option<Percentiles>;
}

/// Every value, for rows that each stand for one request.
#[derive(Default)]
pub struct Values(Vec<f64>);

impl Distribution for Values {
    fn add(&mut self, value: f64, _weight: f64) {
        self.0.push(value);
    }
}

impl Ranked for Values {
    fn percentiles(&mut self) -> Option<Percentiles> {
        self.0.sort_unstable_by(f64::total_cmp);
        percentiles(self.0.iter().map(|&value| (value, 1.0)), self.0.iter().sum(), *self.0.last()?)
    }
}

impl Ranked for Sketch {
    fn percentiles(&mut self) -> Option<Percentiles> {
        percentiles(self.values().collect::<Vec<_>>().iter().copied(), self.sum, self.max)
    }
}

fn percentiles(sorted: impl Iterator<Item = (f64, f64)> + Clone, sum: f64, max: f64) -> Option<Percentiles> {
    let count: f64 = sorted.clone().map(|(_, weight)| weight).sum();
    let [p50, p90, p95, p99] = [50, 90, 95, 99].map(|percent| nearest_rank(sorted.clone(), count, percent));
    Some(Percentiles {
        count: count as u64,
        mean: sum / count,
        p50: p50?,
        p90: p90?,
        p95: p95?,
        p99: p99?,
        max,
    })
}

impl Stats {
    pub(super) fn new<D: Ranked>(mut tally: Tally<D>, flow: Flow) -> Self {
        let mut measure = |measure: Measure| tally.measures[measure as usize].percentiles();
        let phases_ms =
            Phase::ALL.into_iter().filter_map(|phase| Some((phase, measure(phase.into())?))).collect();
        let [ttft_ms, tpot_ms, total_ms, max_gap_ms] =
            [Measure::Ttft, Measure::Tpot, Measure::Total, Measure::MaxGap].map(&mut measure);
        let [prompt_length, output_length, failed_total_ms] =
            [Measure::PromptTokens, Measure::OutputTokens, Measure::FailedTotal].map(&mut measure);
        let blamed = std::mem::take(&mut tally.blamed);
        let [waited_behind, slowed_by] = [blamed.waiting, blamed.decoding].map(|mut list| {
            list.sort_by(|a, b| b.1.total_cmp(&a.1));
            list.into_iter().map(|(tenant, waited_ms)| WaitedBehind { tenant, waited_ms }).collect()
        });
        let [requests, prompt, output, engine_prompt, engine_output] =
            flow.amounts.map(|amount| (flow.seconds > 0.0).then(|| amount / flow.seconds));

        let whole = |count: Count| tally[count].round() as u64;
        let share = |count: Count| tally[count] / tally[Count::Requests];
        let firsts = tally[Count::Requests] - tally[Count::Retries];
        let any = |count: Count| tally[count] > 0.0;
        let cost_source = if any(Count::WithEstimatedCost) {
            Some(Source::Estimated)
        } else {
            let is_reported = whole(Count::WithReportedCost) == whole(Count::WithCost);
            (any(Count::WithCost) && is_reported).then_some(Source::Reported)
        };
        Self {
            output_tokens_per_second: output,
            prompt_tokens_per_second: prompt,
            requests_per_second: requests,
            engine_output_tokens_per_second: engine_output,
            engine_prompt_tokens_per_second: engine_prompt,
            requests: whole(Count::Requests),
            prompt_tokens: whole(Count::PromptTokens),
            output_tokens: whole(Count::OutputTokens),
            offered_prompt_tokens: whole(Count::OfferedPromptTokens),
            wasted_prompt_tokens: whole(Count::WastedPromptTokens),
            wasted_output_tokens: whole(Count::WastedOutputTokens),
            cached_tokens: any(Count::WithCachedTokens).then(|| whole(Count::CachedTokens)),
            estimated_cached_tokens: any(Count::WithEstimatedCachedTokens)
                .then(|| whole(Count::EstimatedCachedTokens)),
            reasoning_tokens: any(Count::WithReasoningTokens).then(|| whole(Count::ReasoningTokens)),
            cost: any(Count::WithCost).then(|| tally[Count::Cost]),
            cost_source,
            requests_with_cached_tokens: whole(Count::WithCachedTokens),
            requests_with_estimated_cached_tokens: whole(Count::WithEstimatedCachedTokens),
            requests_with_reasoning_tokens: whole(Count::WithReasoningTokens),
            requests_with_cost: whole(Count::WithCost),
            requests_with_reported_cost: whole(Count::WithReportedCost),
            requests_with_estimated_cost: whole(Count::WithEstimatedCost),
            requests_with_estimated_tokens: whole(Count::EstimatedTokens),
            requests_with_estimated_split: whole(Count::EstimatedSplit),
            outcomes: Outcome::ALL.into_iter().map(|outcome| (outcome, whole(outcome.into()))).collect(),
            http_errors: whole(Count::HttpErrors),
            soft_failures: whole(Count::SoftFailures),
            first_token_late: whole(Count::FirstTokenLate),
            retries: whole(Count::Retries),
            amplification: (firsts >= 0.5).then(|| tally[Count::Requests] / firsts),
            failovers: whole(Count::Failovers),
            repeated: whole(Count::Repeated),
            joined: whole(Count::Joined),
            cache_hits: whole(Count::CacheHits),
            similar_hits: whole(Count::SimilarHits),
            degraded_answers: whole(Count::Degraded),
            engine_requests: whole(Count::EngineRequests),
            engine_prompt_tokens: whole(Count::EnginePromptTokens),
            engine_output_tokens: whole(Count::EngineOutputTokens),
            saved_prompt_tokens: whole(Count::SavedPromptTokens),
            saved_output_tokens: whole(Count::SavedOutputTokens),
            rates: any(Count::Requests).then(|| Rates {
                http_error: share(Count::HttpErrors),
                soft_failure: share(Count::SoftFailures),
                truncated: share(Count::Truncated),
                stream_broken: share(Count::StreamBroken),
                client_gone: share(Count::ClientGone),
                first_token_late: share(Count::FirstTokenLate),
                repeated: share(Count::Repeated),
                joined: share(Count::Joined),
                cache_hit: share(Count::CacheHits),
                similar_hit: share(Count::SimilarHits),
                within_objective: any(Count::Judged)
                    .then(|| tally[Count::WithinObjective] / tally[Count::Judged]),
            }),
            ttft_ms,
            tpot_ms,
            total_ms,
            max_gap_ms,
            phases_ms,
            prompt_length,
            output_length,
            failed_total_ms,
            waited_behind,
            slowed_by,
        }
    }
}
