//! The settings after defaults, the file, the environment and flags have been merged.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use weir_types::Name;

use crate::{
    Access, AlertSettings, Class, ClickHouse, Dashboard, Embeddings, Fleet, Gates, KeySource, Pattern, Pool,
    Retries, Rule, Sharing, Tenant, Tls,
};

/// Each key is described in `docs/config.md`.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// What records call this gateway. `None` is the host's name.
    pub name: Option<Name>,
    pub listen: String,
    pub admin: String,
    pub data_dir: PathBuf,
    pub access: Access,
    pub tls: Tls,
    pub fleet: Fleet,
    pub backends: Vec<Backend>,
    pub classes: BTreeMap<Name, Class>,
    pub default_class: Name,
    pub pools: BTreeMap<Name, Pool>,
    pub tenants: BTreeMap<Name, Tenant>,
    pub rules: Vec<Rule>,
    pub embeddings: Embeddings,
    pub retries: Retries,
    pub timeouts: Timeouts,
    pub limits: Limits,
    pub sharing: Sharing,
    pub prices: BTreeMap<Name, Price>,
    pub dashboard: Dashboard,
    pub ledger: LedgerSettings,
    pub clickhouse: Option<ClickHouse>,
    pub metrics: MetricsSettings,
    pub alerts: AlertSettings,
    pub traces: Option<crate::Traces>,
    /// More paths to relay without admission.
    pub passthrough: Vec<Pattern>,
    /// Whether streams are asked for their usage.
    pub ask_usage: bool,
    /// Record everything and change nothing.
    pub observe: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: None,
            listen: "127.0.0.1:8400".into(),
            admin: "127.0.0.1:8401".into(),
            data_dir: "./tokenweir-data".into(),
            access: Access::default(),
            tls: Tls::default(),
            fleet: Fleet::default(),
            backends: Vec::new(),
            classes: Class::built_in(),
            default_class: Name::new_static("standard"),
            pools: BTreeMap::new(),
            tenants: BTreeMap::new(),
            rules: Vec::new(),
            embeddings: Embeddings::default(),
            retries: Retries::default(),
            timeouts: Timeouts::default(),
            limits: Limits::default(),
            sharing: Sharing::default(),
            prices: BTreeMap::new(),
            dashboard: Dashboard::default(),
            ledger: LedgerSettings::default(),
            clickhouse: None,
            metrics: MetricsSettings::default(),
            alerts: AlertSettings::default(),
            traces: None,
            passthrough: Vec::new(),
            ask_usage: true,
            observe: false,
        }
    }
}

impl Config {
    /// Whether callers must present a tenant's key.
    pub fn has_keys(&self) -> bool {
        self.tenants.values().any(|tenant| !tenant.keys.is_empty())
    }

