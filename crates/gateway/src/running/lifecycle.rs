//! Starting the gateway, and stopping it without losing a record.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use weir_config::{Config, KeyError, Port};
use weir_types::{Name, Reason};

use crate::backend::Discovered;
use crate::export::alerts;
use crate::front::routes;
use crate::gateway::Gateway;
use crate::net::listen::{self, Listener};
use crate::running::upkeep;
use crate::{Reloader, admin, backend, check_addresses, fleet};

/// After the drain, how long clients get to take their error events.
const LAST_WORDS: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("there is no backend; give --upstream URL, or [[backends]] in a --config file")]
    NoBackends,
    #[error("the backend {0} is this gateway's own address; give the engine's, or choose another --listen")]
    OwnUpstream(String),
    #[error("listen and admin are both {0}; give each a port of its own")]
    OneAddress(String),
    #[error("cannot use {key} {}: {cause}", path.display())]
    Tls { key: &'static str, path: PathBuf, cause: String },
    #[error("fleet.redis is not a URL like redis://HOST:6379")]
    BadRedisUrl,
    #[error("access.admin_token and access.read_token have a token in common")]
    SharedToken,
    #[error("cannot listen on {address}: {cause}; choose another address with {flag}")]
    Listen { address: String, flag: &'static str, cause: io::Error },
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    ClickHouse(#[from] weir_ledger::Error),
    #[error("{0}")]
    Receiver(String),
    #[error("the tenants {0} and {1} have the same key")]
    SharedKey(Name, Name),
    #[error("the system gives no random bytes: {0}")]
    NoRandomness(String),
    #[error("starting was cut short: {0}")]
    Interrupted(#[from] JoinError),
}

/// A running gateway. Dropping it cuts every connection; [`Handle::shutdown`] drains first.
pub struct Handle {
    /// The gateway port, as bound.
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    gateway: Arc<Gateway>,
    closing: watch::Sender<bool>,
    relay: JoinSet<()>,
    /// These outlast the drain.
    background: JoinSet<()>,
}

/// Returns once both ports take connections. Backends need not be up.
pub async fn start(config: Config) -> Result<Handle, StartError> {
    if config.backends.is_empty() {
        return Err(StartError::NoBackends);
    }
    check_addresses(&config)?;
    let (relay_socket, listen) = bind(&config.listen, "--listen").await?;
    let (admin_socket, admin) = bind(&config.admin, "--admin").await?;
    let access = &config.access;
    if !listen.ip().is_loopback() && !config.has_keys() && access.trusted_proxies.is_empty() {
        tracing::warn!("listening on {listen} without tenant keys: any caller can claim any class or tenant");
    }
    let is_exposed = !admin.ip().is_loopback();
    if is_exposed && access.admin_token.is_none() && access.read_token.is_none() && !access.admin_open {
        tracing::warn!("{}", admin::NO_TOKEN);
    }
    let discovered = Discovered::default().refreshed(&config).await;
    // The ledger's threads inherit the priority of this one, which is that of background work.
    let gateway = Arc::new(spawn_blocking(|| Gateway::new(config, discovered)).await??);

    let mut background = JoinSet::new();
    background.spawn(backend::watch_all(gateway.clone()));
    background.spawn(backend::discover(gateway.clone()));
    background.spawn(upkeep::run(gateway.clone()));
    background.spawn(fleet::run(gateway.clone()));
    background.spawn(alerts::run(gateway.clone(), admin));
    let service = TowerToHyperService::new(admin::router(gateway.clone(), is_exposed));
    let listener = Listener { socket: admin_socket, port: Port::Admin, gateway: gateway.clone() };
    background.spawn(async move {
        let (_never, closing) = watch::channel(false);
        listener.serve(move |_| service.clone(), closing).await;
    });

    let shared = gateway.clone();
    let service_for = move |peer| {
        let gateway = shared.clone();
        service_fn(move |request| routes::answer(gateway.clone(), peer, request))
    };
    let closing = watch::Sender::new(false);
    let mut relay = JoinSet::new();
    let listener = Listener { socket: relay_socket, port: Port::Gateway, gateway: gateway.clone() };
    relay.spawn(listener.serve(service_for, closing.subscribe()));
    Ok(Handle { listen, admin, gateway, closing, relay, background })
}

async fn bind(address: &str, flag: &'static str) -> Result<(TcpListener, SocketAddr), StartError> {
    let bound = listen::bind(address).await.and_then(|socket| Ok((socket.local_addr()?, socket)));
    let (local, socket) =
        bound.map_err(|cause| StartError::Listen { address: address.into(), flag, cause })?;
    Ok((socket, local))
}

impl Handle {
    pub fn reloader(&self) -> Reloader {
        Reloader(self.gateway.clone())
    }

    /// Fails readiness, goes on serving for `timeouts.unready`, lets open requests finish within
    /// `timeouts.drain`, ends the rest, and writes every record.
    pub async fn shutdown(self) {
        self.shutdown_unless(std::future::pending()).await;
    }

    /// As [`Self::shutdown`], but `hurry` cuts the drain short.
    pub async fn shutdown_unless(mut self, hurry: impl Future<Output = ()>) {
        let gateway = self.gateway;
        gateway.draining.store(true, Ordering::Relaxed);
        let timeouts = gateway.config().timeouts;
        let drain = async {
            sleep(timeouts.unready.unwrap_or_default()).await;
            self.closing.send_replace(true);
            timeout(timeouts.drain, self.relay.join_next()).await
        };
        tokio::select! {
            _ = drain => {}
            () = hurry => {}
        }
        self.closing.send_replace(true);
        gateway.dispatcher.close();
        let _ = timeout(LAST_WORDS, self.relay.join_next()).await;
        gateway.calls.all().iter().for_each(|call| call.cut_off(&gateway, Reason::ShuttingDown));
        self.relay.shutdown().await;
        let recorded = async {
            while gateway.calls.count() > 0 {
                sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = timeout(LAST_WORDS * 5, recorded).await;
        tokio::join!(alerts::close(&gateway), gateway.traces.close());
        self.background.shutdown().await;
        upkeep::save_learned(&gateway).await;
        let _ = spawn_blocking(move || gateway.ledger.close()).await;
    }
}
