//! The batch window for embeddings. A small request waits here for others like it, and rides in their flight.
//!
//! Whatever a merged flight cannot settle for everyone, each rider settles alone, as an ordinary request.

mod flight;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use weir_config::Config;
use weir_sched::batching::{self, Batches};
use weir_sched::{Account, Arrival, sharing};
use weir_types::{Outcome, Reason, Route};
use weir_wire::{EmbeddingSettings, Mergeable};

use self::flight::{Landing, Rider};
use crate::call::{Client, Settlement, Tail};
use crate::flight::Plan;
use crate::front::failure::Failure;
use crate::sharing::Scope;

/// A larger request gains nothing from company.
const MAX_BODY_BYTES: usize = 16 << 10;

/// With the patience in it, so that no caller's haste gets another refused.
type Key = (sharing::Key, Option<Duration>, EmbeddingSettings);

pub struct Batcher {
    open: Mutex<Batches<Key, Rider>>,
    /// Merged flights that were answered, the requests in them, and flights whose riders went on alone.
    pub answered: AtomicU64,
    pub riders: AtomicU64,
    pub split: AtomicU64,
}

impl Batcher {
    pub fn new(config: &Config) -> Self {
        let open = Mutex::new(Batches::new(config.embeddings.batch_inputs as usize));
        Self { open, answered: 0.into(), riders: 0.into(), split: 0.into() }
    }
}

/// Says whether the call has been settled. If not, it is to be launched as usual.
pub async fn ride(client: &Client, plan: &Plan, scope: Scope) -> bool {
    let Some(landing) = board(client, plan, scope) else {
        return false;
    };
    let mut seat = Seat { client, arrival: &plan.arrival, is_taken: true };
    let landing = landing.await;
    seat.is_taken = false;
    let (gateway, call) = (client.gateway(), client.call());
    match landing {
        Ok(Landing::Answered { head, body, account }) => {
            let settlement =
                Settlement { outcome: Outcome::Complete, reason: None, was_sent: true, reply: None, account };
            call.begin_answer(head, false);
            call.land(gateway, settlement, Tail::Bytes(body));
        }
        Ok(Landing::Failed(failure, account)) => seat.give_up(failure, account),
        Err(_) => return false,
    }
    true
}

fn board(client: &Client, plan: &Plan, scope: Scope) -> Option<oneshot::Receiver<Landing>> {
    let (arrival, request) = (&plan.arrival, &plan.cargo.request);
    // An embeddings request is never edited, so it is in one piece.
    let [body, ..] = &request.body;
    let gateway = client.gateway();
    if arrival.route != Route::Embeddings || body.len() > MAX_BODY_BYTES {
        return None;
    }
    let window = batching::window(&gateway.config(), &arrival.class, arrival.patience)?;
    let inputs = Mergeable::read(body)
        .filter(|inputs| inputs.count < gateway.config().embeddings.batch_inputs as usize)?;
    // A retry goes alone, where its tenant's budget sees it.
    let prompt_tokens = gateway.dispatcher.tell(|scheduler, _| {
        (!scheduler.is_retry(arrival.attempt)).then(|| scheduler.prompt_tokens(arrival))
    })?;
    let now = gateway.clock.now();
    client.call().mark_boarded(now, prompt_tokens);

    let (key, count) = ((scope.key(), arrival.patience, inputs.settings.clone()), inputs.count);
    let (landing, landed) = oneshot::channel();
    let (call, arrival, request) = (client.call().clone(), arrival.clone(), request.clone());
    let rider = Rider { call, arrival, request, inputs, prompt_tokens, landing };
    let added = gateway.batcher.open.lock().add(&key, rider, count, now + window);
    if let Some(riders) = added.ready {
        tokio::spawn(flight::fly(gateway.clone(), riders));
    }
    if let Some(closes) = added.closes {
        let gateway = Arc::clone(gateway);
        tokio::spawn(async move {
            tokio::time::sleep(gateway.clock.until(closes)).await;
            let due = gateway.batcher.open.lock().take_due(closes, &key);
            flight::fly(gateway, due.unwrap_or_default()).await;
        });
    }
    Some(landed)
}

/// Settles the call of a client that leaves while it rides.
struct Seat<'a> {
    client: &'a Client,
    arrival: &'a Arrival,
    is_taken: bool,
}

impl Seat<'_> {
    fn was_sent(&self) -> bool {
        self.client.describe(|record| Ok(record.backend.is_some())).unwrap_or(false)
    }

    fn give_up(&self, failure: Failure, account: Option<Account>) {
        let gateway = self.client.gateway();
        let invited_after = failure.hint.map(|hint| hint.retry_after);
        gateway
            .dispatcher
            .tell(|scheduler, now| scheduler.expect_repeat(now, self.arrival.attempt, invited_after));
        let settlement =
            Settlement { was_sent: self.was_sent(), account, ..Settlement::unsent(failure.reason) };
        self.client.call().land(gateway, settlement, Tail::Failure(failure));
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        if self.is_taken {
            self.give_up(
                Failure::of(if self.was_sent() { Reason::LeftBeforeFirstToken } else { Reason::LeftQueue }),
                None,
            );
        }
    }
}
