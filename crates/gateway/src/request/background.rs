//! A `background` response goes on in its engine after the caller has been answered, or has left. It keeps its place
//! until the engine says that it is done, so that it is limited and recorded like any other.

use std::time::Duration;

use http::{Method, StatusCode};
use tokio::time::{Instant, sleep};
use weir_types::Reason;
use weir_wire::{BodyReader, ReplySummary};

use super::queue::Ticket;
use super::route::is_segment;
use super::share::Permit;
use crate::backend::{Backend, MAX_POLL_BYTES};
use crate::call::{Ending, Event, Progress, Stop};
use crate::failure::Failure;
use crate::net::upstream::Outbound;

/// The pause grows by a tenth each time.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));
const PATIENCE: Duration = Duration::from_secs(10);
/// How long the engine may fail to say how it stands.
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);

/// `caller` lends its credential. An ending with no work pending comes back as it is.
pub async fn follow(permit: &Permit, ticket: &Ticket, caller: &Outbound, ending: Ending) -> Ending {
    let pending = ending.reply.clone().filter(|reply| reply.is_pending);
    let id = pending.as_ref().and_then(|reply| reply.response_id.clone()).filter(|id| is_segment(id));
    let (Some(pending), Some(id), Some(backend)) = (pending, id, ticket.backend()) else { return ending };
    let path = format!("/v1/responses/{id}");
    let stop = match ending.failure {
        Some(failure) => Stop::Failed(failure),
        None => {
            permit.publish(Event::Closed);
            let polls =
                ticket.unless_aborted(Box::pin(poll(permit, backend, caller.on_behalf(Method::GET, &path))));
            tokio::select! {
                stop = permit.deserted() => stop,
                polled = polls => match polled.flatten() {
                    Ok(summary) => return Ending::new(Stop::Ended, Progress::Body(summary)),
                    Err(failure) => Stop::Failed(failure),
                },
            }
        }
    };
    // It outlives the gateway, as its caller expects. Anything else that ends it here must end it there.
    if !matches!(&stop, Stop::Failed(failure) if failure.reason == Reason::ShuttingDown) {
        let cancel = caller.on_behalf(Method::POST, &format!("{path}/cancel"));
        let _ = backend.origin().fetch(&cancel, MAX_POLL_BYTES, PATIENCE).await;
    }
    Ending::new(stop, Progress::Body(pending))
}

async fn poll(permit: &Permit, backend: &Backend, request: Outbound) -> Result<ReplySummary, Failure> {
    let (mut pause, mut last_heard) = (PAUSES.0, Instant::now());
    while last_heard.elapsed() < LONGEST_OUTAGE {
        sleep(pause).await;
        pause = (pause + pause / 10).min(PAUSES.1);
        match backend.origin().fetch(&request, MAX_POLL_BYTES, PATIENCE).await {
            Ok((head, body)) if head.status.is_success() => {
                let mut reader = BodyReader::new(&permit.meta.fields);
                reader.feed(&body);
                match reader.finish() {
                    summary if summary.is_pending => last_heard = Instant::now(),
                    summary => return Ok(summary),
                }
            }
            // Its owner has deleted it, or the engine has restarted.
            Ok((head, _)) if head.status == StatusCode::NOT_FOUND => {
                return Err(Failure::of(Reason::EngineAborted));
            }
            _ => {}
        }
    }
    Err(Failure::of(Reason::ConnectionLost))
}
