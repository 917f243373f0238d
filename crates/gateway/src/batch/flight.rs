//! One merged request, from the queue to its answer being cut up.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use weir_sched::{Account, Arrival, Attempt, Ending};
use weir_types::{Outcome, Reason, Usage};
use weir_wire::{EmbeddingShare, Mergeable, split_embeddings};

use crate::backend::Backend;
use crate::call::Call;
use crate::dispatcher::Orders;
use crate::front::failure::{self, Failure, reason_for};
use crate::gateway::Gateway;
use crate::net::upstream::{Head, Outbound};

const MAX_ANSWER_BYTES: usize = 64 << 20;

pub struct Rider {
    pub call: Arc<Call>,
    pub arrival: Arrival,
    pub request: Outbound,
    pub inputs: Mergeable,
    /// Estimated.
    pub prompt_tokens: u32,
    /// Dropping it sends the rider on alone. It is closed once the rider's client has left.
    pub landing: oneshot::Sender<Landing>,
}

/// The account has the rider's own share of the tokens.
pub enum Landing {
    Answered { head: Head, body: Bytes, account: Option<Account> },
    Failed(Failure, Option<Account>),
}

enum Stop {
    /// It holds for every rider.
    ForAll(Failure),
    /// It may be one input's fault, or one backend's, so each rider tries alone.
    Split(Reason),
}

pub async fn fly(gateway: Arc<Gateway>, mut riders: Vec<Rider>) {
    riders.retain(|rider| !rider.landing.is_closed());
    let Some(arrival) = merged_arrival(&riders) else { return };
    // A full allowance covers one request of any size, and a batch must not pass for one.
    let limit = gateway.config().tenants.get(&arrival.tenant).and_then(|tenant| tenant.tokens_per_minute);
    if limit
        .is_some_and(|limit| riders.iter().map(|rider| u64::from(rider.prompt_tokens)).sum::<u64>() > limit)
    {
        return;
    }
    let boarded = riders.len();
    let (id, orders) = gateway.dispatcher.arrive(arrival, None);
    let (riders, mut backend) = (Mutex::new(riders), None);
    let result = tokio::select! {
        biased;
        () = all_gone(&riders) => None,
        result = exchange(&gateway, &orders, &riders, &mut backend) => Some(result),
    };
    let left = if backend.is_some() { Reason::LeftBeforeFirstToken } else { Reason::LeftQueue };
    let (result, riders) = (result.unwrap_or(Err(Stop::ForAll(Failure::of(left)))), riders.into_inner());
    backend.iter().for_each(|backend| backend.let_go(1));

    let ending = match &result {
        Ok((_, shares)) => {
            // Of fewer inputs than the scheduler was told of, the count would teach it wrong.
            let counted = shares.iter().map(|share| share.prompt_tokens).sum::<Option<u32>>();
            let usage =
                Usage { prompt_tokens: counted.filter(|_| riders.len() == boarded), ..Usage::default() };
            Ending { outcome: Outcome::Complete, reason: None, usage }
        }
        Err(Stop::Split(reason) | Stop::ForAll(Failure { reason, .. })) => Ending {
            outcome: failure::outcome(*reason, false),
            reason: Some(*reason),
            usage: Usage::default(),
        },
    };
    let account = gateway.dispatcher.end(id, ending);
    let own_account = |prompt_tokens| account.clone().map(|account| Account { prompt_tokens, ..account });
    match result {
        Ok((head, shares)) => {
            gateway.batcher.answered.fetch_add(1, Relaxed);
            gateway.batcher.riders.fetch_add(riders.len() as u64, Relaxed);
            for (rider, EmbeddingShare { body, prompt_tokens }) in riders.into_iter().zip(shares) {
                let mut head = head.clone();
                head.headers.insert(CONTENT_LENGTH, body.len().into());
                let account = own_account(prompt_tokens.unwrap_or(rider.prompt_tokens));
                let _ = rider.landing.send(Landing::Answered { head, body, account });
            }
        }
        Err(Stop::ForAll(failure)) => {
            for rider in riders {
                let _ =
                    rider.landing.send(Landing::Failed(failure.clone(), own_account(rider.prompt_tokens)));
            }
        }
        Err(Stop::Split(_)) if backend.is_some() => {
            gateway.batcher.split.fetch_add(1, Relaxed);
            for rider in riders {
                rider.call.mark_requeued();
                rider.call.count_failover();
            }
        }
        Err(Stop::Split(_)) => {}
    }
}

