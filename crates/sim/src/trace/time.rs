//! A column of times: numbers, or dates in the usual spellings.

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;

use super::table::Cell;
use super::{TraceError, number};

const DAY_SECONDS: f64 = 86_400.0;
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// Seconds from any origin. `name` is the column's header, which can give the unit.
pub(super) fn seconds(cells: &[Cell], name: &str) -> Result<Vec<f64>, TraceError> {
    match cells.first() {
        None => Ok(Vec::new()),
        Some((line, text)) if cells.iter().all(|cell| is_rounded_epoch(&cell.1)) => {
            let cause = format!(
                "{text:?} has lost its last digits; format the column as a number, and save it again"
            );
            Err(TraceError::at(*line, cause))
        }
        Some(first) if number::is_number(&first.1) => scaled(number::decimals(cells)?, name, first),
        Some(_) => dated(cells).map(across_midnight),
    }
}

/// A spreadsheet saves a long number as it shows it: `1.77237E+12`.
fn is_rounded_epoch(text: &str) -> bool {
    let parts = text.split_once(['E', 'e']);
    parts.is_some_and(|(digits, exponent)| {
        digits.len() <= 8 && exponent.parse::<i32>().is_ok_and(|power| power >= 9)
    })
}

/// Times with no date that start in the evening and end in the morning.
fn across_midnight(seconds: Vec<f64>) -> Vec<f64> {
    const HALF_DAY: f64 = DAY_SECONDS / 2.0;
    let Some((first, last)) = seconds.first().zip(seconds.last()) else { return seconds };
    let moved: Vec<_> = seconds.iter().map(|&at| if at < HALF_DAY { at + DAY_SECONDS } else { at }).collect();
    let span =
        moved.iter().copied().fold(f64::MIN, f64::max) - moved.iter().copied().fold(f64::MAX, f64::min);
    if first - last > HALF_DAY && *first < DAY_SECONDS && span < HALF_DAY { moved } else { seconds }
}

/// How coarse the clock is, where the spelling shows it. A spreadsheet saves a date without its seconds.
pub(super) fn tick_seconds(cells: &[Cell]) -> f64 {
    let tick = |(_, text): &Cell| {
        let clock = text
            .split_once(':')
            .map(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit() && !":.,".contains(c)));
        match clock.and_then(|mut parts| parts.next()) {
            Some(minutes) if minutes.len() == 2 => 60.0,
            Some(seconds) if !seconds.contains(['.', ',']) => 1.0,
            _ => 0.0,
        }
    };
    cells.iter().map(tick).reduce(f64::min).unwrap_or(0.0)
}

fn scaled(numbers: Vec<f64>, name: &str, (line, text): &Cell) -> Result<Vec<f64>, TraceError> {
    let least = numbers.iter().copied().fold(f64::INFINITY, f64::min);
    let unit_seconds = match least {
        _ if name.ends_with("ms") || name.contains("milli") => 1e-3,
        _ if name.ends_with("days") => DAY_SECONDS,
        _ if name.ends_with("minutes") || name.ends_with("min") => 60.0,
        _ if name.ends_with('s') || name.ends_with("sec") => 1.0,
        1e17.. => 1e-9,
        1e14.. => 1e-6,
        1e11.. => 1e-3,
        // Spreadsheets count days from 1900, and these are the years 2009 to 2064.
        40_000.0..60_000.0 => {
            let cause =
                format!("{text:?} could be seconds or a spreadsheet's date; name the column seconds or days");
            return Err(TraceError::at(*line, cause));
        }
        _ => 1.0,
    };
    Ok(numbers.into_iter().map(|number| (number - least) * unit_seconds).collect())
}

/// Only the gaps matter, so the order of day and month is unclear only where it would change them.
fn dated(cells: &[Cell]) -> Result<Vec<f64>, TraceError> {
    let read = |day_first| -> Result<Vec<f64>, &Cell> {
        cells.iter().map(|cell| moment(&cell.1, day_first).ok_or(cell)).collect()
    };
    match (read(true), read(false)) {
        (Ok(a), Ok(b)) => match (0..a.len()).find(|&row| ((a[row] - a[0]) - (b[row] - b[0])).abs() > 1.0) {
            Some(row) => {
                let (line, text) = &cells[row];
                Err(TraceError::at(
                    *line,
                    format!("{text:?} could be day or month first; write it as 2024-01-31"),
                ))
            }
            None => Ok(a),
        },
        (Ok(seconds), _) | (_, Ok(seconds)) => Ok(seconds),
        (Err(a), Err(b)) => {
            let (line, text) = a.max(b);
            Err(TraceError::at(
                *line,
                format!("{text:?} is not a time; write seconds, or 2024-01-31 14:05:09"),
            ))
        }
    }
}

/// A time of day, with or without a date before it and a zone after it.
fn moment(text: &str, day_first: bool) -> Option<f64> {
    let text = text.to_ascii_lowercase();
    let colon = text.find(':')?;
    let date = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
    let rest = &text[date.len()..];
    let (clock, suffix) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(rest.len()));
    let day = if date.trim().is_empty() { 0.0 } else { midnight(date.trim_end_matches('t'), day_first)? };
    Some(day + time_of_day(clock, suffix.trim())?)
}

fn time_of_day(clock: &str, suffix: &str) -> Option<f64> {
    let parts: Vec<f64> =
        clock.replace(',', ".").split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (hours, minutes, seconds) = match parts[..] {
        // A spreadsheet shows a time with fractions as minutes and seconds, and drops the hour.
        [_, _] if clock.contains(['.', ',']) => return None,
        [hours, minutes] => (hours, minutes, 0.0),
        [hours, minutes, seconds] => (hours, minutes, seconds),
        _ => return None,
    };
    let (hours, zone) = match (suffix.strip_prefix("am"), suffix.strip_prefix("pm")) {
        (Some(zone), _) => (hours % 12.0, zone),
        (_, Some(zone)) => (hours % 12.0 + 12.0, zone),
        _ => (hours, suffix),
    };
    let offset = zone.trim_matches(|c: char| c.is_ascii_alphabetic() || c.is_whitespace()).replace(':', "");
    let offset: i32 = match offset.len() {
        0 => 0,
        1..=3 => offset.parse::<i32>().ok()? * 100,
        _ => offset.parse().ok()?,
    };
    let offset_minutes = f64::from(offset / 100 * 60 + offset % 100);
    (minutes < 60.0 && seconds < 61.0).then_some((hours * 60.0 + minutes - offset_minutes) * 60.0 + seconds)
}

fn midnight(date: &str, day_first: bool) -> Option<f64> {
    let words = || date.split(|c: char| !c.is_ascii_alphabetic());
    let named = words().find_map(|word| MONTHS.iter().position(|month| word.starts_with(month)));
    let numbers: Vec<i16> =
        date.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok()).collect();
    let (year, month, day) = match (named, &numbers[..]) {
        (Some(month), &[year @ 1000..=9999, day] | &[day, year]) => (year, month as i16 + 1, day),
        (None, &[year @ 1000..=9999, month, day]) => (year, month, day),
        (None, &[day, month, year]) if day_first || date.contains('.') => (year, month, day),
        (None, &[month, day, year]) => (year, month, day),
        _ => return None,
    };
    let year = if year < 100 { year + 2000 } else { year };
    let date = Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    Some(TimeZone::UTC.to_timestamp(date.to_datetime(Time::midnight())).ok()?.as_second() as f64)
}
