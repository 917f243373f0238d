//! The state of the queue, the gates, the engines and the ledger, at the time of a scrape.

use weir_ledger::{Health, State};
use weir_sched::{BackendSnapshot, Snapshot};
use weir_types::{Freshness, Moment};

use crate::admin::engines::token_skew;
use crate::backend::Backend;
use crate::export::metrics::Page;
use crate::gateway::Gateway;

pub fn write(gateway: &Gateway, page: &mut Page) {
    let snapshot = gateway.dispatcher.snapshot();
    page.gauge("build_info", "The gateway's version", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    page.gauge("observing", "1 under --observe", &[], flag(gateway.config().observe));
    page.gauge("ready", "1 while /readyz answers 200", &[], flag(gateway.unready().is_none()));
    page.gauge(
        "held_bytes",
        "Request bodies held in memory",
        &[],
        gateway.pipeline.bodies.held_bytes() as f64,
    );
    let help = "The largest load in tokens over the mean, among replicas";
    page.gauge("replica_skew_ratio", help, &[], token_skew(gateway, &snapshot));
    queue(gateway, &snapshot, page);
    super::overload::write(gateway, &snapshot, page);
    super::operating::write(gateway, &snapshot, page);
    for (backend, ours) in gateway.backends.beside(&snapshot) {
        gates(ours, page);
        engine(&backend, gateway.clock.now(), page);
    }
    ledger(&gateway.ledger.health(), page);
}

pub fn flag(is_set: bool) -> f64 {
    u8::from(is_set).into()
}

fn queue(gateway: &Gateway, snapshot: &Snapshot, page: &mut Page) {
    const DEPTH: &str = "Requests waiting in our queue";
    for class in gateway.config().classes.keys() {
        // So that a sum over an empty queue is 0 and not absent.
        page.gauge("queue_depth", DEPTH, &[("class", class), ("tenant", "default")], 0.0);
        let waits =
            snapshot.queues.iter().filter(|queue| queue.class == *class).map(|queue| queue.waited_ms / 1e3);
        let help = "The longest wait of a request at the head of its tenant's line";
        page.gauge("queue_head_wait_seconds", help, &[("class", class)], waits.fold(0.0, f64::max));
    }
    for queue in &snapshot.queues {
        let labels =
            [("class", queue.class.as_str()), ("tenant", &gateway.tallies.tenant_label(&queue.tenant))];
        page.gauge("queue_depth", DEPTH, &labels, f64::from(queue.queued));
        page.gauge("queue_tokens", "Expected tokens of the requests waiting", &labels, queue.tokens as f64);
    }
    for pool in &snapshot.pools {
        let labels = [("pool", pool.name.as_str())];
        page.gauge("pool_queue_depth", "Requests waiting in a pool", &labels, f64::from(pool.queued));
        page.gauge(
            "pool_in_flight_requests",
            "A pool's requests in engines",
            &labels,
            f64::from(pool.in_flight),
        );
    }
}

fn gates(ours: &BackendSnapshot, page: &mut Page) {
    let labels = [("backend", ours.name.as_str())];
    let (load, learned) = (&ours.load, &ours.learned);
    let (count, tokens) = (|n: u32| Some(f64::from(n)), |n: u64| Some(n as f64));
    let seconds = |ms: f64| ms / 1e3;
    #[rustfmt::skip]
    let gauges = [
        ("backend_healthy", "0 while it is ejected, or fails every request", Some(flag(ours.healthy && !ours.failing))),
        ("backend_draining", "1 while it is drained, or removed and not yet empty", Some(flag(ours.draining))),
        ("in_flight_requests", "Our requests in the engine", count(load.in_flight)),
        ("in_flight_tokens", "Prompt and output tokens of the requests in the engine", tokens(load.tokens_in_flight)),
        ("longest_sequence_tokens", "Tokens of the longest request in the engine", load.longest_sequence_tokens.and_then(count)),
        ("median_stream_tokens_per_second", "The median stream's speed", load.median_stream_tokens_per_second),
        ("slowest_stream_tokens_per_second", "The slowest stream's speed", load.slowest_stream_tokens_per_second),
        ("gate_prefill_tokens_per_second", "The learned prefill rate", learned.prefill_tokens_per_second),
        ("gate_prefill_doubling_tokens", "The context at which a prompt token costs double", learned.prefill_doubling_tokens),
        ("gate_first_token_error_ratio", "The median error of the predicted time to a first token", learned.first_token_error),
        ("gate_step_error_ratio", "The median error of the predicted time of steps", learned.step_error),
        ("gate_first_token_delay_seconds", "The learned fixed time to a first token", learned.first_token_delay_ms.map(seconds)),
        ("gate_idle_delay_seconds", "The learned delay before prefill", learned.idle_delay_ms.map(seconds)),
        ("gate_single_stream_tokens_per_second", "The learned speed of one stream", learned.single_stream_tokens_per_second),
        ("gate_slots", "The learned ceiling in sequences", learned.slots.and_then(count)),
        ("gate_kv_tokens", "The learned ceiling in KV tokens", learned.kv_tokens.and_then(tokens)),
        ("gate_cache_tokens", "The learned size of the prefix cache", learned.cache_tokens.and_then(tokens)),
        ("gate_session_tokens", "Tokens of the cache that are kept for sessions", tokens(ours.session_tokens)),
        ("gate_unstreamed_limit", "The learned limit on unstreamed requests", learned.unstreamed_limit.and_then(count)),
        ("gate_kv_used_tokens", "KV tokens that our requests hold", tokens(ours.kv_tokens_used)),
        ("gate_prefill_window_tokens", "Prompt tokens that may be unacknowledged", tokens(ours.prefill_window_tokens)),
        ("gate_unacknowledged_tokens", "Prompt tokens sent, with no first token yet", tokens(ours.unacknowledged_tokens)),
        ("gate_pace_debt_seconds", "How far streams are behind their pace", Some(seconds(ours.pace_debt_ms))),
        ("gate_speed_floor_tokens_per_second", "The speed that streams are held to", ours.speed_floor),
    ];
    gauges.into_iter().for_each(|(name, help, value)| page.gauge(name, help, &labels, value));
    let help = "Prompt tokens that were expected to be cached";
    page.counter("prefix_expected_tokens", help, &labels, ours.expected_cached_tokens as f64);
    let help = "Prompt tokens that were expected to be cached, and were not";
    page.counter("prefix_evicted_tokens", help, &labels, ours.evicted_tokens as f64);
}

/// A stale signal has no series, so that it cannot pass for a present one.
fn engine(backend: &Backend, now: Moment, page: &mut Page) {
    let view = backend.view();
    let (freshness, signals) = (view.freshness(now), view.signals());
    let name = ("backend", backend.name.as_str());
    for state in Freshness::ALL {
        let help = "1 for the state of the engine's metrics";
        page.gauge(
            "engine_metrics_state",
            help,
            &[name, ("state", state.as_str())],
            flag(state == freshness),
        );
    }
    let fresh = |value: Option<f64>| value.filter(|_| freshness == Freshness::Fresh);
    for (metric, help, value) in [
        (
            "engine_running_requests",
            "Running, by the engine's count",
            fresh(signals.running.map(|n| n as f64)),
        ),
        (
            "engine_waiting_requests",
            "Waiting, by the engine's count",
            fresh(signals.waiting.map(|n| n as f64)),
        ),
        ("engine_kv_usage_ratio", "The share of the KV cache in use", fresh(signals.kv_usage)),
        ("engine_bypass_requests", "Requests in the engine that are not ours", view.bypass_requests(now)),
        ("engine_gpu_usage_ratio", "GPU use, from DCGM", signals.gpu_usage),
        ("engine_gpu_memory_usage_ratio", "GPU memory in use, from DCGM", signals.gpu_memory_usage),
    ] {
        page.gauge(metric, help, &[name], value);
    }
}

fn ledger(health: &Health, page: &mut Page) {
    page.gauge(
        "ledger_healthy",
        "0 while the ledger has a fault, or has just had one",
        &[],
        flag(health.state == State::Ok),
    );
    page.gauge("ledger_size_bytes", "The ledger's size on disk", &[], health.size_bytes as f64);
    page.gauge("ledger_backlog_rows", "Rows waiting to be written", &[], health.backlog as f64);
    page.counter("ledger_write_errors", "Writes that failed", &[], health.write_errors as f64);
    page.counter(
        "ledger_dropped_signals",
        "Engine samples and events lost",
        &[],
        health.dropped_signals as f64,
    );
    for (fate, rows) in
        [("written", health.written), ("sampled_out", health.sampled_out), ("dropped", health.dropped)]
    {
        page.counter("ledger_rows", "Records, by what became of their rows", &[("fate", fate)], rows as f64);
    }
    if let Some(spool) = &health.clickhouse {
        page.gauge(
            "clickhouse_healthy",
            "1 unless the last shipment failed",
            &[],
            flag(spool.error.is_none()),
        );
        page.gauge(
            "clickhouse_spool_bytes",
            "What waits for ClickHouse on disk",
            &[],
            spool.spool_bytes as f64,
        );
        page.gauge(
            "clickhouse_spool_requests",
            "Requests that wait for ClickHouse",
            &[],
            spool.spooled_requests as f64,
        );
        page.counter(
            "clickhouse_failures",
            "Shipments that failed and will be tried again",
            &[],
            spool.failures as f64,
        );
        for (fate, requests) in [("sent", spool.sent_requests), ("dropped", spool.dropped_requests)] {
            page.counter(
                "clickhouse_requests",
                "Requests, by whether they reached ClickHouse",
                &[("fate", fate)],
                requests as f64,
            );
        }
    }
    for (fate, lines) in
        health.access_log.iter().flat_map(|log| [("written", log.written), ("dropped", log.dropped)])
    {
        page.counter(
            "access_log_lines",
            "Records, by what became of their lines",
            &[("fate", fate)],
            lines as f64,
        );
    }
}
