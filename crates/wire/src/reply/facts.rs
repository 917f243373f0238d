//! What one JSON object of an answer says, be it a stream event or a whole reply.
//!
//! The dialects use different keys for different things, so one reader serves all.

use std::time::Duration;

use weir_types::Usage;

use crate::json::{Json, Read, Text};

#[derive(Default)]
pub(super) struct Facts<'a> {
    /// The `type` of an event in the Responses and Messages dialects.
    pub kind: &'a [u8],
    pub id: Option<Text<'a>>,
    /// How many `choices` there were.
    pub choices: u32,
    pub output_bytes: usize,
    /// How many strings held output, and the last of them.
    texts: u32,
    text: Text<'a>,
    /// How many choices finished here, and the worst of their reasons.
    pub finished: u32,
    pub finish_reason: Option<&'a [u8]>,
    pub status: Option<&'a [u8]>,
    /// Whether the engine has `incomplete_details` at all, and so would tell of a length limit.
    pub tells_incomplete: bool,
    /// The one thing that makes OpenAI's Python SDK raise.
    pub has_error_member: bool,
    pub is_error_object: bool,
    pub usage: Option<&'a [u8]>,
    /// llama.cpp's account of one choice.
    pub timings: Option<&'a [u8]>,
    /// vLLM's per-request times.
    pub metrics: Option<&'a [u8]>,
    /// The counts that llama.cpp's and Ollama's own APIs give at the top level.
    pub counts: Usage,
    /// Whether it says that it is the last of its choice, in an API that has no closing event.
    pub is_last: bool,
    /// Whether it says that it is not.
    is_not_last: bool,
    /// Of a top-level `text`, which in the Responses API only repeats what came before.
    pub text_bytes: usize,
}

impl<'a> Facts<'a> {
    #[inline]
    pub fn read(object: &'a [u8]) -> Read<Self> {
        let mut facts = Self::default();
        facts.read_from(object).map(|()| facts)
    }

    /// On a fault, keeps what came before it.
    pub fn read_from(&mut self, object: &'a [u8]) -> Read {
        Json::new(object).members(|json, key| self.read_member(json, key))
    }

    pub fn is_only_usage(&self) -> bool {
        self.usage.is_some() && self.choices == 0 && !self.is_error()
    }

