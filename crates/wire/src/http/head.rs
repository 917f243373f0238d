//! The status line and headers of an HTTP/1 reply.

use std::mem::MaybeUninit;
use std::{io, iter};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};

use super::framing::{Chunk, Framing};
use super::values::{is_hop_by_hop, items, lists};

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;

#[derive(Debug, PartialEq)]
pub struct ReplyHead {
    pub status: StatusCode,
    /// Without those that are about the connection.
    pub headers: HeaderMap,
    pub framing: Framing,
    pub keeps_alive: bool,
    /// In bytes.
    pub length: usize,
}

/// `None` while the head is not whole.
pub fn read_head(bytes: &[u8], method: &Method) -> io::Result<Option<ReplyHead>> {
    let mut slots = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut []);
    let parser = httparse::ParserConfig::default();
    let allowed = &bytes[..bytes.len().min(MAX_HEAD_BYTES)];
    let length = match parser.parse_response_with_uninit_headers(&mut response, allowed, &mut slots) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) if bytes.len() <= MAX_HEAD_BYTES => return Ok(None),
        Ok(httparse::Status::Partial) => return Err(io::Error::other("its headers are over 64 KiB")),
        Err(error) => return Err(io::Error::other(error)),
    };
    let status = StatusCode::from_u16(response.code.unwrap_or(0)).map_err(io::Error::other)?;
    // One copy of the head backs every value, and there is room for the headers that we add.
    let shared = Bytes::copy_from_slice(&bytes[..length]);
    let mut headers = HeaderMap::with_capacity(response.headers.len() + 5);
    let (mut connection, mut is_chunked) = (Vec::new(), false);
    for header in response.headers.iter() {
        match HeaderName::from_bytes(header.name.as_bytes()).map_err(io::Error::other)? {
            header::CONNECTION => connection.push(header.value),
            header::TRANSFER_ENCODING => is_chunked |= says_chunked(header.value)?,
            name if is_hop_by_hop(name.as_str(), iter::empty()) => {}
            name => {
                let start = header.value.as_ptr().addr().saturating_sub(bytes.as_ptr().addr()).min(length);
                let value = shared.slice(start..(start + header.value.len()).min(length));
                headers.append(name, HeaderValue::from_maybe_shared(value).map_err(io::Error::other)?);
            }
        }
    }
    let framing = framing(method, status, is_chunked, &headers)?;
    if is_chunked {
        headers.remove(header::CONTENT_LENGTH);
    }
    for name in items(connection.iter().copied()).filter_map(|name| str::from_utf8(name).ok()) {
        headers.remove(name);
    }
    let keeps_alive = response.version == Some(1) && !lists(connection.into_iter(), "close");
    Ok(Some(ReplyHead { status, headers, framing, keeps_alive, length }))
}

/// The header ends here, so a client would get any other coding with nothing to say what it is.
fn says_chunked(codings: &[u8]) -> io::Result<bool> {
    items(iter::once(codings)).try_fold(false, |is_chunked, coding| match coding {
        _ if coding.eq_ignore_ascii_case(b"chunked") => Ok(true),
        _ if coding.eq_ignore_ascii_case(b"identity") => Ok(is_chunked),
        _ => Err(io::Error::other("it has a transfer coding other than chunked")),
    })
}

fn framing(
    method: &Method,
    status: StatusCode,
    is_chunked: bool,
    headers: &HeaderMap,
) -> io::Result<Framing> {
    let mut lengths = headers.get_all(header::CONTENT_LENGTH).into_iter();
    Ok(if method == Method::HEAD || matches!(status.as_u16(), 100..200 | 204 | 304) {
        Framing::Ended
    } else if is_chunked {
        Framing::Chunked(Chunk::Start)
    } else if let Some(first) = lengths.next() {
        let agreed = first.to_str().ok().filter(|_| lengths.all(|other| other == first));
        let length = agreed.filter(|length| !length.starts_with('+')).and_then(|length| length.parse().ok());
        Framing::of_length(length.ok_or_else(|| io::Error::other("bad content-length"))?)
    } else {
        Framing::UntilClose
    })
}
