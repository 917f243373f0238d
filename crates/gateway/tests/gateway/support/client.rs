//! A client with one connection for each request, so that dropping a request hangs up.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::soon;

/// A request that is on its way.
pub struct Sent(JoinSet<Answer>);

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    body: Incoming,
    _connection: JoinSet<hyper::Result<()>>,
}

/// `target` is a method and a path. The pseudo-header `:h2` asks for HTTP/2, and its value,
/// if any, is how many bytes the gateway may send ahead of what is read.
pub fn send(address: SocketAddr, target: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Sent {
    let (method, path) = target.split_once(' ').unwrap();
    let http2 = headers.iter().find(|(name, _)| *name == ":h2");
    let (is_http2, window_bytes) = (http2.is_some(), http2.and_then(|(_, bytes)| bytes.parse::<u32>().ok()));
    let uri = if is_http2 { format!("http://{address}{path}") } else { path.into() };
    let mut request = Request::builder().method(method).uri(uri).header("content-type", "application/json");
    for (name, value) in headers.iter().filter(|(name, _)| *name != ":h2") {
        request = request.header(*name, *value);
    }
    let request = request.body(Full::new(body.into())).unwrap();
    let mut task = JoinSet::new();
    task.spawn(async move {
        let (io, mut driver) = (TokioIo::new(TcpStream::connect(address).await.unwrap()), JoinSet::new());
        let response = if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.initial_stream_window_size(window_bytes);
            let (mut sender, connection) = builder.handshake(io).await.unwrap();
            driver.spawn(connection);
            sender.send_request(request).await
        } else {
            let (mut sender, connection) = http1::handshake(io).await.unwrap();
            driver.spawn(connection);
            sender.send_request(request).await
        };
        let (head, body) = response.unwrap().into_parts();
        Answer { status: head.status.as_u16(), headers: head.headers, body, _connection: driver }
    });
    Sent(task)
}

impl Sent {
    pub async fn answer(mut self) -> Answer {
        soon(self.0.join_next()).await.unwrap().unwrap()
    }

    /// The status and the error's code.
    pub async fn error(self) -> (u16, String) {
        let answer = self.answer().await;
        (answer.status, answer.json().await["error"]["code"].as_str().unwrap().into())
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    /// `x-weir-cache`, with `-` for none.
    pub fn cache(&self) -> &str {
        self.headers.get("x-weir-cache").map_or("-", |value| value.to_str().unwrap())
    }

    /// Reads until `wanted` has come.
    pub async fn until(&mut self, wanted: &str) -> String {
        let mut text = String::new();
        while !text.contains(wanted) {
            let frame = soon(self.body.frame()).await.unwrap().unwrap();
            text.push_str(str::from_utf8(frame.data_ref().unwrap()).unwrap());
        }
        text
    }

    /// The rest of the body; `None` if it broke off.
    pub async fn rest(self) -> Option<String> {
        let bytes = soon(self.body.collect()).await.ok()?.to_bytes();
        Some(String::from_utf8(bytes.into()).unwrap())
    }

    pub async fn text(self) -> String {
        self.rest().await.unwrap()
    }

    pub async fn json(self) -> Value {
        serde_json::from_str(&self.text().await).unwrap()
    }
}
