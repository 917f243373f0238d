//! A range and filters as SQL over `requests`. Values are always bound, never spliced in.

use rusqlite::types::Value;

use crate::Dimension;
use crate::length::parse_bucket;
use crate::read::source::Rows;
use crate::store::columns::time_text;

pub struct Condition {
    pub sql: String,
    pub values: Vec<Value>,
}

impl Condition {
    /// Of every level.
    pub fn new(rows: &Rows) -> Self {
        let mut condition = Self {
            sql: "arrived_at >= ? AND arrived_at < ?".into(),
            values: vec![time_text(rows.arrivals.from).into(), time_text(rows.arrivals.to).into()],
        };
        for (dimension, values) in &rows.filters {
            let choices: Vec<_> = values.iter().map(|value| condition.test(dimension, value)).collect();
            condition.sql += &format!(" AND ({})", choices.join(" OR "));
        }
        if let Some(at) = rows.open_at {
            // SQLite's own reading of a time stops at milliseconds.
            condition.sql += " AND (arrived_at >= ? OR unixepoch(substr(arrived_at, 1, 19)) * 1e6 \
                + substr(arrived_at, 21, 6) + total_ms * 1e3 >= ?)";
            condition.values.extend([time_text(at).into(), at.as_microsecond().into()]);
        }
        condition
    }

    fn test(&mut self, dimension: &Dimension, value: &str) -> String {
        let column = match dimension {
            Dimension::OutputLength => "output_tokens".into(),
            Dimension::PromptLength => "prompt_tokens".into(),
            // `row_keys` has a column of this name too.
            Dimension::Key => "requests.key".into(),
            Dimension::Tag(name) => {
                self.values.push(format!("$.{}", serde_json::Value::from(name.as_str())).into());
                "(tags ->> ?)".into()
            }
            _ => dimension.to_string(),
        };
        match dimension {
            _ if value.is_empty() => format!("coalesce({column}, '') = ''"),
            Dimension::OutputLength | Dimension::PromptLength => {
                let (least, most) = parse_bucket(value).unwrap_or_default();
                self.values.extend([least.into(), most.into()]);
                format!("{column} BETWEEN ? AND ?")
            }
            Dimension::Streamed | Dimension::Degraded | Dimension::Repeated | Dimension::Retry => {
                format!("{column} = {}", u8::from(value == "true"))
            }
            _ => {
                self.values.push(value.to_owned().into());
                format!("{column} = ?")
            }
        }
    }
}
