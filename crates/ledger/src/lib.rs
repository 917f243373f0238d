//! Stores, samples, rolls up and queries records and signals.
//!
//! [`Ledger`] is the gateway's handle for writing, and [`Reader`] reads from any process.

mod clickhouse;
mod dimension;
mod error;
mod length;
mod options;
mod read;
mod rollup;
mod selection;
mod store;
mod usage;
mod write;

pub use clickhouse::client::{ClickHouse, Login};
pub use dimension::Dimension;
pub use error::Error;
pub use length::{LengthBucket, LengthEdges};
pub use options::{Options, Shipping};
pub use read::{
    Basis, Effort, Group, Grouping, Groups, Kind, ListQuery, Listing, Order, Percentiles, Rates, Reader,
    SqlQuery, SqlResult, Stats, Summary, WaitedBehind,
};
pub use rollup::sketch::Sketch;
pub use selection::{Range, Selection, parse_span};
pub use usage::{Billed, Payer};
pub use write::{AccessLogHealth, Health, Ledger, SpoolHealth, State, Totals, import, import_samples};
