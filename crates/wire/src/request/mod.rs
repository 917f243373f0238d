//! The few fields of a request that admission and accounting need.
//!
//! A field of an odd type counts as absent: the engine judges it, in its own words.

mod checkpoints;
mod degrade;
mod edit;
mod form;
mod prompt;
mod question;
mod shape;
mod usage_edit;

use std::ops::Range;

use bytes::Bytes;
use weir_types::{Api, Name, PromptShape, Route};

use crate::json::{Fault, Json, Read, Text};
pub use checkpoints::Checkpoints;
pub use degrade::degrade_request;
pub use edit::edit_members;
use prompt::PromptParts;
pub use question::last_user_text;
use usage_edit::UsageEdit;

/// Kept strings are cut at 256 bytes.
#[derive(Debug, Clone, PartialEq)]
pub struct RequestFields {
    pub route: Route,
    pub model: Option<Name>,
    /// The name that was asked for, if `model` has been put in its place.
    pub alias: Option<Name>,
    pub streamed: bool,
    /// The limit for each choice.
    pub max_tokens: Option<u32>,
    /// How many answers are generated: `n` for each prompt. At least 1.
    pub choices: u32,
    /// How many prompts a batched completion holds. At least 1.
    pub prompts: u32,
    pub user: Option<Name>,
    /// The client's own name for its conversation.
    pub session: Option<Name>,
    /// Whether the client itself set `stream_options.include_usage`.
    pub asked_for_usage: bool,
    pub previous_response_id: Option<Name>,
    /// On the Responses API, the id under which the caller wants the answer stored.
    pub request_id: Option<Name>,
    /// Whether it names a place in the engine's own queue.
    pub has_priority: bool,
    /// The engine answers at once, and does the work afterwards.
    pub is_background: bool,
    /// Whether it asks for the same answer every time: by temperature 0, or by its route. A seed is not enough,
    /// since SGLang ignores it.
    pub is_deterministic: bool,
    /// Whether it asks the engine to keep or change something besides answering.
    pub has_side_effect: bool,
    pub prompt: PromptShape,
    usage_edit: Option<UsageEdit>,
}

impl RequestFields {
    /// A request that says nothing but its prompt.
    fn new(route: Route, prompt: PromptShape) -> Self {
        Self {
            route,
            model: None,
            alias: None,
            streamed: false,
            max_tokens: None,
            choices: 1,
            prompts: 1,
            user: None,
            session: None,
            asked_for_usage: false,
            previous_response_id: None,
            request_id: None,
            has_priority: false,
            is_background: false,
            is_deterministic: false,
            has_side_effect: false,
            prompt,
            usage_edit: None,
        }
    }

    /// The body that was read, with each field of an edit's name set to that text, or removed for `None`.
    /// These fields then describe the new body.
    pub fn edit(&mut self, body: &[u8], edits: &[(&str, Option<&str>)]) -> Option<Bytes> {
        let edited = edit_members(body, edits).or_else(|| form::edit_form(body, edits))?;
        *self = Self { alias: self.alias.take(), ..read_request(self.route, &edited).ok()? };
        Some(edited.into())
    }

    /// The body that was read, edited to ask for usage, as slices to send in order.
    /// `None` where the engine reports usage without the edit.
    pub fn ask_for_usage(&self, body: &Bytes) -> Option<[Bytes; 3]> {
        self.usage_edit.as_ref()?.apply(body)
    }
}

/// Names the cause and its place, and never quotes the body.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the request body is not a JSON object: {cause} (at byte {offset})")]
pub struct RequestError {
    cause: Fault,
    offset: usize,
}

pub fn read_request(route: Route, body: &[u8]) -> Result<RequestFields, RequestError> {
    read_request_with(route, body, None)
}

/// `checkpoints` only make it quicker.
pub fn read_request_with(
    route: Route,
    body: &[u8],
    checkpoints: Option<&Checkpoints>,
) -> Result<RequestFields, RequestError> {
    if route.api() == Api::Transcription
        && let Some(fields) = form::read_form(route, body)
    {
        return Ok(fields);
    }
    simdutf8::basic::from_utf8(body).map_err(|_| {
        let offset = body.utf8_chunks().next().map_or(0, |chunk| chunk.valid().len());
        RequestError { cause: Fault::NotUtf8, offset }
    })?;
    let mut json = Json::strict(body, crate::after_bom(body));
    Members::read(&mut json)
        .and_then(|members| members.into_fields(route, body, checkpoints))
        .map_err(|cause| RequestError { cause, offset: json.position() })
}

fn unquoted<T: std::str::FromStr>(value: &[u8]) -> Option<T> {
    str::from_utf8(value).ok()?.parse().ok()
}

/// The top-level members. Of two with one name the last wins, as in the engines' parsers.
#[derive(Default)]
struct Members<'a> {
    model: Option<Text<'a>>,
    stream: Option<bool>,
    stream_options: Option<Range<usize>>,
    max_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
    max_output_tokens: Option<u32>,
    n_predict: Option<u32>,
    nested_limit: Option<u32>,
    n: Option<u32>,
    nested_n: Option<u32>,
    user: Option<Text<'a>>,
    session_id: Option<Text<'a>>,
    prompt_cache_key: Option<Text<'a>>,
    metadata: Option<&'a [u8]>,
    previous_response_id: Option<Text<'a>>,
    is_greedy: bool,
    request_id: Option<Text<'a>>,
    has_priority: bool,
    store: Option<bool>,
    background: Option<bool>,
    has_conversation: bool,
    prompt: PromptParts<'a>,
    closing_brace: usize,
}

