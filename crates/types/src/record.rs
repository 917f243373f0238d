//! The one account of a request, from which rows, metrics and logs all derive.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::word::words;
use crate::{HeldBy, Name, Outcome, Phase, Phases, Reason, Route, SessionSource};

words! {
    /// Where a figure came from.
    Source {
        Reported = "reported",
        Estimated = "estimated",
    }
}

words! {
    /// How a request was answered without work of its own.
    CacheUse {
        Joined = "joined",
        Hit = "hit",
        Similar = "similar",
    }
}

/// One tenant's part in the work that the engine did while a request waited, or decoded slowly.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Blame {
    pub tenant: Name,
    /// Of the engine's time, by our model of it.
    pub share: f64,
    /// Its requests that were in the engine in that time.
    pub requests: u32,
    pub mean_prompt_tokens: u32,
}

/// Each field is described in `docs/ledger.md`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub uid: Name,
    pub id: Name,
    pub trace_id: Option<Name>,
    pub arrived_at: Timestamp,

    pub tenant: Name,
    /// The name of its key, if that is a named one.
    pub key: Option<Name>,
    pub user: Option<Name>,
    pub class: Name,
    pub pool: Option<Name>,
    pub tags: BTreeMap<Name, Name>,
    /// The same request came shortly before, from the same tenant.
    pub repeated: bool,
    /// The client's own count, from 0.
    pub attempt: u32,
    /// It follows an attempt that failed, was refused or was abandoned.
    pub retry: bool,
    /// `None` for a request that belongs to none, and then so are the next three.
    pub session: Option<Name>,
    pub session_source: Option<SessionSource>,
    pub parent_session: Option<Name>,
    /// From 1.
    pub turn: Option<u32>,

    pub gateway: Name,
    pub route: Route,
    pub streamed: bool,
    /// What served it, after any alias or fallback.
    pub model: Option<Name>,
    pub requested_model: Option<Name>,
    pub max_tokens: Option<u32>,
    pub backend: Option<Name>,
    pub engine_version: Option<Name>,
    /// Flights that failed before the one that `backend` names.
    pub failovers: u32,

    /// `None` while the request has not ended.
    pub outcome: Option<Outcome>,
    pub reason: Option<Reason>,
    pub finish_reason: Option<Name>,
    /// `None` if the client left before any was sent.
    pub status: Option<u16>,
    /// `None` while the request has not ended, and for an invalid one.
    pub within_objective: Option<bool>,
    pub first_token_late: bool,

    /// `None` if the body could not be read.
    pub prompt_tokens: Option<u32>,
    pub output_tokens: u32,
    /// `None` if the engine did not say.
    pub cached_tokens: Option<u32>,
    /// The gateway's own figure, and only where `cached_tokens` is `None`.
    pub estimated_cached_tokens: Option<u32>,
    /// Of its session's earlier prompt. An estimate, and a closer one where the engine gives `cached_tokens`.
    pub recomputed_tokens: Option<u32>,
    /// An estimate of what the engine had yet to read when the request was cut short.
    pub unread_prompt_tokens: Option<u32>,
    pub reasoning_tokens: Option<u32>,
    /// `None` without a price for the model.
    pub cost: Option<f64>,
    /// `Estimated` if any count of tokens that the cost rests on is. `None` without a cost.
    pub cost_source: Option<Source>,
    pub tokens_source: Source,

    #[serde(flatten)]
    pub phases: Phases,
    pub total_ms: f64,
    pub split_source: Source,
    /// `None` in rows from before format 3.
    pub engine_wait_known: Option<bool>,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub max_gap_ms: Option<f64>,
    pub network_ms: Option<f64>,

    pub held_by: Option<HeldBy>,
    pub blame: Vec<Blame>,
    /// An estimate of how much longer decoding took than it would have alone.
    pub decode_lost_ms: Option<f64>,
    #[serde(default)]
    pub decode_blame: Vec<Blame>,
    /// For a long stream, the tokens written by times that cut its decoding into equal parts.
    #[serde(default)]
    pub decode_progress: Vec<u32>,
    /// Requests ahead of it. Only a request that is still waiting has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place_in_line: Option<u32>,

    pub cache: Option<CacheUse>,
    /// The engine's work for it is counted on another request's record.
    pub work_saved: bool,
    pub joined_to: Option<Name>,
    pub degraded: bool,
    /// How many requests this row stands for.
    pub weight: f64,
}