    /// The output as it is spelled, if it is one string and nothing is said of usage or of an ending.
    pub fn lone_text(&self) -> Option<&'a [u8]> {
        let says_more = self.finished > 0 || self.has_usage() || self.status.is_some() || self.is_error();
        (self.texts == 1 && self.text.decoded_bytes() == self.output_bytes && !says_more)
            .then(|| self.text.raw())
    }

    pub fn has_usage(&self) -> bool {
        self.usage.is_some() || self.is_last || self.counts != Usage::default()
    }

    /// Whether its stream is of a kind that marks its own end.
    pub fn promises_more(&self) -> bool {
        self.is_not_last || self.usage.is_some() || self.choices > 0 || !self.kind.is_empty()
    }

    pub fn is_error(&self) -> bool {
        self.has_error_member || self.is_error_object
    }

    pub fn read_member(&mut self, json: &mut Json<'a>, key: &[u8]) -> Read {
        match key {
            b"choices" => json.items(|json| self.read_choice(json))?,
            b"id" => self.id = json.text()?,
            b"type" => self.kind = word(json)?.unwrap_or_default(),
            b"object" => self.is_error_object |= word(json)? == Some(b"error"),
            b"error" => self.has_error_member |= !matches!(json.raw()?, b"null" | b"false" | b"{}" | b"\"\""),
            b"usage" => self.usage = object(json)?,
            b"timings" => self.timings = object(json)?,
            b"metrics" => self.metrics = object(json)?,
            b"delta" | b"content_block" | b"content" | b"output" => self.read_output(json)?,
            b"finish_reason" | b"stop_reason" => self.read_finish_reason(json)?,
            b"status" => self.status = word(json)?,
            b"incomplete_details" => {
                self.tells_incomplete = true;
                json.member(b"reason", |json| self.read_finish_reason(json))?;
            }
            b"thinking" | b"tool_calls" | b"generated_text" => self.read_output(json)?,
            b"response" if json.peek() == Some(b'"') => self.read_output(json)?,
            b"text" => self.text_bytes = json.text()?.map_or(0, Text::decoded_bytes),
            b"stop" | b"done" => {
                let is_last = json.flag()?;
                (self.is_last, self.is_not_last) = (is_last == Some(true), is_last == Some(false));
            }
            b"stop_type" | b"done_reason" => self.read_finish_reason(json)?,
            b"tokens_evaluated" | b"prompt_eval_count" => self.counts.prompt_tokens = json.count()?,
            b"tokens_predicted" | b"eval_count" => self.counts.output_tokens = json.count()?,
            b"prompt_eval_duration" => self.counts.prefill = span(json, 1e9)?,
            b"eval_duration" => self.counts.decode = span(json, 1e9)?,
            // SGLang's, TGI's and Cohere's account of a request.
            b"meta_info" | b"details" | b"meta" => {
                self.usage = object(json)?.or(self.usage);
                let mut account = Json::new(self.usage.unwrap_or(b"{}"));
                account.members(|json, key| match key {
                    b"finish_reason" => self.read_finish_reason(json),
                    _ => json.skip(),
                })?;
            }
            b"response" | b"message" => json.members(|json, key| match key {
                // The last event repeats the whole answer.
                b"type" | b"output" => json.skip(),
                _ => self.read_member(json, key),
            })?,
            _ => json.skip()?,
        }
        Ok(())
    }

    fn read_choice(&mut self, json: &mut Json<'a>) -> Read {
        self.choices = self.choices.saturating_add(1);
        json.members(|json, key| match key {
            b"delta" | b"message" | b"text" => self.read_output(json),
            b"finish_reason" => self.read_finish_reason(json),
            _ => json.skip(),
        })
    }

    fn read_output(&mut self, json: &mut Json<'a>) -> Read {
        // Some vLLM releases send the same reasoning under both of its names.
        let mut reasoning_bytes = 0;
        match json.peek() {
            Some(b'{') => json.members(|json, key| match key {
                b"content" | b"text" | b"thinking" | b"refusal" | b"summary" | b"tool_calls"
                | b"function" | b"function_call" | b"name" | b"arguments" | b"partial_json" => {
                    self.read_output(json)
                }
                b"reasoning" | b"reasoning_content" => {
                    self.read_text(json).map(|bytes| reasoning_bytes = bytes.max(reasoning_bytes))
                }
                b"input" => json.raw().map(|input| self.output_bytes += input.len().saturating_sub(2)),
                b"stop_reason" => self.read_finish_reason(json),
                _ => json.skip(),
            })?,
            Some(b'[') => json.items(|json| self.read_output(json))?,
            _ => self.output_bytes += self.read_text(json)?,
        }
        self.output_bytes += reasoning_bytes;
        Ok(())
    }

    /// Returns its length.
    #[inline]
    fn read_text(&mut self, json: &mut Json<'a>) -> Read<usize> {
        let Some(text) = json.text()?.filter(|text| !text.raw().is_empty()) else { return Ok(0) };
        (self.texts, self.text) = (self.texts.saturating_add(1), text);
        Ok(text.decoded_bytes())
    }

    fn read_finish_reason(&mut self, json: &mut Json<'a>) -> Read {
        // SGLang's own API wraps it.
        if json.peek() == Some(b'{') {
            return json.member(b"type", |json| self.read_finish_reason(json));
        }
        if let Some(reason) = word(json)?.filter(|reason| *reason != b"none") {
            self.finished = self.finished.saturating_add(1);
            self.finish_reason = self.finish_reason.into_iter().chain([reason]).max_by_key(|r| ending_of(r));
        }
        Ok(())
    }
}

