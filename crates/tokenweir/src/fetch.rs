//! One blocking HTTP request, bounded in time and size, for commands that ask a gateway or an engine.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use reqwest::blocking::ClientBuilder;
use reqwest::{Method, Url};
use weir_tls::root_cause;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const SIZE_LIMIT_MIB: u64 = 256;

/// The status and body at `url`, which may leave out `http://`. Any status is a success.
pub fn get(url: &str, headers: &[(&str, &str)]) -> anyhow::Result<(u16, Vec<u8>)> {
    fetch(Method::GET, url, headers, String::new())
}

/// As [`get`], sending `body`.
pub fn send_json(
    method: Method,
    url: &str,
    headers: &[(&str, &str)],
    body: &serde_json::Value,
) -> anyhow::Result<(u16, Vec<u8>)> {
    let headers = [headers, &[("content-type", "application/json")]].concat();
    fetch(method, url, &headers, body.to_string())
}

/// Socket errors become text, so that a peer's broken pipe is not taken for our own reader leaving.
fn fetch(
    method: Method,
    url: &str,
    headers: &[(&str, &str)],
    body: String,
) -> anyhow::Result<(u16, Vec<u8>)> {
    let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let parsed: Url = full.parse().with_context(|| format!("{url:?} is not a URL"))?;
    let (Some(host), Some(port), "http" | "https") =
        (parsed.host(), parsed.port_or_known_default(), parsed.scheme())
    else {
        bail!("{url:?} is not an http:// or https:// URL");
    };
    let address = format!("{host}:{port}");
    let client = weir_tls::http_client(weir_tls::client_for(&full, None)?)
        .connect_timeout(CONNECT_LIMIT)
        .timeout(TIME_LIMIT);
    let request = ClientBuilder::from(client).timeout(TIME_LIMIT).build()?.request(method, parsed).body(body);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response = request.send().map_err(|error| match root_cause(&error) {
        _ if error.is_builder() => anyhow!("a header is not valid"),
        cause if cause.contains("CaUsedAsEndEntity") => {
            anyhow!(
                "no TLS with {address}: {cause}; a self-signed certificate needs basicConstraints=CA:FALSE"
            )
        }
        cause if cause.contains("certificate") => {
            anyhow!("no TLS with {address}: {cause}; SSL_CERT_FILE can name a private authority")
        }
        cause if error.is_connect() => anyhow!("cannot connect to {address}: {cause}"),
        _ if error.is_timeout() => anyhow!("{full} did not answer within {} s", TIME_LIMIT.as_secs()),
        cause => anyhow!("no answer from {address}: {cause}"),
    })?;
    let (status, mut body) = (response.status().as_u16(), Vec::new());
    let unreadable = |cause: String| anyhow!("cannot read the answer from {address}: {cause}");
    match response.take((SIZE_LIMIT_MIB << 20) + 1).read_to_end(&mut body) {
        Ok(length) if length as u64 > SIZE_LIMIT_MIB << 20 => {
            Err(unreadable(format!("it is over {SIZE_LIMIT_MIB} MiB")))
        }
        Ok(_) => Ok((status, body)),
        Err(error) => Err(unreadable(root_cause(&error))),
    }
}
