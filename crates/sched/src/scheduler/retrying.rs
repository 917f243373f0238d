//! What being a retry does to a call, and what its failure does to the next one.

use std::time::Duration;

use weir_types::{Moment, Outcome};

use super::Scheduler;
use crate::call::CallState;
use crate::queue::LaneId;
use crate::retries::AttemptKind;
use crate::{Attempt, CallId, Refusal};

const LAST_WITHOUT_TTFT: Duration = Duration::from_secs(30);

impl Scheduler {
    /// Whether `handle_arrival` would take it for a retry.
    pub fn is_retry(&self, attempt: Attempt) -> bool {
        attempt.number > 0 || attempt.fingerprint.is_some_and(|fingerprint| self.failures.has(fingerprint))
    }

    /// A request has failed without being a call of its own. `hint` is when its client was told to come back.
    pub fn expect_repeat(&mut self, now: Moment, attempt: Attempt, hint: Option<Duration>) {
        if let Some(fingerprint) = attempt.fingerprint {
            self.failures.note(now, fingerprint, hint.map_or(Moment::NEVER, |hint| now + hint));
        }
    }

    pub(super) fn is_over_budget(&self, call: &CallState) -> bool {
        call.attempt_kind == AttemptKind::OverBudget && !self.is_observed(call)
    }

    /// Unless its class refuses what is late, a retry gives way for only half of the time to its first
    /// token. Else a queue that never empties would keep from it an answer that is still in time.
    pub(super) fn gives_way(&self, now: Moment, call: &CallState) -> bool {
        let class = &self.classes[call.class].settings;
        let limit = class.objective.ttft.map_or(LAST_WITHOUT_TTFT, |ttft| ttft / 2);
        self.is_over_budget(call) && (class.refuse_late || now - call.waiting_since < limit)
    }

    /// A retry that was put last, and whose place in a full queue is the newcomer's to take.
    pub(super) fn displaceable_retry(&self, newcomer: LaneId) -> Option<CallId> {
        let own = &self.lanes[newcomer].key;
        let mut lanes = self.lanes.occupied().map(|id| &self.lanes[id]).filter(|_| !own.goes_last);
        lanes
            .find(|lane| lane.key.goes_last && (lane.key.class, lane.key.pool) == (own.class, own.pool))?
            .any_last()
    }

    pub(super) fn note_refusal(&mut self, now: Moment, id: CallId, refusal: &Refusal) {
        let call = &mut self.calls[id];
        if refusal.should_retry {
            call.invited_at = now + refusal.retry_after;
        }
        if call.attempt_kind != AttemptKind::OverBudget {
            self.note_strain(now, id, refusal.reason);
        }
    }

    pub(super) fn expect_retry(&mut self, now: Moment, call: &CallState, outcome: Outcome) {
        if let Some(fingerprint) = call.request.attempt.fingerprint
            && !outcome.is_whole()
            && outcome != Outcome::Invalid
        {
            self.failures.note(now, fingerprint, call.invited_at);
        }
    }
}
