//! HTTP to the server under load.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use weir_types::Route;

use super::LoadError;

/// Engines close a connection that has been idle for 5 s.
const IDLE_LIMIT: Duration = Duration::from_secs(2);
const LIST_TIME_LIMIT: Duration = Duration::from_secs(15);
const SMALL_BODY_BYTES: usize = 4 << 20;

pub(super) struct Client {
    pool: legacy::Client<weir_tls::Connector, Full<Bytes>>,
    base: String,
    headers: HeaderMap,
}

impl Client {
    pub fn new(url: &str, mut headers: HeaderMap) -> Result<Self, LoadError> {
        let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let base = full.trim_end_matches('/').trim_end_matches("/chat/completions").trim_end_matches("/v1");
        let uri = base.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.ok_or_else(|| LoadError::Url(url.to_owned()))?;
        let connector = weir_tls::connector(&uri, None, HttpConnector::new())
            .map_err(|error| LoadError::Certificates(std::io::Error::other(error)))?;
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        let pool = builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_LIMIT).build(connector);
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static("tokenweir-load"));
        Ok(Self { pool, base: base.to_owned(), headers })
    }

    /// The model's name and context limit. A server need not list a model that was named.
    pub async fn find_model(&self, named: Option<&str>) -> Result<(String, Option<u32>), LoadError> {
        let url = format!("{}/v1/models", self.base);
        let list = async {
            let response = self.send(Request::get(&url), Bytes::new()).await?;
            Ok((response.status(), small_body(response).await))
        };
        let (status, body) = tokio::time::timeout(LIST_TIME_LIMIT, list)
            .await
            .unwrap_or_else(|_| Err("it did not answer in time".to_owned()))
            .map_err(|cause| LoadError::Unreachable { url: url.clone(), cause })?;
        let models = weir_wire::read_models(&body).unwrap_or_default();
        let listed = models.iter().find(|model| named.is_none_or(|name| model.id == name));
        let Some(name) = named.or(listed.map(|model| model.id.as_str())) else {
            let cause = if status.is_success() { "it lists none".to_owned() } else { status.to_string() };
            return Err(LoadError::NoModel { url, cause });
        };
        Ok((name.to_owned(), listed.and_then(|model| model.context_tokens)))
    }

    pub async fn post(&self, route: Route, id: &str, body: Bytes) -> Result<Response<Incoming>, String> {
        let request = Request::builder().method(Method::POST).uri(format!("{}{route}", self.base));
        self.send(request.header("x-request-id", id), body).await
    }

    async fn send(&self, request: http::request::Builder, body: Bytes) -> Result<Response<Incoming>, String> {
        let mut request = request.body(Full::new(body)).map_err(|error| root_cause(&error))?;
        request.headers_mut().extend(self.headers.clone());
        self.pool.request(request).await.map_err(|error| root_cause(&error))
    }
}

/// Empty if it is broken or large.
pub(super) async fn small_body(response: Response<Incoming>) -> Bytes {
    Limited::new(response.into_body(), SMALL_BODY_BYTES)
        .collect()
        .await
        .map(|body| body.to_bytes())
        .unwrap_or_default()
}

pub(super) fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
