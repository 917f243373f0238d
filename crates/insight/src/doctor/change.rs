//! The changes to the gateway's config that the doctor can advise.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_config::{Cached, Config, Pool};
use weir_types::Name;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Change {
    StopObserving,
    BatchClass {
        tenant: Name,
    },
    TenantLimit {
        tenant: Name,
        requests: u32,
    },
    LowerCap {
        requests: u32,
    },
    RaiseCap {
        requests: u32,
    },
    /// With `short_tokens`, a pool for the short requests is made too.
    LongPool {
        name: Name,
        requests: u32,
        short_tokens: Option<u32>,
    },
    SpeedFloor {
        tokens_per_second: f64,
    },
    ClientTimeout {
        ms: u64,
    },
    ResultCache,
}

const BATCH: Name = Name::new_static("batch");

impl Change {
    pub fn apply(&self, config: &mut Config) {
        match self {
            Self::StopObserving => config.observe = false,
            Self::BatchClass { tenant } => {
                let tenant = config.tenants.entry(tenant.clone()).or_default();
                (tenant.class, tenant.max_class) = (Some(BATCH), None);
            }
            Self::TenantLimit { tenant, requests } => {
                config.tenants.entry(tenant.clone()).or_default().max_concurrency = Some(*requests);
            }
            Self::LowerCap { requests } | Self::RaiseCap { requests } => {
                config.backends.iter_mut().for_each(|backend| backend.max_concurrency = Some(*requests));
            }
            Self::LongPool { name, requests, short_tokens } => {
                if short_tokens.is_some() {
                    config.pools =
                        [("short".into(), Pool { max_tokens: *short_tokens, ..Pool::default() })].into();
                }
                config.pools.entry(name.clone()).or_default().concurrency = Some(*requests);
            }
            Self::SpeedFloor { tokens_per_second } => {
                config.backends.iter_mut().for_each(|it| it.gates.speed_floor = Some(*tokens_per_second));
            }
            Self::ClientTimeout { ms } => config.timeouts.client = Some(Duration::from_millis(*ms)),
            Self::ResultCache => config.sharing.cache = Cached::Deterministic,
        }
    }

    /// Whether the config already goes this far, or further.
    pub fn is_in_force(&self, config: &Config) -> bool {
        let is_within = |limit: Option<u32>, most: u32| limit.is_some_and(|limit| limit <= most);
        let all = |holds: &dyn Fn(&weir_config::Backend) -> bool| {
            !config.backends.is_empty() && config.backends.iter().all(holds)
        };
        match self {
            Self::StopObserving => !config.observe,
            Self::BatchClass { tenant } => config
                .tenants
                .get(tenant)
                .is_some_and(|it| it.max_class.as_ref().or(it.class.as_ref()) == Some(&BATCH)),
            Self::TenantLimit { tenant, requests } => {
                is_within(config.tenants.get(tenant).and_then(|it| it.max_concurrency), *requests)
            }
            Self::LowerCap { requests } => all(&|it| is_within(it.max_concurrency, *requests)),
            Self::RaiseCap { requests } => all(&|it| it.max_concurrency.is_none_or(|cap| cap >= *requests)),
            Self::LongPool { name, requests, .. } => {
                is_within(config.pools.get(name).and_then(|pool| pool.concurrency), *requests)
            }
            Self::SpeedFloor { tokens_per_second } => {
                all(&|it| it.gates.speed_floor >= Some(*tokens_per_second))
            }
            Self::ClientTimeout { ms } => {
                config.timeouts.client.is_some_and(|timeout| timeout.as_millis() <= u128::from(ms + ms / 10))
            }
            Self::ResultCache => config.sharing.cache == Cached::Deterministic,
        }
    }

