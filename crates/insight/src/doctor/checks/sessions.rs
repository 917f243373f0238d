//! More sessions are live than the engine's cache holds.

use weir_types::{HeldBy, Record};

use crate::doctor::case::Case;
use crate::doctor::draft::{Draft, Rank, requests};
use crate::doctor::harm::FEWEST_ROWS;
use crate::doctor::rows::{Rows, arrival_seconds, backend, prompt_tokens, ratio};
use crate::doctor::{Change, FindingId, Helps, Layer, Severity};
use crate::text::{count, counted, duration, percent};

/// Of the prompts of turns after the first. A cache that holds its sessions has about 2% read again.
const THRASHING_SHARE: f64 = 0.25;
/// Of the engines' time.
const WASTED_SHARE: f64 = 0.1;
const NOTABLE_WAIT_MS: f64 = 5000.0;
const MORE_ROOM: &str = "Add a replica, or give the cache more room (vLLM: --kv-cache-dtype fp8, --kv-offloading-size; SGLang: --enable-hierarchical-cache).";

fn recomputed_tokens(row: &Record) -> f64 {
    row.recomputed_tokens.unwrap_or(0).into()
}

pub fn cache_thrash(case: &Case<'_>) -> Option<Draft> {
    let turns = case.rows.only(|row| row.turn > Some(1));
    let sessions = turns.by(|row| row.session.clone()).len();
    let waited = case
        .rows
        .only(|row| row.held_by == Some(HeldBy::CacheRoom) && row.phases.queue_ms >= NOTABLE_WAIT_MS);
    let read = turns.only(|row| row.recomputed_tokens.is_some());
    let again = read.sum(recomputed_tokens);
    let again_share = ratio(again, read.sum(|row| row.prompt_tokens.unwrap_or(0).into()));
    let wasted_share = wasted_share(&read);
    let is_evicting = again_share >= THRASHING_SHARE && wasted_share >= WASTED_SHARE;
    if turns.len() < FEWEST_ROWS || sessions < 2 || !is_evicting && waited.len() < FEWEST_ROWS {
        return None;
    }
    let draft = match is_evicting {
        true => Draft::new(
            FindingId::CacheThrash,
            "evicting",
            Layer::RunningBatch,
            "Sessions evict each other from the cache, so the engine reads their prompts again and again",
        )
        .examples(read.worst(recomputed_tokens))
        .change(Change::StopObserving)
        .next_step(Helps::Yes, MORE_ROOM),
        false => Draft::new(
            FindingId::CacheThrash,
            "taking_turns",
            Layer::OurQueue,
            "More sessions are live than the cache holds, so they take turns",
        )
        .examples(waited.worst(|row| row.phases.queue_ms))
        .next_step(Helps::Yes, MORE_ROOM),
    };
    let severity = if is_evicting && wasted_share >= 0.5 { Severity::Critical } else { Severity::Warning };
    let draft = draft
        .ranked(Rank::Sessions, severity)
        .shows(
            format!(
                "In {}, about {} tokens were read again: {} of their prompts.",
                counted(sessions as u64, "session"),
                count(again as u64),
                percent(again_share)
            ),
            &[("sessions", sessions as f64), ("recomputed_tokens", again), ("recomputed_share", again_share)],
        )
        .shows(
            format!("That took an estimated {} of the engines' time.", percent(wasted_share)),
            &[("wasted_time_share", wasted_share)],
        );
    Some(draft.given(waited.quantile(1.0, |row| row.phases.queue_ms), |draft, longest_ms| {
        draft.shows(
            format!(
                "{} waited for room in the cache, for up to {}.",
                requests(waited.requests()),
                duration(longest_ms)
            ),
            &[("held_requests", waited.requests()), ("longest_wait_ms", longest_ms)],
        )
    }))
}

/// Of the engines' time while these turns came. Prompts that shared a step each count all of it, so it is capped.
fn wasted_share(turns: &Rows<'_>) -> f64 {
    let wasted_ms =
        turns.sum(|row| row.phases.prefill_ms * ratio(recomputed_tokens(row), prompt_tokens(row)).min(1.0));
    let first = turns.quantile(0.0, arrival_seconds).unwrap_or_default();
    let last = turns.quantile(1.0, |row| arrival_seconds(row) + row.total_ms / 1e3).unwrap_or_default();
    ratio(wasted_ms / 1e3, (last - first) * turns.by(backend).len() as f64).min(1.0)
}
