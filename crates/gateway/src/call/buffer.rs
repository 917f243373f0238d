//! The bytes that the engine has sent and the client has not taken.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use weir_types::Moment;

/// At this size the flight stops reading, and TCP holds the engine back.
const FULL_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Buffer {
    pieces: VecDeque<Bytes>,
    bytes: usize,
    /// When the client last took a piece, or else when the oldest one came.
    moved: Moment,
    /// The answer's last bytes have been put in.
    pub holds_end: bool,
    pub closed: Option<Close>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Close {
    Clean,
    /// The body must not look whole, so the connection or HTTP/2 stream is reset.
    Broken,
}

impl Buffer {
    pub fn put(&mut self, now: Moment, piece: Bytes) {
        if piece.is_empty() || self.closed.is_some() {
            return;
        }
        if self.pieces.is_empty() {
            self.moved = now;
        }
        self.bytes += piece.len();
        self.pieces.push_back(piece);
    }

    pub fn take(&mut self, now: impl FnOnce() -> Moment) -> Option<Bytes> {
        let piece = self.pieces.pop_front()?;
        self.bytes -= piece.len();
        if !self.pieces.is_empty() {
            self.moved = now();
        }
        Some(piece)
    }

    pub fn discard(&mut self) {
        *self = Self { holds_end: self.holds_end, closed: Some(Close::Broken), ..Self::default() };
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    pub fn unread_for(&self, now: Moment) -> Duration {
        if self.is_empty() { Duration::ZERO } else { now - self.moved }
    }
}
