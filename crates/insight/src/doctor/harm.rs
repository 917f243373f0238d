//! Whether requests suffer enough for a latency finding: by waiting, or by slow answers. Also which have failed.

use std::collections::BTreeMap;

use weir_types::{HeldBy, Name, Outcome, Reason, Record};

use super::rows::{Rows, gap_ms, output_tokens, ratio, wait_ms};
use super::{Layer, Severity};

pub const MATERIAL_MS: f64 = 1000.0;
/// Fewer requests are an anecdote.
pub const FEWEST_ROWS: usize = 3;
const MATERIAL_P99_MS: f64 = 3000.0;
const MATERIAL_REFUSED_SHARE: f64 = 0.02;
pub const MATERIAL_SLOWDOWN: f64 = 2.0;
/// The fastest streams of a backend show what it does unloaded. Not the very fastest, which a buffer can fake.
const UNLOADED_QUANTILE: f64 = 0.02;

#[derive(Clone)]
pub struct Waits<'a> {
    /// Those that waited over a second, or were refused for lack of room.
    pub victims: Rows<'a>,
    pub victim_share: f64,
    pub refused_share: f64,
    pub p50_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
    /// Where most of the waiting was.
    pub layer: Layer,
    pub layer_share: f64,
    /// What held them longest, if that was in our queue.
    pub held_by: Option<HeldBy>,
}

pub fn was_refused_for_room(row: &Record) -> bool {
    const FOR_ROOM: [Reason; 8] = [
        Reason::QueueFull,
        Reason::QueueTimeout,
        Reason::PatienceExpired,
        Reason::WouldBeLate,
        Reason::PoolFull,
        Reason::GatewayFull,
        Reason::RetryBudget,
        Reason::EngineOverloaded,
    ];
    row.reason.is_some_and(|reason| FOR_ROOM.contains(&reason))
}

pub fn has_failed(row: &Record) -> bool {
    match row.outcome {
        _ if row.reason == Some(Reason::Cancelled) => false,
        Some(Outcome::StreamBroken | Outcome::UpstreamError) => !was_refused_for_room(row),
        Some(Outcome::Timeout) => row.reason != Some(Reason::ReceiveTimeout),
        _ => row.reason == Some(Reason::NoBackend),
    }
}

impl<'a> Waits<'a> {
    /// `None` unless the waiting is material.
    pub fn of(rows: &Rows<'a>) -> Option<Self> {
        let victims = rows.only(|row| wait_ms(row) > MATERIAL_MS || was_refused_for_room(row));
        if victims.len() < FEWEST_ROWS {
            return None;
        }
        let [p50_ms, p95_ms, p99_ms] =
            [0.5, 0.95, 0.99].map(|q| rows.quantile(q, wait_ms).unwrap_or_default());
        let refused_share = victims.only(was_refused_for_room).share_of(rows);
        if p95_ms <= MATERIAL_MS && p99_ms <= MATERIAL_P99_MS && refused_share < MATERIAL_REFUSED_SHARE {
            return None;
        }
        // One that we refused at once has no wait, and still counts as ours.
        let ours_ms = |row: &Record| match row.outcome {
            Some(Outcome::Refused) => row.phases.queue_ms.max(MATERIAL_MS),
            _ => row.phases.queue_ms,
        };
        let ours = victims.sum(ours_ms);
        let our_share = ratio(ours, ours + victims.sum(|row| row.phases.engine_wait_ms));
        let is_ours = our_share >= 0.5;
        Some(Self {
            victim_share: victims.share_of(rows),
            held_by: victims.largest(|row| row.held_by, ours_ms).map(|(limit, _)| limit).filter(|_| is_ours),
            layer: if is_ours { Layer::OurQueue } else { Layer::EngineQueue },
            layer_share: our_share.max(1.0 - our_share),
            victims,
            refused_share,
            p50_ms,
            p95_ms,
            p99_ms,
        })
    }

    pub fn severity(&self) -> Severity {
        let is_grave = self.p95_ms > 10.0 * MATERIAL_MS || self.refused_share > 0.1;
        if is_grave { Severity::Critical } else { Severity::Warning }
    }
}

/// The gap between tokens of each backend and model with little else to do.
pub struct Unloaded(BTreeMap<(Option<Name>, Option<Name>), f64>);

/// How fast the median answer is written.
#[derive(Clone, Copy)]
pub struct Pace {
    pub tokens_per_second: f64,
    pub unloaded_tokens_per_second: f64,
    pub slowdown: f64,
    /// By the mean answer, against its unloaded time.
    pub lost_ms: f64,
}

impl Unloaded {
    pub fn of(rows: &Rows<'_>) -> Self {
        let engines = rows.by(|row| Some((row.backend.clone(), row.model.clone())));
        let gap = |rows: &Rows<'_>| rows.quantile(UNLOADED_QUANTILE, gap_ms);
        Self(engines.into_iter().filter_map(|(engine, rows)| Some((engine, gap(&rows)?))).collect())
    }

    pub fn slowdown(&self, row: &Record) -> Option<f64> {
        Some(gap_ms(row)? / self.0.get(&(row.backend.clone(), row.model.clone()))?)
    }

    pub fn lost_ms(&self, row: &Record) -> f64 {
        let lost = self.slowdown(row).zip(gap_ms(row)).map(|(slowdown, gap)| gap - gap / slowdown);
        lost.unwrap_or_default() * output_tokens(row)
    }

    /// `None` with too few answers to tell.
    pub fn pace(&self, rows: &Rows<'_>) -> Option<Pace> {
        let timed = rows.only(|row| gap_ms(row).is_some());
        let tokens_per_second = 1e3 / timed.quantile(0.5, gap_ms)?;
        let slowdown = timed.quantile(0.5, |row| self.slowdown(row))?;
        (timed.len() >= FEWEST_ROWS).then(|| Pace {
            tokens_per_second,
            unloaded_tokens_per_second: tokens_per_second * slowdown,
            slowdown,
            lost_ms: timed.mean(|row| self.lost_ms(row)),
        })
    }
}

impl Pace {
    pub fn is_harmed(&self) -> bool {
        self.slowdown >= MATERIAL_SLOWDOWN && self.lost_ms >= MATERIAL_MS
    }
}
