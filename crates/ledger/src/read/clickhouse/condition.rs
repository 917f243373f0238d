//! A range and filters as SQL over `requests`. A value enters only as a number, or through [`text`].

use crate::clickhouse::{text, time};
use crate::length::parse_bucket;
use crate::read::source::Rows;
use crate::{Dimension, Range};

pub fn during(column: &str, range: Range) -> String {
    format!("{column} >= {} AND {column} < {}", time(range.from), time(range.to))
}

pub fn condition(rows: &Rows) -> String {
    let mut sql = format!("level >= {} AND {}", rows.level, during("arrived_at", rows.arrivals));
    for (dimension, values) in &rows.filters {
        let choices: Vec<_> = values.iter().map(|value| test(dimension, value)).collect();
        sql += &format!(" AND ({})", choices.join(" OR "));
    }
    if let Some(at) = rows.open_at {
        sql +=
            &format!(" AND toUnixTimestamp64Micro(arrived_at) + total_ms * 1e3 >= {}", at.as_microsecond());
    }
    sql
}

fn test(dimension: &Dimension, value: &str) -> String {
    let column = match dimension {
        Dimension::OutputLength => "output_tokens".into(),
        Dimension::PromptLength => "prompt_tokens".into(),
        Dimension::Tag(name) => format!("tags[{}]", text(name)),
        _ => dimension.to_string(),
    };
    match parse_bucket(value).filter(|_| dimension.is_length()) {
        Some((least, most)) => format!("ifNull({column} BETWEEN {least} AND {most}, 0)"),
        None => format!("ifNull(toString({column}), '') = {}", text(value)),
    }
}
