//! What the ledger says of a range, in the little detail that a replay needs.

use std::collections::HashMap;

use jiff::Timestamp;
use weir_config::Config;
use weir_ledger::Range;
use weir_types::{HeldBy, Name, Outcome, Record, Route};

/// All that decides a request's class.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Caller {
    pub tenant: Name,
    pub class: Name,
    pub user: Option<Name>,
    pub model: Option<Name>,
    pub route: Route,
    pub streamed: bool,
}

/// One request, recorded or simulated. Times are in seconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Row {
    pub arrival: f64,
    /// Places in the lists of whoever holds the row.
    pub caller: usize,
    pub backend: Option<usize>,
    pub outcome: Outcome,
    pub within_objective: bool,
    /// Whether its client left an answer that had begun in time, as autocomplete does. That misses no objective.
    pub left_content: bool,
    pub held_by: Option<HeldBy>,
    pub prompt_tokens: u32,
    pub cached_tokens: u32,
    /// Its place among the recording's sessions.
    pub session: Option<usize>,
    pub is_first_turn: bool,
    /// What an unlimited cache would have had of its prompt.
    pub repeated_tokens: u32,
    pub calls_tool: bool,
    pub output_tokens: u32,
    /// Receiving and preparing, which no replay changes.
    pub intake: f64,
    pub queue: f64,
    pub in_engine: f64,
    /// No replay changes this either.
    pub delivery: f64,
    pub ttft: Option<f64>,
    pub tpot: Option<f64>,
    pub weight: f64,
}

impl Row {
    /// `None` for a request that no engine would have worked on.
    pub fn of(record: &Record, start: Timestamp, caller: usize, backend: Option<usize>) -> Option<Self> {
        let phases = &record.phases;
        let is_sound = phases.total_ms().is_finite() && record.weight.is_finite() && record.weight > 0.0;
        let outcome = record.outcome.filter(|&outcome| outcome != Outcome::Invalid)?;
        let prompt_tokens = record.prompt_tokens.filter(|_| is_sound && !record.work_saved)?;
        Some(Self {
            arrival: record.arrived_at.duration_since(start).as_secs_f64(),
            caller,
            backend,
            outcome,
            within_objective: record.within_objective == Some(true),
            left_content: outcome == Outcome::ClientGone
                && record.ttft_ms.is_some()
                && !record.first_token_late,
            held_by: record.held_by,
            prompt_tokens,
            cached_tokens: record.likely_cached_tokens(),
            session: None,
            is_first_turn: record.turn == Some(1),
            repeated_tokens: record
                .likely_cached_tokens()
                .saturating_add(record.recomputed_tokens.unwrap_or(0)),
            calls_tool: matches!(record.finish_reason.as_deref(), Some("tool_calls" | "tool_use")),
            output_tokens: record.output_tokens,
            intake: (phases.receive_ms + phases.prepare_ms) / 1e3,
            queue: phases.queue_ms / 1e3,
            in_engine: (phases.engine_wait_ms + phases.prefill_ms + phases.decode_ms) / 1e3,
            delivery: phases.deliver_ms / 1e3,
            ttft: record.ttft_ms.map(|ms| ms / 1e3),
            tpot: record.tpot_ms.map(|ms| ms / 1e3),
            weight: record.weight,
        })
    }

    pub fn dispatch(&self) -> f64 {
        self.arrival + self.intake + self.queue
    }

    pub fn total(&self) -> f64 {
        self.intake + self.queue + self.in_engine + self.delivery
    }

    /// From dispatch to the first token.
    pub fn engine_ttft(&self) -> Option<f64> {
        self.ttft.map(|ttft| (ttft - self.intake - self.queue).clamp(0.0, self.in_engine.max(0.0)))
    }
}

/// What the engines showed over the range. All `None` for engines without metrics.
#[derive(Debug, Clone, Copy, Default)]
pub struct EngineFacts {
    pub slots: Option<u32>,
    pub kv_size_tokens: Option<f64>,
    pub most_running: Option<f64>,
    pub mean_running: Option<f64>,
    pub mean_bypass_requests: Option<f64>,
    pub mean_prefix_hit_rate: Option<f64>,
}