pub(super) fn ending_of(finish_reason: &[u8]) -> super::ReplyEnd {
    match finish_reason {
        b"length"
        | b"limit"
        | b"max_tokens"
        | b"max_output_tokens"
        | b"model_length"
        | b"model_context_window_exceeded"
        | b"incomplete" => super::ReplyEnd::Truncated,
        b"cancelled" => super::ReplyEnd::Cancelled,
        b"abort" | b"error" | b"server_interrupted" => super::ReplyEnd::Aborted,
        b"failed" => super::ReplyEnd::ErrorEvent,
        _ => super::ReplyEnd::Complete,
    }
}

/// Reads `timings`, `metrics` and `usage`. Where two give the same figure, the later one wins.
pub(super) fn read_usage(facts: &Facts<'_>) -> Read<Usage> {
    let mut usage = facts.counts;
    let (mut uncached, mut cache_read, mut cache_written, mut total) = (None, None, None, None);
    for part in [facts.timings, facts.metrics, facts.usage].into_iter().flatten() {
        Json::new(part).members(|json, key| {
            let count = match key {
                b"prompt_tokens" | b"input_tokens" => &mut usage.prompt_tokens,
                b"completion_tokens" | b"output_tokens" | b"predicted_n" | b"generated_tokens" => {
                    &mut usage.output_tokens
                }
                b"reasoning_tokens" => &mut usage.reasoning_tokens,
                b"cache_n" | b"cached_tokens" => &mut usage.cached_tokens,
                b"prompt_n" => &mut uncached,
                b"cache_read_input_tokens" => &mut cache_read,
                b"cache_creation_input_tokens" => &mut cache_written,
                b"total_tokens" => &mut total,
                b"prompt_tokens_details" | b"input_tokens_details" => {
                    return json.member(b"cached_tokens", |json| keep_count(json, &mut usage.cached_tokens));
                }
                b"completion_tokens_details" | b"output_tokens_details" => {
                    let reasoning = &mut usage.reasoning_tokens;
                    return json.member(b"reasoning_tokens", |json| keep_count(json, reasoning));
                }
                b"billed_units" => {
                    return json.member(b"input_tokens", |json| keep_count(json, &mut usage.prompt_tokens));
                }
                b"prompt_ms" | b"time_to_first_token_ms" => {
                    return span(json, 1e3).map(|s| usage.prefill = s);
                }
                b"predicted_ms" | b"generation_time_ms" => return span(json, 1e3).map(|s| usage.decode = s),
                _ => return json.skip(),
            };
            keep_count(json, count)
        })?;
    }
    let plus = |tokens: u32, more: Option<u32>| tokens.saturating_add(more.unwrap_or(0));
    // Anthropic's `input_tokens` leaves out what was read from the cache or written to it.
    usage.prompt_tokens = (usage.prompt_tokens.map(|tokens| plus(plus(tokens, cache_read), cache_written)))
        .or(uncached.map(|tokens| plus(tokens, usage.cached_tokens)))
        .or(total.map(|total| total.saturating_sub(usage.output_tokens.unwrap_or(0))));
    usage.cached_tokens = cache_read.or(usage.cached_tokens);
    Ok(usage)
}

fn keep_count(json: &mut Json<'_>, count: &mut Option<u32>) -> Read {
    json.count().map(|read| *count = read.or(*count))
}

fn span(json: &mut Json<'_>, per_second: f64) -> Read<Option<Duration>> {
    Ok(json.number()?.and_then(|units| Duration::try_from_secs_f64(units / per_second).ok()))
}

#[inline]
fn word<'a>(json: &mut Json<'a>) -> Read<Option<&'a [u8]>> {
    Ok(json.text()?.map(Text::raw).filter(|word| !word.is_empty()))
}

fn object<'a>(json: &mut Json<'a>) -> Read<Option<&'a [u8]>> {
    Ok(Some(json.raw()?).filter(|value| value.starts_with(b"{")))
}
