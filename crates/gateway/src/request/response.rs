//! The body of every response on the gateway port.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use hyper::body::{Frame, SizeHint};
use weir_types::Reason;

use crate::call::Client;
use crate::failure::Failure;
use crate::net::upstream::{Head, Reply};

pub enum Body {
    /// Empty once it has been taken.
    Whole(Bytes),
    Call(Client),
    /// A lookup's answer, with any change to make to each piece.
    Lookup(Reply, Option<Box<dyn FnMut(Bytes) -> Bytes + Send>>),
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let piece = match self.get_mut() {
            Self::Whole(bytes) => Ok(Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty())),
            Self::Call(client) => ready!(client.poll_piece(cx)),
            Self::Lookup(reply, None) => ready!(reply.poll_piece(cx)),
            Self::Lookup(reply, Some(change)) => ready!(reply.poll_piece(cx)).map(|piece| piece.map(change)),
        };
        Poll::Ready(piece.map(|piece| piece.map(Frame::data)).transpose())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            _ => SizeHint::default(),
        }
    }
}

pub fn to_call(client: Client, head: Result<Head, Failure>) -> Response<Body> {
    match head {
        Ok(mut head) => {
            client.respond(head.status, &mut head.headers);
            if head.is_event_stream() {
                // The server keeps this map's room for as long as the stream lasts, and a copy has none to spare.
                head.headers = head.headers.clone();
            }
            head.into_response(Body::Call(client))
        }
        Err(failure) => {
            let mut response = failure.to_response().map(Body::Whole);
            if failure.reason != Reason::LeftWhileSending {
                client.respond(failure.status, response.headers_mut());
            }
            response
        }
    }
}
