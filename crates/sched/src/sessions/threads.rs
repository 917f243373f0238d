//! Finds the earlier request that a request continues. Only hashes are kept.
//!
//! A *thread* is a chain of prompts in which each starts with the one before it. Without an id it is the session. A
//! named session can have several, as for a title that is made on the side, or after its history has been compacted.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use slotmap::SlotMap;
use weir_types::{Generations, Moment, PrefixMark, PromptShape, Session, SessionId, SessionSource};

use super::Pause;
use crate::{Arrival, BackendId, Map};

const MOST_THREADS: usize = 100_000;
const LONGEST_IDLE_SECONDS: f64 = 7200.0;
/// An agent's loop pauses for less than this after an answer with no tool call.
const SHORTEST_TYPING_SECONDS: f64 = 5.0;
/// The marks that are kept of a prompt, counted from its end, so that an edit of its history is still found.
const MARKS_BACK: [usize; 6] = [0, 1, 4, 16, 64, 160];

slotmap::new_key_type! {
    pub(crate) struct ThreadId;
}

#[derive(Debug, Default)]
pub(crate) struct Threads {
    threads: SlotMap<ThreadId, Thread>,
    /// By a hash in a thread's latest prompt and its scope; `None` for one that several threads have.
    index: Map<u64, Option<ThreadId>>,
    /// With the time at which each was last found in use.
    by_age: VecDeque<(ThreadId, Moment)>,
    named_turns: Generations<SessionId, u32, MOST_THREADS>,
}

#[derive(Debug)]
pub(crate) struct Thread {
    pub session: Session,
    pub turn: u32,
    pub open_calls: u32,
    /// Where its last turn went.
    pub backend: Option<BackendId>,
    /// When its last turn ended, and how if that was answered whole.
    pub ended: (Moment, Option<Pause>),
    pub has_called_tool: bool,
    is_new: bool,
    /// A hash of its tenant, and of its session if that is named.
    scope: u64,
    length: u32,
    last_message_offset: u32,
    /// Other sessions may start as its first prompt does, so a match within that says little.
    first_length: u32,
    end: Option<u64>,
    /// The last first.
    marks: Box<[PrefixMark]>,
}

/// One request's part in its session.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Turn {
    pub thread: ThreadId,
    pub session: Session,
    pub number: u32,
    /// Whether no earlier prompt is known that it continues.
    pub is_first: bool,
    /// A first turn is taken for a session's only if it starts as one with a place does. Most requests have no second.
    pub is_in_session: bool,
    /// The share of its prompt that an engine has read for this thread before.
    pub repeated_share: f64,
    /// The pause before it, and its seconds.
    pub pause: Option<(Pause, f64)>,
}

impl Turn {
    pub fn was_typed(&self) -> bool {
        self.pause.is_some_and(|(pause, seconds)| !pause.calls_tool && seconds > SHORTEST_TYPING_SECONDS)
    }
}

impl Threads {
    /// `None` for a request that belongs to no session. The caller owes one [`Self::handle_end`].
    pub fn handle_arrival(&mut self, now: Moment, request: &Arrival, new_id: SessionId) -> Option<Turn> {
        let (prompt, named) = (&request.prompt, request.session);
        let is_conversation = request.route.generates() && request.prompts() == 1;
        if named.is_none() && (prompt.marks.is_empty() || !is_conversation) {
            return None;
        }
        let hasher = foldhash::quality::FixedState::default();
        let scope = hasher.hash_one((&request.tenant, named.map(|session| session.id)));
        let found = self.find(scope, prompt);
        let id = found.unwrap_or_else(|| {
            let session = Session { id: new_id, source: SessionSource::Prefix, parent: None };
            self.add(now, Thread::new(now, named.unwrap_or(session), scope, prompt.length))
        });
        let thread = &self.threads[id];
        let repeated = thread.marks.iter().find(|mark| prompt.has_mark(mark) && thread.backend.is_some());
        let repeated_share = repeated.map_or(0.0, |mark| prompt.tokens_up_to(mark, 1.0));
        let is_retry = found.is_some() && thread.is_same_prompt(prompt);
        let number = match named {
            Some(session) => self.count_named_turn(session.id, !is_retry),
            None => thread.turn.saturating_add(u32::from(!is_retry)),
        };
        self.set_prompt(id, prompt);
        let thread = &mut self.threads[id];
        (thread.turn, thread.open_calls) = (number, thread.open_calls + 1);
        thread.is_new &= found.is_none() || is_retry;
        let pause = thread.ended.1.take().map(|pause| (pause, now.seconds_since(thread.ended.0)));
        Some(Turn {
            thread: id,
            session: named.unwrap_or(thread.session),
            number,
            is_first: thread.is_new,
            is_in_session: !thread.is_new,
            repeated_share,
            pause,
        })
    }

