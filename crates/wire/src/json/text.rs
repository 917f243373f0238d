//! JSON strings, left in place until someone needs their characters.

use std::borrow::Cow;

use memchr::{memchr_iter, memchr2};
use weir_types::Name;

use super::Fault;

/// Longer than any key that we look for, even with every character escaped.
const MAX_KEY_BYTES: usize = 256;
const MAX_NAME_BYTES: usize = 256;
const PIECE_BYTES: usize = 496;

/// What stands between a string's quotes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Text<'a> {
    raw: &'a [u8],
    escaped: bool,
}

impl<'a> Text<'a> {
    /// Reads up to the closing quote. A fault comes with its offset.
    #[inline(always)]
    pub fn until_quote(bytes: &'a [u8], checked: bool) -> Result<Self, (Fault, usize)> {
        // Most strings are short and plain, and are found here without the cost of a call.
        for (index, word) in bytes.as_chunks::<8>().0.iter().take(4).enumerate() {
            let found = matching(*word, b'"') | matching(*word, b'\\') | controls(*word);
            if found != 0 {
                match bytes.split_at(8 * index + first_of(found)) {
                    (raw, [b'"', ..]) => return Ok(Self { raw, escaped: false }),
                    _ => break,
                }
            }
        }
        Self::until_quote_by_search(bytes, checked)
    }

    #[inline(never)]
    fn until_quote_by_search(bytes: &'a [u8], checked: bool) -> Result<Self, (Fault, usize)> {
        let ends_early = (Fault::EndsEarly, bytes.len());
        let (mut at, mut escaped) = (0, false);
        loop {
            at += bytes.get(at..).and_then(quote_or_backslash).ok_or(ends_early)?;
            if bytes[at] == b'"' {
                break;
            }
            escaped = true;
            if !checked {
                at = closing_quote(bytes, at).ok_or(ends_early)?;
                break;
            }
            while bytes.get(at) == Some(&b'\\') {
                at += match bytes[at + 1..] {
                    [b'u', ..] if code_unit(&bytes[at..]).is_some() => 6,
                    [b'n' | b'"' | b'\\' | b't' | b'r' | b'/' | b'b' | b'f', ..] => 2,
                    [_, ..] => return Err((Fault::BadEscape, at)),
                    [] => return Err(ends_early),
                };
            }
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
        if !self.escaped {
            return sink(self.raw);
        }
        // Copies of a fixed size into a buffer cost far less than one call for each short piece.
        let (mut buffer, mut filled, mut rest) = ([0; PIECE_BYTES + 32], 0, self.raw);
        let is_plain =
            |run: &&[u8; 32]| run.iter().fold(0, |found, byte| found | u8::from(*byte == b'\\')) == 0;
        while let Some(&first) = rest.first() {
            let (read, written) = if first == b'\\' {
                let (character, length) = unescape(rest);
                (length, character.encode_utf8(&mut buffer[filled..]).len())
            } else if let Some(run) = rest.first_chunk().filter(is_plain) {
                // A step of a fixed size need not wait for the search of the one before.
                buffer[filled..filled + 32].copy_from_slice(run);
                (32, 32)
            } else if let Some(run) = rest.first_chunk::<16>() {
                buffer[filled..filled + 16].copy_from_slice(run);
                let words = run.as_chunks::<8>().0;
                let plain = match first_of(matching(words[0], b'\\')) {
                    8 => 8 + first_of(matching(words[1], b'\\')),
                    early => early,
                };
                (plain, plain)
            } else {
                buffer[filled] = first;
                (1, 1)
            };
            rest = rest.get(read..).unwrap_or_default();
            filled += written;
            if filled >= PIECE_BYTES {
                sink(&buffer[..std::mem::take(&mut filled)]);
            }
        }
        sink(&buffer[..filled]);
    }

    #[cold]
    fn first_bytes(self, limit: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.decode(|piece| bytes.extend(piece.iter().take(limit - bytes.len())));
        bytes
    }
}

/// Escapes often come close together, so the next word is searched without the cost of a call.
#[inline]
fn quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    match bytes.first_chunk().map(|word| matching(*word, b'"') | matching(*word, b'\\')) {
        Some(found @ 1..) => Some(first_of(found)),
        _ => memchr2(b'"', b'\\', bytes),
    }
}

/// As [`matching`], for the bytes below a space.
#[inline]
fn controls(word: [u8; 8]) -> u64 {
    let word = u64::from_le_bytes(word);
    word.wrapping_sub(u64::from_le_bytes([b' '; 8])) & !word & u64::from_le_bytes([0x80; 8])
}

/// A mask whose lowest bit, if it has any, lies in the first of these bytes that is `byte`.
#[inline]
fn matching(word: [u8; 8], byte: u8) -> u64 {
    let zero_where_equal = u64::from_le_bytes(word) ^ u64::from_le_bytes([byte; 8]);
    zero_where_equal.wrapping_sub(u64::from_le_bytes([1; 8]))
        & !zero_where_equal
        & u64::from_le_bytes([0x80; 8])
}

/// 8 for an empty mask.
#[inline]
fn first_of(mask: u64) -> usize {
    mask.trailing_zeros() as usize / 8
}

/// The first quote from `from` on that has an even number of backslashes before it.
fn closing_quote(bytes: &[u8], from: usize) -> Option<usize> {
    let is_bare = |at: &usize| bytes[..*at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0;
    memchr_iter(b'"', &bytes[from..]).map(|at| from + at).find(is_bare)
}

/// The character that an escape stands for, and the escape's length.
#[inline(always)]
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
#[inline(always)]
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
