//! The right to produce an answer. Its holder publishes the events, and owes every reader an end.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use parking_lot::Mutex;
use weir_sched::{Arrival, CallId};
use weir_types::{CacheUse, Moment, Name, Reason};
use weir_wire::ReplySummary;

use super::answer::{Answer, Context, Reader, Role};
use super::merged::Merged;
use super::table::Answers;
use crate::call::{Call, Ending, Event, Stop};
use crate::clock::remember;
use crate::net::upstream::Head;
use crate::request::limit::{Prepared, RequestMeta, Upload};

pub struct Permit {
    pub meta: RequestMeta,
    answer: Arc<Answer>,
    /// Until an answer has begun.
    upload: Mutex<Option<Arc<Upload>>>,
    kind: Kind,
    /// It has ended the answer, or passed it on.
    is_spent: bool,
}

/// A permit that has yet to join the queue.
pub struct NewPermit {
    permit: Permit,
    arrival: Arrival,
    /// For a request that has waited as a joiner.
    waiting_since: Option<Moment>,
}

pub(super) enum Kind {
    Alone,
    /// Others can find it here.
    Listed(Arc<Answers>),
    Merged(Box<Merged>),
}

impl NewPermit {
    pub(super) fn new(
        answer: Arc<Answer>,
        Prepared { arrival, upload, meta, .. }: Prepared,
        kind: Kind,
    ) -> Box<Self> {
        let permit =
            Permit { meta, answer, upload: Mutex::new(Some(Arc::new(upload))), kind, is_spent: false };
        Box::new(Self { permit, arrival, waiting_since: None })
    }

    /// For an answer that nobody else reads. `None` for a call that has ended.
    pub(super) fn alone(context: &Arc<Context>, call: Arc<Call>, prepared: Prepared) -> Option<Box<Self>> {
        let answer = Answer::new(context);
        let reader = Reader { call, joined: answer.now(), role: Role::Leader, prepared: None };
        let is_open = answer.add(&mut answer.state.lock(), reader);
        is_open.then(|| Self::new(answer, prepared, Kind::Alone))
    }

    /// `enter` gives the arrival to the scheduler.
    pub fn enter_queue<T>(
        self,
        enter: impl FnOnce(Arrival, Option<Moment>) -> (CallId, T),
    ) -> (Permit, CallId, T) {
        let (id, entered) = enter(self.arrival, self.waiting_since);
        let answer = &self.permit.answer;
        let mut state = answer.state.lock();
        state.scheduled = Some(id);
        if let Some(arrived) = state.readers.iter().skip(1).map(|reader| reader.call.arrived).max() {
            answer.context.dispatcher.tell(|scheduler, _| scheduler.handle_join(id, arrived));
        }
        drop(state);
        (self.permit, id, entered)
    }
}

impl Permit {
    /// Whether others may come to read its answer.
    pub fn is_shared(&self) -> bool {
        !matches!(self.kind, Kind::Alone)
    }

    pub fn is_batch(&self) -> bool {
        matches!(self.kind, Kind::Merged(_))
    }

    /// What to send now. A batch leaves out those who have gone.
    pub fn upload(&self) -> Option<Arc<Upload>> {
        let upload = self.upload.lock().clone()?;
        match &self.kind {
            Kind::Merged(merged) => Some(Arc::new(merged.upload(&self.answer, &upload))),
            _ => Some(upload),
        }
    }

    /// Whether the engine got all that the scheduler was told of.
    pub fn is_as_queued(&self) -> bool {
        !matches!(&self.kind, Kind::Merged(merged) if merged.has_lost_parts())
    }

    /// Says whether every reader's buffer is now full.
    pub fn publish(&self, event: Event) -> bool {
        self.answer.publish(event)
    }

    pub fn begin(&self, head: Head, is_stream: bool) {
        *self.upload.lock() = None;
        self.answer.begin(head, is_stream);
    }

    /// A batch's whole answer. If it cannot be cut up, nothing is published.
    pub fn publish_parts(&self, head: Head, body: &[u8], response_id: Option<Name>) {
        if let Kind::Merged(merged) = &self.kind {
            merged.publish(&self.answer, head, body, response_id);
        }
    }

    /// The engine's id for the answer, before any bytes that hold it.
    pub fn name(&self, response_id: Name) {
        let (state, now) = (&mut *self.answer.state.lock(), self.answer.now());
        let Some(shared) = &mut state.shared else { return };
        shared.author.response_id = Some(response_id);
        for reader in &state.readers {
            if let Role::Joiner(key) = reader.role {
                shared.author.rename_for(now, &reader.call, key);
            }
        }
    }

