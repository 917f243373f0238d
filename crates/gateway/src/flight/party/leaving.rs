//! One member's end while the others go on: it leaves, or a timeout of its own runs out.

use bytes::Bytes;
use tokio::time::timeout;
use weir_types::{Moment, Reason, Usage};
use weir_wire::{Ending, ReplySummary};

use super::{Answering, Member, Party, State};
use crate::call::Call;
use crate::flight::ending::{Progress, Stop, conclude};

impl Party {
    /// After the answer's end has come, leaving stops nothing.
    pub fn leave(&self, call: &Call) {
        self.remove(call, Stop::Abandoned);
    }

    pub fn cancel(&self, call: &Call) {
        self.remove(call, Stop::Cut(Reason::Cancelled));
    }

    fn remove(&self, call: &Call, stop: Stop) {
        let mut state = self.state.lock();
        if let Some(position) = state.position_of(call).filter(|_| !state.has_ended()) {
            self.dismiss(&mut state, position, stop);
            self.changed.notify_one();
        }
    }

    /// Runs in the flight's task. It keeps the members' timeouts, and ends when the last of them has given up.
    pub(in crate::flight) async fn attend(&self) -> Stop {
        loop {
            match self.review() {
                Err(stop) => return stop,
                Ok(Moment::NEVER) => self.changed.notified().await,
                Ok(due) => {
                    _ = Box::pin(timeout(self.gateway.clock.until(due), self.changed.notified())).await
                }
            }
        }
    }

    /// Says when to look again.
    fn review(&self) -> Result<Moment, Stop> {
        let (mut state, now) = (self.state.lock(), self.gateway.clock.now());
        if let Some((id, arrived)) = state.scheduled.zip(state.last_arrived.take()) {
            self.gateway.dispatcher.tell(|scheduler, _| scheduler.handle_join(id, arrived));
        }
        let mut next = Moment::NEVER;
        for position in (0..state.members.len()).rev() {
            let member = &state.members[position];
            match if member.due > now { Ok(member.due) } else { self.judge(&state, member, now) } {
                Ok(due) => (state.members[position].due, next) = (due, next.min(due)),
                Err(stop) => self.dismiss(&mut state, position, stop),
            }
        }
        state.stop.map_or(Ok(next), Err)
    }

    fn judge(&self, state: &State, member: &Member, now: Moment) -> Result<Moment, Stop> {
        if state.has_ended() {
            return Ok(Moment::NEVER);
        }
        let is_queued = state.dispatched.is_none();
        let in_queue = match state.scheduled.zip(member.patience).filter(|_| is_queued && !member.leads) {
            Some((id, patience)) => (self.gateway.dispatcher)
                .tell(|scheduler, now| scheduler.judge_joiner(now, id, member.arrived, patience))
                .map_err(Stop::Refused)?,
            None => Moment::NEVER,
        };
        match self.gateway.config().timeouts.total.map_or(Moment::NEVER, |total| member.arrived + total) {
            in_all if in_all <= now && is_queued => Err(Stop::Cut(Reason::QueueTimeout)),
            in_all if in_all <= now => Err(Stop::Cut(Reason::TotalTimeout)),
            in_all => Ok(in_all.min(in_queue)),
        }
    }

    /// The last member stays until the flight has landed, since its record must bear the engine's work.
    fn dismiss(&self, state: &mut State, position: usize, stop: Stop) {
        if state.members.len() == 1 {
            state.stop.get_or_insert(stop);
        } else if let Some(member) = state.members.remove(position) {
            if let (Stop::Refused(refusal), Some(plan)) = (stop, &member.plan) {
                let (attempt, hint) = (plan.arrival.attempt, Some(refusal.retry_after));
                self.gateway.dispatcher.tell(|scheduler, now| scheduler.expect_repeat(now, attempt, hint));
            }
            let (mut settlement, tail) = conclude(stop, state.progress(), self.route);
            settlement.account = self.account_so_far(state, &member);
            member.call.mark_work_saved();
            member.call.land(&self.gateway, settlement, tail);
        }
    }
}

impl State {
    fn has_ended(&self) -> bool {
        self.answer.is_some_and(|answer| answer.has_ended)
    }

    /// As far as it is known without the flight's reader.
    fn progress(&self) -> Progress {
        match self.answer {
            None if self.dispatched.is_none() => Progress::Queued,
            None => Progress::Sent,
            Some(Answering { is_stream: false, fault, .. }) => Progress::Opaque(fault),
            Some(Answering { token_events, .. }) => {
                let summary = ReplySummary {
                    ending: Ending::EndedEarly,
                    usage: Usage::default(),
                    finish_reason: None,
                    response_id: None,
                    token_events,
                    output_bytes: 0,
                    output_limit: None,
                };
                Progress::Stream { summary, rest: Bytes::new() }
            }
        }
    }
}
