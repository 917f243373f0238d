//! Why it is slow, whether more replicas would help, and what to change.
//!
//! A `Case` holds a stretch's requests and the few measures of harm that the checks share. Each check drafts at most
//! one finding, and `rank` puts causes above their symptoms. `remedies` then replays the stretch with each change.

mod batch;
mod case;
mod change;
mod checks;
mod diagnosis;
mod draft;
mod harm;
mod incident;
mod observations;
mod onset;
mod remedies;
mod render;
mod rows;
mod summary;

use jiff::Timestamp;
use weir_ledger::{Error, Range, Reader, Selection};
use weir_types::Record;

use self::case::Case;
pub use self::change::Change;
pub use self::diagnosis::{
    Callers, Diagnosis, Finding, FindingId, HeavyPhase, Helps, Layer, NotChecked, Severity, Status,
};
use self::draft::Draft;
use self::observations::Source;
pub use self::remedies::{Advice, Outlook, Remedy, SideEffect, advise, stretch_to_replay};

const DEFAULT_SPAN: &str = "5m";
/// An incident that fills this much of the range is not read a second time.
const WHOLE_SHARE: f64 = 0.95;
/// An alert asks again and again, in a process that must stay small, so it reads this much less.
const BRIEF_THINNING: u32 = 10;

/// Examines the last 5 minutes, unless the selection has a start.
pub fn doctor(reader: &Reader, selection: &Selection, now: Timestamp) -> Result<Diagnosis, Error> {
    doctor_with_open(reader, selection, Vec::new(), now)
}

/// Also counts requests that have not ended, which in a deep overload are most of them.
pub fn doctor_with_open(
    reader: &Reader,
    selection: &Selection,
    open: Vec<Record>,
    now: Timestamp,
) -> Result<Diagnosis, Error> {
    read_and_diagnose(reader, selection, open, now, 1)
}

/// The last few minutes, from a smaller sample.
pub fn doctor_briefly(reader: &Reader, open: Vec<Record>, now: Timestamp) -> Result<Diagnosis, Error> {
    read_and_diagnose(reader, &Selection::default(), open, now, BRIEF_THINNING)
}

fn read_and_diagnose(
    reader: &Reader,
    selection: &Selection,
    open: Vec<Record>,
    now: Timestamp,
    thinning: u32,
) -> Result<Diagnosis, Error> {
    let mut selection = selection.clone();
    if selection.since.is_none() && selection.from.is_none() {
        selection.since = Some(DEFAULT_SPAN.into());
    }
    let asked = selection.range(now)?;
    let range = Range { from: asked.from, to: asked.to.min(now).max(asked.from) };
    let source = Source { reader, selection: &selection, open, thinning };
    let whole = source.read(range)?;
    let whole = Case::new(&whole);
    let check = |case: &Case<'_>| Vec::from_iter(checks::ALL.iter().filter_map(|check| check(case)));
    let mut rest = check(&whole);
    let is_explained = rest.iter().any(|draft| !draft.is_independent());
    let stretch = incident::find(&whole).filter(|incident| !(incident.recurs && is_explained));
    let stretch = stretch.filter(|it| !is_explained || it.range.seconds() < WHOLE_SHARE * range.seconds());
    let stretch = stretch.map(|incident| source.read(incident.range)).transpose()?;
    let stretch = stretch.as_ref().map(Case::new);

    let config = whole.observations.config.as_ref();
    let mut findings = draft::rank(stretch.as_ref().map(check).unwrap_or_default(), config);
    let incident = stretch.as_ref().filter(|_| !findings.is_empty());
    // What goes on all the time, and has no part in slowness, comes after the incident.
    let is_new = |draft: &Draft| !findings.iter().any(|finding| finding.id == draft.id());
    rest.retain(|draft| incident.is_none() || draft.is_independent() && is_new(draft));
    findings.extend(draft::rank(rest, config));

    let case = incident.unwrap_or(&whole);
    let last_request_at = reader.span().map(|span| span.to);
    let (status, verdict) = summary::verdict(case, &findings, last_request_at);
    let chosen = whole.observations.chosen();
    Ok(Diagnosis {
        status,
        verdict,
        phases: summary::heavy_phases(case, &findings),
        harmed: summary::harmed(case, &findings),
        in_force: summary::in_force(&findings, config),
        findings,
        advice: None,
        not_checked: summary::not_checked(&whole),
        range,
        incident: incident.map(|case| case.observations.range),
        filters: selection.filters.clone(),
        requests: chosen.iter().map(|row| row.weight).sum::<f64>().round() as u64,
        sampled: whole.observations.is_sampled,
        estimated_cache: case.rows.0.iter().any(|row| row.estimated_cached_tokens > Some(0)),
        last_request_at,
    })
}
