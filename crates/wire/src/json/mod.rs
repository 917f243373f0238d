//! A borrowing cursor over JSON.
//!
//! serde_json will not do here: it gives no byte positions to splice at, copies every escaped string,
//! and refuses lone surrogates and `NaN`, which Python engines take.

mod text;

use std::ops::Range;

pub(crate) use text::Text;

pub(crate) const MAX_DEPTH: u16 = 256;

/// Why a body is not a JSON object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("it is empty")]
    Empty,
    #[error("it does not start with '{{'")]
    NotAnObject,
    #[error("it is not UTF-8")]
    NotUtf8,
    #[error("it ends too early")]
    EndsEarly,
    #[error("a value was expected")]
    NoValue,
    #[error("a key in double quotes was expected")]
    NoKey,
    #[error("':' was expected")]
    NoColon,
    #[error("',' or a closing bracket was expected")]
    NoComma,
    #[error("a string holds an invalid escape")]
    BadEscape,
    #[error("a string holds an unescaped control character")]
    ControlCharacter,
    #[error("it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("more text follows the object")]
    TrailingText,
}

pub(crate) type Read<T = ()> = Result<T, Fault>;

/// Each reading method consumes exactly one value, and skips one of another type than it is for.
pub(crate) struct Json<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: u16,
    checks_strings: bool,
}

