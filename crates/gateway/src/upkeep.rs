//! Work that goes by the clock and not by requests.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;
use weir_types::Reason;

use crate::data_dir;
use crate::gateway::Gateway;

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
            if let Some(backend) = gateway.backend(backend) {
                gateway.note(backend.set_ejected(ejected_for));
            }
        }
    }
}

async fn tick(gateway: &Gateway) {
    let mut was_busy = vec![true; gateway.backends.len()];
    for tick in 0_u64.. {
        sleep(TICK).await;
        let now = gateway.clock.now();
        for call in gateway.calls.all() {
            if call.unread_for(now) > gateway.config.timeouts.deliver {
                call.cut_off(gateway, Reason::StoppedReading);
            }
        }
        gateway.sharing.tidy(now);
        let snapshot = gateway.dispatcher.snapshot();
        for ((backend, ours), was_busy) in gateway.backends.iter().zip(snapshot.backends).zip(&mut was_busy) {
            backend.origin.close_stale_sockets();
            let sample = backend.sample(now, ours.load);
            let is_busy = backend.is_busy(now);
            // The first idle sample shows where the work ended.
            if std::mem::replace(was_busy, is_busy) || is_busy || tick % IDLE_SAMPLE_TICKS == 0 {
                gateway.ledger.submit_sample(sample);
            }
        }
    }
}

async fn keep_learned(gateway: &Gateway) {
    let mut saved = gateway.dispatcher.learned(&gateway.config);
    loop {
        sleep(SAVE_EVERY).await;
        let learned = gateway.dispatcher.learned(&gateway.config);
        if learned != saved {
            save_learned(gateway).await;
            saved = learned;
        }
    }
}

pub async fn save_learned(gateway: &Gateway) {
    let (directory, learned) = (gateway.config.data_dir.clone(), gateway.dispatcher.learned(&gateway.config));
    if let Ok(Err(error)) = spawn_blocking(move || data_dir::write_learned(&directory, &learned)).await {
        tracing::warn!("cannot save what the gates have learned: {error}");
    }
}
