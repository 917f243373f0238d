//! A request as its own caller may see it. Fields are listed one by one, so that a new one is private until it is added.

use serde_json::{Map, Value, json};
use weir_types::{Phase, Record};

use super::words;
use crate::text::percent;

const SHOWN: &str = "id uid arrived_at tenant key class session turn route streamed model requested_model max_tokens \
    outcome reason finish_reason status within_objective prompt_tokens output_tokens cached_tokens \
    estimated_cached_tokens recomputed_tokens unread_prompt_tokens reasoning_tokens tokens_source cost cost_source \
    total_ms split_source engine_wait_known decode_lost_ms ttft_ms tpot_ms max_gap_ms \
    held_by place_in_line cache degraded";

/// Other tenants are one share, with no names, counts or sizes.
pub fn for_its_caller(record: &Record) -> Value {
    let (all, phases) = (json!(record), Phase::ALL.map(|phase| format!("{phase}_ms")));
    let names = SHOWN.split_whitespace().map(String::from).chain(phases);
    let mut shown: Map<_, _> =
        names.map(|name| (all[&name].clone(), name)).map(|(value, name)| (name, value)).collect();
    let own: f64 = record.blame.iter().filter(|it| it.tenant == record.tenant).map(|it| it.share).sum();
    let own_share = (!record.blame.is_empty()).then_some(own.abs());
    let waiting = words::waiting(record);
    let blame = own_share.filter(|_| waiting.is_some()).map(|own| {
        format!(
            "{} of the engine's work in that time was for your own tenant, and the rest for others.",
            percent(own)
        )
    });
    let explanation: Vec<_> = waiting
        .into_iter()
        .chain(blame)
        .chain(words::slowing(record))
        .chain(words::eviction(record))
        .collect();
    shown.insert("own_tenant_share".into(), json!(own_share));
    shown.insert("ending".into(), json!(words::ending(record)));
    shown.insert("explanation".into(), json!(explanation));
    shown.into()
}
