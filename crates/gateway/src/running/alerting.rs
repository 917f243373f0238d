//! Feeds the alert rules once an interval, and tells the log, the ledger and the receivers what changed.

use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use weir_insight::alerts::{Alert, State, Watch};

use super::observe;
use crate::export::alerts::saved::{self, Saved};
use crate::export::http::FLUSH_TIME;
use crate::gateway::Gateway;

/// The doctor is asked again this often while an alert fires.
const DIAGNOSE_EVERY_INTERVALS: u64 = 6;

/// `admin` is where the admin port is bound.
pub async fn run(gateway: Arc<Gateway>, admin: SocketAddr) {
    let config = gateway.config();
    let (alerts, settings) = (&gateway.alerts, &config.alerts);
    let mut deliveries = JoinSet::new();
    for destination in &alerts.destinations {
        let (name, alerts) = (gateway.name.clone(), alerts.clone());
        deliveries.spawn(Arc::clone(destination).run(name, settings.clone(), move || alerts.firing()));
    }
    let own_url = match admin.ip().is_unspecified() {
        true => format!("http://{}:{}", crate::ledger_options::host_name(), admin.port()),
        false => format!("http://{admin}"),
    };
    let base_url = settings.external_url.clone().unwrap_or(own_url);
    alerts.watch.lock().await.reconfigure(config.clone(), base_url.clone());
    let mut ticks = interval(settings.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks.tick().await;
    let (mut followed, mut saved_news) = (config.clone(), Vec::new());
    for tick in 1_u64.. {
        ticks.tick().await;
        let mut watch = alerts.watch.lock().await;
        if !Arc::ptr_eq(&followed, &gateway.config()) {
            followed = gateway.config();
            watch.reconfigure(followed.clone(), base_url.clone());
        }
        // What a drain cuts off is no incident.
        if gateway.current.is_draining() || gateway.store.is_released() {
            continue;
        }
        let requests = alerts.take_requests();
        let at = Timestamp::now();
        let mut changes = watch.advance(gateway.clock.now(), at, &observe::window(&gateway, requests));
        if tick % DIAGNOSE_EVERY_INTERVALS == 0 || changes.iter().any(|alert| alert.state == State::Firing) {
            observe::diagnose(&gateway, watch.firing().collect()).await;
        }
        let firing: Vec<Alert> = watch.firing().map(|alert| alert.clone()).collect();
        for change in &mut changes {
            if let Some(diagnosed) = firing.iter().find(|alert| alert.id == change.id) {
                change.clone_from(diagnosed);
            }
        }
        alerts.post(changes.iter().cloned().chain(firing), watch.held_back().cloned().collect());
        for change in changes {
            gateway.events.note(change.to_event());
            alerts.destinations.iter().for_each(|destination| destination.offer(change.clone()));
        }
        let state = to_save(&mut watch);
        drop(watch);
        let worst = |alert: &Alert| (alert.id.clone(), alert.resolved_at, alert.figures.map(|it| it.worst));
        let news: Vec<_> = state.firing.iter().chain(&state.held_back).map(worst).collect();
        if news != saved_news {
            saved_news = news;
            write(&gateway, state).await;
        }
    }
}

/// Saves what a restart needs, and gives the receivers a last chance, within a bound. [`run`] must still be running.
pub async fn close(gateway: &Gateway) {
    let (alerts, deadline) = (&gateway.alerts, Instant::now() + FLUSH_TIME);
    alerts.destinations.iter().for_each(|destination| destination.hurry());
    save(gateway).await;
    for destination in &alerts.destinations {
        destination.flush(deadline).await;
    }
}

pub async fn save(gateway: &Gateway) {
    if let Ok(mut watch) = timeout(FLUSH_TIME, gateway.alerts.watch.lock()).await {
        write(gateway, to_save(&mut watch)).await;
    }
}

fn to_save(watch: &mut Watch) -> Saved {
    Saved {
        at: Timestamp::now(),
        baselines: watch.baselines(),
        firing: watch.firing().map(|alert| alert.clone()).collect(),
        held_back: watch.held_back().cloned().collect(),
    }
}

async fn write(gateway: &Gateway, state: Saved) {
    let store = gateway.store.clone();
    let writing = spawn_blocking(move || store.in_directory(|directory| saved::write(directory, &state)));
    let _ = timeout(FLUSH_TIME, writing).await;
}
