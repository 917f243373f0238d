//! Work that goes by the clock and not by requests.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use weir_sched::Learned;
use weir_types::{Name, Reason};

use crate::data_dir;
use crate::gateway::Gateway;

const TICK: Duration = Duration::from_secs(1);
/// While neither we nor the engine have work, one tick in this many is sampled.
const IDLE_SAMPLE_TICKS: u64 = 30;
const LOOK_UP_EVERY: Duration = Duration::from_secs(2);
/// One URL that leads to servers of different sizes would otherwise change the config without a break.
const FOLLOW_RANKS_PAUSE: Duration = Duration::from_secs(1);
const REPAIR_EVERY: Duration = Duration::from_secs(2);
const SAVE_LEARNED_EVERY: Duration = Duration::from_secs(15);
/// The least time between two writes of what tenants owe.
const SAVE_OWED_PAUSE: Duration = Duration::from_millis(20);
/// A crash can lose this much of what was spent of a budget, and the other gateways hear of it this late.
const SAVE_SPENDING_EVERY: Duration = Duration::from_millis(200);
/// For accounts without a budget.
const SAVE_ALL_SPENDING_TICKS: u64 = 50;

pub async fn run(gateway: Arc<Gateway>) {
    tokio::join!(
        gateway.dispatcher.keep_time(),
        note_changes(&gateway),
        tick(&gateway),
        discover(&gateway),
        follow_ranks(&gateway),
        keep_learned(&gateway),
        keep_owed(&gateway),
        keep_store(&gateway),
        keep_spending(&gateway),
        follow_keys(&gateway),
    );
}

async fn note_changes(gateway: &Gateway) {
    loop {
        for (backend, ejected_for) in gateway.dispatcher.next_changes().await {
            if let Some(backend) = gateway.backends.get(backend) {
                gateway.events.note(backend.set_ejected(ejected_for));
            }
        }
    }
}

async fn tick(gateway: &Gateway) {
    let (mut was_busy, mut unused_fallbacks) = (HashMap::new(), HashSet::new());
    for tick in 0_u64.. {
        sleep(TICK).await;
        let now = gateway.clock.now();
        let longest_unread = gateway.config().timeouts.deliver;
        for call in gateway.calls.all() {
            if call.unread_for(now) > longest_unread {
                call.cut_off(Reason::StoppedReading);
            }
            call.keep_alive(now);
        }
        gateway.pipeline.sharing.tidy(now);
        let snapshot = gateway.dispatcher.snapshot();
        for class in snapshot.degrade.iter().filter(|it| it.fallback_unused).map(|it| &it.class) {
            if unused_fallbacks.insert(class.clone()) {
                tracing::warn!(
                    "classes.{class}.degrade: several models are served, so fallback_model is not used until \
                     fallback_for names those that it may answer for"
                );
            }
        }
        for (backend, ours) in gateway.backends.beside(&snapshot) {
            backend.origin().close_stale_sockets();
            let sample = backend.sample(now, ours.load.clone());
            let is_busy = backend.is_busy(now);
            // The first idle sample shows where the work ended.
            if was_busy.insert(backend.id, is_busy).unwrap_or(true)
                || is_busy
                || tick % IDLE_SAMPLE_TICKS == 0
            {
                gateway.ledger.submit_sample(sample);
            }
        }
    }
}

async fn discover(gateway: &Gateway) {
    loop {
        sleep(LOOK_UP_EVERY).await;
        let (file, before) = gateway.control.to_discover();
        let (after, control) = (before.clone().refreshed(&file).await, gateway.control.clone());
        if after != before {
            let _ = spawn_blocking(move || control.set_discovered(after)).await;
        }
    }
}

async fn follow_ranks(gateway: &Gateway) {
    loop {
        gateway.backends.ranks.changed().await;
        let control = gateway.control.clone();
        let _ = spawn_blocking(move || control.follow_ranks()).await;
        sleep(FOLLOW_RANKS_PAUSE).await;
    }
}

async fn keep_learned(gateway: &Gateway) {
    let mut saved = learned(gateway);
    loop {
        sleep(SAVE_LEARNED_EVERY).await;
        let learned = learned(gateway);
        if learned != saved {
            save_learned(gateway).await;
            saved = learned;
        }
    }
}

fn learned(gateway: &Gateway) -> BTreeMap<Name, Learned> {
    gateway
        .dispatcher
        .learned(gateway.backends.all().iter().map(|backend| (backend.name.clone(), backend.id)))
}

async fn save_learned(gateway: &Gateway) {
    let (store, learned) = (gateway.store.clone(), learned(gateway));
    let save = move || store.in_directory(|directory| data_dir::write_learned(directory, &learned));
    if let Ok(Some(Err(error))) = spawn_blocking(save).await {
        tracing::warn!("cannot save what the gates have learned: {error}");
    }
}

async fn keep_owed(gateway: &Gateway) {
    loop {
        gateway.dispatcher.owed_changed().await;
        save_owed(gateway).await;
        sleep(SAVE_OWED_PAUSE).await;
    }
}

async fn save_owed(gateway: &Gateway) {
    let (store, at) = (gateway.store.clone(), Timestamp::now());
    let owed = gateway.dispatcher.tell(|scheduler, now| scheduler.tokens_owed(now));
    let _ =
        spawn_blocking(move || store.update(|state| (state.tokens_owed, state.owed_at) = (owed, at))).await;
}

/// Someone may remove the directory, or make room on its disk.
async fn keep_store(gateway: &Gateway) {
    loop {
        sleep(REPAIR_EVERY).await;
        let store = gateway.store.clone();
        let _ = spawn_blocking(move || store.repair()).await;
    }
}

async fn keep_spending(gateway: &Gateway) {
    for tick in 1_u64.. {
        sleep(SAVE_SPENDING_EVERY).await;
        let only_with_budget = tick % SAVE_ALL_SPENDING_TICKS > 0;
        let has_budgets = gateway.accounts.spending.lock().has_budgets();
        if has_budgets {
            gateway.pipeline.limiter.refuse_waiting_past_budget(&gateway.calls, &gateway.config());
        }
        if has_budgets || !only_with_budget {
            save_spending(gateway, only_with_budget).await;
        }
    }
}

async fn save_spending(gateway: &Gateway, only_with_budget: bool) {
    let accounts = gateway.accounts.clone();
    let _ = spawn_blocking(move || accounts.save_spending(only_with_budget)).await;
}

/// The first key may have been made on another gateway.
async fn follow_keys(gateway: &Gateway) {
    gateway.accounts.key_added.notified().await;
    let control = gateway.control.clone();
    let _ = spawn_blocking(move || control.require_keys()).await;
}

pub async fn save_all(gateway: &Gateway) {
    save_learned(gateway).await;
    save_owed(gateway).await;
    save_spending(gateway, false).await;
}