    pub fn handle_end(&mut self, now: Moment, id: ThreadId, pause: Option<Pause>) {
        let thread = &mut self.threads[id];
        thread.open_calls -= 1;
        thread.ended = (now, pause);
        thread.has_called_tool |= pause.is_some_and(|pause| pause.calls_tool);
    }

    fn find(&self, scope: u64, prompt: &PromptShape) -> Option<ThreadId> {
        let owner = |hash: u64| {
            let id = (*self.index.get(&(hash ^ scope))?)?;
            Some((id, self.threads.get(id).filter(|thread| thread.scope == scope)?))
        };
        let by_end = prompt.message_ends.iter().rev().filter_map(|end| owner(*end));
        let by_mark = prompt.marks.iter().rev().filter_map(|mark| {
            owner(mark.hash).filter(|(_, thread)| {
                // Where they part within its last message, that must have grown. Otherwise both only share a start.
                let has_grown = prompt.length > thread.length && (thread.open_calls == 0 || !thread.is_new);
                // A branch that runs beside its thread needs room of its own.
                let is_branch =
                    thread.open_calls > 0 && thread.marks.get(1).is_some_and(|end| mark.offset < end.offset);
                !is_branch
                    && (mark.offset > thread.first_length
                        || mark.offset > thread.last_message_offset && has_grown)
                    || thread.is_same_prompt(prompt)
            })
        });
        // The same prompt again is a retry only if the first try has failed.
        let (id, thread) = by_end.chain(by_mark).next()?;
        let is_repeat = thread.is_same_prompt(prompt) && (thread.open_calls > 0 || thread.ended.1.is_some());
        (!(is_repeat && thread.is_new)).then_some(id)
    }

    fn set_prompt(&mut self, id: ThreadId, prompt: &PromptShape) {
        let thread = &mut self.threads[id];
        thread.keys().for_each(|key| forget_key(&mut self.index, key, id));
        let marks = MARKS_BACK.iter().filter_map(|back| prompt.marks.iter().rev().nth(*back)).copied();
        (thread.marks, thread.end) = (marks.collect(), prompt.message_ends.last().copied());
        (thread.length, thread.last_message_offset) = (prompt.length, prompt.last_message_offset);
        for key in thread.keys() {
            self.index.entry(key).and_modify(|owner| *owner = None).or_insert(Some(id));
        }
    }

    fn add(&mut self, now: Moment, thread: Thread) -> ThreadId {
        // Two for each that comes, so that the table also shrinks. One that is in use goes round again.
        for _ in 0..2 {
            let is_full = self.threads.len() >= MOST_THREADS;
            let is_due = |(_, at): &mut (_, Moment)| is_full || now.seconds_since(*at) > LONGEST_IDLE_SECONDS;
            let Some((id, at)) = self.by_age.pop_front_if(is_due) else { break };
            let old = &self.threads[id];
            if old.open_calls > 0 || !old.is_new && old.ended.0 > at {
                self.by_age.push_back((id, now));
            } else if let Some(old) = self.threads.remove(id) {
                old.keys().for_each(|key| forget_key(&mut self.index, key, id));
            }
        }
        let id = self.threads.insert(thread);
        self.by_age.push_back((id, now));
        id
    }

    fn count_named_turn(&mut self, id: SessionId, is_next: bool) -> u32 {
        let turn = self.named_turns.get_or_insert(id, 0);
        *turn = turn.saturating_add(is_next.into()).max(1);
        *turn
    }

    pub fn get(&self, id: ThreadId) -> Option<&Thread> {
        self.threads.get(id)
    }
}

/// Also one that was shared, or it would stay for good.
fn forget_key(index: &mut Map<u64, Option<ThreadId>>, key: u64, id: ThreadId) {
    if index.get(&key).is_some_and(|owner| owner.is_none_or(|owner| owner == id)) {
        index.remove(&key);
    }
}

impl Thread {
    fn new(now: Moment, session: Session, scope: u64, first_length: u32) -> Self {
        Self {
            session,
            turn: 0,
            open_calls: 0,
            backend: None,
            ended: (now, None),
            has_called_tool: false,
            is_new: true,
            scope,
            length: 0,
            last_message_offset: 0,
            first_length,
            end: None,
            marks: Box::default(),
        }
    }

    fn is_same_prompt(&self, prompt: &PromptShape) -> bool {
        (self.length, self.end.as_ref(), self.marks.first())
            == (prompt.length, prompt.message_ends.last(), prompt.marks.last())
    }

    fn keys(&self) -> impl Iterator<Item = u64> {
        // The very end of a prompt may be changed by the next turn.
        let own = self.marks.iter().skip(2).filter(|mark| mark.offset > self.first_length);
        let hashes = self.marks.iter().take(2).chain(own).map(|mark| mark.hash);
        hashes.chain(self.end).map(|hash| hash ^ self.scope)
    }
}

index_by!(Threads.threads[ThreadId] -> Thread);