impl Record {
    /// A request that has just arrived, and of which nothing else is known yet.
    pub fn new(uid: Name, arrived_at: Timestamp, route: Route) -> Self {
        Self {
            id: uid.clone(),
            uid,
            trace_id: None,
            arrived_at,
            tenant: Name::new_static("default"),
            key: None,
            user: None,
            class: Name::new_static("standard"),
            pool: None,
            tags: BTreeMap::new(),
            repeated: false,
            attempt: 0,
            retry: false,
            session: None,
            session_source: None,
            parent_session: None,
            turn: None,
            gateway: Name::default(),
            route,
            streamed: false,
            model: None,
            requested_model: None,
            max_tokens: None,
            backend: None,
            engine_version: None,
            failovers: 0,
            outcome: None,
            reason: None,
            finish_reason: None,
            status: None,
            within_objective: None,
            first_token_late: false,
            prompt_tokens: None,
            output_tokens: 0,
            cached_tokens: None,
            estimated_cached_tokens: None,
            recomputed_tokens: None,
            unread_prompt_tokens: None,
            reasoning_tokens: None,
            cost: None,
            cost_source: None,
            tokens_source: Source::Estimated,
            phases: Phases::default(),
            total_ms: 0.0,
            split_source: Source::Estimated,
            engine_wait_known: None,
            ttft_ms: None,
            tpot_ms: None,
            max_gap_ms: None,
            network_ms: None,
            held_by: None,
            blame: Vec::new(),
            decode_lost_ms: None,
            decode_blame: Vec::new(),
            decode_progress: Vec::new(),
            place_in_line: None,
            cache: None,
            work_saved: false,
            joined_to: None,
            degraded: false,
            weight: 1.0,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.outcome.is_some_and(Outcome::is_whole)
    }

    /// Prompt and output tokens of an answer that the client received, whole or in part.
    pub fn received_tokens(&self) -> (u64, u64) {
        let received = self.is_whole() || (self.streamed && self.output_tokens > 0);
        if received { self.tokens() } else { (0, 0) }
    }

    /// Prompt and output tokens that an engine took on for an answer that nobody received whole.
    pub fn wasted_tokens(&self) -> (u64, u64) {
        let cut_short =
            matches!(self.outcome, Some(Outcome::ClientGone | Outcome::StreamBroken | Outcome::Timeout));
        if cut_short && self.reached_engine() { self.tokens() } else { (0, 0) }
    }

    /// Prompt and output tokens that count against a budget and stand on a statement. Hanging up avoids only
    /// what the engine had not done yet.
    pub fn billed_tokens(&self) -> (u64, u64) {
        self.received_tokens().max(self.wasted_tokens())
    }

    /// Of the requests that share one piece of an engine's work, this holds for exactly one.
    pub fn reached_engine(&self) -> bool {
        self.backend.is_some() && !self.work_saved && self.reason != Some(Reason::ConnectFailed)
    }

    /// Prompt and output tokens that an engine took on, whoever received them.
    pub fn engine_tokens(&self) -> (u64, u64) {
        let turned_away = matches!(self.outcome, Some(Outcome::Invalid | Outcome::UpstreamError));
        if self.reached_engine() && !turned_away { self.tokens() } else { (0, 0) }
    }

    /// Prompt and output tokens that the client received, and that no engine had to make again.
    pub fn saved_tokens(&self) -> (u64, u64) {
        if self.work_saved { self.received_tokens() } else { (0, 0) }
    }

    /// The part of its prompt that the engine got through, from its cache or not.
    pub fn read_prompt_tokens(&self) -> u32 {
        self.prompt_tokens.unwrap_or(0).saturating_sub(self.unread_prompt_tokens.unwrap_or(0))
    }

    /// Prompt tokens that the engine did not have to read: as it reported, or else as we estimated.
    pub fn likely_cached_tokens(&self) -> u32 {
        self.cached_tokens.or(self.estimated_cached_tokens).unwrap_or(0).min(self.prompt_tokens.unwrap_or(0))
    }

    /// Those that belong in statistics: all that are known of a whole answer, and otherwise any time in our queue.
    pub fn measured_phases(&self) -> impl Iterator<Item = (Phase, f64)> {
        let is_measured = |phase: &Phase| match phase {
            // One that was turned away at once never joined the queue.
            Phase::Queue => self.is_whole() || self.backend.is_some() || self.phases.queue_ms >= 1.0,
            Phase::EngineWait => self.is_whole() && self.engine_wait_known != Some(false),
            _ => self.is_whole(),
        };
        Phase::ALL.into_iter().filter(is_measured).map(|phase| (phase, self.phases.get(phase)))
    }

    /// When its decoding began and ended, in seconds since 1970.
    pub fn decode_span(&self) -> [f64; 2] {
        let end_ms = self.total_ms - self.phases.deliver_ms;
        let arrival = self.arrived_at.as_duration().as_secs_f64();
        [self.ttft_ms.unwrap_or(end_ms - self.phases.decode_ms), end_ms].map(|ms| arrival + ms / 1e3)
    }

    /// A replayed answer comes all at once, and says nothing of an engine's speed.
    pub fn engine_tpot_ms(&self) -> Option<f64> {
        self.tpot_ms.filter(|_| !self.work_saved)
    }

    fn tokens(&self) -> (u64, u64) {
        (self.read_prompt_tokens().into(), self.output_tokens.into())
    }
}
