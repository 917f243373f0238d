//! The config file as it is written. Every key is optional.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;
use serde::Deserialize;
use toml::Spanned;
use weir_types::{Name, Outcome, Route};

use crate::access::WrittenAccess;
use crate::embeddings::WrittenEmbeddings;
use crate::fleet::WrittenFleet;
use crate::merge::alerts::WrittenAlerts;
use crate::merge::overload::{RetryShare, WrittenDegrade, WrittenRetries};
use crate::sharing::WrittenSharing;
use crate::tls::WrittenTls;
use crate::values::{Address, BackendUrl, Money, Share, Size, Url, Valid};
use crate::{ClickHouse, Dashboard, KeySource, MetricsSource, Order, Pattern, TenantFrom};

pub type Key<T> = Option<Valid<T>>;
/// A key that can be `"off"`.
pub type Switch<T> = Key<Option<T>>;
/// A key that is checked against others, and so keeps its place in the file.
pub type Placed<T> = Option<Spanned<Valid<T>>>;
type Tables<T> = BTreeMap<Valid<Name>, T>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub name: Key<Name>,
    pub listen: Key<Address>,
    pub admin: Key<Address>,
    pub data_dir: Option<PathBuf>,
    pub default_class: Placed<Name>,
    pub max_concurrency: Switch<u32>,
    pub observe: Option<bool>,
    pub ask_usage: Option<bool>,
    pub passthrough: Vec<Valid<Pattern>>,
    pub access: WrittenAccess,
    pub tls: Option<Spanned<WrittenTls>>,
    pub fleet: WrittenFleet,
    pub backends: Vec<Spanned<Backend>>,
    pub gates: Gates,
    pub classes: Tables<Class>,
    pub pools: Tables<Pool>,
    pub tenants: Tables<Tenant>,
    pub rules: Vec<Spanned<Rule>>,
    pub embeddings: WrittenEmbeddings,
    pub retries: WrittenRetries,
    pub timeouts: Timeouts,
    pub limits: Limits,
    pub sharing: WrittenSharing,
    pub prices: Tables<Price>,
    pub dashboard: Dashboard,
    pub ledger: Ledger,
    pub clickhouse: Option<ClickHouse>,
    pub metrics: Metrics,
    pub alerts: WrittenAlerts,
    pub traces: Option<crate::Traces>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[backends]] table")]
pub struct Backend {
    pub url: Valid<BackendUrl>,
    pub name: Key<Name>,
    pub max_concurrency: Switch<u32>,
    #[serde(default)]
    pub models: Vec<Valid<Name>>,
    pub context_tokens: Key<u32>,
    pub api_key: Option<KeySource>,
    pub metrics: Key<MetricsSource>,
    pub dcgm: Key<Url>,
    #[serde(default)]
    pub discover: bool,
    #[serde(default)]
    pub drain: bool,
    pub observe: Option<bool>,
    #[serde(default)]
    pub gates: Gates,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Gates {
    pub enabled: Option<bool>,
    pub prefill_tokens_per_second: Switch<f64>,
    pub speed_floor: Switch<f64>,
    pub slots: Switch<u32>,
    pub kv_tokens: Switch<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [classes.NAME] table")]
pub struct Class {
    pub priority: Option<i32>,
    pub ttft: Switch<Duration>,
    pub min_tokens_per_second: Switch<f64>,
    pub refuse_late: Option<Spanned<bool>>,
    pub queue_timeout: Switch<Duration>,
    pub queue_limit: Option<u32>,
    pub min_share: Key<Share>,
    pub order: Option<Order>,
    pub expected_outcomes: Vec<Outcome>,
    pub degrade: Option<Spanned<WrittenDegrade>>,
    pub observe: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [pools.NAME] table")]
pub struct Pool {
    pub max_tokens: Placed<u32>,
    pub concurrency: Key<u32>,
    pub queue_limit: Option<u32>,
    pub queue_timeout: Key<Duration>,
    pub lend: bool,
    pub refuse_larger: Option<Spanned<bool>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [tenants.NAME] table")]
pub struct Tenant {
    pub keys: Vec<KeySource>,
    pub weight: Key<f64>,
    pub class: Placed<Name>,
    pub max_class: Placed<Name>,
    pub tokens_per_minute: Key<u64>,
    pub max_concurrency: Key<u32>,
    pub retry_budget: Switch<RetryShare>,
    pub paused: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [[rules]] table")]
pub struct Rule {
    pub r#match: Match,
    pub class: Placed<Name>,
    pub tenant: Key<Name>,
    pub tenant_from: Key<TenantFrom>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Match {
    pub model: Option<Pattern>,
    pub route: Key<Route>,
    pub streamed: Option<bool>,
    pub user: Option<Pattern>,
    pub header: HashMap<Valid<HeaderName>, Pattern>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Timeouts {
    pub client: Placed<Option<Duration>>,
    pub total: Placed<Option<Duration>>,
    pub queue: Switch<Duration>,
    pub inference: Switch<Duration>,
    pub idle: Switch<Duration>,
    pub no_backend: Key<Duration>,
    pub connect: Key<Duration>,
    pub receive: Key<Duration>,
    pub deliver: Key<Duration>,
    pub unready: Switch<Duration>,
    pub drain: Key<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Limits {
    pub max_body: Key<Size>,
    pub max_held: Placed<Size>,
    pub max_connections: Key<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [prices.MODEL] table")]
pub struct Price {
    pub prompt: Key<Money>,
    pub cached: Key<Money>,
    pub output: Key<Money>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Ledger {
    pub retention: Key<Duration>,
    pub rollup_retention: Key<Duration>,
    pub max_size: Key<Size>,
    pub rows_per_second: Key<u32>,
    pub access_log: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Metrics {
    pub max_label_values: Key<u32>,
    pub output_length_buckets: Option<Spanned<Vec<Valid<u32>>>>,
}
