//! Reads the engine's answer and publishes it. It never waits on a client, except for room in the buffers.
//!
//! The start of an answer is held back while it could still be thrown away or changed: a stream until its first token,
//! where a replica could take over, and an unstreamed answer until it is whole.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http::header::CONTENT_LENGTH;
use tokio::time::timeout;
use weir_types::{Api, Name, Reason};
use weir_wire::{refuses_rank, replace_id};

use super::queue::Ticket;
use super::reader::Reader;
use super::share::Permit;
use super::stored::StoredResponses;
use crate::backend::Backend;
use crate::call::{Data, Ending, Event, Progress, Stop};
use crate::failure::Failure;
use crate::net::upstream::{Head, Reply};

/// After a stream's last event, how long the end of its body may take. Waiting for it saves the socket.
const LINGER: Duration = Duration::from_secs(1);
const MAX_HELD_BYTES: usize = 4 << 20;
/// A batch can be cut up only when it is whole.
const MAX_BATCH_BYTES: usize = 64 << 20;

/// One attempt's answer.
pub struct Relay<'a> {
    permit: &'a Permit,
    stored: &'a StoredResponses,
    /// `None` in the queue.
    backend: Option<Arc<Backend>>,
    /// `None` until the engine's head has come.
    reader: Option<Reader>,
    held: Option<Box<(Head, Vec<u8>)>>,
    /// The client knows the answer's end without being told.
    has_declared_length: bool,
    /// Whether the response id has yet to be seen and acted on.
    awaits_id: bool,
    /// The engine's id, and the signed one.
    signed: Option<Box<(Name, Name)>>,
}

impl<'a> Relay<'a> {
    pub fn new(permit: &'a Permit, stored: &'a StoredResponses) -> Self {
        let (backend, reader, held, signed) = (None, None, None, None);
        let awaits_id = permit.is_shared() || is_stored(permit);
        Self { permit, stored, backend, reader, held, has_declared_length: false, awaits_id, signed }
    }

    pub fn mark_sent(&mut self, backend: &Arc<Backend>) {
        self.backend = Some(backend.clone());
    }

    /// Whether none of the answer has been published.
    pub fn is_held(&self) -> bool {
        self.backend.is_some() && (self.reader.is_none() || self.held.is_some())
    }

    pub fn begin(&mut self, head: Head, ticket: &Ticket) {
        let fields = &self.permit.meta.fields;
        let reader = self.reader.insert(Reader::new(&head, &self.permit.meta));
        let may_fail_over =
            || !fields.is_background && ticket.tell(|scheduler, now, id| scheduler.may_fail_over(now, id));
        let holds = match reader {
            Reader::Stream(_) => may_fail_over(),
            Reader::Error(..) => true,
            // These come bit by bit, and the first bit is the first token.
            _ if fields.streamed || fields.route.api() == Api::Speech => false,
            _ => self.awaits_id || self.permit.meta.previous.is_some() || may_fail_over(),
        };
        self.has_declared_length = !reader.is_stream() && head.headers.contains_key(CONTENT_LENGTH);
        if holds {
            self.held = Some(Box::new((head, Vec::new())));
        } else {
            self.permit.begin(head, reader.is_stream());
        }
    }

    pub async fn run(&mut self, reply: &mut Reply, ticket: &Ticket) -> Result<Stop, Failure> {
        loop {
            let Some(reader) = &mut self.reader else { return Ok(Stop::Ended) };
            let piece = if reader.is_done() || (self.held.is_some() && reader.has_failed()) {
                Box::pin(timeout(LINGER, reply.next_piece())).await.unwrap_or(Ok(None))
            } else {
                reply.next_piece().await
            };
            let piece = piece.map_err(|_| Failure::of(Reason::ConnectionLost))?;
            let has_ended = piece.is_none() || reply.has_ended();
            let data = reader.feed(piece.unwrap_or_default(), has_ended);
            if data.token_events > 0 {
                ticket.tell(|scheduler, now, id| scheduler.handle_output(now, id, data.token_events));
            }
            if (reader.has_failed() || matches!(reader, Reader::Error(..)))
                && let Some(rank) = self.backend.as_ref().filter(|backend| backend.rank.is_some())
                && refuses_rank(&data.bytes)
            {
                rank.view().is_refused = true;
            }
            let is_full = self.pass_on(data);
            if has_ended {
                return Ok(Stop::Ended);
            } else if is_full {
                ticket.tell(|scheduler, now, id| scheduler.handle_backpressure(now, id, true));
                self.permit.room().await;
                ticket.tell(|scheduler, now, id| scheduler.handle_backpressure(now, id, false));
            }
        }
    }

