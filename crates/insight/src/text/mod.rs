//! Numbers and other people's text, as a terminal or a spreadsheet should show them.

mod table;

use std::borrow::Cow;

use jiff::Timestamp;

pub use self::table::Table;

/// Stands where a figure is unknown. Zero is only ever a measured zero.
pub const MISSING: &str = "-";

pub fn or_missing<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| MISSING.into(), show)
}

/// Escapes whatever could move the cursor, set a colour or reorder the line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Text that may span lines, as one printable line.
pub fn one_line(text: &str) -> String {
    let lines: Vec<_> = text.trim().lines().map(str::trim).collect();
    printable(&lines.join(" ").replace('\t', " ")).into_owned()
}

/// A text cell that a spreadsheet will not run as a formula.
pub fn inert(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}").into() } else { text }
}

/// Rows of JSON values as CSV. Null is an empty cell.
pub fn csv<R: AsRef<[serde_json::Value]>>(header: &[String], rows: &[R]) -> std::io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header.iter().map(|name| inert(name).into_owned()))?;
    for row in rows {
        writer.write_record(row.as_ref().iter().map(|value| match value {
            serde_json::Value::Null => String::new(),
            serde_json::Value::String(text) => inert(text).into_owned(),
            other => other.to_string(),
        }))?;
    }
    let text = writer.into_inner().map_err(csv::IntoInnerError::into_error)?;
    // Without the mark, Excel reads UTF-8 in the system's old encoding.
    Ok(if text.is_ascii() { text } else { ["\u{feff}".as_bytes(), &text].concat() })
}

/// `1,234,567`.
pub fn count(number: impl Into<u64>) -> String {
    let mut digits = number.into().to_string();
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

/// `1 request`, `2 requests`.
pub fn counted(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Two or three figures, and never `0` for something that is not.
pub fn amount(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        99.95.. => count(value.round() as u64),
        0.995.. => format!("{value:.1}"),
        _ => format!("{value:.*}", (1.0 - value.abs().log10().floor()).clamp(2.0, 9.0) as usize),
    }
}

/// `0.25 ms`, `38 ms`, `4.1 s`, `12 min`.
pub fn duration(ms: f64) -> String {
    let seconds = ms / 1e3;
    match ms {
        ..9.95 => format!("{} ms", amount(ms)),
        ..999.5 => format!("{ms:.0} ms"),
        ..99_950.0 => format!("{seconds:.1} s"),
        ..600e3 => format!("{seconds:.0} s"),
        ..7200e3 => format!("{:.0} min", seconds / 60.0),
        ..172_800e3 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}

/// Of a share from 0 to 1. Rounding never makes some into none, or most into all.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".into(),
        ..0.1 => "<0.1%".into(),
        percent @ (..9.95 | 99.0..=99.9) => format!("{percent:.1}%"),
        99.9..100.0 => ">99.9%".into(),
        percent => format!("{percent:.0}%"),
    }
}

/// In UTC, to the second.
pub fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_hides_that_something_happened() {
        assert_eq!(
            [0.0, 1e-6, 0.034, 0.82, 0.996, 0.99999, 1.0].map(percent),
            ["0%", "<0.1%", "3.4%", "82%", "99.6%", ">99.9%", "100%"]
        );
        assert_eq!(
            [0.0, 0.00042, 0.125, 12.34, 1234.5].map(amount),
            ["0", "0.00042", "0.12", "12.3", "1,235"]
        );
        assert_eq!(
            [0.0, 38.2, 999.7, 4100.0, 9e5].map(duration),
            ["0 ms", "38 ms", "1.0 s", "4.1 s", "15 min"]
        );
        assert_eq!([0_u32, 999, 1000, 1_234_567].map(count), ["0", "999", "1,000", "1,234,567"]);
    }

    #[test]
    fn text_cannot_act_in_a_terminal_or_a_spreadsheet() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}客"), "a\\u{1b}[2J\\n\\u{202e}客");
        let cells = ["=1+1", " @SUM(A1)", "-2", "+3", "\t=x", "a,\"b\""].map(serde_json::Value::from);
        let rows = cells.map(|cell| [cell, (-2).into(), serde_json::Value::Null]);
        let text = csv(&["=a".into(), "b".into(), "c".into()], &rows).unwrap();
        let expected =
            "'=a,b,c\n'=1+1,-2,\n' @SUM(A1),-2,\n'-2,-2,\n'+3,-2,\n\\t=x,-2,\n\"a,\"\"b\"\"\",-2,\n";
        assert_eq!(String::from_utf8(text).unwrap(), expected);
    }
}
