//! The scheduler's state, as shown to operators and kept over a restart.

use serde::Serialize;
use weir_model::Learned;
use weir_types::{HeldBy, Name, OwnLoad, SessionId};

use crate::BackendId;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Snapshot {
    pub queued: u32,
    pub in_flight: u32,
    /// One for each class and tenant with requests waiting, the most tokens first.
    pub queues: Vec<QueueSnapshot>,
    pub pools: Vec<PoolSnapshot>,
    /// One that has been removed stays until its requests have ended.
    pub backends: Vec<BackendSnapshot>,
    pub demand: Vec<ModelDemand>,
    /// One for each class that may degrade.
    pub degrade: Vec<DegradeSnapshot>,
    /// Since our start: retries past their tenant's budget, and failures forgotten for lack of room.
    pub retries_over_budget: u64,
    pub dropped_fingerprints: u64,
}

/// In uncached prompt and output tokens. `None` is not learned yet.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ModelDemand {
    pub model: Name,
    pub tokens_per_second: f64,
    /// Of the backends that take requests now.
    pub capacity_tokens_per_second: Option<f64>,
    pub ratio: Option<f64>,
    /// How many servers the demand would fill.
    pub replicas: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct DegradeSnapshot {
    pub class: Name,
    /// For any model.
    pub degraded: bool,
    /// Several models are served, and the config does not say which of them its fallback may answer for.
    pub fallback_unused: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct QueueSnapshot {
    pub class: Name,
    pub tenant: Name,
    pub weight: f64,
    pub queued: u32,
    /// Expected uncached prompt and output tokens.
    pub tokens: u64,
    /// Of the request that goes next.
    pub waited_ms: f64,
    pub held_by: Option<HeldBy>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SessionSnapshot {
    pub session: SessionId,
    pub parent_session: Option<SessionId>,
    pub tenant: Name,
    pub state: SessionState,
    /// `None` while it waits.
    pub backend: Option<Name>,
    pub turn: u32,
    /// An estimate, with a prefix that it shares.
    pub tokens: u32,
    /// How long it has held its place, or waited for one.
    pub since_ms: f64,
    pub lease_left_ms: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionState {
    Running,
    Idle,
    Waiting,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PoolSnapshot {
    pub name: Name,
    pub queued: u32,
    pub in_flight: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct BackendSnapshot {
    #[serde(skip)]
    pub id: BackendId,
    pub name: Name,
    pub healthy: bool,
    /// Its last few requests all ended in its own errors, whatever its health check says.
    pub failing: bool,
    /// It gets no new requests, because it was told to drain or has been removed.
    pub draining: bool,
    pub load: OwnLoad,
    /// With pinned values in place of learned ones.
    pub learned: Learned,
    /// Prompt tokens sent and not yet acknowledged, and how many may be.
    pub unacknowledged_tokens: u64,
    pub prefill_window_tokens: u64,
    /// How far the slowest running answer is behind its minimum speed.
    pub pace_debt_ms: f64,
    /// The speed that streams are held to; `None` while no class about has a minimum.
    pub speed_floor: Option<f64>,
    /// With a shared prefix counted once.
    pub kv_tokens_used: u64,
    /// What sessions' places take up, likewise.
    pub session_tokens: u64,
    /// Since our start, over requests whose engine reported cached tokens: the tokens that we expected
    /// to be cached, and those of them that were not.
    pub expected_cached_tokens: u64,
    pub evicted_tokens: u64,
}
