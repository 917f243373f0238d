//! Backends that stand for every address of a host name, as a Kubernetes headless service gives them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::Uri;
use tokio::net::lookup_host;
use tokio::time::timeout;
use weir_config::{Backend, Config};

use crate::net::upstream::host_and_port;

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_ADDRESSES: usize = 4096;

/// By the backend's URL.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Discovered(BTreeMap<String, Resolution>);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Resolution {
    addresses: BTreeSet<SocketAddr>,
    is_failing: bool,
}

impl Discovered {
    /// A name that does not resolve keeps its addresses: an outage of DNS is not one of the engines, and
    /// health checks find those that have really gone.
    pub async fn refreshed(mut self, file: &Config) -> Self {
        let mut all = BTreeMap::new();
        for Backend { url, name, .. } in file.backends.iter().filter(|backend| backend.discover) {
            let before = self.0.remove(url).unwrap_or_default();
            let found = match look_up(url).await {
                Ok(addresses) => Resolution { addresses, is_failing: false },
                Err(_) if before.is_failing => before,
                Err(error) => {
                    tracing::warn!("{name}: {error}; keeping its {} addresses", before.addresses.len());
                    Resolution { is_failing: true, ..before }
                }
            };
            all.insert(url.clone(), found);
        }
        Self(all)
    }

    /// The config with one backend for each address, named after it.
    pub fn expand(&self, file: &Config) -> Config {
        let (services, mut backends): (Vec<_>, Vec<_>) =
            file.backends.iter().cloned().partition(|it| it.discover);
        let mut names: BTreeSet<_> = backends.iter().map(|backend| backend.name.clone()).collect();
        for service in services {
            for address in self.0.get(&service.url).into_iter().flat_map(|found| &found.addresses) {
                let name = address.to_string().into();
                let backend =
                    Backend { name, address: Some(address.ip()), discover: false, ..service.clone() };
                // An engine that two names lead to is still one engine.
                if names.insert(backend.name.clone()) {
                    backends.push(backend);
                }
            }
        }
        Config { backends, ..file.clone() }
    }
}

async fn look_up(url: &str) -> std::io::Result<BTreeSet<SocketAddr>> {
    let uri: Uri = url.parse().unwrap_or_default();
    let found: Vec<_> = timeout(PATIENCE, lookup_host(host_and_port(&uri))).await??.collect();
    // An engine with an address of each kind must not count twice.
    let has_v4 = found.iter().any(SocketAddr::is_ipv4);
    let is_wanted = |address: &SocketAddr| matches!(address.ip(), IpAddr::V4(_)) == has_v4;
    Ok(found.into_iter().filter(is_wanted).take(MAX_ADDRESSES).collect())
}
