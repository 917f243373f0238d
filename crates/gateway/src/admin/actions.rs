//! `/api/v1/actions`: what an operator can do to a running gateway. Each is an event in the ledger.

use std::num::{NonZeroU32, NonZeroU64};

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use jiff::Timestamp;
use serde::Deserialize;
use weir_config::{Change, Config, Overlay};
use weir_types::{Name, Reason, ServiceEvent, ServiceEventKind};
use weir_wire::to_name;

use super::{Answer, ApiError, Shared, off_thread};
use crate::failure::Failure;
use crate::gateway::Gateway;

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    Drain { backend: Name },
    Pause { tenant: Name },
    Throttle { tenant: Name, tokens_per_minute: Option<NonZeroU64>, max_concurrency: Option<NonZeroU32> },
    Resume { backend: Option<Name>, tenant: Option<Name> },
    Cancel { id: Name },
    Observe { class: Option<Name>, backend: Option<Name> },
    Enforce { class: Option<Name>, backend: Option<Name> },
}

pub async fn take(
    State(gateway): Shared,
    action: Result<Json<Action>, JsonRejection>,
) -> Answer<ServiceEvent> {
    let Json(action) = action?;
    off_thread(move || {
        let before = gateway.config().recorded();
        let (mut text, backend) = carry_out(&gateway, action)?;
        if let Some(error) = gateway.store.error() {
            text = format!("{text}, but a restart would undo it: {error}");
        }
        let mut settings = gateway.config().recorded();
        // A key that is no longer set has changed too.
        let unset: Vec<_> = before.keys().filter(|key| !settings.contains_key(*key)).cloned().collect();
        settings.retain(|key, value| before.get(key) != Some(value));
        settings.extend(unset.into_iter().map(|key| (key, String::new())));
        let event =
            ServiceEvent { at: Timestamp::now(), backend, kind: ServiceEventKind::Action, text, settings };
        gateway.events.note(event.clone());
        Ok(Json(event))
    })
    .await
}

/// Says what was done, and to which backend.
fn carry_out(gateway: &Gateway, action: Action) -> Result<(String, Option<Name>), ApiError> {
    let change = |change| gateway.control.change_overlay(|overlay, base| set(gateway, overlay, change, base));
    match action {
        Action::Drain { backend } => {
            change(Change::Drain { backend: backend.clone(), drain: true })?;
            Ok((format!("draining the backend {backend}"), Some(backend)))
        }
        Action::Pause { tenant } => {
            change(Change::Paused { tenant: tenant.clone(), paused: true })?;
            Ok((format!("paused the tenant {tenant}"), None))
        }
        Action::Throttle { tenant, tokens_per_minute, max_concurrency } => {
            Ok((throttle(gateway, tenant, tokens_per_minute, max_concurrency)?, None))
        }
        Action::Resume { backend: Some(backend), tenant: None } => {
            change(Change::Drain { backend: backend.clone(), drain: false })?;
            Ok((format!("resumed the backend {backend}"), Some(backend)))
        }
        Action::Resume { backend: None, tenant: Some(tenant) } => {
            gateway.control.change_overlay(|overlay, base| {
                let rate = Change::Rate { tenant: tenant.clone(), tokens_per_minute: None };
                let concurrency = Change::Concurrency { tenant: tenant.clone(), max_concurrency: None };
                let mut configured = [rate, concurrency].into_iter().filter_map(|limit| limit.as_in(base));
                configured.try_for_each(|limit| set(gateway, overlay, limit, base))?;
                set(gateway, overlay, Change::Paused { tenant: tenant.clone(), paused: false }, base)
            })?;
            Ok((format!("resumed the tenant {tenant}, with the config's limits"), None))
        }
        Action::Resume { .. } => Err(ApiError::bad_request("resume takes either a backend or a tenant")),
        Action::Cancel { id } => {
            let calls = gateway.calls.named(&id);
            calls.iter().for_each(|call| call.fail(Failure::of(Reason::Cancelled)));
            match calls.len() {
                0 => Err(ApiError::not_found(format!("no open request has the id {id:?}"))),
                1 => Ok((format!("cancelled the request {id}"), None)),
                count => Ok((format!("cancelled {count} requests with the id {id}"), None)),
            }
        }
        Action::Observe { class, backend } => switch(gateway, true, class, backend),
        Action::Enforce { class, backend } => switch(gateway, false, class, backend),
    }
}

