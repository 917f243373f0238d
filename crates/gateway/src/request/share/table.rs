//! The answers that can be joined, and those that are cached.

use std::sync::Arc;

use bytes::Bytes;
use http::header;
use parking_lot::Mutex;
use weir_share::Table;
use weir_wire::ReplySummary;

use super::answer::{Answer, Shared};
use super::recording::Cached;
use super::semantic::SemanticCache;
use crate::headers::lists;

pub struct Answers {
    pub table: Mutex<Table<Arc<Answer>, Arc<Cached>>>,
    pub semantic: Option<SemanticCache>,
}

impl Answers {
    /// Forgets an answer that is being made and caches it in one step, so that no request can fall between the two.
    ///
    /// Call it before the `last` bytes are published. A client that has seen them and asks again then finds the cache,
    /// or an engine.
    pub(super) fn withdraw(&self, answer: &Answer, last: &Bytes, summary: Option<ReplySummary>) {
        let mut table = self.table.lock();
        let mut state = answer.state.lock();
        let is_to_be_kept = state.shared.as_ref().is_some_and(|shared| shared.is_to_be_kept());
        let summary = summary.filter(|summary| is_to_be_kept && summary.outcome().0.is_whole());
        let prompt_tokens = summary.as_ref().and_then(|summary| {
            summary.usage.prompt_tokens.or_else(|| Some(answer.peek(&state)?.prompt_tokens))
        });
        let Some(shared) = state.shared.as_deref_mut() else { return };
        let (Some(listing), recording) = (shared.listing.take(), shared.recording.take()) else { return };
        table.withdraw(&listing.aliases, |listed| std::ptr::eq(&**listed, answer));

        let Some((summary, mut recording)) = summary.zip(recording) else { return };
        recording.push(last);
        recording.flush();
        let directives = recording.head.headers.get_all(header::CACHE_CONTROL);
        if recording.bytes > answer.context.current.config.load().sharing.max_answer_bytes
            || lists(directives.iter().map(|value| value.as_bytes()), "no-store")
        {
            return;
        }
        let (author, made_at) = (shared.author.clone(), answer.now());
        let cached = Arc::new(Cached { recording, author, summary, prompt_tokens, made_at });
        table.keep(made_at, listing.digest, listing.aliases.into_iter(), &cached, cached.size_bytes());
        drop((state, table));
        if let (Some(semantic), Some(question)) = (&self.semantic, listing.question) {
            semantic.keep(question, cached);
        }
    }
}

impl Shared {
    pub fn is_to_be_kept(&self) -> bool {
        self.listing.as_ref().is_some_and(|listing| listing.aliases.iter().any(|alias| alias.is_kept))
    }
}
