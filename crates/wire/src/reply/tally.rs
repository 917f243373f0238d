//! Adds up the facts of one answer.

use weir_types::{Api, Name, Route, Usage};

use super::facts::{Facts, ending_of, read_usage};
use super::{ReplyEnd, ReplySummary};
use crate::RequestFields;
use crate::json::Text;

const MAX_REASON_BYTES: usize = 32;

#[derive(Debug)]
pub(super) struct Tally {
    route: Route,
    choices: u32,
    prompts: u32,
    max_tokens: Option<u32>,
    /// `ending` is the worst that the engine has reported so far.
    seen: ReplySummary,
    finished_choices: u32,
    /// How many choices llama.cpp has accounted for, each on its own.
    accounted_choices: u32,
    closed: bool,
    /// The last event was of no kind that has a marked end.
    may_end_unmarked: bool,
    is_garbled: bool,
    /// An unstreamed answer that is a list, with an account in each item.
    pub is_list: bool,
}

impl Tally {
    pub fn new(request: &RequestFields) -> Self {
        Self {
            route: request.route,
            choices: request.choices,
            prompts: request.prompts,
            max_tokens: request.max_tokens,
            seen: ReplySummary {
                ending: ReplyEnd::Complete,
                usage: Usage::default(),
                finish_reason: None,
                response_id: None,
                token_events: 0,
                output_bytes: 0,
                output_limit: request.max_tokens.map(|each| each.saturating_mul(request.choices)),
                is_pending: false,
                calls_tool: false,
            },
            finished_choices: 0,
            accounted_choices: 0,
            closed: false,
            may_end_unmarked: false,
            is_garbled: false,
            is_list: false,
        }
    }

