//! The dashboard's files, and `/api/v1/dashboard`, which tells it of the config.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{Answer, Shared, off_thread};
use crate::gateway::Gateway;
use crate::pages;

pub fn routes() -> Router<Arc<Gateway>> {
    let router = Router::new().route("/api/v1/dashboard", get(settings));
    pages::DASHBOARD.into_iter().fold(router, |router, file| {
        router.route(file.0, get(async move || pages::response(file).map(Body::from)))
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
