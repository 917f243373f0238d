//! Routes that are relayed without admission or a record.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use memchr::memmem;
use weir_types::{Name, Reason, Route};
use weir_wire::{merge_models, read_models, read_request};

use crate::backend::{Backend, MAX_POLL_BYTES};
use crate::front::failure::Failure;
use crate::front::intake::{self, Caller};
use crate::front::response::{self, Body};
use crate::front::routes::Passed;
use crate::gateway::Gateway;
use crate::net::upstream::{Outbound, SendError};

/// For `/health` and `/v1/models`, which an engine answers at once or not at all.
const QUICK_ANSWER: Duration = Duration::from_secs(10);

pub async fn answer(
    gateway: &Gateway,
    route: Passed,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Response<Body> {
    let limit = match route {
        Passed::Health | Passed::Models => QUICK_ANSWER,
        _ => gateway.config().timeouts.total.filter(|_| !gateway.config().observe).unwrap_or(Duration::MAX),
    };
    let relayed = tokio::time::timeout(limit, relay(gateway, route, peer, request)).await;
    let late = || Failure::saying(Reason::TotalTimeout, "the engine did not answer in time");
    let response = relayed.unwrap_or_else(|_| Err(late())).unwrap_or_else(|failure| failure.to_response());
    gateway.tallies.count_passthrough(response.status());
    response
}

async fn relay(
    gateway: &Gateway,
    route: Passed,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Result<Response<Body>, Failure> {
    let (request, body) = request.into_parts();
    let config = gateway.config();
    let caller = match gateway.credentials().directory.identify(&request.headers, config.access.trusts(peer))
    {
        Ok(caller) => caller,
        // A load balancer's check has no key.
        Err(_) if route == Passed::Health => Caller::default(),
        Err(failure) => {
            intake::discard(&request.headers, body);
            return Err(failure);
        }
    };
    let (body, _held) = gateway.bodies.read(&config, &request.headers, body).await?;
    let (model, tenant) = (named_model(&body), caller.tenant(&request.headers, &config));
    let request = Outbound::new(request, [body, Bytes::new(), Bytes::new()], !config.has_keys());

    let mut backends: Vec<_> = gateway.backends.all();
    backends
        .sort_by_cached_key(|backend| (backend.settings().drain, !backend.is_ready(), backend.sequences()));
    match &route {
        Passed::Models => return models(gateway, &request).await,
        Passed::Health if gateway.is_draining() => return Err(Failure::of(Reason::ShuttingDown)),
        Passed::Health => {}
        Passed::StoredResponse(id) => {
            let holder = gateway.stored.holder(id, tenant.as_ref().filter(|_| caller.is_vouched_for()))?;
            backends.retain(|backend| holder.as_ref().is_none_or(|holder| *holder == backend.name));
        }
        Passed::ByModel
            if tenant.is_some_and(|name| config.tenants.get(&name).is_some_and(|it| it.paused)) =>
        {
            return Err(Failure::of(Reason::Paused));
        }
        Passed::ByModel => {
            // A model that none lists is for an engine to judge.
            let serves = |backend: &Arc<Backend>| model.as_ref().is_some_and(|model| backend.serves(model));
            if backends.iter().any(serves) {
                backends.retain(serves);
            }
        }
    }
    first_answer(&backends, &request, matches!(route, Passed::StoredResponse(_))).await
}

/// From the first backend that can be reached. With `searching`, a 404 sends the request on too.
async fn first_answer(
    backends: &[Arc<Backend>],
    request: &Outbound,
    searching: bool,
) -> Result<Response<Body>, Failure> {
    let mut last = Err(Failure::of(Reason::ConnectFailed));
    for backend in backends {
        match backend.origin().send(request).await {
            Ok((head, reply)) => {
                let (status, is_stream) = (head.status, head.is_event_stream());
                last = Ok(response::relayed(head, is_stream, Body::Passthrough(reply)));
                if !searching || status != StatusCode::NOT_FOUND {
                    break;
                }
            }
            Err(error @ SendError::Connect(_)) => last = last.map_err(|_| Failure::of(error.reason())),
            Err(_) => return Err(Failure::of(Reason::ConnectionLost)),
        }
    }
    last
}

/// A backend whose list we lack, as when it wants a key, is asked with the caller's credential.
async fn models(gateway: &Gateway, request: &Outbound) -> Result<Response<Body>, Failure> {
    let (mut lists, mut refusal) = (Vec::new(), None);
    for backend in gateway.backends.all() {
        if let Some(models) = backend.models() {
            lists.push(models);
        } else if backend.may_answer()
            && let Ok((head, reply)) = backend.origin().send(request).await
        {
            if !head.status.is_success() {
                refusal = Some(response::relayed(head, false, Body::Passthrough(reply)));
            } else if let Ok(body) = reply.read_whole(MAX_POLL_BYTES).await {
                lists.extend(read_models(&body).map(Into::into));
            }
        }
    }
    if lists.is_empty() {
        return refusal
            .ok_or_else(|| Failure::saying(Reason::NoBackend, "no backend has listed its models yet"));
    }
    Ok(response::json(StatusCode::OK, merge_models(lists.iter().flat_map(|list| list.iter()))))
}

/// From a JSON body, or from the form that the audio routes take.
fn named_model(body: &[u8]) -> Option<Name> {
    if let Ok(fields) = read_request(Route::Embeddings, body) {
        return fields.model;
    }
    let field = body.get(memmem::find(body, b"; name=\"model\"\r\n")?..)?;
    let value = field.get(memmem::find(field, b"\r\n\r\n")? + 4..)?;
    weir_wire::to_name(value.get(..memmem::find(value, b"\r\n")?)?)
}
