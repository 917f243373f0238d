//! The admin port: health, metrics, and JSON under `/api/v1/`.

mod actions;
mod alerts;
mod compare;
mod dashboard;
mod doctor;
mod during;
mod engines;
mod events;
mod guard;
mod keys;
mod ledger;
mod metrics;
mod process;
mod replays;
mod samples;
mod status;

use std::sync::Arc;

use axum::extract::State;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::{StatusCode, header};
use tokio::task::spawn_blocking;

pub use self::doctor::open_sample;
pub use self::guard::NO_TOKEN;
use crate::failure::error_body;
use crate::gateway::Gateway;

type Shared = State<Arc<Gateway>>;
type Answer<T> = Result<Json<T>, ApiError>;

/// `is_exposed` is whether the port listens beyond loopback.
pub fn router(gateway: Arc<Gateway>, is_exposed: bool) -> Router {
    Router::new()
        .route("/api/v1/actions", post(actions::take))
        .route("/metrics", get(scrape))
        .route("/api/v1/status", get(status::show))
        .route("/api/v1/alerts", get(alerts::list))
        .route("/api/v1/open", get(status::open))
        .route("/api/v1/sessions", get(status::sessions))
        .route("/api/v1/doctor", get(doctor::show))
        .route("/api/v1/remedies", get(replays::remedies))
        .route("/api/v1/replicas", get(replays::replicas))
        .route("/api/v1/engines", get(engines::list))
        .route("/api/v1/compare", get(compare::show))
        .route("/api/v1/events", get(events::list).post(events::add_note))
        .route("/api/v1/samples", get(samples::list))
        .route("/api/v1/reload", post(process::reload))
        .route("/api/v1/upgrade", post(process::upgrade))
        .merge(keys::routes())
        .merge(ledger::routes())
        .merge(dashboard::routes())
        .fallback(async || ApiError::not_found("there is no such route; the dashboard is at /"))
        .layer(from_fn_with_state((gateway.clone(), is_exposed), guard::check))
        // A balancer's checks carry no token, and any host's name.
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .with_state(gateway)
}

async fn ready(State(gateway): Shared) -> (StatusCode, String) {
    match gateway.unready() {
        None => (StatusCode::OK, "ready\n".into()),
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    }
}

async fn scrape(State(gateway): Shared) -> Result<Response, ApiError> {
    let text = off_thread(move || metrics::render(&gateway).map_err(ApiError::internal)).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

/// For work that reads the disk or takes long, which must not hold up a stream.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    spawn_blocking(work).await.map_err(ApiError::internal)?
}

/// Has the same shape as an error on the gateway port.
struct ApiError {
    status: StatusCode,
    code: &'static str,
    message: String,
}

impl ApiError {
    fn bad_request(message: impl ToString) -> Self {
        Self { status: StatusCode::BAD_REQUEST, code: "bad_request", message: message.to_string() }
    }

    fn not_found(message: impl ToString) -> Self {
        Self { status: StatusCode::NOT_FOUND, code: "not_found", message: message.to_string() }
    }

    fn internal(message: impl ToString) -> Self {
        Self { status: StatusCode::INTERNAL_SERVER_ERROR, code: "internal", message: message.to_string() }
    }
}

impl From<weir_ledger::Error> for ApiError {
    fn from(error: weir_ledger::Error) -> Self {
        match error {
            weir_ledger::Error::BadQuery(message) => Self::bad_request(message),
            _ => Self { code: "ledger_unavailable", ..Self::internal(error) },
        }
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(error_body(self.status, self.code, &self.message))).into_response()
    }
}
