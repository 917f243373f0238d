//! An engine that holds requests and gives nothing. Its queue grows as in an overload, which capacity would cure.

use weir_types::{EngineSample, Name, Record};

use crate::doctor::case::Case;
use crate::doctor::draft::{Draft, Rank, requests};
use crate::doctor::harm::FEWEST_ROWS;
use crate::doctor::rows::{Rows, arrival_seconds, backend, highest, output_tokens, slot_ms};
use crate::doctor::{FindingId, Helps, Layer, Severity};
use crate::text::duration;

const SHORTEST_SECONDS: f64 = 15.0;
/// An unstreamed answer shows nothing until it ends, and some engines count its tokens only then.
const UNSTREAMED_SECONDS: f64 = 60.0;
/// Times the longest that a request which was answered kept quiet.
const QUIET_FACTOR: f64 = 3.0;

struct Silence<'a> {
    held: Rows<'a>,
    seconds: f64,
    /// Whether all were streams, and the engine's own counters stood still too.
    is_confirmed: bool,
}

pub fn silent_engine(case: &Case<'_>) -> Option<Draft> {
    let backends = case.rows.only(|row| row.reached_engine()).by(backend);
    let silences = backends.iter().filter_map(|(name, rows)| {
        let silence = silence_of(case, name, rows)?;
        let seconds = silence.seconds;
        Some(((name, silence), seconds))
    });
    let ((name, Silence { held, seconds, is_confirmed }), _) = highest(silences)?;
    let title = format!("Backend {name} holds requests and produces nothing");
    let draft = Draft::new(FindingId::QueueBound, "silent_engine", Layer::RunningBatch, title)
        .ranked(Rank::Outage, Severity::Critical)
        .hypothesis(!is_confirmed)
        .shows(
            format!("It gave no token for {}, to any of {}.", duration(seconds * 1e3), requests(held.requests())),
            &[("silent_ms", seconds * 1e3), ("affected_requests", held.requests())],
        )
        .shows_harm(case)
        .shows_last_event(case, Some(name))
        .backend(Some(name.clone()))
        .examples(held.worst(|row| row.total_ms))
        .next_step(
            Helps::Partly,
            "Read the engine's log, and restart it if it hangs: its health check can pass meanwhile. A second replica would take over from it.",
        );
    Some(draft)
}

/// Only a silence that has not ended counts.
fn silence_of<'a>(case: &Case<'_>, name: &Name, rows: &Rows<'a>) -> Option<Silence<'a>> {
    let last_heard = rows.quantile(1.0, last_output_seconds).unwrap_or(f64::MIN);
    let held = rows.only(|row| !row.is_whole() && end_seconds(row) > last_heard);
    let from = held.quantile(0.0, dispatch_seconds)?.max(last_heard);
    // Requests that fail at once leave the engine idle between them, which is no silence.
    let seconds = held.quantile(1.0, |row| end_seconds(row) - dispatch_seconds(row).max(from))?;
    let until = held.quantile(1.0, end_seconds)?;

    let answered = case.timeline.whole().only(|row| row.backend.as_ref() == Some(name));
    let quiet_seconds = |row: &Record| if row.streamed { row.phases.prefill_ms } else { slot_ms(row) } / 1e3;
    let are_streams = held.0.iter().all(|row| row.streamed);
    let least = if are_streams { SHORTEST_SECONDS } else { UNSTREAMED_SECONDS };
    let usual = answered.quantile(1.0, quiet_seconds).unwrap_or_default();
    if held.len() < FEWEST_ROWS || seconds < least.max(QUIET_FACTOR * usual) {
        return None;
    }

    // A rate lags, so only the second half tells.
    let is_within = |sample: &&EngineSample| {
        ((from + until) / 2.0..=until).contains(&sample.at.as_duration().as_secs_f64())
    };
    let samples = case.fresh_samples().remove(name).unwrap_or_default().into_iter().filter(is_within);
    let rates =
        samples.flat_map(|it| [it.signals.output_tokens_per_second, it.signals.prompt_tokens_per_second]);
    let fastest = rates.flatten().reduce(f64::max);
    let is_confirmed = are_streams && fastest.is_some();
    fastest.is_none_or(|rate| rate == 0.0).then_some(Silence { held, seconds, is_confirmed })
}

fn last_output_seconds(row: &Record) -> Option<f64> {
    let streaming_ms = row.tpot_ms.unwrap_or_default() * (output_tokens(row) - 1.0);
    let last_token = row.ttft_ms.map(|ttft_ms| arrival_seconds(row) + (ttft_ms + streaming_ms) / 1e3);
    if row.is_whole() { Some(end_seconds(row)) } else { last_token }
}

fn dispatch_seconds(row: &Record) -> f64 {
    arrival_seconds(row) + (row.phases.receive_ms + row.phases.prepare_ms + row.phases.queue_ms) / 1e3
}

/// Of the engine's part.
fn end_seconds(row: &Record) -> f64 {
    arrival_seconds(row) + (row.total_ms - row.phases.deliver_ms) / 1e3
}
