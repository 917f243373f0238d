//! The three things that change the config of a running gateway: a reload, DNS, and an operator.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use parking_lot::Mutex;
use weir_config::{Config, Overlay};
use weir_types::{ServiceEvent, ServiceEventKind};

use crate::backend::Discovered;
use crate::gateway::Gateway;
use crate::net::descriptors::connections_that_fit;
use crate::running::credentials::Credentials;
use crate::{StartError, check_addresses};

pub struct Control {
    /// Taken before the dispatcher's lock, and held until a change is in force.
    layers: Mutex<Layers>,
    reload_error: Mutex<Option<String>>,
    secret: [u8; 32],
}

struct Layers {
    file: Arc<Config>,
    discovered: Discovered,
    overlay: Overlay,
}

/// Gives a running gateway a new config.
#[derive(Clone)]
pub struct Reloader(pub(crate) Arc<Gateway>);

impl Control {
    pub fn new(file: Config, discovered: Discovered, secret: [u8; 32]) -> Self {
        let layers = Layers { file: Arc::new(file), discovered, overlay: Overlay::default() };
        Self { layers: Mutex::new(layers), reload_error: Mutex::default(), secret }
    }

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
}

impl Layers {
    fn base(&self) -> Config {
        self.discovered.expand(&self.file)
    }
}

impl Reloader {
    /// It reads keys and certificates, so it blocks. After any error the old config stays, and the log says why.
    pub fn reload(&self, loaded: Result<Config, impl ToString>) -> bool {
        let gateway = &self.0;
        let error = match loaded {
            Ok(file) => gateway.reload(file).err().map(|error| error.to_string()),
            Err(error) => Some(error.to_string()),
        };
        if let Some(error) = &error {
            tracing::error!("the config was not reloaded, and the old one stays: {error}");
        }
        let has_worked = error.is_none();
        *gateway.control.reload_error.lock() = error;
        has_worked
    }
}

impl Gateway {
    fn reload(&self, mut file: Config) -> Result<(), StartError> {
        if file.backends.is_empty() {
            return Err(StartError::NoBackends);
        }
        let waiting = file.keep_startup_keys(&self.config());
        check_addresses(&file)?;
        let credentials = Arc::new(Credentials::read(&file, self.control.secret)?);
        let mut layers = self.control.layers.lock();
        self.credentials.store(credentials.clone());
        let config = self.rebase(&mut layers, |layers| layers.file = Arc::new(file));
        self.backends.reconnect(&config, &credentials);
        let connections = connections_that_fit(config.limits.max_connections, config.backends.len());
        self.max_connections.store(connections, Relaxed);
        self.tallies.keep_labels(&config);
        self.note(config_event("the config was reloaded", &config));
        if !waiting.is_empty() {
            tracing::warn!("these changes need a restart: {}", waiting.join(", "));
        }
        Ok(())
    }

    pub fn set_discovered(&self, discovered: Discovered) {
        let mut layers = self.control.layers.lock();
        let before = self.config();
        let after = self.rebase(&mut layers, |layers| layers.discovered = discovered);
        if after.backends != before.backends {
            let text = format!(
                "DNS changed the backends, from {} to {}",
                before.backends.len(),
                after.backends.len()
            );
            self.note(config_event(&text, &after));
        }
    }

    /// `change` sees the config as it would be without any operator's changes. After an error nothing has changed.
    pub fn change_overlay<E>(
        &self,
        change: impl FnOnce(&mut Overlay, &Config) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut layers = self.control.layers.lock();
        let (base, mut overlay) = (layers.base(), layers.overlay.clone());
        change(&mut overlay, &base)?;
        layers.overlay = overlay;
        self.put_in_force(base, &layers.overlay);
        Ok(())
    }

    fn rebase(&self, layers: &mut Layers, change: impl FnOnce(&mut Layers)) -> Arc<Config> {
        let old = layers.base();
        change(layers);
        let new = layers.base();
        layers.overlay.rebase(&old, &new);
        self.put_in_force(new, &layers.overlay)
    }

    fn put_in_force(&self, mut config: Config, overlay: &Overlay) -> Arc<Config> {
        overlay.apply(&mut config);
        let (config, credentials) = (Arc::new(config), self.credentials());
        // Under the scheduler's lock, so that no flight is sent to a backend that it cannot find.
        self.dispatcher.tell(|scheduler, now| {
            let ids = scheduler.reconfigure(now, &config);
            self.backends.update(ids.into_iter(), &config, &credentials);
            self.config.store(config.clone());
        });
        config
    }
}

pub fn config_event(text: &str, config: &Config) -> ServiceEvent {
    let (kind, settings) = (ServiceEventKind::Config, config.recorded());
    ServiceEvent { at: Timestamp::now(), backend: None, kind, text: text.into(), settings }
}
