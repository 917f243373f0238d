//! Who may use the admin port: its tokens, the names that it answers to, and no writes from other sites.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use weir_config::Config;

use super::ApiError;
use crate::credentials::{Keys, Permission};
use crate::gateway::Gateway;
use crate::ledger_options::host_name;

pub const NO_TOKEN: &str = "the admin port listens beyond loopback, so it answers only /healthz and /readyz \
    until it has a token; set TOKENWEIR_ADMIN_TOKEN or access.admin_token";

/// A browser gives the token as the password, under any name.
fn right(tokens: &Keys<Permission>, headers: &HeaderMap) -> Option<Permission> {
    let (scheme, given) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let token = match scheme.to_ascii_lowercase().as_str() {
        "bearer" => given.into(),
        "basic" => {
            BASE64_STANDARD.decode(given.trim()).ok()?.splitn(2, |&byte| byte == b':').nth(1)?.to_vec()
        }
        _ => return None,
    };
    tokens.holder(token.trim_ascii()).copied()
}

pub async fn check(
    State((gateway, is_exposed)): State<(Arc<Gateway>, bool)>,
    request: Request,
    next: Next,
) -> Response {
    let Err(error) = judge(&gateway, is_exposed, &request) else { return next.run(request).await };
    let mut response = error.into_response();
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static("Basic realm=\"tokenweir\", charset=\"UTF-8\"");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

fn judge(gateway: &Gateway, is_exposed: bool, request: &Request) -> Result<(), ApiError> {
    let refuse = |status, code, message: &str| Err(ApiError { status, code, message: message.into() });
    let (config, credentials, headers) = (gateway.config(), gateway.current.credentials(), request.headers());
    let given = headers.get(header::HOST).map(|host| host.to_str().unwrap_or_default());
    let host = request.uri().authority().map(Authority::as_str).or(given);
    if host.is_some_and(|host| !is_expected(host, &config)) {
        let message = "the admin port does not answer to this host name; add it to access.admin_hosts";
        return refuse(StatusCode::FORBIDDEN, "unexpected_host", message);
    }
    let is_write = !request.method().is_safe();
    if is_write && is_cross_site(headers, host) {
        return refuse(
            StatusCode::FORBIDDEN,
            "cross_site",
            "a page of another site may not change anything here",
        );
    }
    let tokens = &credentials.admins;
    match right(tokens, headers) {
        Some(Permission::Read) if is_write => {
            refuse(StatusCode::FORBIDDEN, "read_only", "this token may only read")
        }
        Some(_) => Ok(()),
        None if !tokens.is_empty() => refuse(
            StatusCode::UNAUTHORIZED,
            "invalid_token",
            "the admin token is missing or wrong (a browser takes it as the password)",
        ),
        None if is_exposed && !config.access.admin_open => {
            refuse(StatusCode::UNAUTHORIZED, "no_token_set", NO_TOKEN)
        }
        None => Ok(()),
    }
}

/// Someone else's name can be made to lead here, and their page would then count as our own. An address cannot.
fn is_expected(host: &str, config: &Config) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let linked = config.alerts.external_url.as_ref().and_then(|url| url.parse::<Uri>().ok());
    let bound = config.admin.rsplit_once(':').map(|(host, _)| host);
    let is_named = |own: &str| own.eq_ignore_ascii_case(&name);
    name.parse::<IpAddr>().is_ok()
        || [Some("localhost"), bound, linked.as_ref().and_then(Uri::host)].into_iter().flatten().any(is_named)
        || config.access.admin_hosts.iter().any(|pattern| pattern.matches(&name))
        || is_named(&host_name())
}

/// Only browsers send either header, and on plain HTTP only the second.
fn is_cross_site(headers: &HeaderMap, host: Option<&str>) -> bool {
    match (headers.get("sec-fetch-site"), headers.get(header::ORIGIN)) {
        (Some(site), _) => site != "same-origin" && site != "none",
        (None, Some(origin)) => {
            let from = origin.to_str().ok().and_then(|origin| Some(origin.split_once("://")?.1));
            from.zip(host).is_none_or(|(from, host)| !from.eq_ignore_ascii_case(host))
        }
        (None, None) => false,
    }
}
