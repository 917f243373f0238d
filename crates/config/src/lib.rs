//! Parses, defaults and validates the settings.
//!
//! `file` is the TOML as written, `merge` lays it and the flags over the defaults, and [`Config`] is the result.

mod access;
mod admission;
mod alerts;
mod budget;
mod clickhouse;
mod dashboard;
mod embeddings;
mod error;
mod file;
mod fleet;
mod keys;
mod merge;
mod overlay;
mod overload;
mod recorded;
mod rules;
mod settings;
mod sharing;
mod text;
mod tls;
mod traces;
mod values;

pub use access::Access;
pub use admission::{Class, Gates, Order, Pool, Tenant};
pub use alerts::{AlertSettings, Receiver, ReceiverKind, RuleSettings};
pub use clickhouse::ClickHouse;
pub use dashboard::Dashboard;
pub use embeddings::Embeddings;
pub use error::{ConfigError, Problem, unknown};
pub use fleet::Fleet;
pub use keys::{KeyError, KeySource};
pub use merge::Overrides;
pub use overlay::{Change, Overlay};
pub use overload::{Degrade, OverBudget, Retries};
pub use rules::{Match, Pattern, Rule, TenantFrom};
pub use settings::{
    Backend, Config, LedgerSettings, Limits, MetricsSettings, MetricsSource, Price, Timeouts,
};
pub use sharing::{Cached, Semantic, Sharing};
pub use text::read as read_text;
pub use tls::{Port, Tls};
pub use traces::Traces;
pub use values::{parse_address, parse_backend_url};
