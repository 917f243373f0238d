//! The settings after defaults, the file, the environment and flags have been merged.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::tz::TimeZone;
use weir_types::Name;

use crate::{
    Access, AlertSettings, Aliases, Backend, Class, ClickHouse, Dashboard, Embeddings, Fleet, LedgerSettings,
    Limits, MetricsSettings, Pattern, Pool, Price, Retries, Rule, Sharing, Tenant, Timeouts, Tls, Traces,
};

/// Each key is described in `docs/config.md`.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// What records call this gateway. `None` is the host's name.
    pub name: Option<Name>,
    pub listen: String,
    pub admin: String,
    pub data_dir: PathBuf,
    /// Where days and months begin, for budgets and statements.
    pub time_zone: TimeZone,
    pub aliases: Aliases,
    pub access: Access,
    pub tls: Tls,
    pub fleet: Fleet,
    pub backends: Vec<Backend>,
    pub classes: BTreeMap<Name, Class>,
    pub default_class: Name,
    pub pools: BTreeMap<Name, Pool>,
    pub tenants: BTreeMap<Name, Tenant>,
    /// Also while no tenant has one, so that revoking the last key does not let everyone in.
    pub requires_keys: bool,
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
    pub traces: Option<Traces>,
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
            time_zone: TimeZone::UTC,
            aliases: Aliases::default(),
            access: Access::default(),
            tls: Tls::default(),
            fleet: Fleet::default(),
            backends: Vec::new(),
            classes: Class::built_in(),
            default_class: Name::new_static("standard"),
            pools: BTreeMap::new(),
            tenants: BTreeMap::new(),
            requires_keys: false,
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
        self.requires_keys || self.tenants.values().any(|tenant| !tenant.keys.is_empty())
    }

    /// Whether a tenant is more than its caller's own claim.
    pub fn verifies_tenants(&self) -> bool {
        self.has_keys() || !self.access.trusted_proxies.is_empty()
    }

    /// The models that a class's fallback may answer for: those that it names, or else those that rules put in it.
    pub fn fallback_for(&self, class: &Name) -> Vec<Pattern> {
        let degrade = self.classes.get(class).and_then(|class| class.degrade.as_ref());
        let named = degrade.map(|degrade| degrade.fallback_for.clone()).filter(|named| !named.is_empty());
        let rules = self.rules.iter().filter(|rule| rule.class.as_ref() == Some(class));
        named.unwrap_or_else(|| rules.filter_map(|rule| rule.when.model.clone()).collect())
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
        if running.has_keys() && !self.has_keys() {
            self.requires_keys = true;
            differing.push("serving callers without a key");
        }
        differing
    }

    /// Whether this class's requests are only recorded.
    pub fn observes(&self, class: &str) -> bool {
        self.classes.get(class).and_then(|class| class.observe).unwrap_or(self.observe)
    }
}
