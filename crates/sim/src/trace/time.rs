//! A column of times: numbers, or dates and times as in ISO 8601.

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};

use super::table::Cell;
use super::{TraceError, number};

const DAY_SECONDS: f64 = 86_400.0;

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
        Some(first) if number::parse(&first.1).is_some() => scaled(number::decimals(cells)?, name, first),
        Some(_) => cells.iter().map(moment).collect::<Result<_, _>>().map(across_midnight),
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

/// Only the gaps matter, so a time with no zone or no date needs none.
fn moment((line, text): &Cell) -> Result<f64, TraceError> {
    let since_origin = text
        .parse::<Timestamp>()
        .map(Timestamp::as_duration)
        .or_else(|_| {
            text.parse::<DateTime>().map(|at| at.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)))
        })
        .or_else(|_| text.parse::<Time>().map(|at| at.duration_since(Time::MIN)));
    since_origin.ok().filter(|_| text.contains(':')).map(|span| span.as_secs_f64()).ok_or_else(|| {
        let cure = "write seconds, or format the column as yyyy-mm-dd hh:mm:ss";
        TraceError::at(*line, format!("{text:?} is not a time in ISO 8601; {cure}"))
    })
}
