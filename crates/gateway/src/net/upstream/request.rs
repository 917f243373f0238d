//! A request as it goes to an engine.

use bytes::Bytes;
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method};

use super::Origin;
use crate::headers::{RANK, is_credential, is_hop_by_hop};

const SMALL_BODY_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Outbound {
    pub method: Method,
    /// Path and query.
    pub target: Option<PathAndQuery>,
    /// The client's own.
    pub headers: HeaderMap,
    /// Slices to send in order, so that an edit copies nothing.
    pub body: [Bytes; 3],
    /// False where the caller's credential is one of our tenant keys.
    forwards_credential: bool,
    /// Not among `headers`, where a caller's `connection` could name it and so drop it.
    rank: Option<u32>,
}

impl Outbound {
    pub fn new(request: Parts, body: Bytes, forwards_credential: bool) -> Self {
        let (target, body) = (request.uri.into_parts().path_and_query, [body, Bytes::new(), Bytes::new()]);
        Self {
            method: request.method,
            target,
            headers: request.headers,
            body,
            forwards_credential,
            rank: None,
        }
    }

    pub fn set_body(&mut self, body: Bytes) {
        self.body = [body, Bytes::new(), Bytes::new()];
    }

    /// A small request lies in its connection's read buffer. While it does, the connection takes a second one.
    pub fn leave_read_buffer(&mut self) {
        if self.body.iter().map(Bytes::len).sum::<usize>() > SMALL_BODY_BYTES {
            return;
        }
        self.body.iter_mut().for_each(|part| *part = Bytes::copy_from_slice(part));
        self.target = self.target.as_ref().and_then(|target| target.as_str().parse().ok());
        for value in self.headers.values_mut() {
            HeaderValue::from_bytes(value.as_bytes()).into_iter().for_each(|copy| *value = copy);
        }
    }

    /// Another request on the same caller's behalf, with its credential and no body.
    pub fn on_behalf(&self, method: Method, path: &str) -> Self {
        let kept = self.headers.iter().filter(|(name, _)| is_credential(name.as_str()));
        let headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        Self { method, headers, forwards_credential: self.forwards_credential, ..Self::get(path) }
    }

    /// The same request for a data-parallel rank of our choice, or else of the server's, but never of the caller's.
    pub fn for_rank(&self, rank: Option<u32>) -> Self {
        let mut request = Self { rank, ..self.clone() };
        request.headers.remove(RANK);
        request
    }

    /// Whether an engine would get a credential of the caller's.
    pub fn has_credential(&self) -> bool {
        self.forwards_credential && self.headers.keys().any(|name| is_credential(name.as_str()))
    }

    pub fn path(&self) -> &str {
        self.target.as_ref().map_or("", PathAndQuery::path)
    }

    /// Keeps the query.
    pub fn set_path(&mut self, path: &str) {
        let query = self.target.as_ref().and_then(PathAndQuery::query).map(|query| format!("?{query}"));
        self.target = format!("{path}{}", query.unwrap_or_default()).parse().ok();
    }

    /// A request of our own.
    pub fn post_json(path: &str, body: Bytes) -> Self {
        let headers = [(http::header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
        let (headers, body) = (headers.into_iter().collect(), [body, Bytes::new(), Bytes::new()]);
        Self { method: Method::POST, headers, body, ..Self::get(path) }
    }

    pub(super) fn get(path: &str) -> Self {
        Self {
            method: Method::GET,
            target: path.parse().ok().filter(|_| !path.is_empty()),
            headers: HeaderMap::new(),
            body: Default::default(),
            forwards_credential: false,
            rank: None,
        }
    }
}

impl Origin {
    pub(super) fn head_for(&self, request: &Outbound) -> Vec<u8> {
        let mut head = Vec::with_capacity(512);
        let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| head.extend_from_slice(part));
        let authority = self.uri.authority().map_or("", |authority| authority.as_str());
        let no_target = if self.base_path.is_empty() { "/" } else { "" };
        let target = request.target.as_ref().map_or(no_target, PathAndQuery::as_str);
        put(&[request.method.as_str().as_bytes(), b" ", self.base_path.as_bytes(), target.as_bytes()]);
        put(&[b" HTTP/1.1\r\nhost: ", authority.as_bytes(), b"\r\naccept-encoding: identity\r\n"]);
        if let Some(key) = &self.settings.api_key {
            put(&[b"authorization: Bearer ", key.as_bytes(), b"\r\n"]);
        }
        if let Some(rank) = request.rank {
            put(&[RANK.as_str().as_bytes(), b": ", itoa::Buffer::new().format(rank).as_bytes(), b"\r\n"]);
        }
        let forwards_credential = request.forwards_credential && self.settings.api_key.is_none();
        let connection = request.headers.get_all(http::header::CONNECTION);
        for (name, value) in &request.headers {
            let name = name.as_str();
            let is_ours =
                matches!(name, "host" | "content-length" | "content-encoding" | "accept-encoding" | "expect")
                    || name.starts_with("x-weir-")
                    || is_hop_by_hop(name, connection.iter().map(|value| value.as_bytes()))
                    || (is_credential(name) && !forwards_credential);
            if !is_ours {
                put(&[name.as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
            }
        }
        let length: usize = request.body.iter().map(Bytes::len).sum();
        if length > 0 || request.method == Method::POST {
            put(&[b"content-length: ", itoa::Buffer::new().format(length).as_bytes(), b"\r\n"]);
        }
        head.extend_from_slice(b"\r\n");
        head
    }
}
