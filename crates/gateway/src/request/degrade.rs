//! Degraded mode: the scheduler says what a request gives up, and its body, record and answer all show it.

use http::HeaderValue;
use weir_sched::{Arrival, Degradation};
use weir_wire::{degrade_request, read_request};

use crate::call::Call;
use crate::net::upstream::Outbound;

/// `None` leaves the request as it was.
pub fn degrade(
    call: &Call,
    arrival: &mut Arrival,
    request: &mut Outbound,
    degradation: Degradation,
) -> Option<()> {
    let body = request.body.concat();
    let edited = degrade_request(arrival.route, &body, degradation.max_tokens, degradation.model.as_deref())?;
    // Read again, since prefixes are cached by model.
    arrival.prompt = read_request(arrival.route, &edited).ok()?.prompt;
    request.set_body(edited.into());
    degradation.apply(arrival);
    call.describe(|record| (record.model, record.max_tokens) = (arrival.model.clone(), arrival.max_tokens));

    let changes = [
        degradation.max_tokens.map(|cap| format!("max_tokens={cap}")),
        degradation.model.map(|model| format!("model={model}")),
    ];
    let changes = HeaderValue::try_from(changes.into_iter().flatten().collect::<Vec<_>>().join(", "));
    call.set_options(|options| options.degraded = Some(changes.unwrap_or(HeaderValue::from_static("model"))));
    Some(())
}
