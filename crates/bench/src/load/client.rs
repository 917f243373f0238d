//! HTTP to the server under load.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Uri, header};
use http_body_util::{BodyExt, Limited};
use reqwest::{Body, Response};
use weir_tls::root_cause;
use weir_types::Route;

use super::LoadError;

/// Engines close a connection that has been idle for 5 s.
const IDLE_LIMIT: Duration = Duration::from_secs(2);
const LIST_TIME_LIMIT: Duration = Duration::from_secs(15);
const SMALL_BODY_BYTES: usize = 4 << 20;

pub(super) struct Client {
    http: reqwest::Client,
    base: String,
    headers: HeaderMap,
}

impl Client {
    pub fn new(url: &str, mut headers: HeaderMap) -> Result<Self, LoadError> {
        let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let base = full.trim_end_matches('/').trim_end_matches("/chat/completions").trim_end_matches("/v1");
        let uri = base.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        uri.ok_or_else(|| LoadError::Url(url.to_owned()))?;
        let tls =
            weir_tls::client_for(base, None).map_err(|error| LoadError::Certificates(error.to_string()))?;
        let http = weir_tls::http_client(tls).pool_idle_timeout(IDLE_LIMIT).build();
        let http = http.map_err(|error| LoadError::Certificates(root_cause(&error)))?;
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static("tokenweir-load"));
        Ok(Self { http, base: base.to_owned(), headers })
    }

    /// The model's name and context limit. A server need not list a model that was named.
    pub async fn find_model(&self, named: Option<&str>) -> Result<(String, Option<u32>), LoadError> {
        let url = format!("{}/v1/models", self.base);
        let list = async {
            let response = self.send(self.http.get(&url)).await?;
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

    pub async fn post(&self, route: Route, id: &str, body: Bytes) -> Result<Response, String> {
        self.send(self.http.post(format!("{}{route}", self.base)).header("x-request-id", id).body(body)).await
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Result<Response, String> {
        request.headers(self.headers.clone()).send().await.map_err(|error| root_cause(&error))
    }
}

/// Empty if it is broken or large.
pub(super) async fn small_body(response: Response) -> Bytes {
    Limited::new(Body::from(response), SMALL_BODY_BYTES)
        .collect()
        .await
        .map(|body| body.to_bytes())
        .unwrap_or_default()
}
