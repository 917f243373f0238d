//! The one table of engine dialects.

use std::time::Duration;

use serde::Serialize;

use super::reader::MetricsError;
use super::scrape::Scrape;
use super::signal::Signal::{self, *};
use Formula::*;

/// In the order to try them. TensorRT-LLM answers the first with JSON.
pub const METRICS_PATHS: [&str; 2] = ["/metrics", "/prometheus/metrics"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Engine {
    Vllm,
    Sglang,
    LlamaCpp,
    Tgi,
    TrtLlm,
}

/// How a signal follows from series. A name leaves out the engine's prefix, and may end in `{label=value}`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Formula {
    /// A count, added over the engine's parts.
    Sum(&'static str),
    /// The largest of these shares, over the engine's parts.
    Fullest(&'static [&'static str]),
    /// A share, averaged over the engine's parts.
    Average(&'static str),
    /// Two gauges, multiplied within each part.
    Product(&'static str, &'static str),
    /// vLLM's cache size, from the labels of this series.
    CacheLabels(&'static str),
    /// A counter's growth a second.
    Rate(&'static str),
    /// A histogram's mean.
    Mean(&'static str),
    /// The same, without the samples of zero that the second series counts.
    MeanWithout(&'static str, &'static str),
    /// One counter's growth over another's.
    Per(&'static str, &'static str),
    /// Hits over hits and misses.
    HitShare(&'static str, &'static str),
}

pub(super) struct Dialect {
    name: &'static str,
    title: &'static str,
    prefixes: &'static [&'static str],
    /// The first formula whose series are there wins, since an old and a new name carry the same data.
    pub formulas: &'static [(Signal, Formula)],
    /// Counters that move with every step.
    pub steps: &'static [&'static str],
    pub finished_requests: &'static [&'static str],
    /// Prefix cache hits, in tokens.
    pub cached_tokens: &'static [&'static str],
    how_to_enable: &'static str,
    /// What to say of a signal whose series are absent, where there is more to say than `how_to_enable`.
    hints: &'static [(Signal, &'static str)],
    min_interval: Duration,
}

const VLLM: Dialect = Dialect {
    name: "vllm",
    title: "vLLM",
    prefixes: &["vllm:", "vllm_", "ray_vllm:", "ray_vllm_"],
    formulas: &[
        (Running, Sum("num_requests_running")),
        (Waiting, Sum("num_requests_waiting")),
        (KvUsage, Fullest(&["kv_cache_usage_perc"])),
        (KvUsage, Fullest(&["gpu_cache_usage_perc"])),
        (KvSize, CacheLabels("cache_config_info")),
        (Preemptions, Sum("num_preemptions_total")),
        (PreemptionRate, Rate("num_preemptions_total")),
        (TokensPerStep, Mean("iteration_tokens_total")),
        (PrefixHitRate, Per("prefix_cache_hits_total", "prefix_cache_queries_total")),
        (PrefixHitRate, Per("gpu_prefix_cache_hits_total", "gpu_prefix_cache_queries_total")),
        (PrefixHitRate, Average("gpu_prefix_cache_hit_rate")),
        (PromptRate, Rate("prompt_tokens_total")),
        (OutputRate, Rate("generation_tokens_total")),
        (Ttft, Mean("time_to_first_token_seconds")),
        (Queue, Mean("request_queue_time_seconds")),
        (Queue, Mean("time_in_queue_requests")),
        (Prefill, Mean("request_prefill_time_seconds")),
        (Decode, Mean("request_decode_time_seconds")),
        (Total, Mean("e2e_request_latency_seconds")),
        (Gap, Mean("inter_token_latency_seconds")),
        (Gap, Mean("time_per_output_token_seconds")),
        (
            Tpot,
            MeanWithout("request_time_per_output_token_seconds", "request_generation_tokens_bucket{le=1}"),
        ),
    ],
    steps: &["generation_tokens_total", "prompt_tokens_total", "iteration_tokens_total_count"],
    finished_requests: &["request_success_total"],
    cached_tokens: &["prefix_cache_hits_total"],
    how_to_enable: "start vLLM without --disable-log-stats",
    hints: &[
        (TokensPerStep, "needs a vLLM newer than 0.6.3"),
        (Queue, "needs a vLLM newer than 0.6.3"),
        (Prefill, "needs a vLLM newer than 0.6.3"),
        (Decode, "needs a vLLM newer than 0.6.3"),
        (Tpot, "needs vLLM 0.11 or later"),
        (PrefixHitRate, "start vLLM with --enable-prefix-caching"),
    ],
    min_interval: Duration::from_millis(250),
};

