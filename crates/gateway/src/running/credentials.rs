//! The keys, tokens and certificates that a config names. They are read together, so a bad one fails a reload whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use weir_config::{Config, KeySource};

use crate::StartError;
use crate::admin::Tokens;
use crate::front::intake::Directory;
use crate::net::tls::{self, Connector};
use crate::net::upstream::{Origin, Reach};

pub struct Credentials {
    pub directory: Directory,
    pub admin_tokens: Tokens,
    pub acceptor: Option<TlsAcceptor>,
    pub connector: Connector,
    /// By URL, which the backends that DNS gives have in common.
    backend_keys: BTreeMap<String, String>,
}

impl Credentials {
    /// It blocks.
    pub fn read(config: &Config, secret: [u8; 32]) -> Result<Self, StartError> {
        let mut backend_keys = BTreeMap::new();
        for backend in &config.backends {
            backend_keys.extend(first_key(backend.api_key.as_ref())?.map(|key| (backend.url.clone(), key)));
        }
        let identity = config.tls.identity.as_ref();
        Ok(Self {
            directory: Directory::new(config, secret)?,
            admin_tokens: Tokens::read(&config.access, secret)?,
            acceptor: identity.map(|(cert, key)| tls::acceptor(cert, key)).transpose()?,
            connector: Connector::new(config.tls.ca.as_deref())?,
            backend_keys,
        })
    }

    pub fn origin(&self, backend: &weir_config::Backend, config: &Config) -> Arc<Origin> {
        let reach = Reach {
            address: backend.address,
            api_key: self.backend_keys.get(&backend.url).cloned(),
            connect_timeout: config.timeouts.connect,
            connector: self.connector.clone(),
        };
        Origin::new(&backend.url, reach)
    }
}

pub fn first_key(source: Option<&KeySource>) -> Result<Option<String>, StartError> {
    Ok(source.map(KeySource::read).transpose()?.and_then(|keys| keys.into_iter().next()))
}

/// What would stop `serve` on this machine, among the config's keys, tokens and certificates.
pub fn check_credentials(config: &Config) -> Result<(), StartError> {
    crate::fleet::Fleet::new(config)?;
    config.clickhouse.as_ref().map(crate::clickhouse).transpose()?;
    Credentials::read(config, [0; 32]).map(drop)
}
