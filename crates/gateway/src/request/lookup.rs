//! The routes that compute nothing. They are answered from what we know, or relayed with no queue or record.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Response, StatusCode};
use serde_json::Value;
use weir_config::Config;
use weir_types::{Lookup, Name, Reason, Route};
use weir_wire::{StreamReader, read_request, replace_id};

use super::catalog::whole_response;
use super::identify::Caller;
use super::limit::{Limiter, refuse_if_paused};
use super::model::{check_allowed, resolve_alias, unknown_model};
use super::response::Body;
use crate::backend::{Backend, Backends};
use crate::export::metrics::Tallies;
use crate::failure::Failure;
use crate::net::upstream::{Head, Outbound, Reply, SendError};

/// For what an engine answers at once or not at all.
const QUICK_ANSWER: Duration = Duration::from_secs(10);
const MAX_STORED_BYTES: usize = 64 << 20;

pub struct Lookups {
    pub backends: Arc<Backends>,
    pub limiter: Arc<Limiter>,
    pub tallies: Arc<Tallies>,
}

type Answer = Result<Response<Body>, Failure>;

impl Lookups {
    pub fn count(&self, answer: Answer) -> Response<Body> {
        let response = answer.unwrap_or_else(|failure| failure.to_response().map(Body::Whole));
        self.tallies.count_passthrough(response.status());
        response
    }

    /// A health check or a preflight.
    pub async fn answer_anyone(&self, request: &Outbound) -> Answer {
        let sent = within(Some(QUICK_ANSWER), send_to_first(self.best_first(), request, false));
        sent.await.map(|(_, head, reply)| relayed(head, Body::Lookup(reply, None)))
    }

    /// `name` is the part of the path that its row leaves open.
    pub async fn answer(
        &self,
        lookup: Lookup,
        name: Name,
        caller: &Caller,
        request: Outbound,
        config: &Config,
    ) -> Answer {
        let (catalog, key) = (&self.limiter.catalog, caller.key.as_deref());
        let limit = config.timeouts.total.filter(|_| !config.observe);
        let whole = match lookup {
            Lookup::StoredResponse => return within(limit, self.stored(name, caller, request, config)).await,
            Lookup::ByModel => return within(limit, self.by_model(caller, request, config)).await,
            Lookup::OllamaModels => catalog.ollama_models(request.path(), &request).await,
            _ => {
                let listed =
                    catalog.models((lookup == Lookup::Model).then_some(&name), &request, key, config).await;
                listed.ok_or_else(|| unknown_model(catalog, &name, None, key, config))?
            }
        };
        Ok(whole.map(Body::Whole))
    }

    async fn by_model(&self, caller: &Caller, mut request: Outbound, config: &Config) -> Answer {
        // Between them these two read any body that names a model or a stored response.
        let read = |route| read_request(route, &request.body[0]).ok();
        let mut fields = read(Route::Responses).or_else(|| read(Route::Transcriptions));
        if let Some(fields) = fields.as_mut().filter(|fields| fields.model.is_some()) {
            request.set_body(resolve_alias(&self.limiter.catalog, fields, request.body[0].clone(), config));
            check_allowed(&self.limiter.catalog, fields.model.as_ref(), caller.key.as_deref(), config)?;
        }
        let identity = caller.identity(None, &request.headers, fields.as_ref(), config);
        refuse_if_paused(&identity, config)?;
        let mut backends = self.best_first();
        if let Some(fields) = &mut fields {
            let holder = self.limiter.confine(&identity, fields, &mut request, config).await?;
            let serves = |backend: &Arc<Backend>| match &holder {
                Some(holder) => holder.server == backend.server,
                None => fields.model.as_ref().is_some_and(|model| backend.serves(model)),
            };
            // A model that none lists is for an engine to judge.
            if backends.iter().any(serves) {
                backends.retain(serves);
            }
        }
        // Of engines of several kinds, only one may have the route.
        let (_, head, reply) = send_to_first(backends, &request, true).await?;
        Ok(relayed(head, Body::Lookup(reply, None)))
    }

    async fn stored(&self, id: Name, caller: &Caller, mut request: Outbound, config: &Config) -> Answer {
        let owner = caller.identity(Some(Route::Responses), &request.headers, None, config).owner(config);
        let stored = &self.limiter.stored;
        let found = stored.find(&id, owner.as_ref(), &request).await?;
        request.set_path(&request.path().replacen(
            &format!("/responses/{id}"),
            &format!("/responses/{}", found.id),
            1,
        ));
        let backends = found.backend.map_or_else(|| self.best_first(), |backend| vec![backend]);
        let (backend, head, reply) = send_to_first(backends, &request, false).await?;
        let Some(owner) = owner else { return Ok(relayed(head, Body::Lookup(reply, None))) };

        if let (true, Ok(fields)) = (head.is_event_stream(), read_request(Route::Responses, b"{}")) {
            let mut events = StreamReader::new(&fields, false);
            let rename = move |piece| replace_id(events.feed(piece).bytes, &found.id, &id);
            return Ok(relayed(head, Body::Lookup(reply, Some(Box::new(rename)))));
        }
        let mut body =
            reply.read_whole(MAX_STORED_BYTES).await.map_err(|_| Failure::of(Reason::ConnectionLost))?;
        let response: Value = serde_json::from_slice(&body).unwrap_or_default();
        if let Some(previous) = response["previous_response_id"].as_str() {
            body = replace_id(body, previous, &stored.sign(previous, &backend.server, &owner));
        }
        Ok(whole_response(head, replace_id(body, &found.id, &id)).map(Body::Whole))
    }

    fn best_first(&self) -> Vec<Arc<Backend>> {
        let mut backends = self.backends.servers();
        backends.sort_by_cached_key(|backend| {
            (backend.settings().drain, !backend.is_ready(), backend.sequences())
        });
        backends
    }
}

/// To the first backend that can be reached. With `is_searching`, a 404 sends the request on too.
async fn send_to_first(
    backends: Vec<Arc<Backend>>,
    request: &Outbound,
    is_searching: bool,
) -> Result<(Arc<Backend>, Head, Reply), Failure> {
    let mut last = Err(Failure::of(Reason::ConnectFailed));
    for backend in backends {
        match backend.origin().send(request).await {
            Ok((head, reply)) if is_searching && head.status == StatusCode::NOT_FOUND => {
                last = Ok((backend, head, reply))
            }
            Ok((head, reply)) => return Ok((backend, head, reply)),
            Err(error @ SendError::Connect(_)) => last = last.map_err(|_| Failure::of(error.reason())),
            Err(_) => return Err(Failure::of(Reason::ConnectionLost)),
        }
    }
    last
}

async fn within<T>(
    limit: Option<Duration>,
    answer: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let answer = tokio::time::timeout(limit.unwrap_or(Duration::MAX), answer).await;
    answer.unwrap_or_else(|_| Err(Failure::saying(Reason::TotalTimeout, "the engine did not answer in time")))
}

fn relayed(mut head: Head, body: Body) -> Response<Body> {
    if head.is_event_stream() {
        // Else nginx in front of us gathers the events.
        head.headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        head.headers.remove(http::header::CONTENT_LENGTH);
    }
    head.into_response(body)
}
