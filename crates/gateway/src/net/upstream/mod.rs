//! HTTP/1.1 to one server, over a small pool of sockets.
//!
//! A general client keeps a task, two channels and two buffers for each connection. An open stream here is
//! a socket and a few words, read by the task that wants the bytes, and dropping it closes the socket at once.

mod reply;
mod request;

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, Uri};
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use weir_types::Reason;

use crate::net::descriptors;

pub use reply::{Head, Reply};
pub use request::Outbound;

use crate::net::socket::Socket;
use crate::net::tls::Connector;

/// A host that has vanished sends no reset. This finds it within a minute, whatever its engine.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5))
    .with_retries(6);
/// vLLM, SGLang and llama.cpp close a connection that has been idle for 5 s.
const IDLE_LIMIT: Duration = Duration::from_secs(4);
const LONGEST_ROUND_TRIP: Duration = Duration::from_secs(1);
const MAX_IDLE: usize = 1024;
const DESCRIPTOR_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error("the connection ended with no answer: {0}")]
    Silent(io::Error),
    #[error("the answer cannot be read: {0}")]
    Garbled(io::Error),
}

impl SendError {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Connect(error) if descriptors::have_run_out(error) => Reason::GatewayFull,
            Self::Connect(_) => Reason::ConnectFailed,
            Self::Silent(_) => Reason::ConnectionLost,
            Self::Garbled(_) => Reason::EngineError,
        }
    }
}

/// How to reach a server, beyond its URL.
#[derive(Clone)]
pub struct ConnectSettings {
    /// In place of looking its host up.
    pub address: Option<IpAddr>,
    /// Replaces the caller's credential.
    pub api_key: Option<String>,
    pub connect_timeout: Duration,
    pub connector: Connector,
}

pub struct Origin {
    /// Clients' requests that were sent again on a fresh socket.
    pub resends: AtomicU64,
    uri: Uri,
    /// Comes before every request's path.
    base_path: String,
    settings: ConnectSettings,
    /// Oldest first.
    idle: Mutex<VecDeque<(Socket, Instant)>>,
}

/// Without the brackets of an IPv6 address.
pub fn host_and_port(uri: &Uri) -> (&str, u16) {
    let usual_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    (uri.host().unwrap_or_default().trim_matches(['[', ']']), uri.port_u16().unwrap_or(usual_port))
}

impl Origin {
    /// The config has checked `url`. One with no host would fail to connect.
    pub fn new(url: &str, settings: ConnectSettings) -> Arc<Self> {
        let uri: Uri = url.parse().unwrap_or_default();
        let base_path =
            uri.path_and_query().map_or("", |path| path.as_str()).trim_end_matches('/').to_owned();
        Arc::new(Self { resends: AtomicU64::new(0), uri, base_path, settings, idle: Mutex::default() })
    }

    /// Another URL of the same backend, such as that of its metrics. It is sent no key.
    pub fn sibling(&self, url: &str) -> Arc<Self> {
        let is_same_host = url.parse::<Uri>().is_ok_and(|uri| uri.host() == self.uri.host());
        let address = self.settings.address.filter(|_| is_same_host);
        Self::new(url, ConnectSettings { address, api_key: None, ..self.settings.clone() })
    }

    pub async fn send(self: &Arc<Self>, request: &Outbound) -> Result<(Head, Reply), SendError> {
        self.send_noting(request, || {}).await
    }

    /// A pooled socket may be closed just as it is reused, which earns a try on a fresh one.
    pub async fn send_noting(
        self: &Arc<Self>,
        request: &Outbound,
        note_resend: impl FnOnce(),
    ) -> Result<(Head, Reply), SendError> {
        if let Some(socket) = self.take_idle() {
            let began = Instant::now();
            match self.exchange(socket, request).await {
                Err(SendError::Silent(error)) if was_never_read(&error, began.elapsed()) => note_resend(),
                answered => return answered,
            }
            self.resends.fetch_add((request.method != Method::GET).into(), Ordering::Relaxed);
        }
        let socket = Box::pin(self.connect()).await.map_err(SendError::Connect)?;
        self.exchange(socket, request).await
    }

