//! Where a reply's body ends, and the removal of chunk framing.

use std::io;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// Bytes still to come; never 0.
    Length(u64),
    UntilClose,
    Chunked(Chunk),
    Ended,
    /// More bytes followed the end, so the connection is of no further use.
    Overrun,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Chunk {
    Start,
    Size(u64),
    /// The rest of the size's line.
    Extension(u64),
    Data(u64),
    AfterData,
    TrailerStart,
    Trailer,
}

impl Framing {
    pub fn of_length(length: u64) -> Self {
        if length == 0 { Self::Ended } else { Self::Length(length) }
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Ended | Self::Overrun)
    }

    /// Moves the body's bytes in `read` to its front, and says how many they are.
    pub fn decode(&mut self, read: &mut [u8]) -> io::Result<usize> {
        let (mut kept, mut at) = (0, 0);
        while let Some(&byte) = read.get(at) {
            let available = read.len() - at;
            let take = |left: u64| usize::try_from(left).map_or(available, |left| left.min(available));
            let (data, next) = match *self {
                Self::Ended | Self::Overrun => {
                    *self = Self::Overrun;
                    break;
                }
                Self::UntilClose => (available, Self::UntilClose),
                Self::Length(left) => (take(left), Self::of_length(left - take(left) as u64)),
                Self::Chunked(Chunk::Data(left)) => match left - take(left) as u64 {
                    0 => (take(left), Self::Chunked(Chunk::AfterData)),
                    rest => (available, Self::Chunked(Chunk::Data(rest))),
                },
                Self::Chunked(chunk) => {
                    *self = chunk.after(byte).ok_or_else(|| io::Error::other("bad chunk framing"))?;
                    at += 1;
                    continue;
                }
            };
            read.copy_within(at..at + data, kept);
            (kept, at, *self) = (kept + data, at + data, next);
        }
        Ok(kept)
    }
}

impl Chunk {
    /// Takes one byte of framing.
    fn after(self, byte: u8) -> Option<Framing> {
        let digit = char::from(byte).to_digit(16).map(u64::from);
        Some(Framing::Chunked(match (self, byte) {
            (Self::Start, _) => Self::Size(digit?),
            (Self::Size(0) | Self::Extension(0), b'\n') => Self::TrailerStart,
            (Self::Size(size) | Self::Extension(size), b'\n') => Self::Data(size),
            (Self::Size(size), b'\r' | b';' | b' ' | b'\t') | (Self::Extension(size), _) => {
                Self::Extension(size)
            }
            (Self::Size(size), _) => Self::Size(size.checked_mul(16)? + digit?),
            (Self::AfterData | Self::TrailerStart, b'\r') => self,
            (Self::AfterData, b'\n') => Self::Start,
            (Self::AfterData | Self::Data(_), _) => return None,
            (Self::TrailerStart, b'\n') => return Some(Framing::Ended),
            (Self::Trailer, b'\n') => Self::TrailerStart,
            (Self::TrailerStart | Self::Trailer, _) => Self::Trailer,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHUNKED: Framing = Framing::Chunked(Chunk::Start);

    fn decode(mut framing: Framing, reads: &[&[u8]]) -> io::Result<(Vec<u8>, Framing)> {
        let mut body = Vec::new();
        for read in reads {
            let mut read = read.to_vec();
            let length = framing.decode(&mut read)?;
            body.extend(&read[..length]);
        }
        Ok((body, framing))
    }

    #[test]
    fn chunks_give_the_same_body_wherever_they_are_cut() {
        let wire = b"3\r\nabc\r\nA;note=1\r\n0123\r\n6789\r\n0\r\nx-sum: 1\r\n\r\n";
        for cut in 0..=wire.len() {
            let decoded = decode(CHUNKED, &[&wire[..cut], &wire[cut..]]).unwrap();
            assert_eq!(decoded, (b"abc0123\r\n6789".to_vec(), Framing::Ended), "cut at {cut}");
            assert_eq!(decode(CHUNKED, &[&wire[..cut]]).unwrap().1.has_ended(), cut == wire.len());
        }
    }

    #[test]
    fn bytes_past_the_end_are_never_body() {
        assert_eq!(decode(Framing::Length(2), &[b"a", b"bc"]).unwrap(), (b"ab".to_vec(), Framing::Overrun));
        assert_eq!(decode(CHUNKED, &[b"0\r\n\r\nHTTP"]).unwrap(), (Vec::new(), Framing::Overrun));
    }

    #[test]
    fn bad_framing_is_an_error() {
        for wire in [&b"\r\n"[..], b"xyz\r\n", b"1\r\nab\r\n", b"1ffffffffffffffff\r\n", b"-1\r\n"] {
            assert!(decode(CHUNKED, &[wire]).is_err(), "{wire:?}");
        }
    }
}
