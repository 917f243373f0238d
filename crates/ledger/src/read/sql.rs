//! A user's own SQL.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Reader;
use crate::error::Result;
use crate::selection::parse_span;

const DEFAULT_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SqlQuery {
    pub sql: String,
    /// Rows; 10,000 by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
    /// A span; `5s` by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
}

impl SqlQuery {
    pub fn time_limit(&self) -> Result<Duration> {
        self.timeout.as_deref().map_or(Ok(DEFAULT_TIME), |text| parse_span("timeout", text))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SqlResult {
    pub columns: Vec<String>,
    /// A blob is in hexadecimal.
    pub rows: Vec<Vec<Value>>,
    /// Whether there were more rows than the limit, or than fit in 64 MiB.
    pub truncated: bool,
}

impl Reader {
    /// It can only read, and only for so long.
    pub fn query(self, query: &SqlQuery) -> Result<SqlResult> {
        self.source.query(query)
    }
}
