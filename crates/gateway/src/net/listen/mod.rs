//! Accepts connections, and serves HTTP/1.1 or HTTP/2 on each, with or without TLS.

mod socket;

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::mem::take;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulConnection;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::task::coop::unconstrained;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::socket::ClientSocket;
use crate::net::socket::Socket;

/// For a request's headers, and so also between requests. It outlasts the idle limit of common front proxies.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEADER_BYTES: u32 = 64 << 10;
const MAX_STREAMS: u32 = 4096;
const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// The kernel takes no more than this of what the peer has no room for. Its own limit is megabytes, behind which a
/// slow reader looks like one that has stopped.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 16 << 10;
/// Connections past the limit that are being told why, and for how long each. Any more are just closed.
const MAX_TURNED_AWAY: usize = 1024;
const FAREWELL: Duration = Duration::from_secs(1);
const NOT_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n\
    {\"error\":{\"message\":\"this port takes https://\",\"type\":\"invalid_request_error\",\"code\":\"tls_required\"}}\n";
const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n\
    retry-after-ms: 1000\r\ncontent-type: application/json\r\ncontent-length: 159\r\n\r\n\
    {\"error\":{\"message\":\"the gateway is at limits.max_connections or its limit on open files\",\
    \"type\":\"overloaded\",\"code\":\"gateway_full\"},\"queued\":0,\"eta_ms\":1000}\n";

type BoxError = Box<dyn Error + Send + Sync>;

pub struct Listener<F> {
    pub socket: Arc<TcpListener>,
    /// Asked for each connection.
    pub settings: F,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Open,
    /// It accepts no more. Connections of HTTP/1 stay, since a client could be about to use one.
    Leaving,
    /// Each connection closes when its requests have ended.
    Closing,
}

pub struct ListenSettings {
    pub tls: Option<TlsAcceptor>,
    pub max_connections: u32,
    /// How long a peer may take nothing of what is written to it.
    pub write_timeout: Duration,
}

/// Takes the `inherited` socket if that is at this address.
pub async fn bind(address: &str, inherited: Option<OwnedFd>) -> io::Result<TcpListener> {
    let addresses = lookup_host(address).await?;
    let address = addresses.min_by_key(|address| address.is_ipv6()).ok_or(io::ErrorKind::AddrNotAvailable)?;
    if let Some(socket) = inherited.map(std::net::TcpListener::from)
        && socket
            .local_addr()
            .is_ok_and(|at| at.ip() == address.ip() && [0, at.port()].contains(&address.port()))
    {
        return TcpListener::from_std(socket);
    }
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit it. A sandbox that lacks it only notices a slow reader's progress later.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl<F: Fn() -> ListenSettings> Listener<F> {
    /// After `Phase::Open` it ends when its connections have. Dropping it cuts them.
    pub async fn serve<S, B>(self, service_for: impl Fn(IpAddr) -> S, mut closing: watch::Receiver<Phase>)
    where
        S: Service<Request<Incoming>, Response = Response<B>> + Send + 'static,
        S::Future: Send + 'static,
        S::Error: Into<BoxError>,
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let (mut connections, mut turned_away) = (JoinSet::new(), JoinSet::new());
        let mut failing = false;
        loop {
            let accepted = tokio::select! {
                biased;
                _ = closing.changed() => break,
                Some(_) = connections.join_next() => continue,
                Some(_) = turned_away.join_next() => continue,
                accepted = self.socket.accept() => accepted,
            };
            let was_failing = std::mem::replace(&mut failing, accepted.is_err());
            let (socket, peer) = match accepted {
                Ok(accepted) => accepted,
                // Most likely out of descriptors, which frees itself as requests end.
                Err(error) => {
                    if !was_failing {
                        tracing::warn!("cannot accept connections for now: {error}");
                    }
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let ListenSettings { tls, max_connections, write_timeout } = (self.settings)();
            if connections.len() < max_connections as usize {
                connections.spawn(serve_connection(
                    socket,
                    tls,
                    write_timeout,
                    service_for(peer.ip()),
                    closing.clone(),
                ));
            } else if turned_away.len() < MAX_TURNED_AWAY {
                turned_away.spawn(turn_away(socket, tls));
            }
        }
        drop(self.socket);
        while connections.join_next().await.is_some() {}
    }
}

async fn serve_connection<S, B>(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    write_timeout: Duration,
    service: S,
    mut closing: watch::Receiver<Phase>,
) where
    S: Service<Request<Incoming>, Response = Response<B>> + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Into<BoxError>,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let (socket, is_http2) = tokio::select! {
        biased;
        opened = Box::pin(timeout(HEADER_TIMEOUT, open(socket, tls))) => match opened {
            Ok(Ok(opened)) => opened,
            _ => return,
        },
        () = async { _ = closing.wait_for(|phase| *phase == Phase::Closing).await } => return,
    };
    let io = TokioIo::new(ClientSocket::new(socket, write_timeout));
    if is_http2 {
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(HEADER_TIMEOUT)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            // Cancelling a stream is what every SDK does to stop an answer.
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_send_buf_size(64 << 10)
            .serve_connection(io, service);
        run(Box::pin(connection), closing, Phase::Leaving).await;
    } else {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES as usize)
            .serve_connection(io, service);
        run(Box::pin(connection), closing, Phase::Closing).await;
    }
}

/// A connection's error is its client's leaving, which the calls on it record.
async fn run(
    mut connection: Pin<Box<impl GracefulConnection>>,
    mut closing: watch::Receiver<Phase>,
    from: Phase,
) {
    let seen = closing.clone();
    let mut closed = pin!(unconstrained(closing.wait_for(|phase| *phase >= from)));
    let mut is_first_poll = true;
    // Each stream event wakes this task, and polling `closed` takes a lock. It keeps the waker of its
    // first poll, which tokio must therefore not put off.
    let closed = poll_fn(|cx| {
        let may_be_ready = take(&mut is_first_poll) || seen.has_changed().unwrap_or(true);
        if may_be_ready { closed.as_mut().poll(cx).map(drop) } else { Poll::Pending }
    });
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = closed => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

/// Also says whether the client speaks HTTP/2.
async fn open(socket: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<(Socket, bool)> {
    socket.set_nodelay(true)?;
    let Some(tls) = tls else {
        let is_http2 = opens_with_http2(&socket).await?;
        return Ok((Socket::Plain(socket), is_http2));
    };
    let mut opening = [0];
    // A handshake starts with a control byte, and a request with a letter.
    if socket.peek(&mut opening).await? == 1 && opening[0].is_ascii_uppercase() {
        say_and_close(Socket::Plain(socket), NOT_TLS).await;
        return Err(io::ErrorKind::InvalidData.into());
    }
    let stream = tls.accept(socket).await?;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    Ok((Socket::Tls(Box::new(stream.into())), is_http2))
}

async fn opens_with_http2(socket: &TcpStream) -> io::Result<bool> {
    let mut opening = [0; 3];
    loop {
        match socket.peek(&mut opening).await? {
            seen @ 1..3 if opening[..seen] == b"PRI"[..seen] => sleep(ACCEPT_PAUSE).await,
            _ => return Ok(opening == *b"PRI"),
        }
    }
}

async fn turn_away(socket: TcpStream, tls: Option<TlsAcceptor>) {
    if let Ok(Ok((socket, _))) = timeout(FAREWELL, open(socket, tls)).await {
        say_and_close(socket, TOO_MANY).await;
    }
}

/// Closing with the request unread would reset the connection, and the client would not see why.
async fn say_and_close(mut socket: Socket, response: &[u8]) {
    let explain = async {
        socket.write_all(response).await?;
        socket.shutdown().await?;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    };
    let _ = timeout(FAREWELL, explain).await;
}