    pub async fn end(&mut self, stop: Stop) -> Ending {
        // The client has all that it needs, so its answer goes out before the books are done. Under load, the second
        // turn lets all the ready answers go out back to back, which wakes their readers a quarter as often.
        if stop == Stop::Ended && self.has_declared_length && self.held.is_none() {
            let_others_run().await;
            let_others_run().await;
        }
        let Some(reader) = &mut self.reader else {
            return Ending::new(stop, if self.backend.is_some() { Progress::Sent } else { Progress::Queued });
        };
        let (progress, rest) = reader.finish(&stop);
        if !rest.bytes.is_empty() {
            self.pass_on(rest);
        }
        // No client has seen any of it, so it can still be told with a status.
        if stop != Stop::Ended && self.held.is_some() && !has_own_ending(&progress) {
            (self.reader, self.held) = (None, None);
            return Ending::new(stop, Progress::Sent);
        }
        Ending::new(stop, progress)
    }

    /// Publishes what is held. Says whether every buffer is now full.
    pub fn release(&mut self, last: Data) -> bool {
        let (Some(held), Some(reader)) = (self.held.take(), &self.reader) else { return false };
        let ((mut head, bytes), is_stream) = (*held, reader.is_stream());
        if self.permit.is_batch() {
            self.permit.publish_parts(head, &bytes, reader.response_id());
            return false;
        }
        self.act_on_id();
        if self.signed.is_some() || self.permit.meta.previous.is_some() {
            head.headers.remove(CONTENT_LENGTH);
        }
        self.permit.begin(head, is_stream);
        self.pass_on(Data { bytes: bytes.into(), ..last })
    }

    /// Says whether every buffer is now full.
    fn pass_on(&mut self, mut data: Data) -> bool {
        if let Some((_, bytes)) = self.held.as_deref_mut() {
            bytes.extend_from_slice(&std::mem::take(&mut data.bytes));
            let limit = if self.permit.is_batch() { MAX_BATCH_BYTES } else { MAX_HELD_BYTES };
            return (data.token_events > 0 || bytes.len() > limit) && self.release(data);
        }
        self.act_on_id();
        for (engines, callers) in
            [&self.signed, &self.permit.meta.previous].into_iter().flatten().map(|ids| &**ids)
        {
            data.bytes = replace_id(data.bytes, engines, callers);
        }
        if data.is_last && self.permit.is_shared() {
            self.permit.withdraw(&data.bytes, self.reader.as_ref().and_then(Reader::final_summary));
        }
        self.permit.publish(Event::Data(data))
    }

    /// Before any client can learn the id.
    fn act_on_id(&mut self) {
        let Some(id) = self.reader.as_ref().filter(|_| self.awaits_id).and_then(Reader::response_id) else {
            return;
        };
        self.awaits_id = false;
        match self.backend.as_ref().filter(|_| is_stored(self.permit)) {
            Some(backend) => {
                let signed = self.stored.issue(&id, &backend.server, self.permit.meta.owner.as_ref());
                self.signed = signed.map(|signed| Box::new((id, signed)));
            }
            None => self.permit.name(id),
        }
    }
}

fn is_stored(permit: &Permit) -> bool {
    permit.meta.fields.route.api() == Api::Responses && permit.meta.fields.has_side_effect
}

fn has_own_ending(progress: &Progress) -> bool {
    match progress {
        Progress::Stream(summary) => summary.ending != weir_wire::ReplyEnd::EndedEarly,
        _ => false,
    }
}

/// Unlike tokio's `yield_now`, it does not wait for a poll of the sockets.
async fn let_others_run() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