    /// A whole reply of at most `max_bytes`, for our own polls. It waits for a descriptor if there is none,
    /// since that says nothing of the server.
    pub async fn get(
        self: &Arc<Self>,
        path: &str,
        max_bytes: usize,
        patience: Duration,
    ) -> io::Result<(Head, Bytes)> {
        let is_ours = |error: &io::Error| {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<SendError>());
            cause.is_some_and(|cause| cause.reason() == Reason::GatewayFull)
        };
        loop {
            match self.fetch(&Outbound::get(path), max_bytes, patience).await {
                Err(error) if is_ours(&error) => tokio::time::sleep(DESCRIPTOR_PAUSE).await,
                fetched => return fetched,
            }
        }
    }

    /// A whole reply of at most `max_bytes`.
    pub async fn fetch(
        self: &Arc<Self>,
        request: &Outbound,
        max_bytes: usize,
        patience: Duration,
    ) -> io::Result<(Head, Bytes)> {
        let fetch = async {
            let (head, reply) = self.send(request).await.map_err(io::Error::other)?;
            Ok((head, reply.read_whole(max_bytes).await?))
        };
        tokio::time::timeout(patience, fetch).await?
    }

    pub fn close_stale_sockets(&self) {
        self.idle.lock().retain(|(_, since)| since.elapsed() < IDLE_LIMIT);
    }

    async fn connect(&self) -> io::Result<Socket> {
        let (host, port) = host_and_port(&self.uri);
        let connect = async {
            let socket = match self.settings.address {
                Some(address) => TcpStream::connect((address, port)).await?,
                None => TcpStream::connect((host, port)).await?,
            };
            socket.set_nodelay(true)?;
            SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
            match self.uri.scheme_str() {
                Some("https") => Box::pin(self.settings.connector.secure(host, socket)).await,
                _ => Ok(Socket::Plain(socket)),
            }
        };
        tokio::time::timeout(self.settings.connect_timeout, connect).await?
    }

    async fn exchange(
        self: &Arc<Self>,
        mut socket: Socket,
        request: &Outbound,
    ) -> Result<(Head, Reply), SendError> {
        // A server may refuse a body before it has read it all, so a failed write still has an answer to read.
        let sent_whole = write(&mut socket, self.head_for(request), &request.body).await.is_ok();
        Reply::begin(socket, &request.method, sent_whole.then(|| self.clone())).await
    }

    fn take_idle(&self) -> Option<Socket> {
        loop {
            let (mut socket, since) = self.idle.lock().pop_back()?;
            // No system call, unless the runtime has seen the socket become readable.
            let quiet = Pin::new(&mut socket)
                .poll_read(&mut Context::from_waker(Waker::noop()), &mut ReadBuf::new(&mut [0]))
                .is_pending();
            if quiet && since.elapsed() < IDLE_LIMIT {
                return Some(socket);
            }
        }
    }

    fn keep_idle(&self, socket: Socket) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push_back((socket, Instant::now()));
        }
    }
}

/// A socket that is closed with a request unread is reset. One that was closed before it came says so within a round
/// trip. Any later, the engine had taken the request, and would do its work twice.
fn was_never_read(error: &io::Error, after: Duration) -> bool {
    after < LONGEST_ROUND_TRIP || error.kind() == io::ErrorKind::ConnectionReset
}

async fn write(socket: &mut Socket, head: Vec<u8>, body: &[Bytes; 3]) -> io::Result<()> {
    let mut slices = [&head[..], &body[0], &body[1], &body[2]].map(IoSlice::new);
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match socket.write_vectored(rest).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
    }
    socket.flush().await
}
