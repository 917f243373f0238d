//! Completes a record, in the same way for the gateway and the simulator.

use std::time::Duration;

use weir_types::{Blame, Moment, Objective, Outcome, Record, Session};

use crate::{EngineSplit, Stopwatch};

/// What the rest of the batch did to one answer's speed.
#[derive(Debug, Clone, PartialEq)]
pub struct Slowing {
    /// What its decoding would have taken with the engine to itself.
    pub alone_seconds: f64,
    pub blame: Vec<Blame>,
}

impl Slowing {
    /// Less is the ordinary price of sharing a batch.
    pub fn is_notable(alone_seconds: f64, lost_seconds: f64) -> bool {
        lost_seconds >= (0.25 * alone_seconds).max(0.1)
    }
}

/// Set the record's times first, since a slow reader's part is no part of its decoding.
pub fn note_slowing(record: &mut Record, slowing: Option<Slowing>) {
    let Some(Slowing { alone_seconds, blame }) = slowing.filter(|_| !record.work_saved) else { return };
    let lost_ms = (record.phases.decode_ms - alone_seconds * 1e3).max(0.0).floor();
    record.decode_lost_ms = Some(lost_ms);
    if Slowing::is_notable(alone_seconds, lost_ms / 1e3) {
        record.decode_blame = blame;
    }
}

/// Set the record's output tokens first.
pub fn note_times(record: &mut Record, stopwatch: &Stopwatch, now: Moment, split: EngineSplit) {
    let reading = stopwatch.read(now, split, record.output_tokens);
    (record.phases, record.total_ms, record.split_source) = (reading.phases, reading.total_ms, split.source);
    let decoding = Duration::from_secs_f64(reading.phases.decode_ms / 1e3);
    record.decode_progress = stopwatch.progress(decoding, record.output_tokens);
    record.engine_wait_known = Some(split.knows_wait);
    (record.ttft_ms, record.tpot_ms, record.max_gap_ms) =
        (reading.ttft_ms, reading.tpot_ms, reading.max_gap_ms);
}

pub fn note_session(record: &mut Record, session_and_turn: Option<(Session, u32)>) {
    if let Some((session, turn)) = session_and_turn {
        (record.session, record.parent_session) =
            (Some(session.id.name()), session.parent.map(|id| id.name()));
        (record.session_source, record.turn) = (Some(session.source), Some(turn));
    }
}

/// Sets a record that has its outcome and times against its class's objective.
pub fn judge(record: &mut Record, objective: Objective) {
    record.first_token_late = record.ttft_ms.is_some_and(|ttft_ms| objective.is_late(ttft_ms));
    let in_time = match record.ttft_ms {
        Some(ttft_ms) => objective.met_by_stream(ttft_ms, record.tpot_ms),
        None => objective.met_unstreamed(record.total_ms, record.output_tokens),
    };
    record.within_objective =
        (record.outcome != Some(Outcome::Invalid)).then_some(record.is_whole() && in_time);
}
