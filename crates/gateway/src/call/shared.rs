//! What a party or a cache does to a call, beyond what a flight does.

use std::sync::Arc;

use weir_types::{CacheUse, Moment, Name};

use super::Call;
use crate::flight::Party;

impl Call {
    pub fn uid(&self) -> Name {
        self.state.lock().record.as_ref().map(|record| record.uid.clone()).unwrap_or_default()
    }

    /// The party now owes it one [`Self::land`].
    pub fn enter(&self, now: Moment, party: Arc<Party>) {
        let mut state = self.state.lock();
        (state.party, state.settlement) = (Some(party), None);
        state.stopwatch.mark_prepared(now);
    }

    /// How it gets another request's answer, and that request's uid.
    pub fn mark_shared(&self, shared: Option<(CacheUse, Name)>) {
        if let Some(record) = &mut self.state.lock().record {
            (record.cache, record.joined_to) = shared.unzip();
        }
    }

    /// Whatever an engine has done for it is counted on another member's record.
    pub fn mark_work_saved(&self) {
        if let Some(record) = &mut self.state.lock().record {
            record.work_saved = record.backend.is_some();
        }
    }

    /// It needs no queue and no engine.
    pub fn mark_cached(&self, now: Moment, prompt_tokens: Option<u32>) {
        let mut state = self.state.lock();
        state.stopwatch.mark_prepared(now);
        state.stopwatch.mark_dispatched(now);
        if let Some(record) = &mut state.record {
            (record.work_saved, record.prompt_tokens) = (true, prompt_tokens);
        }
    }

    pub fn unread_bytes(&self) -> usize {
        self.state.lock().buffer.bytes()
    }
}
