//! What an open stream costs in the gateway's own HTTP client, beside hyper's. It needs Linux.
//!
//! `cargo bench -p weir-gateway --bench upstream_client`. Each client runs in a process of its own.

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;
use weir_gateway::for_benchmarks::{ConnectSettings, Connector, Origin, Outbound};

const STREAMS: usize = 1000;
const EVENTS: usize = 200;
const GAP: Duration = Duration::from_millis(20);
const EVENT: [u8; 200] = [b'x'; 200];

type Fallible<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Fallible {
    rlimit::increase_nofile_limit(4 * STREAMS as u64)?;
    if let [_, client, address] = &Vec::from_iter(std::env::args())[..] {
        return tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(measure(client, address));
    }
    for client in ["ours", "hyper"].repeat(3) {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mut child = Command::new(std::env::current_exe()?)
            .args([client, &listener.local_addr()?.to_string()])
            .spawn()?;
        serve(&listener)?;
        child.wait()?;
    }
    Ok(())
}

fn serve(listener: &TcpListener) -> io::Result<()> {
    let mut sockets = Vec::new();
    for socket in listener.incoming().take(STREAMS) {
        let socket = sockets.push_mut(socket?);
        socket.set_nodelay(true)?;
        let mut request = Vec::new();
        while !request.ends_with(b"{}") {
            let mut piece = [0; 1024];
            let length = socket.read(&mut piece)?;
            request
                .extend(piece.get(..length).filter(|it| !it.is_empty()).ok_or(io::ErrorKind::UnexpectedEof)?);
        }
        socket.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")?;
    }
    let chunk = [format!("{:x}\r\n", EVENT.len()).as_bytes(), &EVENT, b"\r\n"].concat();
    for bytes in std::iter::repeat_n(&chunk[..], EVENTS).chain([&b"0\r\n\r\n"[..]]) {
        sockets.iter_mut().try_for_each(|socket| socket.write_all(bytes))?;
        std::thread::sleep(GAP);
    }
    Ok(())
}

async fn measure(client: &str, address: &str) -> Fallible {
    let connect_timeout = Duration::from_secs(5);
    let settings =
        ConnectSettings { address: None, api_key: None, connect_timeout, connector: Connector::default() };
    let (origin, body) = (Origin::new(&format!("http://{address}"), settings), Bytes::from("{}"));
    let (before_kib, mut readers) = (peak_kib()?, JoinSet::<Fallible<usize>>::new());
    for _ in 0..STREAMS {
        let mut bytes = 0;
        if client == "ours" {
            let (_, mut reply) = origin.send(&Outbound::post_json("/", body.clone())).await?;
            readers.spawn(async move {
                while let Some(piece) = reply.next_piece().await? {
                    bytes += piece.len();
                }
                Ok(bytes)
            });
        } else {
            let socket = TokioIo::new(tokio::net::TcpStream::connect(address).await?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
            tokio::spawn(connection);
            let mut reply =
                sender.send_request(http::Request::post("/").body(Full::new(body.clone()))?).await?;
            readers.spawn(async move {
                while let Some(frame) = reply.frame().await {
                    bytes += frame?.into_data().unwrap_or_default().len();
                }
                Ok(bytes)
            });
        }
    }
    let before_ns = cpu_nanoseconds()?;
    for bytes in readers.join_all().await {
        assert_eq!(bytes?, EVENTS * EVENT.len());
    }
    let kib = (peak_kib()? - before_kib) / STREAMS as f64;
    let micros = (cpu_nanoseconds()? - before_ns) / 1e3 / (STREAMS * EVENTS) as f64;
    Ok(writeln!(io::stdout(), "{client}: {kib:.1} KiB a stream, {micros:.2} us of CPU an event")?)
}

fn peak_kib() -> Fallible<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    Ok(status
        .split("VmHWM:")
        .nth(1)
        .and_then(|rest| rest.split_whitespace().next())
        .ok_or("no VmHWM")?
        .parse()?)
}

fn cpu_nanoseconds() -> Fallible<f64> {
    Ok(std::fs::read_to_string("/proc/thread-self/schedstat")?
        .split(' ')
        .next()
        .ok_or("no schedstat")?
        .parse()?)
}
