//! POSTs to a receiver of alerts or spans, over HTTP or HTTPS. Nothing that it returns holds the URL's path, query or
//! password.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri, header};
use http_body_util::{BodyExt, Limited};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use weir_tls::root_cause;

/// How long a shutdown waits for what is still queued.
pub const FLUSH_TIME: Duration = Duration::from_secs(5);
const PAUSE_AT_SHUTDOWN: Duration = Duration::from_millis(250);
const TIME_LIMIT: Duration = Duration::from_secs(10);
const BODY_TIME_LIMIT: Duration = Duration::from_secs(1);
const MAX_BODY_BYTES: usize = 16 << 10;
/// Shorter than any common server's, so that a connection is seldom closed under a request.
const IDLE_TIME: Duration = Duration::from_secs(3);
const USER_AGENT: &str = concat!("tokenweir/", env!("CARGO_PKG_VERSION"));

pub struct HttpExporter {
    /// Scheme, host and port, which are safe to show.
    pub origin: String,
    url: String,
    headers: HeaderMap,
    client: reqwest::Client,
}

pub struct Undelivered {
    pub cause: String,
    /// `None` if there was no answer, or the fault is not in its status.
    pub status: Option<StatusCode>,
    /// The wait that the receiver asks for, or zero.
    pub retry_after: Duration,
}

impl HttpExporter {
    /// `route` is added to a URL that does not end in it. A login in the URL is sent unless `headers` authorize.
    pub fn new(given: &Uri, route: Option<&str>, headers: HeaderMap) -> Result<Self, String> {
        let authority = given.authority().map_or("", |authority| authority.as_str());
        let (scheme, address) = (given.scheme_str().unwrap_or_default(), authority.rsplit('@').next());
        let origin = format!("{scheme}://{}", address.unwrap_or_default());
        let path = match route {
            Some(route) => given.path().trim_end_matches('/').trim_end_matches(route).to_owned() + route,
            None => given.path().to_owned(),
        };
        let query = given.query().map(|query| format!("?{query}")).unwrap_or_default();
        let url = format!("{scheme}://{authority}{path}{query}");
        let fault = |cause: String| format!("the receiver at {origin}: {cause}");
        let tls = weir_tls::client_for(&url, None).map_err(|error| fault(error.to_string()))?;
        let client = weir_tls::http_client(tls)
            .user_agent(USER_AGENT)
            .pool_idle_timeout(IDLE_TIME)
            .timeout(TIME_LIMIT);
        let client = client.build().map_err(|error| fault(root_cause(&error)))?;
        Ok(Self { origin, url, headers, client })
    }

    /// Returns the answer's body, or nothing if that is long or slow.
    pub async fn post(&self, content_type: &'static str, body: Bytes) -> Result<Bytes, Undelivered> {
        let request = self.client.post(&self.url).header(header::CONTENT_TYPE, content_type);
        let answer = request.headers(self.headers.clone()).body(body).send().await.map_err(|error| {
            let cause = if error.is_timeout() {
                "it did not answer in time".into()
            } else {
                root_cause(&error.without_url())
            };
            Undelivered { cause, status: None, retry_after: Duration::ZERO }
        })?;
        let status = answer.status();
        if status.is_success() {
            let body =
                timeout(BODY_TIME_LIMIT, Limited::new(reqwest::Body::from(answer), MAX_BODY_BYTES).collect())
                    .await;
            return Ok(body.ok().and_then(Result::ok).map(|body| body.to_bytes()).unwrap_or_default());
        }
        let asked =
            answer.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let retry_after = Duration::from_secs(asked.unwrap_or(0));
        Err(Undelivered { cause: format!("it answered {status}"), status: Some(status), retry_after })
    }
}

/// Between two tries. A shutdown shortens our own `pause`, and not the one that the receiver `asked` for.
pub async fn back_off(pause: Duration, asked: Duration, mut is_closing: watch::Receiver<bool>) {
    let hurried = async {
        let _ = is_closing.wait_for(|is_closing| *is_closing).await;
        sleep(PAUSE_AT_SHUTDOWN).await;
    };
    let _ = tokio::join!(timeout(pause, hurried), sleep(asked));
}
