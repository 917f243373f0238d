//! Passes the producer's events on to every reader of an answer, at the pace of the quickest.

use parking_lot::MutexGuard;
use weir_types::{Moment, Reason};

use super::answer::{Answer, Begun, Role, State};
use super::recording::Recording;
use crate::call::{Data, Event};
use crate::failure::reason_for;
use crate::net::upstream::Head;

/// What the buffer of a call that shares nothing can hold, so a reader this far behind is charged nothing.
const FREE_LAG_BYTES: usize = 128 << 10;
/// One answer's slow readers may take this part of `sharing.max_buffered`.
const LAG_SHARE: usize = 4;

impl Answer {
    /// Says whether every reader's buffer is now full.
    pub(super) fn publish(&self, event: Event) -> bool {
        let (mut state, now) = (self.state.lock(), self.now());
        match &event {
            Event::Dispatched { backend, version } => {
                (state.dispatched, state.last_heard) = (Some((backend.clone(), version.clone(), now)), now);
            }
            Event::Requeued => state.dispatched = None,
            Event::Data(data) => {
                state.last_heard = now;
                if let Some(begun) = &mut state.begun {
                    begun.token_events = begun.token_events.saturating_add(data.token_events);
                    begun.has_ended |= data.is_last;
                    begun.is_mid_event = data.is_mid_event;
                }
                if state.shared.is_some() {
                    return self.publish_shared(state, now, data);
                }
            }
            _ => {}
        }
        let mut readers = state.readers.iter();
        let first = readers.next();
        let mut are_full = true;
        for reader in readers {
            are_full &= reader.call.apply(now, event.clone());
        }
        first.is_some_and(|reader| reader.call.apply(now, event)) && are_full
    }

    /// Those who have joined get an error as they would a success, and nobody else does.
    pub(super) fn begin(&self, head: Head, is_stream: bool) {
        let (state, now) = (&mut *self.state.lock(), self.now());
        let fault = reason_for(head.status);
        state.begun =
            Some(Begun { is_stream, fault, token_events: 0, is_mid_event: false, has_ended: false });
        if let Some(shared) = state.shared.as_deref_mut().filter(|_| fault.is_none()) {
            // An unstreamed answer is finished when it begins, so only the cache has a use for it.
            let is_wanted =
                (is_stream && self.context.current.config.load().sharing.join) || shared.is_to_be_kept();
            shared.recording = is_wanted.then(|| Recording::new(head.for_another_client(), is_stream));
        }
        for reader in state.readers.iter_mut().filter(|reader| !matches!(reader.role, Role::Leader)) {
            reader.prepared = None;
            reader.call.apply(now, Event::Head { head: head.for_another_client(), is_stream });
        }
        if let Some(leader) = state.readers.front().filter(|reader| matches!(reader.role, Role::Leader)) {
            leader.call.apply(now, Event::Head { head, is_stream });
        }
    }

    /// A reader that falls too far behind is cut off.
    fn publish_shared(&self, mut guard: MutexGuard<'_, State>, now: Moment, data: &Data) -> bool {
        let (config, buffered) = (self.context.current.config.load(), &self.context.buffered);
        let (state, settings) = (&mut *guard, &config.sharing);
        let (mut least_unread, mut most_unread) = (usize::MAX, 0);
        for reader in &state.readers {
            let is_full = reader.call.apply(now, Event::Data(data.clone()));
            let unread = if is_full { reader.call.unread_bytes() } else { 0 };
            (least_unread, most_unread) = (least_unread.min(unread), most_unread.max(unread));
        }
        let lag_bytes = most_unread.saturating_sub(FREE_LAG_BYTES);
        let Some(shared) = state.shared.as_deref_mut() else { return false };

        // The recording and the buffers hold the same answer, so the longest of them is what it costs.
        if let Some(recording) = &mut shared.recording {
            recording.push(&data.bytes);
            if recording.bytes > settings.max_answer_bytes
                || !buffered.recharge(&mut shared.charged_bytes, recording.bytes.max(lag_bytes))
            {
                shared.recording = None;
                buffered.count_dropped_replay();
            }
        }
        let fits = shared.recording.is_some()
            || (lag_bytes <= settings.max_buffered_bytes / LAG_SHARE
                && buffered.recharge(&mut shared.charged_bytes, lag_bytes));
        if !fits && lag_bytes > least_unread {
            let slowest = state.readers.iter().map(|reader| reader.call.clone());
            let slowest: Vec<_> = slowest.filter(|call| call.unread_bytes() >= most_unread).collect();
            drop(guard);
            slowest.iter().for_each(|call| call.cut_off(Reason::StoppedReading));
        }
        least_unread > 0
    }
}
