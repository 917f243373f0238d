//! One POST to a receiver, over HTTP or HTTPS. Nothing that it returns holds the URL's path, query or password.

use std::error::Error;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode, Uri, header};
use http_body_util::Full;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;
use weir_config::{Receiver, ReceiverKind};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const ALERTMANAGER_ROUTE: &str = "/api/v2/alerts";

pub struct Client {
    /// Scheme, host and port, which are safe to show.
    pub origin: String,
    uri: Uri,
    authorization: Option<HeaderValue>,
    pool: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

pub struct Undelivered {
    pub cause: String,
    /// The least wait before another try, or `None` if that would be of no use.
    pub retry_after: Option<Duration>,
}

impl Client {
    pub fn new(receiver: &Receiver) -> Result<Self, String> {
        let given = receiver.uri()?;
        let authority = given.authority().map_or("", |authority| authority.as_str());
        let (login, address) =
            authority.rsplit_once('@').map_or((None, authority), |(login, rest)| (Some(login), rest));
        let origin = format!("{}://{address}", given.scheme_str().unwrap_or_default());
        let path = match receiver.kind {
            ReceiverKind::Alertmanager => {
                given.path().trim_end_matches('/').trim_end_matches(ALERTMANAGER_ROUTE).to_owned()
                    + ALERTMANAGER_ROUTE
            }
            _ => given.path().to_owned(),
        };
        let query = given.query().map(|query| format!("?{query}")).unwrap_or_default();
        let fault = |error: &dyn Error| format!("the alert receiver at {origin}: {error}");
        let uri = format!("{origin}{path}{query}").parse().map_err(|error| fault(&error))?;

        let key =
            receiver.api_key.as_ref().map(|key| key.read()).transpose().map_err(|error| fault(&error))?;
        let basic =
            |login| format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(login))));
        let authorization =
            key.and_then(|keys| Some(format!("Bearer {}", keys.first()?))).or(login.map(basic));
        let authorization =
            authorization.map(HeaderValue::try_from).transpose().map_err(|error| fault(&error))?;

        #[allow(deprecated, reason = "ring has no post-quantum key exchange, which an alert does not need")]
        let tls = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().map_err(|error| fault(&error))?;
        let tls = match given.scheme_str() {
            Some("https") => tls.with_native_roots().map_err(|error| fault(&error))?,
            // A small container may have no root certificates.
            _ => tls.with_root_certificates(RootCertStore::empty()),
        };
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth());
        let connector = connector.https_or_http().enable_http1().build();
        let pool = legacy::Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build(connector);
        Ok(Self { origin, uri, authorization, pool })
    }

    pub async fn post(&self, body: &serde_json::Value) -> Result<(), Undelivered> {
        let passing = |cause: String| Undelivered { cause, retry_after: Some(Duration::ZERO) };
        let mut request = Request::post(&self.uri)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::USER_AGENT, concat!("tokenweir/", env!("CARGO_PKG_VERSION")));
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let request =
            request.body(Full::new(body.to_string().into())).map_err(|error| passing(error.to_string()))?;
        let answer = timeout(TIME_LIMIT, self.pool.request(request)).await;
        let answer = answer.map_err(|_| passing("it did not answer in time".into()))?.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
            passing(causes.last().map(ToString::to_string).unwrap_or_default())
        })?;
        let status = answer.status();
        if status.is_success() {
            return Ok(());
        }
        let may_pass = status.is_server_error()
            || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT);
        let asked =
            answer.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let retry_after = may_pass.then(|| Duration::from_secs(asked.unwrap_or(0)));
        Err(Undelivered { cause: format!("it answered {status}"), retry_after })
    }
}
