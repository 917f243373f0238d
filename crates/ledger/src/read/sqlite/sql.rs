//! Runs a user's own SQL, which can only read, and only for so long.

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode};
use serde_json::Value;

use crate::error::Result;
use crate::store::open::interrupt_after;
use crate::{Error, SqlQuery, SqlResult};

const DEFAULT_ROWS: u32 = 10_000;
const MAX_OUTPUT_BYTES: usize = 64 << 20;
/// The time limit is checked between operations, so one operation must not be able to take long.
const MAX_VALUE_BYTES: i32 = 256 << 10;
const READ_ONLY: &str = "only statements that read are allowed";

/// The file is open read-only. On top of that, SQLite refuses to compile anything but a read.
pub fn query(mut connection: Connection, query: &SqlQuery) -> Result<SqlResult> {
    let time_limit = query.time_limit()?;
    // The size of the cache is also how much a sort may hold before it needs a temporary file.
    connection.execute_batch("PRAGMA query_only = ON; PRAGMA cache_size = -2048")?;
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    connection.authorizer(Some(authorize))?;
    interrupt_after(&mut connection, time_limit)?;
    run(&connection, query).map_err(|error| {
        let Error::Storage(error) = error else { return error };
        Error::BadQuery(match (error.sqlite_error_code(), error) {
            (Some(ErrorCode::OperationInterrupted), _) => {
                format!("the query passed its time limit of {}", humantime::format_duration(time_limit))
            }
            (Some(ErrorCode::AuthorizationForStatementDenied | ErrorCode::ReadOnly), _) => READ_ONLY.into(),
            (_, rusqlite::Error::MultipleStatement) => "give one statement at a time".into(),
            (_, rusqlite::Error::SqlInputError { msg, .. }) => msg,
            (_, error) => error.to_string(),
        })
    })
}

fn authorize(context: AuthContext<'_>) -> Authorization {
    let allowed = match context.action {
        AuthAction::Select | AuthAction::Read { .. } | AuthAction::Recursive => true,
        AuthAction::Function { function_name } => {
            !["load_extension", "fts3_tokenizer"].contains(&function_name)
        }
        AuthAction::Pragma { pragma_name, pragma_value } => match pragma_name.to_ascii_lowercase().as_str() {
            "table_info" | "table_xinfo" | "table_list" | "index_list" | "index_info" => true,
            "integrity_check" | "quick_check" => true,
            "user_version" | "page_count" | "page_size" | "freelist_count" => pragma_value.is_none(),
            _ => false,
        },
        _ => false,
    };
    if allowed { Authorization::Allow } else { Authorization::Deny }
}

fn run(connection: &Connection, query: &SqlQuery) -> Result<SqlResult> {
    let mut statement = connection.prepare(&query.sql)?;
    if !statement.readonly() {
        return Err(Error::BadQuery(READ_ONLY.into()));
    }
    let columns: Vec<String> = statement.column_names().map(str::to_owned).collect();
    if columns.is_empty() {
        return Err(Error::BadQuery(
            "give a statement that returns rows, such as SELECT * FROM requests".into(),
        ));
    }
    let mut result = SqlResult { columns, rows: Vec::new(), truncated: false };
    let (mut rows, mut size_bytes) = (statement.query([])?, 0);
    while let Some(row) = rows.next()? {
        let mut values = Vec::with_capacity(result.columns.len());
        for position in 0..result.columns.len() {
            let value = json(row.get_ref(position)?);
            size_bytes += size_of::<Value>() + value.as_str().map_or(0, str::len);
            values.push(value);
            if size_bytes > MAX_OUTPUT_BYTES {
                break;
            }
        }
        if size_bytes > MAX_OUTPUT_BYTES || result.rows.len() >= query.limit.unwrap_or(DEFAULT_ROWS) as usize
        {
            result.truncated = true;
            break;
        }
        result.rows.push(values);
    }
    Ok(result)
}

fn json(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(integer) => integer.into(),
        ValueRef::Real(real) => real.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into(),
    }
}
