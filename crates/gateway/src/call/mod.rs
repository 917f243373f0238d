//! One client's request. Events come in on one side, the client reads on the other, and neither waits for the
//! other's end. Whichever ends last hands the call over to be recorded.
//!
//! No other lock is taken while a call's is held.

mod buffer;
mod client;
mod ending;
mod event;
mod keep_alive;
mod registry;

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use parking_lot::{Mutex, MutexGuard};
use tokio::task::AbortHandle;
use weir_meter::Stopwatch;
use weir_sched::Account;
use weir_types::{Moment, Reason, Record, Route};
use weir_wire::EngineError;

use self::buffer::Buffer;
pub use self::client::Client;
pub use self::ending::{Ending, Progress, Stop};
pub use self::event::{Data, Event};
pub use self::registry::{Calls, Key};
use crate::clock::{Clock, remember, wake};
use crate::export::traces::Span;
use crate::failure::Failure;
use crate::net::upstream::Head;

/// Where a call's events come from.
pub trait AnswerSource: Send + Sync {
    /// The call wants no more. It is still owed its `End`.
    fn leave(&self, call: &Call, stop: Stop);
    fn account(&self, call: &Call) -> Option<Account>;
    /// When it will be refused if it is still in the queue. Asking refuses it now if its turn cannot come by then.
    fn wait_ends_by(&self, call: &Call) -> Moment;
}

/// Where a call goes when both of its sides have ended.
pub trait Sink: Send + Sync {
    fn record(&self, key: Key, finished: Finished);
}

pub struct Finished {
    pub record: Record,
    pub span: Option<Box<Span>>,
    pub stopwatch: Stopwatch,
    pub ending: Box<Ending>,
    pub client_end: ClientEnd,
    /// As in [`ClientOptions`].
    pub software: Option<u64>,
}

pub struct Call {
    pub arrived: Moment,
    key: Key,
    clock: Clock,
    sink: Arc<dyn Sink>,
    state: Mutex<State>,
}

/// What the request says of how its client is to be treated.
#[derive(Default)]
pub struct ClientOptions {
    /// For a stream, unless it is only observed.
    pub keep_alive: Option<Bytes>,
    /// For an unstreamed request: a hash of its tenant, user agent, route and stated timeout, under which its patience is learned.
    pub software: Option<u64>,
    /// Its work goes on after its answer.
    pub is_background: bool,
    /// It is told the class that it got.
    pub is_class_lowered: bool,
    /// The value of `x-weir-degraded`.
    pub degraded: Option<HeaderValue>,
}

struct State {
    route: Route,
    /// `None` once it has been handed over.
    record: Option<Record>,
    /// If it is traced.
    span: Option<Box<Span>>,
    stopwatch: Stopwatch,
    is_received: bool,
    client: ClientOptions,
    /// Kept after the end, since the source is charged for what the buffer still holds.
    source: Option<Arc<dyn AnswerSource>>,
    timer: Option<AbortHandle>,
    form: Form,
    /// Until the client takes it.
    head: Option<Result<Head, Failure>>,
    buffer: Buffer,
    last_sent: Moment,
    is_mid_event: bool,
    ending: Option<Box<Ending>>,
    client_end: Option<ClientEnd>,
    client_waker: Option<Waker>,
    producer_waker: Option<Waker>,
}

/// What the head has told the client to expect.
#[derive(PartialEq)]
enum Form {
    Undecided,
    Stream,
    Body,
    /// A stream, but the engine has answered with an error status, and this.
    Rejected(Option<Box<EngineError>>),
    /// A stream, but the engine has answered in one piece, which goes as a single event.
    OneEvent,
}

#[derive(Debug, Clone, Copy)]
pub struct ClientEnd {
    pub at: Moment,
    /// It was given a head, and everything that had come after it.
    pub caught_up: bool,
    /// Why we cut it off, if we did.
    pub cut_for: Option<Reason>,
}

impl State {
    fn describe<T>(&mut self, fill: impl FnOnce(&mut Record) -> T) -> Option<T> {
        self.record.as_mut().map(fill)
    }
}

impl Call {
    pub fn open(
        calls: &Calls,
        sink: Arc<dyn Sink>,
        clock: Clock,
        record: Record,
        span: Option<Box<Span>>,
    ) -> Client {
        let arrived = clock.now();
        let state = Mutex::new(State {
            route: record.route,
            record: Some(record),
            span,
            stopwatch: Stopwatch::start(arrived),
            is_received: false,
            client: ClientOptions::default(),
            source: None,
            timer: None,
            form: Form::Undecided,
            head: None,
            buffer: Buffer::default(),
            last_sent: arrived,
            is_mid_event: false,
            ending: None,
            client_end: None,
            client_waker: None,
            producer_waker: None,
        });
        Client::new(calls.register(|key| Self { arrived, key, clock, sink, state }))
    }

    /// `None` once the record has been written.
    pub fn describe<T>(&self, fill: impl FnOnce(&mut Record) -> T) -> Option<T> {
        self.state.lock().describe(fill)
    }

    pub fn set_options(&self, change: impl FnOnce(&mut ClientOptions)) {
        change(&mut self.state.lock().client);
    }

    pub fn mark_received(&self) {
        let (mut state, now) = (self.state.lock(), self.clock.now());
        state.stopwatch.mark_received(now);
        (state.is_received, state.last_sent) = (true, now);
    }

    /// It has begun to wait for an engine.
    pub fn mark_prepared(&self, now: Moment) {
        self.state.lock().stopwatch.mark_prepared(now);
    }

