//! The keys, tokens and certificates that a config names. They are read together, so a bad one fails a reload whole.

mod keys;
mod secrets;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use weir_config::{Config, KeySource};
use weir_types::Name;

pub use self::keys::{Keys, Permission};
pub use self::secrets::Secrets;
use crate::error::StartError;
use crate::net::tls::{self, Connector};
use crate::net::upstream::{ConnectSettings, Origin};
use crate::store::Secret;

#[derive(Clone)]
pub struct Credentials {
    /// Those of the config.
    pub tenants: Keys<Name>,
    pub secret_of_keys: Option<Secret>,
    pub admins: Keys<Permission>,
    pub acceptor: Option<TlsAcceptor>,
    pub connector: Connector,
    /// By URL, which the backends that DNS gives have in common.
    backend_keys: BTreeMap<String, String>,
}

impl Credentials {
    /// It blocks.
    pub fn read(config: &Config) -> Result<Self, StartError> {
        let mut backend_keys = BTreeMap::new();
        for backend in &config.backends {
            backend_keys.extend(first_key(backend.api_key.as_ref())?.map(|key| (backend.url.clone(), key)));
        }
        let identity = config.tls.identity.as_ref();
        Ok(Self {
            tenants: Keys::of_tenants(config)?,
            secret_of_keys: keys::secret_of_keys(config),
            admins: Keys::of_admins(&config.access)?,
            acceptor: identity.map(|(cert, key)| tls::acceptor(cert, key)).transpose()?,
            connector: Connector::new(config.tls.ca.as_deref())?,
            backend_keys,
        })
    }

    pub fn origin(&self, backend: &weir_config::Backend, config: &Config) -> Arc<Origin> {
        let settings = ConnectSettings {
            address: backend.address,
            api_key: self.backend_keys.get(&backend.url).cloned(),
            connect_timeout: config.timeouts.connect,
            connector: self.connector.clone(),
        };
        Origin::new(&backend.url, settings)
    }
}

pub fn first_key(source: Option<&KeySource>) -> Result<Option<String>, StartError> {
    Ok(source.map(KeySource::read).transpose()?.and_then(|keys| keys.into_iter().next()))
}
