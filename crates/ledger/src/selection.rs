//! Which requests a question is about.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_types::{Name, Record};

use crate::error::Result;
use crate::{Dimension, Error};

/// A range of arrival times and filters. As a query string: `since=15m&tenant=etl&tag:app=support`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    /// A span such as `15m`, counted back from `to` or from now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Timestamp>,
    /// Not included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Timestamp>,
    #[serde(flatten)]
    pub filters: BTreeMap<Dimension, String>,
}

/// From `from` up to, but not including, `to`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Range {
    /// `margin` wider at each end.
    pub fn widened(self, margin: Duration) -> Self {
        Self { from: before(self.from, margin), to: self.to.checked_add(margin).unwrap_or(Timestamp::MAX) }
    }

    pub fn seconds(self) -> f64 {
        self.to.duration_since(self.from).as_secs_f64()
    }

    /// The part that lies in `other`, which is empty if they do not meet.
    pub fn within(self, other: Self) -> Self {
        let from = self.from.max(other.from).min(self.to);
        Self { from, to: self.to.min(other.to).max(from) }
    }

    /// From a request's arrival to its end, which is never empty.
    pub fn of(record: &Record) -> Self {
        let took = Duration::from_micros(((record.total_ms * 1e3) as u64).max(1));
        Self { from: record.arrived_at, to: record.arrived_at.checked_add(took).unwrap_or(record.arrived_at) }
    }
}

/// Dimensions, each with the values that it may have.
pub(crate) type Filters = Vec<(Dimension, Vec<Name>)>;

impl Selection {
    pub fn between(from: Timestamp, to: Timestamp) -> Self {
        Self { from: Some(from), to: Some(to), ..Self::default() }
    }

    pub fn with(mut self, dimension: Dimension, value: impl Into<String>) -> Self {
        self.filters.insert(dimension, value.into());
        self
    }

    /// An end that was left open is the start of 1970, or the end of time.
    pub fn range(&self, now: Timestamp) -> Result<Range> {
        let from = match (&self.since, self.from) {
            (Some(_), Some(_)) => return Err(Error::BadQuery("give either since or from, not both".into())),
            (Some(since), None) => before(self.to.unwrap_or(now), parse_span("since", since)?),
            (None, from) => from.unwrap_or_default().max(Timestamp::UNIX_EPOCH),
        };
        let to = self.to.unwrap_or(Timestamp::MAX);
        if to < from {
            return Err(Error::BadQuery(format!("the range ends ({to}) before it starts ({from})")));
        }
        Ok(Range { from, to })
    }

    /// Finds a fault in the range or the filters without opening a ledger.
    pub fn check(&self, now: Timestamp) -> Result<()> {
        self.range(now).and(self.checked_filters()).map(drop)
    }

    pub(crate) fn checked_filters(&self) -> Result<Filters> {
        let checked = self.filters.iter().map(|(dimension, filter)| {
            Ok((dimension.clone(), dimension.values(filter).map_err(Error::BadQuery)?))
        });
        checked.collect()
    }
}

/// `name` is the parameter that an error blames.
pub fn parse_span(name: &str, text: &str) -> Result<Duration> {
    humantime::parse_duration(text)
        .map_err(|_| Error::BadQuery(format!("{name}: {text:?} is not a span such as 30s, 15m, 2h or 7d")))
}

/// Stops at the start of 1970.
pub(crate) fn before(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_sub(span).unwrap_or_default().max(Timestamp::UNIX_EPOCH)
}
