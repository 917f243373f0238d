//! Answers in the shapes that vLLM gives them, route by route.

use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value, json};
use weir_sim::Truth;
use weir_types::Route;

use super::params::Params;
use super::tokens::embed;
use super::{SimEngineOptions, unix_seconds};
use crate::words::push_words;

const DONE: &str = "data: [DONE]\n\n";

pub(super) struct Reply {
    pub params: Params,
    id: String,
    model: String,
    created: u64,
    reports_usage: bool,
    reports_cached: bool,
    reports_timing: bool,
    words: fastrand::Rng,
    text: String,
    /// Events that are ready to send.
    events: String,
    event_count: u32,
}

pub(super) fn error_body(status: u16, message: &str) -> Value {
    let kind = match status {
        404 => "NotFoundError",
        503 => "ServiceUnavailableError",
        500.. => "InternalServerError",
        _ => "BadRequestError",
    };
    json!({"error": {"message": message, "type": kind, "param": null, "code": status}})
}

impl Reply {
    pub fn new(params: Params, id: u64, options: &SimEngineOptions, reports_usage: bool) -> Self {
        let kind = match params.route {
            Route::Chat | Route::Messages => "chatcmpl-",
            Route::Completions => "cmpl-",
            Route::Responses => "resp_",
            Route::Embeddings => "embd-",
            _ => "rerank-",
        };
        Self {
            id: format!("{kind}{id:016x}"),
            model: options.model.clone(),
            created: unix_seconds() as u64,
            reports_usage,
            reports_cached: options.cached_token_details,
            reports_timing: options.per_request_metrics,
            words: fastrand::Rng::with_seed(params.seed),
            text: String::new(),
            events: String::new(),
            event_count: 0,
            params,
        }
    }

    pub fn take_events(&mut self) -> String {
        std::mem::take(&mut self.events)
    }

    /// What is sent before the engine has done anything.
    pub fn open(&mut self) {
        if self.params.route == Route::Responses {
            self.named("response.created", json!({"response": self.response(None)}));
            self.named("response.in_progress", json!({"response": self.response(None)}));
        }
    }

    /// `end` comes with the last token.
    pub fn token(&mut self, end: Option<&Truth>) {
        if self.text.is_empty() {
            self.begin();
        }
        let mut word = String::new();
        push_words(&mut word, 1, &mut self.words);
        self.text.push_str(&word);
        let finish = end.map(|truth| self.finish_reason(truth));
        match self.params.route {
            Route::Chat => self.choice_chunk("delta", json!({"content": word}), finish),
            Route::Messages => {
                self.named(
                    "content_block_delta",
                    json!({"delta": {"type": "text_delta", "text": word}, "index": 0}),
                );
            }
            Route::Responses => {
                self.part_event("response.output_text.delta", json!({"delta": word, "logprobs": []}))
            }
            _ => self.choice_chunk("text", word.into(), finish),
        }
        if let Some(truth) = end {
            self.close(truth);
        }
    }

    pub fn fail(&mut self, message: &str) {
        match self.params.route {
            Route::Messages => {
                self.named("error", json!({"error": {"type": "api_error", "message": message}}))
            }
            Route::Responses => self.named("error", error_body(500, message)),
            _ => {
                self.data(&error_body(500, message));
                self.events.push_str(DONE);
            }
        }
    }

    /// The unstreamed answer.
    pub fn whole(&mut self, truth: &Truth) -> Value {
        push_words(&mut self.text, truth.output_tokens, &mut self.words);
        let finish = Some(self.finish_reason(truth));
        let body = match self.params.route {
            Route::Chat => {
                let message = json!({"role": "assistant", "content": self.text, "refusal": null});
                self.envelope("chat.completion", choices("message", message, finish))
            }
            Route::Completions => self.envelope("text_completion", choices("text", json!(self.text), finish)),
            Route::Messages => self.message(json!([{"type": "text", "text": self.text}]), Some(truth)),
            Route::Responses => self.response(Some(truth)),
            Route::Embeddings => {
                let item = |(index, input): (usize, &Vec<u32>)| json!({"index": index, "object": "embedding", "embedding": embed(input)});
                let data: Value = self.params.inputs.iter().enumerate().map(item).collect();
                json!({"id": self.id, "object": "list", "created": self.created, "model": self.model, "data": data})
            }
            _ => json!({"id": self.id, "model": self.model, "results": ranked(&self.params.inputs)}),
        };
        self.with_usage(body, truth)
    }

