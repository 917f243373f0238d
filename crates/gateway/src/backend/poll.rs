//! Asks an engine whether it is healthy, and what it serves.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;
use weir_sched::Models;
use weir_wire::{Engine, Model, read_models};

use super::{Backend, MAX_POLL_BYTES};
use crate::gateway::Gateway;

const WHILE_READY: Duration = Duration::from_secs(2);
const WHILE_UNREADY: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(5);

pub async fn health_and_models(gateway: &Gateway, backend: &Backend) {
    if !backend.settings().models.is_empty() && (backend.models().is_none() || backend.view().hides_models) {
        set_models(gateway, backend, Vec::new());
    }
    loop {
        let mut health = check_health(backend).await;
        if !matches!(health, Some(Err(_))) {
            health = poll_models(gateway, backend).await.filter(|_| health.is_none()).or(health);
        }
        // A busy engine may be slow to answer. Its progress on our work is then the better judge.
        let silent = (backend.sequences() == 0).then(|| Err("it does not answer health checks".into()));
        if let Some(health) = health.or(silent) {
            set_health(gateway, backend, health);
        }
        sleep(if backend.is_ready() { WHILE_READY } else { WHILE_UNREADY }).await;
    }
}

/// `None` if it says nothing either way.
async fn check_health(backend: &Backend) -> Option<Result<(), String>> {
    // SGLang generates a token for each check.
    if backend.view().engine == Some(Engine::Sglang) {
        return None;
    }
    match backend.origin().get("/health", MAX_POLL_BYTES, PATIENCE).await {
        Ok((head, _)) if head.status.is_success() => Some(Ok(())),
        // Ollama has no such route.
        Ok((head, _)) if !head.status.is_server_error() || head.status == 501 => None,
        Ok((head, _)) => Some(Err(format!("/health answers {}", head.status))),
        Err(error) => unreachable(&error),
    }
}

/// Also gives what the answer says of its health.
async fn poll_models(gateway: &Gateway, backend: &Backend) -> Option<Result<(), String>> {
    let (head, body) = match backend.origin().get("/v1/models", MAX_POLL_BYTES, PATIENCE).await {
        Ok(answer) => answer,
        Err(error) => return unreachable(&error),
    };
    if head.status.is_server_error() && head.status != 501 {
        return Some(Err(format!("/v1/models answers {}", head.status)));
    }
    match read_models(&body) {
        Ok(models) if head.status.is_success() => set_models(gateway, backend, models),
        _ if !std::mem::replace(&mut backend.view().hides_models, true)
            && backend.settings().models.is_empty() =>
        {
            tracing::warn!(
                "{}: /v1/models gives no list ({}), so it is sent any model that no other backend lists; \
                 {}",
                backend.name,
                head.status,
                if head.status == 404 {
                    "check its URL, or set its models"
                } else {
                    "set its api_key or models"
                },
            );
        }
        _ => {}
    }
    Some(Ok(()))
}

fn unreachable(error: &io::Error) -> Option<Result<(), String>> {
    (error.kind() != io::ErrorKind::TimedOut).then(|| Err(error.to_string()))
}

fn set_health(gateway: &Gateway, backend: &Backend, health: Result<(), String>) {
    let is_healthy = health.is_ok();
    let mut view = backend.view();
    view.restarted |= is_healthy && matches!(view.health, Some(Err(_)));
    view.health = Some(health);
    drop(view);
    gateway.dispatcher.tell(|scheduler, now| scheduler.handle_health(now, backend.id, is_healthy));
}

fn set_models(gateway: &Gateway, backend: &Backend, listed: Vec<Model>) {
    let engine = listed.iter().find_map(|model| Engine::from_owner(model.owned_by.as_ref()?));
    let models: Arc<[Model]> = as_configured(&backend.settings(), listed).into();
    let names = models.iter().flat_map(|model| {
        let limit = backend.settings().context_tokens.or(model.context_tokens);
        model.aliases.iter().chain([&model.id]).map(move |name| (name.clone(), limit))
    });
    let main = models.first().map(|model| model.id.clone()).unwrap_or_default();
    let known = Models { main, context_limits: names.collect() };
    // The scheduler first, so that a ready backend is one that requests are routed to.
    gateway.dispatcher.tell(|scheduler, _| scheduler.handle_models(backend.id, known));
    let mut view = backend.view();
    (view.models, view.hides_models, view.engine) = (Some(models), false, view.engine.or(engine));
}

/// The config's list decides, and the engine's adds what it knows of each.
fn as_configured(settings: &weir_config::Backend, listed: Vec<Model>) -> Vec<Model> {
    if settings.models.is_empty() {
        return listed;
    }
    let entries: Vec<_> = settings
        .models
        .iter()
        .map(|id| json!({"id": id, "object": "model", "created": 0, "owned_by": "tokenweir"}))
        .collect();
    let bare = read_models(json!({"data": entries}).to_string().as_bytes()).unwrap_or_default();
    bare.into_iter()
        .map(|bare| listed.iter().find(|model| model.id == bare.id).cloned().unwrap_or(bare))
        .collect()
}
