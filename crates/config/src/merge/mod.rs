//! Lays the file over the defaults and the flags over both, and checks the keys against each other.

mod admission;
pub mod alerts;
mod backends;
pub mod overload;

use std::path::{Path, PathBuf};

use toml::Spanned;
use weir_types::Name;

use crate::error::{Problems, unknown};
use crate::file::{self, File, Key, Placed};
use crate::values::{Money, Size, Valid};
use crate::{Config, ConfigError, LedgerSettings, Limits, MetricsSettings, Price, Problem, Timeouts};

const MAX_LENGTH_BOUNDS: usize = 8;

/// What flags and `TOKENWEIR_*` variables set. They beat the file.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// As [`crate::parse_backend_url`] gives them. Any at all replace the file's backends.
    pub upstreams: Vec<String>,
    pub listen: Option<String>,
    pub admin: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub max_concurrency: Option<u32>,
    pub default_class: Option<Name>,
    pub observe: Option<bool>,
    pub admin_token: Option<crate::KeySource>,
}

impl Config {
    /// Reads the file, if there is one. Keys stay unread until [`crate::KeySource::read`].
    pub fn load(path: Option<&Path>, overrides: &Overrides) -> Result<Self, ConfigError> {
        let Some(path) = path else { return Self::parse("", overrides) };
        let problems = match crate::text::read(path) {
            Ok(text) => match Self::parse(&text, overrides) {
                Ok(config) => return Ok(config),
                Err(error) => error.problems,
            },
            Err(error) => {
                vec![Problem { line: None, message: format!("cannot read {}: {error}", path.display()) }]
            }
        };
        Err(ConfigError { path: Some(path.to_owned()), problems })
    }

    pub fn parse(text: &str, overrides: &Overrides) -> Result<Self, ConfigError> {
        let mut problems = Problems::new(text);
        match toml::from_str(text) {
            Ok(file) => {
                let config = merge(file, overrides, &mut problems);
                if problems.is_empty() {
                    return Ok(config);
                }
            }
            Err(error) => problems.add_toml(&error),
        }
        Err(problems.into_error())
    }
}

fn merge(file: File, overrides: &Overrides, problems: &mut Problems) -> Config {
    let default = Config::default();
    let classes = admission::classes(file.classes, problems);
    let from_file = admission::class_name(file.default_class, &classes, problems);
    if let Some(class) = overrides.default_class.as_ref().filter(|class| !classes.contains_key(*class)) {
        let message = unknown("class", class, classes.keys().map(Name::as_str));
        problems.add(None, format!("--default-class: {message}"));
    }
    let shared = backends::Shared { max_concurrency: or(file.max_concurrency, None), gates: file.gates };
    Config {
        name: given(file.name),
        listen: overrides.listen.clone().or(given(file.listen).map(|a| a.0)).unwrap_or(default.listen),
        admin: overrides.admin.clone().or(given(file.admin).map(|a| a.0)).unwrap_or(default.admin),
        data_dir: overrides.data_dir.clone().or(file.data_dir).unwrap_or(default.data_dir),
        access: file.access.merge(overrides.admin_token.clone()),
        tls: file.tls.map(|tls| crate::tls::merge(tls, problems)).unwrap_or_default(),
        fleet: file.fleet.into(),
        backends: backends::merge(file.backends, &shared, overrides, problems),
        default_class: overrides.default_class.clone().or(from_file).unwrap_or(default.default_class),
        pools: admission::pools(file.pools, problems),
        tenants: admission::tenants(file.tenants, &classes, problems),
        rules: file.rules.into_iter().map(|rule| admission::rule(rule, &classes, problems)).collect(),
        classes,
        embeddings: file.embeddings.into(),
        retries: overload::retries(file.retries),
        timeouts: timeouts(file.timeouts, problems),
        limits: limits(file.limits, problems),
        sharing: file.sharing.into(),
        prices: file.prices.into_iter().map(|(model, written)| (model.0, price(written))).collect(),
        dashboard: file.dashboard,
        ledger: ledger(file.ledger),
        clickhouse: file.clickhouse,
        metrics: metrics(file.metrics, problems),
        alerts: alerts::merge(file.alerts, problems),
        traces: file.traces,
        passthrough: file.passthrough.into_iter().map(|path| path.0).collect(),
        ask_usage: file.ask_usage.unwrap_or(default.ask_usage),
        observe: overrides.observe.or(file.observe).unwrap_or(default.observe),
    }
}

