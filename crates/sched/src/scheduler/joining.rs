//! Other requests share a call's answer. They take no place in the queue, and keep their own timeouts.

use std::time::Duration;

use weir_types::{Moment, Reason};

use super::Scheduler;
use crate::call::Stage;
use crate::{CallId, Refusal};

impl Scheduler {
    /// `timeouts.total` now ends the call only when it has run out for a joiner that came at `arrived`.
    pub fn handle_join(&mut self, id: CallId, arrived: Moment) {
        let Some(call) = self.calls.get_mut(id) else { return };
        call.last_arrived = call.last_arrived.max(arrived);
        if let Some((_, flight)) = self.flight_of(&self.calls[id]).filter(|(_, flight)| !flight.aborted) {
            self.set_flight_deadline(id, flight.dispatched());
        }
    }

    /// Until when a joiner may wait with this call, or its refusal. Ask again at that moment.
    pub fn judge_joiner(
        &mut self,
        now: Moment,
        id: CallId,
        arrived: Moment,
        patience: Duration,
    ) -> Result<Moment, Refusal> {
        let Some(call) = self.calls.get(id).filter(|call| matches!(call.stage, Stage::Queued(_))) else {
            return Ok(Moment::NEVER);
        };
        match self.patience_deadline(call, arrived, patience) {
            until if until > now => Ok(until),
            _ => Err(Refusal { should_retry: true, ..self.refusal(now, id, Reason::PatienceExpired) }),
        }
    }
}
