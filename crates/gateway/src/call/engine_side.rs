//! What a flight does to the call that it serves.

use std::future::poll_fn;
use std::task::{Context, Poll};

use bytes::Bytes;
use weir_sched::CallId;
use weir_types::Moment;

use super::buffer::Close;
use super::{Call, Settlement};
use crate::backend::Backend;
use crate::dispatcher::{remember, wake};
use crate::front::failure::Failure;
use crate::gateway::Gateway;
use crate::net::upstream::Head;

/// The last that the client gets.
#[derive(Clone)]
pub enum Tail {
    /// These bytes, and a clean end of the body.
    Bytes(Bytes),
    /// A body that visibly breaks off.
    Break,
    /// Our own answer, since none of the engine's has begun.
    Failure(Failure),
}

impl Call {
    pub fn mark_scheduled(&self, now: Moment, call: CallId) {
        let mut state = self.state.lock();
        state.scheduled = Some(call);
        state.stopwatch.mark_prepared(now);
    }

    pub fn mark_dispatched(&self, now: Moment, backend: &Backend) {
        let version = backend.version();
        let mut state = self.state.lock();
        state.stopwatch.mark_dispatched(now);
        if let Some(record) = &mut state.record {
            (record.backend, record.engine_version) = (Some(backend.name.clone()), version);
        }
    }

    pub fn mark_requeued(&self) {
        let mut state = self.state.lock();
        state.stopwatch.mark_requeued();
        if let Some(record) = &mut state.record {
            (record.backend, record.engine_version) = (None, None);
        }
    }

    /// It waits for a batch, which the scheduler knows in its stead. The estimate stands if it leaves before the answer.
    pub fn mark_boarded(&self, now: Moment, prompt_tokens: u32) {
        let mut state = self.state.lock();
        state.stopwatch.mark_prepared(now);
        if let Some(record) = &mut state.record {
            record.prompt_tokens = Some(prompt_tokens);
        }
    }

    /// For a retry of our own that the scheduler does not know of.
    pub fn count_failover(&self) {
        self.state.lock().record.iter_mut().for_each(|record| record.failovers += 1);
    }

    pub fn mark_answered(&self, now: Moment) {
        self.state.lock().stopwatch.mark_answered(now);
    }

    pub fn begin_answer(&self, head: Head, is_stream: bool) {
        let mut state = self.state.lock();
        state.answer = Some(Ok((head, is_stream)));
        wake(&state.client_waker);
    }

    /// Says whether the buffer is now full.
    pub fn deliver(&self, now: Moment, bytes: Bytes, has_tokens: bool, is_end: bool) -> bool {
        let mut state = self.state.lock();
        if has_tokens {
            state.stopwatch.mark_token(now);
        }
        if is_end {
            state.stopwatch.mark_answered(now);
            state.buffer.holds_end = true;
        }
        if !bytes.is_empty() {
            state.buffer.put(now, bytes);
            wake(&state.client_waker);
        }
        state.buffer.is_full()
    }

    /// Ready when the buffer is not full.
    pub fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        remember(&mut state.flight_waker, cx.waker());
        if state.buffer.is_full() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// The flight has waited for room from `since` until now.
    pub fn note_held(&self, since: Moment, now: Moment) {
        let mut state = self.state.lock();
        let held = state.client_end.map_or(now, |end| end.at) - since.max(state.stopwatch.arrived());
        state.stopwatch.add_held_by_client(held);
    }

    /// Ends when the client goes before the answer's end has come. After that, its leaving stops nothing.
    pub async fn abandoned(&self) {
        poll_fn(|cx| {
            let mut state = self.state.lock();
            remember(&mut state.flight_waker, cx.waker());
            if state.client_end.is_some() && !state.buffer.holds_end {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    /// The flight has ended, and its capacity is free.
    pub fn land(&self, gateway: &Gateway, settlement: Settlement, tail: Tail) {
        let now = gateway.clock.now();
        let mut state = self.state.lock();
        if settlement.was_sent {
            state.stopwatch.mark_answered(now);
        }
        let close = match tail {
            Tail::Bytes(bytes) => {
                state.buffer.put(now, bytes);
                Close::Clean
            }
            Tail::Break => Close::Broken,
            Tail::Failure(failure) => {
                state.answer = Some(Err(failure));
                Close::Clean
            }
        };
        state.buffer.closed.get_or_insert(close);
        (state.scheduled, state.settlement, state.flight_waker) = (None, Some(settlement), None);
        wake(&state.client_waker);
        self.write_record(gateway, state);
    }
}
