//! The files of the dashboard and of the developers' page, which `build.rs` bundles.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};

use crate::failure::error_response;

/// A page may load its own files and call its own API, and no string can become markup or code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

macro_rules! built {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

/// Its path, type and text.
pub type File = (&'static str, &'static str, &'static str);

pub const DASHBOARD: [File; 4] = [
    ("/", HTML, built!("index.html")),
    ("/dashboard.js", SCRIPT, built!("dashboard.js")),
    ("/dashboard.css", STYLE, built!("dashboard.css")),
    ("/icon.svg", "image/svg+xml", built!("icon.svg")),
];

const DEVELOPERS: [File; 4] = [
    ("/weir/", HTML, built!("own.html")),
    ("/weir/page/own.js", SCRIPT, built!("own.js")),
    ("/weir/page/own.css", STYLE, built!("own.css")),
    ("/weir/page/icon.svg", "image/svg+xml", built!("icon.svg")),
];

pub fn for_developers(path: &str) -> Response<Bytes> {
    if path == "/weir" {
        // The page's links are relative, so that it works under a proxy's prefix.
        let mut moved = Response::new(Bytes::new());
        *moved.status_mut() = StatusCode::PERMANENT_REDIRECT;
        moved.headers_mut().insert(header::LOCATION, HeaderValue::from_static("weir/"));
        return moved;
    }
    let file = DEVELOPERS.into_iter().find(|file| file.0 == path);
    file.map_or_else(
        || error_response(StatusCode::NOT_FOUND, "unknown_path", "the page is at /weir/"),
        response,
    )
}

pub fn response((_, kind, text): File) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from_static(text.as_bytes()));
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
