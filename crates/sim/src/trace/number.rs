//! Numbers with either decimal mark, and no grouping of thousands.

use super::TraceError;
use super::table::Cell;

pub(super) fn parse(text: &str) -> Option<f64> {
    text.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite())
}

pub(super) fn is_count(number: f64) -> bool {
    number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(&number)
}

/// Refuses a cell such as `1,500`, in which one of `marks` could group thousands.
fn check_grouping((line, text): &Cell, marks: &[char]) -> Result<(), TraceError> {
    let could_group = text.split_once(marks).is_some_and(|(whole, rest)| {
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && rest.len() == 3
    });
    let cause = || {
        format!(
            "the mark in {text:?} could be for decimals or thousands; save numbers with no grouping, and with a decimal point"
        )
    };
    if could_group { Err(TraceError::at(*line, cause())) } else { Ok(()) }
}

pub(super) fn decimals(cells: &[Cell]) -> Result<Vec<f64>, TraceError> {
    // A column that has `0,25` in it has a decimal comma.
    let shows_comma = cells.iter().any(|cell| cell.1.contains(',') && check_grouping(cell, &[',']).is_ok());
    let read = |cell: &Cell| {
        check_grouping(cell, if shows_comma { &['.'] } else { &[','] })?;
        parse(&cell.1).ok_or_else(|| {
            TraceError::at(cell.0, format!("{:?} is not a time; write seconds with no grouping", cell.1))
        })
    };
    cells.iter().map(read).collect()
}

pub(super) fn counts(cells: &[Cell], what: &str) -> Result<Vec<u32>, TraceError> {
    let read = |cell @ (line, text): &Cell| {
        check_grouping(cell, &[',', '.'])?;
        let count = parse(text).filter(|number| is_count(*number)).map(|number| number as u32);
        count.ok_or_else(|| {
            TraceError::at(*line, format!("{what} must be a whole number with no grouping, not {text:?}"))
        })
    };
    cells.iter().map(read).collect()
}
