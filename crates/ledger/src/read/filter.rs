//! A range and filters as SQL over `requests`. Values are always bound, never spliced in.

use rusqlite::types::Value;

use crate::error::Result;
use crate::selection::Filters;
use crate::store::columns::time_text;
use crate::{Dimension, Error, Range};

pub struct Condition {
    pub sql: String,
    pub values: Vec<Value>,
}

impl Condition {
    pub fn new(range: Range, filters: &Filters) -> Result<Self> {
        let mut condition = Self {
            sql: "arrived_at >= ? AND arrived_at < ?".into(),
            values: vec![time_text(range.from).into(), time_text(range.to).into()],
        };
        for (dimension, values) in filters {
            let choices: Result<Vec<_>> =
                values.iter().map(|value| condition.test(dimension, value)).collect();
            condition.sql += &format!(" AND ({})", choices?.join(" OR "));
        }
        Ok(condition)
    }

    fn test(&mut self, dimension: &Dimension, value: &str) -> Result<String> {
        let column = match dimension {
            Dimension::OutputLength => "output_tokens".into(),
            Dimension::PromptLength => "prompt_tokens".into(),
            Dimension::Tag(name) => {
                self.values.push(format!("$.{}", serde_json::Value::from(name.as_str())).into());
                "(tags ->> ?)".into()
            }
            _ => dimension.to_string(),
        };
        Ok(match dimension {
            _ if value.is_empty() => format!("coalesce({column}, '') = ''"),
            Dimension::OutputLength | Dimension::PromptLength => {
                let bucket = parse_bucket(value).ok_or_else(|| {
                    Error::BadQuery(format!(
                        "{dimension}: {value:?} is not a range such as 128-1024 or 1025+"
                    ))
                })?;
                self.values.extend([bucket.0.into(), bucket.1.into()]);
                format!("{column} BETWEEN ? AND ?")
            }
            Dimension::Streamed | Dimension::Degraded | Dimension::Repeated | Dimension::Retry => {
                format!("{column} = {}", u8::from(value == "true"))
            }
            _ => {
                self.values.push(value.to_owned().into());
                format!("{column} = ?")
            }
        })
    }
}

/// The least and the most tokens.
pub fn parse_bucket(text: &str) -> Option<(u32, u32)> {
    match text.split_once('-') {
        Some((min, max)) => min.parse().ok().zip(max.parse().ok()),
        // A plus that is not escaped in a URL arrives as a space.
        None => text.strip_suffix(['+', ' '])?.parse().ok().map(|min| (min, u32::MAX)),
    }
}