    /// It needs no queue and no engine.
    pub fn mark_cached(&self, now: Moment) {
        self.state.lock().stopwatch.mark_dispatched(now);
    }

    /// The source then owes it one `End`. `false` for a call that has had one.
    pub fn attach(&self, now: Moment, source: Arc<dyn AnswerSource>) -> bool {
        let mut state = self.state.lock();
        let is_open = state.ending.is_none() && state.client_end.is_none();
        if is_open {
            state.stopwatch.mark_prepared(now);
            state.source = Some(source);
        }
        is_open
    }

    /// Its source has let it go, and it is to have another.
    pub fn detach(&self) {
        let mut state = self.state.lock();
        state.source = None;
        if state.client_end.is_some() {
            self.stop(Stop::Left, state);
        }
    }

    /// It is aborted at the call's end.
    pub fn set_timer(&self, timer: AbortHandle) {
        let mut state = self.state.lock();
        if state.ending.is_some() || state.record.is_none() {
            timer.abort()
        } else {
            state.timer = Some(timer)
        }
    }

    /// Whether it has not been sent to an engine, and can still be refused.
    pub fn is_waiting(&self) -> bool {
        let state = self.state.lock();
        state.ending.is_none() && state.record.as_ref().is_some_and(|record| record.backend.is_none())
    }

    /// Ready when the buffer is not full.
    pub fn poll_room(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        remember(&mut state.producer_waker, cx.waker());
        if state.buffer.is_full() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// We have not read from the engine from `since` until now, for lack of room.
    pub fn note_held(&self, since: Moment, now: Moment) {
        let mut state = self.state.lock();
        let held = state.client_end.map_or(now, |end| end.at) - since.max(self.arrived);
        state.stopwatch.add_held_by_client(held);
    }

    pub fn unread_bytes(&self) -> usize {
        self.state.lock().buffer.bytes()
    }

    /// How long the client has taken nothing of what is waiting for it.
    pub fn unread_for(&self, now: Moment) -> Duration {
        self.state.lock().buffer.unread_for(now)
    }

    /// Ends it for a reason of ours, which the client is told. Work that others share goes on for them.
    pub fn fail(&self, failure: Failure) {
        self.stop(Stop::Failed(failure), self.state.lock());
    }

    /// Ends the client's side without the client.
    pub fn cut_off(&self, reason: Reason) {
        self.end_client(Some(reason));
    }

    /// The record so far, of a call that has not ended. Its tokens are estimates.
    pub fn peek(&self) -> Option<Record> {
        let source = self.state.lock().source.clone();
        let account = source.and_then(|source| source.account(self));
        let state = self.state.lock();
        let mut record = state.record.clone()?;
        let account = account.or_else(|| state.ending.as_ref()?.account.clone());
        record.prompt_tokens = account.as_ref().map(|account| account.prompt_tokens);
        record.output_tokens = account.as_ref().map_or(0, |account| account.output_tokens);
        record.place_in_line = account.as_ref().and_then(|account| account.place_in_line);
        note_account(&mut record, &state.stopwatch, self.clock.now(), account);
        Some(record)
    }

    fn end_client(&self, cut_for: Option<Reason>) {
        let mut state = self.state.lock();
        if state.client_end.is_some() {
            return;
        }
        let has_head = state.record.as_ref().is_some_and(|record| record.status.is_some());
        let caught_up = has_head && state.buffer.is_empty();
        state.client_end = Some(ClientEnd { at: self.clock.now(), caught_up, cut_for });
        state.buffer.discard();
        if cut_for.is_some() {
            wake(&state.client_waker);
        }
        // The producer may be waiting for room in this buffer.
        wake(&state.producer_waker);
        self.stop(Stop::Left, state);
    }

    fn stop(&self, stop: Stop, mut state: MutexGuard<'_, State>) {
        if let Some(source) = state.source.clone().filter(|_| state.ending.is_none()) {
            drop(state);
            return source.leave(self, stop);
        }
        let now = self.clock.now();
        if state.ending.is_none() {
            let progress = if state.is_received { Progress::Queued } else { Progress::Receiving };
            state.end(now, Ending::new(stop, progress).into());
        }
        self.finish(now, state);
    }

    /// Does nothing until both sides have ended.
    fn finish(&self, now: Moment, mut state: MutexGuard<'_, State>) {
        let Some(mut client_end) = state.client_end.filter(|_| state.ending.is_some()) else { return };
        let Some((record, ending)) = state.record.take().zip(state.ending.take()) else { return };
        if state.client.is_background {
            client_end.at = now;
        }
        let (span, source, software) = (state.span.take(), state.source.take(), state.client.software);
        let finished =
            Finished { record, span, stopwatch: state.stopwatch.clone(), ending, client_end, software };
        drop((state, source));
        self.sink.record(self.key, finished);
    }
}

/// Puts the times and the scheduler's account in a record whose output tokens are set.
pub fn note_account(record: &mut Record, stopwatch: &Stopwatch, now: Moment, account: Option<Account>) {
    let split = account.as_ref().map_or(weir_meter::EngineSplit::NONE, |account| account.split);
    weir_meter::note_times(record, stopwatch, now, split);
    if let Some(account) = account {
        (record.pool, record.failovers) = (account.pool, record.failovers + account.failovers);
        record.retry |= account.is_retry;
        weir_meter::note_session(record, account.session);
        record.recomputed_tokens = account.recomputed_tokens.filter(|_| !record.work_saved);
        (record.held_by, record.blame) = (account.held_by, account.blame);
        weir_meter::note_slowing(record, account.slowing);
    }
}
