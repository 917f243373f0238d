//! Relays a stream of events, and measures it on the way.

use std::mem::take;
use std::ops::Range;

use bytes::Bytes;
use weir_types::{Api, Name, Route};

use super::facts::Facts;
use super::outline::Outline;
use super::sse::Framer;
use super::tally::Tally;
use super::template::EventTemplate;
use super::{ReplySummary, error_event};
use crate::RequestFields;
use crate::json::Fault;

/// A larger event is relayed as it comes, and read from its outline.
const MAX_EVENT_BYTES: usize = 1 << 20;

/// What one network read comes to.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Relayed {
    /// To send on; may be empty. Whole events only, unless one is oversized.
    pub bytes: Bytes,
    /// How many of them held text, reasoning or part of a tool call.
    pub token_events: u32,
}

#[derive(Debug)]
pub struct StreamReader {
    route: Route,
    tally: Tally,
    hides_usage: bool,
    framer: Framer,
    template: EventTemplate,
    /// The start of an event whose end has not come.
    held: Vec<u8>,
    /// Of the current event, if part of it has been sent on already.
    oversized: Option<Box<Outline>>,
    is_past_first: bool,
    last_was_hidden: bool,
    /// Clients read nothing after `[DONE]`.
    is_past_done: bool,
    /// The engine's error was in a form that the SDKs pass over, so one of ours must follow it.
    owes_error: bool,
}

impl StreamReader {
    /// `usage_added` says that the body was sent as [`RequestFields::ask_for_usage`] edits it.
    pub fn new(request: &RequestFields, usage_added: bool) -> Self {
        Self {
            route: request.route,
            tally: Tally::new(request),
            hides_usage: usage_added && !request.asked_for_usage,
            framer: Framer::new(request.route.api() == Api::Ollama),
            template: EventTemplate::default(),
            held: Vec::new(),
            oversized: None,
            is_past_first: false,
            last_was_hidden: false,
            is_past_done: false,
            owes_error: false,
        }
    }

    /// A read of whole events, none of them hidden, comes back without a copy.
    pub fn feed(&mut self, read: Bytes) -> Relayed {
        let events_before = self.tally.token_events();
        let mut output = Output { read, copied: Vec::new(), run: 0..0 };
        let mut at = 0;
        if !output.read.is_empty() && self.framer.completes_crlf(&output.read) {
            at = 1;
            if !self.held.is_empty() {
                self.held.push(b'\n');
            } else if self.is_mid_event() || !self.last_was_hidden {
                output.pass(0..1);
            }
        }
        loop {
            if let Some(length) = self.count_plain_token(&output.read[at..]) {
                output.pass(at..at + length);
                at += length;
                continue;
            }
            let Some(length) = self.framer.event_end(&output.read[at..]) else { break };
            self.end_event(&mut output, at..at + length);
            at += length;
            if let Some(error) = self.owed_error() {
                output.copy_run();
                output.copied.extend(error);
            }
        }
        self.hold(&mut output, at);
        Relayed { bytes: output.into_bytes(), token_events: self.tally.token_events() - events_before }
    }

    /// Call when the stream ends, for whatever cause. After the bytes that it returns, an
    /// [`error_event`](super::error_event) can follow cleanly: half an event is dropped.
    pub fn finish(&mut self) -> Relayed {
        let events_before = self.tally.token_events();
        let mut rest = take(&mut self.held);
        let is_whole = matches!(&*self.framer.parse(self.without_bom(&rest)).data, data if data == b"[DONE]" || Facts::read(data).is_ok());
        if !self.is_done() {
            if !(is_whole && self.measure(&rest)) {
                rest.clear();
            }
            // A client drops a last event that has no blank line after it.
            if !self.is_past_done && (self.oversized.take().is_some() || !rest.is_empty()) {
                rest.extend_from_slice(self.framer.ending());
            }
        }
        rest.extend(self.owed_error().unwrap_or_default());
        Relayed { bytes: rest.into(), token_events: self.tally.token_events() - events_before }
    }

