//! Parses a query that holds Grafana's variables, and prints it with them again.
//!
//! Each variable gives way to a stand-in that is valid where it stands, and that prints as it was written.

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use promql_parser::parser::{self, Expr};

/// The parser and the checks recurse once for each operator or bracket, and each of those ends a word.
const MAX_WORDS: usize = 2000;
const STAND_IN: &str = "grafanavariable";
const FIRST_NUMBER: f64 = 76_540_000.25;

pub(super) struct Parsed {
    pub expr: Expr,
    /// Each stand-in, and what it stands for.
    originals: Vec<(String, String)>,
}

/// Whether a name or a label's value is partly a variable, so that nothing can be said of it.
pub(super) fn is_variable(text: &str) -> bool {
    text.contains(STAND_IN)
}

pub(super) fn is_stand_in(number: f64) -> bool {
    number >= FIRST_NUMBER && number.fract() == FIRST_NUMBER.fract()
}

impl Parsed {
    pub fn new(query: &str, values: &BTreeMap<String, String>) -> Result<Self, String> {
        let words = query
            .split_whitespace()
            .flat_map(|run| run.split(['(', '[', '+', '-', '*', '/', '%', '^', '<', '>', '=']));
        if words.count() > MAX_WORDS {
            return Err(format!("it has more than {MAX_WORDS} words and operators"));
        }
        // A variable on its own is most often a number, and otherwise a series.
        let parse = |as_number| {
            let (text, originals) = substitute(query, values, as_number);
            // The parser panics on a range too long for a `Duration`.
            let parsed =
                catch_unwind(|| parser::parse(&text)).unwrap_or(Err("the parser failed on it".into()));
            parsed.map(|expr| Self { expr, originals })
        };
        parse(true).or_else(|error| parse(false).map_err(|_| error))
    }

    pub fn print(&self, expr: &Expr) -> String {
        self.restore(expr.to_string())
    }

    pub fn restore(&self, text: String) -> String {
        self.originals.iter().fold(text, |text, (stand_in, original)| text.replace(stand_in, original))
    }
}

fn substitute(
    query: &str,
    values: &BTreeMap<String, String>,
    as_number: bool,
) -> (String, Vec<(String, String)>) {
    let (mut text, mut originals, mut rest) = (String::new(), Vec::new(), query);
    let mut context = Context::default();
    while let Some(character) = rest.chars().next() {
        let Some((name, mut length)) = variable(rest).filter(|_| !context.in_comment) else {
            context.pass(character, &text);
            text.push(character);
            rest = &rest[character.len_utf8()..];
            continue;
        };
        let (index, after) = (originals.len(), &rest[length..]);
        let word = format!("{STAND_IN}{index}_");
        let stand_in = match context.open.last() {
            _ if context.quote.is_some() => word,
            Some(Bracket::Range) => {
                length += after.bytes().take_while(u8::is_ascii_alphabetic).count();
                duration(index)
            }
            Some(Bracket::Matchers) if after.trim_start().starts_with([',', '}']) => format!("{word}=\"x\""),
            Some(Bracket::Matchers | Bracket::Labels) => word,
            _ if last_word(&text).eq_ignore_ascii_case("offset") => duration(index),
            // A function, an operator or part of a name: only its value lets us check the query.
            _ => match values.get(name).filter(|value| value.parse::<f64>().is_err() && !value.contains('$'))
            {
                Some(value) => {
                    text.push_str(value);
                    rest = after;
                    continue;
                }
                None if !as_number || text.ends_with(is_in_name) || after.starts_with(is_in_name) => word,
                None => (FIRST_NUMBER + index as f64).to_string(),
            },
        };
        text.push_str(&stand_in);
        originals.push((stand_in, rest[..length].to_owned()));
        rest = &rest[length..];
    }
    (text, originals)
}

fn duration(index: usize) -> String {
    format!("{}d1ms", 50_000 + index)
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | ':')
}

fn last_word(text: &str) -> &str {
    text.trim_end().rsplit(|character| !is_in_name(character)).next().unwrap_or_default()
}

/// The name and length of a leading `$name`, `${name:format}` or `[[name]]`.
fn variable(text: &str) -> Option<(&str, usize)> {
    let (inside, closer) = [("${", "}"), ("[[", "]]"), ("$", "")]
        .into_iter()
        .find_map(|(opener, closer)| Some((text.strip_prefix(opener)?, closer)))?;
    let name =
        &inside[..inside.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count()];
    let end = if closer.is_empty() { name.len() } else { inside.find(closer)? + closer.len() };
    (!name.is_empty()).then_some((name, text.len() - inside.len() + end))
}

enum Bracket {
    Range,
    Matchers,
    Labels,
    Plain,
}

#[derive(Default)]
struct Context {
    open: Vec<Bracket>,
    quote: Option<char>,
    escaped: bool,
    in_comment: bool,
}

impl Context {
    fn pass(&mut self, character: char, before: &str) {
        if self.in_comment {
            self.in_comment = character != '\n';
        } else if let Some(quote) = self.quote {
            self.quote = self.quote.filter(|_| character != quote || self.escaped);
            self.escaped = character == '\\' && quote != '`' && !self.escaped;
        } else {
            match character {
                '#' => self.in_comment = true,
                '"' | '\'' | '`' => self.quote = Some(character),
                '[' => self.open.push(Bracket::Range),
                '{' => self.open.push(Bracket::Matchers),
                '(' => self.open.push(match last_word(before).to_lowercase().as_str() {
                    "by" | "without" | "on" | "ignoring" | "group_left" | "group_right" => Bracket::Labels,
                    _ => Bracket::Plain,
                }),
                ']' | '}' | ')' => drop(self.open.pop()),
                _ => {}
            }
        }
    }
}
