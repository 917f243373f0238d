//! Delivers parcels so that nothing counts twice, however often it is sent.
//!
//! A row that is sent again replaces itself. Cells add up, so they go last, in one block with a receipt, and a
//! shipment whose receipt is there is not sent again. If an earlier try is still running, its token stops the later.

use std::convert::Infallible;

use serde::{Deserialize, Serialize};

use super::client::ClickHouse;
use super::parcel::{Parcel, TABLES, put_line};
use super::terms::ReaderSettings;
use super::{expiry, text};
use crate::error::Result;
use crate::rollup::arrays::Arrays;
use crate::rollup::{Cell, TIERS, each_rollup, tier_ages};
use crate::{Billed, Payer, Range};

const OLDEST_VERSION: u32 = 25;
/// What `requests` has gained since format 1. ClickHouse would drop a field that has no column, and say nothing.
const ADDED_COLUMNS: [(&str, &str); 14] = [
    ("estimated_cached_tokens", "Nullable(UInt32) AFTER cached_tokens"),
    ("cost_source", "LowCardinality(Nullable(String)) AFTER cost"),
    ("session", "Nullable(String) AFTER retry"),
    ("session_source", "LowCardinality(Nullable(String)) AFTER session"),
    ("parent_session", "Nullable(String) AFTER session_source"),
    ("turn", "Nullable(UInt32) AFTER parent_session"),
    ("recomputed_tokens", "Nullable(UInt32) AFTER estimated_cached_tokens"),
    ("key", "Nullable(String) AFTER tenant"),
    ("requested_model", "LowCardinality(Nullable(String)) AFTER model"),
    ("engine_wait_known", "Nullable(Bool) AFTER network_ms"),
    ("decode_lost_ms", "Nullable(Float64) AFTER blame"),
    (
        "decode_blame",
        "Array(Tuple(tenant String, share Float64, requests UInt32, mean_prompt_tokens UInt32)) AFTER decode_lost_ms",
    ),
    ("decode_progress", "Array(UInt32) AFTER decode_blame"),
    ("unread_prompt_tokens", "Nullable(UInt32) AFTER recomputed_tokens"),
];

/// No two shipments have the same.
#[derive(Debug, Clone, Copy)]
pub struct Seal {
    /// Drawn at each start, so that a copy of a data directory does not pass for the original.
    pub sender: i64,
    /// Rises from 1. A shipment is sealed only once the one before it has arrived.
    pub sequence: i64,
}

pub struct Shipment {
    pub seal: Seal,
    pub parcel: Parcel,
    pub span: Option<Range>,
    pub may_have_arrived: bool,
}

#[derive(Default, Serialize)]
struct Rollup {
    width: i64,
    detail: u8,
    start: i64,
    series: String,
    #[serde(flatten)]
    cell: Arrays,
    expires: u32,
    #[serde(flatten)]
    receipt: Option<Receipt>,
}

#[derive(Serialize)]
struct Receipt {
    shipment: i64,
    first_micros: i64,
    last_micros: i64,
}

#[derive(Serialize, Deserialize)]
pub struct UsageRow {
    #[serde(flatten)]
    pub payer: Payer,
    #[serde(flatten)]
    pub billed: Billed,
}

impl Shipment {
    pub fn deliver(self, to: &ClickHouse, terms: &ReaderSettings) -> Result<()> {
        let Seal { sender, sequence } = self.seal;
        let receipts = format!("{}.rollups WHERE width = 0 AND detail = 0 AND start = {sender}", to.database);
        if self.may_have_arrived && to.value::<i64>("max(shipment)", &receipts)? >= sequence {
            return Ok(());
        }
        let token = format!("{sender}/{sequence}");
        for (table, lines) in TABLES.iter().zip(&self.parcel.lines).filter(|(_, lines)| !lines.is_empty()) {
            to.insert(table, &token, lines)?;
        }
        if !self.parcel.usage.0.is_empty() {
            to.insert("usage", &token, &self.usage(terms))?;
        }
        to.insert("rollups", &token, &self.rollups(terms))
    }