    /// Call before [`Self::finish`] if the engine's body ended in good order.
    pub fn end_body(&mut self) {
        if self.held.is_empty() && !self.is_mid_event() {
            self.tally.end_body();
        }
    }

    /// Whether the engine has sent its last event, so that a client who leaves now has missed nothing.
    pub fn is_done(&self) -> bool {
        self.tally.is_closed()
    }

    /// Whether the engine has reported an error.
    pub fn has_failed(&self) -> bool {
        self.tally.has_failed()
    }

    /// Whether what has been sent on ends in the middle of an event.
    pub fn is_mid_event(&self) -> bool {
        self.oversized.is_some()
    }

    pub fn response_id(&self) -> Option<&Name> {
        self.tally.response_id()
    }

    /// As if the stream ended here.
    pub fn summary(&self) -> ReplySummary {
        self.tally.summary()
    }

    /// Returns the event's length, if `bytes` start with one that fits the template.
    fn count_plain_token(&mut self, bytes: &[u8]) -> Option<usize> {
        let is_between_events = self.held.is_empty() && !self.is_mid_event() && !self.is_past_done;
        let (length, text_bytes) = self.template.fit(bytes).filter(|_| is_between_events)?;
        self.tally.add_token(text_bytes);
        self.last_was_hidden = false;
        Some(length)
    }

    fn end_event(&mut self, output: &mut Output, end: Range<usize>) {
        self.pass_if_oversized(output, end.clone());
        let mut held = take(&mut self.held);
        if let Some(outline) = self.oversized.take() {
            let text = outline.text().filter(|text| Facts::read(&self.framer.parse(text).data).is_ok());
            if let Some(text) = text {
                self.measure(text);
            }
            self.last_was_hidden = false;
        } else if held.is_empty() {
            if self.measure(&output.read[end.clone()]) {
                output.pass(end);
            }
        } else {
            held.extend_from_slice(&output.read[end]);
            if self.measure(&held) {
                output.pass_held(held);
            }
        }
    }

    fn hold(&mut self, output: &mut Output, from: usize) {
        let rest = from..output.read.len();
        self.pass_if_oversized(output, rest.clone());
        if !self.is_mid_event() {
            self.held.extend_from_slice(&output.read[rest]);
        }
    }

    fn pass_if_oversized(&mut self, output: &mut Output, part: Range<usize>) {
        let is_start = !self.is_mid_event();
        if is_start && self.held.len() + part.len() <= MAX_EVENT_BYTES {
            return;
        }
        let outline = self.oversized.get_or_insert_default();
        outline.feed(&self.held);
        outline.feed(&output.read[part.clone()]);
        if is_start {
            // The id must be known before a client sees it.
            let (event, mut facts) =
                (self.framer.parse(outline.text().unwrap_or_default()), Facts::default());
            let _ = facts.read_from(&event.data);
            self.tally.add_id(&facts);
        }
        output.pass_held(take(&mut self.held));
        output.pass(part);
    }

    /// Whether the client gets this event.
    fn measure(&mut self, bytes: &[u8]) -> bool {
        let bytes = self.without_bom(bytes);
        self.is_past_first = true;
        let event = self.framer.parse(bytes);
        self.last_was_hidden = false;
        self.is_past_done |= *event.data == *b"[DONE]";
        if self.is_past_done {
            self.tally.close();
            return true;
        }
        let (had_failed, is_named_error) = (self.tally.has_failed(), event.name == b"error");
        let facts = Facts::read(&event.data);
        match &facts {
            _ if is_named_error || event.error_field.is_some() => self.tally.fail(),
            Ok(facts) => {
                self.tally.add_event(facts);
                if let Some(text) = facts.lone_text() {
                    self.template.cut(bytes, text);
                }
                self.last_was_hidden = self.hides_usage && facts.is_only_usage();
            }
            Err(Fault::TooDeep) => {}
            Err(_) if event.data.is_empty() => {}
            // Anthropic's SDKs do not parse these.
            Err(_) if self.route == Route::Messages && matches!(event.name, b"" | b"ping") => {}
            // A transcript may come as plain text.
            Err(_) if self.route.api() == Api::Transcription => self.tally.add_event(&Facts::default()),
            Err(_) => self.tally.garble(),
        }
        if self.tally.has_failed() && !had_failed {
            let facts = facts.unwrap_or_default();
            self.tally.judge_error(event.error_field.unwrap_or(&event.data));
            self.owes_error = !match self.route.api() {
                Api::Messages => is_named_error,
                Api::Responses => {
                    facts.has_error_member || matches!(facts.kind, b"error" | b"response.failed")
                }
                _ => facts.has_error_member,
            };
        }
        !self.last_was_hidden
    }

