//! Holds a request to what its tenant may do, and sets how long it may wait. What comes out is work for an engine.
//!
//! The limits on a tenant's tokens and concurrency are the queue's, since a shared answer costs neither.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, header};
use parking_lot::Mutex;
use weir_accounts::Key;
use weir_config::{Config, WhenSpent};
use weir_sched::{Arrival, Attempt, Degradation, Patience};
use weir_types::{Name, Reason};
use weir_wire::{RequestFields, keep_alive};

use super::catalog::{Catalog, may_use};
use super::held::Held;
use super::identify::Identity;
use super::model::check_allowed;
use super::notes;
use super::session::named_session;
use super::stored::StoredResponses;
use crate::accounts::Accounts;
use crate::backend::Backend;
use crate::call::{Call, Calls};
use crate::dispatcher::Dispatcher;
use crate::failure::Failure;
use crate::headers::REQUEST_ID;
use crate::net::upstream::Outbound;

/// With these a request names its place in vLLM's or SGLang's own queue.
const PRIORITY_HEADERS: [&str; 2] = ["x-vllm-priority", "x-override-priority"];
/// Node's `fetch` gives up on a response's head after this long, whatever timeout its caller has set.
const NODE_PATIENCE: Duration = Duration::from_secs(300);

pub struct Limiter {
    pub dispatcher: Arc<Dispatcher>,
    pub accounts: Arc<Accounts>,
    pub catalog: Arc<Catalog>,
    pub stored: Arc<StoredResponses>,
    pub patience: Arc<Mutex<Patience>>,
}

/// The request as it goes to an engine. It is kept only until an answer has begun.
pub struct Upload {
    pub request: Outbound,
    /// `None` for a batch, whose parts have their own.
    pub _held: Option<Held>,
}

/// What it takes to read the answer, and to pass it on.
#[derive(Clone)]
pub struct RequestMeta {
    pub fields: RequestFields,
    pub usage_added: bool,
    pub key: Option<Arc<Key>>,
    /// Its tenant, where tenants are verified.
    pub owner: Option<Name>,
    /// The id of the response that it continues: the engine's, and the caller's.
    pub previous: Option<Box<(Name, Name)>>,
}

pub struct Prepared {
    pub arrival: Arrival,
    pub upload: Upload,
    pub meta: RequestMeta,
    /// Without the edit that asks for usage.
    pub body: Bytes,
    /// What it gives up, unless a full answer can be had for nothing.
    pub degradation: Option<Degradation>,
}

impl Limiter {
    pub async fn limit(
        &self,
        call: &Call,
        mut identity: Identity,
        mut fields: RequestFields,
        mut upload: Upload,
        config: &Config,
    ) -> Result<Box<Prepared>, Failure> {
        refuse_if_paused(&identity, config)?;
        check_allowed(&self.catalog, fields.model.as_ref(), identity.key.as_deref(), config)?;
        if self.is_past_budget(&identity.tenant, identity.own_key(), &identity.class, config)? {
            demote(call, &mut identity, config);
        }
        if identity.is_lowered {
            call.set_options(|options| options.is_class_lowered = true);
        }
        let request = &mut upload.request;
        let (owner, asked_for) = (identity.owner(config), fields.previous_response_id.clone());
        let holder = self.confine(&identity, &mut fields, request, config).await?;
        let previous =
            fields.previous_response_id.clone().zip(asked_for).filter(|(bare, given)| bare != given);
        let (id, attempt) = call.describe(|record| (record.id.clone(), record.attempt)).unwrap_or_default();
        if let Ok(id) = HeaderValue::from_bytes(id.as_bytes()) {
            request.headers.insert(REQUEST_ID, id);
        }
        let arrival = Arrival {
            arrived: call.arrived,
            patience: self.patience(call, &identity, &fields, request, config)?,
            session: named_session(&identity.tenant, &request.headers, fields.session.as_ref()),
            key: identity.own_key().map(|key| key.name.clone()),
            tenant: identity.tenant,
            class: identity.class,
            model: fields.model.clone().or_else(|| self.catalog.model_for(fields.route)),
            route: fields.route,
            streamed: fields.streamed,
            prompt: std::mem::take(&mut fields.prompt),
            max_tokens: fields.max_tokens,
            choices: fields.choices,
            backend: holder.map(|backend| backend.id),
            attempt: Attempt { number: attempt, fingerprint: None },
        };
        let may_degrade = config.classes.get(&arrival.class).is_some_and(|class| class.degrade.is_some());
        let degradation = may_degrade
            .then(|| self.dispatcher.tell(|scheduler, now| scheduler.degradation(now, &arrival)))
            .flatten()
            .map(|it| Degradation {
                model: it.model.filter(|it| may_use(identity.key.as_deref(), it, config)),
                ..it
            })
            .filter(|it| it.model.is_some() || it.max_tokens.is_some());
        let body = request.body[0].clone();
        let edited = fields.ask_for_usage(&body).filter(|_| config.ask_usage);
        let usage_added = edited.map(|edited| request.body = edited).is_some();
        if fields.streamed {
            request.leave_read_buffer();
        }
        let meta =
            RequestMeta { fields, usage_added, key: identity.key, owner, previous: previous.map(Box::new) };
        Ok(Box::new(Prepared { arrival, upload, meta, body, degradation }))
    }

