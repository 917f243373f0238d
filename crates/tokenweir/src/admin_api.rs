//! Asking a running gateway through its admin port.

use anyhow::{Context, bail};
use http::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use weir_config::KeySource;
use weir_insight::text::printable;

use crate::fetch;

/// It is not a flag, because other users of a machine can read a command line.
const TOKEN_VARIABLE: &str = "TOKENWEIR_ADMIN_TOKEN";

/// The flags of a command that talks to one running gateway.
#[derive(clap::Args)]
pub struct Target {
    /// The running gateway's admin address
    #[arg(
        long,
        global = true,
        value_name = "ADDR",
        env = "TOKENWEIR_ADMIN",
        default_value = "127.0.0.1:8401"
    )]
    pub admin: String,
    /// Print the gateway's answer as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// For a gateway that is started here.
pub fn token_source() -> Option<KeySource> {
    token().map(|_| KeySource::Env(TOKEN_VARIABLE.into()))
}

fn token() -> Option<String> {
    let tokens = std::env::var(TOKEN_VARIABLE).ok()?;
    tokens.split_whitespace().next().map(Into::into)
}

pub fn get<T: DeserializeOwned>(admin: &str, route: &str, parameters: &impl Serialize) -> anyhow::Result<T> {
    let url = format!("{}?{}", url(admin, route), serde_urlencoded::to_string(parameters)?);
    ask(admin, |headers| fetch::get(&url, headers))
}

pub fn post<T: DeserializeOwned>(admin: &str, route: &str, body: &Value) -> anyhow::Result<T> {
    send(Method::POST, admin, route, body)
}

pub fn send<T: DeserializeOwned>(
    method: Method,
    admin: &str,
    route: &str,
    body: &Value,
) -> anyhow::Result<T> {
    ask(admin, |headers| fetch::send_json(method, &url(admin, route), headers, body))
}

fn url(admin: &str, route: &str) -> String {
    format!("{}/api/v1/{route}", admin.trim_end_matches('/'))
}

fn ask<T: DeserializeOwned>(
    admin: &str,
    send: impl FnOnce(&[(&str, &str)]) -> anyhow::Result<(u16, Vec<u8>)>,
) -> anyhow::Result<T> {
    let bearer = token().map(|token| format!("Bearer {token}"));
    let (status, body) = send(bearer.as_deref().map(|bearer| ("authorization", bearer)).as_slice())?;
    let wrong_port = || format!("{admin} answered {status}, but not as a gateway's admin port does");
    if (200..300).contains(&status) {
        return serde_json::from_slice(&body).with_context(wrong_port);
    }
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    let message = answer["error"]["message"].as_str().with_context(wrong_port)?;
    let cause = message.lines().map(printable).collect::<Vec<_>>().join("\n");
    match answer["error"]["code"].as_str() {
        Some("invalid_token") => bail!("{cause}; put the token in {TOKEN_VARIABLE}"),
        Some("unknown_path") => bail!("{admin} is the gateway's port for clients; give its admin port"),
        _ => bail!("{cause}"),
    }
}
