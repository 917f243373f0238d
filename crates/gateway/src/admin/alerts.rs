//! `/api/v1/alerts`: what is firing, what has ended, and whether the receivers are being told.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use jiff::Timestamp;
use serde::Serialize;
use weir_insight::alerts::Alert;
use weir_ledger::Selection;

use super::during::During;
use super::{Answer, Shared};
use crate::export::alerts::Delivery;

#[derive(Serialize)]
pub struct Listed {
    /// All of them, whatever the range.
    firing: Vec<Alert>,
    /// Those that have ended and that touch the range.
    recent: Vec<Alert>,
    /// Those in the range that were not sent.
    held_back: Vec<Alert>,
    enabled: bool,
    receivers: Vec<Delivery>,
}

pub async fn list(State(gateway): Shared, during: Result<Query<During>, QueryRejection>) -> Answer<Listed> {
    let Query(During { since, from, to }) = during?;
    let range = Selection { since, from, to, ..Selection::default() }.range(Timestamp::now())?;
    let [firing, recent, held_back] = gateway
        .alerts
        .list(|alert| alert.started_at < range.to && alert.resolved_at.is_none_or(|at| at >= range.from));
    let receivers = gateway.alerts.destinations.iter().map(|destination| destination.delivery()).collect();
    Ok(Json(Listed { firing, recent, held_back, enabled: gateway.config().alerts.enabled, receivers }))
}
