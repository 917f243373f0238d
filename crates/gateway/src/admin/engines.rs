//! `/api/v1/engines`: each engine by itself, and what can be said of them together.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};
use weir_sched::{BackendSnapshot, Snapshot};
use weir_types::{Freshness, Moment, Name, millis};
use weir_wire::{Histogram, Signal};

use super::Shared;
use crate::backend::Backend;
use crate::gateway::Gateway;

pub async fn list(State(gateway): Shared) -> Json<Value> {
    let (snapshot, now) = (gateway.dispatcher.snapshot(), gateway.clock.now());
    let pairs = gateway.backends.beside(&snapshot);
    let engines: Vec<_> = pairs.map(|(backend, ours)| describe(&backend, ours, now)).collect();
    Json(json!({
        "engines": engines,
        "token_skew": token_skew(&gateway, &snapshot),
        "latencies": merged_latencies(&gateway, now),
    }))
}

fn describe(backend: &Backend, ours: &BackendSnapshot, now: Moment) -> Value {
    let view = backend.view();
    let reading = view.scraped.as_ref().map(|scraped| &scraped.reading);
    let models = view.models.as_ref().map(|models| models.iter().map(|model| &model.id).collect::<Vec<_>>());
    let latencies = reading.iter().flat_map(|reading| &reading.histograms);
    let latencies: BTreeMap<_, _> =
        latencies.map(|(signal, histogram)| (latency_name(*signal), quantiles(histogram))).collect();
    json!({
        "name": backend.name,
        "url": backend.settings().url,
        "engine": view.engine,
        "version": view.version,
        "healthy": ours.healthy && !ours.failing && view.health == Some(Ok(())),
        "failing": ours.failing,
        "draining": ours.draining,
        "health_error": view.health.as_ref().and_then(|health| health.as_ref().err()),
        "ejected_for": view.ejected_for,
        "models": models,
        "settings": view.settings,
        "freshness": view.freshness(now),
        "signals_age_ms": view.scraped.as_ref().map(|scraped| millis(now - scraped.at)),
        "metrics_error": view.scrape_error,
        "signals": view.signals(),
        "origins": reading.map(|reading| &reading.origins),
        "latencies": latencies,
        "ours": ours.load,
        "learned": ours.learned,
        "bypass_requests": view.bypass_requests(now),
        "expected_cached_tokens": ours.expected_cached_tokens,
        "evicted_tokens": ours.evicted_tokens,
    })
}

/// `mean_ttft_ms` gives `ttft`.
fn latency_name(signal: Signal) -> &'static str {
    signal.as_str().trim_start_matches("mean_").trim_end_matches("_ms")
}

fn quantiles(histogram: &Histogram) -> Value {
    json!({
        "count": histogram.count,
        "p50_seconds": histogram.quantile(0.5),
        "p95_seconds": histogram.quantile(0.95),
        "p99_seconds": histogram.quantile(0.99),
    })
}

/// Over the engines whose metrics are fresh. Where their bounds differ there is an `error` and no figure.
fn merged_latencies(gateway: &Gateway, now: Moment) -> BTreeMap<&'static str, Value> {
    let mut merged = BTreeMap::new();
    for backend in gateway.backends.all() {
        let view = backend.view();
        let fresh = view.scraped.iter().filter(|_| view.freshness(now) == Freshness::Fresh);
        for (signal, histogram) in fresh.flat_map(|scraped| &scraped.reading.histograms) {
            let sum = match merged.remove(signal) {
                None => Ok(histogram.clone()),
                Some(sum) => Result::and_then(sum, |sum: Histogram| sum.merge(histogram)),
            };
            merged.insert(*signal, sum);
        }
    }
    let shown = merged.into_iter().map(|(signal, sum)| match sum {
        Ok(sum) => (latency_name(signal), quantiles(&sum)),
        Err(error) => (latency_name(signal), json!({"error": error.to_string()})),
    });
    shown.collect()
}

/// The busiest replica's tokens in flight over the mean, for the model where that is worst. 1 is even.
///
/// `None` unless two healthy backends share a model, and one of them has work.
pub fn token_skew(gateway: &Gateway, snapshot: &Snapshot) -> Option<f64> {
    let mut replicas: BTreeMap<Name, Vec<u64>> = BTreeMap::new();
    for (backend, ours) in gateway.backends.beside(snapshot).filter(|(_, ours)| ours.healthy) {
        for model in backend.models().iter().flat_map(|models| models.iter()) {
            replicas.entry(model.id.clone()).or_default().push(ours.load.tokens_in_flight);
        }
    }
    let skew = |tokens: &Vec<u64>| {
        let (most, sum) = (*tokens.iter().max()?, tokens.iter().sum::<u64>());
        (tokens.len() > 1 && sum > 0).then(|| most as f64 * tokens.len() as f64 / sum as f64)
    };
    replicas.values().filter_map(skew).max_by(f64::total_cmp)
}