    pub fn token_events(&self) -> u32 {
        self.seen.token_events
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    pub fn fail(&mut self) {
        self.seen.ending = self.seen.ending.max(ReplyEnd::ErrorEvent);
    }

    /// For an answer that has just failed with this error.
    pub fn judge_error(&mut self, error: &[u8]) {
        if super::blames_caller(error) {
            self.seen.ending = ReplyEnd::Rejected;
        }
    }

    pub fn has_failed(&self) -> bool {
        self.seen.ending >= ReplyEnd::ErrorEvent
    }

    pub fn response_id(&self) -> Option<&Name> {
        self.seen.response_id.as_ref()
    }

    /// The SDKs raise at an event that is not JSON, however well the stream goes on.
    pub fn garble(&mut self) {
        self.is_garbled = true;
    }

    /// The engine has ended its body in good order, which is all that some streams do.
    pub fn end_body(&mut self) {
        self.closed |= self.may_end_unmarked;
    }

    pub fn add_id(&mut self, facts: &Facts<'_>) {
        if self.seen.response_id.is_none() {
            self.seen.response_id = facts.id.and_then(Text::to_name).filter(|id| !id.is_empty());
        }
    }

    pub fn add_token(&mut self, bytes: usize) {
        self.seen.token_events = self.seen.token_events.saturating_add(1);
        self.seen.output_bytes += bytes as u64;
    }

    pub fn add_event(&mut self, facts: &Facts<'_>) {
        self.may_end_unmarked =
            matches!(self.route.api(), Api::Native | Api::Transcription) && !facts.promises_more();
        let has_token =
            facts.output_bytes + self.text_bytes(facts) > 0 && facts.kind != b"transcript.text.done";
        self.seen.token_events = self.seen.token_events.saturating_add(has_token.into());
        match facts.kind {
            b"message_stop" | b"response.completed" | b"response.incomplete" | b"transcript.text.done" => {
                self.close();
            }
            b"error" | b"response.error" | b"response.failed" => self.fail(),
            _ => {}
        }
        self.add(facts);
    }

    pub fn add(&mut self, facts: &Facts<'_>) {
        // Each `text` repeats all before it.
        self.seen.output_bytes =
            (self.seen.output_bytes + facts.output_bytes as u64).max(self.text_bytes(facts) as u64);
        self.finished_choices =
            self.finished_choices.saturating_add(facts.finished.max(facts.is_last.into()));
        self.closed |= facts.is_last && self.finished_choices >= self.choices;
        self.add_id(facts);
        // Before a choice ends, llama.cpp's timings can be those of the slot's previous request.
        if facts.has_usage() || facts.finished > 0 {
            self.add_usage(facts);
        }
        self.seen.calls_tool |=
            matches!(facts.finish_reason, Some(b"tool_calls" | b"tool_use" | b"function_call"))
                || facts.kind == b"response.function_call_arguments.done";
        if let Some(reason) = facts.finish_reason {
            self.finish(reason);
        }
        if self.route.api() == Api::Responses {
            self.add_response(facts);
        }
        if facts.is_error() {
            self.fail();
        }
    }

    pub fn summary(&self) -> ReplySummary {
        let mut summary = self.seen.clone();
        let has_ended = self.closed || self.finished_choices >= self.choices;
        if !has_ended && !self.has_failed() {
            summary.ending = ReplyEnd::EndedEarly;
        } else if self.is_garbled {
            summary.ending = summary.ending.max(ReplyEnd::ErrorEvent);
        }
        let usage = &mut summary.usage;
        if summary.ending > ReplyEnd::Truncated {
            // A running count that the stream has since overtaken is no account of it.
            usage.output_tokens = usage.output_tokens.filter(|tokens| *tokens >= summary.token_events);
        }
        if self.accounted_choices > 1 {
            // The samples of one prompt each report that prompt.
            let repeats = (self.choices / self.prompts).clamp(1, self.accounted_choices);
            usage.prompt_tokens = usage.prompt_tokens.map(|tokens| tokens / repeats);
            usage.cached_tokens = usage.cached_tokens.map(|tokens| tokens / repeats);
        }
        if self.accounted_choices == 1 && self.choices > 1 && summary.ending <= ReplyEnd::Truncated {
            // Unstreamed, llama.cpp counts only one of the choices.
            usage.output_tokens = None;
        }
        if !self.route.generates() && usage.prompt_tokens.is_some() {
            usage.output_tokens = Some(0);
        }
        summary
    }

    fn text_bytes(&self, facts: &Facts<'_>) -> usize {
        if matches!(self.route.api(), Api::Native | Api::Transcription) { facts.text_bytes } else { 0 }
    }

    /// Usage is cumulative, so the latest wins, except where each choice is reported apart.
    fn add_usage(&mut self, facts: &Facts<'_>) {
        let Ok(mut new) = read_usage(facts) else { return };
        if facts.kind == b"message_start" {
            new.output_tokens = None;
        }
        let is_one_choice = match self.route.api() {
            Api::Native if self.choices > 1 && facts.finished == 0 && !facts.is_last => return,
            Api::Native => self.choices > 1,
            Api::Embeddings | Api::Scores => self.is_list,
            _ => facts.timings.is_some() && self.choices > 1,
        };
        self.accounted_choices = self.accounted_choices.saturating_add(u32::from(is_one_choice));
        let usage = &mut self.seen.usage;
        // Anthropic's last usage may repeat `input_tokens` without the cached part.
        let omits_cache = self.route == Route::Messages && new.cached_tokens.is_none();
        if omits_cache && usage.cached_tokens.is_some() {
            new.prompt_tokens = new.prompt_tokens.max(usage.prompt_tokens);
        }
        for (total, new) in [
            (&mut usage.prompt_tokens, new.prompt_tokens),
            (&mut usage.output_tokens, new.output_tokens),
            (&mut usage.cached_tokens, new.cached_tokens),
            (&mut usage.reasoning_tokens, new.reasoning_tokens),
        ] {
            let earlier = total.filter(|_| is_one_choice).unwrap_or(0);
            *total = new.map(|new| new.saturating_add(earlier)).or(*total);
        }
        usage.prefill = new.prefill.or(usage.prefill);
        usage.decode = new.decode.or(usage.decode);
    }

    fn add_response(&mut self, facts: &Facts<'_>) {
        let Some(status) = facts.status else { return };
        self.seen.is_pending = matches!(status, b"in_progress" | b"queued");
        if self.seen.is_pending {
            return;
        }
        if facts.finish_reason.is_none() {
            self.finish(status);
        }
        // llama.cpp says "completed" even where the limit cut the answer short.
        let at_limit =
            self.seen.usage.output_tokens.zip(self.max_tokens).is_some_and(|(got, max)| got >= max);
        if at_limit && !facts.tells_incomplete {
            self.seen.ending = self.seen.ending.max(ReplyEnd::Truncated);
        }
    }

    fn finish(&mut self, reason: &[u8]) {
        let ending = ending_of(reason);
        if ending > self.seen.ending || self.seen.finish_reason.is_none() {
            self.seen.ending = self.seen.ending.max(ending);
            self.seen.finish_reason = Some(plain_word(reason));
        }
    }
}

/// Some engines put free text here, such as the stop string, and a record must hold none.
fn plain_word(reason: &[u8]) -> Name {
    let is_plain = reason.len() <= MAX_REASON_BYTES
        && reason.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    Name::new(str::from_utf8(reason).ok().filter(|_| is_plain).unwrap_or("other"))
}
