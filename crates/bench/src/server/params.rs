//! What a request asks for.

use serde_json::Value;
use weir_sim::{Job, Workload};
use weir_types::Route;

use super::tokens;
use crate::words::asked_length;

/// vLLM's default on `/v1/completions`.
const COMPLETION_TOKENS: u32 = 16;

pub(super) struct Params {
    pub route: Route,
    pub job: Job,
    /// Whether `job` ends at the request's limit rather than by itself.
    pub limited: bool,
    pub streamed: bool,
    pub include_usage: bool,
    /// The same for the same prompt, and so is the answer.
    pub seed: u64,
    /// The tokens of each text to embed. For a rerank, the query comes first.
    pub inputs: Vec<Vec<u32>>,
}

impl Params {
    pub fn read(route: Route, body: &Value, engine_seed: u64) -> Result<Self, String> {
        let field = match route {
            Route::Chat | Route::Messages => "messages",
            Route::Completions => "prompt",
            Route::Responses | Route::Embeddings => "input",
            _ => "documents",
        };
        let prompt = &body[field];
        let streamed = route.generates() && body["stream"] == true;
        if !(prompt.is_array() || prompt.is_string()) {
            return Err(format!("`{field}` is required"));
        } else if !streamed && !body["stream_options"].is_null() {
            return Err("`stream_options` needs `stream`".to_owned());
        } else if body["n"].as_u64().is_some_and(|n| n != 1) {
            return Err("`n` other than 1 is not simulated".to_owned());
        }

        let inputs = if route.generates() { Vec::new() } else { inputs(route, body, prompt) };
        let mut all = inputs.concat();
        if route.generates() {
            let parts = [&body["tools"], &body["system"], &body["instructions"], prompt];
            parts.into_iter().for_each(|part| tokens::tokenize(part, &mut all));
        }
        let seed = tokens::hash(engine_seed, all.iter().copied());
        let (output_tokens, limited) =
            if route.generates() { length(route, body, prompt, seed)? } else { (0, false) };
        let job = Job { prefix: tokens::prefix(&all), ..Job::new(all.len().max(1) as u32, output_tokens) };
        let include_usage = body["stream_options"]["include_usage"] == true;
        Ok(Self { route, job, limited, streamed, include_usage, seed, inputs })
    }
}

fn inputs(route: Route, body: &Value, prompt: &Value) -> Vec<Vec<u32>> {
    let texts = prompt.as_array().filter(|items| !items.iter().any(Value::is_number));
    let texts = texts.map_or(std::slice::from_ref(prompt), Vec::as_slice);
    let query = (route == Route::Rerank).then_some(&body["query"]);
    let tokenize = |text| {
        let mut ids = Vec::new();
        tokens::tokenize(text, &mut ids);
        ids
    };
    query.into_iter().chain(texts).map(tokenize).collect()
}

/// The answer's tokens, and whether a limit ends it.
fn length(route: Route, body: &Value, prompt: &Value, seed: u64) -> Result<(u32, bool), String> {
    let count = |value: &Value| value.as_u64().map(|count| u32::try_from(count).unwrap_or(u32::MAX));
    let names = ["max_completion_tokens", "max_output_tokens", "max_tokens"];
    let limit = match names.into_iter().find(|name| !body[name].is_null()) {
        Some(name) => count(&body[name]).filter(|&n| n > 0).ok_or(format!("`{name}` must be at least 1"))?,
        None if route == Route::Completions => COMPLETION_TOKENS,
        None => u32::MAX,
    };
    let natural = if body["ignore_eos"] == true {
        u32::MAX
    } else {
        let drawn = || Workload::Chat.jobs(1, seed)[0].output_tokens;
        last_text(prompt)
            .and_then(asked_length)
            .unwrap_or_else(drawn)
            .max(count(&body["min_tokens"]).unwrap_or(0))
    };
    Ok((natural.clamp(1, limit), natural >= limit))
}

fn last_text(prompt: &Value) -> Option<&str> {
    match prompt {
        Value::Array(items) => last_text(items.last()?),
        Value::Object(fields) => last_text(fields.get("content").or(fields.get("text"))?),
        other => other.as_str(),
    }
}
