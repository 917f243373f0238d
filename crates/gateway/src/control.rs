//! What changes the config of a running gateway: a reload, DNS, an operator, and a server's ranks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use weir_config::{Config, Difference, Overlay};
use weir_types::{ServiceEvent, ServiceEventKind};

use crate::backend::{Backends, Discovered};
use crate::credentials::Credentials;
use crate::current::Current;
use crate::dispatcher::Dispatcher;
use crate::error::StartError;
use crate::events::Events;
use crate::export::metrics::Tallies;
use crate::net::addresses::check_addresses;
use crate::net::descriptors::connections_that_fit;
use crate::store::Store;

pub struct Control {
    /// Held until a change is in force and stored.
    pub changing: Mutex<()>,
    /// A change works on a copy, so that no reader waits for the disk.
    pub layers: Mutex<Layers>,
    pub reload_error: Mutex<Option<String>>,
    pub current: Arc<Current>,
    pub dispatcher: Arc<Dispatcher>,
    pub backends: Arc<Backends>,
    pub tallies: Arc<Tallies>,
    pub events: Events,
    pub store: Arc<Store>,
}

#[derive(Clone)]
pub struct Layers {
    file: Arc<Config>,
    discovered: Discovered,
    overlay: Overlay,
    has_named_keys: bool,
}

