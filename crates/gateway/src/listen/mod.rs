//! Accepts connections, and serves HTTP/1.1 or cleartext HTTP/2 on each.

mod socket;

use std::error::Error;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulConnection;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use socket::ClientSocket;

/// For a request's headers, and so also between requests. It outlasts the idle limit of common front proxies.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEADER_BYTES: u32 = 64 << 10;
const MAX_STREAMS: u32 = 4096;
const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n\
    retry-after-ms: 1000\r\ncontent-type: application/json\r\ncontent-length: 159\r\n\r\n\
    {\"error\":{\"message\":\"the gateway is at limits.max_connections or its limit on open files\",\
    \"type\":\"overloaded\",\"code\":\"gateway_full\"},\"queued\":0,\"eta_ms\":1000}\n";

type BoxError = Box<dyn Error + Send + Sync>;

pub struct Listener {
    pub socket: TcpListener,
    pub max_connections: u32,
    /// How long a client may take no byte of what we are writing.
    pub write_timeout: Duration,
}

pub async fn bind(address: &str) -> io::Result<TcpListener> {
    let addresses = lookup_host(address).await?;
    let address = addresses.min_by_key(|address| address.is_ipv6()).ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Listener {
    /// Once `closing` is true it accepts no more, and ends when the open requests have. Dropping it cuts them.
    pub async fn serve<S, B>(self, service: S, mut closing: watch::Receiver<bool>)
    where
        S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
        S::Future: Send + 'static,
        S::Error: Into<BoxError>,
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let places = Arc::new(Semaphore::new(self.max_connections as usize));
        let mut connections = JoinSet::new();
        let mut failing = false;
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                Some(_) = connections.join_next() => continue,
                _ = closing.changed() => break,
            };
            let was_failing = std::mem::replace(&mut failing, accepted.is_err());
            match (accepted, places.clone().try_acquire_owned()) {
                (Ok((socket, _)), Ok(place)) => {
                    let (service, closing) = (service.clone(), closing.clone());
                    connections.spawn(async move {
                        let _place = place;
                        serve_connection(socket, self.write_timeout, service, closing).await;
                    });
                }
                (Ok((socket, _)), Err(_)) => _ = connections.spawn(turn_away(socket)),
                // Most likely out of descriptors, which frees itself as requests end.
                (Err(error), _) => {
                    if !was_failing {
                        tracing::warn!("cannot accept connections for now: {error}");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(self.socket);
        while connections.join_next().await.is_some() {}
    }
}

async fn serve_connection<S, B>(
    socket: TcpStream,
    write_timeout: Duration,
    service: S,
    mut closing: watch::Receiver<bool>,
) where
    S: Service<Request<Incoming>, Response = Response<B>> + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Into<BoxError>,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let is_http2 = tokio::select! {
        biased;
        opening = timeout(HEADER_TIMEOUT, opens_with_http2(&socket)) => match opening {
            Ok(Ok(is_http2)) => is_http2,
            _ => return,
        },
        _ = closing.changed() => return,
    };
    // Only a socket that is already dead refuses this.
    let _ = socket.set_nodelay(true);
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
        Box::pin(run(connection, closing)).await;
    } else {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES as usize)
            .serve_connection(io, service);
        Box::pin(run(connection, closing)).await;
    }
}

/// A connection's error is its client's leaving, which the calls on it record.
async fn run(connection: impl GracefulConnection, mut closing: watch::Receiver<bool>) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = closing.wait_for(|closing| *closing) => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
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

/// Closing with the request unread would reset the connection, and the client would not see why.
async fn turn_away(mut socket: TcpStream) {
    let explain = async {
        socket.write_all(TOO_MANY).await?;
        socket.shutdown().await?;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    };
    let _ = timeout(Duration::from_secs(1), explain).await;
}
