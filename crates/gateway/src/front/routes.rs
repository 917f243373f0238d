//! Which paths the gateway port serves. Any other is a 404, so an engine's control routes stay private.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use weir_config::Pattern;
use weir_types::{Name, Route};

use crate::call::Client;
use crate::front::cors::Site;
use crate::front::response::{self, Body};
use crate::front::{admit, intake, passthrough};
use crate::gateway::Gateway;

/// The engines' inference routes that are relayed without admission.
const PASSED: [&str; 21] = [
    "/tokenize",
    "/detokenize",
    "/v1/tokenize",
    "/v1/detokenize",
    "/v1/messages/count_tokens",
    "/v1/responses/input_tokens",
    "/v1/chat/completions/input_tokens",
    "/score",
    "/v1/score",
    "/classify",
    "/v1/classify",
    "/pooling",
    "/rerank",
    "/reranking",
    "/v1/reranking",
    "/v2/rerank",
    "/v2/embed",
    "/infill",
    "/v1/audio/transcriptions",
    "/v1/audio/translations",
    "/v1/audio/speech",
];

/// A route that is relayed without admission.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Passed {
    Models,
    Health,
    StoredResponse(Name),
    ByModel,
}

/// A call begins here and not in the future, which is never polled if its client has hung up already.
pub fn answer(
    gateway: Arc<Gateway>,
    peer: IpAddr,
    mut request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Body>, Infallible>> {
    let admitted = Route::ALL.into_iter().find(|route| route.as_str() == request.uri().path());
    let site = Site::of(request.headers(), &gateway.config.load().access.cors_origins);
    let call = match admitted.filter(|_| request.method() == Method::POST && site != Site::Unlisted) {
        Some(route) => Ok((Client::arrive(gateway, route, request.headers_mut()), route)),
        None => Err(gateway),
    };
    // Boxed, so that an open stream does not keep the room that its request took.
    let request = Box::new(request);
    async move {
        let mut response = match call {
            Ok((client, route)) => admit::answer(client, route, peer, request).await,
            Err(gateway) => Box::pin(answer_without_call(&gateway, admitted, peer, &site, *request)).await,
        };
        site.label(response.headers_mut());
        Ok(response)
    }
}

async fn answer_without_call(
    gateway: &Gateway,
    admitted: Option<Route>,
    peer: IpAddr,
    site: &Site,
    request: Request<Incoming>,
) -> Response<Body> {
    if let Some(response) = site.answer(request.method(), request.headers()) {
        let (request, body) = request.into_parts();
        intake::discard(&request.headers, body);
        return response;
    }
    let path = request.uri().path();
    let passed = match (admitted, request.method()) {
        // With no list of origins, a browser's preflight is the engine's to answer.
        (Some(_), &Method::OPTIONS) => Some(Passed::ByModel),
        (Some(_), _) => None,
        (None, _) => passed(path, &gateway.config().passthrough),
    };
    if let Some(passed) = passed {
        return passthrough::answer(gateway, passed, peer, request).await;
    }
    let (request, body) = request.into_parts();
    intake::discard(&request.headers, body);
    if admitted.is_none() {
        let message = "this path is not served; the config's passthrough list can add an engine's path";
        return response::error(StatusCode::NOT_FOUND, "unknown_path", message);
    }
    let mut response =
        response::error(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", "this path takes POST");
    response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST, OPTIONS"));
    response
}

fn passed(path: &str, configured: &[Pattern]) -> Option<Passed> {
    match path {
        "/v1/models" => Some(Passed::Models),
        "/health" => Some(Passed::Health),
        _ if PASSED.contains(&path) => Some(Passed::ByModel),
        _ if !is_plain(path) => None,
        _ => match stored_response(path) {
            Some(id) => Some(Passed::StoredResponse(id.into())),
            None => configured.iter().any(|pattern| pattern.matches(path)).then_some(Passed::ByModel),
        },
    }
}

fn stored_response(path: &str) -> Option<&str> {
    let rest = path.strip_prefix("/v1/responses/")?;
    let id = rest.strip_suffix("/cancel").or(rest.strip_suffix("/input_items")).unwrap_or(rest);
    (!id.is_empty() && !id.contains('/')).then_some(id)
}

/// Whether every server reads the path as we do: no dot segments, escapes, or doubled slashes.
fn is_plain(path: &str) -> bool {
    path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.~:@+".contains(&byte))
        && !path.contains("//")
        && !path.split('/').any(|segment| matches!(segment, "." | ".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_path_leads_out_of_a_passed_one() {
        let configured = [Pattern::new("/custom/*")];
        for path in [
            "/sleep",
            "/metrics",
            "/v1/load_lora_adapter",
            "/v1/responses/..",
            "/v1/responses/../cancel",
            "/v1/responses/../../sleep",
            "/v1/responses/%2e%2e%2f%2e%2e%2fsleep",
            "/v1/responses/a/b",
            "/custom/../sleep",
            "/custom/..;/sleep",
            "/custom/..\\sleep",
            "/custom//sleep",
        ] {
            assert_eq!(passed(path, &configured), None, "{path}");
        }
        assert_eq!(passed("/custom/a/b.json", &configured), Some(Passed::ByModel));
        assert_eq!(passed("/v1/responses/resp_1/cancel", &[]), Some(Passed::StoredResponse("resp_1".into())));
    }
}
