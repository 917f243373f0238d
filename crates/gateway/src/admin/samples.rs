//! `/api/v1/samples`: each engine's signals over time.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use jiff::Timestamp;
use weir_insight::samples::History;
use weir_ledger::{Range, Selection};

use super::during::During;
use super::ledger::long_read;
use super::{Answer, Shared};

const DEFAULT_SPAN: &str = "15m";

pub async fn list(State(gateway): Shared, during: Result<Query<During>, QueryRejection>) -> Answer<History> {
    let Query(During { since, from, to }) = during?;
    let (since, now) = (since.or_else(|| from.is_none().then(|| DEFAULT_SPAN.into())), Timestamp::now());
    let asked = Selection { since, from, to, ..Selection::default() }.range(now)?;
    let range = Range { from: asked.from, to: asked.to.min(now).max(asked.from) };
    long_read(gateway, move |reader| History::read(&reader, range)).await.map(Json)
}
