//! The present day, week and month in one time zone.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use weir_config::Period;

/// It holds for one day.
#[derive(Debug, Clone)]
pub struct Calendar {
    zone: TimeZone,
    today_since: Timestamp,
    /// By `Period`: its first date, and when the next one begins.
    periods: [(Date, Timestamp); Period::ALL.len()],
}

impl Calendar {
    pub fn at(now: Timestamp, zone: &TimeZone) -> Self {
        let today = now.to_zoned_datetime(zone.clone()).date();
        let start =
            |date: Date| date.to_zoned_datetime(zone.clone()).map_or(Timestamp::MAX, |it| it.timestamp());
        let periods = Period::ALL.map(|period| {
            let (first, length) = match period {
                Period::Day => (today, 1.day()),
                Period::Week => {
                    (today.saturating_sub(today.weekday().to_monday_zero_offset().days()), 1.week())
                }
                Period::Month => (today.first_of_month(), 1.month()),
            };
            (first, start(first.saturating_add(length)))
        });
        Self { zone: zone.clone(), today_since: start(today), periods }
    }

    pub fn follow(&mut self, now: Timestamp, zone: &TimeZone) {
        if !(self.today_since..self.renews_at(Period::Day)).contains(&now) || self.zone != *zone {
            *self = Self::at(now, zone);
        }
    }

    /// A period goes by this date, so that a change of time zone starts no new one.
    pub fn first_date(&self, period: Period) -> Date {
        self.periods[period as usize].0
    }

    pub fn renews_at(&self, period: Period) -> Timestamp {
        self.periods[period as usize].1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_end_at_local_midnight_and_weeks_on_a_monday() {
        for (zone, now, renewals) in [
            (
                "Asia/Shanghai",
                "2026-12-31T15:59:59Z",
                ["2026-12-31T16:00", "2027-01-03T16:00", "2026-12-31T16:00"],
            ),
            (
                "Asia/Shanghai",
                "2026-12-31T16:00:00Z",
                ["2027-01-01T16:00", "2027-01-03T16:00", "2027-01-31T16:00"],
            ),
            (
                "Asia/Kathmandu",
                "2026-12-28T00:00:00Z",
                ["2026-12-28T18:15", "2027-01-03T18:15", "2026-12-31T18:15"],
            ),
            // The clocks go forward at midnight, so that day begins at 1:00.
            (
                "America/Santiago",
                "2026-09-05T12:00:00Z",
                ["2026-09-06T04:00", "2026-09-07T03:00", "2026-10-01T03:00"],
            ),
        ] {
            let calendar = Calendar::at(now.parse().unwrap(), &TimeZone::get(zone).unwrap());
            let expected = renewals.map(|time| format!("{time}Z").parse().unwrap());
            assert_eq!(Period::ALL.map(|period| calendar.renews_at(period)), expected, "{zone} {now}");
        }
    }
}
