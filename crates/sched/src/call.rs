//! One client's request, from arrival to end.

use std::time::Duration;

use weir_types::{Blame, HeldBy, Moment, Name, Objective, Reason};

use crate::backend::FlightId;
use crate::queue::{ClassId, Entry, LaneId, Lanes, PoolId, TenantId, Tenants};
use crate::retries::AttemptKind;
use crate::sessions::Turn;
use crate::{Arrival, BackendId};

#[derive(Debug)]
pub(crate) struct CallState {
    pub request: Arrival,
    pub class: ClassId,
    /// Of its class.
    pub priority: i32,
    pub objective: Objective,
    pub tenant: TenantId,
    pub pool: Option<PoolId>,
    /// The one that it was sent from, if the pools have changed since.
    pub former_pool: Option<Name>,
    /// `None` if no backend could take it.
    pub lane: Option<LaneId>,
    pub prompt_tokens: u32,
    pub expected_output_tokens: u32,
    pub stage: Stage,
    pub turn: Option<Turn>,
    /// Its session waits for a place in a cache, or did until then.
    pub awaits_place: bool,
    pub placed_at: Option<Moment>,
    pub had_place: bool,
    /// When the scheduler must next look at it, and the reason to give if it is over by then.
    pub deadline: Option<(Moment, Reason)>,
    pub failovers: u32,
    /// An error that counts against its backend only once a replica has served the call.
    pub failed_on: Option<(BackendId, Reason)>,
    pub attempt_kind: AttemptKind,
    /// When a refusal told its client to come back.
    pub invited_at: Moment,
    /// What it has cost its tenant's fair share so far, and its tenant's tokens a minute.
    pub charged_tokens: f64,
    pub spent_tokens: f64,
    pub waiting_since: Moment,
    /// Of it and the requests that have joined it.
    pub last_arrived: Moment,
    pub expected_wait: Option<Duration>,
    pub held_by: Option<HeldBy>,
    pub blame: Vec<Blame>,
}

#[derive(Debug)]
pub(crate) enum Stage {
    /// Not placed yet, or refused.
    Outside,
    Queued(Box<Entry>),
    Flying {
        backend: BackendId,
        flight: FlightId,
    },
}

impl CallState {
    /// The most that it is expected to hold in an engine.
    pub fn length_tokens(&self) -> u32 {
        self.prompt_tokens.saturating_add(self.expected_output_tokens)
    }

    /// Brings what it has cost its tenant's share up, or down, to `tokens`.
    pub fn charge(&mut self, lanes: &mut Lanes, tenants: &Tenants, tokens: f64) {
        if let Some(lane) = self.lane {
            let weight = tenants[self.tenant].weight;
            lanes[lane].charge((self.tenant, &self.request.key), weight, tokens - self.charged_tokens);
            self.charged_tokens = tokens;
        }
    }
}