    fn usage(&self, terms: &ReaderSettings) -> Vec<u8> {
        let mut lines = Vec::new();
        for ((start, payer), &billed) in &self.parcel.usage.0 {
            let mut row = serde_json::json!(UsageRow { payer: payer.clone(), billed });
            (row["start"], row["expires"]) =
                ((*start).into(), expiry(start + 86_400, terms.rollup_age).into());
            (row["sender"], row["shipment"]) = (self.seal.sender.into(), self.seal.sequence.into());
            put_line(&mut lines, &row);
        }
        lines
    }

    fn rollups(self, terms: &ReaderSettings) -> Vec<u8> {
        let (mut lines, mut total) = (Vec::new(), Cell::default());
        self.parcel.cells.values().for_each(|cell| total.merge(cell));
        let ages = tier_ages(terms.rollup_age);
        let Ok(()) = each_rollup(self.parcel.cells, |width, detail, cells| {
            let age = ages[TIERS.partition_point(|&finer| finer < width)];
            for (&(start, ref series), cell) in cells {
                let (series, cell) = (serde_json::to_string(series).unwrap_or_default(), Arrays::of(cell));
                let expires = expiry(start + width, age);
                put_line(
                    &mut lines,
                    &Rollup { width, detail: detail as u8, start, series, cell, expires, receipt: None },
                );
            }
            Ok::<_, Infallible>(())
        });
        let receipt = Rollup {
            start: self.seal.sender,
            series: serde_json::to_string(terms).unwrap_or_default(),
            cell: Arrays::of(&total).only_counts(),
            expires: u32::MAX,
            receipt: Some(Receipt {
                shipment: self.seal.sequence,
                first_micros: self.span.map_or(i64::MAX, |span| span.from.as_microsecond()),
                last_micros: self.span.map_or(0, |span| span.to.as_microsecond()),
            }),
            ..Rollup::default()
        };
        put_line(&mut lines, &receipt);
        lines
    }
}

/// Where all the tables and columns exist, it needs no right to make one.
pub fn prepare(server: &ClickHouse) -> Result<()> {
    let version = server.version()?;
    match version.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
        Some(OLDEST_VERSION..) => {}
        Some(_) => {
            return Err(
                server.fault(format!("it is version {version}, and {OLDEST_VERSION} or later is needed"))
            );
        }
        None => return Err(server.fault(format!("it is not ClickHouse's HTTP port; it sent {version:?}"))),
    }
    let database = text(server.database.trim_matches('`'));
    create_tables(server, &database)?;
    add_columns(server, &database)
}

fn create_tables(server: &ClickHouse, database: &str) -> Result<()> {
    let names = TABLES.iter().chain(&["usage", "rollups"]).map(|table| text(table)).collect::<Vec<_>>();
    let ours = format!("system.tables WHERE database = {database} AND name IN ({})", names.join(", "));
    if server.value::<usize>("count()", &ours)? == names.len() {
        return Ok(());
    }
    let lines = include_str!("tables.sql").lines().filter(|line| !line.starts_with("--"));
    let statements = lines.collect::<Vec<_>>().join("\n").replace("{db}", &server.database);
    statements.split(';').try_for_each(|statement| server.execute(statement.trim().into()))
}

fn add_columns(server: &ClickHouse, database: &str) -> Result<()> {
    let columns = format!("system.columns WHERE database = {database} AND table = 'requests'");
    let present: Vec<String> = server.value("groupArray(name)", &columns)?;
    let mut missing = ADDED_COLUMNS.iter().filter(|(name, _)| !present.iter().any(|column| column == name));
    missing.try_for_each(|(name, kind)| {
        let table = format!("{}.requests", server.database);
        server.execute(format!("ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {name} {kind}").into())
    })
}
