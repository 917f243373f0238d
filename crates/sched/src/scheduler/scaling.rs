//! The signal to scale on: the tokens that are asked for, over those that the backends could serve.
//!
//! It counts what we hold or refuse for capacity, which no engine sees. It leaves out retries, and what a
//! tenant's own limit holds back, since more engines would change neither.

use std::collections::BTreeMap;

use weir_model::Work;
use weir_types::{Moment, Name};

use super::Scheduler;
use super::ranks::share_of_server;
use crate::backend::Backend;
use crate::call::Stage;
use crate::estimate::Recent;
use crate::queue::LaneId;
use crate::retries::AttemptKind;
use crate::{BackendId, CallId, ModelDemand, Models};

const MEMORY_SECONDS: u32 = 10;
/// A queue counts as the rate that would clear it in this time.
const CLEARING_SECONDS: f64 = 60.0;
const MAX_MODELS: usize = 256;

/// By the backends' main model.
#[derive(Debug, Default)]
pub(super) struct Offered(BTreeMap<Name, Recent<Work, MEMORY_SECONDS>>);

impl Scheduler {
    /// For a call that has just been sent on or queued.
    pub(super) fn note_offered(&mut self, now: Moment, id: CallId) {
        let call = &self.calls[id];
        let Some(lane) = call.lane.filter(|_| call.attempt_kind == AttemptKind::First) else { return };
        let work = match (&call.stage, self.flight_of(call)) {
            (Stage::Queued(entry), _) => entry.work,
            (_, flight) => flight.map_or(Work::default(), |(_, flight)| flight.job.work()),
        };
        let (model, rates) = (self.model_of(lane), &mut self.offered.0);
        if rates.len() >= MAX_MODELS {
            rates.retain(|_, rate| rate.each_second(now).tokens() > 1.0);
        }
        if rates.len() < MAX_MODELS || rates.contains_key(&model) {
            rates.entry(model).or_default().add(now, work);
        }
    }

    pub(super) fn model_demand(&self, now: Moment) -> Vec<ModelDemand> {
        let mut demand: BTreeMap<_, _> =
            self.members().map(|id| (main_model(&self.backends[id.0]), 0.0)).collect();
        for (model, rate) in self.offered.0.iter().filter(|(_, rate)| rate.each_second(now).tokens() > 0.01) {
            *demand.entry(model.clone()).or_default() += rate.each_second(now).tokens();
        }
        for id in self.lanes.at_gates() {
            let lines = self.lanes[id].lines().filter(|(tenant, _)| !self.tenants[*tenant].is_at_limit());
            let tokens: u64 = lines.map(|(_, line)| line.tokens).sum();
            *demand.entry(self.model_of(id)).or_default() += tokens as f64 / CLEARING_SECONDS;
        }
        demand.into_iter().map(|(model, tokens)| self.set_against_capacity(now, model, tokens)).collect()
    }

    /// A backend whose costs are not known counts as the mean of the others, removed ones included.
    fn set_against_capacity(&self, now: Moment, model: Name, tokens_per_second: f64) -> ModelDemand {
        // The mix of the latest traffic, however long ago that was.
        let work = self.offered.0.get(&model).map(|rate| rate.last);
        let replicas = || (0..self.backends.len()).filter(|&id| main_model(&self.backends[id]) == model);
        let serving = || replicas().filter(|&id| self.backends[id].availability().is_up());
        let capacity_of = |id: usize| {
            let work = work.filter(|work| self.backends[id].model.cost.can_price(*work))?;
            Some(work.tokens() / self.engine_seconds(now, BackendId(id), work))
        };
        let mean =
            |known: Vec<f64>| (!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64);
        let each = mean(serving().filter_map(capacity_of).collect())
            .or_else(|| mean(replicas().filter_map(capacity_of).collect()));
        let capacity = each.map(|each| each * serving().count() as f64);
        // An autoscaler adds servers, not ranks.
        let share = mean(serving().map(|id| share_of_server(&self.backends[id])).collect())
            .or_else(|| mean(replicas().map(|id| share_of_server(&self.backends[id])).collect()));
        // Sessions that wait for a place ask for nothing meanwhile. They show that the caches are too small by that much.
        let waiting = self
            .lanes
            .occupied()
            .filter(|id| self.lanes[*id].key.awaits_place && self.model_of(*id) == model);
        let waiting_tokens: f64 = waiting.map(|id| self.lanes[id].work.tokens()).sum();
        let placed_tokens: f64 = serving().map(|id| self.backends[id].places.tokens()).sum();
        let wanted = if waiting_tokens > 0.0 {
            1.0 + waiting_tokens / placed_tokens.max(waiting_tokens / 100.0)
        } else {
            0.0
        };
        let tokens_per_second = tokens_per_second.max(wanted * capacity.unwrap_or(0.0));
        ModelDemand {
            tokens_per_second,
            capacity_tokens_per_second: capacity,
            ratio: capacity.filter(|capacity| *capacity > 0.0).map(|capacity| tokens_per_second / capacity),
            replicas: each.zip(share).map(|(each, share)| share * tokens_per_second / each),
            model,
        }
    }

    /// With no backend left, the model is that of one that has gone, so that demand can bring it back.
    fn model_of(&self, lane: LaneId) -> Name {
        let backend = self.lanes[lane].key.backends.first().map(|id| &self.backends[id.0]);
        backend.or(self.backends.first()).map(main_model).unwrap_or_default()
    }
}

fn main_model(backend: &Backend) -> Name {
    backend.models.as_ref().map(Models::main).unwrap_or_default()
}
