//! What happens because time has passed: deadlines, and a sweep over the work in flight.

use std::time::Duration;

use weir_types::{Moment, Reason};

use super::Scheduler;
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
            self.fill_places(now);
            self.watch_overload(now);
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

    fn expire(&mut self, now: Moment, id: CallId) {
        let call = &self.calls[id];
        match (&call.stage, call.deadline) {
            (Stage::Queued(_), _) if call.awaits_place => self.end_wait_for_place(now, id),
            // The engine may have become quicker since the deadline was set, or have come back.
            (Stage::Queued(_), _) => match self.queue_deadline(now, call) {
                Some((at, reason)) if at <= now => self.refuse(now, id, reason),
                later => self.set_deadline(id, later),
            },
            (Stage::Flying { .. }, Some((_, reason))) => self.abort(id, reason),
            _ => self.set_deadline(id, None),
        }
    }

    pub(super) fn abort(&mut self, id: CallId, reason: Reason) {
        self.set_deadline(id, None);
        if let Stage::Flying { backend, flight } = self.calls[id].stage {
            self.backends[backend.0].mark_aborted(flight);
            self.actions.push_back(Action::Abort { call: id, reason });
        }
    }

    fn sweep(&mut self, now: Moment, id: BackendId) {
        self.backends[id.0].health.handle_time(now);
        let urgent = self.urgent(now, id);
        self.backends[id.0].advance(now, urgent);
        self.backends[id.0].watch_silence(now);
        self.backends[id.0].places.end_leases(now);
        let backend = &self.backends[id.0];
        for flight in backend.flights() {
            let call = &mut self.calls[flight.call];
            call.charge(
                &mut self.lanes,
                &self.tenants,
                flight.job.prefill.prompt_tokens + flight.output_tokens,
            );
            self.presence.note(now, id, call.class);
        }
        self.end_silent_flights(now, id);
    }
}
