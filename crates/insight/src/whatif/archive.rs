//! Reads a recording through the questions that a ledger and a gateway's admin port both answer.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use weir_ledger::{Error, ListQuery, Order, Range, Reader, Selection, SqlQuery, SqlResult};
use weir_types::Record;

use super::recording::{EngineFacts, Recording};
use super::{MAX_REQUESTS, Problem};
use crate::report::{Report, ReportQuery, report};

const DEFAULT_SPAN: Duration = Duration::from_hours(1);
const PAGE_ROWS: u32 = 10_000;

pub trait Archive {
    type Error: From<Problem>;

    fn report(&self, query: &ReportQuery) -> Result<Report, Self::Error>;
    fn requests(&self, query: &ListQuery) -> Result<Vec<Record>, Self::Error>;
    fn sql(&self, query: &SqlQuery) -> Result<SqlResult, Self::Error>;
}

/// A data directory. It is opened for each question, so that a long read does not hold up its writer.
impl Archive for &Path {
    type Error = Error;

    fn report(&self, query: &ReportQuery) -> Result<Report, Error> {
        report(&Reader::open(self)?, query, Timestamp::now())
    }

    fn requests(&self, query: &ListQuery) -> Result<Vec<Record>, Error> {
        Reader::open(self)?.list(query, Timestamp::now())
    }

    fn sql(&self, query: &SqlQuery) -> Result<SqlResult, Error> {
        Reader::open(self)?.query(query)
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
        if summary.total.requests > MAX_REQUESTS as u64 {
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
        recording.engines = engine_facts(archive, &recording)?;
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

fn engine_facts<A: Archive>(archive: &A, recording: &Recording) -> Result<EngineFacts, A::Error> {
    let sql = format!(
        "SELECT backend, max(signals ->> 'kv_size_tokens'), max(signals ->> 'running'), avg(signals ->> 'running'),
             avg(bypass_requests), avg(signals ->> 'prefix_hit_rate')
         FROM engine_samples WHERE at >= '{:.6}' AND at <= '{:.6}' AND freshness = 'fresh' GROUP BY 1",
        recording.range.from, recording.range.to
    );
    let mut backends = archive.sql(&SqlQuery { sql, limit: None, timeout: Some("30s".into()) })?.rows;
    backends.retain(|row| {
        recording.backends.iter().any(|name| row.first().is_some_and(|cell| cell == name.as_str()))
    });
    let [kv_size_tokens, most_running, mean_running, mean_bypass_requests, mean_prefix_hit_rate] =
        [1, 2, 3, 4, 5]
            .map(|column| backends.iter().filter_map(|row| row.get(column)?.as_f64()).reduce(f64::max));
    Ok(EngineFacts { kv_size_tokens, most_running, mean_running, mean_bypass_requests, mean_prefix_hit_rate })
}
