//! From why the work stopped and how far it had got, to its outcome. Every call ends through this.

use weir_sched::Account;
use weir_types::{Outcome, Reason};
use weir_wire::ReplySummary;

use crate::failure::Failure;

#[derive(Debug, Clone, PartialEq)]
pub enum Stop {
    /// The engine's body came to its end.
    Ended,
    /// By a refusal, a timeout, a lost engine or an operator.
    Failed(Failure),
    /// The client has gone.
    Left,
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Failed(Failure::of(reason))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    Receiving,
    Queued,
    /// In an engine that has not answered.
    Sent,
    Stream(ReplySummary),
    Body(ReplySummary),
    /// An answer that is not read, with what its status says went wrong.
    Unread(Option<Reason>),
}

#[derive(Debug, Clone)]
pub struct Ending {
    pub outcome: Outcome,
    pub reason: Option<Reason>,
    /// Whether it ended in an engine and not before.
    pub was_sent: bool,
    /// Of an answer with a status of success.
    pub reply: Option<ReplySummary>,
    pub account: Option<Account>,
    /// What we must tell the client, because the engine has not.
    pub failure: Option<Failure>,
}

impl Ending {
    pub fn new(stop: Stop, progress: Progress) -> Self {
        let was_sent = !matches!(progress, Progress::Receiving | Progress::Queued);
        let ended = |(outcome, reason), reply| Self {
            outcome,
            reason,
            was_sent,
            reply,
            account: None,
            failure: None,
        };
        let is_ended = stop == Stop::Ended;
        let (left, has_begun, reply) = match progress {
            // Once a stream has given its own ending, what stops it afterwards has cost the client nothing.
            Progress::Stream(summary) if summary.ending != weir_wire::ReplyEnd::EndedEarly => {
                return ended(summary.outcome(), Some(summary));
            }
            Progress::Body(summary) if is_ended => return ended(summary.outcome(), Some(summary)),
            Progress::Unread(None) if is_ended => return ended((Outcome::Complete, None), None),
            Progress::Unread(Some(reason)) => {
                let failure = (!is_ended).then(|| Failure::of(reason));
                return Self { failure, ..ended((reason.outcome(false), Some(reason)), None) };
            }
            Progress::Receiving => (Reason::LeftWhileSending, false, None),
            Progress::Queued => (Reason::LeftQueue, false, None),
            Progress::Sent => (Reason::LeftBeforeFirstToken, false, None),
            Progress::Stream(summary) if summary.token_events == 0 => {
                (Reason::LeftBeforeFirstToken, false, Some(summary))
            }
            Progress::Stream(summary) | Progress::Body(summary) => {
                (Reason::LeftMidAnswer, true, Some(summary))
            }
            Progress::Unread(None) => (Reason::LeftMidAnswer, true, None),
        };
        let failure = match stop {
            Stop::Ended => Failure::of(Reason::EndedEarly),
            Stop::Failed(failure) => failure,
            Stop::Left => Failure::of(left),
        };
        let reason = failure.reason;
        // An engine has answered, so it is too late to call a shutdown a refusal.
        let has_begun = has_begun || (reply.is_some() && reason == Reason::ShuttingDown);
        Self { failure: Some(failure), ..ended((reason.outcome(has_begun), Some(reason)), reply) }
    }
}
