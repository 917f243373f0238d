//! Follows a call as a turn of its session: whether a place in a cache is worth keeping for it, and where.

use std::hash::BuildHasher;

use weir_model::Work;
use weir_types::{Moment, SessionId};

use super::Scheduler;
use crate::backend::{Backend, Job};
use crate::call::{CallState, Stage};
use crate::queue::{LaneId, Tenants};
use crate::sessions::{Claim, Pause};
use crate::{BackendId, CallId, CallResult};

/// A prompt that is read in less time is not worth waiting for.
pub(super) const COSTLY_PROMPT_SECONDS: f64 = 0.1;

impl CallState {
    pub(super) fn claim<'a>(&'a self, tenants: &Tenants) -> Option<Claim<'a>> {
        Some(Claim {
            thread: self.turn?.thread,
            tenant: &self.request.tenant,
            weight: tenants[self.tenant].weight,
            priority: self.priority,
            prompt: &self.request.prompt,
            prompt_tokens: self.prompt_tokens.into(),
            output_tokens: self.expected_output_tokens.into(),
        })
    }

    fn pause(&self, calls_tool: bool) -> Pause {
        let [is_first, is_in_session] = self.turn.map_or([true, false], |it| [it.is_first, it.is_in_session]);
        let size = self.prompt_tokens.max(1).ilog(16);
        Pause { route: self.request.route, size, calls_tool, is_first, is_in_session }
    }

    /// To read all of its prompt.
    fn cold_seconds(&self, backend: &Backend) -> f64 {
        backend.model.cost.seconds(Work::prefill(self.prompt_tokens.into(), self.prompt_tokens.into()))
    }
}

impl Scheduler {
    pub(super) fn begin_turn(&mut self, now: Moment, id: CallId) {
        let call = &mut self.calls[id];
        call.turn = self.threads.handle_arrival(now, &call.request, SessionId(self.session_ids.u64(..)));
        if call.turn.is_some_and(|turn| turn.was_typed()) {
            self.tenants[call.tenant].last_typed = Some(now);
        }
        if let Some((pause, seconds)) = call.turn.and_then(|turn| turn.pause).filter(|it| it.0.is_in_session)
        {
            self.gaps.handle_end(pause, seconds);
        }
    }

    /// Gateways of a fleet do not know each other's places, so they keep none.
    fn keeps_places(&self, call: &CallState, id: BackendId) -> bool {
        let is_in_session = call.turn.is_some_and(|turn| turn.is_in_session);
        is_in_session
            && self.gateways == 1
            && self.is_gated(call.class, id)
            && self.backends[id.0].settings.gates.enabled
    }

    /// How long its place would be kept after an answer; 0 where it is not worth one.
    fn lease_seconds(&self, call: &CallState, id: BackendId, calls_tool: bool) -> f64 {
        let backend = &self.backends[id.0];
        let Some(cache) = backend.model.cache().filter(|_| self.keeps_places(call, id)) else { return 0.0 };
        // Slots are overwritten in no fixed order, so their misses are no sign that a place would be of no use.
        let (hit_rate, prompts_that_fit) = match cache.slots {
            Some(slots) => (1.0, slots as f64),
            None => (backend.model.prefixes.hit_rate(), cache.tokens / f64::from(call.prompt_tokens)),
        };
        let seconds = call.cold_seconds(backend) * hit_rate;
        if seconds < COSTLY_PROMPT_SECONDS {
            return 0.0;
        }
        self.gaps.lease_seconds(call.pause(calls_tool), seconds * prompts_that_fit)
    }

    /// A session that calls tools is judged by the pauses after those.
    pub(super) fn wants_place(&self, call: &CallState, id: BackendId) -> bool {
        let calls_tool = call.turn.is_some_and(|turn| self.threads[turn.thread].has_called_tool);
        self.backends[id.0].keeps_slots() && self.keeps_places(call, id)
            || self.lease_seconds(call, id, calls_tool) > 0.0
    }

    pub(super) fn place_of(&self, call: &CallState) -> Option<BackendId> {
        let thread = call.turn?.thread;
        self.threads[thread].backend.filter(|id| self.backends[id.0].places.has(thread))
    }

