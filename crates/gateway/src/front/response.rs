//! The body of every response on the gateway port.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use hyper::body::{Frame, SizeHint};
use serde_json::{Value, json};

use crate::call::Client;
use crate::net::upstream::{Head, Reply};

pub enum Body {
    /// Empty once it has been taken.
    Whole(Bytes),
    /// An admitted request's answer.
    Call(Client),
    Passthrough(Reply),
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let piece = match self.get_mut() {
            Self::Whole(bytes) => {
                Poll::Ready(Ok(Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty())))
            }
            Self::Call(client) => client.poll_piece(cx),
            Self::Passthrough(reply) => reply.poll_piece(cx),
        };
        piece.map(|piece| piece.map(|piece| piece.map(Frame::data)).transpose())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            _ => SizeHint::default(),
        }
    }
}

pub fn relayed(mut head: Head, is_stream: bool, body: Body) -> Response<Body> {
    if is_stream {
        // Else nginx in front of us gathers the events.
        head.headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        // A stream may lose its usage chunk, or gain an error event.
        head.headers.remove(header::CONTENT_LENGTH);
    }
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    response
}

pub fn json(status: StatusCode, body: Bytes) -> Response<Body> {
    let mut response = Response::new(Body::Whole(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub fn error(status: StatusCode, code: &str, message: &str) -> Response<Body> {
    json(status, error_body(status, code, message).to_string().into())
}

pub fn error_body(status: StatusCode, code: &str, message: &str) -> Value {
    let kind = match status.as_u16() {
        401 => "authentication_error",
        429 | 503 => "overloaded",
        408 | 504 => "timeout",
        400..500 => "invalid_request_error",
        _ => "server_error",
    };
    json!({"error": {"message": message, "type": kind, "code": code}})
}