    /// What to do, as a sentence.
    pub fn advice(&self) -> String {
        match self {
            Self::StopObserving => "Stop running with --observe, so that the gateway can order the work.".into(),
            Self::BatchClass { tenant } => format!("Put tenant {tenant} in the batch class, so that it uses what the others leave."),
            Self::TenantLimit { tenant, requests } => format!("Give tenant {tenant} a max_concurrency of {requests}."),
            Self::LowerCap { requests } => format!("Limit each engine to {requests} requests, so that they fit its cache."),
            Self::RaiseCap { requests } => format!("Raise max_concurrency to {requests}, wherever it is set."),
            Self::LongPool { requests, .. } => format!("Give long requests a pool with a concurrency of {requests}."),
            Self::SpeedFloor { tokens_per_second } => format!("Hold streams to {tokens_per_second} tokens/s or more, so that requests wait their turn instead of slowing each other."),
            Self::ClientTimeout { .. } => "Tell the gateway of the callers' timeout, so that it starts no work that nobody will wait for.".into(),
            Self::ResultCache => "Turn on the result cache, which serves requests with temperature 0.".into(),
        }
    }

    /// Its table, which is empty at the top of the file, and its line there.
    fn lines(&self) -> Vec<(String, String)> {
        let line = |table: &str, line: String| vec![(table.to_owned(), line)];
        match self {
            Self::StopObserving => line("", "observe = false".into()),
            Self::BatchClass { tenant } => line(&table("tenants", tenant), format!("class = \"{BATCH}\"")),
            Self::TenantLimit { tenant, requests } => {
                line(&table("tenants", tenant), format!("max_concurrency = {requests}"))
            }
            Self::LowerCap { requests } | Self::RaiseCap { requests } => {
                line("", format!("max_concurrency = {requests}"))
            }
            Self::LongPool { name, requests, short_tokens } => {
                let short =
                    short_tokens.map(|tokens| ("pools.short".into(), format!("max_tokens = {tokens}")));
                short
                    .into_iter()
                    .chain(line(&table("pools", name), format!("concurrency = {requests}")))
                    .collect()
            }
            Self::SpeedFloor { tokens_per_second } => {
                line("gates", format!("speed_floor = {tokens_per_second}"))
            }
            Self::ClientTimeout { ms } if ms % 1000 == 0 => {
                line("timeouts", format!("client = \"{}s\"", ms / 1000))
            }
            Self::ClientTimeout { ms } => line("timeouts", format!("client = \"{ms}ms\"")),
            Self::ResultCache => line("sharing", "cache = \"deterministic\"".into()),
        }
    }
}

/// Those that are not in force. None does anything while the gateway only observes, so then that must stop too.
pub fn still_to_make(mut changes: Vec<Change>, config: Option<&Config>) -> Vec<Change> {
    let Some(config) = config else { return changes };
    if !changes.is_empty() && !changes.contains(&Change::StopObserving) {
        changes.push(Change::StopObserving);
    }
    changes.retain(|change| !change.is_in_force(config));
    changes
}

/// `None` without a change.
pub fn as_toml(changes: &[Change]) -> Option<String> {
    let mut lines: Vec<_> = changes.iter().flat_map(Change::lines).collect();
    lines.sort_by_key(|(table, _)| !table.is_empty());
    let tables = lines.chunk_by(|a, b| a.0 == b.0).map(|lines| {
        let head = Some(&lines[0].0).filter(|table| !table.is_empty()).map(|table| format!("[{table}]"));
        Vec::from_iter(head.into_iter().chain(lines.iter().map(|(_, line)| line.clone()))).join("\n")
    });
    (!lines.is_empty()).then(|| tables.collect::<Vec<_>>().join("\n\n"))
}

/// With nothing in the name that could act in a terminal.
fn table(kind: &str, name: &str) -> String {
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return format!("{kind}.{name}");
    }
    let spell = |c: char| match c {
        _ if c.is_alphanumeric() || " -_.:/@".contains(c) => c.to_string(),
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    format!("{kind}.\"{}\"", name.chars().map(spell).collect::<String>())
}
