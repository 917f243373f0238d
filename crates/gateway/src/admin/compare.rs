//! `/api/v1/compare`: two ranges side by side.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use jiff::Timestamp;
use weir_insight::compare::{CompareQuery, Comparison, compare};

use super::ledger::long_read;
use super::{Answer, Shared};

pub async fn show(
    State(gateway): Shared,
    query: Result<Query<CompareQuery>, QueryRejection>,
) -> Answer<Comparison> {
    let Query(query) = query?;
    long_read(gateway, move |reader| compare(&reader, &query, Timestamp::now())).await.map(Json)
}
