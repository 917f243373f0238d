//! An answer that is being made, and the calls that read it. Most have one.
//!
//! Each call keeps its own buffer, stopwatch and record. The engine's work is counted on the record of the earliest one
//! that stays to the end. Locks are taken in this order: the table, an answer, and then a call or the dispatcher.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use weir_sched::{Account, CallId};
use weir_share::{Alias, Eligibility, Key};
use weir_types::{CacheUse, Moment, Name, Reason, Usage};
use weir_wire::{Mergeable, ReplySummary};

use super::buffered::Buffered;
use super::recording::{Author, Recording};
use super::semantic::Asked;
use crate::call::{AnswerSource, Call, Data, Ending, Event, Progress, Stop};
use crate::clock::wake;
use crate::current::Current;
use crate::dispatcher::Dispatcher;
use crate::request::limit::Prepared;

/// Past this many callers, or idempotency keys, the next caller has an answer made for itself.
const MAX_READERS: usize = 10_000;
/// Without `timeouts.idle`. Work that hangs must not take every later caller with it.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// What every answer needs.
pub struct Context {
    pub current: Arc<Current>,
    pub dispatcher: Arc<Dispatcher>,
    pub buffered: Buffered,
}

pub struct Answer {
    pub(super) context: Arc<Context>,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// In the order of joining.
    pub readers: VecDeque<Reader>,
    pub scheduled: Option<CallId>,
    /// The backend and its version, and since when. `None` in the queue.
    pub dispatched: Option<(Name, Option<Name>, Moment)>,
    /// When it was dispatched, or the engine last sent anything.
    pub last_heard: Moment,
    pub begun: Option<Begun>,
    /// Set when the last reader gives up.
    pub stop: Option<Stop>,
    pub producer_waker: Option<Waker>,
    /// `None` for an answer that nobody can join.
    pub shared: Option<Box<Shared>>,
}

#[derive(Clone, Copy)]
pub(super) struct Begun {
    pub is_stream: bool,
    pub fault: Option<Reason>,
    pub token_events: u32,
    pub is_mid_event: bool,
    pub has_ended: bool,
}

pub(super) struct Shared {
    pub author: Author,
    /// `None` once the table has forgotten it.
    pub listing: Option<Listing>,
    /// The answer so far, while a joiner or the cache can use it.
    pub recording: Option<Recording>,
    /// Its part of `sharing.max_buffered`.
    pub charged_bytes: usize,
}

/// The names under which an answer is found, and kept.
pub struct Listing {
    pub digest: Key,
    pub aliases: Vec<Alias>,
    pub question: Option<Asked>,
}

pub(super) struct Reader {
    pub call: Arc<Call>,
    pub joined: Moment,
    pub role: Role,
    /// Its own request, in case it must have an answer made after all. Kept until one begins.
    pub prepared: Option<Box<Prepared>>,
}

pub(super) enum Role {
    /// The request is its own.
    Leader,
    /// With its idempotency key.
    Joiner(Option<Key>),
    Part(Box<Part>),
}

/// One request in a batch.
pub(super) struct Part {
    pub inputs: Mergeable,
    /// Estimated, and then its share of what the engine reported.
    pub prompt_tokens: u32,
    /// Its place in what was sent.
    pub index: usize,
}

impl Answer {
    pub(super) fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), state: Mutex::default() })
    }

    pub(super) fn now(&self) -> Moment {
        self.context.dispatcher.clock.now()
    }

    /// `false` for a call that has ended.
    pub(super) fn add(self: &Arc<Self>, state: &mut State, reader: Reader) -> bool {
        let is_open = reader.call.attach(reader.joined, self.clone());
        if is_open {
            state.readers.reserve_exact(usize::from(state.readers.is_empty()));
            state.readers.push_back(reader);
        }
        is_open
    }

    /// Takes the work, and brings the call up to where the others are. `false` if it is too late.
    pub(super) fn join(
        self: &Arc<Self>,
        call: &Arc<Call>,
        eligibility: &Eligibility,
        prepared: &mut Option<Box<Prepared>>,
    ) -> bool {
        let (state, now) = (&mut *self.state.lock(), self.now());
        let silence = self.context.current.config.load().timeouts.idle.unwrap_or(LONGEST_SILENCE);
        let is_stuck = state.dispatched.is_some() && now - state.last_heard > silence;
        let Some(shared) = state.shared.as_deref_mut().filter(|_| !is_stuck && state.stop.is_none()) else {
            return false;
        };
        let has_room = |listing: &&mut Listing| listing.aliases.len().max(state.readers.len()) < MAX_READERS;
        let is_open = state.begun.is_none() || shared.recording.is_some();
        let Some(listing) = shared.listing.as_mut().filter(|_| is_open).filter(has_room) else {
            return false;
        };
        for alias in eligibility.aliases() {
            match listing.aliases.iter_mut().find(|known| known.key == alias.key) {
                Some(known) => known.is_kept |= alias.is_kept,
                None => listing.aliases.push(alias),
            }
        }

        call.mark_prepared(now);
        call.describe(|record| {
            (record.cache, record.joined_to) = (Some(CacheUse::Joined), Some(shared.author.uid.clone()))
        });
        if let Some((backend, version, _)) = state.dispatched.clone() {
            call.apply(now, Event::Dispatched { backend, version });
        }
        shared.author.rename_for(now, call, eligibility.idempotency_key());
        if let Some((begun, recording)) = state.begun.zip(shared.recording.as_mut()) {
            recording.flush();
            let last = Data {
                token_events: begun.token_events,
                is_mid_event: begun.is_mid_event,
                ..Data::default()
            };
            recording.play(now, call, recording.head.clone(), last);
        }
        let prepared = prepared.take().filter(|_| state.begun.is_none());
        self.add(
            state,
            Reader {
                call: call.clone(),
                joined: now,
                role: Role::Joiner(eligibility.idempotency_key()),
                prepared,
            },
        );
        if let Some(id) = state.scheduled {
            self.context.dispatcher.tell(|scheduler, _| scheduler.handle_join(id, call.arrived));
        }
        true
    }

    /// Whether the call waits in the queue on another's behalf, where the scheduler does not know of its patience.
    pub(super) fn waits_for_another(&self, call: &Call) -> bool {
        let state = self.state.lock();
        state.dispatched.is_none()
            && state.reader(call).is_some_and(|reader| !matches!(reader.role, Role::Leader))
    }

    /// Gives a reader its end, with its own part of the account.
    pub(super) fn end_reader(&self, state: &State, reader: Reader, mut ending: Ending, bears_work: bool) {
        let now = self.now();
        ending.account = ending.account.map(|account| state.account_for(&reader, account, now));
        if let Role::Part(_) = reader.role {
            ending.reply = None;
        } else if !bears_work {
            reader.call.describe(|record| record.work_saved = record.backend.is_some());
        }
        // The scheduler has not heard of it, and its client may well try again.
        if let (Some(prepared), Some(failure)) = (&reader.prepared, &ending.failure) {
            let (attempt, hint) = (prepared.arrival.attempt, failure.hint.map(|hint| hint.retry_after));
            self.context.dispatcher.tell(|scheduler, now| scheduler.expect_repeat(now, attempt, hint));
        }
        reader.call.apply(now, Event::End(ending.into()));
    }

    pub(super) fn peek(&self, state: &State) -> Option<Account> {
        self.context.dispatcher.peek(state.scheduled?)
    }
}