    /// As [`Answers::withdraw`].
    pub fn withdraw(&self, last: &Bytes, summary: Option<ReplySummary>) {
        if let Kind::Listed(answers) = &self.kind {
            answers.withdraw(&self.answer, last, summary);
        }
    }

    /// Waits until some reader's buffer is not full. The wait is the clients' doing, however it ends.
    pub async fn room(&self) {
        struct Waiting<'a>(&'a Answer, Moment);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                let now = self.0.now();
                self.0.state.lock().readers.iter().for_each(|reader| reader.call.note_held(self.1, now));
            }
        }
        let _waiting = Waiting(&self.answer, self.answer.now());
        poll_fn(|cx| {
            let has_room = self.answer.state.lock().readers.iter().any(|it| it.call.poll_room(cx).is_ready());
            if has_room { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Ends when nobody is left to answer. Background work that an engine has goes on without its caller.
    pub fn deserted(&self) -> impl Future<Output = Stop> {
        poll_fn(|cx| {
            let mut state = self.answer.state.lock();
            remember(&mut state.producer_waker, cx.waker());
            let goes_on = self.meta.fields.is_background && state.dispatched.is_some();
            state
                .stop
                .clone()
                .filter(|stop| !(goes_on && *stop == Stop::Left))
                .map_or(Poll::Pending, Poll::Ready)
        })
    }

    /// Gives the permits of those readers that this ending does not settle.
    #[expect(clippy::vec_box, reason = "each goes on in its box")]
    pub fn end(mut self, ending: Ending) -> Vec<Box<NewPermit>> {
        self.is_spent = true;
        let successors = match &self.kind {
            Kind::Alone => Vec::new(),
            Kind::Listed(answers) => Vec::from_iter(self.hand_over(answers, &ending)),
            Kind::Merged(merged) => {
                let parts = merged.split(&self.answer, &ending).into_iter();
                parts
                    .filter_map(|(call, prepared)| NewPermit::alone(&self.answer.context, call, *prepared))
                    .collect()
            }
        };
        if successors.is_empty() {
            self.end_readers(ending);
        }
        successors
    }

    fn end_readers(&self, ending: Ending) {
        self.withdraw(&Bytes::new(), None);
        let mut state = self.answer.state.lock();
        let mut readers = std::mem::take(&mut state.readers).into_iter();
        let first = readers.next();
        readers.for_each(|reader| self.answer.end_reader(&state, reader, ending.clone(), false));
        first
            .into_iter()
            .zip([ending])
            .for_each(|(reader, ending)| self.answer.end_reader(&state, reader, ending, true));
        state.producer_waker = None;
    }

    /// A refusal is the leader's alone. The earliest joiner asks next, as if it had never joined.
    fn hand_over(&self, answers: &Arc<Answers>, ending: &Ending) -> Option<Box<NewPermit>> {
        let mut guard = self.answer.state.lock();
        let state = &mut *guard;
        let is_refusal =
            !ending.was_sent && ending.reason != Some(Reason::ShuttingDown) && state.stop.is_none();
        // Whoever came now would get this ending, unless there is an heir.
        state.stop.get_or_insert(Stop::Left);
        let heir =
            state.readers.iter_mut().find(|reader| reader.prepared.is_some()).filter(|_| is_refusal)?;
        let (mut prepared, Role::Joiner(key)) =
            (heir.prepared.take()?, std::mem::replace(&mut heir.role, Role::Leader))
        else {
            return None;
        };
        let (heir, waiting_since) = (heir.call.clone(), heir.joined);
        if let Some(refused) = state.readers.pop_front_if(|reader| !Arc::ptr_eq(&reader.call, &heir)) {
            self.answer.end_reader(state, refused, ending.clone(), true);
        }
        let uid = heir.describe(|record| record.uid.clone()).unwrap_or_default();
        for (reader, place) in state.readers.iter().zip(0..) {
            let shared = (place > 0).then(|| (CacheUse::Joined, uid.clone()));
            reader.call.describe(|record| (record.cache, record.joined_to) = shared.unzip());
        }
        state
            .shared
            .iter_mut()
            .for_each(|shared| (shared.author.uid, shared.author.idempotency_key) = (uid.clone(), key));
        state.stop = None;
        drop(guard);
        // It came before the refusal, so it is no retry of it.
        prepared.arrival.attempt.fingerprint = None;
        let mut new_permit = NewPermit::new(self.answer.clone(), *prepared, Kind::Listed(answers.clone()));
        new_permit.waiting_since = Some(waiting_since);
        Some(new_permit)
    }
}

/// For a task that is dropped, or panics.
impl Drop for Permit {
    fn drop(&mut self) {
        if !self.is_spent {
            let progress = self.answer.state.lock().progress();
            self.end_readers(Ending::new(Reason::ShuttingDown.into(), progress));
        }
    }
}
