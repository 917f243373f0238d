//! The routes that read records.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use serde_json::{Value, json};
use weir_ledger::ListQuery;
use weir_types::Record;

use super::{Answer, ApiError, Shared, off_thread};
use crate::gateway::Gateway;

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new().route("/api/v1/requests", get(list)).route("/api/v1/requests/{*id}", get(one))
}

async fn list(State(gateway): Shared, query: Result<Query<ListQuery>, QueryRejection>) -> Answer<Value> {
    let Query(query) = query?;
    let records = off_thread(move || Ok(gateway.ledger.reader()?.list(&query, Timestamp::now())?)).await?;
    Ok(Json(json!({"requests": records})))
}

async fn one(State(gateway): Shared, Path(id): Path<String>) -> Answer<Record> {
    off_thread(move || find(&gateway, &id)).await.map(Json)
}

/// The newest with this id, ended or not. Memory is asked first, since a record only moves from there to the ledger.
fn find(gateway: &Gateway, id: &str) -> Result<Record, ApiError> {
    let in_memory = gateway.calls.find(gateway, id);
    let stored = match gateway.ledger.reader().and_then(|reader| reader.record(id)) {
        Err(error) if in_memory.is_none() => return Err(error.into()),
        stored => stored.unwrap_or(None),
    };
    let newest = in_memory.into_iter().chain(stored).max_by_key(|record| record.arrived_at);
    newest.ok_or_else(|| ApiError::not_found(format!("no request has the id {id:?}")))
}
