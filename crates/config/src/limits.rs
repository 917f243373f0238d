//! `[limits]`: what clients may take of the gateway's memory and sockets.

use serde::Deserialize;

use crate::error::Problems;
use crate::values::{Key, Placed, Size, bytes_or, or, unplace};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Bytes in one request's body, after decompression.
    pub max_body: usize,
    /// Bytes in all the request bodies that are held at once.
    pub max_held: usize,
    /// Client connections on the gateway port.
    pub max_connections: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_body: 32 << 20, max_held: 2 << 30, max_connections: 50_000 }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WrittenLimits {
    max_body: Key<Size>,
    max_held: Placed<Size>,
    max_connections: Key<u32>,
}

pub fn merge(written: WrittenLimits, problems: &mut Problems) -> Limits {
    let default = Limits::default();
    let (held_at, max_held) = unplace(written.max_held);
    let max_body = bytes_or(written.max_body, default.max_body);
    let max_held = bytes_or(max_held, default.max_held.max(max_body));
    if max_held < max_body {
        problems.add(held_at, "limits.max_held must be at least limits.max_body");
    }
    Limits { max_body, max_held, max_connections: or(written.max_connections, default.max_connections) }
}
