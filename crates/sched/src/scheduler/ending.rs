//! A flight fails, or a call ends: free what it held, and learn from it.

use weir_types::{Moment, Reason, Route, Usage};

use super::Scheduler;
use crate::backend::Standing;
use crate::call::Stage;
use crate::queue::LaneKey;
use crate::{Account, CallId, Ending};

impl Scheduler {
    /// The call's flight has failed, and nothing has been sent to the client.
    ///
    /// Returns `true` if the call is back in the queue for its one failover, so that another `Dispatch` or a
    /// `Refuse` will follow. After `false` nothing has changed: tell the client, and call `handle_end`.
    pub fn handle_failure(&mut self, now: Moment, id: CallId, reason: Reason) -> bool {
        let Some(call) = self.calls.get(id) else { return false };
        let (&Stage::Flying { backend, .. }, Some(lane)) = (&call.stage, call.lane) else { return false };
        let is_backends_fault = !matches!(
            reason,
            Reason::TotalTimeout | Reason::InferenceTimeout | Reason::EngineRejected | Reason::Cancelled
        );
        if self.is_observed(call)
            || call.failovers > 0
            || !is_backends_fault
            || self.has_lost_patience(now, call)
        {
            return false;
        }
        let mut others = self.lanes[lane].key.backends.clone();
        others.retain(|&other| other != backend);
        if !others.iter().any(|other| self.backends[other.0].standing() == Standing::Healthy) {
            return false;
        }
        // One lane for each backend that can fail keeps their number bounded.
        let lane = self.lanes.find(LaneKey { backends: others, ..self.lanes[lane].key });
        self.note_failure(now, id, reason);
        self.land(now, id);
        let call = &mut self.calls[id];
        call.charge(&mut self.tenants, 0.0);
        call.failovers += 1;
        call.lane = Some(lane);
        self.enqueue(now, id, lane);
        self.set_deadline(id, self.queue_deadline(now, &self.calls[id]));
        self.dispatch_waiting(now);
        true
    }

    /// `None` for a call that has ended already.
    pub fn handle_end(&mut self, now: Moment, id: CallId, ending: &Ending) -> Option<Account> {
        let account = self.account(now, self.calls.get(id)?, &ending.usage);
        if ending.outcome.is_whole() {
            self.learn(now, id, &ending.usage);
        } else if let Some(reason) = ending.reason {
            self.note_failure(now, id, reason);
        }
        self.settle(now, id, &ending.usage);
        self.dequeue(now, id);
        self.land(now, id);
        let call = self.calls.remove(id)?;
        self.expect_retry(now, &call, ending.outcome);
        self.tenants.handle_end(call.tenant);
        self.dispatch_waiting(now);
        Some(account)
    }

    fn learn(&mut self, now: Moment, id: CallId, usage: &Usage) {
        let call = &self.calls[id];
        let Stage::Flying { backend, flight } = call.stage else { return };
        // A background response is answered when it is queued, and says nothing of the work to come.
        if call.request.route == Route::Responses
            && !call.request.streamed
            && usage.output_tokens.unwrap_or(0) == 0
        {
            return;
        }
        let backend = &mut self.backends[backend.0];
        let streamed = backend.flight(flight).filter(|flight| flight.has_streamed());
        let output_tokens = usage.output_tokens.or(streamed.map(|flight| flight.output_tokens as u32));
        backend.handle_answer(now, flight, usage);
        if let Some(tokens) = usage.prompt_tokens.filter(|tokens| *tokens > 0) {
            self.prompts.learn(&call.request.model, &call.request.prompt, tokens);
        }
        if let Some(tokens) = output_tokens.filter(|_| call.request.route.generates()) {
            self.outputs.learn(&call.request, tokens);
        }
    }

    fn note_failure(&mut self, now: Moment, id: CallId, reason: Reason) {
        if let Stage::Flying { backend, .. } = self.calls[id].stage
            && self.backends[backend.0].health.handle_failure(now, reason)
        {
            self.eject(now, backend, reason);
        }
    }

    /// Replaces the estimates that the tenant was charged with what the call really used.
    fn settle(&mut self, now: Moment, id: CallId, usage: &Usage) {
        let flight = self.flight_of(&self.calls[id]).map(|(_, flight)| (flight.job, flight.output_tokens));
        let call = &mut self.calls[id];
        let (worked, used) = flight.map_or((0.0, 0.0), |(job, presumed_output)| {
            let prompt = f64::from(usage.prompt_tokens.unwrap_or(call.prompt_tokens));
            let output = usage.output_tokens.map_or(presumed_output, f64::from);
            let uncached = match usage.cached_tokens {
                Some(cached) => (prompt - f64::from(cached)).max(1.0),
                None => job.prefill_tokens * prompt / f64::from(call.prompt_tokens),
            };
            (uncached + output, prompt + output)
        });
        call.charge(&mut self.tenants, worked);
        // What nothing limits must not use up what the tenant's other classes may have.
        if !self.classes[call.class].is_observed {
            self.tenants[call.tenant].spend(now, used - call.spent_tokens);
        }
    }

    /// Frees the call's place in its backend, pool and tenant, if it has one.
    fn land(&mut self, now: Moment, id: CallId) {
        let call = &mut self.calls[id];
        let Stage::Flying { backend, flight } = call.stage else { return };
        call.stage = Stage::Outside;
        self.backends[backend.0].land(now, flight, &call.request.prompt);
        if let Some(pool) = call.pool {
            self.pools[pool].in_flight -= 1;
        }
        if self.tenants.handle_landing(now, call.tenant) {
            self.lanes.resume(call.tenant, &self.tenants);
        }
        self.set_deadline(id, None);
    }
}
