//! An answer from its start, to play again for a late joiner or from a cache.

use bytes::Bytes;
use http::header;
use weir_share::Key;
use weir_types::{CacheUse, Moment, Name};
use weir_wire::ReplySummary;

use crate::call::{Call, Data, Ending, Event, Progress, Stop};
use crate::net::upstream::Head;

/// Small events are gathered into pieces of this size, so that they cost their bytes and little more.
const PIECE_BYTES: usize = 16 << 10;
/// The head and the summary.
const OVERHEAD_BYTES: usize = 2048;

pub struct Recording {
    pub head: Head,
    is_stream: bool,
    pieces: Vec<Bytes>,
    /// What comes after `pieces`.
    rest: Vec<u8>,
    pub bytes: usize,
}

/// The request that an answer is made for.
#[derive(Clone, Default)]
pub struct Author {
    pub uid: Name,
    pub idempotency_key: Option<Key>,
    /// The engine's id for the answer, once that is known.
    pub response_id: Option<Name>,
}

/// A whole answer in a cache.
pub struct Cached {
    pub recording: Recording,
    pub author: Author,
    pub summary: ReplySummary,
    /// Estimated, if the engine did not say.
    pub prompt_tokens: Option<u32>,
    pub made_at: Moment,
}

impl Recording {
    pub fn new(head: Head, is_stream: bool) -> Self {
        Self { head, is_stream, pieces: Vec::new(), rest: Vec::new(), bytes: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len();
        self.rest.extend_from_slice(bytes);
        if self.rest.len() >= PIECE_BYTES {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if !self.rest.is_empty() {
            self.pieces.push(std::mem::take(&mut self.rest).into_boxed_slice().into());
        }
    }

    /// As far as it has been flushed. Every reader shares the same memory.
    pub fn play(&self, now: Moment, call: &Call, head: Head, last: Data) {
        call.apply(now, Event::Head { head, is_stream: self.is_stream });
        for piece in &self.pieces {
            call.apply(now, Event::Data(Data { bytes: piece.clone(), ..Data::default() }));
        }
        call.apply(now, Event::Data(last));
    }
}

impl Author {
    /// Another caller gets a response id of its own. A repeat of one idempotency key is the same caller, and gets the
    /// same id each time.
    pub fn rename_for(&self, now: Moment, call: &Call, idempotency_key: Option<Key>) {
        let is_another = idempotency_key.is_none() || idempotency_key != self.idempotency_key;
        let Some(old) = self.response_id.clone().filter(|_| is_another) else { return };
        let own = match idempotency_key {
            Some(key) => Name::new(&blake3::hash(&key).to_hex()[..24]),
            None => call.describe(|record| record.uid.clone()).unwrap_or_default(),
        };
        let kind = old.find(['-', '_']).map_or("", |at| &old[..=at]);
        call.apply(now, Event::Renamed { new: format!("{kind}{own}").into(), old });
    }
}

impl Cached {
    pub fn size_bytes(&self) -> usize {
        self.recording.bytes + OVERHEAD_BYTES
    }

    /// All at once, and past the queue.
    pub fn play(&self, now: Moment, call: &Call, idempotency_key: Option<Key>, cache: CacheUse) {
        let mut head = self.recording.head.clone();
        // These were true of the engine's answer, and are not of this one.
        head.headers.remove(header::DATE);
        head.headers.remove("server-timing");
        head.headers.insert(header::AGE, (now - self.made_at).as_secs().into());
        call.describe(|record| {
            (record.cache, record.joined_to) = (Some(cache), Some(self.author.uid.clone()));
            (record.work_saved, record.prompt_tokens) = (true, self.prompt_tokens);
        });
        call.mark_prepared(now);
        call.mark_cached(now);
        self.author.rename_for(now, call, idempotency_key);
        let last = Data { token_events: self.summary.token_events, is_last: true, ..Data::default() };
        self.recording.play(now, call, head, last);
        let ending =
            Ending { was_sent: false, ..Ending::new(Stop::Ended, Progress::Body(self.summary.clone())) };
        call.apply(now, Event::End(ending.into()));
    }
}