    /// For a reload: takes from `running` the keys that are read only at the start, and names those that differed.
    pub fn keep_startup_keys(&mut self, running: &Self) -> Vec<&'static str> {
        let mut differing = Vec::new();
        macro_rules! keep {
            ($($($part:ident).+),+) => {$(
                if self.$($part).+ != running.$($part).+ {
                    self.$($part).+.clone_from(&running.$($part).+);
                    differing.push(stringify!($($part).+));
                }
            )+};
        }
        keep!(name, listen, admin, data_dir, ledger, clickhouse, metrics, sharing, fleet, traces);
        keep!(embeddings.batch_inputs, alerts.receivers, alerts.interval, alerts.external_url);
        differing
    }

    /// Whether this class's requests are only recorded.
    pub fn observes(&self, class: &str) -> bool {
        self.classes.get(class).and_then(|class| class.observe).unwrap_or(self.observe)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Backend {
    /// What records and labels call it.
    pub name: Name,
    /// Without a trailing `/v1`.
    pub url: String,
    /// A hard cap, on top of the gates.
    pub max_concurrency: Option<u32>,
    pub gates: Gates,
    /// What it serves. Empty means whatever its `/v1/models` lists.
    pub models: Vec<Name>,
    /// Its context limit, where it does not list one.
    pub context_tokens: Option<u32>,
    /// Sent in place of the caller's credential.
    pub api_key: Option<KeySource>,
    pub metrics: MetricsSource,
    /// The URL of a DCGM exporter's metrics for its GPUs.
    pub dcgm: Option<String>,
    /// It stands for one backend at each address of its URL's host.
    pub discover: bool,
    /// For one that was discovered: where its URL's host is.
    pub address: Option<IpAddr>,
    /// It gets no new requests.
    pub drain: bool,
    /// For its gates, in place of the top-level `observe`.
    pub observe: Option<bool>,
}

impl Backend {
    /// A backend with default settings, named after its address. `url` is as [`crate::parse_backend_url`] gives it.
    pub fn at(url: &str) -> Self {
        let name = url.split_once("://").map_or(url, |(_, address)| address);
        Self { name: name.into(), url: url.to_owned(), ..Self::default() }
    }
}

/// Where a backend's Prometheus text is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum MetricsSource {
    /// At one of the paths that engines use.
    #[default]
    Detect,
    Url(String),
    Off,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Timeouts {
    /// The shortest timeout in front of us. It shortens every wait in the queue.
    pub client: Option<Duration>,
    /// From arrival to the last byte.
    pub total: Option<Duration>,
    pub queue: Option<Duration>,
    /// From dispatch to the last byte.
    pub inference: Option<Duration>,
    /// Silence after the first token, while the backend shows no other progress either.
    pub idle: Option<Duration>,
    /// How long a request waits while no backend that could serve it is healthy.
    pub no_backend: Duration,
    /// To open a connection to a backend.
    pub connect: Duration,
    /// Silence from a client that is sending a request's body.
    pub receive: Duration,
    /// How long a client may take nothing of an answer that is waiting for it.
    pub deliver: Duration,
    /// How long new requests are still taken after the signal to shut down, while readiness fails.
    pub unready: Option<Duration>,
    /// How long open requests may go on after that.
    pub drain: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            client: None,
            total: None,
            queue: None,
            inference: None,
            idle: Some(Duration::from_secs(120)),
            no_backend: Duration::from_secs(30),
            connect: Duration::from_secs(5),
            receive: Duration::from_secs(60),
            deliver: Duration::from_secs(60),
            unready: None,
            drain: Duration::from_secs(25),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// Bytes in one request's body, after decompression.
    pub max_body: usize,
    /// Bytes in all the request bodies that are held at once.
    pub max_held: usize,
    /// Client connections on the gateway port.
    pub max_connections: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_body: 32 << 20, max_held: 1 << 30, max_connections: 50_000 }
    }
}

/// For a million tokens, in any one currency.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Price {
    pub prompt: f64,
    pub cached: f64,
    pub output: f64,
}

impl Price {
    /// `cached_tokens` are part of `prompt_tokens`.
    pub fn cost(&self, prompt_tokens: u32, cached_tokens: u32, output_tokens: u32) -> f64 {
        let cached_tokens = cached_tokens.min(prompt_tokens);
        let prompt = f64::from(prompt_tokens - cached_tokens) * self.prompt;
        (prompt + f64::from(cached_tokens) * self.cached + f64::from(output_tokens) * self.output) / 1e6
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct LedgerSettings {
    pub retention: Duration,
    pub rollup_retention: Duration,
    /// In bytes.
    pub max_size: u64,
    /// The sampling budget.
    pub rows_per_second: u32,
    /// A JSON-lines file that gets every record.
    pub access_log: Option<PathBuf>,
}

impl Default for LedgerSettings {
    fn default() -> Self {
        Self {
            retention: Duration::from_hours(14 * 24),
            rollup_retention: Duration::from_hours(397 * 24),
            max_size: 5 << 30,
            rows_per_second: 1_000,
            access_log: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MetricsSettings {
    /// How many values a label that clients choose keeps.
    pub max_label_values: u32,
    /// The bounds between short, medium and long answers, in tokens, rising.
    pub output_length_buckets: Vec<u32>,
}

impl Default for MetricsSettings {
    fn default() -> Self {
        Self { max_label_values: 100, output_length_buckets: vec![128, 1024] }
    }
}
