//! The time by which retention judges age. A wall clock that leaps ahead must not empty the ledger.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::Connection;

use super::columns::{Column, load};
use crate::error::Result;

/// The wall clock may gain this much at once, as over a night when the gateway was off.
const BELIEVED_LEAP: Duration = Duration::from_hours(24);
/// A greater leap is believed once the gateway has run this long with it.
const DOUBT: Duration = Duration::from_hours(24);

#[derive(Debug, Clone, Copy, PartialEq)]
struct Clock {
    now: Timestamp,
    doubted: Duration,
}

impl Clock {
    fn advanced(self, wall: Timestamp, ran: Duration) -> Self {
        let expected = self.now.checked_add(ran).unwrap_or(self.now);
        let doubted = self.doubted.saturating_add(ran);
        let has_leapt = expected.checked_add(BELIEVED_LEAP).is_ok_and(|latest| wall > latest);
        if has_leapt && doubted < DOUBT {
            Self { now: expected, doubted }
        } else {
            Self { now: wall, doubted: Duration::ZERO }
        }
    }
}

/// `ran` is the monotonic time since the last call. The answer is `wall`, unless that is in doubt.
pub fn advance(connection: &Connection, wall: Timestamp, ran: Duration) -> Result<Timestamp> {
    let stored = connection.query_row("SELECT aged_to, doubted_ms FROM ledger", [], |row| {
        let now = load::<Option<Timestamp>>(row, 0)?.unwrap_or(wall);
        Ok(Clock { now, doubted: Duration::from_millis(row.get::<_, u32>(1)?.into()) })
    })?;
    let Clock { now, doubted } = stored.advanced(wall, ran);
    connection.execute(
        "UPDATE ledger SET aged_to = ?, doubted_ms = ?",
        (now.store(), doubted.as_millis() as u32),
    )?;
    Ok(now)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[test]
    fn a_leap_is_believed_only_after_a_day_and_a_corrected_one_never() {
        let start = Timestamp::UNIX_EPOCH + 1000 * HOUR;
        let mut clock = Clock { now: start, doubted: Duration::ZERO };
        assert_eq!(clock.advanced(start + 20 * HOUR, Duration::ZERO).now, start + 20 * HOUR);
        assert_eq!(clock.advanced(start - 500 * HOUR, HOUR).now, start - 500 * HOUR);
        for hours in 1..24 {
            clock = clock.advanced(start + (9000 + hours) * HOUR, HOUR);
            assert_eq!(clock.now, start + hours * HOUR);
        }
        assert_eq!(
            clock.advanced(start + 24 * HOUR, HOUR),
            Clock { now: start + 24 * HOUR, doubted: Duration::ZERO }
        );
        assert_eq!(clock.advanced(start + 9024 * HOUR, HOUR).now, start + 9024 * HOUR);
    }
}
