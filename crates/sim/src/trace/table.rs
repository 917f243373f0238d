//! A table of time, prompt tokens and output tokens, however a spreadsheet saved it.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::{TraceError, number, spread_within_ticks, time};
use crate::Job;

const SEPARATORS: [u8; 4] = *b"\t;,|";
/// How far down the header may be, under a title and notes.
const HEADER_LINES: usize = 30;

const TIME_NAMES: [&str; 9] =
    ["timestamp", "arriv", "datetime", "time", "seconds", "days", "created", "start", "date"];
const PROMPT_NAMES: [&str; 4] = ["prompt", "context", "input", "requesttokens"];
const OUTPUT_NAMES: [&str; 5] = ["output", "generated", "completion", "response", "answer"];
const COLUMNS: [(&str, &[&str]); 3] =
    [("time", &TIME_NAMES), ("prompt_tokens", &PROMPT_NAMES), ("output_tokens", &OUTPUT_NAMES)];

/// A cell and the line that it is on.
pub(super) type Cell = (usize, String);

struct Layout {
    separator: u8,
    /// The lines above the data.
    skipped_lines: usize,
    time_name: String,
    /// Time, prompt tokens and output tokens.
    columns: [usize; 3],
    /// Where the date has a column apart from the time of day.
    date_column: Option<usize>,
    width: usize,
}

/// Each job with its time in seconds.
pub(super) fn read(text: &str) -> Result<Vec<(f64, Job)>, TraceError> {
    let layout = find_layout(text)?;
    let body: usize = text.split_inclusive('\n').take(layout.skipped_lines).map(str::len).sum();
    let mut columns: [Vec<Cell>; 3] = Default::default();
    for (line, row) in rows(&text[body..], layout.separator) {
        let line = line + layout.skipped_lines;
        let mut cells = layout.columns.map(|column| row.get(column).unwrap_or_default().to_owned());
        if is_remark(&row, &cells) || (line == layout.skipped_lines + 1 && is_of_units(&cells)) {
            continue;
        }
        if row.iter().skip(layout.width).any(|cell| !cell.is_empty()) {
            let cause = "it has more cells than the header; quote a value that holds the separator";
            return Err(TraceError::at(line, cause));
        }
        if let Some(date) = layout.date_column.and_then(|column| row.get(column)) {
            cells[0] = format!("{date} {}", cells[0]);
        }
        columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push((line, cell)));
    }
    let times = time::seconds(&columns[0], &layout.time_name)?;
    let prompts = number::counts(&columns[1], "prompt tokens")?;
    let outputs = number::counts(&columns[2], "output tokens")?;
    let jobs = prompts.into_iter().zip(outputs).map(|(prompt, output)| Job::new(prompt, output));
    let mut timed: Vec<_> = times.into_iter().zip(jobs).collect();
    spread_within_ticks(&mut timed, time::tick_seconds(&columns[0]));
    Ok(timed)
}

/// An empty row, a row of totals, or the header again where files were joined.
fn is_remark(row: &StringRecord, cells: &[String; 3]) -> bool {
    let first = row.iter().find(|cell| !cell.is_empty()).map(str::to_lowercase);
    first.is_none_or(|first| ["total", "totals", "sum"].contains(&&*first))
        || (place_of(&[plain(&cells[1])], &PROMPT_NAMES).is_some())
}

/// Such as `s,tokens,tokens` under the header. One that gives another unit of time is left to fail.
fn is_of_units(cells: &[String; 3]) -> bool {
    let [time, prompt, output] = cells.each_ref().map(|cell| plain(cell));
    ["", "s", "sec", "seconds", "utc"].contains(&&*time)
        && [prompt, output].iter().all(|unit| ["", "tokens", "count"].contains(&&**unit))
}

/// Rows with the lines that they end on.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    let mut reader = builder.from_reader(text.as_bytes());
    std::iter::from_fn(move || {
        let mut row = StringRecord::new();
        reader.read_record(&mut row).ok().filter(|more| *more)?;
        let end = reader.position();
        let past_newline = text.as_bytes().get((end.byte() as usize).saturating_sub(1)) == Some(&b'\n');
        Some((end.line() as usize - usize::from(past_newline), row))
    })
}

fn find_layout(text: &str) -> Result<Layout, TraceError> {
    let candidates = || {
        let lines = text.lines().take(HEADER_LINES).enumerate();
        lines.flat_map(|(place, line)| {
            SEPARATORS.into_iter().filter_map(move |by| Some((place, by, rows(line, by).next()?.1)))
        })
    };
    let named = candidates().find_map(|(place, separator, row)| header(place, separator, &row));
    let first_line = text.lines().position(|line| !line.trim().is_empty()).unwrap_or(0);
    let bare = || {
        let (_, separator, _) = candidates().find(|(place, _, row)| {
            *place == first_line
                && row.len() == 3
                && row.iter().all(|c| c.starts_with(|c: char| c.is_ascii_digit()))
        })?;
        let time_name = String::new();
        Some(Layout {
            separator,
            skipped_lines: 0,
            time_name,
            columns: [0, 1, 2],
            date_column: None,
            width: 3,
        })
    };
    named.or_else(bare).ok_or_else(|| {
        let one_short = candidates().find_map(|(place, _, row)| {
            let names: Vec<String> = row.iter().map(plain).collect();
            let mut lacking = COLUMNS.iter().filter(|(_, words)| place_of(&names, words).is_none());
            let ((name, _), None) = (lacking.next()?, lacking.next()) else { return None };
            Some(TraceError::at(place + 1, format!("the header has no column for {name}")))
        });
        one_short.unwrap_or_else(|| {
            TraceError::at(
                first_line + 1,
                "no header names the columns time, prompt_tokens and output_tokens",
            )
        })
    })
}

fn header(place: usize, separator: u8, row: &StringRecord) -> Option<Layout> {
    let names: Vec<String> = row.iter().map(plain).collect();
    let columns =
        [place_of(&names, &TIME_NAMES)?, place_of(&names, &PROMPT_NAMES)?, place_of(&names, &OUTPUT_NAMES)?];
    let distinct = columns[0] != columns[1] && columns[0] != columns[2] && columns[1] != columns[2];
    let time_name = names[columns[0]].clone();
    let date_column = names.iter().position(|name| name == "date").filter(|_| time_name == "time");
    distinct.then_some(Layout {
        separator,
        skipped_lines: place + 1,
        time_name,
        columns,
        date_column,
        width: row.len(),
    })
}

/// The column that starts with the earliest of `words`. One that counts tokens beats one that may hold text.
fn place_of(names: &[String], words: &[&str]) -> Option<usize> {
    let find = |also: &str| {
        words
            .iter()
            .find_map(|word| names.iter().position(|name| name.starts_with(word) && name.contains(also)))
    };
    find("token").or_else(|| find(""))
}

fn plain(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}
