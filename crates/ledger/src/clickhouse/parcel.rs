//! What waits in the spool: rows as ClickHouse takes them, and cells as the file keeps them.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use weir_types::{EngineSample, Record, ServiceEvent};

use super::expiry;
use crate::Options;
use crate::rollup::Cells;
use crate::rollup::codec::{put_bytes, put_integer, take_bytes, take_integer};
use crate::store::columns::without_nulls;
use crate::store::gaps::Gap;
use crate::store::keys::random_level;
use crate::usage::UsageLines;

/// Those that hold plain rows, in the order of [`Parcel::lines`].
pub const TABLES: [&str; 4] = ["requests", "engine_samples", "events", "gaps"];

/// In place of a series, it marks the lines of usage.
const USAGE: &[u8] = b"usage";

/// The work of one commit, or of several.
#[derive(Default)]
pub struct Parcel {
    pub lines: [Vec<u8>; TABLES.len()],
    pub cells: Cells,
    pub usage: UsageLines,
}

impl Parcel {
    /// Takes in one that a [`Packer`] has made. `None` if it is damaged.
    pub fn absorb(&mut self, mut packed: &[u8]) -> Option<()> {
        let bytes = &mut packed;
        for lines in &mut self.lines {
            lines.extend(take_bytes(bytes)?);
        }
        while !bytes.is_empty() {
            let (start, series, cell) =
                (take_integer(bytes)?.cast_signed(), take_bytes(bytes)?, take_bytes(bytes)?);
            if series == USAGE {
                self.usage.merge_encoded(cell)?;
            } else {
                self.cells
                    .entry((start, serde_json::from_slice(series).ok()?))
                    .or_default()
                    .merge_encoded(cell)
                    .ok()?;
            }
        }
        Some(())
    }
}

/// A `number` is the one that the thing has in the file. With `origin`, it makes a row that is sent twice replace itself.
pub struct Packer<'a> {
    options: &'a Options,
    gateway: &'a str,
    origin: i64,
    lines: [Vec<u8>; TABLES.len()],
}

#[derive(Serialize)]
struct Line<T, More> {
    #[serde(flatten)]
    fields: T,
    #[serde(flatten)]
    more: More,
    origin: i64,
    number: i64,
    expires: u32,
}

impl<'a> Packer<'a> {
    pub fn new(options: &'a Options, gateway: &'a str, origin: i64) -> Self {
        Self { options, gateway, origin, lines: Default::default() }
    }

    pub fn row(&mut self, number: i64, record: &Record) {
        #[derive(Serialize)]
        struct More {
            level: u8,
        }
        let more = More { level: random_level(number) };
        self.put(0, number, (record.arrived_at, self.options.row_age), record, more);
    }

    pub fn sample(&mut self, number: i64, sample: &EngineSample) {
        let mut fields = json!(sample);
        (fields["signals"], fields["ours"]) = (without_nulls(&sample.signals), without_nulls(&sample.ours));
        self.put(1, number, (sample.at, self.options.row_age), fields, json!({"gateway": self.gateway}));
    }

    pub fn event(&mut self, number: i64, event: &ServiceEvent) {
        self.put(2, number, (event.at, self.options.rollup_age), event, json!({"gateway": self.gateway}));
    }

    pub fn gap(&mut self, gap: Gap) {
        let more = json!({"gateway": self.gateway});
        let age = if gap.dropped > 0 { self.options.rollup_age } else { self.options.row_age };
        self.put(3, gap.dropped.into(), (gap.last_at, age), gap, more);
    }

    fn put(
        &mut self,
        table: usize,
        number: i64,
        (at, age): (Timestamp, Duration),
        fields: impl Serialize,
        more: impl Serialize,
    ) {
        let line =
            Line { fields, more, origin: self.origin, number, expires: expiry(at.as_second() + 1, age) };
        put_line(&mut self.lines[table], &line);
    }

    pub fn finish(self, cells: &Cells, usage: &UsageLines) -> Vec<u8> {
        let mut packed = Vec::new();
        self.lines.iter().for_each(|lines| put_bytes(&mut packed, lines));
        for ((start, series), cell) in cells {
            put_integer(&mut packed, start.cast_unsigned());
            put_bytes(&mut packed, &serde_json::to_vec(series).unwrap_or_default());
            put_bytes(&mut packed, &cell.encode());
        }
        put_integer(&mut packed, 0);
        put_bytes(&mut packed, USAGE);
        put_bytes(&mut packed, &usage.encode());
        packed
    }
}

pub fn put_line(lines: &mut Vec<u8>, row: &impl Serialize) {
    // Writing to memory cannot fail, and every key is text.
    let _ = serde_json::to_writer(&mut *lines, row);
    lines.push(b'\n');
}
