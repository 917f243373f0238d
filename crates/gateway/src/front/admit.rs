//! An admitted route, from the request's headers to the response's.

use std::net::IpAddr;

use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use weir_config::Config;
use weir_sched::{Arrival, Attempt, Degradation};
use weir_types::{Reason, Route};
use weir_wire::{RequestFields, read_request};

use crate::batch;
use crate::call::Client;
use crate::flight::{Cargo, Flight, Plan};
use crate::front::degrade;
use crate::front::failure::Failure;
use crate::front::headers::REQUEST_ID;
use crate::front::intake::{self, Caller, Held};
use crate::front::response::{self, Body};
use crate::net::upstream::Outbound;
use crate::sharing::{Scope, Wish};

/// Dropping this future, as a client's leaving does, ends the call.
pub async fn answer(
    client: Client,
    route: Route,
    peer: IpAddr,
    request: Box<Request<Incoming>>,
) -> Response<Body> {
    // Boxed, so that an open stream does not keep the room that reading its request took.
    let answer = match Box::pin(take_in(&client, route, peer, *request)).await {
        Ok(degradation) => client.answer().await.map(|(mut head, is_stream)| {
            degrade::declare(&client, degradation, &mut head);
            (head, is_stream)
        }),
        Err(failure) => Err(client.reject(failure)),
    };
    match answer {
        Ok((mut head, is_stream)) => {
            client.respond(head.status, &mut head.headers);
            response::relayed(head, is_stream, Body::Call(client))
        }
        Err(failure) => {
            let mut response = failure.to_response();
            if failure.reason != Reason::LeftWhileSending {
                client.respond(failure.status, response.headers_mut());
            }
            response
        }
    }
}

/// Says what the request gave up, if its class is degraded.
async fn take_in(
    client: &Client,
    route: Route,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Result<Option<Degradation>, Failure> {
    let gateway = client.gateway();
    let (request, body) = request.into_parts();
    let config = gateway.config();
    let identified =
        gateway.credentials.load().directory.identify(&request.headers, config.access.trusts(peer));
    let caller = match identified {
        Ok(caller) => caller,
        Err(failure) => {
            intake::discard(&request.headers, body);
            return Err(failure);
        }
    };
    // From the headers alone, so that a request whose body is bad is still someone's.
    let assigned = client.describe(|record| caller.assign(record, &request.headers, &config));
    let (body, held) = gateway.bodies.read(&config, &request.headers, body).await?;
    client.mark_received();
    let fields = read_request(route, &body)
        .map_err(|error| Failure::saying(Reason::MalformedBody, error.to_string()))?;
    client.describe(|record| {
        (record.model, record.user) = (fields.model.clone(), fields.user.clone());
        (record.streamed, record.max_tokens) = (fields.streamed, fields.max_tokens);
        // Only a rule can read the body.
        if config.rules.is_empty() { assigned } else { caller.assign(record, &request.headers, &config) }
    })?;
    let (plan, wish, scope) = plan(client, &config, fields, &caller, request, body, held)?;
    // Only a flight of its own can fill the cache.
    if !wish.as_ref().is_some_and(Wish::is_kept) && batch::ride(client, &plan, scope).await {
        return Ok(None);
    }
    if let Some(degradation) = degrade::decide(gateway, &config, &plan.arrival) {
        let unanswered = match wish {
            Some(wish) => gateway.sharing.serve_if_made(client, plan, wish)?,
            None => Some(plan),
        };
        return Ok(unanswered.and_then(|plan| degrade::launch(client, plan, degradation)));
    }
    match (plan, wish) {
        (plan, Some(wish)) => Box::pin(gateway.sharing.serve(client, plan, wish)).await?,
        (plan, None) => Flight::launch_alone(client, plan),
    }
    Ok(None)
}

/// The flight that the request would make by itself, and what it may share in its place.
fn plan(
    client: &Client,
    config: &Config,
    mut fields: RequestFields,
    caller: &Caller,
    mut request: http::request::Parts,
    body: Bytes,
    held: Held,
) -> Result<(Plan, Option<Wish>, Scope), Failure> {
    let (gateway, route) = (client.gateway(), fields.route);
    let (id, tenant, class, attempt) = client.describe(|record| {
        Ok::<_, Failure>((record.id.clone(), record.tenant.clone(), record.class.clone(), record.attempt))
    })?;
    let scope = gateway.sharing.scope(route, &tenant, &class, &request);
    let wish = (!config.observes(&class))
        .then(|| gateway.sharing.wish(&scope, &tenant, &request, &fields, &body))
        .flatten();
    let fingerprint = scope.fingerprint(&body);
    let repeated = gateway.sharing.is_repeat(client.arrived(), fingerprint);
    client.describe(|record| {
        record.repeated = repeated;
        Ok(())
    })?;
    let holder = fields
        .previous_response_id
        .as_ref()
        .map(|id| gateway.stored.holder(id, caller.is_vouched_for().then_some(&tenant)));
    let arrival = Arrival {
        arrived: client.arrived(),
        tenant: tenant.clone(),
        class,
        model: fields.model.clone(),
        route,
        streamed: fields.streamed,
        prompt: std::mem::take(&mut fields.prompt),
        max_tokens: fields.max_tokens,
        choices: fields.choices,
        patience: intake::patience(&request.headers)?,
        backend: holder.transpose()?.flatten().and_then(|name| gateway.backends.id_of(&name)),
        attempt: Attempt { number: attempt, fingerprint: Some(fingerprint) },
    };

    if let Ok(id) = HeaderValue::from_bytes(id.as_bytes()) {
        request.headers.insert(REQUEST_ID, id);
    }
    let edited = fields.ask_for_usage(&body).filter(|_| config.ask_usage);
    let usage_added = edited.is_some();
    let body = edited.unwrap_or([body, Bytes::new(), Bytes::new()]);
    let request = Outbound::new(request, body, caller.key_holder.is_none());
    Ok((Plan { arrival, cargo: Cargo { request, _held: held }, fields, usage_added }, wish, scope))
}
