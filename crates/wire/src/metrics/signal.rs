//! The signals by name, and where each came from.

use serde::Serialize;
use weir_types::Signals;

weir_types::words! {
    /// The fields of [`Signals`] that an engine's own metrics can fill, each spelled as its field is.
    Signal {
        Running = "running",
        Waiting = "waiting",
        KvUsage = "kv_usage",
        KvSize = "kv_size_tokens",
        Preemptions = "preemptions",
        PreemptionRate = "preemptions_per_second",
        TokensPerStep = "tokens_per_step",
        PrefixHitRate = "prefix_hit_rate",
        PromptRate = "prompt_tokens_per_second",
        OutputRate = "output_tokens_per_second",
        Ttft = "mean_ttft_ms",
        Queue = "mean_queue_ms",
        Prefill = "mean_prefill_ms",
        Decode = "mean_decode_ms",
        Total = "mean_total_ms",
        Gap = "mean_gap_ms",
        Tpot = "mean_tpot_ms",
    }
}

impl Signal {
    /// `value` is in the engine's unit, so times are in seconds.
    pub(super) fn store(self, value: f64, signals: &mut Signals) {
        let (count, millis) = (Some(value.round() as u64), Some(value * 1e3));
        match self {
            Self::Running => signals.running = count,
            Self::Waiting => signals.waiting = count,
            Self::KvUsage => signals.kv_usage = Some(value),
            Self::KvSize => signals.kv_size_tokens = count,
            Self::Preemptions => signals.preemptions = count,
            Self::PreemptionRate => signals.preemptions_per_second = Some(value),
            Self::TokensPerStep => signals.tokens_per_step = Some(value),
            Self::PrefixHitRate => signals.prefix_hit_rate = Some(value.min(1.0)),
            Self::PromptRate => signals.prompt_tokens_per_second = Some(value),
            Self::OutputRate => signals.output_tokens_per_second = Some(value),
            Self::Ttft => signals.mean_ttft_ms = millis,
            Self::Queue => signals.mean_queue_ms = millis,
            Self::Prefill => signals.mean_prefill_ms = millis,
            Self::Decode => signals.mean_decode_ms = millis,
            Self::Total => signals.mean_total_ms = millis,
            Self::Gap => signals.mean_gap_ms = millis,
            Self::Tpot => signals.mean_tpot_ms = millis,
        }
    }
}

/// Where a signal came from, or why it is missing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Origin {
    /// As the engine spells them. Empty if it exports none.
    pub series: Vec<String>,
    /// Why there is no value, with the flag that gives one if there is such a flag.
    pub missing: Option<&'static str>,
}
