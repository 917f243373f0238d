//! Finds the text of a prompt, in the order in which a chat template lays it out.

use weir_types::{Api, PromptShape, Route};

use super::checkpoints::{Checkpoints, SHORTEST_LIST_BYTES};
use super::shape::Shaper;
use crate::json::{Json, Read};

const LONGEST_BILLING_BLOCK_BYTES: usize = 1024;

/// The members that hold a prompt, still as JSON.
#[derive(Default)]
pub(super) struct PromptParts<'a> {
    cache_salt: Option<&'a [u8]>,
    tools: Option<&'a [u8]>,
    system: Option<&'a [u8]>,
    messages: Option<&'a [u8]>,
    input: Option<&'a [u8]>,
    prompt: Option<&'a [u8]>,
    query: Option<&'a [u8]>,
    documents: Option<&'a [u8]>,
    /// What the engines' own APIs call the prompt.
    text: Option<&'a [u8]>,
    /// What surrounds the prompt in a request to fill in the middle.
    context: [Option<&'a [u8]>; 3],
}

impl<'a> PromptParts<'a> {
    pub fn keep(&mut self, key: &[u8], value: &'a [u8]) {
        let part = match key {
            b"cache_salt" => &mut self.cache_salt,
            b"tools" | b"functions" => &mut self.tools,
            b"system" | b"instructions" => &mut self.system,
            b"messages" => &mut self.messages,
            b"input" => &mut self.input,
            b"prompt" => &mut self.prompt,
            b"query" | b"queries" | b"text_1" | b"data_1" => &mut self.query,
            b"documents" | b"texts" | b"items" | b"text_2" | b"data_2" => &mut self.documents,
            // A client may send the one that it does not use as null.
            b"text" | b"input_ids" | b"inputs" | b"content" if value != b"null" => &mut self.text,
            b"input_extra" => &mut self.context[0],
            b"input_prefix" => &mut self.context[1],
            b"input_suffix" | b"suffix" => &mut self.context[2],
            _ => return,
        };
        *part = Some(value).filter(|value| !matches!(*value, b"null" | b"[]"));
    }

    /// The shape, and how many prompts are answered separately.
    pub fn measure(
        &self,
        route: Route,
        model: Option<&str>,
        checkpoints: Option<&Checkpoints>,
    ) -> Read<(PromptShape, u32)> {
        let mut shaper = Shaper::new(route.generates());
        shaper.mix(model.unwrap_or_default().as_bytes());
        shaper.mix(self.cache_salt.unwrap_or_default());
        if let Some(tools) = self.tools {
            as_json(&mut Json::new(tools), &mut shaper)?;
        }
        if let Some(system) = self.system {
            system_message(system, &mut shaper)?;
        }
        let lists = match route.api() {
            Api::Chat => [self.documents, self.messages],
            Api::Messages => [self.messages, None],
            Api::Completions | Api::Native => [self.prompt.or(self.text), None],
            Api::Ollama => [self.messages, self.prompt],
            Api::Responses | Api::Speech | Api::Transcription => [self.input, None],
            Api::Embeddings => [self.input.or(self.prompt).or(self.text).or(self.documents), self.messages],
            Api::Scores => [self.documents, None],
        };
        for list in lists.into_iter().flatten() {
            one_or_many(list, &mut shaper, checkpoints.filter(|_| route.generates()))?;
        }
        for part in self.context.into_iter().flatten() {
            content(&mut Json::new(part), &mut shaper)?;
        }
        let mut shape = shaper.finish();
        if let (Api::Scores, Some(query)) = (route.api(), self.query) {
            add_query(query, &mut shape)?;
        }
        let is_batched = matches!(route.api(), Api::Completions | Api::Native);
        let prompts = if is_batched { shape.messages.max(1) } else { 1 };
        Ok((shape, prompts))
    }
}

/// A reranker reads one query again with every document. Several queries have a document each.
fn add_query(query: &[u8], shape: &mut PromptShape) -> Read {
    let mut shaper = Shaper::new(false);
    one_or_many(query, &mut shaper, None)?;
    let query = shaper.finish();
    let times = (shape.messages / query.messages.max(1)).max(1);
    for (total, once) in [
        (&mut shape.word_bytes, query.word_bytes),
        (&mut shape.symbol_bytes, query.symbol_bytes),
        (&mut shape.wide_bytes, query.wide_bytes),
        (&mut shape.attachments, query.attachments),
        (&mut shape.length, query.length),
    ] {
        *total = total.saturating_add(once.saturating_mul(times));
    }
    Ok(())
}

