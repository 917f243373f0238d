//! Builds the parts and gives each the others that it needs. Only the admin API and the chores see the whole.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use tokio::sync::mpsc;
use weir_config::Config;
use weir_ledger::{Ledger, State};
use weir_sched::BackendId;
use weir_types::Name;

use crate::accounts::Accounts;
use crate::backend::{Backends, Discovered, Watcher};
use crate::call::Calls;
use crate::clock::Clock;
use crate::control::{self, Control, Layers, ProcessCommand};
use crate::credentials::{Credentials, Secrets};
use crate::current::Current;
use crate::data_dir;
use crate::dispatcher::Dispatcher;
use crate::error::StartError;
use crate::events::Events;
use crate::export::alerts::Alerts;
use crate::export::metrics::Tallies;
use crate::export::traces::Traces;
use crate::fleet::Fleet;
use crate::ledger_options::{gateway_name, ledger_options};
use crate::request::{
    Catalog, Cors, Limiter, Lookups, OwnView, Pipeline, Queue, Recorder, Sharing, StoredResponses,
};
use crate::store::Store;

pub struct Gateway {
    pub name: Name,
    /// The gateway port, as bound.
    pub listen: SocketAddr,
    pub clock: Clock,
    pub started_at: Timestamp,
    pub current: Arc<Current>,
    pub control: Arc<Control>,
    /// Unset unless the program that runs it takes them.
    pub commands: OnceLock<mpsc::Sender<ProcessCommand>>,
    pub store: Arc<Store>,
    pub accounts: Arc<Accounts>,
    pub fleet: Arc<Fleet>,
    pub dispatcher: Arc<Dispatcher>,
    pub backends: Arc<Backends>,
    pub calls: Arc<Calls>,
    pub pipeline: Arc<Pipeline>,
    pub tallies: Arc<Tallies>,
    pub alerts: Arc<Alerts>,
    pub traces: Arc<Traces>,
    pub ledger: Arc<Ledger>,
    pub events: Events,
}

impl Gateway {
    /// Reads keys and the data directory, so it blocks.
    pub fn new(file: Config, discovered: Discovered, listen: SocketAddr) -> Result<Self, StartError> {
        let credentials = Credentials::read(&file)?;
        // It holds the lock on the directory, so it comes before anything else is written there.
        let ledger = Arc::new(Ledger::open(ledger_options(&file)?));
        if ledger.health().state == State::Locked {
            return Err(StartError::DataDirInUse(file.data_dir));
        }
        let (store, saved) = Store::open(&file.data_dir)?;
        let store = Arc::new(store);
        let accounts = Arc::new(Accounts::new(store.clone(), &saved, &file));
        let secrets = Arc::new(Secrets::new(&file, &store)?);
        let layers = Layers::restore(file, discovered, &store, !accounts.keys.read().is_empty());
        let (config, clock) = (layers.config(), Clock::start());
        let name = gateway_name(&config);

        let backends = Arc::new(Backends::default());
        backends.update((0..).map(BackendId), &config, &credentials);
        let dispatcher = Arc::new(Dispatcher::new(&config, clock, data_dir::read_learned(&config.data_dir)));
        store.read(|state| dispatcher.restore_tokens_owed(&state.tokens_owed, state.owed_at));
        ledger.submit_event(control::config_event("the gateway started", &config));
        let (events, calls) = (Events(ledger.clone()), Arc::<Calls>::default());
        let tallies = Arc::new(Tallies::new(&config));
        let (alerts, traces) = (Arc::new(Alerts::new(&config, &ledger)?), Arc::new(Traces::start(&config)?));
        let current = Arc::new(Current::new(config.clone(), credentials));

        let catalog = Arc::new(Catalog::new(backends.clone(), dispatcher.clone()));
        let stored = StoredResponses::new(
            current.clone(),
            secrets.clone(),
            store.clone(),
            backends.clone(),
            ledger.clone(),
        );
        let (stored, patience) = (Arc::new(stored), Arc::default());
        let own_view = OwnView {
            accounts: accounts.clone(),
            catalog: catalog.clone(),
            calls: calls.clone(),
            ledger: ledger.clone(),
        };
        let limiter = Limiter {
            dispatcher: dispatcher.clone(),
            accounts: accounts.clone(),
            catalog,
            stored,
            patience: Arc::clone(&patience),
        };
        let limiter = Arc::new(limiter);
        let sharing = Sharing::new(current.clone(), dispatcher.clone())?;
        let window_sizes = sharing.window_sizes();
        let pipeline = Pipeline {
            current: current.clone(),
            secrets: secrets.clone(),
            accounts: accounts.clone(),
            own_view: Arc::new(own_view),
            cors: Cors::new(backends.clone()),
            bodies: Arc::default(),
            checkpoints: Default::default(),
            limiter: limiter.clone(),
            sharing,
            queue: Arc::new(Queue { dispatcher: dispatcher.clone(), backends: backends.clone() }),
            lookups: Lookups { backends: backends.clone(), limiter, tallies: tallies.clone() },
            recorder: Arc::new(Recorder {
                gateway: name.clone(),
                clock,
                current: current.clone(),
                calls: calls.clone(),
                patience,
                window_sizes,
                accounts: accounts.clone(),
                successor: Default::default(),
                tallies: tallies.clone(),
                alerts: alerts.clone(),
                traces: traces.clone(),
                ledger: ledger.clone(),
            }),
        };
        let control = Control {
            changing: Default::default(),
            layers: layers.into(),
            reload_error: Default::default(),
            current: current.clone(),
            dispatcher: dispatcher.clone(),
            backends: backends.clone(),
            tallies: tallies.clone(),
            events: events.clone(),
            store: store.clone(),
        };
        let watcher =
            Watcher { backends: backends.clone(), dispatcher: dispatcher.clone(), events: events.clone() };
        Ok(Self {
            fleet: Arc::new(Fleet::new(&config, watcher, secrets, store.clone(), accounts.clone())?),
            started_at: Timestamp::now(),
            control: Arc::new(control),
            pipeline: Arc::new(pipeline),
            commands: OnceLock::new(),
            accounts,
            listen,
            name,
            clock,
            current,
            store,
            dispatcher,
            backends,
            calls,
            tallies,
            alerts,
            traces,
            ledger,
            events,
        })
    }

    pub fn config(&self) -> Arc<Config> {
        self.current.config()
    }

    /// Why it should get no traffic, if so.
    pub fn unready(&self) -> Option<&'static str> {
        if self.current.is_draining() {
            return Some("shutting down");
        }
        let mut ready = self.backends.all().into_iter().filter(|backend| backend.takes_requests()).peekable();
        if ready.peek().is_none() {
            return Some("no backend is healthy with its models known");
        }
        ready.all(|backend| backend.settings().drain).then_some("every healthy backend is drained")
    }
}