pub fn given<T>(key: Key<T>) -> Option<T> {
    key.map(|Valid(value)| value)
}

pub fn or<T>(key: Key<T>, default: T) -> T {
    given(key).unwrap_or(default)
}

/// A key's offset in the file, and the key.
fn unplace<T>(key: Placed<T>) -> (Option<usize>, Key<T>) {
    (key.as_ref().map(|key| key.span().start), key.map(Spanned::into_inner))
}

fn timeouts(written: file::Timeouts, problems: &mut Problems) -> Timeouts {
    let default = Timeouts::default();
    let (client_at, client) = unplace(written.client);
    let (total_at, total) = unplace(written.total);
    let timeouts = Timeouts {
        client: or(client, default.client),
        total: or(total, default.total),
        queue: or(written.queue, default.queue),
        inference: or(written.inference, default.inference),
        idle: or(written.idle, default.idle),
        no_backend: or(written.no_backend, default.no_backend),
        connect: or(written.connect, default.connect),
        receive: or(written.receive, default.receive),
        deliver: or(written.deliver, default.deliver),
        unready: or(written.unready, default.unready),
        drain: or(written.drain, default.drain),
    };
    for inversion in timeouts.inversions() {
        problems.add(if inversion.outer == "client" { client_at } else { total_at }, inversion.message);
    }
    timeouts
}

fn limits(written: file::Limits, problems: &mut Problems) -> Limits {
    let default = Limits::default();
    let bytes = |size: Size| usize::try_from(size.0).unwrap_or(usize::MAX);
    let (held_at, max_held) = unplace(written.max_held);
    let max_body = given(written.max_body).map_or(default.max_body, bytes);
    let max_held = given(max_held).map_or(default.max_held.max(max_body), bytes);
    if max_held < max_body {
        problems.add(held_at, "limits.max_held must be at least limits.max_body");
    }
    Limits { max_body, max_held, max_connections: or(written.max_connections, default.max_connections) }
}

fn price(written: file::Price) -> Price {
    let prompt = or(written.prompt, Money(0.0)).0;
    Price { prompt, cached: or(written.cached, Money(prompt)).0, output: or(written.output, Money(0.0)).0 }
}

fn ledger(written: file::Ledger) -> LedgerSettings {
    let default = LedgerSettings::default();
    LedgerSettings {
        retention: or(written.retention, default.retention),
        rollup_retention: or(written.rollup_retention, default.rollup_retention),
        max_size: or(written.max_size, Size(default.max_size)).0,
        rows_per_second: or(written.rows_per_second, default.rows_per_second),
        access_log: written.access_log,
    }
}

fn metrics(written: file::Metrics, problems: &mut Problems) -> MetricsSettings {
    let mut metrics = MetricsSettings::default();
    metrics.max_label_values = or(written.max_label_values, metrics.max_label_values);
    if let Some(bounds) = written.output_length_buckets {
        let at = bounds.span().start;
        let bounds: Vec<_> = bounds.into_inner().into_iter().map(|bound| bound.0).collect();
        if !(1..=MAX_LENGTH_BOUNDS).contains(&bounds.len()) || !bounds.is_sorted_by(|a, b| a < b) {
            let message = format!("output_length_buckets: give 1 to {MAX_LENGTH_BOUNDS} rising numbers");
            problems.add(Some(at), message);
        }
        metrics.output_length_buckets = bounds;
    }
    metrics
}
