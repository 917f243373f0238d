//! The scheduler's state, and the inputs that concern backends. The modules follow a call's life.

mod arrival;
mod degrading;
mod dispatch;
mod ending;
mod failing;
mod joining;
mod peers;
mod placing;
mod ranks;
mod reconfiguring;
mod refusal;
mod retrying;
mod routing;
mod scaling;
mod timers;
mod turns;
mod view;

use std::collections::{BTreeSet, VecDeque};

use slotmap::SlotMap;
use weir_config::{Config, OverBudget, Timeouts};
use weir_types::{EngineLoad, Moment};

use crate::backend::Backend;
use crate::call::CallState;
use crate::estimate::{OutputEstimator, PromptEstimator};
use crate::queue::{Classes, Lanes, Pools, Tenants};
use crate::retries::Failures;
use crate::sessions::{Gaps, Threads};
use crate::{Action, BackendId, CallId, Learned, Models};

#[derive(Debug)]
pub struct Scheduler {
    timeouts: Timeouts,
    over_budget: OverBudget,
    calls: SlotMap<CallId, CallState>,
    queued: u32,
    last_serial: u64,

    classes: Classes,
    tenants: Tenants,
    pools: Pools,
    lanes: Lanes,
    backends: Vec<Backend>,
    presence: routing::Presence,
    prompts: PromptEstimator,
    outputs: OutputEstimator,
    threads: Threads,
    gaps: Gaps,
    failures: Failures,
    retries_over_budget: u64,
    offered: scaling::Offered,
    /// The backends or their models have changed, so calls may belong in other lanes.
    has_stale_lanes: bool,
    gateways: u32,

    deadlines: BTreeSet<(Moment, CallId)>,
    next_sweep: Option<Moment>,
    last_dispatch_round: Moment,
    actions: VecDeque<Action>,
    jitter: fastrand::Rng,
    session_ids: fastrand::Rng,
}

impl Scheduler {
    pub fn new(config: &Config, seed: u64) -> Self {
        let classes = Classes::new(config);
        let mut scheduler = Self {
            timeouts: config.timeouts,
            over_budget: config.retries.over_budget,
            calls: SlotMap::default(),
            queued: 0,
            last_serial: 0,
            tenants: Tenants::new(config),
            pools: Pools::new(config),
            lanes: Lanes::default(),
            backends: config.backends.iter().map(Backend::new).collect(),
            presence: routing::Presence::new(config.backends.len(), classes.len()),
            classes,
            prompts: PromptEstimator::default(),
            outputs: OutputEstimator::default(),
            threads: Threads::default(),
            gaps: Gaps::default(),
            failures: Failures::default(),
            retries_over_budget: 0,
            offered: scaling::Offered::default(),
            has_stale_lanes: false,
            gateways: 1,
            deadlines: BTreeSet::new(),
            next_sweep: None,
            last_dispatch_round: Moment::START,
            actions: VecDeque::new(),
            jitter: fastrand::Rng::with_seed(seed),
            session_ids: fastrand::Rng::with_seed(seed).fork(),
        };
        scheduler.set_gateways(config.fleet.gateways.unwrap_or(1));
        scheduler
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// The models are kept while the backend is down, so that their requests wait rather than get a 404.
    pub fn handle_models(&mut self, backend: BackendId, models: Models) {
        if let Some(backend) = self.backends.get_mut(backend.0) {
            self.has_stale_lanes |= backend.models.as_ref() != Some(&models);
            backend.models = Some(models);
        }
    }

    /// The engine says that it has this many slots, each with a cache of its own.
    pub fn handle_slots(&mut self, now: Moment, backend: BackendId, slots: u32) {
        if let Some(backend) = self.backends.get_mut(backend.0) {
            backend.model.handle_stated_slots(now, slots);
        }
    }

    /// A scrape, which was asked for at `began`.
    pub fn handle_load(&mut self, now: Moment, backend: BackendId, began: Moment, load: &EngineLoad) {
        if let Some(backend) = self.backends.get_mut(backend.0) {
            backend.handle_load(now, began, load);
            self.dispatch_waiting(now);
        }
    }

    fn is_observed(&self, call: &CallState) -> bool {
        self.classes[call.class].is_observed
    }

    pub fn learned(&self, backend: BackendId) -> Learned {
        self.backends.get(backend.0).map(|backend| backend.model.learned()).unwrap_or_default()
    }

    pub fn restore(&mut self, backend: BackendId, learned: &Learned) {
        if let Some(backend) = self.backends.get_mut(backend.0) {
            backend.model.restore(learned);
        }
    }
}
