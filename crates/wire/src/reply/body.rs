//! Measures an unstreamed reply in bounded memory.

use weir_types::{Api, Name};

use super::ReplySummary;
use super::facts::Facts;
use super::outline::Outline;
use super::tally::Tally;
use crate::RequestFields;
use crate::json::{Fault, Json};

/// A generated answer up to this size is read whole.
const WHOLE_BYTES: usize = 256 << 10;
/// Vectors and scores say nothing that we need.
const POOLING_WHOLE_BYTES: usize = 16 << 10;

/// Keeps a reply, or the outline of a large one. The caller relays the bytes.
#[derive(Debug)]
pub struct BodyReader {
    tally: Tally,
    /// Vectors may come as bytes, and a stream under another content type.
    must_be_json: bool,
    /// A transcript may be plain text, and speech is sound.
    is_audio: bool,
    generates: bool,
    /// Until it is too large.
    whole: Vec<u8>,
    outline: Option<Box<Outline>>,
    total_bytes: u64,
}

impl BodyReader {
    pub fn new(request: &RequestFields) -> Self {
        let is_audio = matches!(request.route.api(), Api::Transcription | Api::Speech);
        Self {
            tally: Tally::new(request),
            must_be_json: request.route.generates() && !request.streamed && !is_audio,
            is_audio,
            generates: request.route.generates(),
            whole: Vec::new(),
            outline: None,
            total_bytes: 0,
        }
    }

    pub fn feed(&mut self, piece: &[u8]) {
        self.total_bytes += piece.len() as u64;
        let limit = if self.generates { WHOLE_BYTES } else { POOLING_WHOLE_BYTES };
        if self.total_bytes <= limit as u64 {
            return self.whole.extend_from_slice(piece);
        }
        let outline = self.outline.get_or_insert_default();
        outline.feed(&std::mem::take(&mut self.whole));
        outline.feed(piece);
    }

    /// If it has come yet.
    pub fn response_id(&self) -> Option<Name> {
        let mut facts = Facts::default();
        let _ = facts.read_from(self.outline.as_ref().map_or(Some(&self.whole[..]), |it| it.text())?);
        facts.id?.to_name()
    }

    /// Where a reply need not be JSON, HTTP's framing is its only judge.
    pub fn finish(mut self) -> ReplySummary {
        let mut facts = Facts::default();
        let known = self.outline.as_ref().map_or(Some(&self.whole[..]), |outline| outline.text());
        let text = known.unwrap_or_default();
        let text = text.strip_prefix(crate::BOM).unwrap_or(text);
        let (is_object, is_list) =
            (Json::new(text).peek() == Some(b'{'), Json::new(text).peek() == Some(b'['));
        // The engines' own APIs answer several prompts with a list.
        self.tally.is_list = is_list;
        let read = match is_list {
            true => Json::new(text).items(|json| Facts::read(json.raw()?).map(|item| self.tally.add(&item))),
            false => facts.read_from(text),
        };
        self.tally.add(&facts);
        if self.tally.has_failed() {
            self.tally.judge_error(text);
        }
        let ends_early = read == Err(Fault::EndsEarly) && (is_object || !self.is_audio);
        let is_garbage = self.must_be_json && !is_object && !(is_list && read.is_ok());
        let is_cut = known.is_some() && (is_garbage || ends_early);
        if !is_cut {
            self.tally.close();
        }
        let mut summary = self.tally.summary();
        if is_cut {
            summary.ending = super::ReplyEnd::EndedEarly;
        } else if self.generates && !is_object && !is_list {
            summary.output_bytes = self.total_bytes;
        } else if self.generates {
            summary.output_bytes += self.outline.as_ref().map_or(0, |outline| outline.cut_string_bytes);
        }
        if self.outline.is_some_and(|outline| outline.has_lost_items) {
            summary.usage = Default::default();
        }
        summary
    }
}
