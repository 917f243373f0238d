//! What follows from a failure: a failover for the call, and a mark against the backend that is to blame.

use weir_types::{Fault, Moment, Reason};

use super::Scheduler;
use crate::backend::{Availability, Membership};
use crate::call::{CallState, Stage};
use crate::queue::LaneKey;
use crate::{Action, BackendId, CallId, Check};

impl Scheduler {
    /// Whether a call that is in an engine would go to a replica, should that engine fail before its first token.
    pub fn may_fail_over(&self, now: Moment, id: CallId) -> bool {
        self.calls.get(id).is_some_and(|call| {
            let is_up = |other: &BackendId| self.backends[other.0].availability().is_up();
            call.failovers == 0
                && !self.is_observed(call)
                && !self.has_lost_patience(now, call)
                && self.flight_of(call).is_some_and(|(_, flight)| !flight.has_streamed())
                && self.replicas(call).any(|other| is_up(&other))
        })
    }

    /// The call's flight has failed, and none of its answer has gone to the client.
    ///
    /// Returns `true` if the call is back in the queue for its one failover, so that another `Dispatch` or a
    /// `Refuse` will follow. After `false` nothing has changed: tell the client, and call `handle_end`.
    pub fn handle_failure(&mut self, now: Moment, id: CallId, reason: Reason) -> bool {
        if reason.fault() != Fault::Engine || !self.may_fail_over(now, id) {
            return false;
        }
        let call = &self.calls[id];
        let (&Stage::Flying { backend, .. }, Some(lane)) = (&call.stage, call.lane) else { return false };
        // One lane for each backend that can fail keeps their number bounded.
        let key = LaneKey { backends: self.replicas(call).collect(), home: None, ..self.lanes[lane].key };
        let lane = self.lanes.find(key);
        if may_be_the_input(reason) {
            self.calls[id].failed_on = Some((backend, reason));
        } else {
            self.blame_backend(now, id, backend, reason);
        }
        self.end_flight(now, id, true);
        let call = &mut self.calls[id];
        call.charge(&mut self.lanes, &self.tenants, 0.0);
        call.failovers += 1;
        call.lane = Some(lane);
        self.enqueue(now, id, lane);
        self.set_deadline(id, self.queue_deadline(now, &self.calls[id]));
        self.dispatch_waiting(now);
        true
    }

    /// A replica is serving the call, so its input was not why it failed before.
    pub(super) fn confirm_failure(&mut self, now: Moment, id: CallId) {
        if let Some((backend, reason)) = self.calls[id].failed_on.take() {
            self.blame_backend(now, id, backend, reason);
        }
    }

    /// For a call that ends in this failure. An input that two replicas fail on says nothing of either.
    pub(super) fn note_failure(&mut self, now: Moment, id: CallId, reason: Reason) {
        let call = &self.calls[id];
        if let Stage::Flying { backend, .. } = call.stage
            && !(call.failed_on.is_some() && may_be_the_input(reason))
        {
            self.blame_backend(now, id, backend, reason);
        }
    }

    fn blame_backend(&mut self, now: Moment, id: CallId, backend: BackendId, reason: Reason) {
        if reason == Reason::ConnectFailed {
            for part in self.parts_of_server(backend).collect::<Vec<_>>() {
                let other = &mut self.backends[part.0];
                if !other.is_gone() && other.health.handle_unreachable(now) {
                    self.eject(now, part, reason);
                }
            }
        } else if may_be_the_input(reason)
            && self.backends[backend.0].health.handle_error(now, self.calls[id].tenant)
        {
            self.eject(now, backend, reason);
        }
    }

    /// The result of a health check. An ejected backend comes back only through one that passes.
    pub fn handle_health(&mut self, now: Moment, id: BackendId, check: Check) {
        let Some(backend) = self.backends.get(id.0) else { return };
        let availability = backend.health.availability();
        let kept_its_traffic = availability == Availability::LastResort && !self.has_replica(id);
        let backend = &mut self.backends[id.0];
        backend.watch_silence(now);
        if check != Check::Passed {
            // A busy engine may be too slow for its health check, and its work says more.
            let is_busy = backend.in_flight() > 0 || backend.is_making_progress(now);
            if backend.health.handle_failed_check(now, check, is_busy) {
                self.eject(now, id, Reason::ConnectFailed);
            }
            return;
        }
        if backend.membership == Membership::Joining {
            (backend.membership, self.has_stale_lanes) = (Membership::Member, true);
        }
        if backend.health.handle_passed_check(now, kept_its_traffic) {
            if availability == Availability::Down {
                backend.model.handle_restart();
            }
            if !backend.health.is_failing() {
                self.actions.push_back(Action::Recovered { backend: id });
            }
            self.dispatch_waiting(now);
        }
    }

    /// Ends the calls of an engine that is dead, and those that have outlasted `timeouts.idle`.
    pub(super) fn end_silent_flights(&mut self, now: Moment, id: BackendId) {
        let backend = &self.backends[id.0];
        let (is_dead, idle) = (backend.signs_of_death(now), self.timeouts.idle);
        if is_dead.is_none() && idle.is_none() {
            return;
        }
        let flights =
            backend.flights().filter(|it| !it.aborted && self.is_gated(self.calls[it.call].class, id));
        let doomed = flights.filter_map(|flight| {
            let is_idle = idle.is_some_and(|idle| backend.silent_seconds(now, flight) >= idle.as_secs_f64());
            if is_dead.as_ref().is_some_and(|is_dead| is_dead(flight, self.may_fail_over(now, flight.call))) {
                Some((flight.call, Reason::BackendStalled))
            } else {
                (is_idle && flight.has_streamed()).then_some((flight.call, Reason::IdleTimeout))
            }
        });
        let doomed: Vec<_> = doomed.collect();
        drop(is_dead);
        doomed.iter().for_each(|&(call, reason)| self.abort(call, reason));
        if doomed.iter().any(|(_, reason)| *reason == Reason::BackendStalled)
            && self.backends[id.0].health.handle_stall(now)
        {
            self.eject(now, id, Reason::BackendStalled);
        }
    }

    /// Deadlines in the queue depend on which backends are up.
    fn eject(&mut self, now: Moment, backend: BackendId, reason: Reason) {
        self.actions.push_back(Action::Ejected { backend, reason });
        let waiting = self.calls.iter().filter(|(_, call)| matches!(call.stage, Stage::Queued(_)));
        for id in waiting.map(|(id, _)| id).collect::<Vec<_>>() {
            self.set_deadline(id, self.queue_deadline(now, &self.calls[id]));
        }
    }

    /// The other backends that could serve a call which is in an engine. A server's ranks die together.
    fn replicas(&self, call: &CallState) -> impl Iterator<Item = BackendId> {
        let own = if let Stage::Flying { backend, .. } = call.stage { Some(backend) } else { None };
        let all = call.lane.into_iter().flat_map(|lane| &self.lanes[lane].key.backends);
        all.copied().filter(move |other| own.is_none_or(|own| !self.is_same_server(own, *other)))
    }

    fn has_replica(&self, id: BackendId) -> bool {
        let models =
            |index: usize| self.backends[index].models.iter().flat_map(|models| models.context_limits.keys());
        (0..self.backends.len()).any(|other| {
            other != id.0 && self.backends[other].availability().is_up() && models(other).eq(models(id.0))
        })
    }
}

/// The failures that one request can bring about in a sound engine.
fn may_be_the_input(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::EngineError
            | Reason::ErrorEvent
            | Reason::EndedEarly
            | Reason::ConnectionLost
            | Reason::IdleTimeout
    )
}
