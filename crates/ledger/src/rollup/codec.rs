//! The numbers and text that a stored cell is made of. Reading gives `None` where bytes are missing.

/// LEB128.
#[inline]
pub fn put_integer(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub fn take_integer(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Without loss. Most numbers are counts or eighths of a millisecond, and those take a byte or three.
pub fn put_number(out: &mut Vec<u8>, value: f64) {
    let eighths = value * 8.0;
    if eighths.fract() == 0.0 && (0.0..1e15).contains(&eighths) {
        put_integer(out, (eighths as u64) << 1);
    } else {
        out.push(1);
        out.extend(value.to_le_bytes());
    }
}

pub fn take_number(bytes: &mut &[u8]) -> Option<f64> {
    match take_integer(bytes)? {
        1 => Some(f64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
        eighths => Some((eighths >> 1) as f64 / 8.0),
    }
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_integer(out, bytes.len() as u64);
    out.extend(bytes);
}

pub fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_integer(bytes)?).ok()?;
    bytes.split_off(..length)
}