    /// Anywhere but at the start of the stream, a byte-order mark is part of a field's name.
    fn without_bom<'a>(&self, event: &'a [u8]) -> &'a [u8] {
        event.strip_prefix(crate::BOM).filter(|_| !self.is_past_first).unwrap_or(event)
    }

    fn owed_error(&mut self) -> Option<Bytes> {
        let reason = take(&mut self.owes_error).then(|| self.summary().outcome().1)??;
        Some(error_event(self.route, reason, "the engine reported an error"))
    }
}

/// What goes on from one read: `copied`, then `run`. It copies only what is not one stretch of the read.
struct Output {
    read: Bytes,
    copied: Vec<u8>,
    run: Range<usize>,
}

impl Output {
    fn pass(&mut self, part: Range<usize>) {
        if part.start != self.run.end {
            self.copy_run();
            self.run.start = part.start;
        }
        self.run.end = part.end;
    }

    /// Bytes held from earlier reads always come first.
    fn pass_held(&mut self, held: Vec<u8>) {
        if !held.is_empty() {
            self.copied = held;
        }
    }

    fn copy_run(&mut self) {
        self.copied.extend_from_slice(&self.read[take(&mut self.run)]);
    }

    fn into_bytes(mut self) -> Bytes {
        if !self.copied.is_empty() {
            self.copy_run();
            self.copied.into()
        } else if self.run.len() == self.read.len() {
            self.read
        } else {
            self.read.slice(self.run)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_is_skipped_only_at_the_start_of_the_stream() {
        let request = crate::read_request(Route::Chat, br#"{"stream":true}"#).unwrap();
        let event = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
        let stream = format!("\u{feff}{event}\u{feff}{event}{event}\u{feff}{event}");
        for size in 1..=stream.len() {
            let mut reader = StreamReader::new(&request, false);
            stream.as_bytes().chunks(size).for_each(|read| _ = reader.feed(Bytes::copy_from_slice(read)));
            assert_eq!(reader.summary().token_events, 2, "reads of {size}");
        }
    }

    /// An event that comes in two reads is always parsed.
    #[test]
    fn an_event_that_fits_the_stencil_counts_as_if_it_were_parsed() {
        let request = crate::read_request(Route::Chat, br#"{"stream":true}"#).unwrap();
        let texts = [
            "a",
            "",
            "\\n",
            "\\u4e2d",
            "中",
            "\\q",
            "\n\n",
            "\\",
            r#"x"},"finish_reason":"length","y":{"z":""#,
        ];
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut whole, mut cut) =
                (StreamReader::new(&request, false), StreamReader::new(&request, false));
            let (mut sent_whole, mut sent_cut) = (Vec::new(), Vec::new());
            let (key, end) = (
                ["content", "reasoning"][random.usize(..2)],
                ["\n\n", "\r\n\r\n", "\r\r"][random.usize(..3)],
            );
            for _ in 0..6 {
                let text = texts[random.usize(..texts.len()) * random.usize(..2)];
                let event =
                    Bytes::from(format!(r#"data: {{"choices":[{{"delta":{{"{key}":"{text}"}}}}]}}{end}"#));
                sent_whole.extend(whole.feed(event.clone()).bytes);
                sent_cut.extend(
                    [event.slice(..1), event.slice(1..)].into_iter().flat_map(|read| cut.feed(read).bytes),
                );
                assert_eq!((whole.summary(), &sent_whole), (cut.summary(), &sent_cut), "seed {seed}");
            }
        }
    }
}
