//! One blocking HTTP request, bounded in time and size, for commands that ask a gateway or an engine.
//!
//! These functions start their own runtime, so async code must not call them.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::{Method, Request, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use weir_gateway::{Connector, Socket};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const SIZE_LIMIT_MIB: usize = 256;

/// The status and body at `url`, which may leave out `http://`. Any status is a success.
pub fn get(url: &str, headers: &[(&str, &str)]) -> anyhow::Result<(u16, Vec<u8>)> {
    fetch(Method::GET, url, headers, Bytes::new())
}

/// As [`get`], sending `body`.
pub fn send_json(
    method: Method,
    url: &str,
    headers: &[(&str, &str)],
    body: &serde_json::Value,
) -> anyhow::Result<(u16, Vec<u8>)> {
    let headers = [headers, &[("content-type", "application/json")]].concat();
    fetch(method, url, &headers, body.to_string().into())
}

fn fetch(method: Method, url: &str, headers: &[(&str, &str)], body: Bytes) -> anyhow::Result<(u16, Vec<u8>)> {
    let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let uri: Uri = full.parse().with_context(|| format!("{url:?} is not a URL"))?;
    let (Some(scheme @ ("http" | "https")), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
        bail!("{url:?} is not an http:// or https:// URL");
    };
    let tls_host = (scheme == "https").then(|| authority.host());
    let address = format!(
        "{}:{}",
        authority.host(),
        authority.port_u16().unwrap_or(if tls_host.is_some() { 443 } else { 80 })
    );
    let target = uri.path_and_query().map_or("/", |target| target.as_str());
    let mut request = Request::builder().method(method).uri(target).header(header::HOST, &address);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let request = request.body(Full::new(body)).context("a header is not valid")?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime
        .block_on(async { tokio::time::timeout(TIME_LIMIT, exchange(&address, tls_host, request)).await })
        .map_err(|_| anyhow!("{full} did not answer within {} s", TIME_LIMIT.as_secs()))?
}

/// Socket errors become text, so that a peer's broken pipe is not taken for our own reader leaving.
async fn exchange(
    address: &str,
    tls_host: Option<&str>,
    request: Request<Full<Bytes>>,
) -> anyhow::Result<(u16, Vec<u8>)> {
    let socket = tokio::time::timeout(CONNECT_LIMIT, TcpStream::connect(address))
        .await
        .map_err(|_| anyhow!("cannot connect to {address}: timed out"))?
        .map_err(|error| anyhow!("cannot connect to {address}: {error}"))?;
    let socket = match tls_host {
        None => Socket::Plain(socket),
        Some(host) => Connector::default().secure(host, socket).await.map_err(|error| {
            let cure = if error.to_string().contains("CaUsedAsEndEntity") {
                "a self-signed certificate needs basicConstraints=CA:FALSE"
            } else {
                "SSL_CERT_FILE can name a private authority"
            };
            anyhow!("no TLS with {address}: {error}; {cure}")
        })?,
    };
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    let response =
        sender.send_request(request).await.map_err(|error| anyhow!("no answer from {address}: {error}"))?;
    let status = response.status().as_u16();
    let body = Limited::new(response.into_body(), SIZE_LIMIT_MIB << 20).collect().await.map_err(|error| {
        anyhow!("cannot read the answer from {address} (at most {SIZE_LIMIT_MIB} MiB): {error}")
    })?;
    Ok((status, body.to_bytes().into()))
}
