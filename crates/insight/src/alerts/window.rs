//! One interval's figures: the requests that ended in it, and the state of things at its end.

use std::collections::{BTreeMap, BTreeSet};

use weir_config::Config;
use weir_ledger::Sketch;
use weir_types::{AlertRule, Freshness, Name, Outcome, Reason, Record};

use super::alert::Subject;

/// The speed of a shorter answer is mostly luck.
const MIN_TOKENS_FOR_SPEED: u32 = 8;

#[derive(Debug, Clone, Default)]
pub struct Window {
    pub requests: Requests,
    /// By class, for those with any.
    pub waiting: BTreeMap<Name, Waiting>,
    /// The classes in degraded mode.
    pub degraded: BTreeSet<Name>,
    pub backends: BTreeMap<Name, BackendState>,
    /// Each budget's share that is spent, and its description.
    pub budgets: BTreeMap<Subject, (f64, String)>,
    /// The ledger's state, unless it is being written.
    pub ledger_fault: Option<String>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Waiting {
    pub requests: u32,
    pub longest_wait_ms: f64,
}

#[derive(Debug, Clone)]
pub struct BackendState {
    /// Why it gets no requests, if so.
    pub lost: Option<String>,
    pub freshness: Freshness,
    pub scrape_error: Option<String>,
    pub kv_usage: Option<f64>,
    pub waiting: Option<u64>,
}

/// By class, and only for the config's classes, so it is bounded.
#[derive(Debug, Clone, Default)]
pub struct Requests(pub(super) BTreeMap<Name, ClassFigures>);

#[derive(Debug, Clone, Default)]
pub(super) struct ClassFigures {
    pub ended: u64,
    pub failed: BTreeMap<AlertRule, u64>,
    pub ttft_ms: Sketch,
    pub tpot_ms: Sketch,
    pub has_estimates: bool,
    pub has_degraded: bool,
}

impl Requests {
    /// Takes a request that has ended.
    pub fn add(&mut self, record: &Record, config: &Config) {
        let (Some(class), Some(outcome)) = (config.classes.get(&record.class), record.outcome) else {
            return;
        };
        // An operator did this, and needs no telling.
        if matches!(record.reason, Some(Reason::Paused | Reason::Cancelled | Reason::BudgetExhausted)) {
            return;
        }
        let figures = self.0.entry(record.class.clone()).or_default();
        figures.ended += 1;
        figures.has_degraded |= record.degraded;
        // Degraded mode cuts answers short on purpose, and has an alert of its own.
        let is_meant = class.expected_outcomes.contains(&outcome) || (record.degraded && outcome.is_whole());
        if let Some(rule) = failure(record, outcome).filter(|_| !is_meant) {
            *figures.failed.entry(rule).or_default() += 1;
        }
        if record.cache.is_some() {
            return;
        }
        let (phases, has_speed) = (&record.phases, record.output_tokens >= MIN_TOKENS_FOR_SPEED);
        let (ttft_ms, tpot_ms) = if record.ttft_ms.is_none() && outcome.is_whole() {
            figures.has_estimates = true;
            let tpot_ms = phases.decode_ms / (f64::from(record.output_tokens) - 1.0);
            (Some(record.total_ms - phases.decode_ms - phases.deliver_ms), Some(tpot_ms))
        } else {
            (record.ttft_ms, record.tpot_ms)
        };
        // Neither a client's slow upload nor its slow reading is the service's doing.
        ttft_ms.into_iter().for_each(|ms| figures.ttft_ms.record(ms - phases.receive_ms));
        let was_held_back = phases.deliver_ms > phases.decode_ms / 2.0;
        tpot_ms.into_iter().filter(|_| has_speed && !was_held_back).for_each(|ms| figures.tpot_ms.record(ms));
    }
}

fn failure(record: &Record, outcome: Outcome) -> Option<AlertRule> {
    Some(match outcome {
        Outcome::Complete => return None,
        Outcome::Truncated => AlertRule::Truncation,
        Outcome::StreamBroken => AlertRule::BrokenStreams,
        Outcome::Timeout => AlertRule::Timeouts,
        Outcome::ClientGone => AlertRule::Cancellations,
        Outcome::Invalid => AlertRule::ClientErrors,
        Outcome::Refused if record.status == Some(429) => AlertRule::ClientErrors,
        Outcome::Refused | Outcome::UpstreamError => AlertRule::HttpErrors,
    })
}
