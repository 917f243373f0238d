//! A range of time in a query string.

use jiff::Timestamp;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct During {
    pub since: Option<String>,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}
