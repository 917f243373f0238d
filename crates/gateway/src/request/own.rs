//! `/weir/`: what a caller can learn of its own use, with only its key.

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use weir_config::Config;
use weir_insight::statement::{StatementQuery, statement};
use weir_insight::why::for_its_caller;
use weir_ledger::{Dimension, Error, Ledger, ListQuery, Order, Selection};
use weir_types::{Lookup, Name, Record};

use super::catalog::Catalog;
use super::identify::Identity;
use crate::accounts::Accounts;
use crate::call::Calls;
use crate::failure::{error_response, json_response};

const MAX_LISTED: u32 = 50;
const LISTED_SPAN: &str = "7d";

/// One at a time, so that callers cannot take the relay's CPU, or the operators' turn at the ledger.
static READS: Semaphore = Semaphore::const_new(1);

pub struct OwnView {
    pub accounts: Arc<Accounts>,
    pub catalog: Arc<Catalog>,
    pub calls: Arc<Calls>,
    pub ledger: Arc<Ledger>,
}

/// The query string of any of the routes.
#[derive(Default, serde::Deserialize)]
struct Parameters {
    month: Option<String>,
    #[serde(default)]
    order: Order,
}

impl OwnView {
    pub async fn answer(
        self: Arc<Self>,
        (lookup, id): (Lookup, Name),
        query: Option<&str>,
        caller: Identity,
        config: Arc<Config>,
    ) -> Response<Bytes> {
        if !config.has_keys() {
            let message = "this gateway has no keys, so it cannot tell whose usage is whose";
            return error_response(StatusCode::NOT_FOUND, "no_keys", message);
        }
        let parameters = serde_urlencoded::from_str(query.unwrap_or_default());
        let turn = READS.acquire().await;
        let read = spawn_blocking(move || {
            let _turn = turn;
            let Parameters { month, order } =
                parameters.map_err(|error| Error::BadQuery(error.to_string()))?;
            match lookup {
                Lookup::OwnUsage => self.usage(&caller, month, &config).map(Some),
                Lookup::OwnRequests => self.requests(&caller, order).map(Some),
                _ => self.request(&caller, &id),
            }
        });
        match read.await {
            Ok(Ok(Some(answer))) => json_response(StatusCode::OK, answer.to_string().into()),
            Ok(Ok(None)) => {
                error_response(StatusCode::NOT_FOUND, "not_found", "this key has no request with this id")
            }
            Ok(Err(Error::BadQuery(message))) => {
                error_response(StatusCode::BAD_REQUEST, "bad_request", &message)
            }
            // The cause names the operator's files and servers.
            _ => error_response(
                StatusCode::INTERNAL_SERVER_ERROR,
                "ledger_unavailable",
                "the ledger cannot be read",
            ),
        }
    }

    fn usage(&self, caller: &Identity, month: Option<String>, config: &Config) -> Result<Value, Error> {
        let query = StatementQuery {
            month,
            by: Some("model".into()),
            tenant: Some(caller.tenant.to_string()),
            key: caller.own_key().map(|key| key.name.to_string()),
            time_zone: config.time_zone.iana_name().map(Into::into),
        };
        self.ledger.catch_up();
        let used = statement(&self.ledger.shared_reader()?, &query, Timestamp::now())?;
        let mut answer = json!({
            "tenant": query.tenant,
            "key": query.key,
            "expires_at": caller.key.as_ref().and_then(|key| key.expires_at),
            "month": used.month,
            "time_zone": used.time_zone,
            "budgets": Vec::from_iter(self.accounts.budgets(&caller.tenant, caller.own_key(), config)),
            "models": self.catalog.names(caller.key.as_deref(), config),
            "by_model": used.lines,
        });
        if let (Some(answer), Value::Object(total)) = (answer.as_object_mut(), json!(used.total)) {
            answer.extend(total);
        }
        Ok(answer)
    }

    fn requests(&self, caller: &Identity, order: Order) -> Result<Value, Error> {
        let selection = Selection { since: Some(LISTED_SPAN.into()), ..selection_of(caller) };
        let query = ListQuery { order, limit: Some(MAX_LISTED), thorough: false, selection };
        self.ledger.catch_up();
        let open = self.calls.open(MAX_LISTED as usize, |record| is_of(caller, record));
        let ended = self.ledger.shared_reader()?.list(&query, Timestamp::now())?;
        let shown = |records: Vec<Record>| Vec::from_iter(records.iter().map(for_its_caller));
        Ok(json!({"open": shown(open), "requests": shown(ended)}))
    }

    fn request(&self, caller: &Identity, id: &str) -> Result<Option<Value>, Error> {
        let mut found = self.calls.find(id, |record| is_of(caller, record));
        if found.is_none() {
            self.ledger.catch_up();
            found = self.ledger.record_among(id, &selection_of(caller))?;
        }
        Ok(found.as_ref().map(for_its_caller))
    }
}

/// A named key sees its own requests, and a key of the config all of its tenant's.
fn selection_of(caller: &Identity) -> Selection {
    let tenant = Selection::default().with(Dimension::Tenant, caller.tenant.as_str());
    caller.own_key().into_iter().fold(tenant, |tenant, key| tenant.with(Dimension::Key, key.name.as_str()))
}

fn is_of(caller: &Identity, record: &Record) -> bool {
    record.tenant == caller.tenant
        && caller.own_key().is_none_or(|key| record.key.as_ref() == Some(&key.name))
}
