//! `[clickhouse]`: the ledger that many gateways share.

use serde::Deserialize;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct ClickHouse {}
