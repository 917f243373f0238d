//! Numbers, with either decimal mark and any grouping of thousands.

use super::TraceError;
use super::table::Cell;

/// Reads `text` with `mark` as the decimal mark. Any other mark must group thousands properly.
fn parse(text: &str, mark: char) -> Option<f64> {
    let text = text.trim_start_matches(['\'', '=', '"']).trim_end_matches('"').trim();
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let groups: Vec<&str> =
        whole.split([',', '.', ' ', '\'', '’', '_', '\u{a0}', '\u{202f}', '\u{fffd}']).collect();
    let (first, rest) = groups.split_first()?;
    let grouped =
        (1..=3).contains(&first.len()) && !first.starts_with('0') && rest.iter().all(|g| g.len() == 3);
    let plain = if fraction.is_empty() { groups.concat() } else { format!("{}.{fraction}", groups.concat()) };
    plain.parse().ok().filter(|number: &f64| number.is_finite() && (rest.is_empty() || grouped))
}

pub(super) fn is_count(number: f64) -> bool {
    number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(&number)
}

pub(super) fn is_number(text: &str) -> bool {
    parse(text, '.').or_else(|| parse(text, ',')).is_some()
}

/// A column under each decimal mark, or the first cell that fails under it.
fn readings(cells: &[Cell], valid: fn(f64) -> bool) -> [Result<Vec<f64>, &Cell>; 2] {
    ['.', ',']
        .map(|mark| cells.iter().map(|cell| parse(&cell.1, mark).filter(|n| valid(*n)).ok_or(cell)).collect())
}

/// The reading that fits the whole column. Where both do, a point is a decimal point and a comma is unclear.
pub(super) fn decimals(cells: &[Cell]) -> Result<Vec<f64>, TraceError> {
    match readings(cells, |_| true) {
        [Ok(point), Ok(_)] => match cells.iter().find(|(_, text)| text.contains(',')) {
            Some((line, text)) => {
                let cause =
                    format!("the comma in {text:?} could mark decimals or thousands; use a decimal point");
                Err(TraceError::at(*line, cause))
            }
            None => Ok(point),
        },
        [Ok(numbers), _] | [_, Ok(numbers)] => Ok(numbers),
        [Err(a), Err(b)] => Err(TraceError::at(a.max(b).0, format!("{:?} is not a time", a.max(b).1))),
    }
}

/// Token counts are whole, so `1.234` is a thousand and more. Only a column that is all `.000` has decimals.
pub(super) fn counts(cells: &[Cell], what: &str) -> Result<Vec<u32>, TraceError> {
    let numbers = match readings(cells, is_count) {
        [Ok(point), Ok(comma)] => {
            let some_points_group = cells.iter().any(|(_, text)| text.contains('.'))
                && !cells.iter().all(|(_, text)| text.contains('.'));
            if some_points_group { comma } else { point }
        }
        [Ok(numbers), _] | [_, Ok(numbers)] => numbers,
        [Err(a), Err(b)] => {
            let (line, text) = a.max(b);
            return Err(TraceError::at(*line, format!("{what} must be a whole number, not {text:?}")));
        }
    };
    Ok(numbers.into_iter().map(|number| number as u32).collect())
}
