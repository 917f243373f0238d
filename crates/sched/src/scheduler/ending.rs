//! A call ends: free what it held, and learn from it.

use weir_types::{Moment, Outcome, Route, Usage};

use super::Scheduler;
use crate::call::Stage;
use crate::{Account, CallId, CallResult};

impl Scheduler {
    /// `None` for a call that has ended already.
    pub fn handle_end(&mut self, now: Moment, id: CallId, ending: &CallResult) -> Option<Account> {
        let account = self.account(now, self.calls.get(id)?, &ending.usage);
        if ending.outcome.is_whole() {
            self.learn(now, id, &ending.usage);
            self.confirm_failure(now, id);
        } else if let Some(reason) = ending.reason {
            self.note_failure(now, id, reason);
        }
        self.settle(now, id, &ending.usage);
        self.dequeue(now, id);
        self.end_turn(now, id, ending);
        self.end_flight(now, id, matches!(ending.outcome, Outcome::Invalid | Outcome::UpstreamError));
        let call = self.calls.remove(id)?;
        self.expect_retry(now, &call, ending.outcome);
        self.tenants.handle_end(now, call.tenant, account.backend.is_some());
        self.dispatch_waiting(now);
        Some(account)
    }

    fn learn(&mut self, now: Moment, id: CallId, usage: &Usage) {
        let call = &self.calls[id];
        let Stage::Flying { backend, flight } = call.stage else { return };
        // A background response that could not be followed to its end says nothing of its work.
        if call.request.route == Route::Responses
            && !call.request.streamed
            && usage.output_tokens.unwrap_or(0) == 0
        {
            return;
        }
        if self.backends[backend.0].health.handle_whole_answer() {
            self.actions.push_back(crate::Action::Recovered { backend });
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

    /// Replaces the estimates that the tenant was charged with what the call really used.
    fn settle(&mut self, now: Moment, id: CallId, usage: &Usage) {
        let flight = self.flight_of(&self.calls[id]).map(|(_, flight)| (flight.job, flight.output_tokens));
        let call = &mut self.calls[id];
        let (worked, used) = flight.map_or((0.0, 0.0), |(job, presumed_output)| {
            let prompt = f64::from(usage.prompt_tokens.unwrap_or(call.prompt_tokens));
            let output = usage.output_tokens.map_or(presumed_output, f64::from);
            let uncached = match usage.cached_tokens {
                Some(cached) => (prompt - f64::from(cached)).max(1.0),
                None => job.prefill.prompt_tokens * prompt / f64::from(call.prompt_tokens),
            };
            (uncached + output, prompt + output)
        });
        call.charge(&mut self.lanes, &self.tenants, worked);
        // What nothing limits must not use up what the tenant's other classes may have.
        if !self.classes[call.class].is_observed {
            self.tenants.spend(now, call.tenant, &call.request.key, used - call.spent_tokens);
        }
    }

    /// Frees the call's place in its backend, pool and tenant, if it has one.
    pub(super) fn end_flight(&mut self, now: Moment, id: CallId, has_failed: bool) {
        let call = &mut self.calls[id];
        let Stage::Flying { backend, flight } = call.stage else { return };
        call.stage = Stage::Outside;
        self.backends[backend.0].end_flight(now, flight, &call.request.prompt, has_failed);
        if let Some(pool) = call.pool {
            self.pools[pool].in_flight -= 1;
        }
        if self.tenants.handle_flight_end(now, call.tenant) {
            self.lanes.resume(call.tenant);
        }
        self.set_deadline(id, None);
    }
}
