//! A month's usage for finance: few columns, and money that adds up to the cent.

use std::collections::BTreeMap;
use std::fmt;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_ledger::{Billed, Error, Payer, Range, Reader};
use weir_types::{Name, words};

use crate::text::{self, Table, count};

const MAX_EVENTS: u32 = 10_000;
const FIGURES: [&str; 7] =
    ["requests", "prompt_tokens", "cached_tokens", "output_tokens", "cost", "estimated", "unpriced_requests"];

words! {
    Column {
        Tenant = "tenant",
        Key = "key",
        Model = "model",
    }
}

/// As a query string: `month=2026-12&by=tenant,key`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StatementQuery {
    /// This month by default.
    pub month: Option<String>,
    /// `tenant` by default.
    pub by: Option<String>,
    pub tenant: Option<String>,
    pub key: Option<String>,
    /// By default, the one that the gateway last had.
    pub time_zone: Option<String>,
}

/// Its `Display` is the text for a terminal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub month: String,
    pub time_zone: String,
    #[serde(flatten)]
    pub range: Range,
    /// Whether the month is over.
    pub is_final: bool,
    pub by: Vec<Column>,
    pub lines: Vec<Line>,
    pub total: Line,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Line {
    #[serde(flatten)]
    pub names: BTreeMap<Column, Option<Name>>,
    pub requests: u64,
    pub prompt_tokens: u64,
    /// They are part of the prompt.
    pub cached_tokens: u64,
    pub output_tokens: u64,
    /// In whole cents. `None` if no request had a price.
    pub cost: Option<f64>,
    /// The figures that rest in part on estimates.
    pub estimated: Vec<String>,
    pub unpriced_requests: u64,
}

pub fn statement(reader: &Reader, query: &StatementQuery, now: Timestamp) -> Result<Statement, Error> {
    let zone_name = query.time_zone.clone().map_or_else(|| recorded_zone(reader), Ok)?;
    let zone = TimeZone::get(&zone_name)
        .map_err(|_| Error::BadQuery(format!("{zone_name:?} is not a time zone like Asia/Shanghai")))?;
    let month = query
        .month
        .clone()
        .unwrap_or_else(|| now.to_zoned_datetime(zone.clone()).strftime("%Y-%m").to_string());
    let range = month_range(&month, &zone)
        .map_err(|_| Error::BadQuery(format!("month: {month:?} is not a month like 2026-12")))?;
    let by = query.by.as_deref().unwrap_or("tenant").split(',').map(|name| name.trim().parse::<Column>());
    let by = by.collect::<Result<Vec<_>, _>>().map_err(|error| Error::BadQuery(format!("by: {error}")))?;

    let mut usage = reader.usage(range, query.tenant.as_deref())?;
    round_to_cents(&mut usage);
    usage.retain(|payer, _| query.key.as_ref().is_none_or(|key| payer.key == key));
    let (mut groups, mut total) = (BTreeMap::<Vec<Name>, Billed>::new(), Billed::default());
    for (Payer { tenant, key, model }, billed) in usage {
        let names = by.iter().map(|column| [&tenant, &key, &model][*column as usize].clone());
        *groups.entry(names.collect()).or_default() += billed;
        total += billed;
    }
    let lines = groups.into_iter().map(|(names, billed)| {
        let names = names.into_iter().map(|name| Some(name).filter(|name| !name.is_empty()));
        Line::new(by.iter().copied().zip(names).collect(), billed)
    });
    let (lines, total) = (lines.collect(), Line::new(BTreeMap::new(), total));
    Ok(Statement { month, time_zone: zone_name, range, is_final: range.to <= now, by, lines, total })
}

fn recorded_zone(reader: &Reader) -> Result<String, Error> {
    let events =
        reader.events(Range { from: Timestamp::UNIX_EPOCH, to: Timestamp::MAX }, None, MAX_EVENTS)?;
    let last = events.iter().rfind(|event| event.kind == weir_types::ServiceEventKind::Config);
    Ok(last.and_then(|event| event.settings.get("time_zone")).map_or("UTC", |it| it.trim_matches('"')).into())
}

fn month_range(month: &str, zone: &TimeZone) -> Result<Range, jiff::Error> {
    let first: Date = format!("{month}-01").parse()?;
    let start = |date: Date| date.to_zoned_datetime(zone.clone()).map(|start| start.timestamp());
    Ok(Range { from: start(first)?, to: start(first.checked_add(1.month())?)? })
}

