//! JSON strings, left in place until someone needs their characters.

use std::borrow::Cow;

use memchr::{memchr, memchr2};
use weir_types::Name;

use super::Fault;

/// Longer than any key that we look for, even with every character escaped.
const MAX_KEY_BYTES: usize = 256;
const MAX_NAME_BYTES: usize = 256;

/// What stands between a string's quotes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Text<'a> {
    raw: &'a [u8],
    escaped: bool,
}

impl<'a> Text<'a> {
    /// Reads up to the closing quote. A fault comes with its offset.
    #[inline]
    pub(super) fn until_quote(bytes: &'a [u8], checked: bool) -> Result<Self, (Fault, usize)> {
        let ends_early = (Fault::EndsEarly, bytes.len());
        let (mut at, mut escaped) = (0, false);
        loop {
            at += bytes.get(at..).and_then(quote_or_backslash).ok_or(ends_early)?;
            if bytes[at] == b'"' {
                break;
            }
            escaped = true;
            at += match bytes[at + 1..] {
                [b'n' | b'"' | b'\\' | b't' | b'r' | b'/' | b'b' | b'f', ..] => 2,
                [b'u', ..] if code_unit(&bytes[at..]).is_some() => 6,
                [_, ..] if checked => return Err((Fault::BadEscape, at)),
                _ => 2,
            };
        }
        let raw = &bytes[..at];
        // The fold has no early exit, so it is vectorised.
        if checked && raw.iter().fold(u8::MAX, |least, byte| least.min(*byte)) < b' ' {
            return Err((Fault::ControlCharacter, raw.iter().take_while(|byte| **byte >= b' ').count()));
        }
        Ok(Self { raw, escaped })
    }

    pub fn raw(self) -> &'a [u8] {
        self.raw
    }

    #[inline]
    pub(super) fn as_key(self) -> Cow<'a, [u8]> {
        if self.escaped && self.raw.len() <= MAX_KEY_BYTES {
            Cow::Owned(self.first_bytes(MAX_KEY_BYTES))
        } else {
            Cow::Borrowed(self.raw)
        }
    }

    /// The start of the text, to keep. `None` if it is empty.
    pub fn to_name(self) -> Option<Name> {
        let bytes = match self.raw {
            raw if !self.escaped && raw.len() <= MAX_NAME_BYTES => Cow::Borrowed(raw),
            _ => Cow::Owned(self.first_bytes(MAX_NAME_BYTES)),
        };
        bytes.utf8_chunks().next().map(|whole| Name::new(whole.valid()))
    }

    /// Its length as UTF-8.
    #[inline]
    pub fn decoded_bytes(self) -> usize {
        let mut length = 0;
        self.decode(|piece| length += piece.len());
        length
    }

    /// Hands over the text as UTF-8, piece by piece. A lone surrogate becomes U+FFFD.
    #[inline]
    pub fn decode(self, mut sink: impl FnMut(&[u8])) {
        let mut rest = self.raw;
        while self.escaped
            && let Some(at) = if rest.first() == Some(&b'\\') { Some(0) } else { memchr(b'\\', rest) }
        {
            if at > 0 {
                sink(&rest[..at]);
            }
            let (character, length) = unescape(&rest[at..]);
            sink(character.encode_utf8(&mut [0; 4]).as_bytes());
            rest = rest.get(at + length..).unwrap_or_default();
        }
        sink(rest);
    }

    #[cold]
    fn first_bytes(self, limit: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.decode(|piece| bytes.extend(piece.iter().take(limit - bytes.len())));
        bytes
    }
}

/// Most strings are short, so their first words are searched without the cost of a call.
#[inline]
fn quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut at = 0;
    for word in bytes.as_chunks::<8>().0.iter().take(4) {
        let word = u64::from_le_bytes(*word);
        let matches = |byte: u8| {
            let zero_where_equal = word ^ (ONES * u64::from(byte));
            zero_where_equal.wrapping_sub(ONES) & !zero_where_equal & (ONES << 7)
        };
        let found = matches(b'"') | matches(b'\\');
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    memchr2(b'"', b'\\', &bytes[at..]).map(|found| at + found)
}

/// The character that an escape stands for, and the escape's length.
#[inline]
fn unescape(escape: &[u8]) -> (char, usize) {
    let Some(unit) = code_unit(escape) else {
        let character = match escape.get(1) {
            Some(b'n') => '\n',
            Some(b't') => '\t',
            Some(b'r') => '\r',
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            other => other.map_or('\\', |byte| char::from(*byte)),
        };
        return (character, 2);
    };
    if let Some(character) = char::from_u32(unit.into()) {
        return (character, 6);
    }
    match char::decode_utf16([unit, code_unit(&escape[6..]).unwrap_or(0)]).next() {
        Some(Ok(character)) => (character, 12),
        _ => (char::REPLACEMENT_CHARACTER, 6),
    }
}

/// The value of a leading `\uXXXX`.
#[inline]
fn code_unit(escape: &[u8]) -> Option<u16> {
    // A table, because branching on digit or letter is unpredictable.
    const DIGITS: [i8; 256] = {
        let mut digits = [-1; 256];
        let mut byte = 0;
        while byte < 256 {
            if let Some(digit) = (byte as u8 as char).to_digit(16) {
                digits[byte] = digit as i8;
            }
            byte += 1;
        }
        digits
    };
    let [b'\\', b'u', a, b, c, d, ..] = *escape else { return None };
    let unit = [a, b, c, d].iter().fold(0, |unit, byte| unit << 4 | i32::from(DIGITS[usize::from(*byte)]));
    u16::try_from(unit).ok()
}