    /// Its thread goes to this backend, with a place if `is_placed`.
    pub(super) fn move_thread(&mut self, now: Moment, id: CallId, backend: BackendId, is_placed: bool) {
        let Some(claim) = self.calls[id].claim(&self.tenants) else { return };
        let before = self.threads[claim.thread].backend.replace(backend);
        if let Some(before) = before.filter(|before| *before != backend) {
            self.backends[before.0].places.remove(claim.thread);
        }
        let Backend { model, places, .. } = &mut self.backends[backend.0];
        if let Some(cache) = model.cache().filter(|_| is_placed) {
            places.keep(now, &claim);
            places.shrink(now, cache);
            self.calls[id].had_place = true;
        }
    }

    pub(super) fn handle_turn_sent(&mut self, now: Moment, id: CallId, backend: BackendId, job: &Job) {
        let place = self.place_of(&self.calls[id]);
        if place != Some(backend) {
            self.move_thread(now, id, backend, place.is_some());
        }
        let Backend { model, places, .. } = &mut self.backends[backend.0];
        if let Some(claim) = self.calls[id].claim(&self.tenants).filter(|_| places.tokens() > 0.0) {
            places.handle_sent(claim.thread);
            places.handle_work(now, &claim, model.cost.seconds(job.work()));
        }
    }

    /// The replica that it should go to, if there is a choice: the one that has its prompt.
    pub(super) fn home_of(&self, call: &CallState, backends: &[BackendId]) -> Option<BackendId> {
        let turn = call.turn.filter(|_| backends.len() > 1)?;
        let home = if self.gateways > 1 {
            // Its turns may come to any gateway, so each must work out the same replica from the request alone.
            let (prompt, hasher) = (&call.request.prompt, foldhash::quality::FixedState::default());
            let opening = prompt.message_ends.get(1).or(prompt.message_ends.first()).copied();
            let key = call.request.session.map(|session| session.id.0).or(opening)?;
            let up = backends.iter().filter(|id| self.backends[id.0].availability().is_up());
            *up.max_by_key(|id| hasher.hash_one((key, &self.backends[id.0].settings.name)))?
        } else {
            self.threads[turn.thread].backend.filter(|id| backends.contains(id))?
        };
        (call.cold_seconds(&self.backends[home.0]) >= COSTLY_PROMPT_SECONDS).then_some(home)
    }

    /// Whether a call keeps away from this backend for the sake of its home. It waits for that as long as reading its
    /// prompt elsewhere would take, and a call with a place also until there is one elsewhere.
    pub(super) fn stays_home(&self, now: Moment, call: &CallState, lane: LaneId, other: BackendId) -> bool {
        let Some(home) = self.lanes[lane].key.home.filter(|home| *home != other) else { return false };
        let backend = &self.backends[home.0];
        if backend.availability() > self.backends[other.0].availability() || !self.is_gated(call.class, home)
        {
            return false;
        }
        let is_unseen =
            self.gateways > 1 && (call.request.session.is_some() || call.request.prompt.messages > 2);
        let seconds = match is_unseen {
            true => call.cold_seconds(backend),
            false => backend.cached_seconds(&backend.job_for(call)),
        };
        now.seconds_since(call.placed_at.unwrap_or(call.waiting_since)) < seconds
            || self.place_of(call).is_some() && self.spare_tokens(now, call, other) < 0.0
    }

    /// Call it before the call's flight ends.
    pub(super) fn end_turn(&mut self, now: Moment, id: CallId, ending: &CallResult) {
        let (call, place) = (&self.calls[id], self.place_of(&self.calls[id]));
        if let (Stage::Flying { backend, flight }, false) = (&call.stage, call.had_place) {
            let backend = &mut self.backends[backend.0];
            if let Some(flight) = backend.flight(*flight) {
                let tokens = f64::from(call.prompt_tokens) - flight.cached_tokens + flight.output_tokens;
                backend.places.handle_other(now, tokens, now.seconds_since(flight.dispatched()));
            }
        }
        let Some(turn) = call.turn else { return };
        let lease_seconds = place.map_or(0.0, |backend| self.lease_seconds(call, backend, ending.calls_tool));
        let pause = ending.outcome.is_whole().then(|| call.pause(ending.calls_tool));
        self.threads.handle_end(now, turn.thread, pause);
        if let Some(pause) = pause.filter(|_| turn.is_in_session) {
            self.gaps.handle_start(pause);
        }
        if let Some(backend) = place.filter(|_| self.threads[turn.thread].open_calls == 0) {
            let Backend { model, places, .. } = &mut self.backends[backend.0];
            places.handle_idle(now, turn.thread, lease_seconds, model.prefixes.position());
        }
    }
}