    fn begin(&mut self) {
        match self.params.route {
            Route::Chat => self.choice_chunk("delta", json!({"role": "assistant", "content": ""}), None),
            Route::Messages => {
                let mut message = self.message(json!([]), None);
                if self.reports_usage {
                    message["usage"] =
                        json!({"input_tokens": self.params.job.prompt_tokens, "output_tokens": 0});
                }
                self.named("message_start", json!({"message": message}));
                self.named(
                    "content_block_start",
                    json!({"content_block": {"type": "text", "text": ""}, "index": 0}),
                );
            }
            Route::Responses => {
                self.named(
                    "response.output_item.added",
                    json!({"item": self.item(false), "output_index": 0}),
                );
                self.part_event("response.content_part.added", json!({"part": self.part()}));
            }
            _ => {}
        }
    }

    fn close(&mut self, truth: &Truth) {
        match self.params.route {
            Route::Messages => {
                self.named("content_block_stop", json!({"index": 0}));
                let delta =
                    json!({"delta": {"stop_reason": self.finish_reason(truth), "stop_sequence": null}});
                self.named("message_delta", self.with_usage(delta, truth));
                self.named("message_stop", json!({}));
            }
            Route::Responses => {
                self.part_event("response.output_text.done", json!({"text": self.text, "logprobs": []}));
                self.part_event("response.content_part.done", json!({"part": self.part()}));
                self.named("response.output_item.done", json!({"item": self.item(true), "output_index": 0}));
                let response = self.with_usage(self.response(Some(truth)), truth);
                let name =
                    if self.is_cut_short(truth) { "response.incomplete" } else { "response.completed" };
                self.named(name, json!({"response": response}));
            }
            _ => {
                if self.params.include_usage && self.reports_usage {
                    self.data(&self.with_usage(self.chunk(json!([])), truth));
                }
                self.events.push_str(DONE);
            }
        }
    }

    fn is_cut_short(&self, truth: &Truth) -> bool {
        self.params.limited || truth.output_tokens < self.params.job.output_tokens
    }

