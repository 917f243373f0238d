//! Everything that knows ClickHouse's protocol and the layout of our tables there.
//!
//! Each commit of the SQLite file also puts a [`parcel::Parcel`] in its spool. Parcels are sealed into a numbered
//! [`shipment::Shipment`], which is sent until ClickHouse is known to have it.

pub(crate) mod client;
pub(crate) mod parcel;
pub(crate) mod shipment;
pub(crate) mod terms;

use std::time::Duration;

use jiff::Timestamp;

/// When something from `second` on has reached `age`, within the range of a `DateTime`.
fn expiry(second: i64, age: Duration) -> u32 {
    u32::try_from(second.max(1).unsigned_abs().saturating_add(age.as_secs())).unwrap_or(u32::MAX)
}

/// As a literal. Nothing in it can end the string, whatever it holds.
pub(crate) fn text(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        _ if byte.is_ascii_alphanumeric() || b"_-.:/".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\x{byte:02X}"),
    });
    format!("'{}'", escaped.collect::<String>())
}

/// As a literal, within the range that all of ClickHouse's types of time share.
pub(crate) fn time(time: Timestamp) -> String {
    let micros = time.as_microsecond().clamp(0, i64::from(u32::MAX) * 1_000_000);
    format!("fromUnixTimestamp64Micro(toInt64({micros}), 'UTC')")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_leave_its_quotes() {
        assert_eq!(text("a' OR 1 --\\\n{x}é"), r"'a\x27\x20OR\x201\x20--\x5C\x0A\x7Bx\x7D\xC3\xA9'");
    }
}
