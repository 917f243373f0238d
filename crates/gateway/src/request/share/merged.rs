//! Several embeddings requests as one: their inputs joined, and the answer cut up again.
//!
//! Whatever the merged request cannot settle for everyone, each of them settles alone.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use http::header::CONTENT_LENGTH;
use parking_lot::Mutex;
use weir_types::{Fault, Name, Reason};
use weir_wire::{Mergeable, split_embeddings};

use super::answer::{Answer, Begun, Role};
use super::recording::Author;
use crate::call::{Call, Data, Ending, Event};
use crate::net::upstream::Head;
use crate::request::limit::{Prepared, Upload};

/// Merged requests that were answered, the requests in them, and those that were sent and then split.
#[derive(Default)]
pub struct BatchCounts {
    pub answered: AtomicU64,
    pub requests: AtomicU64,
    pub split: AtomicU64,
}

pub(super) struct Merged {
    pub counts: Arc<BatchCounts>,
    /// How many the scheduler was told of.
    pub queued_parts: usize,
    /// The inputs and estimated tokens of each that the engine got.
    pub sent: Mutex<Vec<(usize, u32)>>,
}

impl Merged {
    /// Of those who are still there, so that the others' inputs never reach the engine.
    pub fn upload(&self, answer: &Answer, first: &Upload) -> Upload {
        let mut state = answer.state.lock();
        let mut parts = Vec::new();
        for reader in &mut state.readers {
            if let Role::Part(part) = &mut reader.role {
                part.index = parts.len();
                parts.push(&**part);
            }
        }
        *self.sent.lock() = parts.iter().map(|part| (part.inputs.count, part.prompt_tokens)).collect();
        let mut request = first.request.clone();
        request.set_body(Mergeable::merge(&parts.iter().map(|part| &part.inputs).collect::<Vec<_>>()));
        Upload { request, _held: None }
    }

    pub fn has_lost_parts(&self) -> bool {
        self.sent.lock().len() != self.queued_parts
    }

    pub fn publish(&self, answer: &Answer, head: Head, body: &[u8], response_id: Option<Name>) {
        let shares = split_embeddings(body, &self.sent.lock());
        let Some(shares) = shares.filter(|_| head.status.is_success()) else { return };
        self.counts.answered.fetch_add(1, Relaxed);
        self.counts.requests.fetch_add(shares.len() as u64, Relaxed);
        let (mut state, now) = (answer.state.lock(), answer.now());
        state.begun = Some(Begun {
            is_stream: false,
            fault: None,
            token_events: 0,
            is_mid_event: false,
            has_ended: true,
        });
        let author = Author { response_id, ..Author::default() };
        for reader in &mut state.readers {
            let Role::Part(part) = &mut reader.role else { continue };
            let Some(share) = shares.get(part.index) else { continue };
            (part.prompt_tokens, reader.prepared) = (share.prompt_tokens.unwrap_or(part.prompt_tokens), None);
            let mut head = head.for_another_client();
            head.headers.insert(CONTENT_LENGTH, share.body.len().into());
            author.rename_for(now, &reader.call, None);
            reader.call.apply(now, Event::Head { head, is_stream: false });
            reader.call.apply(
                now,
                Event::Data(Data { bytes: share.body.clone(), is_last: true, ..Data::default() }),
            );
        }
    }

    /// Takes the readers out if each is to try alone: the failure may be one input's, or of their sum.
    pub fn split(&self, answer: &Answer, ending: &Ending) -> Vec<(Arc<Call>, Box<Prepared>)> {
        let (mut state, now) = (answer.state.lock(), answer.now());
        let holds_for_all = ending
            .reason
            .is_some_and(|reason| reason.fault() == Fault::Gateway && reason != Reason::TenantRate);
        if state.begun.is_some() || state.stop.is_some() || holds_for_all {
            return Vec::new();
        }
        self.counts.split.fetch_add(ending.was_sent.into(), Relaxed);
        let failovers =
            ending.account.as_ref().map_or(0, |account| account.failovers) + u32::from(ending.was_sent);
        let readers = std::mem::take(&mut state.readers).into_iter();
        let parts: Vec<_> = readers.filter_map(|reader| Some((reader.call, reader.prepared?))).collect();
        for (call, _) in &parts {
            call.apply(now, Event::Requeued);
            call.describe(|record| record.failovers += failovers);
            call.detach();
        }
        parts
    }
}
