//! The one stream of events that a call gets, whether its answer is its own, joined, cached or part of a batch.

use bytes::Bytes;
use http::HeaderValue;
use weir_types::{Api, Moment, Name, Reason};
use weir_wire::{EngineError, error_event, error_event_with_code};

use super::buffer::Close;
use super::{Call, Ending, Form, State};
use crate::clock::wake;
use crate::failure::explain;
use crate::net::upstream::Head;

#[derive(Clone)]
pub enum Event {
    Dispatched {
        backend: Name,
        version: Option<Name>,
    },
    /// On a fresh socket, which the scheduler does not hear of.
    Resent,
    Requeued,
    Head {
        head: Head,
        is_stream: bool,
    },
    /// This call is to see another response id than the engine's.
    Renamed {
        old: Name,
        new: Name,
    },
    Data(Data),
    /// The client has all that it will get, though the work goes on.
    Closed,
    End(Box<Ending>),
}

#[derive(Clone, Default)]
pub struct Data {
    pub bytes: Bytes,
    /// How many of its events hold tokens.
    pub token_events: u32,
    /// The answer's end is in it.
    pub is_last: bool,
    /// It stops in the middle of a stream's event.
    pub is_mid_event: bool,
}

impl Call {
    /// Says whether the client's buffer is now full.
    pub fn apply(&self, now: Moment, event: Event) -> bool {
        let mut state = self.state.lock();
        match event {
            Event::Dispatched { backend, version } => {
                state.stopwatch.mark_dispatched(now);
                state.describe(|record| (record.backend, record.engine_version) = (Some(backend), version));
            }
            Event::Resent => {
                state.stopwatch.mark_dispatched(now);
                state.describe(|record| record.failovers += 1);
            }
            Event::Requeued => {
                state.stopwatch.mark_requeued();
                state.describe(|record| (record.backend, record.engine_version) = (None, None));
            }
            Event::Head { head, is_stream } => state.take_head(now, head, is_stream),
            Event::Renamed { old, new } => state.buffer.rename(old, new),
            Event::Data(data) => state.take_data(now, data),
            Event::Closed => {
                state.buffer.closed.get_or_insert(Close::Clean);
                wake(&state.client_waker);
            }
            Event::End(ending) => {
                state.end(now, ending);
                self.finish(now, state);
                return false;
            }
        }
        state.buffer.is_full()
    }
}

impl State {
    fn take_head(&mut self, now: Moment, head: Head, is_stream: bool) {
        let is_success = head.status.is_success();
        if is_success && self.client.degraded.is_some() {
            self.describe(|record| record.degraded = true);
        }
        if !is_stream && !self.client.is_background {
            self.stopwatch.mark_answered(now);
        }
        match self.form {
            Form::Undecided => self.begin(now, head, is_stream),
            // Our own head has gone ahead of it.
            _ if is_stream => {}
            _ if !is_success => self.form = Form::Rejected(None),
            _ => {
                self.form = Form::OneEvent;
                if self.route.api() != Api::Ollama {
                    self.send(now, Bytes::from_static(b"data: "));
                }
            }
        }
    }

    pub(super) fn begin(&mut self, now: Moment, mut head: Head, is_stream: bool) {
        if let Some(changes) = self.client.degraded.clone().filter(|_| head.status.is_success()) {
            head.headers.insert("x-weir-degraded", changes);
        }
        if is_stream || head.is_event_stream() {
            // Else nginx in front of us gathers the events.
            head.headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        }
        if is_stream || self.buffer.renames() {
            head.headers.remove(http::header::CONTENT_LENGTH);
        }
        self.form = if is_stream { Form::Stream } else { Form::Body };
        (self.head, self.last_sent) = (Some(Ok(head)), now);
        wake(&self.client_waker);
    }

    fn take_data(&mut self, now: Moment, Data { bytes, token_events, is_last, is_mid_event }: Data) {
        if token_events > 0 {
            self.stopwatch.mark_token(now);
        }
        if is_last && !self.client.is_background {
            self.stopwatch.mark_answered(now);
        }
        if let Form::Rejected(error) = &mut self.form {
            *error = error.take().or_else(|| EngineError::read(&bytes).map(Box::new));
        } else if self.form == Form::OneEvent && !bytes.is_empty() {
            // In JSON a line break is only layout.
            self.send(
                now,
                bytes.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }).collect(),
            );
        } else if !bytes.is_empty() {
            self.is_mid_event = is_mid_event;
            self.send(now, bytes);
        }
    }

    pub(super) fn send(&mut self, now: Moment, bytes: Bytes) {
        self.last_sent = now;
        self.buffer.put(now, bytes);
        wake(&self.client_waker);
    }

    /// Tells the client of a failure in the only way that is left.
    pub(super) fn end(&mut self, now: Moment, mut ending: Box<Ending>) {
        if self.ending.is_some() {
            return;
        }
        if ending.was_sent {
            self.stopwatch.mark_answered(now);
        }
        let mut close = Close::Clean;
        match (ending.failure.take(), &self.form) {
            (_, Form::Rejected(error)) => {
                let reason = ending.reason.unwrap_or(Reason::EngineError);
                let code = error.as_ref().and_then(|error| error.code.as_deref()).unwrap_or(reason.as_str());
                let message = error.as_ref().map_or(explain(reason), |error| &error.message);
                self.send(now, error_event_with_code(self.route, reason, code, message));
            }
            (None, Form::OneEvent) => {
                let end = if self.route.api() == Api::Ollama { "\n" } else { "\n\n" };
                self.send(now, end.into());
            }
            (None, _) => {}
            (Some(failure), Form::Undecided) => self.head = Some(Err(failure)),
            (Some(_), Form::Body | Form::OneEvent) => close = Close::Broken,
            (Some(_), _) if self.is_mid_event => close = Close::Broken,
            (Some(failure), _) => self.send(now, error_event(self.route, failure.reason, &failure.message)),
        }
        self.buffer.closed.get_or_insert(close);
        self.timer.take().inspect(|timer| timer.abort());
        (self.ending, self.producer_waker) = (Some(ending), None);
        wake(&self.client_waker);
    }
}
