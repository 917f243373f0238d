//! A whole answer in a cache.

use bytes::Bytes;
use http::header;
use weir_types::{CacheUse, Moment, Name};
use weir_wire::ReplySummary;

use crate::call::{Client, Settlement, Tail};
use crate::net::upstream::Head;

/// The head and the summary.
const OVERHEAD_BYTES: usize = 2048;

pub struct Kept {
    pub head: Head,
    pub is_stream: bool,
    pub pieces: Box<[Bytes]>,
    pub bytes: usize,
    pub summary: ReplySummary,
    /// Estimated, if the engine did not say.
    pub prompt_tokens: Option<u32>,
    /// A request's uid.
    pub made_for: Name,
    pub made_at: Moment,
}

impl Kept {
    pub fn size_bytes(&self) -> usize {
        self.bytes + OVERHEAD_BYTES
    }

    /// All at once, and past the queue.
    pub fn answer(&self, client: &Client, cache: CacheUse) {
        let (gateway, call) = (client.gateway(), client.call());
        let now = gateway.clock.now();
        let mut head = self.head.clone();
        // These were true of the engine's answer, and are not of this one.
        head.headers.remove(header::DATE);
        head.headers.remove("server-timing");
        head.headers.insert(header::AGE, (now - self.made_at).as_secs().into());

        call.mark_shared(Some((cache, self.made_for.clone())));
        call.mark_cached(now, self.prompt_tokens);
        call.begin_answer(head, self.is_stream);
        self.pieces.iter().for_each(|piece| _ = call.deliver(now, piece.clone(), false, false));
        call.deliver(now, Bytes::new(), self.summary.token_events > 0, true);
        let (outcome, reason) = self.summary.outcome();
        let settlement =
            Settlement { outcome, reason, was_sent: false, reply: Some(self.summary.clone()), account: None };
        call.land(gateway, settlement, Tail::Bytes(Bytes::new()));
    }
}
