//! Reads traces: Azure's CSV, Mooncake's JSON lines, our own records, and a table as a spreadsheet saves it.

mod json;
mod number;
mod sessions;
mod table;
#[cfg(test)]
mod tests;
mod time;

use weir_types::Moment;

pub use self::sessions::read_sessions;
use crate::Job;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TraceError {
    #[error("it holds no requests")]
    Empty,
    #[error("it holds no session with at least four turns, and with every prompt under 262,144 tokens")]
    NoSession,
    #[error("it is compressed; unpack it, or save a workbook as CSV")]
    Compressed,
    #[error("line {line}: {cause}")]
    Line { line: usize, cause: String },
}

impl TraceError {
    fn at(line: usize, cause: impl Into<String>) -> Self {
        Self::Line { line, cause: cause.into().replace(char::is_control, " ") }
    }
}

/// The jobs in a file's bytes, in order of arrival, with the first at the start of time.
pub fn read_trace(bytes: &[u8]) -> Result<Vec<Job>, TraceError> {
    let text = text_of(bytes)?;
    let mut timed = match text.trim_start().chars().next() {
        None => return Err(TraceError::Empty),
        Some('{' | '[') => json::read(&text)?,
        Some(_) => table::read(&text)?,
    };
    timed.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    let first = timed.first().ok_or(TraceError::Empty)?.0;
    Ok(timed.into_iter().map(|(at, job)| Job { arrival: Moment::from_seconds(at - first), ..job }).collect())
}

fn text_of(bytes: &[u8]) -> Result<String, TraceError> {
    if [&b"\x1f\x8b"[..], b"PK\x03\x04", b"\x28\xb5\x2f\xfd"].iter().any(|magic| bytes.starts_with(magic)) {
        return Err(TraceError::Compressed);
    }
    // All that we read is ASCII, so only UTF-16 needs to be told apart, by its byte order mark.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(TraceError::at(
            1,
            "it is not text, or is UTF-16 with no byte order mark; save it as UTF-8",
        ));
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{feff}', '\u{1a}'], "");
    Ok(text.lines().map(|line| if is_comment(line) { "" } else { line }).collect::<Vec<_>>().join("\n"))
}

/// A coarse clock puts many requests at one instant, which would be a burst that never happened.
fn spread_within_ticks(jobs: &mut [(f64, Job)], tick_seconds: f64) {
    jobs.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    for group in jobs.chunk_by_mut(|a, b| a.0 == b.0) {
        let spacing = tick_seconds / group.len() as f64;
        group.iter_mut().enumerate().for_each(|(place, (at, _))| *at += spacing * place as f64);
    }
}

/// A spreadsheet's `#DIV/0!` is no comment, and neither is a header such as `#,time,prompt,output`.
fn is_comment(line: &str) -> bool {
    line == "#" || ["# ", "//", "```"].iter().any(|start| line.starts_with(start))
}
