//! Reads the file, and lays it over the defaults and the flags over both.

use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use serde::Deserialize;
use toml::Spanned;
use weir_types::Name;

use crate::error::{Problems, unknown};
use crate::urls::Address;
use crate::values::{Key, Placed, Switch, Tables, Valid, given, or};
use crate::{
    ClickHouse, Config, ConfigError, Dashboard, Pattern, Problem, Traces, access, alerts, aliases, backends,
    classes, embeddings, fleet, ledger, limits, metrics, pools, prices, retries, rules, sharing, tenants,
    timeouts, tls,
};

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

/// The top level as it is written. Every key is optional.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    name: Key<Name>,
    listen: Key<Address>,
    admin: Key<Address>,
    data_dir: Option<PathBuf>,
    time_zone: Key<TimeZone>,
    aliases: aliases::WrittenAliases,
    default_class: Placed<Name>,
    max_concurrency: Switch<u32>,
    observe: Option<bool>,
    ask_usage: Option<bool>,
    passthrough: Vec<Valid<Pattern>>,
    access: access::WrittenAccess,
    tls: Option<Spanned<tls::WrittenTls>>,
    fleet: fleet::WrittenFleet,
    backends: Vec<Spanned<backends::WrittenBackend>>,
    gates: backends::WrittenGates,
    classes: Tables<classes::WrittenClass>,
    pools: Tables<pools::WrittenPool>,
    tenants: Tables<tenants::WrittenTenant>,
    rules: Vec<Spanned<rules::WrittenRule>>,
    embeddings: embeddings::WrittenEmbeddings,
    retries: retries::WrittenRetries,
    timeouts: timeouts::WrittenTimeouts,
    limits: limits::WrittenLimits,
    sharing: sharing::WrittenSharing,
    prices: Tables<prices::WrittenPrice>,
    dashboard: Dashboard,
    ledger: ledger::WrittenLedger,
    clickhouse: Option<ClickHouse>,
    metrics: metrics::WrittenMetrics,
    alerts: alerts::WrittenAlerts,
    traces: Option<Traces>,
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
            Err(error) => match unknown_key(&error).filter(|key| is_top_level(key)) {
                Some(key) => problems.add(
                    error.span().map(|span| span.start),
                    format!("{key:?} belongs to no table; put it above the first [table] of the file"),
                ),
                None => problems.add_toml(&error),
            },
        }
        Err(problems.into_error())
    }
}

fn unknown_key(error: &toml::de::Error) -> Option<&str> {
    crate::error::split_unknown(error.message()).filter(|(kind, ..)| *kind == "key").map(|(_, key, _)| key)
}

/// A line that is added at the end of a file lands in its last table.
fn is_top_level(key: &str) -> bool {
    let alone = toml::Table::from_iter([(key.to_owned(), 0.into())]);
    alone.try_into::<File>().err().is_none_or(|error| unknown_key(&error).is_none())
}

fn merge(file: File, overrides: &Overrides, problems: &mut Problems) -> Config {
    let default = Config::default();
    let classes = classes::merge(file.classes, problems);
    let from_file = classes::class_name(file.default_class, &classes, problems);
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
        time_zone: or(file.time_zone, default.time_zone),
        aliases: aliases::merge(file.aliases, problems),
        access: file.access.merge(overrides.admin_token.clone()),
        tls: file.tls.map(|tls| tls::merge(tls, problems)).unwrap_or_default(),
        fleet: file.fleet.into(),
        backends: backends::merge(file.backends, &shared, overrides, problems),
        default_class: overrides.default_class.clone().or(from_file).unwrap_or(default.default_class),
        pools: pools::merge(file.pools, problems),
        requires_keys: file.tenants.values().any(|tenant| tenant.keys.is_some()),
        tenants: tenants::merge(file.tenants, &classes, !file.prices.is_empty(), problems),
        rules: file.rules.into_iter().map(|rule| rules::merge(rule, &classes, problems)).collect(),
        classes,
        embeddings: file.embeddings.into(),
        retries: retries::merge(file.retries),
        timeouts: timeouts::merge(file.timeouts, problems),
        limits: limits::merge(file.limits, problems),
        sharing: file.sharing.into(),
        prices: file.prices.into_iter().map(|(model, written)| (model.0, prices::merge(written))).collect(),
        dashboard: file.dashboard,
        ledger: ledger::merge(file.ledger),
        clickhouse: file.clickhouse,
        metrics: metrics::merge(file.metrics, problems),
        alerts: alerts::merge(file.alerts, problems),
        traces: file.traces,
        passthrough: file.passthrough.into_iter().map(|path| path.0).collect(),
        ask_usage: file.ask_usage.unwrap_or(default.ask_usage),
        observe: overrides.observe.or(file.observe).unwrap_or(default.observe),
    }
}
