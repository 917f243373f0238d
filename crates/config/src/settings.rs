//! The settings after defaults, the file, the environment and flags have been merged.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_types::Name;

use crate::{Class, Gates, Pool, Tenant};

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub backends: Vec<Backend>,
    pub classes: BTreeMap<Name, Class>,
    pub default_class: Name,
    pub pools: BTreeMap<Name, Pool>,
    pub tenants: BTreeMap<Name, Tenant>,
    pub timeouts: Timeouts,
    /// Record everything and change nothing.
    pub observe: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            backends: Vec::new(),
            classes: Class::built_in(),
            default_class: Name::new_static("standard"),
            pools: BTreeMap::new(),
            tenants: BTreeMap::new(),
            timeouts: Timeouts::default(),
            observe: false,
        }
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
        }
    }
}
