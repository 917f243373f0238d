use std::process::ExitCode;

use serde_json::Value;
use weir_insight::text::{self, Table};
use weir_ledger::{SqlQuery, SqlResult};

use super::reading::{Format, Source, span};
use crate::output::{print, print_json};

#[derive(clap::Args)]
pub struct Args {
    /// One SQLite statement that reads, such as "SELECT id, total_ms FROM requests ORDER BY 2 DESC LIMIT 5".
    /// The tables are requests, usage, engine_samples and events
    sql: String,
    /// Stop after N rows [default: 10000]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Give up after SPAN [default: 5s]
    #[arg(long, value_name = "SPAN", value_parser = span)]
    timeout: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let query = SqlQuery { sql: args.sql, limit: args.limit, timeout: args.timeout };
    let result = args.source.ask("query", &query, |reader| Ok(reader.query(&query)?))?;
    if args.format.json {
        print_json(&result)?;
    } else if args.format.csv {
        print(text::csv(&result.columns, &result.rows)?)?;
    } else {
        print(table(&result).to_string())?;
    }
    if result.truncated {
        eprintln!("warning: stopped after {} rows; raise --limit or narrow the query", result.rows.len());
    }
    Ok(ExitCode::SUCCESS)
}

fn table(result: &SqlResult) -> Table {
    let is_text = |column| result.rows.iter().any(|row| row.get(column).is_some_and(Value::is_string));
    let alignment = (0..result.columns.len()).map(|column| if is_text(column) { '<' } else { '>' });
    let mut table = Table::new(String::from_iter(alignment));
    table.row(&result.columns);
    for row in &result.rows {
        table.row(row.iter().map(|value| match value {
            Value::Null => "NULL".into(),
            Value::String(text) => text.clone(),
            number => number.to_string(),
        }));
    }
    table
}
