//! What the gateways' receipts say of the whole ledger.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use crate::clickhouse::terms::{FORMAT, ReaderSettings};
use crate::error::Result;
use crate::rollup::arrays::Arrays;
use crate::rollup::cover::Tier;
use crate::rollup::tally::Count;
use crate::rollup::{Cell, TIERS, bucket_start, tier_ages};
use crate::selection::before;
use crate::store::head::Head;
use crate::{ClickHouse, Error, Range, Totals};

/// All that was sent under the same terms.
#[derive(Deserialize)]
struct Sent {
    terms: String,
    first: i64,
    last: i64,
    #[serde(flatten)]
    counts: Arrays,
}

pub fn read(server: &ClickHouse, now: Timestamp) -> Result<(Head, Vec<Tier>)> {
    let sql = format!(
        "SELECT series AS terms, min(first_micros) AS first, max(last_micros) AS last, sumMap(rollups.counts) AS counts
         FROM {}.rollups WHERE width = 0 GROUP BY series ORDER BY last",
        server.database
    );
    let (mut head, mut total) = (Head::default(), Cell::default());
    let mut tiers = TIERS.map(|width| Tier { width, kept_from: 0, size_bytes: 0 });
    for Sent { terms, first, last, counts } in server.all(&sql)? {
        let terms: ReaderSettings = serde_json::from_str(&terms)
            .map_err(|error| server.fault(format!("a receipt is damaged: {error}")))?;
        if terms.format > FORMAT {
            return Err(Error::Newer { found: terms.format, known: FORMAT });
        }
        // Only samples and events were sent.
        let [Ok(from), Ok(to)] = [first, last].map(Timestamp::from_microsecond) else { continue };
        counts.add_to(&mut total);
        head.span = Some(Range { from: head.span.map_or(from, |span| span.from.min(from)), to });
        // What has reached its age may go at any moment, so it counts as gone.
        let gone_until = |age: Duration| Some(before(now, age).min(to)).filter(|&until| until > from);
        head.rows_from = head.rows_from.max(gone_until(terms.row_age));
        for (tier, age) in tiers.iter_mut().zip(tier_ages(terms.rollup_age)) {
            let oldest_kept = bucket_start(before(now, age).as_second(), tier.width);
            if oldest_kept > from.as_second() {
                let after_last = bucket_start(to.as_second(), tier.width) + tier.width;
                tier.kept_from = tier.kept_from.max(oldest_kept.min(after_last));
            }
        }
        head.output_length_edges = terms.output_length_edges;
    }
    let [requests, prompt_tokens, output_tokens] =
        [Count::Requests, Count::PromptTokens, Count::OutputTokens].map(|count| total[count] as u64);
    Ok((Head { totals: Totals { requests, prompt_tokens, output_tokens }, ..head }, tiers.into()))
}
