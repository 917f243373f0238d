//! Which web pages may call the gateway port.

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, Response, StatusCode};
use weir_config::Pattern;

use crate::front::response::{self, Body};

/// The SDKs need the last three to obey a refusal.
const EXPOSED: &str = "x-request-id, request-id, x-weir-queue-ms, x-weir-cache, x-weir-degraded, server-timing, \
    retry-after, retry-after-ms, x-should-retry";

/// The page that a request comes from.
#[derive(Debug, PartialEq, Eq)]
pub enum Site {
    /// None, or there is no list to judge it by.
    Unjudged,
    Listed(Box<HeaderValue>),
    Unlisted,
}

impl Site {
    pub fn of(headers: &HeaderMap, listed: &[Pattern]) -> Self {
        if listed.is_empty() {
            return Self::Unjudged;
        }
        let Some(origin) = headers.get(header::ORIGIN) else { return Self::Unjudged };
        let is_listed =
            origin.to_str().is_ok_and(|origin| listed.iter().any(|pattern| pattern.matches(origin)));
        if is_listed { Self::Listed(origin.clone().into()) } else { Self::Unlisted }
    }

    /// A page can post plain text without asking first, so an unlisted one is refused and not just kept from reading.
    pub fn answer(&self, method: &Method, headers: &HeaderMap) -> Option<Response<Body>> {
        match (self, method) {
            (Self::Unlisted, _) => {
                let message = "this page's origin is not in access.cors_origins";
                Some(response::error(StatusCode::FORBIDDEN, "origin_not_allowed", message))
            }
            (Self::Listed(_), &Method::OPTIONS) => Some(preflight(headers)),
            _ => None,
        }
    }

    /// In place of whatever the engine allows.
    pub fn label(self, headers: &mut HeaderMap) {
        let Self::Listed(origin) = self else { return };
        headers.remove(header::ACCESS_CONTROL_ALLOW_CREDENTIALS);
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, *origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
        headers.append(header::VARY, HeaderValue::from_static("origin"));
    }
}

fn preflight(asked: &HeaderMap) -> Response<Body> {
    let mut response = Response::new(Body::Whole(Bytes::new()));
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    for wanted in asked.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.append(header::ACCESS_CONTROL_ALLOW_HEADERS, wanted.clone());
    }
    response
}
