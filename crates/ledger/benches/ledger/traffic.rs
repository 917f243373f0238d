//! Made-up requests with the variety of real ones.

use jiff::Timestamp;
use smol_str::format_smolstr;
use weir_types::{
    Blame, EngineSample, Freshness, HeldBy, Outcome, OwnLoad, Phases, Reason, Record, Route, Signals, Source,
};

pub const BACKENDS: u32 = 4;

fn backend(number: u32) -> weir_types::Name {
    format_smolstr!("10.0.0.{number}:8000")
}

/// One client's small, unstreamed request, as a benchmark of proxies sends it.
pub fn small_request(random: &mut fastrand::Rng, arrived_at: Timestamp) -> Record {
    let phases =
        Phases { prefill_ms: f64::from(random.u8(4..40)) / 8.0, deliver_ms: 0.125, ..Phases::default() };
    Record {
        gateway: "gateway-1".into(),
        model: Some("llama-3.1-8b".into()),
        backend: Some(backend(0)),
        outcome: Some(Outcome::Complete),
        finish_reason: Some("stop".into()),
        status: Some(200),
        within_objective: Some(true),
        prompt_tokens: Some(256),
        output_tokens: 16,
        tokens_source: Source::Reported,
        total_ms: phases.total_ms(),
        phases,
        ..arrival(random, arrived_at)
    }
}

/// Skewed over `tenants` tenants, 4 backends, 10,000 users and 8 apps, with log-normal lengths and times.
pub fn request(random: &mut fastrand::Rng, arrived_at: Timestamp, tenants: u32) -> Record {
    let mut spread = |median: f64| {
        let normal = (random.f64() + random.f64() + random.f64() - 1.5) * 2.0;
        (median * (1.2 * normal).exp() * 8.0).round() / 8.0
    };
    let (prompt, output, queue_ms) = (spread(500.0), spread(150.0), spread(50.0));
    let phases = Phases {
        receive_ms: 0.25,
        queue_ms,
        engine_wait_ms: spread(10.0),
        prefill_ms: (prompt * 0.8).round() / 8.0,
        decode_ms: output * 20.0,
        ..Phases::default()
    };
    let mut skewed = |choices: u32| (random.f64().powi(3) * f64::from(choices)) as u32;
    let (tenant, user, app) = (skewed(tenants), skewed(10_000), skewed(8));
    let left = random.u8(..50) == 0;
    Record {
        trace_id: (random.u8(..10) == 0).then(|| format_smolstr!("{:032x}", random.u128(..))),
        tenant: format_smolstr!("tenant-{tenant}"),
        user: Some(format_smolstr!("user-{user}")),
        tags: [("app".into(), format_smolstr!("app-{app}"))].into(),
        streamed: true,
        gateway: "gateway-1".into(),
        model: Some("llama-3.1-8b".into()),
        backend: Some(backend(random.u32(..tenants.min(BACKENDS)))),
        outcome: Some(if left { Outcome::ClientGone } else { Outcome::Complete }),
        reason: left.then_some(Reason::LeftMidAnswer),
        finish_reason: Some("stop".into()),
        status: Some(200),
        within_objective: Some(!left),
        prompt_tokens: Some(prompt as u32),
        output_tokens: output as u32,
        tokens_source: Source::Reported,
        total_ms: phases.total_ms(),
        ttft_ms: Some(phases.total_ms() - phases.decode_ms),
        tpot_ms: Some(15.0 + random.f64() * 10.0),
        max_gap_ms: Some(40.0),
        held_by: (queue_ms > 200.0).then_some(HeldBy::KvCache),
        blame: Vec::from_iter((queue_ms > 200.0).then(|| Blame {
            tenant: "tenant-0".into(),
            share: 0.8,
            requests: 14,
            mean_prompt_tokens: 9000,
        })),
        phases,
        ..arrival(random, arrived_at)
    }
}

fn arrival(random: &mut fastrand::Rng, at: Timestamp) -> Record {
    Record::new(format_smolstr!("{:012x}{:08x}", at.as_millisecond(), random.u32(..)), at, Route::Chat)
}

pub fn sample(random: &mut fastrand::Rng, at: Timestamp, number: u32) -> EngineSample {
    let running = random.u32(120..180);
    let mut about = |mean: f64| Some(mean * (0.8 + 0.4 * random.f64()));
    let signals = Signals {
        running: Some(running.into()),
        waiting: Some(0),
        kv_usage: about(0.6),
        kv_size_tokens: Some(400_000),
        preemptions: Some(0),
        preemptions_per_second: Some(0.0),
        tokens_per_step: about(600.0),
        prefix_hit_rate: about(0.3),
        prompt_tokens_per_second: about(25_000.0),
        output_tokens_per_second: about(7500.0),
        mean_ttft_ms: about(120.0),
        mean_queue_ms: about(20.0),
        mean_gap_ms: about(20.0),
        ..Signals::default()
    };
    let ours = OwnLoad {
        in_flight: running,
        tokens_in_flight: u64::from(running) * 1300,
        mean_sequence_tokens: about(1300.0),
        longest_sequence_tokens: Some(12_000),
        median_stream_tokens_per_second: about(50.0),
        slowest_stream_tokens_per_second: about(40.0),
    };
    let (backend, freshness) = (backend(number), Freshness::Fresh);
    EngineSample { at, backend, freshness, signals, ours, bypass_requests: Some(0.0) }
}
