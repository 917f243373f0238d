//! Which web pages may call the gateway port: those in `access.cors_origins`, or else those that the engines allow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use http::header::{self, HeaderMap, HeaderValue};
use http::request::Parts;
use http::{Method, Response, StatusCode};
use parking_lot::Mutex;
use weir_config::Config;

use super::route::Target;
use crate::backend::{Backends, MAX_POLL_BYTES};
use crate::failure::error_response;
use crate::net::upstream::Outbound;

/// The SDKs need the last three to obey a refusal.
const EXPOSED: &str = "x-request-id, request-id, x-weir-queue-ms, x-weir-cache, x-weir-class, x-weir-degraded, \
    server-timing, retry-after, retry-after-ms, x-should-retry";
const PATIENCE: Duration = Duration::from_secs(1);
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
const MAX_ORIGINS: usize = 256;

/// The web page that a request comes from.
pub struct Page {
    origin: HeaderValue,
    /// `None` where there is no list, and the engines judge.
    is_listed: Option<bool>,
    /// A request with its caller's credential, with which to ask an engine.
    question: Outbound,
}

/// What the engines have lately allowed each origin.
pub struct Cors {
    backends: Arc<Backends>,
    allowed: Mutex<HashMap<HeaderValue, (Instant, HeaderMap)>>,
}

impl Page {
    pub fn of(head: &Parts, config: &Config) -> Option<Box<Self>> {
        let (origin, listed) = (head.headers.get(header::ORIGIN)?.clone(), &config.access.cors_origins);
        let is_listed = (!listed.is_empty()).then(|| {
            origin.to_str().is_ok_and(|origin| listed.iter().any(|pattern| pattern.matches(origin)))
        });
        let caller = Outbound::new(head.clone(), Bytes::new(), !config.has_keys());
        Some(Box::new(Self { origin, is_listed, question: caller.on_behalf(Method::GET, "/v1/models") }))
    }

    /// A page can post plain text without asking first, so an unlisted one is refused and not just kept from reading.
    pub fn answer(&self, head: &Parts) -> Option<Target> {
        let response = match self.is_listed? {
            false => {
                let message = "this page's origin is not in access.cors_origins";
                error_response(StatusCode::FORBIDDEN, "origin_not_allowed", message)
            }
            true if head.method == Method::OPTIONS => preflight(&head.headers),
            true => return None,
        };
        Some(Target::answered(response))
    }
}

impl Cors {
    pub fn new(backends: Arc<Backends>) -> Self {
        Self { backends, allowed: Mutex::default() }
    }

    /// An answer of our own, such as a refusal or the list of models, is allowed what the engines' would be.
    pub async fn label(&self, page: Page, headers: &mut HeaderMap) {
        match page.is_listed {
            Some(false) => return,
            Some(true) => {
                headers.remove(header::ACCESS_CONTROL_ALLOW_CREDENTIALS);
                headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, page.origin);
            }
            None if headers.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) => return,
            None => match self.allowed_by_engines(page).await {
                allowed if allowed.is_empty() => return,
                allowed => headers.extend(allowed),
            },
        }
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
        headers.append(header::VARY, HeaderValue::from_static("origin"));
    }

    async fn allowed_by_engines(&self, Page { origin, mut question, .. }: Page) -> HeaderMap {
        if let Some((_, known)) =
            self.allowed.lock().get(&origin).filter(|(at, _)| at.elapsed() < REMEMBERED_FOR)
        {
            return known.clone();
        }
        let Some(backend) = self.backends.all().into_iter().find(|backend| backend.may_answer()) else {
            return self.allowed.lock().get(&origin).map(|(_, known)| known.clone()).unwrap_or_default();
        };
        question.headers.insert(header::ORIGIN, origin.clone());
        let mut allowed = HeaderMap::new();
        // vLLM says nothing of origins to a caller with no key, except in a preflight.
        for method in [Method::GET, Method::OPTIONS] {
            if method == Method::OPTIONS {
                question
                    .headers
                    .insert(header::ACCESS_CONTROL_REQUEST_METHOD, HeaderValue::from_static("GET"));
            }
            question.method = method;
            let Ok((head, _)) = backend.origin().fetch(&question, MAX_POLL_BYTES, PATIENCE).await else {
                break;
            };
            let wanted = [header::ACCESS_CONTROL_ALLOW_ORIGIN, header::ACCESS_CONTROL_ALLOW_CREDENTIALS];
            allowed.extend(
                wanted.into_iter().map_while(|name| Some((name.clone(), head.headers.get(name)?.clone()))),
            );
            if !allowed.is_empty() || head.status.is_success() {
                break;
            }
        }
        let mut known = self.allowed.lock();
        if known.len() >= MAX_ORIGINS {
            known.clear();
        }
        // A copy, since the original keeps its request's buffer alive.
        if let Ok(origin) = HeaderValue::from_bytes(origin.as_bytes()) {
            known.insert(origin, (Instant::now(), allowed.clone()));
        }
        allowed
    }
}

fn preflight(asked: &HeaderMap) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    for wanted in asked.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.append(header::ACCESS_CONTROL_ALLOW_HEADERS, wanted.clone());
    }
    response
}
