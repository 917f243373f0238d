//! What each tenant, key and model is billed for. It covers every request, and pools no name that an operator has given.

use std::ops::AddAssign;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use weir_types::{Name, Record, Source};

use crate::rollup::bucket_start;
use crate::rollup::codec::{put_bytes, put_integer, put_number, take_bytes, take_integer, take_number};
use crate::rollup::series::OTHER;

/// In memory, as while the disk fails. Past it, new ones go under `(other)`.
const MAX_LINES: usize = 250_000;
const DAY: i64 = 86_400;
const QUARTER_HOUR: i64 = 900;

/// A missing name is empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Payer {
    pub tenant: Name,
    pub key: Name,
    pub model: Name,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Billed {
    pub requests: u64,
    pub prompt_tokens: u64,
    /// They are part of the prompt.
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub cost: f64,
    /// Those whose prompt and output tokens are estimates.
    pub estimated_requests: u64,
    pub estimated_cached_requests: u64,
    pub estimated_cost_requests: u64,
    pub unpriced_requests: u64,
}

/// By the second at which a bucket of time starts, and the payer.
#[derive(Debug, Default)]
pub struct UsageLines(pub HashMap<(i64, Payer), Billed>);

impl Billed {
    /// `None` for a request that got nothing and cost nothing.
    fn of(record: &Record) -> Option<Self> {
        let (prompt_tokens, output_tokens) = record.billed_tokens();
        (record.is_whole() || prompt_tokens + output_tokens > 0).then(|| Self {
            requests: 1,
            prompt_tokens,
            cached_tokens: u64::from(record.likely_cached_tokens()).min(prompt_tokens),
            output_tokens,
            cost: record.cost.filter(|cost| cost.is_finite()).unwrap_or(0.0),
            estimated_requests: (record.tokens_source == Source::Estimated).into(),
            estimated_cached_requests: record.estimated_cached_tokens.is_some().into(),
            estimated_cost_requests: (record.cost_source == Some(Source::Estimated)).into(),
            unpriced_requests: record.cost.is_none().into(),
        })
    }

    /// The order is part of the stored format.
    pub(crate) fn counts(&mut self) -> [&mut u64; 8] {
        [
            &mut self.requests,
            &mut self.prompt_tokens,
            &mut self.cached_tokens,
            &mut self.output_tokens,
            &mut self.estimated_requests,
            &mut self.estimated_cached_requests,
            &mut self.estimated_cost_requests,
            &mut self.unpriced_requests,
        ]
    }

    pub(crate) const COUNTS: [&str; 8] = [
        "requests",
        "prompt_tokens",
        "cached_tokens",
        "output_tokens",
        "estimated_requests",
        "estimated_cached_requests",
        "estimated_cost_requests",
        "unpriced_requests",
    ];
}

impl AddAssign for Billed {
    fn add_assign(&mut self, mut more: Self) {
        self.cost += more.cost;
        self.counts().into_iter().zip(more.counts()).for_each(|(sum, more)| *sum = sum.saturating_add(*more));
    }
}

impl UsageLines {
    pub fn count(&mut self, record: &Record) {
        let Some(billed) = Billed::of(record) else { return };
        let [key, model] = [&record.key, &record.model].map(|name| name.clone().unwrap_or_default());
        let start = usage_start(record.arrived_at);
        self.add(start, Payer { tenant: record.tenant.clone(), key, model }, billed);
    }

    pub fn add(&mut self, start: i64, payer: Payer, billed: Billed) {
        let mut line = (start, payer);
        if self.0.len() >= MAX_LINES && !self.0.contains_key(&line) {
            line.1 = Payer { tenant: OTHER, key: OTHER, model: OTHER };
        }
        *self.0.entry(line).or_default() += billed;
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for ((start, Payer { tenant, key, model }), &(mut billed)) in &self.0 {
            put_integer(&mut out, start.cast_unsigned());
            [tenant, key, model].into_iter().for_each(|name| put_bytes(&mut out, name.as_bytes()));
            put_number(&mut out, billed.cost);
            billed.counts().into_iter().for_each(|count| put_integer(&mut out, *count));
        }
        out
    }

    /// `None` if it is damaged.
    pub fn merge_encoded(&mut self, mut encoded: &[u8]) -> Option<()> {
        let bytes = &mut encoded;
        while !bytes.is_empty() {
            let start = take_integer(bytes)?.cast_signed();
            let mut name = || str::from_utf8(take_bytes(bytes)?).ok().map(Name::new);
            let payer = Payer { tenant: name()?, key: name()?, model: name()? };
            let mut billed = Billed { cost: take_number(bytes)?, ..Billed::default() };
            billed
                .counts()
                .into_iter()
                .try_for_each(|count| take_integer(bytes).map(|read| *count = read))?;
            self.add(start, payer, billed);
        }
        Some(())
    }
}

/// A UTC day, but a quarter of an hour on the first and last day of a month. So a month is exact in every time zone.
fn usage_start(at: jiff::Timestamp) -> i64 {
    let date = jiff::tz::Offset::UTC.to_datetime(at).date();
    let is_edge = date.day() == 1 || date.day() == date.days_in_month();
    bucket_start(at.as_second(), if is_edge { QUARTER_HOUR } else { DAY })
}