const SGLANG: Dialect = Dialect {
    name: "sglang",
    title: "SGLang",
    prefixes: &["sglang:", "sglang_"],
    formulas: &[
        (Running, Sum("num_running_reqs")),
        (Waiting, Sum("num_queue_reqs")),
        (KvUsage, Fullest(&["token_usage", "swa_token_usage", "mamba_usage"])),
        (KvSize, Sum("max_total_num_tokens")),
        (Preemptions, Sum("num_retracted_requests_total")),
        (PreemptionRate, Rate("num_retracted_requests_total")),
        (PrefixHitRate, Per("cached_tokens_total", "prompt_tokens_total")),
        (PrefixHitRate, Average("cache_hit_rate")),
        (PromptRate, Rate("prompt_tokens_total")),
        (OutputRate, Rate("realtime_tokens_total{mode=decode}")),
        (OutputRate, Rate("generation_tokens_total")),
        (Ttft, Mean("time_to_first_token_seconds")),
        (Queue, Mean("queue_time_seconds")),
        (Total, Mean("e2e_request_latency_seconds")),
        (Gap, Mean("inter_token_latency_seconds")),
        (Tpot, Mean("request_time_per_output_token_seconds")),
    ],
    steps: &["realtime_tokens_total"],
    finished_requests: &["num_requests_total"],
    cached_tokens: &["cached_tokens_total"],
    how_to_enable: "start SGLang with --enable-metrics; some series appear only after a request",
    hints: &[
        (KvSize, "needs an SGLang newer than 0.5.5"),
        (Preemptions, "needs an SGLang newer than 0.5.5, and appears with the first retraction"),
        (PreemptionRate, "needs an SGLang newer than 0.5.5, and appears with the first retraction"),
        (Tpot, "needs an SGLang newer than 0.5.5"),
    ],
    min_interval: Duration::from_millis(500),
};

const LLAMA_CPP: Dialect = Dialect {
    name: "llamacpp",
    title: "llama.cpp",
    prefixes: &["llamacpp:", "llamacpp_"],
    formulas: &[
        (Running, Sum("requests_processing")),
        (Waiting, Sum("requests_deferred")),
        (KvUsage, Fullest(&["kv_cache_usage_ratio"])),
        (PrefixHitRate, HitShare("prompt_tokens_cached_total", "prompt_tokens_total")),
        (PromptRate, Rate("prompt_tokens_total")),
        (OutputRate, Rate("tokens_predicted_total")),
        // These move when a request ends, so they tell nothing of the gap between outputs now.
        (Tpot, Per("tokens_predicted_seconds_total", "tokens_predicted_total")),
    ],
    steps: &["n_decode_total"],
    finished_requests: &[],
    cached_tokens: &["prompt_tokens_cached_total"],
    how_to_enable: "start llama-server with --metrics; in router mode, ask for /metrics?model=NAME",
    hints: &[
        (KvUsage, "llama.cpp no longer exports it"),
        (PrefixHitRate, "needs a llama.cpp that exports prompt_tokens_cached_total"),
    ],
    // Scraped more often, it misses that a waiting client has hung up.
    min_interval: Duration::from_secs(2),
};

const TGI: Dialect = Dialect {
    name: "tgi",
    title: "TGI",
    prefixes: &["tgi_"],
    formulas: &[
        (Running, Sum("batch_current_size")),
        (Waiting, Sum("queue_size")),
        (KvSize, Sum("batch_max_total_tokens")),
        (PromptRate, Rate("request_input_length_sum")),
        (OutputRate, Rate("request_generated_tokens_sum")),
        (Queue, Mean("request_queue_duration")),
        (Total, Mean("request_duration")),
        (Tpot, Mean("request_mean_time_per_token_duration")),
    ],
    steps: &["batch_forward_duration_count"],
    finished_requests: &["request_success"],
    cached_tokens: &[],
    how_to_enable: "TGI needs no flag, but its series appear only after a request",
    hints: &[],
    min_interval: Duration::from_millis(250),
};

