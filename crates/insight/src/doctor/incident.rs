//! Finds the incident within a range, so that the calm around it does not thin out the evidence.

use std::time::Duration;

use weir_ledger::Range;
use weir_types::{Outcome, Record};

use super::case::Case;
use super::harm::{MATERIAL_MS, MATERIAL_SLOWDOWN, has_failed, was_refused_for_room};
use super::rows::{Rows, backend, highest, tenant, wait_ms};

/// A stretch is worth extending over requests of which more than this share were harmed.
const HARMED_SHARE: f64 = 0.2;
/// Anything smaller or shorter is a burst, and is judged only as a part of the whole range.
const FEWEST_HARMED_ROWS: f64 = 8.0;
const SHORTEST_SECONDS: f64 = 15.0;
const NOTICED_LOSS_MS: f64 = 250.0;
/// Of all the harm in the range, what a single incident holds.
const SINGLE_SHARE: f64 = 0.75;
const MARGIN: Duration = Duration::from_secs(1);

pub struct Incident {
    pub range: Range,
    /// Whether it is only one of many such spells, so that the whole range has more to tell.
    pub recurs: bool,
}

/// The stretch of arrivals with the most harm, of the gravest kind that has one.
pub fn find(case: &Case<'_>) -> Option<Incident> {
    let is_slow_or_failed = |row: &Record| {
        let is_slowed = case.unloaded.slowdown(row) >= Some(MATERIAL_SLOWDOWN)
            && case.unloaded.lost_ms(row) >= NOTICED_LOSS_MS;
        wait_ms(row) > MATERIAL_MS || was_refused_for_room(row) || has_failed(row) || is_slowed
    };
    let kinds: [&dyn Fn(&Record) -> bool; 4] = [
        &is_slow_or_failed,
        &|row| row.outcome == Some(Outcome::ClientGone),
        &|row| row.phases.deliver_ms + row.phases.receive_ms + row.phases.prepare_ms > MATERIAL_MS,
        &|row| row.outcome == Some(Outcome::Truncated),
    ];
    let asked = case.observations.range;
    let arrivals = case.chosen.only(|row| row.arrived_at >= asked.from);
    // The harm to one tenant, or on one backend, is lost among many requests that fare well.
    let (tenants, backends) = (arrivals.by(tenant), arrivals.by(backend));
    kinds.into_iter().find_map(|is_harmed| {
        let groups = tenants.values().chain(backends.values()).chain([&arrivals]);
        let (found, _) = highest(groups.filter_map(|rows| worst_stretch(rows, is_harmed)))?;
        let range = with_slow_spell(found, case).widened(MARGIN).within(asked);
        let harmed = arrivals.only(is_harmed);
        let within = harmed.only(|row| (range.from..=range.to).contains(&row.arrived_at));
        Some(Incident { range, recurs: within.share_of(&harmed) < SINGLE_SHARE })
    })
}

/// Latency may stay up after the worst has passed, and those requests are evidence too.
fn with_slow_spell(worst: Range, case: &Case<'_>) -> Range {
    let spell = case.onset.as_ref().and_then(|onset| Some((onset.at, onset.after.rows.0.last()?.arrived_at)));
    match spell {
        Some((from, to)) if from <= worst.to && to > worst.to => Range { to, ..worst },
        _ => worst,
    }
}

/// With its score. This is Kadane's search for the run with the greatest sum.
fn worst_stretch(rows: &Rows<'_>, is_harmed: &dyn Fn(&Record) -> bool) -> Option<(Range, f64)> {
    let (mut from, mut sum, mut best) = (None, 0.0, None::<(Range, f64)>);
    for row in &rows.0 {
        sum += f64::from(is_harmed(row)) - HARMED_SHARE;
        if sum <= 0.0 {
            (from, sum) = (None, 0.0);
            continue;
        }
        let stretch = Range { from: *from.get_or_insert(row.arrived_at), to: row.arrived_at };
        if stretch.seconds() >= SHORTEST_SECONDS && best.is_none_or(|(_, most)| sum > most) && is_harmed(row)
        {
            best = Some((stretch, sum));
        }
    }
    best.filter(|(_, sum)| *sum >= FEWEST_HARMED_ROWS * (1.0 - HARMED_SHARE))
}
