//! One engine as we see it: the work that we have in it, and what that work has taught us.
//!
//! The first token is the acknowledgement, much as in TCP. Scrapes correct this picture; they never rule it.

mod flight;
mod gates;
mod health;
mod inference;
mod pace;
mod progress;
mod reserve;
mod scrape;
mod silence;
mod steps;
mod view;

use std::collections::BTreeMap;

use slotmap::DenseSlotMap;
use weir_meter::{StepLog, WorkLog};
use weir_model::{Load, Model, Work};
use weir_types::Moment;

pub(crate) use flight::{Flight, FlightId, Job};
pub(crate) use gates::{Demand, PRESENCE_SECONDS};

pub(crate) use health::{Availability, Health};
pub(crate) use reserve::Urgent;

use crate::Models;
use crate::sessions::Places;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Membership {
    /// Added while we run, and not yet seen healthy.
    Joining,
    Member,
    Removed,
}

#[derive(Debug)]
pub(crate) struct Backend {
    pub settings: weir_config::Backend,
    pub membership: Membership,
    pub models: Option<Models>,
    pub health: Health,
    /// How many gateways send it work, this one included.
    gateways: f64,
    /// The others' sequences in it, by the last scrape.
    other_sequences: u32,
    /// Of the most urgent call that another gateway has waiting for it.
    pub priority_elsewhere: Option<i32>,
    pub work: WorkLog,
    pub model: Model,
    pub places: Places,

    flights: DenseSlotMap<FlightId, Flight>,
    /// Flights with no first token yet, seen or presumed, by serial number.
    unacknowledged: BTreeMap<u64, FlightId>,
    /// Sums over `unacknowledged`.
    unacknowledged_prefill: Work,
    unacknowledged_kv_tokens: f64,
    unacknowledged_sequences: u32,
    /// Sums over `flights`. Prompts count in the model's prefixes as far as they may be shared.
    own_kv_tokens: f64,
    expected_output_tokens: f64,
    sequences: u32,
    streams: u32,
    last_serial: u64,
    last_acknowledged: steps::Mark,
    /// When a stream was last seen to go on with nothing to show, after its prompt had been read.
    last_hidden: Option<Moment>,
    last_held: Option<Moment>,
    last_progress: Moment,
    /// When the model last learned from a whole answer.
    last_taught: Moment,
    /// Until then, or until it makes progress, new work goes to its replicas.
    avoided_until: Option<Moment>,
    last_advanced: steps::Mark,

    steps: steps::Steps,
    step_log: StepLog,
    reserve: reserve::Reserve,
    scrape: scrape::Scrape,
}

impl Backend {
    pub fn new(settings: &weir_config::Backend) -> Self {
        let mut backend = Self {
            settings: settings.clone(),
            membership: Membership::Member,
            models: None,
            gateways: 1.0,
            other_sequences: 0,
            priority_elsewhere: None,
            health: Health::default(),
            work: WorkLog::default(),
            model: Model::default(),
            places: Places::default(),
            flights: DenseSlotMap::default(),
            unacknowledged: BTreeMap::new(),
            unacknowledged_prefill: Work::default(),
            unacknowledged_kv_tokens: 0.0,
            unacknowledged_sequences: 0,
            own_kv_tokens: 0.0,
            expected_output_tokens: 0.0,
            sequences: 0,
            streams: 0,
            last_serial: 0,
            last_acknowledged: steps::Mark::default(),
            last_hidden: None,
            last_held: None,
            last_progress: Moment::START,
            last_taught: Moment::START,
            avoided_until: None,
            last_advanced: steps::Mark::default(),
            steps: steps::Steps::default(),
            step_log: StepLog::default(),
            reserve: reserve::Reserve::default(),
            scrape: scrape::Scrape::default(),
        };
        backend.reconfigure(settings);
        backend
    }

    pub fn joining(settings: &weir_config::Backend) -> Self {
        Self { membership: Membership::Joining, ..Self::new(settings) }
    }

    /// Keeps what has been learned.
    pub fn reconfigure(&mut self, settings: &weir_config::Backend) {
        let gates = settings.gates;
        self.model.cost.pinned_tokens_per_second = gates.prefill_tokens_per_second;
        self.model.memory.pin(gates.slots, gates.kv_tokens);
        self.settings = settings.clone();
    }

    pub fn set_gateways(&mut self, gateways: u32) {
        self.gateways = gateways.into();
        self.other_sequences *= u32::from(gateways > 1);
    }

    pub fn is_member(&self) -> bool {
        self.membership == Membership::Member
    }

    pub fn is_gone(&self) -> bool {
        self.membership == Membership::Removed && self.flights.is_empty()
    }

    pub fn availability(&self) -> Availability {
        match self.health.availability() {
            _ if !self.is_member() || self.settings.drain => Availability::Withdrawn,
            Availability::Healthy if self.avoided_until.is_some() => Availability::Silent,
            availability => availability,
        }
    }

    pub fn in_flight(&self) -> u32 {
        self.flights.len() as u32
    }

    pub fn flight(&self, id: FlightId) -> Option<&Flight> {
        self.flights.get(id)
    }

    pub fn flights(&self) -> impl Iterator<Item = &Flight> {
        self.flights.values()
    }

    /// Whether sessions have places here that any other prompt would overwrite.
    pub fn keeps_slots(&self) -> bool {
        self.places.tokens() > 0.0 && self.model.cache().is_some_and(|cache| cache.slots.is_some())
    }

    fn kv_tokens(&self) -> f64 {
        self.own_kv_tokens + self.model.prefixes.held_tokens()
    }

    /// What the engine has taken in, as opposed to what we have sent.
    fn running(&self) -> Load {
        Load {
            sequences: f64::from(self.sequences - self.unacknowledged_sequences + self.other_sequences),
            kv_tokens: (self.kv_tokens() - self.unacknowledged_kv_tokens).max(0.0),
        }
    }
}
