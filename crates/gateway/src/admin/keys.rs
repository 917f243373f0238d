//! `/api/v1/keys`: making, listing, changing and revoking named keys. Each change is an event in the ledger.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::routing::{delete, get};
use axum::{Json, Router};
use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use weir_accounts::{Key, KeyError, secret_from};
use weir_config::{Budget, Config, Pattern, Port};
use weir_ledger::parse_span;
use weir_types::{Name, ServiceEvent, ServiceEventKind};
use weir_wire::to_name;

use super::{Answer, ApiError, Shared, off_thread};
use crate::gateway::Gateway;
use crate::ledger_options::host_name;
use crate::store::random_secret;

const MAX_MODELS: usize = 100;
/// The other gateways of a fleet read a change within a few milliseconds.
const TIME_TO_SPREAD: Duration = Duration::from_millis(100);

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/api/v1/keys", get(list).post(add))
        .route("/api/v1/keys/{tenant}/{name}", delete(revoke).patch(change))
        .route("/api/v1/budgets", get(budgets))
}

/// In a change, a field that is left out stays as it is, and `null` clears it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    tenant: Option<Name>,
    name: Option<Name>,
    #[serde(default, deserialize_with = "given")]
    expires_at: Option<Option<Timestamp>>,
    expires_in: Option<String>,
    #[serde(default, deserialize_with = "given")]
    models: Option<Option<Vec<Name>>>,
    #[serde(default, deserialize_with = "given")]
    budget: Option<Option<Budget>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Filter {
    tenant: Option<Name>,
    name: Option<Name>,
    /// With those that are revoked.
    #[serde(default)]
    all: bool,
}

fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

impl Written {
    fn to_change(&self, now: Timestamp, config: &Config) -> Result<impl Fn(&mut Key) + use<>, ApiError> {
        let expires_at = match (&self.expires_in, self.expires_at) {
            (Some(_), Some(_)) => {
                return Err(ApiError::bad_request("give expires_in or expires_at, not both"));
            }
            (Some(span), _) => {
                Some(Some(now.checked_add(parse_span("expires_in", span)?).map_err(ApiError::bad_request)?))
            }
            (None, at) => at,
        };
        if expires_at.flatten().is_some_and(|at| at <= now) {
            return Err(ApiError::bad_request("the key would have expired already"));
        }
        let (models, budget) = (self.models.clone().map(Option::unwrap_or_default), self.budget);
        if models.as_ref().is_some_and(|models| models.len() > MAX_MODELS) {
            return Err(ApiError::bad_request(format!(
                "a key can name {MAX_MODELS} models at most; use a * to match more"
            )));
        }
        models.iter().flatten().try_for_each(|model| checked("model", Some(model)).map(drop))?;
        if budget.flatten().is_some_and(|budget| budget.is_in_cost()) && config.prices.is_empty() {
            return Err(ApiError::bad_request(Budget::NEEDS_PRICES));
        }
        Ok(move |key: &mut Key| {
            (key.expires_at, key.budget) =
                (expires_at.unwrap_or(key.expires_at), budget.unwrap_or(key.budget));
            if let Some(models) = &models {
                key.models = models.iter().map(|model| Pattern::new(model)).collect();
            }
        })
    }
}

/// A name must also be able to stand in a path, where clients drop `.` and `..`.
fn checked(field: &str, name: Option<&Name>) -> Result<Name, ApiError> {
    let is_plain = |name: &&Name| {
        to_name(name.as_bytes()).as_ref() == Some(name)
            && !name.contains(char::is_control)
            && !matches!(name.as_str(), "." | "..")
    };
    let message = || format!("{field} must be 1 to 256 bytes of text, with no space at either end");
    name.filter(is_plain).cloned().ok_or_else(|| ApiError::bad_request(message()))
}

async fn add(State(gateway): Shared, written: Result<Json<Written>, JsonRejection>) -> Answer<Value> {
    let (Json(written), now, config) = (written?, Timestamp::now(), gateway.config());
    let (tenant, name) =
        (checked("tenant", written.tenant.as_ref())?, checked("name", written.name.as_ref())?);
    let secret = secret_from(random_secret().map_err(ApiError::internal)?);
    let mut key = Key::new(&secret, tenant, name, now);
    written.to_change(now, &config)?(&mut key);
    off_thread(move || {
        let refuse =
            |error| ApiError::internal(format!("no key was made, since a restart would lose it: {error}"));
        gateway.store.error().map_or(Ok(()), |error| Err(refuse(error)))?;
        gateway.accounts.change_keys(|keys| keys.plan_adding(key.clone()))?;
        gateway.control.require_keys();
        let mut answer = tell(&gateway, "made", &key);
        (answer["key"], answer["url"]) = (json!(secret), json!(gateway_url(&gateway)));
        answer["is_first"] = json!(!config.has_keys());
        Ok(Json(answer))
    })
    .await
}

