//! The little of protobuf's wire format that OTLP's traces need, which spares the build a code generator.

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn number(&mut self, field: u8, value: u64) {
        self.tag(field, VARINT);
        self.varint(value);
    }

    pub fn fixed_64(&mut self, field: u8, value: u64) {
        self.tag(field, FIXED_64);
        self.0.extend(value.to_le_bytes());
    }

    pub fn fixed_32(&mut self, field: u8, value: u32) {
        self.tag(field, FIXED_32);
        self.0.extend(value.to_le_bytes());
    }

    pub fn bytes(&mut self, field: u8, value: impl AsRef<[u8]>) {
        self.message(field, |content| content.0.extend_from_slice(value.as_ref()));
    }

    pub fn message(&mut self, field: u8, fill: impl FnOnce(&mut Self)) {
        self.tag(field, DELIMITED);
        let start = self.0.len();
        fill(self);
        // The length is known only now, and belongs before the content.
        let length = self.0.len() - start;
        self.varint(length as u64);
        self.0[start..].rotate_left(length);
    }

    fn tag(&mut self, field: u8, kind: u64) {
        self.varint(u64::from(field) << 3 | kind);
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}

/// A field's number, and its content if it is delimited. `None` if it is absent or the message is malformed.
pub fn find(mut message: &[u8], field: u8) -> Option<(u64, &[u8])> {
    loop {
        let tag = take_varint(&mut message)?;
        let (number, length) = match tag & 7 {
            VARINT => (take_varint(&mut message)?, 0),
            FIXED_64 => (0, 8),
            DELIMITED => (0, take_varint(&mut message)?),
            FIXED_32 => (0, 4),
            _ => return None,
        };
        let content = message.split_off(..usize::try_from(length).ok()?)?;
        if tag >> 3 == u64::from(field) {
            return Some((number, content));
        }
    }
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_writes_the_formats_own_example_and_reads_back_every_size() {
        let mut example = Message::default();
        example.message(3, |inner| inner.number(1, 150));
        assert_eq!(example.0, [0x1a, 0x03, 0x08, 0x96, 0x01]);

        for (length, number) in [(0, 0), (127, 127), (128, 128), (20_000, u64::MAX)] {
            let (mut message, content) = (Message::default(), Vec::from_iter((0..length).map(|n| n as u8)));
            message.fixed_32(16, 1);
            message.fixed_64(7, 1);
            message.number(1, number);
            message.bytes(2, &content);
            assert_eq!((find(&message.0, 1).unwrap().0, find(&message.0, 2).unwrap().1), (number, &*content));
            assert!((0..message.0.len()).all(|cut| find(&message.0[..cut], 2).is_none()));
        }
    }

    #[test]
    fn any_bytes_can_be_searched() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let bytes: Vec<_> = (0..random.usize(..24)).map(|_| random.u8(..)).collect();
            assert!(find(&bytes, 1).is_none_or(|(_, content)| content.len() < bytes.len()));
        }
    }
}
