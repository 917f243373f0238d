//! Times as people type them.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const DAY: SignedDuration = SignedDuration::from_hours(24);

/// A time that ends a range. During an incident, that is often a time of day which has not yet come.
#[derive(Clone, Copy)]
pub struct End {
    /// For a time of day, the last that has passed.
    at: Timestamp,
    /// For a time of day, how soon it comes again.
    next_in: Option<SignedDuration>,
}

impl End {
    pub fn after(self, start: Option<Timestamp>) -> Timestamp {
        let reach = match start {
            Some(start) if start < self.at => SignedDuration::ZERO,
            // Any further, and the two were more likely swapped.
            Some(_) => DAY / 2,
            None => SignedDuration::from_hours(1),
        };
        let next = self.next_in.filter(|wait| *wait <= reach).and_then(|_| self.at.checked_add(DAY).ok());
        next.unwrap_or(self.at)
    }
}

pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    end(text).map(|end| end.at)
}

pub fn end(text: &str) -> Result<End, &'static str> {
    read_as_of(text, Timestamp::now()).ok_or(
        "give a time such as 2026-03-01T14:00:00Z, \"2026-03-01 14:00\" or 14:00, or a span ago such as 2h",
    )
}

fn read_as_of(text: &str, now: Timestamp) -> Option<End> {
    let text = text.trim().trim_end_matches(" UTC");
    let in_utc = |civil: DateTime| TimeZone::UTC.to_timestamp(civil).ok();
    let exactly = |at| End { at, next_in: None };
    if let Ok(span) = humantime::parse_duration(text) {
        return now.checked_sub(span).ok().map(exactly);
    }
    // A bare number could be a year, an hour or seconds since 1970.
    if !text.contains([':', '-']) {
        return None;
    }
    text.parse().ok().or_else(|| in_utc(text.parse().ok()?)).map(exactly).or_else(|| {
        let clock = text.parse().ok().filter(|_| !text.contains(['+', '-']))?;
        let today = in_utc(TimeZone::UTC.to_datetime(now).date().to_datetime(clock))?;
        let at = if today > now { today.checked_sub(DAY).ok()? } else { today };
        Some(End { at, next_in: Some(DAY - now.duration_since(at)) })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_people_write_it() {
        let now = "2026-03-01T08:00:00Z".parse().unwrap();
        let read = |text| read_as_of(text, now).map(|time| time.at.to_string());
        for text in
            ["2026-03-01T14:00:00+08:00", "2026-03-01 06:00", "2026-03-01 06:00:00 UTC", "06:00", "2h"]
        {
            assert_eq!(read(text).as_deref(), Some("2026-03-01T06:00:00Z"), "{text}");
        }
        assert_eq!(read("23:30").as_deref(), Some("2026-02-28T23:30:00Z"));
        assert_eq!(read("2026-02-01").as_deref(), Some("2026-02-01T00:00:00Z"));
        assert_eq!(["2026", "14:00+08:00", "soon", "999999y"].map(read), [const { None }; 4]);
    }

    #[test]
    fn a_range_may_end_at_a_time_of_day_that_is_about_to_come() {
        let now = "2026-03-02T23:00:00Z".parse().unwrap();
        for (from, to, expected) in [
            (Some("22:50"), "23:30", "03-02 23:30"),
            (Some("22:50"), "02:00", "03-03 02:00"),
            (None, "23:30", "03-02 23:30"),
            (None, "02:00", "03-02 02:00"),
            (Some("23:10"), "23:30", "03-01 23:30"),
            (Some("14:30"), "14:00", "03-02 14:00"),
            (Some("22:50"), "2026-03-01 23:30", "03-01 23:30"),
        ] {
            let start = from.map(|from| read_as_of(from, now).unwrap().at);
            let end = read_as_of(to, now).unwrap().after(start);
            assert_eq!(end.strftime("%m-%d %R").to_string(), expected, "{from:?} to {to}");
        }
    }
}
