//! Follows one request through the engine and sends its answer, or breaks it as a fault says.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Response, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::body::Frame;
use serde_json::Value;
use tokio::sync::mpsc;

use super::clocked::Work;
use super::faults::Break;
use super::reply::{Reply, error_body};

const FAILURE: &str = "The simulated engine failed on purpose.";
const GARBAGE: &[u8] = b"data: {\"id\": \xff\xfe<garbage\n\n";

pub(super) type Answer = Response<Either<Full<Bytes>, Events>>;

pub(super) struct Events(mpsc::Receiver<io::Result<Bytes>>);

impl hyper::body::Body for Events {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(context).map_ok(Frame::data)
    }
}

fn respond(status: u16, content_type: &'static str, body: Either<Full<Bytes>, Events>) -> Answer {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

pub(super) fn plain(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> Answer {
    respond(status, content_type, Either::Left(Full::new(body.into())))
}

pub(super) fn json(status: u16, body: &Value) -> Answer {
    plain(status, "application/json", body.to_string())
}

pub(super) fn error(status: u16, message: &str) -> Answer {
    json(status, &error_body(status, message))
}

pub(super) fn failure(status: u16) -> Answer {
    error(status, FAILURE)
}

/// An error makes the server close the connection.
fn cut() -> io::Error {
    io::ErrorKind::ConnectionAborted.into()
}

/// The token in whose place the answer breaks.
fn breaking_point(work: &Work, reply: &Reply) -> u32 {
    if work.fault.is_some() { reply.params.job.output_tokens / 2 + 1 } else { u32::MAX }
}

pub(super) async fn whole(mut work: Work, mut reply: Reply) -> io::Result<Answer> {
    let limit = breaking_point(&work, &reply);
    let progress =
        *work.progress.wait_for(|now| now.end.is_some() || now.tokens >= limit).await.map_err(|_| cut())?;
    match (work.fault, progress.end) {
        (Some(Break::ErrorEvent), _) => Ok(failure(500)),
        (Some(Break::Garbage), _) => Ok(plain(200, "application/json", GARBAGE)),
        (None, Some(truth)) => Ok(json(200, &reply.whole(&truth))),
        _ => Err(cut()),
    }
}

pub(super) fn stream(work: Work, reply: Reply) -> Answer {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            result = send_events(work, reply, &sender) => {
                if let Err(error) = result {
                    let _ = sender.send(Err(error)).await;
                }
            }
        }
    });
    respond(200, "text/event-stream; charset=utf-8", Either::Right(Events(receiver)))
}

async fn send_events(
    mut work: Work,
    mut reply: Reply,
    sender: &mpsc::Sender<io::Result<Bytes>>,
) -> io::Result<()> {
    let send = async |bytes: Bytes| {
        if bytes.is_empty() { Ok(()) } else { sender.send(Ok(bytes)).await.map_err(|_| cut()) }
    };
    let (limit, mut sent) = (breaking_point(&work, &reply), 0);
    reply.open();
    loop {
        send(reply.take_events().into()).await?;
        let progress = *work.progress.wait_for(|now| now.tokens > sent).await.map_err(|_| cut())?;
        for count in sent + 1..=progress.tokens.min(limit - 1) {
            reply.token(progress.end.as_ref().filter(|_| count == progress.tokens && work.fault.is_none()));
        }
        sent = progress.tokens;
        if progress.end.is_some() || sent >= limit {
            break;
        }
    }
    if work.fault == Some(Break::ErrorEvent) {
        reply.fail(FAILURE);
    }
    send(reply.take_events().into()).await?;
    match work.fault {
        Some(Break::Garbage) => send(GARBAGE.into()).await,
        Some(Break::Cut) => {
            // The server drops what it has not yet written when a body fails.
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            Err(cut())
        }
        _ => Ok(()),
    }
}
