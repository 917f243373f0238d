//! Series that engines have renamed or dropped. Names leave out the engine's prefix.

use weir_wire::Engine::{self, LlamaCpp, Sglang, Vllm};

use super::report::FindingKind::{self, Meaning, Removed, Renamed, Type, Unit};

pub(super) struct Change {
    pub engine: Engine,
    pub kind: FindingKind,
    pub old: &'static str,
    pub successor: Successor,
    pub note: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum Successor {
    /// Stands where the old name stood.
    Name(&'static str),
    /// The old gauge was a rate of this counter, or is best told by one.
    Rate(&'static str),
    /// The old gauge was the first counter's rate over the second's.
    Ratio(&'static str, &'static str),
    Nothing,
}

use Successor::{Name, Nothing, Rate, Ratio};

const fn change(
    engine: Engine,
    kind: FindingKind,
    old: &'static str,
    successor: Successor,
    note: &'static str,
) -> Change {
    Change { engine, kind, old, successor, note }
}

const IN_TOKENS: &str = "vLLM 0.8 counted blocks, and the new name counts tokens";
const NO_SWAPPING: &str = "vLLM's V1 engine preempts and recomputes, and never swaps to the CPU";
const NOW_COUNTERS: &str = "the gauge gave way to counters";

/// Of several rows for one name, the first whose successor is exported applies.
#[rustfmt::skip]
pub(super) const CHANGES: &[Change] = &[
    change(Vllm, Renamed, "gpu_cache_usage_perc", Name("kv_cache_usage_perc"), "the old name is hidden from vLLM 0.11 on"),
    change(Vllm, Renamed, "time_per_output_token_seconds", Name("inter_token_latency_seconds"),
        "both are the gap between outputs; per-request TPOT is request_time_per_output_token_seconds"),
    change(Vllm, Renamed, "time_in_queue_requests", Name("request_queue_time_seconds"), "the old name went with vLLM's V0 engine"),
    change(Vllm, Unit, "gpu_prefix_cache_queries_total", Name("prefix_cache_queries_total"), IN_TOKENS),
    change(Vllm, Unit, "gpu_prefix_cache_hits_total", Name("prefix_cache_hits_total"), IN_TOKENS),
    change(Vllm, Type, "gpu_prefix_cache_hit_rate", Ratio("prefix_cache_hits_total", "prefix_cache_queries_total"), NOW_COUNTERS),
    change(Vllm, Type, "gpu_prefix_cache_hit_rate", Ratio("gpu_prefix_cache_hits_total", "gpu_prefix_cache_queries_total"), NOW_COUNTERS),
    change(Vllm, Type, "avg_prompt_throughput_toks_per_s", Rate("prompt_tokens_total"), NOW_COUNTERS),
    change(Vllm, Type, "avg_generation_throughput_toks_per_s", Rate("generation_tokens_total"), NOW_COUNTERS),
    change(Vllm, Type, "spec_decode_draft_acceptance_rate",
        Ratio("spec_decode_num_accepted_tokens_total", "spec_decode_num_draft_tokens_total"), NOW_COUNTERS),
    change(Vllm, Removed, "num_requests_swapped", Rate("num_preemptions_total"), NO_SWAPPING),
    change(Vllm, Removed, "cpu_cache_usage_perc", Name("kv_cache_usage_perc"), NO_SWAPPING),
    change(Vllm, Removed, "cpu_cache_usage_perc", Name("gpu_cache_usage_perc"), NO_SWAPPING),
    change(Vllm, Removed, "cpu_prefix_cache_hit_rate", Nothing, NO_SWAPPING),
    change(Vllm, Removed, "model_forward_time_milliseconds", Nothing, "it went with vLLM's V0 engine"),
    change(Vllm, Removed, "model_execute_time_milliseconds", Nothing, "it went with vLLM's V0 engine"),
    change(Sglang, Type, "avg_request_queue_latency", Ratio("queue_time_seconds_sum", "queue_time_seconds_count"),
        "the gauge gave way to a histogram"),
    change(Sglang, Meaning, "time_per_output_token_seconds", Name("inter_token_latency_seconds"),
        "that is the gap between tokens, across all requests"),
    change(LlamaCpp, Removed, "kv_cache_usage_ratio", Nothing, "llama.cpp no longer reports its KV cache"),
    change(LlamaCpp, Removed, "kv_cache_tokens", Nothing, "llama.cpp no longer reports its KV cache"),
];

impl Successor {
    pub fn names(self) -> Vec<&'static str> {
        match self {
            Name(name) | Rate(name) => vec![name],
            Ratio(above, below) => vec![above, below],
            Nothing => Vec::new(),
        }
    }
}

/// Labels that mean the same, in one release or engine or another.
pub(super) const SYNONYMS: &[&[&str]] = &[
    &["model_name", "model", "name", "served_model_name", "model_id"],
    &["finished_reason", "finish_reason"],
    &["engine", "engine_index", "engine_id"],
];
