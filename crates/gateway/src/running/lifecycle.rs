//! Starting the gateway, and stopping it without losing a record.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout};
use weir_config::{Config, Port};
use weir_types::Reason;

use super::handover::{Message, Predecessor};
use super::{alerting, upkeep};
use crate::admin;
use crate::backend::{Discovered, Watcher, watch_all};
use crate::control::{ProcessCommand, Reloader};
use crate::credentials::{Credentials, first_key};
use crate::current::Current;
use crate::error::StartError;
use crate::fleet;
use crate::gateway::Gateway;
use crate::ledger_options::clickhouse;
use crate::net::addresses::check_addresses;
use crate::net::listen::{self, ListenSettings, Listener, Phase};

const MAX_ADMIN_CONNECTIONS: u32 = 1024;
/// After the drain, how long clients get to take their error events.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// A new process takes no connections for up to this long, until it knows its engines.
const WARM_UP: Duration = Duration::from_secs(5);

/// A running gateway. Dropping it cuts every connection; [`Handle::shutdown`] drains first.
pub struct Handle {
    /// The gateway port, as bound.
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub(super) gateway: Arc<Gateway>,
    /// Of the two ports, while they are ours.
    pub(super) sockets: Option<[Arc<TcpListener>; 2]>,
    pub(super) phase: watch::Sender<Phase>,
    pub(super) admin_phase: watch::Sender<Phase>,
    /// The gateway port, and the link to any process that this one has replaced.
    pub(super) relay: JoinSet<()>,
    /// The link to the process that has replaced this one.
    pub(super) successor: JoinSet<()>,
    pub(super) alerting: AbortHandle,
    /// These outlast the drain.
    background: JoinSet<()>,
}

/// Returns once both ports take connections. Backends need not be up.
pub async fn start(config: Config) -> Result<Handle, StartError> {
    let sockets = bind_ports(&config, Vec::new()).await?;
    let mut handle = prepare(config, sockets).await?;
    handle.serve();
    Ok(handle)
}

/// As [`start`], in the place of a gateway that runs. That one goes on if this fails.
pub async fn take_over(config: Config, mut old: Predecessor) -> Result<Handle, StartError> {
    let prepared = async {
        check_credentials(&config)?;
        let sockets = bind_ports(&config, std::mem::take(&mut old.sockets)).await?;
        let _ = old.link.send(&Message::Prepared).await;
        let Some(Message::Released) = old.link.receive().await else { return Err(StartError::NoPredecessor) };
        prepare(config, sockets).await
    };
    let mut handle = match prepared.await {
        Ok(handle) => handle,
        Err(error) => {
            old.give_up(error.to_string()).await;
            return Err(error);
        }
    };
    let (gateway, started) = (handle.gateway.clone(), Instant::now());
    while started.elapsed() < WARM_UP && gateway.backends.all().iter().any(|it| it.view().health.is_none()) {
        sleep(Duration::from_millis(10)).await;
    }
    let outbox = gateway.accounts.subscribe();
    handle.serve();
    let _ = old.link.send(&Message::Serving(env!("CARGO_PKG_VERSION").into())).await;
    handle.relay.spawn(async move {
        let (_never, no_records) = mpsc::channel(1);
        old.link.run(gateway, outbox, no_records).await;
    });
    Ok(handle)
}

async fn bind_ports(
    config: &Config,
    inherited: Vec<OwnedFd>,
) -> Result<[(TcpListener, SocketAddr); 2], StartError> {
    if config.backends.is_empty() {
        return Err(StartError::NoBackends);
    }
    check_addresses(config)?;
    let mut inherited = inherited.into_iter();
    Ok([
        bind(&config.listen, "--listen", inherited.next()).await?,
        bind(&config.admin, "--admin", inherited.next()).await?,
    ])
}

/// Everything but taking connections.
async fn prepare(config: Config, sockets: [(TcpListener, SocketAddr); 2]) -> Result<Handle, StartError> {
    let [listen, admin] = sockets.each_ref().map(|(_, address)| *address);
    let discovered = Discovered::default().refreshed(&config).await;
    // The ledger's threads inherit the priority of this one, which is that of background work.
    let gateway = Arc::new(spawn_blocking(move || Gateway::new(config, discovered, listen)).await??);
    let mut background = JoinSet::new();
    let (backends, dispatcher) = (gateway.backends.clone(), gateway.dispatcher.clone());
    background.spawn(watch_all(Watcher { backends, dispatcher, events: gateway.events.clone() }));
    background.spawn(gateway.fleet.clone().share_accounts());
    let mut connection = None;
    tokio::join!(gateway.fleet.agree_on_secret(&mut connection), gateway.fleet.wait_for_accounts());
    if !gateway.accounts.keys.read().is_empty() {
        let control = gateway.control.clone();
        spawn_blocking(move || control.require_keys()).await?;
    }
    background.spawn(upkeep::run(gateway.clone()));
    background.spawn(gateway.fleet.clone().run());
    let alerting = background.spawn(alerting::run(gateway.clone(), admin));

    let config = gateway.config();
    let access = &config.access;
    if !listen.ip().is_loopback() && !config.verifies_tenants() {
        tracing::warn!("listening on {listen} without tenant keys: any caller can claim any class or tenant");
    }
    if !admin.ip().is_loopback()
        && access.admin_token.is_none()
        && access.read_token.is_none()
        && !access.admin_open
    {
        tracing::warn!("{}", admin::NO_TOKEN);
    }
    let [phase, admin_phase] = [Phase::Open; 2].map(watch::Sender::new);
    let (sockets, relay, successor) =
        (Some(sockets.map(|(socket, _)| socket.into())), JoinSet::new(), JoinSet::new());
    Ok(Handle { listen, admin, gateway, sockets, phase, admin_phase, relay, successor, alerting, background })
}

