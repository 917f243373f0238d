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
use weir_insight::statement::{Statement, StatementQuery, statement};
use weir_insight::why::{self, Why};
use weir_ledger::{ListQuery, Listing, Reader, Selection, SqlQuery, SqlResult};
use weir_types::Record;

use super::doctor::open_sample;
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
        .route("/api/v1/usage", get(usage))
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
    let live = Arc::clone(&gateway);
    let read = move |reader: Reader| {
        let open = if query.needs_open_requests() { open_sample(&live) } else { Vec::new() };
        report::report(&reader.with_open(open), &query, Timestamp::now())
    };
    long_read(gateway, read).await.map(Json)
}

async fn usage(
    State(gateway): Shared,
    query: Result<Query<StatementQuery>, QueryRejection>,
) -> Answer<Statement> {
    let Query(mut query) = query?;
    query.time_zone = query.time_zone.or(gateway.config().time_zone.iana_name().map(Into::into));
    let read = move || {
        gateway.ledger.catch_up();
        statement(&gateway.ledger.shared_reader()?, &query, Timestamp::now())
    };
    in_turn(read).await.map(Json)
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
    in_turn(move || gateway.ledger.reader()?.query(&query)).await.map(Json)
}

pub(super) async fn long_read<T: Send + 'static>(
    gateway: Arc<Gateway>,
    read: impl FnOnce(Reader) -> Result<T, weir_ledger::Error> + Send + 'static,
) -> Result<T, ApiError> {
    in_turn(move || read(gateway.ledger.shared_reader()?)).await
}

async fn in_turn<T: Send + 'static>(
    read: impl FnOnce() -> Result<T, weir_ledger::Error> + Send + 'static,
) -> Result<T, ApiError> {
    let turn = LONG_READS.acquire().await.map_err(ApiError::internal)?;
    off_thread(move || {
        // Held by the thread, which runs on if the caller leaves.
        let _turn = turn;
        Ok(read()?)
    })
    .await
}

/// The newest with this id, ended or not. A record moves from memory to the ledger, so they are asked in that order.
fn find(gateway: &Gateway, id: &str) -> Result<Record, ApiError> {
    let (recent, stored) =
        (gateway.calls.find(id, |_| true), gateway.ledger.record_among(id, &Selection::default()));
    let stored = if recent.is_some() { stored.unwrap_or_default() } else { stored? };
    let newest = recent.into_iter().chain(stored).max_by_key(|record| record.arrived_at);
    newest.ok_or_else(|| ApiError::not_found(why::not_found(id)))
}
