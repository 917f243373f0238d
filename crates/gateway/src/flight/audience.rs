//! Whom a flight serves: one call, which costs nothing more, or a party that others may join.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use weir_sched::CallId;
use weir_types::Moment;

use super::Party;
use super::ending::Stop;
use crate::backend::Backend;
use crate::call::{Call, Settlement, Tail};
use crate::clock::Clock;
use crate::gateway::Gateway;
use crate::net::upstream::Head;

#[derive(Clone)]
pub enum Audience {
    One(Arc<Call>),
    Party(Arc<Party>),
}

impl Audience {
    pub fn mark_scheduled(&self, now: Moment, id: CallId) {
        match self {
            Self::One(call) => call.mark_scheduled(now, id),
            Self::Party(party) => party.mark_scheduled(id),
        }
    }

    pub fn mark_dispatched(&self, now: Moment, backend: &Backend) {
        match self {
            Self::One(call) => call.mark_dispatched(now, backend),
            Self::Party(party) => party.mark_dispatched(now, backend),
        }
    }

    pub fn mark_requeued(&self) {
        match self {
            Self::One(call) => call.mark_requeued(),
            Self::Party(party) => party.mark_requeued(),
        }
    }

    pub fn count_failover(&self) {
        self.for_each(Call::count_failover);
    }

    pub fn mark_answered(&self, now: Moment) {
        self.for_each(|call| call.mark_answered(now));
    }

    pub fn begin_answer(&self, head: Head, is_stream: bool) {
        match self {
            Self::One(call) => call.begin_answer(head, is_stream),
            Self::Party(party) => party.begin_answer(head, is_stream),
        }
    }

    /// Says whether every buffer is now full.
    pub fn deliver(&self, now: Moment, bytes: Bytes, token_events: u32, is_end: bool) -> bool {
        match self {
            Self::One(call) => call.deliver(now, bytes, token_events > 0, is_end),
            Self::Party(party) => party.deliver(now, &bytes, token_events, is_end),
        }
    }

    /// Waits until some buffer is not full. The wait is the clients' doing, however it ends.
    pub async fn room(&self, clock: Clock) {
        struct Held<'a>(&'a Audience, Clock, Moment);
        impl Drop for Held<'_> {
            fn drop(&mut self) {
                self.0.for_each(|call| call.note_held(self.2, self.1.now()));
            }
        }
        let _held = Held(self, clock, clock.now());
        poll_fn(|cx| {
            let mut room = std::task::Poll::Pending;
            self.for_each(|call| room = if room.is_ready() { room } else { call.poll_room(cx) });
            room
        })
        .await;
    }

    /// Ends when nobody is left to answer.
    pub async fn deserted(&self) -> Stop {
        match self {
            Self::One(call) => {
                call.abandoned().await;
                Stop::Abandoned
            }
            Self::Party(party) => Box::pin(party.attend()).await,
        }
    }

    pub fn land(&self, gateway: &Gateway, stop: Stop, settlement: Settlement, tail: Tail) {
        match self {
            Self::One(call) => call.land(gateway, settlement, tail),
            Self::Party(party) => party.land(stop, settlement, tail),
        }
    }

    fn for_each(&self, mut visit: impl FnMut(&Call)) {
        match self {
            Self::One(call) => visit(call),
            Self::Party(party) => party.for_each(visit),
        }
    }
}