/// A limit that is not given stays as it is.
fn throttle(
    gateway: &Gateway,
    tenant: Name,
    tokens_per_minute: Option<NonZeroU64>,
    max_concurrency: Option<NonZeroU32>,
) -> Result<String, ApiError> {
    let limits = [
        tokens_per_minute.map(|tokens| format!("{tokens} tokens a minute")),
        max_concurrency.map(|requests| format!("{requests} at once")),
    ];
    let limits = limits.into_iter().flatten().collect::<Vec<_>>().join(" and ");
    if limits.is_empty() {
        return Err(ApiError::bad_request("throttle takes tokens_per_minute, max_concurrency or both"));
    }
    let config = gateway.config();
    let changes = [
        tokens_per_minute
            .map(|max| Change::Rate { tenant: tenant.clone(), tokens_per_minute: Some(max.get()) }),
        max_concurrency
            .map(|max| Change::Concurrency { tenant: tenant.clone(), max_concurrency: Some(max.get()) }),
    ];
    gateway.control.change_overlay(|overlay, base| {
        changes.into_iter().flatten().try_for_each(|change| set(gateway, overlay, change, base))
    })?;
    let is_observing = config.classes.keys().any(|class| config.observes(class));
    let caveat = if is_observing { ", except in classes that are only observed" } else { "" };
    Ok(format!("throttled the tenant {tenant} to {limits}{caveat}"))
}

fn switch(
    gateway: &Gateway,
    observe: bool,
    class: Option<Name>,
    backend: Option<Name>,
) -> Result<(String, Option<Name>), ApiError> {
    let (subject, change) = match (class, backend.clone()) {
        (None, None) => (String::new(), Change::Observe(observe)),
        (Some(class), None) => {
            (format!(" the class {class}"), Change::ClassObserve { class, observe: Some(observe) })
        }
        (None, Some(backend)) => {
            (format!(" on the backend {backend}"), Change::BackendObserve { backend, observe: Some(observe) })
        }
        (Some(_), Some(_)) => return Err(ApiError::bad_request("give a class or a backend, not both")),
    };
    gateway.control.change_overlay(|overlay, base| {
        if subject.is_empty() {
            overlay.clear_observing();
        }
        set(gateway, overlay, change, base)
    })?;
    Ok((format!("{}{subject}", if observe { "observing" } else { "enforcing" }), backend))
}

fn set(gateway: &Gateway, overlay: &mut Overlay, change: Change, base: &Config) -> Result<(), ApiError> {
    let unknown = |kind, name: &Name, known: Vec<&str>| {
        Err(ApiError::not_found(weir_config::unknown(kind, name, known.into_iter())))
    };
    let is_known = change.as_in(base).is_some();
    match &change {
        Change::ClassObserve { class, .. } if !is_known => {
            unknown("class", class, base.classes.keys().map(Name::as_str).collect())
        }
        Change::BackendObserve { backend, .. } | Change::Drain { backend, .. } if !is_known => {
            unknown("backend", backend, base.backends.iter().map(|backend| backend.name.as_str()).collect())
        }
        Change::Paused { tenant, .. } | Change::Rate { tenant, .. } | Change::Concurrency { tenant, .. } => {
            // Otherwise callers name their own tenants, and one may be stopped before it is seen.
            let only_keys_name = gateway.config().has_keys() && base.access.trusted_proxies.is_empty();
            if only_keys_name
                && !base.tenants.contains_key(tenant)
                && !gateway.accounts.keys.read().has_tenant(tenant)
            {
                unknown("tenant", tenant, base.tenants.keys().map(Name::as_str).collect())
            } else if to_name(tenant.as_bytes()).as_ref() != Some(tenant) {
                Err(ApiError::bad_request(
                    "a tenant's name is 1 to 256 bytes of text, with no space at either end",
                ))
            } else {
                Ok(())
            }
        }
        _ => Ok(()),
    }?;
    let is_full = || ApiError::bad_request("too many changes are in force; move some into the config");
    overlay.set(change, base).then_some(()).ok_or_else(is_full)
}