    /// `true` where the operator has chosen that it goes on as batch.
    fn is_past_budget(
        &self,
        tenant: &Name,
        key: Option<&Key>,
        class: &str,
        config: &Config,
    ) -> Result<bool, Failure> {
        let spent = self
            .accounts
            .budgets(tenant, key, config)
            .filter(|it| it.is_exhausted() && !config.observes(class));
        // Of two that refuse, the caller must wait for the later one.
        match spent.max_by_key(|it| (it.budget.when_spent == WhenSpent::Refuse, it.renews_at)) {
            Some(spent) if spent.budget.when_spent == WhenSpent::Refuse => {
                Err(Failure::budget_exhausted(spent))
            }
            spent => Ok(spent.is_some()),
        }
    }

    /// A long queue would otherwise go on spending. What an engine has is never cut.
    pub fn refuse_waiting_past_budget(&self, calls: &Calls, config: &Config) {
        for call in calls.all().into_iter().filter(|call| call.is_waiting()) {
            let names =
                call.describe(|record| (record.tenant.clone(), record.key.clone(), record.class.clone()));
            let Some((tenant, key, class)) = names else { continue };
            let key = key.and_then(|name| self.accounts.keys.read().named(&tenant, &name).next().cloned());
            if let Err(failure) = self.is_past_budget(&tenant, key.as_deref(), &class, config) {
                call.fail(failure);
            }
        }
    }

    /// Edits out what would reach beyond the tenant: a place in the engine's queue, or another's stored response.
    /// Gives the backend that holds the response which it continues.
    pub async fn confine(
        &self,
        identity: &Identity,
        fields: &mut RequestFields,
        request: &mut Outbound,
        config: &Config,
    ) -> Result<Option<Arc<Backend>>, Failure> {
        if let Some(model) = fields.model.as_ref().filter(|_| self.catalog.needs_callers_keys()) {
            Box::pin(self.catalog.learn(model, request)).await;
        }
        let owner = identity.owner(config);
        let previous = match &fields.previous_response_id {
            Some(id) => Some(Box::pin(self.stored.find(id, owner.as_ref(), request)).await?),
            None => None,
        };
        let chosen =
            fields.request_id.as_ref().zip(owner).map(|(id, owner)| self.stored.chosen_id(id, &owner));
        let mut edits = Vec::new();
        if identity.is_capped {
            PRIORITY_HEADERS.iter().for_each(|name| _ = request.headers.remove(*name));
            edits.extend(fields.has_priority.then_some(("priority", None)));
        }
        let bare = previous
            .as_ref()
            .map(|found| &found.id)
            .filter(|id| Some(*id) != fields.previous_response_id.as_ref());
        edits.extend(bare.map(|id| ("previous_response_id", Some(id.as_str()))));
        edits.extend(chosen.as_deref().map(|id| ("request_id", Some(id))));
        if !edits.is_empty() {
            let malformed =
                || Failure::saying(Reason::MalformedBody, "the request body is not a JSON object");
            request.set_body(fields.edit(&request.body[0], &edits).ok_or_else(malformed)?);
        }
        Ok(previous.and_then(|found| found.backend))
    }

    /// A stream is kept alive. An unstreamed request cannot be, so it must be refused before its caller hangs up.
    fn patience(
        &self,
        call: &Call,
        identity: &Identity,
        fields: &RequestFields,
        request: &Outbound,
        config: &Config,
    ) -> Result<Option<Duration>, Failure> {
        let stated = notes::patience(&request.headers)?;
        let agent = request.headers.get(header::USER_AGENT).map_or(&[][..], HeaderValue::as_bytes);
        let software = (!fields.streamed).then(|| {
            foldhash::fast::FixedState::default().hash_one((&identity.tenant, agent, fields.route, stated))
        });
        call.set_options(|options| {
            let is_codex = || agent.starts_with(b"codex") || request.headers.contains_key("originator");
            let is_kept_alive = fields.streamed && !config.observes(&identity.class);
            options.keep_alive = is_kept_alive.then(|| keep_alive(fields.route, is_codex()));
            (options.software, options.is_background) = (software, fields.is_background);
        });
        let Some(software) = software else { return Ok(stated) };
        let is_node = request.headers.get("x-stainless-runtime").is_some_and(|runtime| runtime == "node")
            || [&b"node"[..], b"undici", b"opencode"].iter().any(|name| agent.starts_with(name));
        let learned = self.patience.lock().of(call.arrived, software);
        Ok([stated, learned, is_node.then_some(NODE_PATIENCE)].into_iter().flatten().min())
    }
}

fn demote(call: &Call, identity: &mut Identity, config: &Config) {
    if let Some((name, batch)) =
        config.classes.get_key_value("batch").filter(|(_, it)| it.priority < identity.priority)
    {
        (identity.class, identity.priority, identity.is_lowered) = (name.clone(), batch.priority, true);
        call.describe(|record| record.class = name.clone());
    }
    identity.is_capped = true;
}

pub fn refuse_if_paused(identity: &Identity, config: &Config) -> Result<(), Failure> {
    let is_paused = config.tenants.get(&identity.tenant).is_some_and(|tenant| tenant.paused);
    if is_paused { Err(Failure::of(Reason::Paused)) } else { Ok(()) }
}
