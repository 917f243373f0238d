//! Reads a request's body, within limits on its size, its pace, and all the bodies held at once.

use std::future::poll_fn;
use std::io::Read;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use tokio::sync::Semaphore;
use tokio::time::error::Elapsed;
use tokio::time::timeout;
use weir_config::{Config, Limits};
use weir_types::{Reason, Route};
use weir_wire::{Checkpoints, RequestFields, read_request_with};

use super::held::Held;
use crate::call::Call;
use crate::failure::Failure;

/// How long an unwanted body is read and thrown away.
const DISCARD_LIMIT: Duration = Duration::from_secs(30);
/// A declared length is only a claim, so no more than this is set aside for it.
const MAX_RESERVED: usize = 1 << 20;

/// A body counts against the budget only once it is plain, so few are inflated at a time.
static INFLATING: Semaphore = Semaphore::const_new(4);

/// A body that has not been read to its end. Dropping it reads the rest and throws that away, since most clients read
/// no answer until they have sent their whole body, and a close would reset them first.
pub struct Unread {
    body: Option<Incoming>,
    /// The client sends it only once it is asked to, by a first read.
    waits_to_be_asked: bool,
}

/// One body being read, under the limits that applied when it began.
struct Reading {
    limits: Limits,
    silence: Duration,
    held: Held,
}

impl Unread {
    pub fn new(headers: &HeaderMap, body: Incoming) -> Self {
        Self { body: Some(body), waits_to_be_asked: headers.contains_key(header::EXPECT) }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if let Some(mut body) =
            self.body.take().filter(|body| !body.is_end_stream() && !self.waits_to_be_asked)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime
                .spawn(timeout(DISCARD_LIMIT, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
    }
}

/// The whole body, decompressed, since engines take no content coding.
pub async fn read(
    body: Unread,
    headers: &HeaderMap,
    held: Held,
    config: &Config,
) -> Result<(Bytes, Held), Failure> {
    let mut reading = Reading { limits: config.limits, silence: config.timeouts.receive, held };
    Ok((reading.read(headers, body).await?, reading.held))
}

/// The few fields that admission and the record need.
pub fn parse(
    call: &Call,
    route: Route,
    body: &[u8],
    checkpoints: &Checkpoints,
) -> Result<RequestFields, Failure> {
    call.mark_received();
    let fields = read_request_with(route, body, Some(checkpoints))
        .map_err(|error| Failure::saying(Reason::MalformedBody, error.to_string()))?;
    call.describe(|record| {
        (record.model, record.user) = (fields.model.clone(), fields.user.clone());
        record.requested_model = fields.model.clone();
        (record.streamed, record.max_tokens) = (fields.streamed, fields.max_tokens);
    });
    Ok(fields)
}

impl Reading {
    async fn read(&mut self, headers: &HeaderMap, mut unread: Unread) -> Result<Bytes, Failure> {
        let Some(body) = &mut unread.body else { return Ok(Bytes::new()) };
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if declared > self.limits.max_body {
            return Err(self.too_large());
        }
        unread.waits_to_be_asked = false;
        let bytes = self.collect(body, declared).await?;
        unread.body = None;
        let Some(coding) = headers.get(header::CONTENT_ENCODING) else { return Ok(bytes) };
        let plain = Box::pin(self.decompress(coding.as_bytes().to_ascii_lowercase(), bytes)).await?;
        self.hold(plain.len())?;
        Ok(plain)
    }

    async fn collect(&mut self, body: &mut Incoming, declared: usize) -> Result<Bytes, Failure> {
        let mut joined = Vec::new();
        while !body.is_end_stream() {
            let piece = match next_frame(body, self.silence).await {
                Ok(None) => break,
                Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
                Ok(Some(Err(error))) => return Err(unreadable(&error)),
                Err(_) => return Err(Failure::of(Reason::ReceiveTimeout)),
            };
            self.hold(joined.len() + piece.len())?;
            if joined.is_empty() {
                if piece.len() == declared && declared > 0 {
                    return Ok(piece);
                }
                joined.reserve(declared.min(MAX_RESERVED));
            }
            joined.extend_from_slice(&piece);
        }
        Ok(joined.into())
    }

    /// Raises its part of the budget to `bytes`.
    fn hold(&mut self, bytes: usize) -> Result<(), Failure> {
        if bytes > self.limits.max_body {
            return Err(self.too_large());
        }
        self.held.grow(bytes, self.limits.max_held)
    }

    /// Measures before it inflates, so that a body which is too large takes no memory.
    async fn decompress(&self, coding: Vec<u8>, bytes: Bytes) -> Result<Bytes, Failure> {
        let decoder: fn(&[u8]) -> Box<dyn Read + '_> = match coding.trim_ascii() {
            b"identity" | b"" => return Ok(bytes),
            b"gzip" | b"x-gzip" => |bytes| Box::new(MultiGzDecoder::new(bytes)),
            b"deflate" => |bytes| Box::new(ZlibDecoder::new(bytes)),
            _ => {
                let failure = Failure::saying(Reason::BadHeader, "content-encoding must be gzip or deflate");
                return Err(Failure { status: StatusCode::UNSUPPORTED_MEDIA_TYPE, ..failure });
            }
        };
        let (most, too_large) = (self.limits.max_body as u64, self.too_large());
        let malformed =
            |_| Failure::saying(Reason::MalformedBody, "the body does not match its content-encoding");
        let turn = INFLATING.acquire().await;
        let inflate = move || {
            let _turn = turn;
            let mut measured = decoder(&bytes).take(most.saturating_add(1));
            let length = std::io::copy(&mut measured, &mut std::io::sink()).map_err(malformed)?;
            if length > most {
                return Err(too_large);
            }
            let mut plain = Vec::new();
            plain.try_reserve_exact(length as usize).map_err(|_| Failure::of(Reason::GatewayFull))?;
            decoder(&bytes).read_to_end(&mut plain).map_err(malformed)?;
            Ok(plain.into())
        };
        tokio::task::spawn_blocking(inflate).await.unwrap_or_else(|_| Err(Failure::of(Reason::ShuttingDown)))
    }

    fn too_large(&self) -> Failure {
        let message =
            format!("the request body is over limits.max_body, which is {} bytes", self.limits.max_body);
        Failure::saying(Reason::BodyTooLarge, message)
    }
}

/// Most bodies come with their head, and need no timer.
async fn next_frame(
    body: &mut Incoming,
    silence: Duration,
) -> Result<Option<hyper::Result<Frame<Bytes>>>, Elapsed> {
    match poll_fn(|cx| Poll::Ready(Pin::new(&mut *body).poll_frame(cx))).await {
        Poll::Ready(frame) => Ok(frame),
        Poll::Pending => Box::pin(timeout(silence, body.frame())).await,
    }
}

fn unreadable(error: &hyper::Error) -> Failure {
    use std::io::ErrorKind::{InvalidData, InvalidInput};
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    match cause.map(std::io::Error::kind) {
        Some(InvalidData | InvalidInput) => {
            Failure::saying(Reason::MalformedBody, "the body's chunks are malformed")
        }
        _ => Failure::of(Reason::LeftWhileSending),
    }
}