impl AnswerSource for Answer {
    /// The last reader stays until the work has stopped, since its record must bear that work.
    fn leave(&self, call: &Call, stop: Stop) {
        let mut state = self.state.lock();
        let has_ended = state.begun.is_some_and(|begun| begun.has_ended);
        let Some(position) = state.readers.iter().position(|reader| std::ptr::eq(&*reader.call, call)) else {
            return;
        };
        if state.readers.len() == 1 && !(has_ended && stop == Stop::Left) {
            state.stop = state.stop.take().filter(|earlier| *earlier != Stop::Left).or(Some(stop));
            wake(&state.producer_waker);
        } else if !has_ended && let Some(reader) = state.readers.remove(position) {
            let ending = Ending { account: self.peek(&state), ..Ending::new(stop, state.progress()) };
            self.end_reader(&state, reader, ending, false);
            // It may have been the one that had no room.
            wake(&state.producer_waker);
        }
    }

    fn account(&self, call: &Call) -> Option<Account> {
        let state = self.state.lock();
        Some(state.account_for(state.reader(call)?, self.peek(&state)?, self.now()))
    }

    fn wait_ends_by(&self, call: &Call) -> Moment {
        let state = self.state.lock();
        let Some((reader, id)) =
            state.reader(call).zip(state.scheduled).filter(|_| state.dispatched.is_none())
        else {
            return Moment::NEVER;
        };
        match reader.prepared.as_ref().map(|prepared| prepared.arrival.patience) {
            Some(patience) => patience.map_or(Moment::NEVER, |patience| call.arrived + patience),
            None => self.context.dispatcher.tell(|scheduler, now| scheduler.review_wait(now, id)),
        }
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if let Some(shared) = &mut self.state.get_mut().shared {
            self.context.buffered.recharge(&mut shared.charged_bytes, 0);
        }
    }
}

impl State {
    fn reader(&self, call: &Call) -> Option<&Reader> {
        self.readers.iter().find(|reader| std::ptr::eq(&*reader.call, call))
    }

    /// Leaves out what happened before a joiner came, and what is the leader's alone.
    fn account_for(&self, reader: &Reader, mut account: Account, now: Moment) -> Account {
        match &reader.role {
            Role::Leader => return account,
            Role::Joiner(_) => (account.expected_wait, account.is_retry) = (None, false),
            // A batch is read whole, whoever leaves.
            Role::Part(part) => (account.prompt_tokens, account.unread_share) = (part.prompt_tokens, 0.0),
        }
        if self.dispatched.as_ref().is_some_and(|(.., at)| *at < reader.joined) {
            account.held_by = None;
            account.split.source = weir_types::Source::Estimated;
            let decode = account.split.decode.unwrap_or_default();
            account.split.prefill = account.split.prefill.min((now - reader.joined).saturating_sub(decode));
        }
        account
    }

    /// As far as it is known without the producer's reader.
    pub fn progress(&self) -> Progress {
        match self.begun {
            None if self.dispatched.is_none() => Progress::Queued,
            None => Progress::Sent,
            Some(Begun { is_stream: false, fault, .. }) => Progress::Unread(fault),
            Some(Begun { token_events, .. }) => Progress::Stream(ReplySummary {
                ending: weir_wire::ReplyEnd::EndedEarly,
                usage: Usage::default(),
                finish_reason: None,
                response_id: None,
                token_events,
                output_bytes: 0,
                output_limit: None,
                is_pending: false,
                calls_tool: false,
            }),
        }
    }
}
