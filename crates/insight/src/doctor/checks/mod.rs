//! One function for each finding. Thresholds stand beside the check that uses them.

mod backends;
mod callers;
mod endings;
mod engine;
mod queue;
mod sessions;
mod silence;
mod streams;
mod tenants;
mod traffic;

use super::case::Case;
use super::draft::Draft;

/// Findings of the same severity and rank keep this order.
pub const ALL: &[fn(&Case<'_>) -> Option<Draft>] = &[
    endings::broken_streams,
    backends::bypass_traffic,
    backends::instance_skew,
    callers::retry_storm,
    callers::timeouts_inverted,
    sessions::cache_thrash,
    traffic::workload_shift,
    tenants::noisy_tenant,
    queue::head_of_line,
    |case| silence::silent_engine(case).or_else(|| queue::queue_bound(case)),
    engine::kv_pressure,
    engine::small_batches,
    streams::slow_decode,
    streams::prefill_interference,
    callers::slow_prepare,
    callers::slow_client,
    endings::truncation,
    traffic::repeated_prompts,
];
