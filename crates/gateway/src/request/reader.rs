//! Reads an answer in the way that its head calls for.

use bytes::Bytes;
use http::header;
use weir_types::{Api, Name, Reason};
use weir_wire::{BodyReader, Relayed, ReplySummary, StreamReader, blames_caller};

use super::limit::RequestMeta;
use crate::call::{Data, Progress, Stop};
use crate::failure::reason_for;
use crate::net::upstream::Head;

/// An error is judged by no more than this.
const MAX_ERROR_BYTES: usize = 64 << 10;

pub enum Reader {
    Stream(StreamReader),
    Body(BodyReader),
    WholeBody(ReplySummary),
    /// With what its status says, and its text so far.
    Error(Reason, Vec<u8>),
    Compressed,
}

impl Reader {
    pub fn new(head: &Head, RequestMeta { fields, usage_added, .. }: &RequestMeta) -> Self {
        let is_stream = match fields.route.api() {
            Api::Ollama => fields.streamed,
            _ if head.headers.contains_key(header::CONTENT_TYPE) => {
                // Some servers give their events as plain text.
                let is_text = || {
                    head.headers
                        .get(header::CONTENT_TYPE)
                        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"))
                };
                let is_mislabelled =
                    || fields.streamed && fields.route.api() != Api::Transcription && is_text();
                fields.route.generates() && (head.is_event_stream() || is_mislabelled())
            }
            _ => fields.streamed,
        };
        match reason_for(head.status) {
            Some(reason) => Self::Error(reason, Vec::new()),
            None if head.is_encoded() => Self::Compressed,
            None if is_stream => Self::Stream(StreamReader::new(fields, *usage_added)),
            None => Self::Body(BodyReader::new(fields)),
        }
    }

    pub fn is_stream(&self) -> bool {
        matches!(self, Self::Stream(_))
    }

    /// Whether a stream's last event has come.
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Stream(stream) if stream.is_done())
    }

    pub fn has_failed(&self) -> bool {
        matches!(self, Self::Stream(stream) if stream.has_failed())
    }

    /// Gives what goes on to the client.
    pub fn feed(&mut self, piece: Bytes, is_last: bool) -> Data {
        match self {
            Self::Stream(stream) => {
                let Relayed { bytes, token_events } = stream.feed(piece);
                let is_last = is_last || stream.is_done();
                return Data { bytes, token_events, is_last, is_mid_event: stream.is_mid_event() };
            }
            Self::Body(body) => body.feed(&piece),
            Self::Error(_, text) => text.extend(piece.iter().take(MAX_ERROR_BYTES - text.len())),
            Self::WholeBody(_) | Self::Compressed => {}
        }
        Data { bytes: piece, is_last, ..Data::default() }
    }

    pub fn response_id(&self) -> Option<Name> {
        match self {
            Self::Stream(stream) => stream.response_id().cloned(),
            Self::Body(body) => body.response_id(),
            Self::WholeBody(summary) => summary.response_id.clone(),
            Self::Error(..) | Self::Compressed => None,
        }
    }

    /// Of an answer that has marked its own end.
    pub fn final_summary(&self) -> Option<ReplySummary> {
        match self {
            Self::Stream(stream) => stream.is_done().then(|| stream.summary()),
            Self::WholeBody(summary) => Some(summary.clone()),
            _ => None,
        }
    }

    /// Nothing more will come. Also gives what a stream still held.
    pub fn finish(&mut self, stop: &Stop) -> (Progress, Data) {
        let progress = match std::mem::replace(self, Self::Compressed) {
            Self::Stream(mut stream) => {
                if *stop == Stop::Ended {
                    stream.end_body();
                }
                let rest = stream.finish();
                let progress = Progress::Stream(stream.summary());
                *self = Self::Stream(stream);
                return (
                    progress,
                    Data { bytes: rest.bytes, token_events: rest.token_events, ..Data::default() },
                );
            }
            Self::Body(body) => Progress::Body(body.finish()),
            Self::WholeBody(summary) => Progress::Body(summary),
            Self::Error(Reason::EngineError, text) if blames_caller(&text) => {
                Progress::Unread(Some(Reason::EngineRejected))
            }
            Self::Error(reason, _) => Progress::Unread(Some(reason)),
            Self::Compressed => Progress::Unread(None),
        };
        if let Progress::Body(summary) = &progress {
            *self = Self::WholeBody(summary.clone());
        }
        (progress, Data::default())
    }
}
