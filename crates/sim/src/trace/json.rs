//! JSON lines: Mooncake's, or our own records.

use jiff::Timestamp;
use serde::Deserialize;
use weir_types::{Outcome, Route};

use super::number::is_count;
use super::{TraceError, spread_within_ticks};
use crate::{CommonPrefix, Job, Prefix};

const MOONCAKE_BLOCK_TOKENS: u32 = 512;
/// Keeps one odd row from asking for all memory.
const MAX_WEIGHT: f64 = 1000.0;
const QUOTED_BYTES: usize = 28;

#[derive(Deserialize)]
struct Row {
    /// Mooncake's time, in milliseconds.
    timestamp: Option<f64>,
    arrived_at: Option<Timestamp>,
    #[serde(alias = "input_length")]
    prompt_tokens: Option<Count>,
    #[serde(alias = "output_length")]
    output_tokens: Count,
    #[serde(default)]
    hash_ids: Vec<serde_json::Number>,
    cached_tokens: Option<Count>,
    route: Option<Route>,
    outcome: Option<Outcome>,
    weight: Option<f64>,
}

/// A whole number, which data tools often write as `12.0`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Count(u32);

impl TryFrom<f64> for Count {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        is_count(number)
            .then_some(Self(number as u32))
            .ok_or_else(|| format!("{number} is not a count of tokens"))
    }
}

/// A row, after its time in seconds.
#[derive(Deserialize)]
#[serde(try_from = "Row")]
struct Timed(f64, Row);

impl TryFrom<Row> for Timed {
    type Error = &'static str;

    fn try_from(row: Row) -> Result<Self, Self::Error> {
        match (row.arrived_at, row.timestamp, row.prompt_tokens) {
            (Some(at), _, _) => Ok(Self(at.as_duration().as_secs_f64(), row)),
            (None, Some(at_ms), Some(_)) => Ok(Self(at_ms / 1e3, row)),
            _ => Err("it needs `timestamp` and `input_length`, or `arrived_at`"),
        }
    }
}

/// Each job with its time in seconds.
pub(super) fn read(text: &str) -> Result<Vec<(f64, Job)>, TraceError> {
    let (mut ticked, mut records) = (Vec::new(), Vec::new());
    for Timed(seconds, row) in rows(text).map_err(|(line, error)| explain(text, line, &error))? {
        match row.prompt_tokens.filter(|_| row.arrived_at.is_none()) {
            Some(Count(prompt_tokens)) => {
                let prefix = Prefix {
                    block_tokens: MOONCAKE_BLOCK_TOKENS,
                    blocks: row.hash_ids.iter().map(block_id).collect(),
                };
                ticked.push((seconds, Job { prefix, ..Job::new(prompt_tokens, row.output_tokens.0) }));
            }
            None => records.push((seconds, row)),
        }
    }
    let tick = tick_seconds(&ticked);
    spread_within_ticks(&mut ticked, tick);
    ticked.extend(offered(&records));
    Ok(ticked)
}

/// One after another, or in an array.
fn rows(text: &str) -> Result<Vec<Timed>, (usize, serde_json::Error)> {
    if text.trim_start().starts_with('[') {
        return serde_json::from_str(text).map_err(|error| (error.line(), error));
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    stream.by_ref().collect::<Result<_, _>>().map_err(|error| {
        // An error about a whole row has no line of its own.
        let row_start = text.len() - text[stream.byte_offset()..].trim_start().len();
        (error.line().max(text[..row_start].matches('\n').count() + 1), error)
    })
}

/// Quotes the place, since serde does not name the field.
fn explain(text: &str, line: usize, error: &serde_json::Error) -> TraceError {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    let around = error.column().saturating_sub(QUOTED_BYTES)..error.column() + QUOTED_BYTES / 4;
    let bytes = text.lines().nth(line - 1).unwrap_or_default().as_bytes();
    match bytes.get(around.start..around.end.min(bytes.len())).filter(|_| error.line() == line) {
        Some(near) => TraceError::at(line, format!("{cause}, near {}", String::from_utf8_lossy(near))),
        None => TraceError::at(line, cause),
    }
}

/// Only whether two are equal matters, so any number will do.
fn block_id(number: &serde_json::Number) -> u64 {
    let signed = || number.as_i64().map(i64::cast_unsigned);
    number.as_u64().or_else(signed).unwrap_or_else(|| number.as_f64().unwrap_or_default().to_bits())
}

/// The usual gap between two times that differ.
fn tick_seconds(jobs: &[(f64, Job)]) -> f64 {
    let mut times: Vec<f64> = jobs.iter().map(|(at, _)| *at).collect();
    times.sort_by(f64::total_cmp);
    let mut gaps: Vec<f64> =
        times.windows(2).map(|pair| pair[1] - pair[0]).filter(|gap| *gap > 0.0).collect();
    gaps.sort_by(f64::total_cmp);
    gaps.get(gaps.len() / 10).copied().unwrap_or(0.0)
}

/// The load that was offered, not only the part that was served: a sampled row repeats by its weight, and a
/// request that was refused or cut short borrows the length of a whole answer.
fn offered(records: &[(f64, Row)]) -> Vec<(f64, Job)> {
    let is_whole = |row: &Row| row.outcome.is_none_or(Outcome::is_whole);
    let decodes = |row: &Row| row.route.is_none_or(Route::generates);
    let rows = records.iter().map(|(_, row)| row);
    let mut answers = rows.filter(|row| is_whole(row) && decodes(row)).map(|row| row.output_tokens.0).cycle();
    let cached =
        |row: &Row| row.cached_tokens.zip(row.prompt_tokens).map_or(0, |(cached, all)| cached.0.min(all.0));
    let mut prefixes = CommonPrefix::new(records.iter().map(|(_, row)| cached(row)).max().unwrap_or(0));
    let (mut jobs, mut owed) = (Vec::new(), 0.0);
    for (at, row) in records.iter().filter(|(_, row)| row.outcome != Some(Outcome::Invalid)) {
        let Some(Count(prompt_tokens)) = row.prompt_tokens else { continue };
        let output_tokens = match (decodes(row), is_whole(row)) {
            (false, _) => 0,
            (true, true) => row.output_tokens.0.max(1),
            (true, false) => answers.next().unwrap_or(1).max(row.output_tokens.0).max(1),
        };
        owed += row.weight.unwrap_or(1.0).clamp(0.0, MAX_WEIGHT);
        let job = Job { prefix: prefixes.of(cached(row)), ..Job::new(prompt_tokens, output_tokens) };
        jobs.extend(std::iter::repeat_n((*at, job), owed as usize));
        owed = owed.fract();
    }
    jobs
}
