//! Where a prediction goes beyond its evidence, and what a replay leaves out.

use weir_config::{Config, TenantFrom};
use weir_types::Outcome;

use super::figures::Occupancy;
use super::fit::{LimitSource, Model};
use super::recording::{Recording, weight};
use crate::text::{amount, counted, percent};

/// Smaller shares of the traffic are not worth a line.
const NOTABLE_SHARE: f64 = 0.02;
const NOTABLE_HIT_RATE: f64 = 0.2;

pub(super) fn extrapolations(model: &Model, needed: Occupancy) -> Vec<String> {
    let Some(peak) = model.peak else { return Vec::new() };
    let mut found = Vec::new();
    if model.slots == LimitSource::Assumed && needed.requests > peak.requests {
        found.push(format!(
            "An engine would hold {} requests at once, and none held over {} in the range. It may have fewer slots, or slow down more.",
            amount(needed.requests).trim_end_matches(".0"),
            peak.requests
        ));
    }
    if model.kv == LimitSource::Assumed && needed.tokens > peak.tokens {
        found.push(format!(
            "An engine would hold {} tokens at once, and none held over {} in the range. Its KV cache may be smaller.",
            amount(needed.tokens),
            amount(peak.tokens)
        ));
    }
    found
}

pub(super) fn of_recording(recording: &Recording) -> Vec<String> {
    let (rows, engines) = (&recording.rows, &recording.engines);
    let requests = weight(rows.iter());
    let share_of = |is: fn(Outcome) -> bool| weight(rows.iter().filter(|row| is(row.outcome))) / requests;
    let bypass = engines
        .mean_bypass_requests
        .zip(engines.mean_running)
        .map_or(0.0, |(bypass, all)| bypass / all.max(1.0));
    let shares = [
        (
            share_of(|outcome| !outcome.is_whole()),
            "of the requests were not answered whole, so their lengths are borrowed from others.",
        ),
        (
            share_of(|outcome| outcome == Outcome::ClientGone),
            "of the clients left. Each leaves after the same time in the replay. \"Within objective\" leaves out \
             those whose answer had begun in time, so it can be higher than in a report.",
        ),
        (
            recording.retries / requests,
            "of the requests were retries. They are replayed as they came, so the load may be overstated.",
        ),
        (
            recording.cache_answers / (requests + recording.cache_answers),
            "of the requests were answered from the gateway's cache, and are left out.",
        ),
        (
            bypass,
            "of an engine's requests did not pass the gateway. They are not replayed, and make the engine seem slower.",
        ),
    ];
    let notable = shares.into_iter().filter(|(share, _)| *share > NOTABLE_SHARE);
    let mut notes = recording.remarks.clone();
    notes.extend(notable.map(|(share, text)| format!("{} {text}", percent(share))));
    if rows.iter().any(|row| row.weight != 1.0) {
        notes.push("The ledger was sampling, so each row is repeated by its weight.".into());
    }
    if recording.dropped_rows > 0 {
        notes.push(format!(
            "Up to {} of the range could not be written.",
            counted(recording.dropped_rows, "row")
        ));
    }
    let cached = rows.iter().filter(|row| row.session.is_none() || row.is_first_turn);
    let cached: f64 = cached.map(|row| f64::from(row.cached_tokens)).sum();
    if cached > NOTABLE_HIT_RATE * rows.iter().map(|row| f64::from(row.prompt_tokens)).sum::<f64>() {
        notes.push("Outside sessions, prompts are taken to be as well cached as they were. With more traffic they may be evicted sooner.".into());
    }
    if weight(rows.iter().filter(|row| row.session.is_some() && !row.is_first_turn)) > requests / 2.0 {
        notes.push("This is mostly sessions. Where they about fill the cache, a few more or fewer change p95 severalfold, so take it as a rough guide.".into());
    }
    let is_hit_often = engines.mean_prefix_hit_rate.is_some_and(|rate| rate > NOTABLE_HIT_RATE);
    if is_hit_often && !recording.reports_cached_tokens {
        notes.push(
            "The engine does not say which prompts it had cached, so that is the gateway's estimate.".into(),
        );
    }
    notes
}

pub(super) fn of_config(config: &Config) -> Option<String> {
    let needs_headers = |rule: &weir_config::Rule| {
        !rule.when.headers.is_empty() || matches!(rule.tenant, Some(TenantFrom::Header(_)))
    };
    config
        .rules
        .iter()
        .any(needs_headers)
        .then(|| "Headers are not recorded, so rules that read them change nothing in the replay.".into())
}
