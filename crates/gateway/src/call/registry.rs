//! The calls that have not ended, and the last ones that have.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use slotmap::SlotMap;
use weir_types::Record;

use super::Call;

/// Bridges the moment between a call's end and its row in the ledger.
const MAX_RECENT: usize = 1024;

slotmap::new_key_type! {
    pub struct Key;
}

#[derive(Default)]
pub struct Calls(Mutex<Known>);

#[derive(Default)]
struct Known {
    open: SlotMap<Key, Arc<Call>>,
    recent: VecDeque<Record>,
}

impl Calls {
    pub(super) fn register(&self, make: impl FnOnce(Key) -> Call) -> Arc<Call> {
        let open = &mut self.0.lock().open;
        let key = open.insert_with_key(|key| Arc::new(make(key)));
        open[key].clone()
    }

    pub fn retire(&self, key: Key, record: Record) {
        let mut known = self.0.lock();
        known.open.remove(key);
        if known.recent.len() == MAX_RECENT {
            known.recent.pop_front();
        }
        known.recent.push_back(record);
    }

    pub fn count(&self) -> usize {
        self.0.lock().open.len()
    }

    pub fn all(&self) -> Vec<Arc<Call>> {
        self.0.lock().open.values().cloned().collect()
    }

    /// The open calls that `wanted` picks, oldest first. It sees each record without its times and tokens.
    pub fn open(&self, limit: usize, wanted: impl Fn(&Record) -> bool) -> Vec<Record> {
        let arrival =
            |call: &Call| Some(call.state.lock().record.as_ref().filter(|record| wanted(record))?.arrived_at);
        let mut calls: Vec<_> =
            self.all().into_iter().filter_map(|call| Some((arrival(&call)?, call))).collect();
        calls.sort_unstable_by_key(|(arrived_at, _)| *arrived_at);
        calls.iter().filter_map(|(_, call)| call.peek()).take(limit).collect()
    }

    /// The open calls with this request id or uid.
    pub fn named(&self, id: &str) -> Vec<Arc<Call>> {
        let mut calls = self.all();
        calls.retain(|call| call.state.lock().record.as_ref().is_some_and(|it| it.id == id || it.uid == id));
        calls
    }

    /// The newest open or recent call with this request id, uid or trace id.
    pub fn find(&self, id: &str, wanted: impl Fn(&Record) -> bool) -> Option<Record> {
        let named = |record: &Record| {
            let is_traced = || record.trace_id.as_ref().is_some_and(|t| t.eq_ignore_ascii_case(id));
            (record.id == id || record.uid == id || is_traced()) && wanted(record)
        };
        let mut found = self.open(MAX_RECENT, named);
        found.extend(self.0.lock().recent.iter().filter(|record| named(record)).cloned());
        found.into_iter().max_by_key(|record| record.arrived_at)
    }
}
