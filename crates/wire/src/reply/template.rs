//! Most of a stream's events differ from the one before only in their text, and so need no parsing.

use crate::json::Text;

const MAX_EVENT_BYTES: usize = 1024;

/// An event that held a token and nothing else, with its text cut out.
#[derive(Debug, Default)]
pub(super) struct EventTemplate {
    frame: Vec<u8>,
    /// Where the text goes; 0 while there is no template.
    gap: usize,
}

impl EventTemplate {
    /// It learns nothing unless `text` is a part of `event`.
    pub fn cut(&mut self, event: &[u8], text: &[u8]) {
        let start = text.as_ptr().addr().checked_sub(event.as_ptr().addr());
        let parts =
            start.and_then(|start| Some((event.get(..start)?, event.get(start.checked_add(text.len())?..)?)));
        // After a CR, the end of an event depends on the byte that follows.
        if let Some((before, after)) =
            parts.filter(|_| event.len() <= MAX_EVENT_BYTES && event.ends_with(b"\n"))
        {
            self.frame.clear();
            self.frame.reserve_exact(before.len() + after.len());
            self.frame.extend_from_slice(before);
            self.frame.extend_from_slice(after);
            self.gap = before.len();
        }
    }

    /// If `bytes` start with such an event: its length, and that of its text as UTF-8.
    pub fn fit(&self, bytes: &[u8]) -> Option<(usize, usize)> {
        let (before, after) = self.frame.split_at_checked(self.gap).filter(|_| self.gap > 0)?;
        let rest = bytes.strip_prefix(before)?;
        let text = Text::until_quote(rest, true).ok()?;
        let spelled = text.raw().len();
        (spelled > 0 && rest.get(spelled..)?.starts_with(after))
            .then(|| (self.frame.len() + spelled, text.decoded_bytes()))
    }
}