/// Each tenant's cost is rounded, and its cents go to its lines by largest remainder. So every grouping has the same
/// total, and no tenant's figure depends on another's. Costs are in cents afterwards.
fn round_to_cents(usage: &mut BTreeMap<Payer, Billed>) {
    let mut lines: Vec<_> =
        usage.iter_mut().map(|(payer, billed)| (&payer.tenant, &mut billed.cost)).collect();
    for lines in lines.chunk_by_mut(|a, b| a.0 == b.0) {
        lines.iter_mut().for_each(|(_, cost)| **cost *= 100.0);
        let spare = lines.iter().map(|(_, cents)| cents.fract()).sum::<f64>().round() as usize;
        lines.sort_by(|a, b| b.1.fract().total_cmp(&a.1.fract()));
        for (place, (_, cents)) in lines.iter_mut().enumerate() {
            **cents = cents.trunc() + f64::from(place < spare);
        }
    }
}

impl Line {
    fn new(names: BTreeMap<Column, Option<Name>>, billed: Billed) -> Self {
        let Billed { requests, prompt_tokens, cached_tokens, output_tokens, unpriced_requests, .. } = billed;
        let doubts = [
            ("prompt_tokens", billed.estimated_requests),
            ("cached_tokens", billed.estimated_cached_requests),
            ("output_tokens", billed.estimated_requests),
            ("cost", billed.estimated_cost_requests),
        ];
        Self {
            names,
            requests,
            prompt_tokens,
            cached_tokens,
            output_tokens,
            cost: (unpriced_requests < requests).then_some(billed.cost / 100.0),
            estimated: doubts
                .iter()
                .filter(|(_, count)| *count > 0)
                .map(|(name, _)| name.to_string())
                .collect(),
            unpriced_requests,
        }
    }

    fn name(&self, column: Column) -> Option<&str> {
        self.names.get(&column)?.as_deref()
    }
}

impl Statement {
    /// With no row for the total, which a spreadsheet would count twice.
    pub fn to_csv(&self) -> std::io::Result<Vec<u8>> {
        let names = self.by.iter().map(|column| column.as_str());
        let header: Vec<_> = ["month"].into_iter().chain(names).chain(FIGURES).map(String::from).collect();
        let row = |line: &Line| -> Vec<Value> {
            let names = self.by.iter().map(|column| json!(line.name(*column)));
            let counts =
                [line.requests, line.prompt_tokens, line.cached_tokens, line.output_tokens].map(Value::from);
            let cost = json!(line.cost.map(|cost| format!("{cost:.2}")));
            let rest = [cost, json!(line.estimated.join(" ")), json!(line.unpriced_requests)];
            [json!(self.month)].into_iter().chain(names).chain(counts).chain(rest).collect()
        };
        text::csv(&header, &self.lines.iter().map(row).collect::<Vec<_>>())
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} in {}{}\n", self.month, self.time_zone, if self.is_final { "" } else { ", so far" })?;
        if self.lines.is_empty() {
            return writeln!(f, "Nothing was used.");
        }
        let mut table = Table::new("<".repeat(self.by.len()) + ">");
        table.row(
            self.by
                .iter()
                .map(|column| column.as_str())
                .chain(["requests", "prompt", "cached", "output", "cost"]),
        );
        for line in self.lines.iter().chain([&self.total]) {
            let names = self.by.iter().enumerate().map(|(place, column)| match line.names.is_empty() {
                true => if place == 0 { "total" } else { "" }.to_owned(),
                false => line.name(*column).unwrap_or("-").to_owned(),
            });
            let counts =
                [line.requests, line.prompt_tokens, line.cached_tokens, line.output_tokens].map(count);
            let figures =
                counts.into_iter().chain([text::or_missing(line.cost, |cost| format!("{cost:.2}"))]);
            table.row(names.chain(figures.zip(FIGURES).map(|(figure, name)| {
                if line.estimated.iter().any(|it| it == name) { format!("~{figure}") } else { figure }
            })));
        }
        write!(f, "{table}")?;
        if !self.total.estimated.is_empty() {
            writeln!(f, "\n~ rests in part on estimates, where the engine did not report a count.")?;
        }
        match self.total.unpriced_requests {
            0 => Ok(()),
            unpriced => writeln!(
                f,
                "\nThe cost leaves out {} for a model with no price.",
                text::counted(unpriced, "request")
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tenants_lines_add_up_to_its_rounded_cost_and_none_moves_by_a_cent() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut line = |key: u32| {
                let payer = Payer {
                    tenant: (key % 3).to_string().into(),
                    key: key.to_string().into(),
                    model: "m".into(),
                };
                (payer, Billed { cost: random.f64() * 0.03, ..Billed::default() })
            };
            let exact: BTreeMap<_, _> = (0..30).map(&mut line).collect();
            let mut rounded = exact.clone();
            round_to_cents(&mut rounded);
            let sum = |lines: &BTreeMap<Payer, Billed>| -> f64 {
                lines.iter().filter(|(payer, _)| payer.tenant == "1").map(|(_, billed)| billed.cost).sum()
            };
            assert_eq!(sum(&rounded), (sum(&exact) * 100.0).round());
            assert!(exact.values().zip(rounded.values()).all(|(a, b)| (a.cost * 100.0 - b.cost).abs() < 1.0));
        }
    }
}
