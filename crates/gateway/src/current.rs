//! The config and the credentials that are in force. A reader never waits for a change.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use arc_swap::ArcSwap;
use weir_config::Config;

use crate::credentials::Credentials;
use crate::net::descriptors::connections_that_fit;

pub struct Current {
    /// The file, with the backends that DNS gave and operators' changes.
    pub config: ArcSwap<Config>,
    pub credentials: ArcSwap<Credentials>,
    /// `limits.max_connections`, or as many as there are descriptors for.
    pub max_connections: AtomicU32,
    pub draining: AtomicBool,
    /// A newer process takes the connections.
    pub replaced: AtomicBool,
}

impl Current {
    pub fn new(config: Arc<Config>, credentials: Credentials) -> Self {
        Self {
            max_connections: connections_that_fit(config.limits.max_connections, config.backends.len())
                .into(),
            config: ArcSwap::new(config),
            credentials: ArcSwap::from_pointee(credentials),
            draining: AtomicBool::new(false),
            replaced: AtomicBool::new(false),
        }
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    pub fn credentials(&self) -> Arc<Credentials> {
        self.credentials.load_full()
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }
}