async fn change(
    State(gateway): Shared,
    Path(named): Path<(Name, Name)>,
    written: Result<Json<Written>, JsonRejection>,
) -> Answer<Value> {
    let Json(written) = written?;
    if written.tenant.is_some() || written.name.is_some() {
        return Err(ApiError::bad_request("a key keeps its tenant and its name"));
    }
    let change = written.to_change(Timestamp::now(), &gateway.config())?;
    apply(gateway, named, "changed", change).await
}

async fn revoke(State(gateway): Shared, Path(named): Path<(Name, Name)>) -> Answer<Value> {
    apply(gateway, named, "revoked", |key| key.revoked_at = Some(key.changed_at)).await
}

async fn apply(
    gateway: Arc<Gateway>,
    (tenant, name): (Name, Name),
    verb: &'static str,
    change: impl Fn(&mut Key) + Send + 'static,
) -> Answer<Value> {
    let is_in_fleet = gateway.fleet.status().is_some();
    let answer = off_thread(move || {
        let changed = gateway
            .accounts
            .change_keys(|keys| keys.plan_change((&tenant, &name), Timestamp::now(), change))?;
        Ok(json!(changed.map(|key| tell(&gateway, verb, &key))))
    });
    let answer = answer.await?;
    if is_in_fleet {
        tokio::time::sleep(TIME_TO_SPREAD).await;
    }
    Ok(Json(answer))
}

async fn list(State(gateway): Shared, filter: Result<Query<Filter>, QueryRejection>) -> Answer<Value> {
    let Query(Filter { tenant, name, all }) = filter?;
    off_thread(move || {
        let is = |wanted: &Option<Name>, given: &Name| wanted.as_ref().is_none_or(|wanted| wanted == given);
        let mut keys: Vec<_> = gateway.accounts.keys.read().all().cloned().collect();
        keys.retain(|key| {
            is(&tenant, &key.tenant) && is(&name, &key.name) && (all || key.revoked_at.is_none())
        });
        let keys: Vec<_> = keys.iter().map(|key| describe(&gateway, key)).collect();
        Ok(Json(json!({"keys": keys, "requires_keys": gateway.config().has_keys()})))
    })
    .await
}

async fn budgets(State(gateway): Shared) -> Answer<Value> {
    off_thread(move || Ok(Json(json!({"budgets": gateway.accounts.all_budgets(&gateway.config())})))).await
}

/// Without its hash.
fn describe(gateway: &Gateway, key: &Key) -> Value {
    let Key { tenant, name, created_at, expires_at, revoked_at, models, .. } = key;
    let state = match (revoked_at, key.works_at(Timestamp::now())) {
        (Some(_), _) => "revoked",
        (None, false) => "expired",
        (None, true) => "active",
    };
    let budgets: Vec<_> = gateway.accounts.budgets(tenant, Some(key), &gateway.config()).collect();
    let [budget, tenant_budget] =
        [true, false].map(|is_own| budgets.iter().find(|it| it.account.key.is_some() == is_own));
    json!({
        "tenant": tenant, "name": name, "state": state, "created_at": created_at, "expires_at": expires_at,
        "revoked_at": revoked_at, "models": models, "budget": budget, "tenant_budget": tenant_budget,
    })
}

/// Notes the change, and gives the answer to it.
fn tell(gateway: &Gateway, verb: &str, key: &Key) -> Value {
    let text = format!("{verb} the key {} of the tenant {}", key.name, key.tenant);
    let (at, kind) = (Timestamp::now(), ServiceEventKind::Action);
    gateway.events.note(ServiceEvent { at, backend: None, kind, text, settings: Default::default() });
    let unsaved = gateway.store.error().map(|error| format!("a restart would undo this: {error}"));
    let mut answer = describe(gateway, key);
    answer["warning"] = json!(unsaved.or_else(|| gateway.fleet.why_keys_are_not_shared().map(Into::into)));
    answer
}

/// As well as it can be known from here.
fn gateway_url(gateway: &Gateway) -> String {
    let scheme = if gateway.config().tls.ports.contains(&Port::Gateway) { "https" } else { "http" };
    match gateway.listen.ip().is_unspecified() {
        true => format!("{scheme}://{}:{}", host_name(), gateway.listen.port()),
        false => format!("{scheme}://{}", gateway.listen),
    }
}

impl From<KeyError> for ApiError {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::Unknown(..) => Self::not_found(error),
            KeyError::Taken(..) => {
                Self { status: StatusCode::CONFLICT, code: "name_taken", message: error.to_string() }
            }
            KeyError::TooMany => Self::bad_request(error),
        }
    }
}