impl<'a> Json<'a> {
    /// Checks the structure, and takes the inside of strings on trust.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, depth: 0, checks_strings: false }
    }

    pub fn strict(bytes: &'a [u8], at: usize) -> Self {
        Self { bytes, at, depth: 0, checks_strings: true }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    /// The first byte of what comes next.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    /// Calls `each` with every key, which must consume that key's value.
    #[inline]
    pub fn members(&mut self, mut each: impl FnMut(&mut Self, &[u8]) -> Read) -> Read {
        self.sequence(b'{', b'}', |json| {
            json.require(b'"', Fault::NoKey)?;
            let key = json.string()?;
            json.require(b':', Fault::NoColon)?;
            json.at += 1;
            each(json, &key.as_key())
        })
    }

    /// Calls `each` at every item, which it must consume.
    #[inline]
    pub fn items(&mut self, each: impl FnMut(&mut Self) -> Read) -> Read {
        self.sequence(b'[', b']', each)
    }

    /// The same in a list that is known to be valid and not empty, from its start or from the end of an item.
    pub fn further_items(&mut self, mut each: impl FnMut(&mut Self) -> Read) -> Read {
        while let Some(b'[' | b',') = self.peek() {
            self.at += 1;
            each(self)?;
        }
        Ok(())
    }

    /// Reads the member `name` with `read`, and skips the others.
    pub fn member(&mut self, name: &[u8], mut read: impl FnMut(&mut Self) -> Read) -> Read {
        self.members(|json, key| if key == name { read(json) } else { json.skip() })
    }

    #[inline]
    pub fn text(&mut self) -> Read<Option<Text<'a>>> {
        if self.peek() == Some(b'"') { self.string().map(Some) } else { self.skip().map(|()| None) }
    }

    /// As [`Self::text`] and then [`Text::decode`], in one pass that checks nothing.
    #[inline]
    pub fn decode_text(&mut self, sink: impl FnMut(&[u8])) -> Read {
        if self.peek() != Some(b'"') {
            return self.skip();
        }
        self.at += 1 + Text::decode_until_quote(&self.bytes[self.at + 1..], sink);
        self.require(b'"', Fault::EndsEarly).map(|()| self.at += 1)
    }

    /// A finite number, also one in quotes.
    pub fn number(&mut self) -> Read<Option<f64>> {
        let spelled = self.unquoted()?;
        if (1..=9).contains(&spelled.len()) && spelled.iter().all(u8::is_ascii_digit) {
            return Ok(Some(spelled.iter().fold(0, |sum, digit| 10 * sum + u32::from(digit - b'0')).into()));
        }
        let number = str::from_utf8(spelled).ok().and_then(|text| text.trim().parse::<f64>().ok());
        Ok(number.filter(|number| number.is_finite()))
    }

    /// A number that is not negative, saturating.
    pub fn count(&mut self) -> Read<Option<u32>> {
        Ok(self.number()?.filter(|number| *number >= 0.0).map(|number| number as u32))
    }

    /// A boolean in any spelling that pydantic takes.
    pub fn flag(&mut self) -> Read<Option<bool>> {
        let word = self.unquoted()?;
        let is_any = |words: [&str; 7]| words.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()));
        Ok(if is_any(["true", "1", "1.0", "t", "y", "yes", "on"]) {
            Some(true)
        } else {
            is_any(["false", "0", "0.0", "f", "n", "no", "off"]).then_some(false)
        })
    }

    /// The value as it is spelled.
    pub fn raw(&mut self) -> Read<&'a [u8]> {
        self.span().map(|span| &self.bytes[span])
    }

    pub fn span(&mut self) -> Read<Range<usize>> {
        self.peek();
        let start = self.at;
        self.skip()?;
        Ok(start..self.at)
    }

    #[inline(always)]
    pub fn skip(&mut self) -> Read {
        match self.peek().ok_or(Fault::EndsEarly)? {
            b'"' => self.string().map(drop),
            b'{' | b'[' => self.skip_nested(),
            _ => self.scalar(),
        }
    }

    fn skip_nested(&mut self) -> Read {
        if self.peek() == Some(b'{') { self.members(|json, _| json.skip()) } else { self.items(Self::skip) }
    }

    fn unquoted(&mut self) -> Read<&'a [u8]> {
        Ok(match self.raw()? {
            [b'"', inside @ .., b'"'] => inside,
            bare => bare,
        })
    }

    #[inline]
    fn sequence(&mut self, open: u8, close: u8, mut each: impl FnMut(&mut Self) -> Read) -> Read {
        if self.peek() != Some(open) {
            return self.skip();
        }
        if self.depth == MAX_DEPTH {
            return Err(Fault::TooDeep);
        }
        self.depth += 1;
        self.at += 1;
        if self.peek() != Some(close) {
            loop {
                each(self)?;
                if self.peek() != Some(b',') {
                    break;
                }
                self.at += 1;
            }
            self.require(close, Fault::NoComma)?;
        }
        self.depth -= 1;
        self.at += 1;
        Ok(())
    }

    #[inline]
    fn require(&mut self, byte: u8, otherwise: Fault) -> Read {
        if self.peek().ok_or(Fault::EndsEarly)? == byte { Ok(()) } else { Err(otherwise) }
    }

    /// The cursor must be at the opening quote.
    #[inline(always)]
    fn string(&mut self) -> Read<Text<'a>> {
        let rest = &self.bytes[self.at + 1..];
        match Text::until_quote(rest, self.checks_strings) {
            Ok(text) => {
                self.at += text.raw().len() + 2;
                Ok(text)
            }
            Err((fault, offset)) => {
                self.at += 1 + offset;
                Err(fault)
            }
        }
    }

    #[inline]
    fn scalar(&mut self) -> Read {
        let rest = &self.bytes[self.at..];
        self.at += match rest {
            [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => 4,
            [b'f', b'a', b'l', b's', b'e', ..] => 5,
            _ => number_length(rest).ok_or(Fault::NoValue)?,
        };
        Ok(())
    }
}

fn number_length(bytes: &[u8]) -> Option<usize> {
    let digits_from = |at: usize| {
        let digits = bytes.get(at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (digits > 0).then_some(at + digits)
    };
    let sign = usize::from(bytes.first() == Some(&b'-'));
    let mut at = match bytes.get(sign..)? {
        [b'0', ..] => sign + 1,
        [b'N', b'a', b'N', ..] => return Some(sign + 3),
        [b'I', b'n', b'f', b'i', b'n', b'i', b't', b'y', ..] => return Some(sign + 8),
        _ => digits_from(sign)?,
    };
    if bytes.get(at) == Some(&b'.') {
        at = digits_from(at + 1)?;
    }
    if matches!(bytes.get(at), Some(b'e' | b'E')) {
        at = digits_from(at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}
