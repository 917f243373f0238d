//! Work that goes by the clock and not by requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;
use weir_types::Reason;

use crate::gateway::Gateway;
use crate::running::data_dir;

const TICK: Duration = Duration::from_secs(1);
/// While neither we nor the engine have work, one tick in this many is sampled.
const IDLE_SAMPLE_TICKS: u64 = 30;
const SAVE_EVERY: Duration = Duration::from_secs(15);

pub async fn run(gateway: Arc<Gateway>) {
    tokio::join!(
        gateway.dispatcher.keep_time(),
        note_changes(&gateway),
        tick(&gateway),
        keep_learned(&gateway)
    );
}

async fn note_changes(gateway: &Gateway) {
    loop {
        for (backend, ejected_for) in gateway.dispatcher.next_changes().await {
            if let Some(backend) = gateway.backends.get(backend) {
                gateway.note(backend.set_ejected(ejected_for));
            }
        }
    }
}

async fn tick(gateway: &Gateway) {
    let mut was_busy = HashMap::new();
    for tick in 0_u64.. {
        sleep(TICK).await;
        let now = gateway.clock.now();
        let longest_unread = gateway.config().timeouts.deliver;
        for call in gateway.calls.all() {
            if call.unread_for(now) > longest_unread {
                call.cut_off(gateway, Reason::StoppedReading);
            }
        }
        gateway.sharing.tidy(now);
        let snapshot = gateway.dispatcher.snapshot();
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

async fn keep_learned(gateway: &Gateway) {
    let mut saved = gateway.dispatcher.learned(&gateway.backends.all());
    loop {
        sleep(SAVE_EVERY).await;
        let learned = gateway.dispatcher.learned(&gateway.backends.all());
        if learned != saved {
            save_learned(gateway).await;
            saved = learned;
        }
    }
}

pub async fn save_learned(gateway: &Gateway) {
    let (directory, learned) =
        (gateway.config().data_dir.clone(), gateway.dispatcher.learned(&gateway.backends.all()));
    if let Ok(Err(error)) = spawn_blocking(move || data_dir::write_learned(&directory, &learned)).await {
        tracing::warn!("cannot save what the gates have learned: {error}");
    }
}
