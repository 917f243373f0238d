//! What happens because time has passed: deadlines, and a sweep over the work in flight.

use std::time::Duration;

use weir_types::{Moment, Reason};

use super::Scheduler;
use crate::backend::Standing;
use crate::call::Stage;
use crate::{Action, BackendId, CallId};

/// Streams need no timer of their own: one sweep books their tokens and notices their silence.
const SWEEP_INTERVAL: Duration = Duration::from_millis(50);

impl Scheduler {
    /// When to call `handle_timer`; `None` while there is no call.
    pub fn poll_timer(&self) -> Option<Moment> {
        self.deadlines.first().map(|&(at, _)| at).into_iter().chain(self.next_sweep).min()
    }

    pub fn handle_timer(&mut self, now: Moment) {
        if self.next_sweep.take_if(|at| *at <= now).is_some() {
            for backend in (0..self.backends.len()).map(BackendId) {
                self.sweep(now, backend);
            }
            if self.has_stale_lanes {
                self.regroup(now, |_| {});
            }
            self.watch_strain(now);
            self.keep_sweeping(now);
        }
        while let Some(&(_, id)) = self.deadlines.first().filter(|(at, _)| *at <= now) {
            self.expire(now, id);
        }
        self.dispatch_waiting(now);
    }

    /// We have stopped reading from the engine because the client has, or have begun again.
    pub fn handle_backpressure(&mut self, now: Moment, id: CallId, is_held: bool) {
        if let Some(&Stage::Flying { backend, flight }) = self.calls.get(id).map(|call| &call.stage) {
            self.backends[backend.0].set_listening_since(flight, if is_held { Moment::NEVER } else { now });
        }
    }

    pub(super) fn keep_sweeping(&mut self, now: Moment) {
        if !self.calls.is_empty() {
            self.next_sweep.get_or_insert(now + SWEEP_INTERVAL);
        }
    }

    pub(super) fn set_deadline(&mut self, id: CallId, deadline: Option<(Moment, Reason)>) {
        if let Some((at, _)) = std::mem::replace(&mut self.calls[id].deadline, deadline) {
            self.deadlines.remove(&(at, id));
        }
        self.deadlines.extend(deadline.map(|(at, _)| (at, id)));
    }

    /// Deadlines in the queue depend on which backends are up.
    pub(super) fn eject(&mut self, now: Moment, backend: BackendId, reason: Reason) {
        self.actions.push_back(Action::Ejected { backend, reason });
        let waiting = self.calls.iter().filter(|(_, call)| matches!(call.stage, Stage::Queued(_)));
        for id in waiting.map(|(id, _)| id).collect::<Vec<_>>() {
            self.set_deadline(id, self.queue_deadline(now, &self.calls[id]));
        }
    }

    fn expire(&mut self, now: Moment, id: CallId) {
        let call = &self.calls[id];
        match (&call.stage, call.deadline) {
            // The engine may have become quicker since the deadline was set, or have come back.
            (Stage::Queued(_), _) => match self.queue_deadline(now, call) {
                Some((at, reason)) if at <= now => self.refuse(now, id, reason),
                later => self.set_deadline(id, later),
            },
            (Stage::Flying { .. }, Some((_, reason))) => self.abort(id, reason),
            _ => self.set_deadline(id, None),
        }
    }

    fn abort(&mut self, id: CallId, reason: Reason) {
        self.set_deadline(id, None);
        if let Stage::Flying { backend, flight } = self.calls[id].stage {
            self.backends[backend.0].mark_aborted(flight);
            self.actions.push_back(Action::Abort { call: id, reason });
        }
    }

    fn sweep(&mut self, now: Moment, id: BackendId) {
        self.backends[id.0].health.handle_time(now);
        self.backends[id.0].advance(now);
        let backend = &self.backends[id.0];
        for flight in backend.flights() {
            let call = &mut self.calls[flight.call];
            call.charge(&mut self.tenants, flight.job.prefill_tokens + flight.output_tokens);
            self.presence.note(now, id, call.class);
        }
        self.update_gap_allowance(now, id);
        self.end_silent_flights(now, id);
    }

    fn end_silent_flights(&mut self, now: Moment, id: BackendId) {
        let backend = &self.backends[id.0];
        if backend.in_flight() == 0 {
            return;
        }
        let is_stalled = backend.is_stalled(now, self.has_replica(id));
        let idle_seconds = self.timeouts.idle.map_or(f64::INFINITY, |idle| idle.as_secs_f64());
        let silent = backend.flights().filter(|flight| !flight.aborted).filter(|flight| {
            is_stalled || flight.has_streamed() && backend.silent_seconds(now, flight) >= idle_seconds
        });
        let calls = silent.map(|flight| flight.call);
        let doomed: Vec<_> = calls.filter(|&call| self.is_gated(self.calls[call].class, id)).collect();
        let is_stalled = is_stalled && !doomed.is_empty();
        let reason = if is_stalled { Reason::BackendStalled } else { Reason::IdleTimeout };
        for call in doomed {
            self.abort(call, reason);
        }
        if is_stalled && self.backends[id.0].health.handle_stall(now) {
            self.eject(now, id, reason);
        }
    }

    pub(super) fn has_replica(&self, id: BackendId) -> bool {
        let models =
            |index: usize| self.backends[index].models.iter().flat_map(|models| models.context_limits.keys());
        (0..self.backends.len()).any(|other| {
            other != id.0
                && self.backends[other].standing() == Standing::Healthy
                && models(other).eq(models(id.0))
        })
    }
}