/// What would stop `serve` on this machine, among the config's keys, tokens and certificates.
pub fn check_credentials(config: &Config) -> Result<(), StartError> {
    fleet::redis_client(config)?;
    first_key(config.fleet.secret.as_ref())?;
    config.clickhouse.as_ref().map(clickhouse).transpose()?;
    Credentials::read(config).map(drop)
}

fn settings(current: Arc<Current>, port: Port) -> impl Fn() -> ListenSettings {
    move || {
        let config = current.config();
        ListenSettings {
            tls: current.credentials().acceptor.clone().filter(|_| config.tls.ports.contains(&port)),
            max_connections: match port {
                Port::Admin => MAX_ADMIN_CONNECTIONS,
                Port::Gateway => current.max_connections.load(Relaxed),
            },
            // Twice, so that the call is ended first and its record says why.
            write_timeout: config.timeouts.deliver * 2,
        }
    }
}

async fn bind(
    address: &str,
    flag: &'static str,
    inherited: Option<OwnedFd>,
) -> Result<(TcpListener, SocketAddr), StartError> {
    let bound = listen::bind(address, inherited).await.and_then(|socket| Ok((socket.local_addr()?, socket)));
    let (local, socket) =
        bound.map_err(|cause| StartError::Listen { address: address.into(), flag, cause })?;
    Ok((socket, local))
}

impl Handle {
    fn serve(&mut self) {
        self.serve_admin();
        let Some([socket, _]) = self.sockets.clone() else { return };
        let pipeline = self.gateway.pipeline.clone();
        let service_for = move |peer| {
            let pipeline = pipeline.clone();
            service_fn(move |request| pipeline.clone().answer(peer, request))
        };
        let listener = Listener { socket, settings: settings(self.gateway.current.clone(), Port::Gateway) };
        self.relay.spawn(listener.serve(service_for, self.phase.subscribe()));
    }

    pub(super) fn serve_admin(&mut self) {
        let Some([_, socket]) = self.sockets.clone() else { return };
        let service =
            TowerToHyperService::new(admin::router(self.gateway.clone(), !self.admin.ip().is_loopback()));
        let listener = Listener { socket, settings: settings(self.gateway.current.clone(), Port::Admin) };
        self.admin_phase = watch::Sender::new(Phase::Open);
        self.background.spawn(listener.serve(move |_| service.clone(), self.admin_phase.subscribe()));
    }

    /// The first caller gets what the admin API asks of the program.
    pub fn commands(&self) -> mpsc::Receiver<ProcessCommand> {
        let (sender, commands) = mpsc::channel(1);
        let _ = self.gateway.commands.set(sender);
        commands
    }

    pub fn reloader(&self) -> Reloader {
        Reloader(self.gateway.control.clone())
    }

    /// Fails readiness, goes on serving for `timeouts.unready`, lets open requests finish within
    /// `timeouts.drain`, ends the rest, and writes every record.
    pub async fn shutdown(self) {
        self.shutdown_unless(std::future::pending()).await;
    }

    /// As [`Self::shutdown`], but `hurry` cuts the drain short.
    pub async fn shutdown_unless(mut self, hurry: impl Future<Output = ()>) {
        let gateway = self.gateway;
        gateway.current.draining.store(true, Relaxed);
        let timeouts = gateway.config().timeouts;
        let is_replaced = self.sockets.take().is_none();
        let drain = async {
            sleep(timeouts.unready.filter(|_| !is_replaced).unwrap_or_default()).await;
            self.phase.send_replace(Phase::Closing);
            timeout(timeouts.drain, async { while self.relay.join_next().await.is_some() {} }).await
        };
        tokio::select! {
            _ = drain => {}
            () = hurry => {}
        }
        self.phase.send_replace(Phase::Closing);
        gateway.dispatcher.close();
        let _ = timeout(LAST_WORDS, self.relay.join_next()).await;
        gateway.calls.all().iter().for_each(|call| call.cut_off(Reason::ShuttingDown));
        self.relay.shutdown().await;
        let recorded = async {
            while gateway.calls.count() > 0 {
                sleep(Duration::from_millis(2)).await;
            }
        };
        let _ = timeout(LAST_WORDS * 5, recorded).await;
        tokio::join!(alerting::close(&gateway), gateway.traces.close());
        self.background.shutdown().await;
        upkeep::save_all(&gateway).await;
        gateway.fleet.flush_accounts().await;
        gateway.pipeline.recorder.successor.store(None);
        let _ = timeout(LAST_WORDS * 5, self.successor.join_next()).await;
        let _ = spawn_blocking(move || gateway.ledger.close()).await;
    }
}
