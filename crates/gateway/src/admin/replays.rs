//! `/api/v1/remedies` and `/api/v1/replicas`: the answers that take a replay of the ledger.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::Semaphore;
use weir_insight::doctor::{Diagnosis, advise, doctor_with_open, stretch_to_replay};
use weir_insight::whatif::{Question, Recording, Replicas, Subject, WhatIf, whatif};
use weir_ledger::{Dimension, Error, Selection};

use super::doctor::open_sample;
use super::ledger::long_read;
use super::{Answer, ApiError, Shared, off_thread};

/// A replay takes a core for seconds, and holds its requests in memory. `tokenweir whatif` takes larger ones.
static REPLAYS: Semaphore = Semaphore::const_new(1);
const MOST_PLAYED_REQUESTS: f64 = 40_000.0;
const MOST_LOAD: f64 = 20.0;
const TARGET_SHARE: f64 = 0.95;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    load: f64,
    since: Option<String>,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
    model: Option<String>,
}

/// The doctor's answer, with its `advice`.
pub async fn remedies(
    State(gateway): Shared,
    query: Result<Query<Selection>, QueryRejection>,
) -> Answer<Diagnosis> {
    let (Query(selection), turn) = (query?, REPLAYS.acquire().await);
    let live = Arc::clone(&gateway);
    let (mut diagnosis, recording) = long_read(gateway, move |reader| {
        let diagnosis = doctor_with_open(&reader, &selection, open_sample(&live), Timestamp::now())?;
        let recording = stretch_to_replay(&reader, &diagnosis).and_then(Result::ok);
        Ok((diagnosis, recording))
    })
    .await?;
    off_thread(move || {
        let _turn = turn;
        recording.iter().for_each(|recording| advise(&mut diagnosis, recording));
        Ok(Json(diagnosis))
    })
    .await
}

pub async fn replicas(State(gateway): Shared, query: Result<Query<Plan>, QueryRejection>) -> Answer<WhatIf> {
    let Query(Plan { load, since, from, to, model }) = query?;
    if !(load > 0.0 && load <= MOST_LOAD) {
        return Err(Error::BadQuery(format!("load must be over 0 and at most {MOST_LOAD}")).into());
    }
    let filters = model.map(|model| (Dimension::Model, model)).into_iter().collect();
    let (selection, turn) = (Selection { since, from, to, filters }, REPLAYS.acquire().await);
    let most = Some((MOST_PLAYED_REQUESTS / load.max(1.0)) as u32);
    let read = move |reader| Recording::read_start(&reader, &selection, Timestamp::now(), most);
    let recording = long_read(gateway, read).await?;
    off_thread(move || {
        let _turn = turn;
        let question = Question { load, replicas: Replicas::Holding(TARGET_SHARE), ..Question::default() };
        let answer = whatif(Subject::Ledger(&recording, None), &question);
        answer.map(Json).map_err(|problem| ApiError::from(Error::from(problem)))
    })
    .await
}
