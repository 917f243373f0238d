//! Moves calls from the queue to the backends, for as long as the gates let them through.

use weir_types::{HeldBy, Moment, Reason};

use super::Scheduler;
use crate::backend::Job;
use crate::call::Stage;
use crate::queue::LaneId;
use crate::{Action, BackendId, CallId};

/// A step brings a token for every stream at once, and one look at the queue serves for them all.
const STEP_BURST_SECONDS: f64 = 0.001;

impl Scheduler {
    /// A read from the call's stream held this many events with tokens.
    pub fn handle_output(&mut self, now: Moment, id: CallId, events: u32) {
        let Some(&Stage::Flying { backend, flight }) = self.calls.get(id).map(|call| &call.stage) else {
            return;
        };
        if events == 0 {
            return;
        }
        let is_first = self.backends[backend.0].handle_output(now, flight, events);
        if is_first {
            self.confirm_failure(now, id);
            self.calls[id].blame = self.blame(&self.calls[id], now);
        }
        if is_first || now.seconds_since(self.last_dispatch_round) >= STEP_BURST_SECONDS {
            self.dispatch_waiting(now);
        }
    }

    /// The short way, for a call that finds the queue empty.
    pub(super) fn try_dispatch_alone(&mut self, now: Moment, id: CallId, lane: LaneId) -> bool {
        let call = &self.calls[id];
        let pool_has_place =
            self.is_observed(call) || call.pool.is_none_or(|pool| self.pools.has_place(pool));
        if !pool_has_place {
            return false;
        }
        let Ok((backend, job)) = self.choose_backend(now, call, lane, false, &mut Vec::new()) else {
            return false;
        };
        self.lanes[lane].lift(call.tenant, &self.tenants);
        self.launch(now, id, lane, backend, job);
        true
    }

    pub(super) fn dispatch_waiting(&mut self, now: Moment) {
        self.last_dispatch_round = now;
        while self.queued > 0 && self.move_one(now) {}
    }

    /// Dispatches or refuses the first call that can move. If none can, notes what holds each lane.
    fn move_one(&mut self, now: Moment) -> bool {
        let mut heads = Vec::new();
        for lane in self.lanes.at_gates().collect::<Vec<_>>() {
            let Some((id, tokens)) = self.lanes[lane].head(&self.tenants) else {
                self.lanes[lane].set_hold(now, Some(HeldBy::TenantConcurrency));
                continue;
            };
            let call = &self.calls[id];
            let is_owed_a_turn = self.classes.owes_a_turn(call.class, tokens.into());
            heads.push((
                !is_owed_a_turn,
                (call.class, self.gives_way(now, call)),
                call.waiting_since,
                lane,
                id,
                tokens,
            ));
        }
        heads.sort_unstable();

        let mut held = Vec::new();
        for (is_not_owed, _, _, lane, id, tokens) in heads {
            let call = &self.calls[id];
            let choice = match call.pool {
                Some(pool) if !self.pools.has_place(pool) => Err(HeldBy::Pool),
                _ => self.choose_backend(now, call, lane, !is_not_owed, &mut held),
            };
            match choice {
                Err(limit) => self.lanes[lane].set_hold(now, Some(limit)),
                Ok((backend, job)) => {
                    match self.too_late_to_start(now, call) {
                        Some(reason) => self.refuse(now, id, reason),
                        None if self.mark_if_late(now, id, now)
                            || self.goes_back_for_place(now, id, lane) => {}
                        None => self.dispatch(now, id, lane, tokens, backend, job),
                    }
                    return true;
                }
            }
        }
        for (backend, limit) in held {
            self.backends[backend.0].handle_held(now, limit);
        }
        false
    }

    fn dispatch(&mut self, now: Moment, id: CallId, lane: LaneId, tokens: u32, backend: BackendId, job: Job) {
        let has_waited = self.calls[id].waiting_since < now;
        let call = &self.calls[id];
        if let Stage::Queued(entry) = &call.stage {
            if has_waited {
                self.lanes[lane].drain.handle_dispatch(now, entry.work);
            }
            let is_closed_loop = self.tenants[call.tenant].closed_loop.is_closed(now);
            self.lanes[lane].handle_dispatch(
                entry,
                self.classes[call.class].settings.min_share,
                is_closed_loop,
            );
        }
        self.dequeue(now, id);
        if !has_waited {
            self.calls[id].held_by = None;
        }
        self.classes.handle_dispatch(self.calls[id].class, tokens.into());
        self.launch(now, id, lane, backend, job);
    }

    fn launch(&mut self, now: Moment, id: CallId, lane: LaneId, backend: BackendId, job: Job) {
        let blame = if job.is_opaque { self.blame(&self.calls[id], now) } else { Vec::new() };
        self.handle_turn_sent(now, id, backend, &job);
        let call = &mut self.calls[id];
        let flight = self.backends[backend.0].start_flight(now, id, call, job);
        call.stage = Stage::Flying { backend, flight };
        call.blame = blame;
        self.tenants.handle_dispatch(now, call.tenant);
        self.lanes[lane].handle_sent(call.tenant);
        if let Some(pool) = call.pool {
            self.pools[pool].in_flight += 1;
        }
        self.presence.note(now, backend, call.class);
        self.set_flight_deadline(id, now);
        self.calls[id].charge(&mut self.lanes, &self.tenants, job.prefill.prompt_tokens);
        self.actions.push_back(Action::Dispatch { call: id, backend });
    }

    pub(super) fn set_flight_deadline(&mut self, id: CallId, dispatched: Moment) {
        let limits = [
            self.timeouts.total.map(|total| (self.calls[id].last_arrived + total, Reason::TotalTimeout)),
            self.timeouts.inference.map(|inference| (dispatched + inference, Reason::InferenceTimeout)),
        ];
        self.set_deadline(
            id,
            limits.into_iter().flatten().min().filter(|_| !self.is_observed(&self.calls[id])),
        );
    }
}
