//! Degraded mode: the scheduler says what a request gives up, and its body, record and answer all show it.

use http::HeaderValue;
use weir_config::Config;
use weir_sched::{Arrival, Degradation};
use weir_wire::{degrade_request, read_request};

use crate::call::Client;
use crate::flight::{Flight, Plan};
use crate::gateway::Gateway;
use crate::net::upstream::Head;

pub fn decide(gateway: &Gateway, config: &Config, arrival: &Arrival) -> Option<Degradation> {
    config.classes.get(&arrival.class)?.degrade.as_ref()?;
    gateway.dispatcher.tell(|scheduler, now| scheduler.degradation(now, arrival))
}

/// Always alone, so that no other request and no cache can take its answer for a full one.
pub fn launch(client: &Client, mut plan: Plan, degradation: Degradation) -> Option<Degradation> {
    let applied = edit(client, &mut plan, &degradation).map(|()| degradation);
    Flight::launch_alone(client, plan);
    applied
}

fn edit(client: &Client, Plan { arrival, cargo, .. }: &mut Plan, degradation: &Degradation) -> Option<()> {
    let body = cargo.request.body.concat();
    let edited = degrade_request(arrival.route, &body, degradation.max_tokens, degradation.model.as_deref())?;
    // Read again, since prefixes are cached by model.
    arrival.prompt = read_request(arrival.route, &edited).ok()?.prompt;
    cargo.request.set_body(edited.into());
    degradation.apply(arrival);
    let _ = client.describe(|record| {
        (record.model, record.max_tokens) = (arrival.model.clone(), arrival.max_tokens);
        Ok(())
    });
    Some(())
}

/// A refusal or an error is not a degraded answer.
pub fn declare(client: &Client, degradation: Option<Degradation>, head: &mut Head) {
    let Some(degradation) = degradation.filter(|_| head.status.is_success()) else { return };
    let changes = [
        degradation.max_tokens.map(|cap| format!("max_tokens={cap}")),
        degradation.model.map(|model| format!("model={model}")),
    ];
    let changes = HeaderValue::try_from(changes.into_iter().flatten().collect::<Vec<_>>().join(", "));
    head.headers.insert("x-weir-degraded", changes.unwrap_or(HeaderValue::from_static("model")));
    let _ = client.describe(|record| {
        record.degraded = true;
        Ok(())
    });
}
