//! What the load asks of the mock. It ends the prompt, so only a request that arrived whole is answered.

use std::fmt;

use memchr::memmem;

/// The text of each streamed token, as it ends a JSON string.
pub const TOKEN: &str = " word\"";
const MARK: &str = "@@";

#[derive(Debug, Clone, Copy)]
pub struct Order {
    pub serial: u64,
    /// The most that a stream sends. `GET /finish` ends it sooner.
    pub tokens: u64,
    /// 0 asks for an unstreamed answer.
    pub token_gap_ms: u64,
}

impl Order {
    pub fn find(body: &[u8]) -> Option<Self> {
        let text = &body[memmem::rfind(body, MARK.as_bytes())? + MARK.len()..];
        let text = str::from_utf8(&text[..memchr::memchr(b'"', text)?]).ok()?;
        let mut numbers = text.split('-').map(|number| number.parse().ok());
        Some(Self { serial: numbers.next()??, tokens: numbers.next()??, token_gap_ms: numbers.next()?? })
    }

    /// The answer's last words, which show whose it is and how many tokens came before them.
    pub fn receipt(self, tokens: u64) -> String {
        format!(" end-{}-{tokens}\"", self.serial)
    }
}

/// Of one width, so that it can be overwritten in place.
impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{MARK}{:016}-{:07}-{:05}", self.serial, self.tokens, self.token_gap_ms)
    }
}
