//! `/api/v1/reload` and `/api/v1/upgrade`, which do what SIGHUP and SIGUSR2 do, and say how that went.

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use tokio::sync::oneshot;

use super::{Answer, ApiError, Shared};
use crate::control::{ProcessCommand, Reloaded, Upgraded};
use crate::gateway::Gateway;

pub async fn reload(State(gateway): Shared) -> Answer<Reloaded> {
    send(&gateway, ProcessCommand::Reload, "reload_refused").await
}

pub async fn upgrade(State(gateway): Shared) -> Answer<Upgraded> {
    send(&gateway, ProcessCommand::Upgrade, "upgrade_failed").await
}

async fn send<T>(
    gateway: &Gateway,
    command: fn(oneshot::Sender<Result<T, String>>) -> ProcessCommand,
    code: &'static str,
) -> Answer<T> {
    let (reply, result) = oneshot::channel();
    if let Some(commands) = gateway.commands.get() {
        let _ = commands.send(command(reply)).await;
    } else {
        drop(reply);
    }
    let result =
        result.await.unwrap_or_else(|_| Err("this gateway is stopping, or was not started by serve".into()));
    result.map(Json).map_err(|message| ApiError { status: StatusCode::UNPROCESSABLE_ENTITY, code, message })
}
