//! Reads an engine's answer as it passes: tokens, usage, and how it really ended.

mod body;
mod engine_error;
mod facts;
mod ids;
mod outline;
mod own_events;
mod sse;
mod stream;
mod tally;
mod template;

use weir_types::{Name, Outcome, Reason, Usage};

pub use body::BodyReader;
pub use engine_error::{EngineError, blames_caller};
pub use ids::replace_id;
pub use own_events::{error_event, error_event_with_code, keep_alive, stream_type};
pub use stream::{Relayed, StreamReader};

/// How an answer ended by its own account, whatever its HTTP status was.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReplyEnd {
    Complete,
    /// A length limit ended it.
    Truncated,
    /// Its owner cancelled a response that ran in the background.
    Cancelled,
    /// The engine gave up, and said so in the finish reason.
    Aborted,
    /// The engine sent an error, or an event that is not JSON, which the client has seen.
    ErrorEvent,
    /// As `ErrorEvent`, for an error that blames the request.
    Rejected,
    /// It stops without an ending. SDKs take that for success, so a stream needs an error event of ours.
    EndedEarly,
}

/// What an answer held so far.
#[derive(Debug, Clone, PartialEq)]
pub struct ReplySummary {
    pub ending: ReplyEnd,
    pub usage: Usage,
    /// The engine's word, or `other` if it is not a short plain word. Of several choices, the worst.
    pub finish_reason: Option<Name>,
    /// The engine's id for the answer.
    pub response_id: Option<Name>,
    /// Stream events that held text, reasoning or part of a tool call. Each is at least one token.
    pub token_events: u32,
    /// The generated text as UTF-8, to estimate from where there is no usage.
    pub output_bytes: u64,
    /// The most output tokens that the request allowed, over all its choices.
    pub output_limit: Option<u32>,
    /// Whether the engine says that a response is still queued or in progress.
    pub is_pending: bool,
    /// Whether it asks its client to run a tool, so that a next turn is likely to follow soon.
    pub calls_tool: bool,
}

impl ReplySummary {
    /// The outcome of an answer that came with a status of success and was relayed to its end.
    pub fn outcome(&self) -> (Outcome, Option<Reason>) {
        let failure = if self.token_events > 0 { Outcome::StreamBroken } else { Outcome::UpstreamError };
        match self.ending {
            ReplyEnd::Complete => (Outcome::Complete, None),
            ReplyEnd::Truncated => (Outcome::Truncated, Some(Reason::LengthLimit)),
            ReplyEnd::Cancelled => (Outcome::ClientGone, Some(Reason::LeftMidAnswer)),
            ReplyEnd::Aborted => (failure, Some(Reason::EngineAborted)),
            ReplyEnd::ErrorEvent => (failure, Some(Reason::ErrorEvent)),
            ReplyEnd::Rejected => (Outcome::Invalid, Some(Reason::EngineRejected)),
            ReplyEnd::EndedEarly => (failure, Some(Reason::EndedEarly)),
        }
    }
}
