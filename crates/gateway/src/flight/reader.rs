//! Reads an answer in the way that its head calls for.

use bytes::Bytes;
use http::header;
use weir_types::{Name, Reason};
use weir_wire::{BodyReader, Relayed, ReplySummary, RequestFields, StreamReader};

use super::ending::Progress;
use crate::front::failure::reason_for;
use crate::net::upstream::Head;

pub struct Reader {
    kind: Kind,
    gave_response_id: bool,
}

enum Kind {
    Stream(StreamReader),
    /// `None` only while it is being finished.
    Body(Option<BodyReader>),
    WholeBody(ReplySummary),
    /// An error, or a compressed answer. It is relayed unread.
    Opaque(Option<Reason>),
}

impl Reader {
    pub fn new(head: &Head, request: &RequestFields, usage_added: bool) -> Self {
        let fault = reason_for(head.status);
        let is_unlabelled = !head.headers.contains_key(header::CONTENT_TYPE);
        let kind = if fault.is_some() || head.is_encoded() {
            Kind::Opaque(fault)
        } else if head.is_event_stream() || (request.streamed && is_unlabelled) {
            Kind::Stream(StreamReader::new(request, usage_added))
        } else {
            Kind::Body(Some(BodyReader::new(request)))
        };
        Self { kind, gave_response_id: false }
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.kind, Kind::Stream(_))
    }

    /// Whether a stream's last event has come.
    pub fn is_done(&self) -> bool {
        matches!(&self.kind, Kind::Stream(stream) if stream.is_done())
    }

    pub fn feed(&mut self, piece: Bytes) -> Relayed {
        match &mut self.kind {
            Kind::Stream(stream) => return stream.feed(piece),
            Kind::Body(body) => body.iter_mut().for_each(|body| body.feed(&piece)),
            Kind::WholeBody(_) | Kind::Opaque(_) => {}
        }
        Relayed { bytes: piece, token_events: 0 }
    }

    /// Reads a whole unstreamed answer now. Otherwise that waits until the client has been sent it.
    pub fn read_whole_body(&mut self) {
        if let Kind::Body(body) = &mut self.kind
            && let Some(body) = body.take()
        {
            self.kind = Kind::WholeBody(body.finish());
        }
    }

    /// Of an answer that was read, and has marked its own end.
    pub fn final_summary(&self) -> Option<ReplySummary> {
        match &self.kind {
            Kind::Stream(stream) => stream.is_done().then(|| stream.summary()),
            Kind::WholeBody(summary) => Some(summary.clone()),
            Kind::Body(_) | Kind::Opaque(_) => None,
        }
    }

    /// The id of a stored response, the first time that it is known.
    pub fn new_response_id(&mut self) -> Option<Name> {
        let id = match &self.kind {
            _ if self.gave_response_id => None,
            Kind::Stream(stream) => stream.summary().response_id,
            Kind::WholeBody(summary) => summary.response_id.clone(),
            Kind::Body(_) | Kind::Opaque(_) => None,
        };
        self.gave_response_id |= id.is_some();
        id
    }

    /// Also says whether bytes that were held back turned out to hold a token.
    pub fn finish(self) -> (Progress, bool) {
        let progress = match self.kind {
            Kind::Stream(mut stream) => {
                let rest = stream.finish();
                return (
                    Progress::Stream { summary: stream.summary(), rest: rest.bytes },
                    rest.token_events > 0,
                );
            }
            Kind::Body(body) => body.map_or(Progress::Opaque(None), |body| Progress::Body(body.finish())),
            Kind::WholeBody(summary) => Progress::Body(summary),
            Kind::Opaque(fault) => Progress::Opaque(fault),
        };
        (progress, false)
    }
}
