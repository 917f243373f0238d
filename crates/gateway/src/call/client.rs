//! The client's side of a call. It lives in the handler and then in the response's body, and ends on drop.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};
use weir_meter::EngineSplit;
use weir_types::{Phases, Route};

use super::Call;
use super::buffer::Close;
use crate::clock::{remember, wake};
use crate::failure::Failure;
use crate::headers::{ANTHROPIC_REQUEST_ID, QUEUE_MS, REQUEST_ID, SERVER_TIMING};
use crate::net::upstream::Head;

/// The usual value, which needs no memory of its own.
const NO_WAIT: HeaderValue = HeaderValue::from_static("0");

pub struct Client {
    call: Arc<Call>,
    /// Whether the server has had a turn to send what came before a break.
    flushed: bool,
}

impl Client {
    pub(super) fn new(call: Arc<Call>) -> Self {
        Self { call, flushed: false }
    }

    pub fn call(&self) -> &Arc<Call> {
        &self.call
    }

    /// The head of the answer, or our own answer in its place.
    pub async fn head(&self) -> Result<Head, Failure> {
        poll_fn(|cx| {
            let mut state = self.call.state.lock();
            if let Some(reason) = state.client_end.and_then(|end| end.cut_for) {
                return Poll::Ready(Err(Failure::of(reason)));
            }
            remember(&mut state.client_waker, cx.waker());
            state.head.take().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Notes the status that is about to be sent, and adds our headers.
    pub fn respond(&self, status: StatusCode, headers: &mut HeaderMap) {
        let mut state = self.call.state.lock();
        let phases = state.stopwatch.read(self.call.clock.now(), EngineSplit::NONE, 0).phases;
        let is_class_lowered = state.client.is_class_lowered;
        let Some(record) = &mut state.record else { return };
        record.status = Some(status.as_u16());
        if let Ok(id) = HeaderValue::from_bytes(record.id.as_bytes()) {
            if record.route == Route::Messages {
                headers.insert(ANTHROPIC_REQUEST_ID, id.clone());
            }
            headers.insert(REQUEST_ID, id);
        }
        if let Some(cache) = record.cache {
            headers.insert("x-weir-cache", HeaderValue::from_static(cache.as_str()));
        }
        if is_class_lowered && let Ok(class) = HeaderValue::from_bytes(record.class.as_bytes()) {
            headers.insert("x-weir-class", class);
        }
        drop(state);
        let queue_ms = phases.queue_ms.round() as u64;
        headers.insert(QUEUE_MS, if queue_ms == 0 { NO_WAIT } else { queue_ms.into() });
        if let Ok(timing) = HeaderValue::from_maybe_shared(server_timing(&phases)) {
            headers.append(SERVER_TIMING, timing);
        }
    }

    pub fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        let mut state = self.call.state.lock();
        let was_full = state.buffer.is_full();
        if let Some(piece) = state.buffer.take(|| self.call.clock.now()) {
            if was_full && !state.buffer.is_full() {
                wake(&state.producer_waker);
            }
            return Poll::Ready(Ok(Some(piece)));
        }
        match state.buffer.closed {
            Some(Close::Clean) => return Poll::Ready(Ok(None)),
            Some(Close::Broken) if self.flushed => {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            Some(Close::Broken) => {
                self.flushed = true;
                cx.waker().wake_by_ref();
            }
            None => remember(&mut state.client_waker, cx.waker()),
        }
        Poll::Pending
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.call.end_client(None);
    }
}

/// The phases up to the response's head. Printing integers is several times cheaper than printing floats.
fn server_timing(phases: &Phases) -> Bytes {
    let gateway_ms = phases.receive_ms + phases.prepare_ms;
    let engine_ms = phases.total_ms() - gateway_ms - phases.queue_ms;
    let mut timing = Vec::with_capacity(64);
    for (name, ms) in
        [("gateway;dur=", gateway_ms), (", queue;dur=", phases.queue_ms), (", engine;dur=", engine_ms)]
    {
        let tenths = (ms * 10.0).round() as u64;
        timing.extend_from_slice(name.as_bytes());
        timing.extend_from_slice(itoa::Buffer::new().format(tenths / 10).as_bytes());
        timing.extend_from_slice(&[b'.', b'0' + (tenths % 10) as u8]);
    }
    timing.into()
}