#[derive(Debug, Clone)]
pub struct Recording {
    pub engines: EngineFacts,
    /// The settings that the gateway ran with, but for its rules. `None` if the ledger does not have them.
    pub config: Option<Config>,
    pub(super) remarks: Vec<String>,
    pub(super) range: Range,
    pub(super) rows: Vec<Row>,
    pub(super) callers: Vec<Caller>,
    pub(super) backends: Vec<Name>,
    pub(super) retries: f64,
    pub(super) cache_answers: f64,
    pub(super) reports_cached_tokens: bool,
    pub(super) dropped_rows: u64,
    caller_places: HashMap<Caller, usize>,
    session_places: HashMap<Name, usize>,
}

impl Recording {
    pub fn new(range: Range) -> Self {
        Self {
            engines: EngineFacts::default(),
            config: None,
            remarks: Vec::new(),
            range,
            rows: Vec::new(),
            callers: Vec::new(),
            backends: Vec::new(),
            retries: 0.0,
            cache_answers: 0.0,
            reports_cached_tokens: false,
            dropped_rows: 0,
            caller_places: HashMap::new(),
            session_places: HashMap::new(),
        }
    }

    /// In any order.
    pub fn add(&mut self, record: &Record) {
        self.cache_answers += if record.work_saved { record.weight } else { 0.0 };
        let Some(row) = Row::of(record, self.range.from, 0, None) else { return };
        let caller = Caller {
            tenant: record.tenant.clone(),
            class: record.class.clone(),
            user: record.user.clone(),
            model: record.model.clone(),
            route: record.route,
            streamed: record.streamed,
        };
        let caller = *self.caller_places.entry(caller).or_insert_with_key(|caller| {
            self.callers.push(caller.clone());
            self.callers.len() - 1
        });
        let backend = record.backend.as_ref().map(|name| {
            self.backends.iter().position(|known| known == name).unwrap_or_else(|| {
                self.backends.push(name.clone());
                self.backends.len() - 1
            })
        });
        self.retries += if record.attempt > 0 { record.weight } else { 0.0 };
        self.reports_cached_tokens |= record.cached_tokens.is_some();
        let sessions = self.session_places.len();
        let session = record.session.clone().map(|name| *self.session_places.entry(name).or_insert(sessions));
        self.rows.push(Row { caller, backend, session, ..row });
    }

    /// The most backends that were in use at once. One that is replaced, as a pod is, comes back under another name.
    pub(super) fn replicas(&self) -> u32 {
        let mut spans = vec![(f64::INFINITY, f64::NEG_INFINITY); self.backends.len()];
        for row in &self.rows {
            let Some((first, last)) = row.backend.map(|backend| &mut spans[backend]) else { continue };
            (*first, *last) = (first.min(row.dispatch()), last.max(row.dispatch() + row.in_engine));
        }
        let in_use = |at: f64| spans.iter().filter(|(first, last)| (*first..=*last).contains(&at)).count();
        spans.iter().map(|&(first, _)| in_use(first)).max().unwrap_or(0) as u32
    }

    /// Whether two backends had no model in common, so that they are no replicas of each other.
    pub(super) fn has_separate_fleets(&self) -> bool {
        let mut models = vec![std::collections::HashSet::new(); self.backends.len()];
        for row in self.rows.iter().filter(|row| row.outcome.is_whole()) {
            if let Some((backend, model)) = row.backend.zip(self.callers[row.caller].model.as_ref()) {
                models[backend].insert(model);
            }
        }
        models.retain(|served| !served.is_empty());
        models.iter().any(|served| models.iter().any(|other| served.is_disjoint(other)))
    }

    /// The share of requests that this limit kept waiting; with `None`, that any did.
    pub(super) fn held_share(&self, limit: Option<HeldBy>) -> f64 {
        held_share(&self.rows, limit)
    }
}

pub(super) fn held_share(rows: &[Row], limit: Option<HeldBy>) -> f64 {
    let is_held = |row: &&Row| row.held_by.is_some() && limit.is_none_or(|limit| row.held_by == Some(limit));
    rows.iter().filter(is_held).map(|row| row.weight).sum::<f64>() / weight(rows.iter()).max(1.0)
}

pub(super) fn weight<'a>(rows: impl Iterator<Item = &'a Row>) -> f64 {
    rows.fold(0.0, |sum, row| sum + row.weight)
}
