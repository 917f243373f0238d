//! Reads a recording through the questions that a ledger and a gateway's admin port both answer.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use weir_ledger::{Error, ListQuery, Order, Range, Reader, Selection};
use weir_types::{Record, ServiceEvent, ServiceEventKind};

use super::recording::{EngineFacts, Recording};
use super::{MAX_REQUESTS, Problem};
use crate::report::{Report, ReportQuery, report};
use crate::samples::History;

const DEFAULT_SPAN: Duration = Duration::from_hours(1);
const PAGE_ROWS: u32 = 10_000;
/// As many as the admin port gives.
pub const PAGE_EVENTS: u32 = 1000;
const MOST_EVENT_PAGES: usize = 50;

pub trait Archive {
    type Error: From<Problem>;

    fn report(&self, query: &ReportQuery) -> Result<Report, Self::Error>;
    fn requests(&self, query: &ListQuery) -> Result<Vec<Record>, Self::Error>;
    fn samples(&self, range: Range) -> Result<History, Self::Error>;
    /// The last [`PAGE_EVENTS`], oldest first.
    fn events(&self, range: Range) -> Result<Vec<ServiceEvent>, Self::Error>;
}

impl Archive for Reader {
    type Error = Error;

    fn report(&self, query: &ReportQuery) -> Result<Report, Error> {
        report(self, query, Timestamp::now())
    }

    fn requests(&self, query: &ListQuery) -> Result<Vec<Record>, Error> {
        self.list(query, Timestamp::now())
    }

    fn samples(&self, range: Range) -> Result<History, Error> {
        History::read(self, range)
    }

    fn events(&self, range: Range) -> Result<Vec<ServiceEvent>, Error> {
        Reader::events(self, range, None, PAGE_EVENTS)
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::BadQuery(problem.to_string())
    }
}

impl Recording {
    /// A range with no start is the last hour that the ledger has.
    pub fn read<A: Archive>(archive: &A, selection: &Selection, now: Timestamp) -> Result<Self, A::Error> {
        Self::read_start(archive, selection, now, None)
    }

    /// With `most_requests`, a range that has more is cut short, where it would otherwise be refused.
    pub fn read_start<A: Archive>(
        archive: &A,
        selection: &Selection,
        now: Timestamp,
        most_requests: Option<u32>,
    ) -> Result<Self, A::Error> {
        let mut range = selection.range(now).map_err(|error| Problem::BadRange(error.to_string()))?;
        let within = |range: Range| Selection {
            filters: selection.filters.clone(),
            ..Selection::between(range.from, range.to.min(now).max(range.from))
        };
        if selection.since.is_none() && selection.from.is_none() {
            let newest =
                ListQuery { order: Order::Newest, limit: Some(1), thorough: true, selection: within(range) };
            let last = archive.requests(&newest)?.pop().ok_or(Problem::NoRequests)?.arrived_at;
            let last = Range { from: last, to: last };
            range = Range {
                from: last.widened(DEFAULT_SPAN).from,
                to: last.widened(Duration::from_micros(1)).to,
            };
        }
        let summary = archive.report(&ReportQuery { selection: within(range), ..ReportQuery::default() })?;
        if let Some(most) = most_requests.filter(|most| summary.total.requests > u64::from(*most)) {
            let Range { from, to } = summary.basis.range;
            let length = to.duration_since(from).mul_f64(f64::from(most) / summary.total.requests as f64);
            range = Range { from, to: from.checked_add(length).unwrap_or(to) };
        } else if summary.total.requests > MAX_REQUESTS as u64 {
            return Err(Problem::TooManyRequests(summary.total.requests).into());
        }

        let mut recording = None;
        each_record(archive, &within(range), |record| {
            let recording =
                recording.get_or_insert_with(|| Self::new(Range { from: record.arrived_at, ..range }));
            recording.range.to = record.arrived_at;
            recording.add(record);
            Ok(())
        })?;
        let mut recording = recording.ok_or(Problem::NoRequests)?;
        recording.dropped_rows = summary.basis.dropped_rows;
        recording.engines = engine_facts(&archive.samples(recording.range)?, &recording);
        recording.add_events(&events_since_start(archive, recording.range)?);
        Ok(recording)
    }
}

/// Oldest first, a page at a time.
pub fn each_record<A: Archive>(
    archive: &A,
    selection: &Selection,
    mut visit: impl FnMut(&Record) -> Result<(), A::Error>,
) -> Result<(), A::Error> {
    let mut query = ListQuery {
        order: Order::Oldest,
        limit: Some(PAGE_ROWS),
        thorough: true,
        selection: selection.clone(),
    };
    let mut seen = HashSet::new();
    loop {
        let page = archive.requests(&query)?;
        page.iter().filter(|record| !seen.contains(&record.uid)).try_for_each(&mut visit)?;
        let Some(last) = page.last().filter(|_| page.len() == PAGE_ROWS as usize) else { return Ok(()) };
        // The next page starts with this one's last instant, which other requests may share.
        let at_the_end = page.iter().rev().take_while(|record| record.arrived_at == last.arrived_at);
        seen = at_the_end.map(|record| record.uid.clone()).collect();
        let skipped = Duration::from_micros((page[0].arrived_at == last.arrived_at).into());
        query.selection.from = Some(last.arrived_at.checked_add(skipped).unwrap_or(Timestamp::MAX));
        query.selection.since = None;
    }
}

/// Each is the greatest among the engines.
fn engine_facts(history: &History, recording: &Recording) -> EngineFacts {
    let figures = |name: &'static str| {
        let engines = recording.backends.iter().filter_map(|backend| history.backends.get(backend));
        engines.map(move |steps| steps.iter().filter_map(move |step| step.figures.get(name)))
    };
    let most = |name| figures(name).flatten().map(|figure| figure.max).reduce(f64::max);
    let mean = |name| {
        let means = figures(name).filter_map(|steps| {
            let sums = steps.map(|figure| (figure.mean * f64::from(figure.count), f64::from(figure.count)));
            sums.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).map(|(sum, count)| sum / count)
        });
        means.reduce(f64::max)
    };
    EngineFacts {
        slots: None,
        kv_size_tokens: most("kv_size_tokens"),
        most_running: most("running"),
        mean_running: mean("running"),
        mean_bypass_requests: mean("bypass_requests"),
        mean_prefix_hit_rate: mean("prefix_hit_rate"),
    }
}

/// Oldest first, from at least the last config before the range to the range's end.
fn events_since_start<A: Archive>(archive: &A, range: Range) -> Result<Vec<ServiceEvent>, A::Error> {
    let (mut events, mut to) = (Vec::new(), range.to);
    for _ in 0..MOST_EVENT_PAGES {
        let page = archive.events(Range { from: Timestamp::UNIX_EPOCH, to })?;
        let has_start =
            page.iter().any(|event| event.kind == ServiceEventKind::Config && event.at <= range.from);
        let earlier =
            page.first().filter(|_| !has_start && page.len() == PAGE_EVENTS as usize).map(|first| first.at);
        events.splice(..0, page);
        let Some(earlier) = earlier else { break };
        to = earlier;
    }
    Ok(events)
}
