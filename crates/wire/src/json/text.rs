//! JSON strings, left in place until someone needs their characters.

use std::borrow::Cow;

use weir_types::Name;
use wide::u8x16;

use super::Fault;

/// Longer than any key that we look for, even with every character escaped.
const MAX_KEY_BYTES: usize = 256;
const MAX_NAME_BYTES: usize = 256;
const PIECE_BYTES: usize = 1024;
/// Searched at a time.
const RUN_BYTES: usize = 64;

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
        if let Some(start) = bytes.first_chunk::<32>()
            && let Some((raw, [b'"', ..])) = start.split_at_checked(first_of(find(start, is_special)))
        {
            return Ok(Self { raw, escaped: false });
        }
        Self::until_quote_by_runs(bytes, checked)
    }

    #[inline(never)]
    fn until_quote_by_runs(bytes: &'a [u8], checked: bool) -> Result<Self, (Fault, usize)> {
        // An escaped quote or backslash lies before `plain_from`.
        let (mut escaped, mut plain_from) = (false, 0);
        for start in (0..bytes.len()).step_by(RUN_BYTES) {
            let mut found = with_run(&bytes[start..], |run| find(run, is_special));
            while found != 0 {
                let at = start + first_of(found);
                found &= found - 1;
                match bytes[at] {
                    _ if at < plain_from => {}
                    b'"' => return Ok(Self { raw: &bytes[..at], escaped }),
                    b'\\' if checked && is_bad_escape(&bytes[at..]) => return Err((Fault::BadEscape, at)),
                    b'\\' => (escaped, plain_from) = (true, at + 2),
                    _ if checked => return Err((Fault::ControlCharacter, at)),
                    _ => {}
                }
            }
        }
        Err((Fault::EndsEarly, bytes.len()))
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
        if self.escaped {
            Self::decode_until_quote(self.raw, sink);
        } else {
            sink(self.raw);
        }
    }

    /// As [`Self::decode`], for a text whose end is not known yet. Gives the length of its spelling.
    #[inline]
    pub(super) fn decode_until_quote(bytes: &[u8], mut sink: impl FnMut(&[u8])) -> usize {
        // Copies of a fixed size into a buffer cost far less than one call for each short piece.
        let (mut buffer, mut filled, mut rest) = ([0; PIECE_BYTES + 2 * RUN_BYTES], 0, bytes);
        while let Some(&first) = rest.first().filter(|first| **first != b'"') {
            if first == b'\\' {
                let (character, length) = unescape(rest);
                filled += character.encode_utf8(&mut buffer[filled..]).len();
                rest = rest.get(length..).unwrap_or_default();
            } else {
                let found = with_run(rest, |run| {
                    buffer[filled..filled + RUN_BYTES].copy_from_slice(run);
                    find(run, is_quote_or_backslash)
                });
                let plain = first_of(found).min(rest.len());
                (filled, rest) = (filled + plain, &rest[plain..]);
            }
            if filled >= PIECE_BYTES {
                sink(&buffer[..std::mem::take(&mut filled)]);
            }
        }
        sink(&buffer[..filled]);
        bytes.len() - rest.len()
    }

    #[cold]
    fn first_bytes(self, limit: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.decode(|piece| bytes.extend(piece.iter().take(limit - bytes.len())));
        bytes
    }
}

/// Gives `look` the first bytes, filled up with spaces if there are too few.
#[inline(always)]
fn with_run<T>(bytes: &[u8], look: impl FnOnce(&[u8; RUN_BYTES]) -> T) -> T {
    let mut padded;
    look(match bytes.first_chunk() {
        Some(run) => run,
        None => {
            padded = [b' '; RUN_BYTES];
            padded[..bytes.len()].copy_from_slice(bytes);
            &padded
        }
    })
}

/// One bit for each byte that passes `test`, the first byte's lowest.
#[inline(always)]
fn find<const BYTES: usize>(run: &[u8; BYTES], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let vectors = run.as_chunks().0.iter().rev();
    vectors.fold(0, |found, vector| found << 16 | u64::from(test(u8x16::from_array(*vector)).to_bitmask()))
}

#[inline(always)]
fn is_quote_or_backslash(bytes: u8x16) -> u8x16 {
    bytes.simd_eq(u8x16::splat(b'"')) | bytes.simd_eq(u8x16::splat(b'\\'))
}

/// A quote, a backslash or a control character.
#[inline(always)]
fn is_special(bytes: u8x16) -> u8x16 {
    // This swaps the quote with the space, so that it comes right after the control characters.
    let swapped = bytes ^ u8x16::splat(b'"' ^ b' ');
    swapped.min(u8x16::splat(b' ')).simd_eq(swapped) | bytes.simd_eq(u8x16::splat(b'\\'))
}

/// 64 where nothing was found.
#[inline(always)]
fn first_of(found: u64) -> usize {
    found.trailing_zeros() as usize
}

/// One that the text cuts short after its backslash is not yet bad.
#[inline(always)]
fn is_bad_escape(escape: &[u8]) -> bool {
    match escape.get(1) {
        None | Some(b'n' | b'"' | b'\\' | b't' | b'r' | b'/' | b'b' | b'f') => false,
        Some(_) => code_unit(escape).is_none(),
    }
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
