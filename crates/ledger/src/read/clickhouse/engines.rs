//! Reads `engine_samples` and `events`. Several gateways watch the same engine, and their accounts are joined.

use foldhash::HashMap;
use serde::Deserialize;
use weir_types::{EngineSample, Freshness, Name, OwnLoad, ServiceEvent};

use super::condition::during;
use crate::clickhouse::text;
use crate::error::Result;
use crate::{ClickHouse, Range};

/// Equal events from different gateways within this time are one.
const SAME_EVENT_SECONDS: f64 = 30.0;

/// As one gateway saw it.
#[derive(Deserialize)]
struct Seen<T> {
    origin: i64,
    #[serde(flatten)]
    what: T,
}

pub fn samples(
    server: &ClickHouse,
    range: Range,
    backend: Option<&str>,
    limit: u32,
) -> Result<Vec<EngineSample>> {
    let table = format!("{}.engine_samples", server.database);
    let mut wanted = during("at", range);
    wanted.extend(backend.map(|name| format!(" AND backend = {}", text(name))));
    let count: u64 =
        server.value("uniqCombined64(backend, toUnixTimestamp(at))", &format!("{table} WHERE {wanted}"))?;
    if count > limit.into() {
        // Whole seconds are chosen, to keep every gateway's part. Fibonacci hashing spreads them evenly.
        let bound = (u64::from(limit) << 32) / count;
        wanted += &format!(" AND bitAnd(toUInt64(toUnixTimestamp(at)) * 2654435769, 0xffffffff) < {bound}");
    }
    Ok(joined(server.all(&format!("SELECT * FROM {table} FINAL PREWHERE {wanted} ORDER BY at, backend"))?))
}

/// One sample for each backend and second, with the load of all the gateways. `seen` is oldest first.
fn joined(seen: Vec<Seen<EngineSample>>) -> Vec<EngineSample> {
    let mut samples: Vec<EngineSample> = Vec::new();
    let mut latest: HashMap<Name, (usize, Vec<i64>)> = HashMap::default();
    for Seen { origin, what: sample } in seen {
        match latest.get_mut(&sample.backend) {
            Some((position, origins))
                if samples[*position].at.as_second() == sample.at.as_second()
                    && !origins.contains(&origin) =>
            {
                origins.push(origin);
                let known = &mut samples[*position];
                let ours = total(&known.ours, &sample.ours);
                if known.freshness != Freshness::Fresh && sample.freshness == Freshness::Fresh {
                    *known = EngineSample { at: known.at, ..sample };
                }
                known.ours = ours;
            }
            _ => {
                latest.insert(sample.backend.clone(), (samples.len(), vec![origin]));
                samples.push(sample);
            }
        }
    }
    samples
}

/// A median of all streams cannot be had from parts, so it is that of the gateway with more of them.
fn total(a: &OwnLoad, b: &OwnLoad) -> OwnLoad {
    let (more, fewer) = if a.in_flight >= b.in_flight { (a, b) } else { (b, a) };
    let (in_flight, tokens_in_flight) = (a.in_flight + b.in_flight, a.tokens_in_flight + b.tokens_in_flight);
    let slowest = a.slowest_stream_tokens_per_second.into_iter().chain(b.slowest_stream_tokens_per_second);
    OwnLoad {
        in_flight,
        tokens_in_flight,
        mean_sequence_tokens: (in_flight > 0).then(|| tokens_in_flight as f64 / f64::from(in_flight)),
        longest_sequence_tokens: a.longest_sequence_tokens.max(b.longest_sequence_tokens),
        median_stream_tokens_per_second: more
            .median_stream_tokens_per_second
            .or(fewer.median_stream_tokens_per_second),
        slowest_stream_tokens_per_second: slowest.reduce(f64::min),
    }
}

pub fn events(
    server: &ClickHouse,
    range: Range,
    backend: Option<&str>,
    limit: u32,
) -> Result<Vec<ServiceEvent>> {
    let mut wanted = format!("NOT startsWith(kind, 'alert_') AND {}", during("at", range));
    wanted.extend(backend.map(|name| format!(" AND ifNull(backend = {}, 1)", text(name))));
    newest_events(server, &wanted, limit)
}

pub fn alert_events(server: &ClickHouse, limit: u32) -> Result<Vec<ServiceEvent>> {
    newest_events(server, "startsWith(kind, 'alert_')", limit)
}

fn newest_events(server: &ClickHouse, wanted: &str, limit: u32) -> Result<Vec<ServiceEvent>> {
    let database = &server.database;
    let sql = format!(
        "SELECT * FROM {database}.events FINAL WHERE {wanted} ORDER BY at DESC, number DESC LIMIT {limit}"
    );
    let mut kept: Vec<Seen<ServiceEvent>> = Vec::new();
    for seen in server.all::<Seen<ServiceEvent>>(&sql)?.into_iter().rev() {
        let is_recent = |known: &&Seen<ServiceEvent>| {
            seen.what.at.duration_since(known.what.at).as_secs_f64() <= SAME_EVENT_SECONDS
        };
        let is_echo = kept.iter().rev().take_while(is_recent).any(|known| {
            let (a, b) = (&known.what, &seen.what);
            known.origin != seen.origin
                && (a.kind, &a.backend, &a.text, &a.settings) == (b.kind, &b.backend, &b.text, &b.settings)
        });
        if !is_echo {
            kept.push(seen);
        }
    }
    Ok(kept.into_iter().rev().map(|seen| seen.what).collect())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use weir_types::Signals;

    use super::*;

    #[test]
    fn the_loads_of_gateways_add_up_within_a_second_and_a_fresh_reading_wins() {
        let seen = |origin, ms, freshness, in_flight: u32| Seen {
            origin,
            what: EngineSample {
                at: Timestamp::from_millisecond(ms).unwrap(),
                backend: "a".into(),
                freshness,
                signals: Signals { running: Some(in_flight.into()), ..Signals::default() },
                ours: OwnLoad { in_flight, ..OwnLoad::default() },
                bypass_requests: None,
            },
        };
        let (fresh, stale) = (Freshness::Fresh, Freshness::Stale);
        let all = vec![
            seen(1, 100, stale, 2),
            seen(2, 500, fresh, 3),
            seen(2, 900, fresh, 4),
            seen(1, 1100, fresh, 5),
        ];
        let figures =
            |sample: EngineSample| (sample.freshness, sample.signals.running.unwrap(), sample.ours.in_flight);
        let joined: Vec<_> = joined(all).into_iter().map(figures).collect();
        assert_eq!(joined, [(fresh, 3, 5), (fresh, 4, 4), (fresh, 5, 5)]);
    }
}