    fn finish_reason(&self, truth: &Truth) -> &'static str {
        match (self.params.route, self.is_cut_short(truth)) {
            (Route::Messages, true) => "max_tokens",
            (Route::Messages, false) => "end_turn",
            (_, true) => "length",
            (_, false) => "stop",
        }
    }

    fn with_usage(&self, mut body: Value, truth: &Truth) -> Value {
        if self.reports_usage {
            body["usage"] = usage(self.params.route, truth, self.reports_cached);
            if self.reports_timing
                && matches!(self.params.route, Route::Chat | Route::Completions | Route::Responses)
            {
                body["metrics"] = timing(truth);
            }
        }
        body
    }

    fn envelope(&self, object: &str, choices: Value) -> Value {
        json!({"id": self.id, "object": object, "created": self.created, "model": self.model, "choices": choices})
    }

    fn chunk(&self, choices: Value) -> Value {
        let object =
            if self.params.route == Route::Chat { "chat.completion.chunk" } else { "text_completion" };
        self.envelope(object, choices)
    }

    fn message(&self, content: Value, end: Option<&Truth>) -> Value {
        json!({"id": self.id, "type": "message", "role": "assistant", "content": content, "model": self.model,
            "stop_reason": end.map(|truth| self.finish_reason(truth)), "stop_sequence": null})
    }

    fn response(&self, end: Option<&Truth>) -> Value {
        let (status, details) = match end.map(|truth| self.is_cut_short(truth)) {
            None => ("in_progress", Value::Null),
            Some(true) => ("incomplete", json!({"reason": "max_output_tokens"})),
            Some(false) => ("completed", Value::Null),
        };
        let output: Value = end.iter().map(|_| self.item(true)).collect();
        json!({"id": self.id, "created_at": self.created, "incomplete_details": details, "model": self.model,
            "object": "response", "output": output, "parallel_tool_calls": true, "tool_choice": "none", "tools": [],
            "status": status, "usage": null})
    }

    fn item(&self, done: bool) -> Value {
        let (status, content) =
            if done { ("completed", json!([self.part()])) } else { ("in_progress", json!([])) };
        json!({"id": self.item_id(), "content": content, "role": "assistant", "status": status, "type": "message"})
    }

    fn item_id(&self) -> String {
        self.id.replace("resp", "msg")
    }

    fn part(&self) -> Value {
        json!({"annotations": [], "text": self.text, "type": "output_text"})
    }

    fn choice_chunk(&mut self, field: &str, content: Value, finish: Option<&str>) {
        self.data(&self.chunk(choices(field, content, finish)));
    }

    fn part_event(&mut self, name: &str, mut event: Value) {
        event["item_id"] = self.item_id().into();
        event["output_index"] = 0.into();
        event["content_index"] = 0.into();
        self.named(name, event);
    }

    fn named(&mut self, name: &str, mut event: Value) {
        if self.params.route == Route::Responses {
            event["sequence_number"] = self.event_count.into();
        }
        event["type"] = name.into();
        self.event_count += 1;
        let _ = writeln!(self.events, "event: {name}");
        self.data(&event);
    }

    fn data(&mut self, event: &Value) {
        let _ = write!(self.events, "data: {event}\n\n");
    }
}

fn choices(field: &str, content: Value, finish: Option<&str>) -> Value {
    json!([{"index": 0, field: content, "logprobs": null, "finish_reason": finish}])
}

fn usage(route: Route, truth: &Truth, reports_cached: bool) -> Value {
    let (prompt, output) = (truth.prompt_tokens, truth.output_tokens);
    let cached = json!({"cached_tokens": truth.cached_tokens});
    match route {
        Route::Messages if reports_cached => json!({"input_tokens": prompt - truth.cached_tokens,
            "output_tokens": output, "cache_creation_input_tokens": 0, "cache_read_input_tokens": truth.cached_tokens}),
        Route::Messages => json!({"input_tokens": prompt, "output_tokens": output}),
        Route::Responses => {
            json!({"input_tokens": prompt, "input_tokens_details": cached, "output_tokens": output,
            "output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": prompt + output})
        }
        Route::Rerank => json!({"prompt_tokens": prompt, "total_tokens": prompt}),
        _ => json!({"prompt_tokens": prompt, "total_tokens": prompt + output, "completion_tokens": output,
            "prompt_tokens_details": reports_cached.then_some(cached)}),
    }
}

/// As in vLLM, the time to the first token leaves out the queue.
fn timing(truth: &Truth) -> Value {
    let ms = |span: Option<Duration>| weir_types::millis(span.unwrap_or_default());
    let (prefill_ms, decode_ms, tokens) =
        (ms(truth.prefill()), ms(truth.decode()), f64::from(truth.output_tokens));
    json!({"time_to_first_token_ms": prefill_ms, "generation_time_ms": decode_ms, "queue_time_ms": ms(truth.queue()),
        "mean_itl_ms": (tokens > 1.0).then(|| decode_ms / (tokens - 1.0)),
        "tokens_per_second": tokens * 1e3 / (prefill_ms + decode_ms)})
}

fn ranked(inputs: &[Vec<u32>]) -> Value {
    let mut vectors = inputs.iter().map(|input| embed(input));
    let query = vectors.next().unwrap_or_default();
    let mut scores: Vec<(usize, f32)> =
        vectors.map(|document| document.iter().zip(&query).map(|(a, b)| a * b).sum()).enumerate().collect();
    scores.sort_by(|a, b| b.1.total_cmp(&a.1));
    scores.iter().map(|(index, score)| json!({"index": index, "relevance_score": score})).collect()
}
