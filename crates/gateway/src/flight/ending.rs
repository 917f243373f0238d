//! From why a flight stopped and how far it had got, to its outcome and the last that its client gets.

use bytes::Bytes;
use weir_sched::Refusal;
use weir_types::{Outcome, Reason, Route};
use weir_wire::{Ending, ReplySummary, error_event};

use crate::call::{Settlement, Tail};
use crate::front::failure::{self, Failure, explain};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stop {
    /// The engine's body came to its end.
    Ended,
    Refused(Refusal),
    /// By a timeout, a lost engine or our own shutdown.
    Cut(Reason),
    /// The client has gone.
    Abandoned,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    Queued,
    /// In an engine that has not answered.
    Sent,
    /// `rest` is what the reader still held.
    Stream {
        summary: ReplySummary,
        rest: Bytes,
    },
    Body(ReplySummary),
    /// An answer that is not read, with what its status says went wrong.
    Opaque(Option<Reason>),
}

pub fn conclude(stop: Stop, progress: Progress, route: Route) -> (Settlement, Tail) {
    let was_sent = progress != Progress::Queued;
    let settled = |(outcome, reason), reply| Settlement { outcome, reason, was_sent, reply, account: None };
    let failed = |reason, begun| (failure::outcome(reason, begun), Some(reason));
    let cause = |left| match stop {
        Stop::Ended => Reason::EndedEarly,
        Stop::Refused(refusal) => refusal.reason,
        Stop::Cut(reason) => reason,
        Stop::Abandoned => left,
    };
    let body_tail = || if stop == Stop::Ended { Tail::Bytes(Bytes::new()) } else { Tail::Break };
    match progress {
        Progress::Queued | Progress::Sent => {
            let reason = cause(if was_sent { Reason::LeftBeforeFirstToken } else { Reason::LeftQueue });
            let answer = if let Stop::Refused(refusal) = stop {
                Failure::refusal(refusal)
            } else {
                Failure::of(reason)
            };
            (settled(failed(reason, false), None), Tail::Failure(answer))
        }
        // Once a stream has given its own ending, what stops it afterwards has cost the client nothing.
        Progress::Stream { summary, rest } if summary.ending != Ending::EndedEarly => {
            (settled(summary.outcome(), Some(summary)), Tail::Bytes(rest))
        }
        Progress::Stream { summary, rest } => {
            let begun = summary.token_events > 0;
            let reason = cause(if begun { Reason::LeftMidAnswer } else { Reason::LeftBeforeFirstToken });
            let tail = [rest, error_event(route, reason.as_str(), explain(reason))].concat();
            // A 200 has gone out, so it is too late to call a shutdown a refusal.
            let ending = failed(reason, begun || reason == Reason::ShuttingDown);
            (settled(ending, Some(summary)), Tail::Bytes(tail.into()))
        }
        Progress::Body(summary) => {
            let ending = if stop == Stop::Ended {
                summary.outcome()
            } else {
                failed(cause(Reason::LeftMidAnswer), true)
            };
            (settled(ending, Some(summary)), body_tail())
        }
        Progress::Opaque(fault) => {
            let reason = fault.or((stop != Stop::Ended).then(|| cause(Reason::LeftMidAnswer)));
            (
                settled(reason.map_or((Outcome::Complete, None), |reason| failed(reason, true)), None),
                body_tail(),
            )
        }
    }
}