/// What the admin API asks of the program that runs the gateway, with where the result goes.
pub enum ProcessCommand {
    Reload(oneshot::Sender<Result<Reloaded, String>>),
    Upgrade(oneshot::Sender<Result<Upgraded, String>>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reloaded {
    pub changed: Vec<Difference>,
    /// The keys that differ in the file, and are read only at the start.
    pub needs_restart: Vec<String>,
    /// What is valid, and likely a mistake.
    pub warnings: Vec<String>,
}

/// The new process.
#[derive(Debug, Serialize, Deserialize)]
pub struct Upgraded {
    pub pid: u32,
    pub version: String,
}

/// Gives a running gateway a new config.
#[derive(Clone)]
pub struct Reloader(pub(crate) Arc<Control>);

impl Layers {
    /// With the changes that operators had made before the start.
    pub fn restore(file: Config, discovered: Discovered, store: &Store, has_named_keys: bool) -> Self {
        let overlay = store.read(|state| Overlay::restored(&state.changes, &discovered.expand(&file)));
        if overlay.count() > 0 {
            let count = overlay.count();
            tracing::warn!(
                "operators' changes from before the start hold: {count}; see `tokenweir control list`"
            );
        }
        let layers = Self { file: Arc::new(file), discovered, overlay, has_named_keys };
        layers.save(store);
        layers
    }

    pub fn config(&self) -> Arc<Config> {
        let mut config = self.base();
        self.overlay.apply(&mut config);
        config.requires_keys |= self.has_named_keys;
        Arc::new(config)
    }

    fn base(&self) -> Config {
        self.discovered.expand(&self.file)
    }

    fn save(&self, store: &Store) {
        store.update(|state| {
            state.changes = self.overlay.saved(&self.base());
            state.signing_since = (self.file.verifies_tenants() || self.has_named_keys)
                .then(|| state.signing_since.unwrap_or_else(Timestamp::now));
        });
    }
}

impl Reloader {
    /// It reads keys and certificates, so it blocks. After any error the old config stays, and the log says why.
    pub fn reload(&self, loaded: Result<Config, impl ToString>) -> Result<Reloaded, String> {
        let control = &self.0;
        let loaded = loaded.map_err(|error| error.to_string());
        let result = loaded.clone().and_then(|file| control.reload(file).map_err(|error| error.to_string()));
        if let Err(error) = &result {
            tracing::error!("the config was not reloaded, and the old one stays: {error}");
            control.drop_revoked_keys(&loaded.map_or_else(|_| control.current.config(), Arc::new));
        }
        *control.reload_error.lock() = result.as_ref().err().cloned();
        result
    }
}

/// Its changes block.
impl Control {
    pub fn to_discover(&self) -> (Arc<Config>, Discovered) {
        let layers = self.layers.lock();
        (layers.file.clone(), layers.discovered.clone())
    }

    pub fn overlay(&self) -> Overlay {
        self.layers.lock().overlay.clone()
    }

    pub fn reload_error(&self) -> Option<String> {
        self.reload_error.lock().clone()
    }

    fn reload(&self, mut file: Config) -> Result<Reloaded, StartError> {
        if file.backends.is_empty() {
            return Err(StartError::NoBackends);
        }
        let (_turn, mut layers) = (self.changing.lock(), self.layers.lock().clone());
        let waiting = file.keep_startup_keys(&layers.file);
        check_addresses(&file)?;
        let credentials = Arc::new(Credentials::read(&file)?);
        let mut changed = file.differences_from(&layers.file);
        let old = self.current.credentials.swap(credentials.clone());
        changed.extend((old.tenants != credentials.tenants).then(|| Difference::in_key("tenants' keys")));
        changed.extend((old.admins != credentials.admins).then(|| Difference::in_key("admin tokens")));
        let config = self.rebase(&mut layers, |layers| layers.file = Arc::new(file));
        self.backends.reconnect(&config, &credentials);
        let connections = connections_that_fit(config.limits.max_connections, config.backends.len());
        self.current.max_connections.store(connections, Relaxed);
        self.tallies.keep_labels(&config);
        self.events.note(config_event("the config was reloaded", &config));
        if !waiting.is_empty() {
            tracing::warn!("these changes need a restart: {}", waiting.join(", "));
        }
        let warnings = self.unserved_models(&config);
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(Reloaded { changed, needs_restart: waiting.into_iter().map(Into::into).collect(), warnings })
    }

    fn unserved_models(&self, config: &Config) -> Vec<String> {
        let aliased = config.aliases.iter().map(|(_, model)| ("aliases", model));
        let priced = config.prices.keys().map(|model| ("prices", model));
        let unserved: BTreeSet<_> =
            aliased.chain(priced).filter(|(_, model)| self.backends.lack(model)).collect();
        unserved
            .iter()
            .map(|(table, model)| format!("[{table}] names the model {model:?}, which no backend serves"))
            .collect()
    }

    /// From the first named key on, every caller needs a key.
    pub fn require_keys(&self) {
        let (_turn, mut layers) = (self.changing.lock(), self.layers.lock().clone());
        if !std::mem::replace(&mut layers.has_named_keys, true) {
            self.put_in_force(&layers);
        }
    }

    /// A key that has been taken out must stop working, whatever else is wrong with the config.
    fn drop_revoked_keys(&self, config: &Config) {
        let _turn = self.changing.lock();
        let mut credentials = Credentials::clone(&self.current.credentials());
        let dropped = credentials.tenants.drop_revoked(config);
        if dropped > 0 {
            tracing::warn!("tenants' keys that are gone or cannot be read no longer work: {dropped}");
            self.current.credentials.store(Arc::new(credentials));
        }
    }

    pub fn set_discovered(&self, discovered: Discovered) {
        let (_turn, mut layers) = (self.changing.lock(), self.layers.lock().clone());
        let before = self.current.config();
        let after = self.rebase(&mut layers, |layers| layers.discovered = discovered);
        if after.backends != before.backends {
            let text = format!(
                "DNS changed the backends, from {} to {}",
                before.backends.len(),
                after.backends.len()
            );
            self.events.note(config_event(&text, &after));
        }
    }

    pub fn follow_ranks(&self) {
        let (_turn, layers) = (self.changing.lock(), self.layers.lock().clone());
        let (before, after) = (self.current.config(), self.put_in_force(&layers));
        if after.backends != before.backends {
            let (from, to) = (before.backends.len(), after.backends.len());
            let text = format!("data-parallel ranks changed the backends, from {from} to {to}");
            self.events.note(config_event(&text, &after));
        }
    }

    /// `change` sees the config as it would be without any operator's changes. After an error nothing has changed.
    pub fn change_overlay<E>(
        &self,
        change: impl FnOnce(&mut Overlay, &Config) -> Result<(), E>,
    ) -> Result<(), E> {
        let (_turn, mut layers) = (self.changing.lock(), self.layers.lock().clone());
        let mut overlay = layers.overlay.clone();
        change(&mut overlay, &layers.base())?;
        layers.overlay = overlay;
        self.put_in_force(&layers);
        Ok(())
    }

    fn rebase(&self, layers: &mut Layers, change: impl FnOnce(&mut Layers)) -> Arc<Config> {
        let old = layers.base();
        change(layers);
        let new = layers.base();
        layers.overlay.rebase(&old, &new);
        self.put_in_force(layers)
    }

    fn put_in_force(&self, layers: &Layers) -> Arc<Config> {
        // Ranks come last, so that what an operator has done to a server holds for each.
        let config = Arc::new(self.backends.ranks.expand(&layers.config()));
        let credentials = self.current.credentials();
        // Under the scheduler's lock, so that no request is sent to a backend that it cannot find.
        self.dispatcher.reconfigure(&config, |ids| {
            self.backends.update(ids.into_iter(), &config, &credentials);
            self.current.config.store(config.clone());
        });
        *self.layers.lock() = layers.clone();
        layers.save(&self.store);
        config
    }
}

pub fn config_event(text: &str, config: &Config) -> ServiceEvent {
    let (kind, settings) = (ServiceEventKind::Config, config.recorded());
    ServiceEvent { at: Timestamp::now(), backend: None, kind, text: text.into(), settings }
}
