//! An HTTP reply as `curl -i` saves it.

use memchr::memchr;

use crate::http::{Chunk, Framing};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SavedReply {
    pub status: u16,
    /// Without chunk framing.
    pub body: Vec<u8>,
}

/// `None` if the bytes do not start with a status line. Of several replies, as after a redirect, the last.
pub fn read_saved_reply(mut bytes: &[u8]) -> Option<SavedReply> {
    let mut status = None;
    while bytes.starts_with(b"HTTP/") {
        status = Some(next_line(&mut bytes)?.split_whitespace().nth(1)?.parse().ok()?);
        while next_line(&mut bytes).is_some_and(|header| !header.is_empty()) {}
    }
    // The headers say "chunked" even where curl has removed the framing, so the body has to tell.
    Some(SavedReply { status: status?, body: unchunk(bytes).unwrap_or_else(|| bytes.to_vec()) })
}

fn unchunk(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut body = bytes.to_vec();
    let length = Framing::Chunked(Chunk::Start).decode(&mut body).ok()?;
    body.truncate(length);
    Some(body)
}

fn next_line<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let (line, rest) = bytes.split_at(memchr(b'\n', bytes)? + 1);
    *bytes = rest;
    Some(str::from_utf8(line).map_or("?", str::trim))
}
