//! One client's request: the state that its two sides share, and the one record that comes of it.
//!
//! The record is written by whichever side ends last. No other lock is taken while a call's is held.

mod buffer;
mod client;
mod engine_side;
mod record;
mod registry;
mod shared;

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use weir_meter::Stopwatch;
use weir_sched::CallId;
use weir_types::{Moment, Reason, Record};

use self::buffer::Buffer;
pub use self::client::Client;
pub use self::engine_side::Tail;
pub use self::record::Settlement;
pub use self::registry::Calls;
use self::registry::Key;
use crate::dispatcher::wake;
use crate::export::traces::Span;
use crate::flight::Party;
use crate::front::failure::{self, Failure};
use crate::gateway::Gateway;
use crate::net::upstream::Head;

/// The engine's head and whether a stream follows it, or our own answer.
pub type Answer = Result<(Head, bool), Failure>;

pub struct Call {
    key: Key,
    state: Mutex<State>,
}

struct State {
    /// `None` once it has been written.
    record: Option<Record>,
    /// If it is traced.
    span: Option<Box<Span>>,
    stopwatch: Stopwatch,
    /// From the launch of a flight that it has to itself, to the landing.
    scheduled: Option<CallId>,
    /// Kept after the landing, since the party is charged for what the buffer still holds.
    party: Option<Arc<Party>>,
    /// Until the client side takes it.
    answer: Option<Answer>,
    buffer: Buffer,
    /// How the engine's side ended, or why there was none.
    settlement: Option<Settlement>,
    client_end: Option<ClientEnd>,
    client_waker: Option<Waker>,
    flight_waker: Option<Waker>,
}

#[derive(Debug, Clone, Copy)]
struct ClientEnd {
    at: Moment,
    /// It was given a head, and everything that had come after it.
    caught_up: bool,
    /// Why we cut it off, if we did.
    cut_for: Option<Reason>,
}

impl Call {
    /// How long the client has taken nothing of what is waiting for it.
    pub fn unread_for(&self, now: Moment) -> Duration {
        self.state.lock().buffer.unread_for(now)
    }

    /// Ends the client's side without the client.
    pub fn cut_off(&self, gateway: &Gateway, reason: Reason) {
        self.end_client(gateway, Some(reason));
    }

    /// A stream ends with an error event. A shared flight goes on for the others.
    pub fn cancel(&self, gateway: &Gateway) {
        let state = self.state.lock();
        let (scheduled, party) =
            (state.scheduled, state.party.clone().filter(|_| state.settlement.is_none()));
        drop(state);
        match (scheduled, party) {
            (Some(call), _) => gateway.dispatcher.abort(call, Reason::Cancelled),
            (None, Some(party)) => party.cancel(self),
            (None, None) => self.cut_off(gateway, Reason::Cancelled),
        }
    }

    /// The record so far, of a call that has not ended.
    pub fn peek(&self, gateway: &Gateway) -> Option<Record> {
        let state = self.state.lock();
        let (scheduled, party) = (state.scheduled, state.party.clone());
        drop(state);
        let account = scheduled.and_then(|call| gateway.dispatcher.peek(call)).or_else(|| party?.peek(self));
        let state = self.state.lock();
        let mut record = state.record.clone()?;
        let account =
            account.as_ref().or(state.settlement.as_ref().and_then(|settled| settled.account.as_ref()));
        record::note_progress(&mut record, &state.stopwatch, gateway.clock.now(), account);
        Some(record)
    }

    fn end_client(&self, gateway: &Gateway, cut_for: Option<Reason>) {
        let mut state = self.state.lock();
        if state.client_end.is_some() {
            return;
        }
        let has_head = state.record.as_ref().is_some_and(|record| record.status.is_some());
        let caught_up = has_head && state.buffer.is_empty();
        state.client_end = Some(ClientEnd { at: gateway.clock.now(), caught_up, cut_for });
        state.buffer.discard();
        if cut_for.is_some() {
            wake(&state.client_waker);
        }
        // A shared flight too may be waiting for room in this buffer.
        wake(&state.flight_waker);
        if state.scheduled.is_some() {
            return;
        }
        if let Some(party) = state.party.take().filter(|_| state.settlement.is_none()) {
            drop(state);
            return party.leave(self);
        }
        self.write_record(gateway, state);
    }

    /// Does nothing until the client's side has ended.
    fn write_record(&self, gateway: &Gateway, mut state: MutexGuard<'_, State>) {
        let Some(end) = state.client_end else { return };
        let Some(mut record) = state.record.take() else { return };
        let mut settlement =
            state.settlement.take().unwrap_or_else(|| Settlement::unsent(Reason::LeftWhileSending));
        let missed_answer = settlement.outcome.is_whole() && !end.caught_up;
        if missed_answer || settlement.outcome == weir_types::Outcome::ClientGone {
            let left = if missed_answer { Some(Reason::LeftMidAnswer) } else { settlement.reason };
            let reason = end.cut_for.or(left).unwrap_or(Reason::LeftMidAnswer);
            (settlement.outcome, settlement.reason) =
                (failure::outcome(reason, record.status.is_some()), Some(reason));
        }
        let expected_wait = settlement.account.as_ref().and_then(|account| account.expected_wait);
        let config = gateway.config.load();
        record::settle(&mut record, &state.stopwatch, end.at, settlement, &config);
        let span = state.span.take();
        drop(state);

        gateway.tallies.count(&record, expected_wait);
        gateway.alerts.count(&record, &config);
        gateway.traces.finish(span, &record);
        gateway.ledger.submit(&record);
        gateway.calls.retire(self.key, record);
    }
}
