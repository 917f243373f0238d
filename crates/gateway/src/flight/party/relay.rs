//! What the flight does to a party.

use std::sync::Arc;

use bytes::Bytes;
use http::header;
use weir_sched::CallId;
use weir_types::{CacheUse, Moment, Reason};
use weir_wire::ReplySummary;

use super::{Answering, Listing, Party, Replay, State};
use crate::backend::Backend;
use crate::call::{Settlement, Tail};
use crate::flight::ending::Stop;
use crate::flight::{Audience, Flight};
use crate::front::failure::reason_for;
use crate::front::headers::lists;
use crate::net::upstream::Head;
use crate::sharing::Kept;

/// What the buffer of a call that shares nothing can hold, so a reader this far behind is charged nothing.
const FREE_LAG_BYTES: usize = 128 << 10;
/// One answer's slow readers may take this part of `sharing.max_buffered`.
const LAG_SHARE: usize = 4;

impl Party {
    pub(in crate::flight) fn mark_scheduled(&self, id: CallId) {
        let mut state = self.state.lock();
        state.scheduled = Some(id);
        state.members.iter_mut().for_each(|member| member.due = Moment::START);
        state.last_arrived = state.members.iter().skip(1).map(|member| member.arrived).max();
    }

    pub(in crate::flight) fn mark_dispatched(&self, now: Moment, backend: &Backend) {
        let mut state = self.state.lock();
        (state.dispatched, state.last_heard) = (Some((backend.id, now)), now);
        state.members.iter().for_each(|member| member.call.mark_dispatched(now, backend));
    }

    pub(in crate::flight) fn mark_requeued(&self) {
        let mut state = self.state.lock();
        state.dispatched = None;
        for member in &mut state.members {
            member.call.mark_requeued();
            member.due = Moment::START;
        }
        self.changed.notify_one();
    }

    /// Those who have joined get an error as they would a success, and nobody else does.
    pub(in crate::flight) fn begin_answer(&self, head: Head, is_stream: bool) {
        let state = &mut *self.state.lock();
        let fault = reason_for(head.status);
        state.answer = Some(Answering { is_stream, fault, token_events: 0, has_ended: false });
        // An unstreamed answer is finished when it begins, so only the cache has a use for it.
        let is_wanted = (is_stream && self.gateway.config().sharing.join) || state.is_to_be_kept();
        if is_wanted && fault.is_none() {
            state.replay = Some(Replay::new(head.for_another_client()));
        }
        for member in state.members.iter_mut() {
            member.plan = None;
            if !member.leads {
                member.call.begin_answer(head.for_another_client(), is_stream);
            }
        }
        if let Some(leader) = state.members.front().filter(|member| member.leads) {
            leader.call.begin_answer(head, is_stream);
        }
    }

    /// The flight goes at the pace of the quickest reader. One that falls too far behind is cut off.
    pub(in crate::flight) fn deliver(
        &self,
        now: Moment,
        bytes: &Bytes,
        token_events: u32,
        is_end: bool,
    ) -> bool {
        let config = self.gateway.config();
        let (settings, buffered) = (&config.sharing, &self.gateway.sharing.buffered);
        let mut guard = self.state.lock();
        let state = &mut *guard;
        state.last_heard = now;
        if let Some(answer) = &mut state.answer {
            answer.token_events = answer.token_events.saturating_add(token_events);
            answer.has_ended |= is_end;
        }
        let (mut least_unread, mut most_unread) = (usize::MAX, 0);
        for member in &state.members {
            let is_full = member.call.deliver(now, bytes.clone(), token_events > 0, is_end);
            let unread = if is_full { member.call.unread_bytes() } else { 0 };
            (least_unread, most_unread) = (least_unread.min(unread), most_unread.max(unread));
        }
        let lag_bytes = most_unread.saturating_sub(FREE_LAG_BYTES);

        // The replay and the buffers hold the same answer, so the longest of them is what it costs.
        if let Some(replay) = &mut state.replay {
            replay.push(bytes);
            if replay.bytes > settings.max_answer_bytes
                || !buffered.recharge(&mut state.charged_bytes, replay.bytes.max(lag_bytes))
            {
                state.replay = None;
                buffered.count_dropped_replay();
            }
        }
        let fits = state.replay.is_some()
            || (lag_bytes <= settings.max_buffered_bytes / LAG_SHARE
                && buffered.recharge(&mut state.charged_bytes, lag_bytes));
        if !fits && lag_bytes > least_unread {
            let slowest = state.members.iter().map(|member| member.call.clone());
            let slowest: Vec<_> = slowest.filter(|call| call.unread_bytes() >= most_unread).collect();
            drop(guard);
            slowest.iter().for_each(|call| call.cut_off(&self.gateway, Reason::StoppedReading));
        }
        least_unread > 0
    }

