//! The models of all the backends. One that lists them only for a key is asked with the caller's, which is not kept.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response, StatusCode, header};
use tokio::task::JoinSet;
use weir_accounts::Key;
use weir_config::Config;
use weir_sched::is_same_model;
use weir_types::{Name, Reason, Route};
use weir_wire::{Engine, Model, merge_models, merge_ollama_models, read_models};

use crate::backend::{Backend, Backends, MAX_POLL_BYTES, set_models};
use crate::dispatcher::Dispatcher;
use crate::failure::{Failure, json_response};
use crate::net::upstream::{Head, Outbound};

const PATIENCE: Duration = Duration::from_secs(5);
/// A list that took a caller's key is asked for again after this long, and sooner for a model that none lists.
const ASK_EVERY: Duration = Duration::from_secs(30);
const ASK_FOR_UNLISTED_EVERY: Duration = Duration::from_secs(1);

pub struct Catalog {
    backends: Arc<Backends>,
    dispatcher: Arc<Dispatcher>,
}

/// An answer of the list, or else an engine's own reason to give none.
type Listed<T> = Result<T, Box<Response<Bytes>>>;

impl Catalog {
    pub fn new(backends: Arc<Backends>, dispatcher: Arc<Dispatcher>) -> Self {
        Self { backends, dispatcher }
    }

    pub fn needs_callers_keys(&self) -> bool {
        self.backends.some_want_a_key.load(Relaxed)
    }

    pub fn serves(&self, model: &str) -> bool {
        self.backends.all().iter().any(|backend| backend.serves(model))
    }

    /// The models and aliases that work with this key.
    pub fn names(&self, key: Option<&Key>, config: &Config) -> Vec<Name> {
        let lists: Vec<_> = self.backends.all().iter().filter_map(|backend| backend.models()).collect();
        let names: BTreeSet<_> = offered(&lists, key, config).into_iter().map(|model| model.id).collect();
        names.into_iter().collect()
    }

    /// Before a request for this model is routed.
    pub async fn learn(&self, model: &str, request: &Outbound) {
        let (mut backends, now) = (self.backends.all(), self.dispatcher.clock.now());
        let is_listed = backends.iter().any(|backend| backend.serves(model));
        let is_due = |at| now - at > if is_listed { ASK_EVERY } else { ASK_FOR_UNLISTED_EVERY };
        let has_choice = backends.len() > 1 && request.has_credential();
        backends.retain(|backend| {
            let mut view = backend.view();
            let is_wanted = has_choice && view.wants_key && view.asked_with_key.is_none_or(is_due);
            // While the model has a backend, one caller asks for all.
            view.asked_with_key =
                view.asked_with_key.filter(|_| !(is_wanted && is_listed)).or(is_listed.then_some(now));
            is_wanted
        });
        self.ask_for_models(backends, request).await.ok();
    }

    /// An engine's own route needs no model in its body, and must still reach an engine that has the route.
    pub fn model_for(&self, route: Route) -> Option<Name> {
        use Route::*;
        let engine = match route {
            Generate | Encode => Engine::Sglang,
            NativeCompletion | NativeCompletions | Infill | NativeEmbedding | NativeEmbeddings | BareChat => {
                Engine::LlamaCpp
            }
            _ => return None,
        };
        let (fitting, others): (Vec<_>, Vec<_>) =
            self.backends.all().into_iter().partition(|backend| backend.view().engine == Some(engine));
        fitting
            .iter()
            .filter(|_| !others.is_empty())
            .find_map(|backend| Some(backend.models()?.first()?.id.clone()))
    }

    /// `/v1/models`, or one of its entries. `None` for a name that does not work.
    pub async fn models(
        &self,
        name: Option<&str>,
        request: &Outbound,
        key: Option<&Key>,
        config: &Config,
    ) -> Option<Response<Bytes>> {
        let is_known = |backend: &Arc<Backend>| backend.models().is_some() && !backend.view().wants_key;
        let (known, unknown): (Vec<_>, Vec<_>) = self.backends.all().into_iter().partition(is_known);
        let mut lists: Vec<_> = known.iter().filter_map(|backend| backend.models()).collect();
        match self.ask_for_models(unknown, request).await {
            Err(refusal) if lists.is_empty() => return Some(*refusal),
            asked => lists.extend(asked.unwrap_or_default()),
        }
        let models = offered(&lists, key, config);
        let Some(name) = name else { return Some(json_response(StatusCode::OK, merge_models(&models))) };
        let by_alias = config.aliases.model_for(name, || self.serves(name));
        let model = match by_alias {
            Some(model) => find(&models, model)?.aliased(name),
            None => find(&models, name)?.clone(),
        };
        Some(json_response(StatusCode::OK, model.to_json()))
    }

