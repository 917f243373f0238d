//! The config changes under live calls. None loses its place in the queue, or what it has in an engine.

use std::collections::BTreeSet;

use weir_config::Config;
use weir_types::{Moment, Reason};

use super::Scheduler;
use crate::backend::{Backend, Membership};
use crate::call::Stage;
use crate::queue::{LaneKey, Pools};
use crate::{BackendId, CallId, Map};

impl Scheduler {
    /// Returns the id of each of the config's backends. One keeps its id and what was learned of it for as
    /// long as its name and URL stay. A new one gets no work until a health check passes.
    pub fn reconfigure(&mut self, now: Moment, config: &Config) -> Vec<BackendId> {
        let mut ids = Vec::new();
        self.regroup(now, |this| {
            (this.timeouts, this.over_budget) = (config.timeouts, config.retries.over_budget);
            ids = this.set_backends(&config.backends);
            this.set_gateways(this.gateways);
            let old_classes: Vec<_> = this.classes.iter().map(|class| class.name.clone()).collect();
            this.classes.reconfigure(config);
            let moved: Vec<_> = old_classes.iter().map(|name| this.classes.find(name)).collect();
            this.presence.rearrange(this.backends.len(), this.classes.len(), &moved);
            this.tenants.reconfigure(now, config);
            let old_pools = std::mem::replace(&mut this.pools, Pools::new(config));
            for call in this.calls.values_mut() {
                let old_pool = call.pool.take().map(|pool| old_pools[pool].name.clone());
                call.class = this.classes.find(&call.request.class);
                let class = &this.classes[call.class].settings;
                (call.priority, call.objective) = (class.priority, class.objective);
                if matches!(call.stage, Stage::Flying { .. }) {
                    call.former_pool = call.former_pool.take().or(old_pool);
                    call.pool = this.pools.choose(call.length_tokens()).unwrap_or(None);
                    call.pool.into_iter().for_each(|pool| this.pools[pool].in_flight += 1);
                }
            }
        });
        ids
    }

    fn set_backends(&mut self, wanted: &[weir_config::Backend]) -> Vec<BackendId> {
        let key = |settings: &weir_config::Backend| (settings.name.clone(), settings.url.clone());
        let present = self.backends.iter().enumerate().filter(|(_, backend)| !backend.is_gone());
        let mut known: Map<_, _> = present.map(|(index, backend)| (key(&backend.settings), index)).collect();
        // Not those that go now, so that nothing said of the old backend is taken for the new.
        let mut vacant: Vec<_> =
            (0..self.backends.len()).filter(|&index| self.backends[index].is_gone()).collect();
        let mut ids = Vec::new();
        for settings in wanted {
            let index = known.remove(&key(settings)).unwrap_or_else(|| {
                let backend = Backend::joining(settings);
                let index = vacant.pop().unwrap_or(self.backends.len());
                match self.backends.get_mut(index) {
                    Some(slot) => *slot = backend,
                    None => self.backends.push(backend),
                }
                index
            });
            let backend = &mut self.backends[index];
            backend.reconfigure(settings);
            if backend.membership == Membership::Removed {
                backend.membership = Membership::Joining;
            }
            ids.push(BackendId(index));
        }
        known.into_values().for_each(|index| self.backends[index].membership = Membership::Removed);
        ids
    }

    /// Empties the queue, makes the change, and puts each call where it now belongs.
    pub(super) fn regroup(&mut self, now: Moment, change: impl FnOnce(&mut Self)) {
        let rank = |(id, call): (CallId, &crate::call::CallState)| match &call.stage {
            Stage::Queued(entry) => Some((entry.rank.serial, id)),
            _ => None,
        };
        let waiting: BTreeSet<_> = self.calls.iter().filter_map(rank).collect();
        waiting.iter().for_each(|&(_, id)| self.dequeue(now, id));
        change(self);
        self.has_stale_lanes = false;
        for id in self.calls.keys().collect::<Vec<_>>() {
            self.calls[id].lane = None;
            self.find_lane_in_flight(id);
        }
        let refused: Vec<_> =
            waiting.iter().filter_map(|&(_, id)| Some((id, self.requeue(now, id).err()?))).collect();

        // Each set of backends has lanes of its own, and they come and go for as long as we run.
        let used: BTreeSet<_> = self.calls.values().filter_map(|call| call.lane).collect();
        self.lanes.retain(|lane| used.contains(&lane));
        refused.into_iter().for_each(|(id, reason)| self.refuse(now, id, reason));
        self.dispatch_waiting(now);
    }

    /// Its lane is where its tenant is charged, and says where it could fail over to.
    fn find_lane_in_flight(&mut self, id: CallId) {
        let call = &self.calls[id];
        let Some((_, flight)) = self.flight_of(call) else { return };
        let dispatched = (!flight.aborted).then(|| flight.dispatched());
        let backends = self.eligible_backends(call).unwrap_or_default();
        let (goes_last, home) = (self.is_over_budget(call), self.home_of(call, &backends));
        let key =
            LaneKey { class: call.class, goes_last, awaits_place: false, home, pool: call.pool, backends };
        self.calls[id].lane = Some(self.lanes.find(key));
        dispatched.into_iter().for_each(|dispatched| self.set_flight_deadline(id, dispatched));
    }

    pub(super) fn requeue(&mut self, now: Moment, id: CallId) -> Result<(), Reason> {
        if self.tenants[self.calls[id].tenant].is_paused {
            return Err(Reason::Paused);
        }
        let lane = self.find_lane(now, id)?;
        if !(self.is_observed(&self.calls[id]) && self.try_dispatch_alone(now, id, lane)) {
            self.enqueue(now, id, lane);
            self.set_deadline(id, self.queue_deadline(now, &self.calls[id]));
        }
        Ok(())
    }
}