/// A list holds messages or inputs, unless it holds numbers: then it is one input, as token ids. llama.cpp takes text among them.
fn one_or_many(value: &[u8], shaper: &mut Shaper, checkpoints: Option<&Checkpoints>) -> Read {
    let first_item = value.strip_prefix(b"[").and_then(|items| Json::new(items).peek());
    let mut json = Json::new(value);
    let has_number = || {
        let mut is_found = false;
        let read = Json::new(value).items(|json| {
            is_found |= json.peek().is_some_and(|first| first.is_ascii_digit());
            json.skip()
        });
        read.is_ok() && is_found
    };
    match first_item {
        None | Some(b'0'..=b'9') => message(&mut json, shaper),
        Some(b'"') if has_number() => message(&mut json, shaper),
        Some(b'{') if let Some(checkpoints) = checkpoints.filter(|_| value.len() >= SHORTEST_LIST_BYTES) => {
            checkpoints.measure(value, shaper, message)
        }
        Some(_) => json.items(|json| message(json, shaper)),
    }
}

fn message(json: &mut Json<'_>, shaper: &mut Shaper) -> Read {
    shaper.begin_message();
    content(json, shaper).map(|()| shaper.end_message())
}

/// Claude Code puts a block first that changes with each request. Engines drop it, so it is no part of the prompt.
fn system_message(system: &[u8], shaper: &mut Shaper) -> Read {
    let mut json = Json::new(system);
    if json.peek() != Some(b'[') {
        return message(&mut json, shaper);
    }
    shaper.begin_message();
    json.items(|json| {
        let (block, mut text) = (json.raw()?, None);
        let is_short = block.len() < LONGEST_BILLING_BLOCK_BYTES;
        if is_short {
            Json::new(block).member(b"text", |json| json.text().map(|read| text = read))?;
        }
        match text.is_some_and(|text| text.raw().starts_with(b"x-anthropic-billing-header")) {
            true => Ok(()),
            false => content(&mut Json::new(block), shaper),
        }
    })
    .map(|()| shaper.end_message())
}

/// Goes by keys, which the three APIs largely share. Ids, types and `cache_control` are left out:
/// a template does not show them, and clients move them from turn to turn.
fn content(json: &mut Json<'_>, shaper: &mut Shaper) -> Read {
    match json.peek() {
        Some(b'[') => json.items(|json| content(json, shaper)),
        Some(b'0'..=b'9') => json.raw().map(|digits| shaper.token_id(digits)),
        Some(b'{') => json.members(|json, key| match key {
            b"content" | b"text" | b"thinking" | b"reasoning" | b"reasoning_content" | b"refusal"
            | b"summary" | b"output" | b"title" | b"name" | b"tool_calls" | b"function"
            | b"function_call" => content(json, shaper),
            b"arguments" | b"input" => as_json(json, shaper),
            b"role" => json.raw().map(|role| shaper.mix(role)),
            b"image_url" | b"audio_url" | b"video_url" | b"input_audio" | b"image" | b"image_embeds"
            | b"file" | b"file_data" | b"file_url" | b"file_id" => attachment(json, shaper),
            b"images" => json.items(|json| attachment(json, shaper)),
            b"source" => source(json.raw()?, shaper),
            _ => json.skip(),
        }),
        _ => json.decode_text(|piece| shaper.push(piece)),
    }
}

fn attachment(json: &mut Json<'_>, shaper: &mut Shaper) -> Read {
    match json.raw()? {
        b"null" => {}
        bytes => shaper.attachment(bytes),
    }
    Ok(())
}

/// Anthropic's images and documents. A document may be plain text.
fn source(source: &[u8], shaper: &mut Shaper) -> Read {
    let mut kind = None;
    Json::new(source).member(b"type", |json| json.text().map(|text| kind = text))?;
    let mut json = Json::new(source);
    match kind.map(|kind| kind.raw()) {
        Some(b"text") => json.member(b"data", |json| content(json, shaper)),
        Some(b"content") | None => content(&mut json, shaper),
        Some(_) => attachment(&mut json, shaper),
    }
}

/// Tool schemas and arguments reach the model as JSON, so their syntax counts, though not their layout.
fn as_json(json: &mut Json<'_>, shaper: &mut Shaper) -> Read {
    match json.peek() {
        Some(b'{') => json.members(|json, key| {
            if key == b"cache_control" {
                return json.skip();
            }
            shaper.push(b"\"");
            shaper.push(key);
            shaper.push(b"\":");
            as_json(json, shaper).map(|()| shaper.push(b","))
        }),
        Some(b'[') => json.items(|json| as_json(json, shaper).map(|()| shaper.push(b","))),
        Some(b'"') => content(json, shaper).map(|()| shaper.push(b"\"")),
        _ => json.raw().map(|scalar| shaper.push(scalar)),
    }
}
