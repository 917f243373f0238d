//! Two ranges of time side by side, with what the engine did kept apart from what the traffic did.

mod changes;
mod engine;
mod estimate;
mod latency;
mod ranges;
mod render;
mod side;
mod warnings;
mod workload;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_ledger::{Dimension, Error, LengthEdges, Range, Reader, Selection};
use weir_types::{ServiceEvent, ServiceEventKind};

pub use self::changes::SettingChange;
use self::changes::Step;
pub use self::estimate::{Difference, Verdict};
pub use self::latency::{Bucket, Figure, Measure, Share, ShareKind};
pub use self::ranges::CompareQuery;
pub use self::side::{Coverage, Side};
pub use self::warnings::{Warning, WarningKind};
pub use self::workload::{Check, Workload, WorkloadMeasure};

const MAX_ROWS_A_SIDE: u32 = 20_000;
const MAX_EVENTS: u32 = 10_000;
const MAX_LISTED_EVENTS: usize = 50;

/// Each field is described in `docs/output.md`. Its `Display` is the page for a terminal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// The verdict with its size, in a sentence or two.
    pub headline: String,
    /// Of the time that the engine takes for the same work.
    pub engine: Difference,
    pub workload: Workload,
    pub verdict: Verdict,
    pub warnings: Vec<Warning>,
    pub before: Coverage,
    pub after: Coverage,
    pub filters: BTreeMap<Dimension, String>,
    /// The one that the ranges lie around.
    pub event: Option<ServiceEvent>,
    pub settings_changed: Vec<SettingChange>,
    /// Notes, actions, starts, reloads, restarts and ejections from the start of one range to the end of the other.
    pub events: Vec<ServiceEvent>,
    /// Of every interval.
    pub confidence: f64,
    pub latency: Vec<Figure>,
    pub shares: Vec<Share>,
    pub buckets: Vec<Bucket>,
}

pub fn compare(reader: &Reader, query: &CompareQuery, now: Timestamp) -> Result<Comparison, Error> {
    let backend = query.selection.filters.get(&Dimension::Backend).map(String::as_str);
    let history = reader.events(Selection::default().range(now)?, backend, MAX_EVENTS)?;
    let ([before, after], event) = query.ranges(&history, now)?;
    let read = |name: &str, range: Range| {
        let filters = query.selection.filters.clone();
        let selection = Selection { filters, ..Selection::between(range.from, range.to) };
        let mut side = Side::new(range);
        let (basis, records) = reader.excerpt(&selection, now, MAX_ROWS_A_SIDE)?;
        records.iter().for_each(|record| side.add(record));
        if side.rows.is_empty() {
            let cause = match query.skip {
                _ if basis.cut_by_retention => "; retention has removed its rows",
                Some(_) => "; try a shorter --skip",
                None => "",
            };
            let range = render::range(Range { to: range.to.min(now).max(range.from), ..range });
            return Err(Error::BadQuery(format!("the {name} range, {range}, has no requests{cause}")));
        }
        if !selection.filters.is_empty() {
            side.set_all_traffic(
                &reader.excerpt(&Selection::between(range.from, range.to), now, MAX_ROWS_A_SIDE)?.1,
            );
        }
        Ok(side.resting_on(&basis))
    };
    let sides = [read("before", before)?, read("after", after)?];
    let comparison = Comparison::of(sides, &history, reader.output_length_edges());
    Ok(Comparison { event, filters: query.selection.filters.clone(), ..comparison })
}

impl Comparison {
    /// `history` is every event that is known, oldest first.
    pub fn of(mut sides: [Side; 2], history: &[ServiceEvent], output_edges: &LengthEdges) -> Self {
        sides.iter_mut().for_each(Side::cut_into_blocks);
        let [before, after] = sides.each_ref().map(Side::coverage);
        let (latency, shares) = (latency::overall(&sides), latency::shares(&sides));
        let engine = engine::change(sides.each_ref().map(|side| (&side.stays, side.blocks)));
        let steps = changes::replay(history);
        let changes = changes::during(&steps, &before, &after);
        let listed = steps.iter().filter(|Step { event, .. }| {
            (before.range.from..after.range.to).contains(&event.at)
                && !matches!(event.kind, ServiceEventKind::Seen | ServiceEventKind::Changed)
        });
        let mut events: Vec<_> = listed.rev().take(MAX_LISTED_EVENTS).map(Step::spelled_out).collect();
        events.reverse();
        let mut comparison = Self {
            workload: Workload::of(&sides),
            headline: String::new(),
            engine,
            verdict: Verdict::TooFewRequests,
            warnings: Vec::new(),
            filters: BTreeMap::new(),
            event: None,
            settings_changed: changes::net(&changes, &before, &after),
            events,
            confidence: estimate::CONFIDENCE,
            buckets: latency::by_bucket(&sides, output_edges),
            latency,
            shares,
            before,
            after,
        };
        comparison.warnings = warnings::about(&comparison, &sides, &changes);
        comparison.verdict = comparison.judge();
        comparison.headline = comparison.conclusion();
        comparison
    }

    /// Where the engine's speed is known and the gateway is unchanged, latency moves with the luck of the queue,
    /// which outlasts any block. So then only a change far beyond its interval counts.
    fn counts(&self, difference: &Difference) -> bool {
        let is_queue_luck = self.engine.change.is_some() && self.settings_changed.is_empty();
        let reach = difference.change_high.zip(difference.change_low).map_or(0.0, |(high, low)| high - low);
        let is_clear = matches!(difference.verdict, Verdict::Better | Verdict::Worse);
        is_clear && (!is_queue_luck || difference.change.is_some_and(|change| change.abs() > reach))
    }

    fn judge(&self) -> Verdict {
        let latency = self.latency.iter().map(|figure| &figure.difference);
        let figures = latency.chain(self.shares.iter().map(|share| &share.difference));
        let verdicts = figures.map(|difference| match difference.verdict {
            Verdict::Better | Verdict::Worse if !self.counts(difference) => Verdict::NoClearDifference,
            verdict => verdict,
        });
        Verdict::of_all(verdicts.chain([self.engine.verdict]))
    }
}
