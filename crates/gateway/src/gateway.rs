//! What every request and background task shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use weir_config::Config;
use weir_ledger::Ledger;
use weir_sched::BackendId;
use weir_types::{EngineEvent, EngineEventKind, Name};

use crate::StartError;
use crate::alerts::Alerts;
use crate::backend::Backend;
use crate::batch::Batcher;
use crate::call::Calls;
use crate::clock::Clock;
use crate::data_dir;
use crate::dispatcher::Dispatcher;
use crate::intake::{BodyBudget, Directory};
use crate::ledger_options::ledger_options;
use crate::metrics::Tallies;
use crate::sharing::Sharing;
use crate::stored::StoredResponses;
use crate::traces::Traces;

pub struct Gateway {
    pub name: Name,
    pub config: Arc<Config>,
    pub clock: Clock,
    pub started_at: Timestamp,
    pub directory: Directory,
    pub batcher: Batcher,
    pub bodies: BodyBudget,
    pub calls: Calls,
    pub dispatcher: Dispatcher,
    /// In the order of the config.
    pub backends: Vec<Backend>,
    pub sharing: Sharing,
    pub stored: StoredResponses,
    pub tallies: Tallies,
    pub alerts: Alerts,
    pub traces: Traces,
    pub ledger: Ledger,
    pub draining: AtomicBool,
}

impl Gateway {
    /// Reads keys and the data directory, so it blocks.
    pub fn new(config: Config) -> Result<Self, StartError> {
        let config = Arc::new(config);
        let backend = |(index, settings)| Backend::new(BackendId(index), settings, &config);
        let backends = config.backends.iter().enumerate().map(backend).collect::<Result<_, _>>()?;
        let secret = data_dir::hash_secret(&config.data_dir)?;
        let directory = Directory::new(config.clone(), secret)?;
        let ledger = Ledger::open(ledger_options(&config));
        ledger.submit_event(EngineEvent {
            at: Timestamp::now(),
            backend: None,
            kind: EngineEventKind::Config,
            text: "the gateway started".into(),
            settings: config.recorded(),
        });
        let clock = Clock::start();
        Ok(Self {
            name: config.name.clone().unwrap_or_else(host_name),
            clock,
            started_at: Timestamp::now(),
            directory,
            batcher: Batcher::new(&config),
            bodies: BodyBudget::new(&config),
            calls: Calls::default(),
            dispatcher: Dispatcher::new(&config, clock, data_dir::read_learned(&config.data_dir)),
            backends,
            sharing: Sharing::new(config.clone(), &secret)?,
            stored: StoredResponses::default(),
            tallies: Tallies::new(&config),
            alerts: Alerts::new(&config, &ledger)?,
            traces: Traces::start(&config)?,
            ledger,
            draining: AtomicBool::new(false),
            config,
        })
    }

    pub fn backend(&self, id: BackendId) -> Option<&Backend> {
        self.backends.get(id.0)
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    /// Why it should get no traffic, if so.
    pub fn unready(&self) -> Option<&'static str> {
        if self.is_draining() {
            return Some("shutting down");
        }
        (!self.backends.iter().any(Backend::is_ready))
            .then_some("no backend is healthy with its models known")
    }

    /// Logs the event and keeps it in the ledger.
    pub fn note(&self, event: EngineEvent) {
        let about = event.backend.as_deref().unwrap_or("service");
        match event.kind {
            EngineEventKind::Ejected | EngineEventKind::AlertFired => {
                tracing::warn!("{about}: {}", event.text.escape_debug())
            }
            _ => tracing::info!("{about}: {}", event.text.escape_debug()),
        }
        self.ledger.submit_event(event);
    }
}

pub fn host_name() -> Name {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    name.map_or(Name::new_static("tokenweir"), |name| name.trim().into())
}
