//! The simulated engine on a socket, speaking as vLLM does.

mod answer;
mod clocked;
mod faults;
mod metrics;
mod params;
mod reply;
mod routes;
mod tokens;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::Instant;
use weir_sim::{Profile, Stats};

use self::clocked::Clocked;
pub use self::faults::{Faults, MetricsFault};

/// Enough for a burst of open-loop load.
const BACKLOG: u32 = 4096;
/// How long connections outlive a restart, so that the call that asked for it gets its answer.
const RESTART_GRACE: Duration = Duration::from_millis(20);

#[derive(Debug, Clone)]
pub struct SimEngineOptions {
    pub profile: Profile,
    pub model: String,
    pub seed: u64,
    /// As vLLM's `--enable-per-request-metrics`.
    pub per_request_metrics: bool,
    /// As vLLM's `--enable-prompt-tokens-details`.
    pub cached_token_details: bool,
    pub faults: Faults,
}

impl Default for SimEngineOptions {
    fn default() -> Self {
        Self {
            profile: Profile::A100,
            model: "sim".to_owned(),
            seed: 0,
            per_request_metrics: false,
            cached_token_details: false,
            faults: Faults::default(),
        }
    }
}

/// A running simulated engine. Dropping it closes its port and its connections, as killing a real one does.
pub struct SimEngine {
    address: SocketAddr,
    engine: Arc<Clocked>,
    _tasks: JoinSet<()>,
}

impl SimEngine {
    /// Must be called within a tokio runtime.
    pub fn start(address: SocketAddr, options: SimEngineOptions) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(BACKLOG)?;
        let (address, engine) = (listener.local_addr()?, Arc::new(Clocked::new(options)));
        let (mut tasks, stepper) = (JoinSet::new(), engine.clone());
        tasks.spawn(async move { stepper.run().await });
        tasks.spawn(accept(listener, engine.clone()));
        Ok(Self { address, engine, _tasks: tasks })
    }

    /// On a free port of the loopback address.
    pub fn on_loopback(options: SimEngineOptions) -> io::Result<Self> {
        Self::start(([127, 0, 0, 1], 0).into(), options)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn set_faults(&self, faults: Faults) {
        self.engine.set_faults(faults);
    }

    /// Loses all work, cache and counters, closes every connection, and drops new ones for `down`.
    pub fn restart(&self, profile: Profile, down: Duration) {
        self.engine.restart(profile, Instant::now() + down);
    }

    /// What its metrics show.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// The true number of requests in the engine.
    pub fn requests(&self) -> usize {
        self.engine.requests()
    }
}

async fn accept(listener: TcpListener, engine: Arc<Clocked>) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(connections.spawn(serve(socket, engine.clone()))),
            // Out of file descriptors, most likely; some will close.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn serve(socket: TcpStream, engine: Arc<Clocked>) {
    let mut down_until = engine.down_until.subscribe();
    if *down_until.borrow() > Instant::now() {
        return;
    }
    let _ = socket.set_nodelay(true);
    let service = hyper::service::service_fn(|request| routes::handle(engine.clone(), request));
    let builder = auto::Builder::new(TokioExecutor::new());
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = down_until.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = tokio::time::timeout(RESTART_GRACE, connection).await;
}

fn unix_seconds() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
