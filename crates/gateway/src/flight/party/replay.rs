//! An answer from its start, for late joiners and the cache.

use bytes::Bytes;

use crate::net::upstream::Head;

/// Small events are gathered into pieces of this size, so that they cost their bytes and little more.
const PIECE_BYTES: usize = 16 << 10;

pub struct Replay {
    pub head: Head,
    pieces: Vec<Bytes>,
    /// What comes after `pieces`.
    rest: Vec<u8>,
    pub bytes: usize,
}

impl Replay {
    pub fn new(head: Head) -> Self {
        Self { head, pieces: Vec::new(), rest: Vec::new(), bytes: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len();
        self.rest.extend_from_slice(bytes);
        if self.rest.len() >= PIECE_BYTES {
            self.pieces();
        }
    }

    /// All of it so far. Every reader shares the same memory.
    pub fn pieces(&mut self) -> &[Bytes] {
        if !self.rest.is_empty() {
            self.pieces.push(std::mem::take(&mut self.rest).into_boxed_slice().into());
        }
        &self.pieces
    }
}
