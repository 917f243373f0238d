//! Made-up requests with the variety of real ones.

use jiff::Timestamp;
use smol_str::format_smolstr;
use weir_types::{Blame, HeldBy, Outcome, Phases, Reason, Record, Route, Source};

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
        backend: Some(format_smolstr!("10.0.0.{}:8000", random.u32(..tenants.min(4)))),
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
        ..Record::new(
            format_smolstr!("{:012x}{:08x}", arrived_at.as_millisecond(), random.u32(..)),
            arrived_at,
            Route::Chat,
        )
    }
}