    /// Call before the answer's last bytes are delivered. A client that has seen them and asks again then
    /// finds the cache, or an engine, and never this flight.
    pub(in crate::flight) fn finish(&self, last: &Bytes, summary: Option<ReplySummary>) {
        self.gateway.sharing.retire(self, || {
            let mut state = self.state.lock();
            let summary = summary.filter(|summary| summary.outcome().0.is_whole() && state.is_to_be_kept());
            let (listing, replay) = (state.listing.take()?, state.replay.take());
            Some((
                listing,
                summary.zip(replay).and_then(|(summary, replay)| self.kept(&state, summary, replay, last)),
            ))
        });
    }

    fn kept(&self, state: &State, summary: ReplySummary, mut replay: Replay, last: &Bytes) -> Option<Kept> {
        replay.push(last);
        let directives = replay.head.headers.get_all(header::CACHE_CONTROL);
        if replay.bytes > self.gateway.config().sharing.max_answer_bytes
            || lists(directives.iter().map(|value| value.as_bytes()), "no-store")
        {
            return None;
        }
        let estimate = || Some(self.gateway.dispatcher.peek(state.scheduled?)?.prompt_tokens);
        Some(Kept {
            pieces: replay.pieces().into(),
            bytes: replay.bytes,
            head: replay.head,
            is_stream: state.answer?.is_stream,
            prompt_tokens: summary.usage.prompt_tokens.or_else(estimate),
            summary,
            made_for: state.leader.clone(),
            made_at: self.gateway.clock.now(),
        })
    }

    pub(in crate::flight) fn land(self: &Arc<Self>, stop: Stop, settlement: Settlement, tail: Tail) {
        if matches!(stop, Stop::Refused(_)) && self.hand_over(&settlement, &tail) {
            return;
        }
        self.finish(&Bytes::new(), None);
        let (mut state, now) = (self.state.lock(), self.gateway.clock.now());
        for (position, member) in std::mem::take(&mut state.members).into_iter().enumerate() {
            if position > 0 {
                member.call.mark_work_saved();
            }
            let mut settlement = settlement.clone();
            settlement.account = settlement.account.map(|account| state.account_for(&member, account, now));
            member.call.land(&self.gateway, settlement, tail.clone());
        }
    }

    /// A refusal is the leader's alone. The earliest joiner asks next, as if it had never joined.
    fn hand_over(self: &Arc<Self>, settlement: &Settlement, tail: &Tail) -> bool {
        let mut state = self.state.lock();
        let heir = state.members.iter().position(|member| !member.leads).filter(|_| state.stop.is_none());
        let Some(mut plan) = heir.and_then(|heir| state.members[heir].plan.take()) else {
            // Whoever comes now would be refused with it.
            state.stop.get_or_insert(Stop::Abandoned);
            return false;
        };
        let refused = state.members.pop_front_if(|member| member.leads);
        let Some(heir) = state.members.front_mut() else { return false };
        let waiting_since = heir.joined;
        heir.leads = true;
        heir.call.mark_shared(None);
        state.leader = heir.call.uid();
        for member in state.members.iter().skip(1) {
            member.call.mark_shared(Some((CacheUse::Joined, state.leader.clone())));
        }
        drop(state);
        if let Some(member) = refused {
            member.call.land(&self.gateway, settlement.clone(), tail.clone());
        }
        // It came before the refusal, so it is no retry of it.
        plan.arrival.attempt.fingerprint = None;
        Flight::launch(&self.gateway, Audience::Party(self.clone()), *plan, Some(waiting_since));
        true
    }
}

impl State {
    fn is_to_be_kept(&self) -> bool {
        self.listing.as_ref().is_some_and(|Listing { aliases, .. }| aliases.iter().any(|alias| alias.is_kept))
    }
}