/// `None` for fewer than two.
fn merged_arrival(riders: &[Rider]) -> Option<Arrival> {
    let (first, others) = riders.split_first().filter(|(_, others)| !others.is_empty())?;
    let mut merged = Arrival { attempt: Attempt::default(), ..first.arrival.clone() };
    for other in others.iter().map(|rider| &rider.arrival.prompt) {
        let sum = &mut merged.prompt;
        for (sum, more) in [
            (&mut sum.word_bytes, other.word_bytes),
            (&mut sum.symbol_bytes, other.symbol_bytes),
            (&mut sum.wide_bytes, other.wide_bytes),
            (&mut sum.messages, other.messages),
            (&mut sum.token_ids, other.token_ids),
            (&mut sum.length, other.length),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
    Some(merged)
}

async fn all_gone(riders: &Mutex<Vec<Rider>>) {
    poll_fn(|cx| {
        let are_gone = riders.lock().iter_mut().all(|rider| rider.landing.poll_closed(cx).is_ready());
        if are_gone { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// Riders that have left by the dispatch are taken out, so that their inputs never reach the engine.
async fn exchange(
    gateway: &Gateway,
    orders: &Orders,
    riders: &Mutex<Vec<Rider>>,
    sent_to: &mut Option<Arc<Backend>>,
) -> Result<(Head, Vec<EmbeddingShare>), Stop> {
    let aborted = |reason| match reason {
        Reason::BackendStalled => Stop::Split(reason),
        _ => Stop::ForAll(Failure::of(reason)),
    };
    let verdict = orders.unless_aborted(orders.verdict()).await.map_err(aborted)?;
    let id = verdict.map_err(|refusal| match refusal.reason {
        // Limits that the sum may break where no part does.
        Reason::TooLargeForPools | Reason::TenantRate | Reason::UnknownModel => Stop::Split(refusal.reason),
        _ => Stop::ForAll(Failure::refusal(refusal)),
    })?;
    let backend = gateway.backends.get(id).ok_or(Stop::Split(Reason::NoBackend))?;
    let (request, parts) = {
        let mut riders = riders.lock();
        riders.retain(|rider| !rider.landing.is_closed());
        let mut request = riders.first().ok_or(Stop::Split(Reason::LeftQueue))?.request.clone();
        request.set_body(Mergeable::merge(&riders.iter().map(|rider| &rider.inputs).collect::<Vec<_>>()));
        let now = gateway.clock.now();
        riders.iter().for_each(|rider| rider.call.mark_dispatched(now, &backend));
        sent_to.insert(backend.clone()).take_on(now, 1);
        let parts: Vec<_> = riders.iter().map(|rider| (rider.inputs.count, rider.prompt_tokens)).collect();
        (request, parts)
    };
    let answer = async {
        let (head, reply) = backend.origin().send(&request).await.map_err(|error| error.reason())?;
        let body = reply.read_whole(MAX_ANSWER_BYTES).await.ok();
        let shares =
            body.filter(|_| head.status.is_success()).and_then(|body| split_embeddings(&body, &parts));
        // Some engines answer a bad input with a 500, which must not count against their health twice.
        let overloaded = reason_for(head.status).filter(|reason| *reason == Reason::EngineOverloaded);
        Ok((head, shares.ok_or(overloaded.unwrap_or(Reason::EngineRejected))?))
    };
    orders.unless_aborted(answer).await.map_err(aborted)?.map_err(Stop::Split)
}
