//! One key's calls in a lane, and which of them goes next.
//!
//! In order of arrival, a queue that is longer than the objective makes everyone late. So those that can still be on
//! time go first, and the late get what is spare and a guaranteed share. Workers in a closed loop are no overload:
//! a late one would only be overtaken for ever by the others' next requests. So they go in order of arrival.

use std::collections::BTreeMap;

use weir_types::Moment;

use crate::CallId;

/// Lower goes first, where the late wait behind the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub is_late: bool,
    pub at: Moment,
    /// For ties.
    pub serial: u64,
}

const FIRST_LATE: Rank = Rank { is_late: true, at: Moment::START, serial: 0 };

#[derive(Debug, Default)]
pub(crate) struct Line {
    /// With each call's tokens.
    calls: BTreeMap<Rank, (CallId, u32)>,
    pub tokens: u64,
    /// `None` while none is late.
    late: Option<Late>,
}

#[derive(Debug)]
struct Late {
    since: Moment,
    tokens: u64,
    /// What they are owed under their guaranteed share.
    credit_tokens: f64,
    keep_their_turn: bool,
}

impl Line {
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn insert(&mut self, now: Moment, rank: Rank, call: CallId, tokens: u32) {
        self.calls.insert(rank, (call, tokens));
        self.tokens += u64::from(tokens);
        if rank.is_late {
            let late = Late { since: now, tokens: 0, credit_tokens: 0.0, keep_their_turn: false };
            self.late.get_or_insert(late).tokens += u64::from(tokens);
        }
    }

    pub fn remove(&mut self, rank: Rank) -> Option<(CallId, u32)> {
        let (call, tokens) = self.calls.remove(&rank)?;
        self.tokens -= u64::from(tokens);
        if let Some(late) = self.late.as_mut().filter(|_| rank.is_late) {
            late.tokens -= u64::from(tokens);
            self.late.take_if(|_| self.calls.range(FIRST_LATE..).next().is_none());
        }
        Some((call, tokens))
    }

    /// With its tokens.
    pub fn next(&self) -> Option<(CallId, u32)> {
        let (first_rank, &first) = self.calls.first_key_value()?;
        let Some(late) = &self.late else { return Some(first) };
        let (rank, &(call, tokens)) = self.calls.range(FIRST_LATE..).next()?;
        let is_due =
            if late.keep_their_turn { rank.at <= first_rank.at } else { late.credit_tokens >= tokens.into() };
        Some(if is_due { (call, tokens) } else { first })
    }

    /// In order, each call's rank and tokens.
    pub fn iter(&self) -> impl Iterator<Item = (Rank, u32)> {
        self.calls.iter().map(|(rank, (_, tokens))| (*rank, *tokens))
    }

    pub fn last(&self) -> Option<CallId> {
        self.calls.last_key_value().map(|(_, &(call, _))| call)
    }

    /// Call it before the call is removed. The late are guaranteed `late_share` of the tokens.
    pub fn handle_dispatch(&mut self, rank: Rank, late_share: f64, is_closed_loop: bool) {
        let Some((late, &(_, tokens))) = self.late.as_mut().zip(self.calls.get(&rank)) else { return };
        late.keep_their_turn = is_closed_loop;
        let earned = if rank.is_late { -1.0 } else { late_share / (1.0 - late_share).max(0.01) };
        late.credit_tokens = (late.credit_tokens + earned * f64::from(tokens)).max(0.0);
    }

    /// The tokens of those that go before a newcomer, or no later than it.
    pub fn tokens_before(&self, is_late: bool) -> u64 {
        self.tokens - self.overtaken().filter(|_| !is_late).map_or(0, |late| late.tokens)
    }

    /// How long newcomers have been going before the late. Nothing better is known of how long they will go on.
    pub fn overload_seconds(&self, now: Moment) -> f64 {
        self.overtaken().map_or(0.0, |late| now.seconds_since(late.since))
    }

    pub fn count_before(&self, rank: Rank) -> usize {
        self.calls.range(..rank).count()
    }

    fn overtaken(&self) -> Option<&Late> {
        self.late.as_ref().filter(|late| !late.keep_their_turn)
    }
}
