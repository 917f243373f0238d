//! What every request and background task shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use weir_config::Config;
use weir_insight::text::printable;
use weir_ledger::Ledger;
use weir_sched::BackendId;
use weir_types::{Name, ServiceEvent, ServiceEventKind};

use crate::StartError;
use crate::backend::{Backends, Discovered};
use crate::batch::Batcher;
use crate::call::Calls;
use crate::clock::Clock;
use crate::dispatcher::Dispatcher;
use crate::export::alerts::Alerts;
use crate::export::metrics::Tallies;
use crate::export::traces::Traces;
use crate::fleet::Fleet;
use crate::front::intake::BodyBudget;
use crate::front::stored::StoredResponses;
use crate::net::descriptors::connections_that_fit;
use crate::running::control::{self, Control};
use crate::running::credentials::Credentials;
use crate::running::data_dir;
use crate::running::ledger_options::ledger_options;
use crate::sharing::Sharing;

pub struct Gateway {
    pub name: Name,
    /// As it applies now: the file, with the backends that DNS gave and operators' changes.
    pub(crate) config: ArcSwap<Config>,
    pub(crate) credentials: ArcSwap<Credentials>,
    pub control: Control,
    pub fleet: Fleet,
    pub clock: Clock,
    pub started_at: Timestamp,
    pub batcher: Batcher,
    pub bodies: BodyBudget,
    pub calls: Calls,
    pub dispatcher: Dispatcher,
    pub backends: Backends,
    pub sharing: Sharing,
    pub stored: StoredResponses,
    pub tallies: Tallies,
    pub alerts: Alerts,
    pub traces: Traces,
    pub ledger: Ledger,
    pub draining: AtomicBool,
    /// `limits.max_connections`, or as many as there are descriptors for.
    pub max_connections: AtomicU32,
}

impl Gateway {
    /// Reads keys and the data directory, so it blocks.
    pub fn new(file: Config, discovered: Discovered) -> Result<Self, StartError> {
        let secret = data_dir::hash_secret(&file.data_dir)?;
        let credentials = Credentials::read(&file, secret)?;
        let config = Arc::new(discovered.expand(&file));
        let backends = Backends::default();
        backends.update((0..).map(BackendId), &config, &credentials);
        let ledger = Ledger::open(ledger_options(&config)?);
        ledger.submit_event(control::config_event("the gateway started", &config));
        let clock = Clock::start();
        Ok(Self {
            name: config.name.clone().unwrap_or_else(host_name),
            clock,
            started_at: Timestamp::now(),
            control: Control::new(file, discovered, secret),
            fleet: Fleet::new(&config)?,
            batcher: Batcher::new(&config),
            bodies: BodyBudget::default(),
            calls: Calls::default(),
            dispatcher: Dispatcher::new(&config, clock, data_dir::read_learned(&config.data_dir)),
            backends,
            sharing: Sharing::new(config.clone(), &secret, &credentials.connector)?,
            stored: StoredResponses::default(),
            tallies: Tallies::new(&config),
            alerts: Alerts::new(&config, &ledger)?,
            traces: Traces::start(&config)?,
            ledger,
            max_connections: connections_that_fit(config.limits.max_connections, config.backends.len())
                .into(),
            draining: AtomicBool::new(false),
            credentials: ArcSwap::from_pointee(credentials),
            config: ArcSwap::new(config),
        })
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

    /// Why it should get no traffic, if so.
    pub fn unready(&self) -> Option<&'static str> {
        if self.is_draining() {
            return Some("shutting down");
        }
        let mut ready = self.backends.all().into_iter().filter(|backend| backend.takes_requests()).peekable();
        if ready.peek().is_none() {
            return Some("no backend is healthy with its models known");
        }
        ready.all(|backend| backend.settings().drain).then_some("every healthy backend is drained")
    }

    /// Logs the event and keeps it in the ledger.
    pub fn note(&self, event: ServiceEvent) {
        let about = event.backend.as_deref().unwrap_or("service");
        let text = printable(&event.text);
        match event.kind {
            ServiceEventKind::Ejected | ServiceEventKind::AlertFired | ServiceEventKind::Fleet => {
                tracing::warn!("{about}: {text}")
            }
            _ => tracing::info!("{about}: {text}"),
        }
        self.ledger.submit_event(event);
    }
}

pub fn host_name() -> Name {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    name.map_or(Name::new_static("tokenweir"), |name| name.trim().into())
}
