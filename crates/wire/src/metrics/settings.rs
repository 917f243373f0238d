//! The version and settings that an engine shows.

use std::collections::BTreeMap;

use serde_json::Value;

use super::series::EngineScrape;

/// The version is under `version`, whatever the engine calls it.
pub type Settings = BTreeMap<String, String>;

/// Where engines describe themselves: vLLM, llama.cpp, SGLang and its older path, TGI, and Ollama.
pub const SETTINGS_PATHS: [&str; 6] =
    ["/version", "/props", "/server_info", "/get_server_info", "/info", "/api/version"];

const MAX_SETTINGS: usize = 100;
const MAX_CHARACTERS: usize = 200;

/// Only these are kept, because SGLang lists all of its arguments, the API key among them.
const KEPT: &str = "version total_slots model_path model_id model_sha model_dtype sha docker_label \
    dtype quantization quantize kv_cache_dtype context_length tp_size pp_size dp_size ep_size \
    mem_fraction_static max_running_requests max_queued_requests max_total_num_tokens max_prefill_tokens \
    chunked_prefill_size page_size schedule_policy disable_radix_cache enable_priority_scheduling \
    attention_backend speculative_algorithm speculative_num_draft_tokens stream_interval \
    max_concurrent_requests max_input_tokens max_total_tokens max_batch_total_tokens max_batch_size \
    max_waiting_tokens waiting_served_ratio";

/// Reads the answer at any of [`SETTINGS_PATHS`]. Empty if it is something else.
pub fn read_settings(body: &[u8]) -> Settings {
    let info: Value = serde_json::from_slice(body).unwrap_or_default();
    let llama_cpp =
        [("version", &info["build_info"]), ("n_ctx", &info["default_generation_settings"]["n_ctx"])];
    let settings = KEPT.split(' ').map(|key| (key, &info[key])).chain(llama_cpp);
    let as_text = |(key, value): (&str, &Value)| match value {
        Value::String(text) => Some((key.to_owned(), short(text))),
        Value::Number(_) | Value::Bool(_) => Some((key.to_owned(), value.to_string())),
        _ => None,
    };
    settings.filter_map(as_text).collect()
}

/// The labels of vLLM's `cache_config_info` that are set.
pub(super) fn cache_settings(scrape: EngineScrape<'_, '_>) -> Settings {
    let config = scrape.series("cache_config_info").and_then(|series| series.samples.first().copied());
    (config.iter().flat_map(|sample| sample.labels()))
        .filter(|(label, value)| {
            *label != "engine" && !label.starts_with('_') && !matches!(*value, "None" | "[]")
        })
        .take(MAX_SETTINGS)
        .map(|(label, value)| (short(label), short(value)))
        .collect()
}

fn short(text: &str) -> String {
    text.chars().filter(|character| !character.is_control()).take(MAX_CHARACTERS).collect()
}
