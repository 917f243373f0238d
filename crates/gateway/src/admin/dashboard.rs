//! The dashboard's files, which `build.rs` bundles, and `/api/v1/dashboard`, which tells it of the config.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use http::header;
use serde_json::{Value, json};

use super::{Answer, Shared, off_thread};
use crate::gateway::Gateway;

/// The page may load its own files and call its own API, and no string can become markup or code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! built {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", built!("index.html")),
    ("/dashboard.js", "text/javascript; charset=utf-8", built!("dashboard.js")),
    ("/dashboard.css", "text/css; charset=utf-8", built!("dashboard.css")),
    ("/icon.svg", "image/svg+xml", built!("icon.svg")),
];

pub fn routes() -> Router<Arc<Gateway>> {
    let router = Router::new().route("/api/v1/dashboard", get(settings));
    FILES.into_iter().fold(router, |router, (path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, text)))
    })
}

async fn settings(State(gateway): Shared) -> Answer<Value> {
    off_thread(move || {
        let config = gateway.config();
        let weights: BTreeMap<_, _> =
            config.tenants.iter().map(|(name, tenant)| (name, tenant.weight)).collect();
        // The live views work without a ledger, so a broken one is no error here.
        let span = gateway.ledger.shared_reader().ok().and_then(|reader| reader.span());
        Ok(Json(json!({
            "trace_url": config.dashboard.trace_url,
            "logs_url": config.dashboard.logs_url,
            "tenant_weights": weights,
            "first_request_at": span.map(|span| span.from),
        })))
    })
    .await
}