const TRT_LLM: Dialect = Dialect {
    name: "trtllm",
    title: "TensorRT-LLM",
    // Its first release with metrics had no prefix.
    prefixes: &["trtllm_", "trtllm:", ""],
    formulas: &[
        (Running, Sum("num_requests_running")),
        (Waiting, Sum("num_requests_waiting")),
        (KvUsage, Fullest(&["kv_cache_utilization"])),
        (KvSize, Product("kv_cache_max_blocks", "kv_cache_tokens_per_block")),
        (PrefixHitRate, HitShare("kv_cache_reused_blocks_total", "kv_cache_missed_blocks_total")),
        (PrefixHitRate, Average("kv_cache_hit_rate")),
        (PromptRate, Rate("prompt_tokens_total")),
        (OutputRate, Rate("generation_tokens_total")),
        (Ttft, Mean("time_to_first_token_seconds")),
        (Queue, Mean("request_queue_time_seconds")),
        (Prefill, Mean("request_prefill_time_seconds")),
        (Decode, Mean("request_decode_time_seconds")),
        (Total, Mean("e2e_request_latency_seconds")),
        (Tpot, Mean("time_per_output_token_seconds")),
    ],
    steps: &[],
    finished_requests: &["request_success_total"],
    cached_tokens: &[],
    how_to_enable: "set return_perf_metrics and enable_iter_perf_stats in TensorRT-LLM's options",
    hints: &[],
    min_interval: Duration::from_millis(500),
};

impl Engine {
    pub const ALL: [Self; 5] = [Self::Vllm, Self::Sglang, Self::LlamaCpp, Self::Tgi, Self::TrtLlm];

    pub(super) fn dialect(self) -> &'static Dialect {
        match self {
            Self::Vllm => &VLLM,
            Self::Sglang => &SGLANG,
            Self::LlamaCpp => &LLAMA_CPP,
            Self::Tgi => &TGI,
            Self::TrtLlm => &TRT_LLM,
        }
    }

    /// The engine that most of the names belong to.
    pub fn detect(scrape: &Scrape<'_>) -> Result<Self, MetricsError> {
        let own_names = |engine: &Self| scrape.names().filter_map(|name| engine.strip_prefix(name)).count();
        let is_early_trt_llm = ["request_success_total", "time_to_first_token_seconds_count"]
            .iter()
            .all(|name| !scrape.family(name).is_empty());
        let best = Self::ALL.into_iter().max_by_key(own_names).filter(|engine| own_names(engine) > 0);
        best.or(is_early_trt_llm.then_some(Self::TrtLlm)).ok_or_else(|| match scrape.names().next() {
            Some(_) => MetricsError::UnknownEngine,
            None if scrape.unreadable_lines == 0 => MetricsError::Empty,
            None => MetricsError::NotPrometheus,
        })
    }

    /// From a model's `owned_by`, which tells even while the metrics are off.
    pub fn from_owner(owned_by: &str) -> Option<Self> {
        let name = if owned_by == "tensorrt_llm" { "trtllm" } else { owned_by };
        Self::ALL.into_iter().find(|engine| engine.as_str() == name)
    }

    pub fn as_str(self) -> &'static str {
        self.dialect().name
    }

    /// As its makers write it.
    pub fn title(self) -> &'static str {
        self.dialect().title
    }

    /// The spellings of its prefix, the usual one first.
    pub fn prefixes(self) -> &'static [&'static str] {
        self.dialect().prefixes
    }

    /// The rest of a name that starts with this engine's prefix.
    pub fn strip_prefix(self, name: &str) -> Option<&str> {
        self.prefixes()
            .iter()
            .filter(|prefix| !prefix.is_empty())
            .find_map(|prefix| name.strip_prefix(prefix))
    }

    /// The signal that a gauge or histogram stands for. `name` has no prefix, and no `_bucket` or the like.
    pub fn signal_of(self, name: &str) -> Option<Signal> {
        self.dialect().formulas.iter().find_map(|(signal, formula)| {
            let stands_for = match formula {
                Sum(known) | Average(known) | Mean(known) | MeanWithout(known, _) => *known == name,
                Fullest(known) => known.contains(&name),
                _ => false,
            };
            stands_for.then_some(*signal)
        })
    }

    pub fn how_to_enable_metrics(self) -> &'static str {
        self.dialect().how_to_enable
    }

    /// The shortest time between scrapes that does the engine no harm.
    pub fn min_scrape_interval(self) -> Duration {
        self.dialect().min_interval
    }

    pub(super) fn why_absent(self, signal: Signal) -> &'static str {
        let dialect = self.dialect();
        match dialect.hints.iter().find(|(hinted, _)| *hinted == signal) {
            Some((_, hint)) => hint,
            None if dialect.formulas.iter().any(|(known, _)| *known == signal) => dialect.how_to_enable,
            None => "this engine does not export it",
        }
    }
}

impl From<Engine> for &str {
    fn from(engine: Engine) -> Self {
        engine.as_str()
    }
}