    /// `/api/tags` or `/api/ps`.
    pub async fn ollama_models(&self, path: &str, request: &Outbound) -> Response<Bytes> {
        let bodies = match ask(self.backends.all(), request.on_behalf(Method::GET, path)).await {
            Ok(answers) => Vec::from_iter(answers.into_iter().map(|(_, body)| body)),
            Err(refusal) => return *refusal,
        };
        merge_ollama_models(&bodies).map_or_else(none_has_listed, |list| json_response(StatusCode::OK, list))
    }

    async fn ask_for_models(
        &self,
        backends: Vec<Arc<Backend>>,
        request: &Outbound,
    ) -> Listed<Vec<Arc<[Model]>>> {
        let answers = ask(backends, request.on_behalf(Method::GET, "/v1/models")).await?;
        let lists = answers.into_iter().filter_map(|(backend, body)| {
            set_models(&self.dispatcher, &backend, read_models(&body).ok()?);
            backend.view().asked_with_key = Some(self.dispatcher.clock.now());
            backend.models()
        });
        Some(Vec::from_iter(lists)).filter(|lists| !lists.is_empty()).ok_or_else(|| none_has_listed().into())
    }
}

/// A key may name a model, or an alias exactly as the config has it.
pub fn may_use(key: Option<&Key>, model: &str, config: &Config) -> bool {
    let Some(allowed) = key.map(|key| &key.models).filter(|models| !models.is_empty()) else { return true };
    let leads_to_it = |name: &str| config.aliases.iter().any(|alias| alias.0 == name && alias.1 == model);
    allowed.iter().any(|pattern| pattern.matches(model) || leads_to_it(pattern.as_str()))
}

/// The models that this key may use, and then an entry for each of their aliases.
fn offered(lists: &[Arc<[Model]>], key: Option<&Key>, config: &Config) -> Vec<Model> {
    let served: Vec<_> = lists.iter().flat_map(|list| list.iter().cloned()).collect();
    let aliases = config.aliases.iter().filter(|(_, model)| may_use(key, model, config));
    let aliased: Vec<_> =
        aliases.filter_map(|(alias, model)| Some(find(&served, model)?.aliased(alias))).collect();
    let is_hidden = |model: &Model| config.aliases.model_for(&model.id, || true).is_some();
    served
        .into_iter()
        .filter(|model| may_use(key, &model.id, config) && !is_hidden(model))
        .chain(aliased)
        .collect()
}

fn find<'a>(models: &'a [Model], name: &str) -> Option<&'a Model> {
    let is_named = |model: &&Model| model.aliases.iter().chain([&model.id]).any(|it| is_same_model(it, name));
    models.iter().find(|model| model.id == name).or_else(|| models.iter().find(is_named))
}

/// All at once. The bodies of those that answer with success, in the backends' order.
async fn ask(backends: Vec<Arc<Backend>>, request: Outbound) -> Listed<Vec<(Arc<Backend>, Bytes)>> {
    let mut asking = JoinSet::new();
    for backend in backends.into_iter().filter(|backend| backend.may_answer()) {
        let request = request.clone();
        asking.spawn(
            async move { (backend.origin().fetch(&request, MAX_POLL_BYTES, PATIENCE).await, backend) },
        );
    }
    let mut answers = asking.join_all().await;
    answers.sort_by_key(|(_, backend)| backend.id);
    let (mut lists, mut refusal) = (Vec::new(), None);
    for (answer, backend) in answers {
        match answer {
            Ok((head, body)) if head.status.is_success() => lists.push((backend, body)),
            Ok((head, body)) => refusal = Some(whole_response(head, body)),
            Err(_) => {}
        }
    }
    if lists.is_empty() { Err(refusal.unwrap_or_else(none_has_listed).into()) } else { Ok(lists) }
}

pub fn whole_response(mut head: Head, body: Bytes) -> Response<Bytes> {
    head.headers.remove(header::CONTENT_LENGTH);
    head.into_response(body)
}

fn none_has_listed() -> Response<Bytes> {
    Failure::saying(Reason::NoBackend, "no backend has listed its models yet").to_response()
}
