//! What an engine says of itself, and what we see of it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Name;
use crate::word::words;

/// One engine's metrics in our words. `None` is missing, never zero.
///
/// Rates and means cover the last few scrapes; from a single scrape, means cover the engine's lifetime.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signals {
    pub running: Option<u64>,
    pub waiting: Option<u64>,
    /// From 0 to 1.
    pub kv_usage: Option<f64>,
    pub kv_size_tokens: Option<u64>,
    /// Since the engine started.
    pub preemptions: Option<u64>,
    pub preemptions_per_second: Option<f64>,
    pub tokens_per_step: Option<f64>,
    pub prefix_hit_rate: Option<f64>,
    pub prompt_tokens_per_second: Option<f64>,
    pub output_tokens_per_second: Option<f64>,
    pub mean_ttft_ms: Option<f64>,
    pub mean_queue_ms: Option<f64>,
    pub mean_prefill_ms: Option<f64>,
    pub mean_decode_ms: Option<f64>,
    pub mean_total_ms: Option<f64>,
    /// Between outputs, across all requests. An output can hold several tokens.
    pub mean_gap_ms: Option<f64>,
    /// Per request: decode time over tokens.
    pub mean_tpot_ms: Option<f64>,
    /// From a DCGM exporter, from 0 to 1.
    pub gpu_usage: Option<f64>,
    pub gpu_memory_usage: Option<f64>,
}

/// The part of one scrape that corrects admission.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct EngineLoad {
    pub running: Option<u32>,
    pub waiting: Option<u32>,
    pub kv_usage: Option<f64>,
    /// The mean gap between outputs since the scrape before, in seconds.
    pub mean_gap: Option<f64>,
    /// The share of recent prompts' tokens that it had cached.
    pub hit_share: Option<f64>,
    /// Whether a counter that moves with every step has moved since the scrape before.
    pub progressed: Option<bool>,
    /// Whether this kind of engine is known to have such a counter. Otherwise that has to be seen first.
    pub counts_steps: bool,
    /// Whether it keeps prompts in other memory than its KV cache too.
    pub offloads: bool,
    /// Whether it has been put to sleep, and would hold a request until it is woken.
    pub is_asleep: bool,
    /// Whether the counters went back to zero.
    pub restarted: bool,
}

/// Our own view of the work that we have in one engine.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnLoad {
    pub in_flight: u32,
    /// Prompt and output tokens of everything in flight.
    pub tokens_in_flight: u64,
    /// These four are `None` with nothing in flight, or no stream to judge by.
    pub mean_sequence_tokens: Option<f64>,
    pub longest_sequence_tokens: Option<u32>,
    pub median_stream_tokens_per_second: Option<f64>,
    pub slowest_stream_tokens_per_second: Option<f64>,
}

words! {
    /// Whether an engine's signals can be believed.
    Freshness {
        Fresh = "fresh",
        /// They were readable before, and the last ones are kept.
        Stale = "stale",
        /// They have never been readable.
        Missing = "missing",
    }
}

/// One backend at one time, as the ledger keeps it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EngineSample {
    pub at: Timestamp,
    pub backend: Name,
    pub freshness: Freshness,
    pub signals: Signals,
    pub ours: OwnLoad,
    /// Requests in the engine that did not come through us.
    pub bypass_requests: Option<f64>,
}

words! {
    ServiceEventKind {
        /// First seen, with its version, models and visible settings.
        Seen = "seen",
        Restarted = "restarted",
        Changed = "changed",
        Ejected = "ejected",
        Recovered = "recovered",
        /// Added by an operator.
        Note = "note",
        /// A gateway started or reloaded. `settings` is its config, by dotted TOML key.
        Config = "config",
        /// An operator drained a backend, paused a tenant or the like.
        Action = "action",
        /// A gateway lost the Redis that it shares limits through, or has it back.
        Fleet = "fleet",
        /// For these two, `settings` holds the alert and no setting.
        AlertFired = "alert_fired",
        AlertResolved = "alert_resolved",
    }
}

/// Something that happened to a backend or to the gateway, on the same clock as the requests.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ServiceEvent {
    pub at: Timestamp,
    /// `None` for a note about the whole service.
    pub backend: Option<Name>,
    pub kind: ServiceEventKind,
    pub text: String,
    /// The version and settings that were seen, or that changed.
    #[serde(default)]
    pub settings: std::collections::BTreeMap<String, String>,
}
