//! Starting the gateway, and stopping it without losing a record.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use weir_config::{Config, KeyError};
use weir_types::{Name, Reason};

use crate::gateway::Gateway;
use crate::listen::{self, Listener};
use crate::{admin, alerts, backend, descriptors, routes, upkeep};

/// After the drain, how long clients get to take their error events.
const LAST_WORDS: Duration = Duration::from_secs(1);
const MAX_ADMIN_CONNECTIONS: u32 = 1024;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("there is no backend; give --upstream URL, or [[backends]] in a --config file")]
    NoBackends,
    #[error("{0:?} is not a URL")]
    BadUrl(String),
    #[error("cannot listen on {address}: {cause}; choose another address with {flag}")]
    Listen { address: String, flag: &'static str, cause: io::Error },
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("{0}")]
    Receiver(String),
    #[error("the tenants {0} and {1} have the same key")]
    SharedKey(Name, Name),
    #[error("the system gives no random bytes: {0}")]
    NoRandomness(String),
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
    let (relay_socket, listen) = bind(&config.listen, "--listen").await?;
    let (admin_socket, admin) = bind(&config.admin, "--admin").await?;
    if !listen.ip().is_loopback() && !config.has_keys() {
        tracing::warn!("listening on {listen} without tenant keys: any caller can claim any class or tenant");
    }
    if !admin.ip().is_loopback() {
        tracing::warn!(
            "the admin port {admin} asks for no credential: whoever reaches it can read the ledger"
        );
    }
    // Twice, so that the call is ended first and its record says why.
    let write_timeout = config.timeouts.deliver * 2;
    let max_connections =
        descriptors::connections_that_fit(config.limits.max_connections, config.backends.len());
    let gateway = Arc::new(Gateway::new(config)?);

    let mut background = JoinSet::new();
    for backend in &gateway.backends {
        background.spawn(backend::watch(gateway.clone(), backend.id));
    }
    background.spawn(upkeep::run(gateway.clone()));
    background.spawn(alerts::run(gateway.clone(), admin));
    let service = TowerToHyperService::new(admin::router(gateway.clone()));
    let listener = Listener { socket: admin_socket, max_connections: MAX_ADMIN_CONNECTIONS, write_timeout };
    background.spawn(async move {
        let (_never, closing) = watch::channel(false);
        listener.serve(service, closing).await;
    });

    let shared = gateway.clone();
    let service = service_fn(move |request| {
        let answer = routes::answer(shared.clone(), request);
        async move { Ok::<_, Infallible>(answer.await) }
    });
    let closing = watch::Sender::new(false);
    let mut relay = JoinSet::new();
    let listener = Listener { socket: relay_socket, max_connections, write_timeout };
    relay.spawn(listener.serve(service, closing.subscribe()));
    Ok(Handle { listen, admin, gateway, closing, relay, background })
}

async fn bind(address: &str, flag: &'static str) -> Result<(TcpListener, SocketAddr), StartError> {
    let bound = listen::bind(address).await.and_then(|socket| Ok((socket.local_addr()?, socket)));
    let (local, socket) =
        bound.map_err(|cause| StartError::Listen { address: address.into(), flag, cause })?;
    Ok((socket, local))
}

impl Handle {
    /// Fails readiness, lets requests finish within `timeouts.drain`, ends the rest, and writes every record.
    pub async fn shutdown(self) {
        self.shutdown_unless(std::future::pending()).await;
    }

    /// As [`Self::shutdown`], but `hurry` cuts the drain short.
    pub async fn shutdown_unless(mut self, hurry: impl Future<Output = ()>) {
        let gateway = self.gateway;
        gateway.draining.store(true, Ordering::Relaxed);
        self.closing.send_replace(true);
        tokio::select! {
            _ = timeout(gateway.config.timeouts.drain, self.relay.join_next()) => {}
            () = hurry => {}
        }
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
