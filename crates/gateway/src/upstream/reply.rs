//! A server's reply: its head, and then its body piece by piece.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::mem::{MaybeUninit, take};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use tokio::io::{AsyncRead, ReadBuf};

use super::framing::{Chunk, Framing};
use super::{Origin, SendError};
use crate::Socket;
use crate::headers::{is_hop_by_hop, lists};

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 100;

thread_local! {
    /// Every read lands here and is copied out at its own size, so a waiting stream holds no buffer.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; 64 << 10].into());
}

#[derive(Clone)]
pub struct Head {
    pub status: StatusCode,
    /// Without those that are about the connection.
    pub headers: HeaderMap,
}

impl Head {
    /// A cookie is meant for the client that the server saw.
    pub fn for_another_client(&self) -> Self {
        let mut head = self.clone();
        head.headers.remove(header::SET_COOKIE);
        head
    }

    pub fn is_event_stream(&self) -> bool {
        let kind = self.headers.get(header::CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..17));
        kind.is_some_and(|kind| kind.eq_ignore_ascii_case(b"text/event-stream"))
    }

    /// Whether the body is compressed, although we asked for it plain.
    pub fn is_encoded(&self) -> bool {
        self.headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity")
    }
}

pub struct Reply {
    /// The request went again, because a kept socket had closed.
    pub was_resent: bool,
    /// `None` once the body has ended.
    socket: Option<Socket>,
    framing: Framing,
    /// Body that came with the head.
    first: Bytes,
    /// Where the socket goes after a whole body, if it can be used again.
    pool: Option<Arc<Origin>>,
}

struct Parsed {
    head: Head,
    framing: Framing,
    keeps_alive: bool,
    length: usize,
}

impl Reply {
    pub(super) async fn begin(
        mut socket: Socket,
        method: &Method,
        pool: Option<Arc<Origin>>,
    ) -> Result<(Head, Self), SendError> {
        let mut seen = Vec::new();
        loop {
            let read = poll_fn(|cx| {
                poll_read(&mut socket, cx, |read| {
                    seen.extend_from_slice(read);
                    if read.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
                })
            });
            if let Err(error) = read.await {
                return Err(if seen.is_empty() {
                    SendError::Silent(error)
                } else {
                    SendError::Garbled(error)
                });
            }
            while let Some(mut parsed) = parse_head(&seen, method).map_err(SendError::Garbled)? {
                if parsed.head.status.is_informational() {
                    seen.drain(..parsed.length);
                    continue;
                }
                let body = parsed.framing.decode(&mut seen[parsed.length..]).map_err(SendError::Garbled)?;
                let first = Bytes::copy_from_slice(&seen[parsed.length..parsed.length + body]);
                let pool = pool.filter(|_| parsed.keeps_alive);
                let mut reply =
                    Self { was_resent: false, socket: Some(socket), framing: parsed.framing, first, pool };
                reply.release_if_ended();
                return Ok((parsed.head, reply));
            }
        }
    }

    pub async fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        poll_fn(|cx| self.poll_piece(cx)).await
    }

    pub async fn read_whole(mut self, max_bytes: usize) -> io::Result<Bytes> {
        let mut body = Vec::new();
        while let Some(piece) = self.next_piece().await? {
            if body.len() + piece.len() > max_bytes {
                return Err(io::Error::other(format!("the answer is over {} MiB", max_bytes >> 20)));
            }
            body.extend_from_slice(&piece);
        }
        Ok(body.into())
    }

    /// All the body that one read holds, and `None` at its end. A body that is cut short is an error.
    pub fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        let mut piece = take(&mut self.first);
        while piece.is_empty() {
            let Some(socket) = &mut self.socket else { return Poll::Ready(Ok(None)) };
            let framing = &mut self.framing;
            piece = ready!(poll_read(socket, cx, |read| {
                match (read.is_empty(), *framing) {
                    (true, Framing::UntilClose) => *framing = Framing::Overrun,
                    (true, _) => return Err(io::ErrorKind::UnexpectedEof.into()),
                    (false, _) => {}
                }
                let length = framing.decode(read)?;
                Ok(Bytes::copy_from_slice(&read[..length]))
            }))?;
            self.release_if_ended();
        }
        Poll::Ready(Ok(Some(piece)))
    }

    pub fn has_ended(&self) -> bool {
        self.socket.is_none() && self.first.is_empty()
    }

    fn release_if_ended(&mut self) {
        if self.framing.has_ended()
            && let (Some(socket), Some(pool), Framing::Ended) = (self.socket.take(), &self.pool, self.framing)
        {
            pool.keep_idle(socket);
        }
    }
}

/// Gives `take` one read, which is empty at the end of the stream.
fn poll_read<T>(
    socket: &mut Socket,
    cx: &mut Context<'_>,
    take: impl FnOnce(&mut [u8]) -> io::Result<T>,
) -> Poll<io::Result<T>> {
    SCRATCH.with_borrow_mut(|scratch| {
        let mut read = ReadBuf::new(scratch);
        ready!(Pin::new(socket).poll_read(cx, &mut read))?;
        Poll::Ready(take(read.filled_mut()))
    })
}

/// `None` while the head is not whole.
fn parse_head(bytes: &[u8], method: &Method) -> io::Result<Option<Parsed>> {
    let mut slots = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut []);
    let parser = httparse::ParserConfig::default();
    let length = match parser.parse_response_with_uninit_headers(&mut response, bytes, &mut slots) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) if bytes.len() <= MAX_HEAD_BYTES => return Ok(None),
        Ok(httparse::Status::Partial) => return Err(io::Error::other("its headers are over 64 KiB")),
        Err(error) => return Err(io::Error::other(error)),
    };
    let status = StatusCode::from_u16(response.code.unwrap_or(0)).map_err(io::Error::other)?;
    let named = |name: &'static str| {
        let matching = response.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        matching.map(|header| header.value)
    };
    let is_chunked = lists(named("transfer-encoding"), "chunked");
    let framing = if method == Method::HEAD || matches!(status.as_u16(), 100..200 | 204 | 304) {
        Framing::Ended
    } else if is_chunked {
        Framing::Chunked(Chunk::Start)
    } else if let Some(first) = named("content-length").next() {
        let agreed =
            str::from_utf8(first).ok().filter(|_| named("content-length").all(|other| other == first));
        let length = agreed.and_then(|length| length.parse().ok());
        Framing::of_length(length.ok_or_else(|| io::Error::other("bad content-length"))?)
    } else {
        Framing::UntilClose
    };

    // One copy of the head backs every value, and there is room for the headers that we add.
    let shared = Bytes::copy_from_slice(&bytes[..length]);
    let mut headers = HeaderMap::with_capacity(response.headers.len() + 5);
    for header in response.headers.iter() {
        let name = HeaderName::from_bytes(header.name.as_bytes()).map_err(io::Error::other)?;
        if is_hop_by_hop(name.as_str(), named("connection")) || (is_chunked && name == header::CONTENT_LENGTH)
        {
            continue;
        }
        let start = header.value.as_ptr().addr().saturating_sub(bytes.as_ptr().addr()).min(length);
        let value = shared.slice(start..(start + header.value.len()).min(length));
        headers.append(name, HeaderValue::from_maybe_shared(value).map_err(io::Error::other)?);
    }
    let keeps_alive = response.version == Some(1) && !lists(named("connection"), "close");
    Ok(Some(Parsed { head: Head { status, headers }, framing, keeps_alive, length }))
}