impl<'a> Members<'a> {
    fn read(json: &mut Json<'a>) -> Read<Self> {
        if json.peek().ok_or(Fault::Empty)? != b'{' {
            return Err(Fault::NotAnObject);
        }
        let mut members = Self::default();
        json.members(|json, key| members.read_one(json, key))?;
        members.closing_brace = json.position() - 1;
        if json.peek().is_some() { Err(Fault::TrailingText) } else { Ok(members) }
    }

    fn read_one(&mut self, json: &mut Json<'a>, key: &[u8]) -> Read {
        match key {
            b"model" => self.model = json.text()?,
            b"stream" => self.stream = json.flag()?,
            b"stream_options" => self.stream_options = Some(json.span()?),
            b"max_tokens" => self.max_tokens = json.count()?,
            b"max_completion_tokens" => self.max_completion_tokens = json.count()?,
            b"max_output_tokens" => self.max_output_tokens = json.count()?,
            b"n_predict" => self.n_predict = json.count()?,
            b"n" | b"n_cmpl" => self.n = json.count()?,
            b"user" => self.user = json.text()?,
            b"session_id" => self.session_id = json.text()?,
            b"prompt_cache_key" => self.prompt_cache_key = json.text()?,
            b"metadata" => self.metadata = Some(json.raw()?),
            b"previous_response_id" => self.previous_response_id = json.text()?,
            // Not in quotes: an engine that cannot read these falls back on sampling.
            b"temperature" => self.is_greedy = unquoted::<f64>(json.raw()?) == Some(0.0),
            b"request_id" => self.request_id = json.text()?,
            b"priority" => self.has_priority = json.skip().map(|()| true)?,
            // Ollama's, SGLang's and TGI's settings.
            b"options" | b"sampling_params" | b"parameters" => json.members(|json, key| match key {
                b"num_predict" | b"max_new_tokens" => json.count().map(|limit| self.nested_limit = limit),
                b"n" => json.count().map(|n| self.nested_n = n),
                _ => json.skip(),
            })?,
            b"store" => self.store = json.flag()?,
            b"background" => self.background = json.flag()?,
            b"conversation" => self.has_conversation = json.raw()? != b"null",
            _ => self.prompt.keep(key, json.raw()?),
        }
        Ok(())
    }

    fn into_fields(
        self,
        route: Route,
        body: &[u8],
        checkpoints: Option<&Checkpoints>,
    ) -> Read<RequestFields> {
        let model = self.model.and_then(Text::to_name);
        let (mut prompt, prompts) = self.prompt.measure(route, model.as_deref(), checkpoints)?;
        let api = route.api();
        let streamed = route.generates() && self.stream.unwrap_or(api == Api::Ollama);
        let has_choices = matches!(api, Api::Chat | Api::Completions);
        let (asked_for_usage, usage_edit) = if streamed && has_choices {
            usage_edit::plan(body, self.stream_options.clone(), self.closing_brace)?
        } else {
            (false, None)
        };
        let samples =
            if api == Api::Native { self.nested_n.or(self.n) } else { self.n.filter(|_| has_choices) };
        let is_responses = api == Api::Responses;
        prompt.has_history = is_responses && (self.previous_response_id.is_some() || self.has_conversation);
        let is_background = is_responses && self.background == Some(true);
        let user = self.end_user(route)?;
        let named = self.session_id.or(self.prompt_cache_key).and_then(Text::to_name);
        Ok(RequestFields {
            model,
            streamed,
            max_tokens: self.output_limit(api),
            choices: samples.unwrap_or(1).max(1).saturating_mul(prompts),
            prompts,
            user: user.and_then(Text::to_name),
            session: named.or_else(|| session_of_user(user?)),
            asked_for_usage,
            previous_response_id: self.previous_response_id.filter(|_| is_responses).and_then(Text::to_name),
            request_id: self.request_id.filter(|_| is_responses).and_then(Text::to_name),
            has_priority: self.has_priority,
            is_background,
            is_deterministic: match api {
                Api::Embeddings | Api::Scores => true,
                Api::Chat | Api::Completions | Api::Responses | Api::Messages => self.is_greedy,
                Api::Native | Api::Ollama | Api::Transcription | Api::Speech => false,
            },
            // The Responses API stores an answer unless it is told not to.
            has_side_effect: self.store.unwrap_or(is_responses) || is_background || self.has_conversation,
            usage_edit,
            ..RequestFields::new(route, prompt)
        })
    }

    fn output_limit(&self, api: Api) -> Option<u32> {
        match api {
            Api::Chat => self.max_completion_tokens.or(self.max_tokens).or(self.n_predict),
            Api::Completions => self.max_tokens.or(self.n_predict),
            Api::Responses => self.max_output_tokens,
            Api::Messages => self.max_tokens,
            Api::Native => self.nested_limit.or(self.n_predict).or(self.max_tokens),
            Api::Ollama => self.nested_limit,
            Api::Embeddings | Api::Scores | Api::Transcription | Api::Speech => None,
        }
    }

    fn end_user(&self, route: Route) -> Read<Option<Text<'a>>> {
        let mut user = None;
        if let (Route::Messages, Some(metadata)) = (route, self.metadata) {
            Json::new(metadata).member(b"user_id", |json| json.text().map(|text| user = text))?;
        }
        Ok(user.or(self.user))
    }
}

/// Claude Code's user is the text of a JSON object.
fn session_of_user(user: Text<'_>) -> Option<Name> {
    user.raw().starts_with(b"{").then_some(())?;
    let (mut object, mut session) = (Vec::new(), None);
    user.decode(|piece| object.extend_from_slice(piece));
    Json::strict(&object, 0).member(b"session_id", |json| json.text().map(|text| session = text)).ok()?;
    session?.to_name()
}
