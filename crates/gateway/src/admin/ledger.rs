//! The routes that read records.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use tokio::sync::Semaphore;
use weir_insight::report::{self, Report, ReportQuery};
use weir_insight::why::{self, Why};
use weir_ledger::{ListQuery, Listing, Reader, SqlQuery, SqlResult};
use weir_types::Record;

use super::{Answer, ApiError, Shared, off_thread};
use crate::gateway::Gateway;

const MAX_SQL_TIME: Duration = Duration::from_secs(30);

/// Reads that can take seconds run two at a time, so that they leave CPU for the relay.
static LONG_READS: Semaphore = Semaphore::const_new(2);

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/api/v1/requests", get(list))
        .route("/api/v1/requests/{*id}", get(one))
        .route("/api/v1/why/{*id}", get(explain))
        .route("/api/v1/report", get(summarize))
        .route("/api/v1/query", get(run_sql))
}

async fn list(State(gateway): Shared, query: Result<Query<ListQuery>, QueryRejection>) -> Answer<Listing> {
    let Query(query) = query?;
    long_read(gateway, move |reader| reader.search(&query, Timestamp::now())).await.map(Json)
}

async fn one(State(gateway): Shared, Path(id): Path<String>) -> Answer<Record> {
    off_thread(move || find(&gateway, &id)).await.map(Json)
}

async fn explain(State(gateway): Shared, Path(id): Path<String>) -> Answer<Why> {
    let finder = Arc::clone(&gateway);
    let alone = Why::of(off_thread(move || find(&finder, &id)).await?);
    let why = alone.clone();
    // A request that is still in memory can be explained even when the ledger is unusable.
    let in_context = long_read(gateway, |reader| why.in_context(&reader, Timestamp::now())).await;
    Ok(Json(in_context.unwrap_or(alone)))
}

async fn summarize(
    State(gateway): Shared,
    query: Result<Query<ReportQuery>, QueryRejection>,
) -> Answer<Report> {
    let Query(query) = query?;
    long_read(gateway, move |reader| report::report(&reader, &query, Timestamp::now())).await.map(Json)
}

async fn run_sql(
    State(gateway): Shared,
    query: Result<Query<SqlQuery>, QueryRejection>,
) -> Answer<SqlResult> {
    let Query(query) = query?;
    if query.time_limit()? > MAX_SQL_TIME {
        let seconds = MAX_SQL_TIME.as_secs();
        return Err(ApiError::bad_request(format!(
            "a gateway allows a timeout of {seconds}s at most; for more, use --data-dir"
        )));
    }
    long_read(gateway, move |reader| reader.query(&query)).await.map(Json)
}

pub(super) async fn long_read<T: Send + 'static>(
    gateway: Arc<Gateway>,
    read: impl FnOnce(Reader) -> Result<T, weir_ledger::Error> + Send + 'static,
) -> Result<T, ApiError> {
    let turn = LONG_READS.acquire().await.map_err(ApiError::internal)?;
    off_thread(move || {
        // Held by the thread, which runs on if the caller leaves.
        let _turn = turn;
        Ok(read(gateway.ledger.reader()?)?)
    })
    .await
}

/// The newest with this id, ended or not. Memory is asked first, since a record only moves from there to the ledger.
fn find(gateway: &Gateway, id: &str) -> Result<Record, ApiError> {
    let in_memory = gateway.calls.find(gateway, id);
    let stored = match gateway.ledger.reader().and_then(|reader| reader.record(id)) {
        Err(error) if in_memory.is_none() => return Err(error.into()),
        stored => stored.unwrap_or(None),
    };
    let newest = in_memory.into_iter().chain(stored).max_by_key(|record| record.arrived_at);
    newest.ok_or_else(|| ApiError::not_found(why::not_found(id)))
}
