//! The same figures for what was recorded and for what was simulated.

use serde::Serialize;
use weir_types::Outcome;

use super::recording::{Row, weight};

/// Latency is that of whole answers. Rates are over the time in which requests arrived.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Figures {
    pub output_tokens_per_second: f64,
    pub prompt_tokens_per_second: f64,
    pub requests_per_second: f64,
    pub answered_share: f64,
    pub refused_share: f64,
    /// Leaves out clients that left an answer which had begun in time.
    pub within_objective_share: f64,
    pub total_ms: Option<Spread>,
    pub ttft_ms: Option<Spread>,
    pub tpot_ms: Option<Spread>,
    pub queue_ms: Option<Spread>,
    /// In all engines together.
    pub mean_in_flight: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Spread {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
}

impl Figures {
    /// `seconds` is how long requests arrived for. Work that is left at the end stretches it, so that an
    /// engine is never credited with more than it can do.
    pub(super) fn of<'a>(
        rows: impl Iterator<Item = &'a Row> + Clone,
        seconds: f64,
        backlog_seconds: f64,
    ) -> Self {
        let whole = rows.clone().filter(|row| row.outcome.is_whole());
        let rate = |of: fn(&Row) -> f64| {
            whole.clone().fold(0.0, |sum, row| sum + of(row) * row.weight) / (seconds + backlog_seconds)
        };
        let requests = weight(rows.clone());
        let share = |is: fn(&Row) -> bool| weight(rows.clone().filter(|row| is(row))) / requests.max(1.0);
        let spread = |of: fn(&Row) -> Option<f64>| {
            let [p50, p95, p99] = percentiles(
                whole.clone().filter_map(|row| Some((of(row)? * 1e3, row.weight))),
                [0.5, 0.95, 0.99],
            )?;
            Some(Spread { p50, p95, p99 })
        };
        let judged = share(|row| !row.left_content);
        Self {
            output_tokens_per_second: rate(|row| row.output_tokens.into()),
            prompt_tokens_per_second: rate(|row| row.prompt_tokens.into()),
            requests_per_second: requests / seconds,
            answered_share: share(|row| row.outcome.is_whole()),
            refused_share: share(|row| row.outcome == Outcome::Refused),
            within_objective_share: if judged > 0.0 {
                share(|row| row.within_objective) / judged
            } else {
                0.0
            },
            total_ms: spread(|row| Some(row.total())),
            ttft_ms: spread(|row| row.ttft),
            tpot_ms: spread(|row| row.tpot),
            queue_ms: spread(|row| Some(row.queue)),
            mean_in_flight: rows.clone().map(|row| row.in_engine * row.weight).sum::<f64>()
                / (seconds + backlog_seconds),
        }
    }
}

/// Nearest ranks of values with weights.
pub(super) fn percentiles<const N: usize>(
    values: impl Iterator<Item = (f64, f64)>,
    ranks: [f64; N],
) -> Option<[f64; N]> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut total = 0.0;
    for (_, weight) in &mut values {
        total += *weight;
        *weight = total;
    }
    let last = values.last()?;
    Some(
        ranks.map(|rank| {
            values.get(values.partition_point(|(_, below)| *below < rank * total)).unwrap_or(last).0
        }),
    )
}

/// The time that an overloaded engine needs to catch up.
pub(super) fn backlog_seconds(rows: &[Row], seconds: f64) -> f64 {
    lateness_seconds(rows, seconds).max(unwritten_seconds(rows, seconds))
}

/// How long the tokens that were still due at the end would take, if that is longer than an answer takes. It finds the
/// backlog of one class, which the median hides while the others are served at once.
fn unwritten_seconds(rows: &[Row], seconds: f64) -> f64 {
    let (mut written, mut unwritten, mut token_seconds) = (0.0, 0.0, 0.0);
    for row in rows.iter().filter(|row| row.outcome.is_whole()) {
        let end = row.dispatch() + row.in_engine;
        let writing = (end - row.ttft.map_or(row.dispatch(), |ttft| row.arrival + ttft)).max(1e-3);
        let (tokens, late_share) = (f64::from(row.output_tokens) * row.weight, (end - seconds) / writing);
        unwritten += tokens * late_share.clamp(0.0, 1.0);
        written += tokens * (1.0 - late_share).clamp(0.0, 1.0);
        token_seconds += tokens * writing;
    }
    let (needed, usual) = (seconds * unwritten / written, token_seconds / (written + unwritten));
    if needed.is_finite() && needed > usual { needed } else { 0.0 }
}

/// How much longer than usual the last requests took to end.
fn lateness_seconds(rows: &[Row], seconds: f64) -> f64 {
    let median = |from: f64, to: f64| {
        let part = rows
            .iter()
            .filter(|row| row.outcome.is_whole() && (from * seconds..=to * seconds).contains(&row.arrival));
        percentiles(part.map(|row| (row.total(), row.weight)), [0.5]).map(|[median]| median)
    };
    median(0.9, 1.0)
        .zip(median(0.0, 0.1))
        .filter(|(late, early)| *late > 3.0 * early)
        .map_or(0.0, |(late, early)| (late - early) / 0.9)
}

/// The requests and tokens in one engine, as each request finds it.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Occupancy {
    pub requests: f64,
    pub tokens: f64,
}

impl Occupancy {
    /// At `rank` over all engines. `from` says how long after its dispatch a request starts to count, if it does.
    pub fn of(rows: &[Row], from: impl Fn(&Row) -> Option<f64>, rank: f64) -> Option<Self> {
        // A sequence grows evenly, so the tokens of all of them lie on a line between two changes.
        let mut changes = Vec::new();
        for row in rows.iter().filter(|row| row.in_engine > 0.0) {
            let Some((backend, delay)) = row.backend.zip(from(row)) else { continue };
            let (start, end) = (row.dispatch() + delay, row.dispatch() + row.in_engine);
            let growth = f64::from(row.output_tokens) / (end - start).max(1e-3);
            let line = [1.0, f64::from(row.prompt_tokens - row.cached_tokens) - growth * start, growth]
                .map(|part| part * row.weight);
            changes.extend([
                (backend, start, line),
                (backend, end - 1e-3_f64.min((end - start) / 2.0), line.map(|part| -part)),
            ]);
        }
        changes.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let (mut sums, mut found) = ([0.0; 3], Vec::new());
        for (_, at, line) in changes {
            sums = [0, 1, 2].map(|part| sums[part] + line[part]);
            if line[0] > 0.0 {
                found.push(Self { requests: sums[0].round(), tokens: (sums[1] + sums[2] * at).round() });
            }
        }
        let at_rank = |of: fn(&Self) -> f64| percentiles(found.iter().map(|found| (of(found), 1.0)), [rank]);
        let ([requests], [tokens]) = at_rank(|found| found.requests).zip(at_rank(|found| found.tokens))?;
        Some(Self { requests, tokens })
    }
}
