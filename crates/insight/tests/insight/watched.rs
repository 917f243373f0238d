//! Plays a run past the alert rules with their defaults. The benchmark uses this too.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use weir_insight::alerts::{Alert, BackendState, State, Watch, Window};
use weir_sim::{Run, Scenario};
use weir_types::{Moment, Record, millis};

/// The alerts that fire, in order. It sees no request that is still open when the run stops.
pub fn fired(scenario: &Scenario, run: &Run) -> Vec<Alert> {
    let (seconds, config) = (scenario.until.seconds(), Arc::new(scenario.config.clone()));
    let arrival_ms = |record: &Record| record.arrived_at.as_microsecond() as f64 / 1e3;
    let records: Vec<_> =
        run.played.iter().map(|played| (arrival_ms(&played.record), &played.record)).collect();
    let (mut watch, mut fired) = (Watch::new(config.clone(), String::new(), []), Vec::new());
    let interval = config.alerts.interval;
    for tick in 1..=(seconds / interval.as_secs_f64()) as u32 {
        let (since, mut window): (Duration, _) = (interval * tick, Window::default());
        let at = Timestamp::UNIX_EPOCH + since;
        let (now_ms, interval_ms) = (millis(since), millis(interval));
        for (arrival_ms, record) in &records {
            let age_ms = now_ms - arrival_ms;
            if (0.0..interval_ms).contains(&(age_ms - record.total_ms)) {
                window.requests.add(record, &config);
            }
            if (0.0..record.phases.queue_ms).contains(&(age_ms - record.phases.prepare_ms)) {
                let waiting = window.waiting.entry(record.class.clone()).or_default();
                (waiting.requests, waiting.longest_wait_ms) =
                    (waiting.requests + 1, waiting.longest_wait_ms.max(age_ms));
            }
        }
        let [first, end] =
            [at - interval, at].map(|time| run.samples.partition_point(|sample| sample.at <= time));
        for sample in &run.samples[first..end] {
            let (freshness, kv_usage, waiting) =
                (sample.freshness, sample.signals.kv_usage, sample.signals.waiting);
            let state = BackendState { lost: None, freshness, scrape_error: None, kv_usage, waiting };
            window.backends.insert(sample.backend.clone(), state);
        }
        let changes = watch.advance(Moment::START + since, at, &window);
        fired.extend(changes.into_iter().filter(|alert| alert.state == State::Firing));
    }
    fired
}
