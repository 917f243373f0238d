//! What is wrong with a config, and where.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

/// One thing to fix. It never quotes the file's line, which may hold a key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// From 1. `None` for a flag, or for the file as a whole.
    pub line: Option<usize>,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    pub path: Option<PathBuf>,
    /// At least one.
    pub problems: Vec<Problem>,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, problem) in self.problems.iter().enumerate() {
            if index > 0 {
                f.write_str("\n")?;
            }
            match (&self.path, problem.line) {
                (Some(path), Some(line)) => write!(f, "{}, line {line}: ", path.display())?,
                (None, Some(line)) => write!(f, "line {line}: ")?,
                (_, None) => {}
            }
            f.write_str(&problem.message)?;
        }
        Ok(())
    }
}

/// Collects the problems of one text.
pub(crate) struct Problems<'a> {
    text: &'a str,
    found: Vec<Problem>,
}

impl<'a> Problems<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, found: Vec::new() }
    }

    /// `offset` is in bytes.
    pub fn add(&mut self, offset: Option<usize>, message: impl Into<String>) {
        let line = offset.map(|offset| 1 + self.text.bytes().take(offset).filter(|&b| b == b'\n').count());
        self.found.push(Problem { line, message: message.into() });
    }

    pub fn add_toml(&mut self, error: &toml::de::Error) {
        let offset = error.span().map(|span| span.start);
        let key = offset.and_then(|offset| self.key_before(offset));
        let message = match (reword_unknown(error.message()), key) {
            (Some(message), _) => message,
            // serde would quote the value.
            (None, Some(key @ "keys")) if error.message().starts_with("invalid type") => {
                format!("{key}: give a list of strings, as in keys = [\"env:NAME\"]")
            }
            (None, key)
                if error.message().starts_with("invalid type")
                    && (key == Some("receivers")
                        || error.message().ends_with("[[alerts.receivers]] table")) =>
            {
                "give each receiver an [[alerts.receivers]] table with a kind and a url".into()
            }
            (None, None)
                if error.message() == "invalid type: map, expected a sequence"
                    && let Some(table) = offset.and_then(|offset| self.table_at(offset)) =>
            {
                format!("write [[{table}]], with two brackets, since there can be several")
            }
            (None, None)
                if error.message() == "duplicate key"
                    && let Some(key) = error.span().and_then(|span| self.text.get(span)) =>
            {
                format!("{key} is given twice; put what the two say in one place")
            }
            (None, Some(key)) => format!("{key}: {}", without_value(error.message())),
            (None, None) => without_value(error.message()),
        };
        let first = offset.and_then(|offset| self.text.get(offset..)?.chars().next());
        match first.filter(|first| !first.is_ascii()) {
            // As pasted from a web page: it looks like a space or a quote.
            Some(odd) => {
                self.add(offset, format!("{message}; found U+{:04X}, which is not ASCII", odd as u32))
            }
            None => self.add(offset, message),
        }
    }

    /// The name in the table's header that starts at `offset`.
    fn table_at(&self, offset: usize) -> Option<&'a str> {
        Some(self.text.get(offset..)?.strip_prefix('[')?.split_once(']')?.0.trim())
    }

    /// The key whose value holds `offset`, where both are on one line.
    fn key_before(&self, offset: usize) -> Option<&'a str> {
        let line = self.text.get(..offset)?.rsplit('\n').next()?;
        let (before, after) = line.rsplit_once('=')?;
        let key = before.trim_end().rsplit([' ', '{', ',', '\t', '.']).next()?;
        let plain = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        (plain && after.trim_matches([' ', '\t', '[']).is_empty()).then_some(key)
    }

    pub fn into_error(mut self) -> ConfigError {
        self.found.sort_by_key(|problem| problem.line);
        ConfigError { path: None, problems: self.found }
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }
}

/// Text where a table or a list belongs may well be a key.
fn without_value(message: &str) -> String {
    match message.strip_prefix("invalid type: string ").and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((_, expected)) => format!("invalid type: string, expected {expected}"),
        None => message.to_owned(),
    }
}

/// The parts of serde's "unknown field `a`, expected one of `b`, `c`": what is unknown, its name, and the rest.
pub fn split_unknown(message: &str) -> Option<(&'static str, &str, &str)> {
    let (kind, rest) = [("key", "unknown field `"), ("value", "unknown variant `")]
        .into_iter()
        .find_map(|(kind, prefix)| Some((kind, message.strip_prefix(prefix)?)))?;
    let (given, known) = rest.rsplit_once("`, expected ")?;
    Some((kind, given, known))
}

fn reword_unknown(message: &str) -> Option<String> {
    let (kind, given, known) = split_unknown(message)?;
    Some(unknown(kind, given, known.split('`').skip(1).step_by(2)))
}

/// Names the nearest known word, or else all of them.
pub fn unknown<'a>(kind: &str, given: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.collect();
    let lowercase = given.to_lowercase();
    let nearest = known
        .iter()
        .map(|word| (strsim::jaro_winkler(&lowercase, word), word))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((_, word)) => format!("unknown {kind} {given:?}; did you mean {word:?}?"),
        None => format!("unknown {kind} {given:?}; expected one of: {}", known.join(", ")),
    }
}
