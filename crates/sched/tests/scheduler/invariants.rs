//! Any inputs in any order, with values that no sane client or engine would send.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_config::{Backend, Config, Order, Pool, Tenant};
use weir_sched::{Arrival, Attempt, BackendId, CallId, CallResult};
use weir_types::{EngineLoad, Fingerprint, Outcome, Reason, Route, Usage};

use crate::rig::{Rig, backends, seconds, turn};

const CAP: u32 = 4;
const QUEUE_LIMIT: u32 = 12;
const TENANT_LIMIT: usize = 2;
const POOL_LIMIT: u32 = 3;

fn config() -> Config {
    let mut config = backends(2);
    config.backends.iter_mut().for_each(|backend| backend.max_concurrency = Some(CAP));
    config.classes.values_mut().for_each(|class| class.queue_limit = QUEUE_LIMIT);
    config.classes.get_mut("batch").unwrap().order = Order::Shortest;
    config
        .tenants
        .insert("0".into(), Tenant { max_concurrency: Some(TENANT_LIMIT as u32), ..Tenant::default() });
    config
        .tenants
        .insert("1".into(), Tenant { tokens_per_minute: Some(50_000), weight: 3.0, ..Tenant::default() });
    config.pools.insert(
        "short".into(),
        Pool { max_tokens: Some(300), concurrency: Some(POOL_LIMIT), ..Pool::default() },
    );
    config.pools.insert("long".into(), Pool::default());
    config
}

/// Any part may be missing, renamed, reordered, drained or only observed.
fn changed_config(random: &mut fastrand::Rng) -> Config {
    let mut config = config();
    config.observe = random.u8(..4) == 0;
    config.backends.push(Backend::at(&format!("pod-{}", random.u8(..3))));
    config.backends.retain(|_| random.u8(..4) > 0);
    config
        .backends
        .iter_mut()
        .for_each(|it| (it.drain, it.observe) = (random.u8(..4) == 0, random.bool().then(|| random.bool())));
    if random.bool() {
        config.classes.insert("unknown".into(), config.classes["batch"].clone());
    }
    config
        .classes
        .values_mut()
        .for_each(|it| (it.priority, it.observe) = (random.i32(0..3), random.bool().then(|| random.bool())));
    config.pools.retain(|_, _| random.bool());
    config.tenants.retain(|_, _| random.bool());
    config
        .tenants
        .values_mut()
        .for_each(|it| (it.paused, it.weight) = (random.u8(..4) == 0, 1.0 + random.f64()));
    config
}

fn wild(random: &mut fastrand::Rng) -> u32 {
    [0, 1, random.u32(..100), random.u32(..100), random.u32(..5000), u32::MAX][random.usize(..6)]
}

fn arrival(random: &mut fastrand::Rng) -> Arrival {
    let mut arrival = turn(random.u64(..3), random.u32(..600));
    arrival.prompt.word_bytes = wild(random);
    arrival.prompt.token_ids *= random.u32(..2);
    Arrival {
        tenant: random.u8(..4).to_string().into(),
        key: random.bool().then(|| random.u8(..3).to_string().into()),
        class: ["interactive", "standard", "batch", "unknown"][random.usize(..4)].into(),
        route: Route::ALL[random.usize(..Route::ALL.len())],
        streamed: random.bool(),
        max_tokens: random.bool().then(|| wild(random)),
        choices: if random.u8(..8) == 0 { wild(random) } else { 1 },
        patience: (random.u8(..5) == 0).then(|| seconds(f64::from(wild(random)) / 50.0)),
        backend: (random.u8(..8) == 0).then(|| BackendId(random.usize(..3))),
        attempt: Attempt { number: random.u32(..2), fingerprint: Some(Fingerprint(random.u64(..20))) },
        ..arrival
    }
}

fn ending(random: &mut fastrand::Rng) -> CallResult {
    let mut maybe = || random.bool().then(|| wild(random));
    let usage = Usage {
        prompt_tokens: maybe(),
        output_tokens: maybe(),
        cached_tokens: maybe(),
        reasoning_tokens: None,
        prefill: maybe().map(|ms| seconds(f64::from(ms) / 1e3)),
        decode: maybe().map(|ms| seconds(f64::from(ms) / 1e3)),
    };
    match random.bool() {
        true => CallResult { calls_tool: random.bool(), ..CallResult::whole(usage) },
        false => CallResult {
            outcome: Outcome::StreamBroken,
            reason: random.choice(Reason::ALL),
            ..CallResult::whole(usage)
        },
    }
}

fn check_limits(rig: &Rig, live: &HashMap<CallId, Arrival>, is_reloaded: bool) {
    let snapshot = rig.scheduler.snapshot(rig.now);
    let accounts: Vec<_> = live.iter().map(|(&call, arrival)| (rig.peek(call), arrival)).collect();
    let flying: Vec<_> = accounts.iter().filter(|(account, _)| account.backend.is_some()).collect();
    let waiting = accounts.iter().filter(|(account, _)| account.place_in_line.is_some()).count();
    let refused = live.keys().filter(|call| rig.refused.contains_key(call)).count();
    assert_eq!((snapshot.in_flight as usize, snapshot.queued as usize), (flying.len(), waiting));
    assert_eq!(flying.len() + waiting + refused, live.len(), "each call is in exactly one place");
    if is_reloaded {
        return;
    }
    assert!(snapshot.backends.iter().all(|backend| backend.load.in_flight <= CAP));
    assert!(flying.iter().filter(|(_, arrival)| arrival.tenant == "0").count() <= TENANT_LIMIT);
    assert!(snapshot.pools[0].in_flight <= POOL_LIMIT);
    assert!(accounts.iter().all(|(account, _)| account.failovers <= 1));
    assert!(
        accounts
            .iter()
            .all(|(account, _)| account.blame.iter().map(|blame| blame.share).sum::<f64>() <= 1.001)
    );
    let is_idle = snapshot.in_flight == 0 && snapshot.backends.iter().all(|backend| backend.healthy);
    assert!(!is_idle || snapshot.queued == 0, "idle engines take work");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 70, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn limits_hold_and_everything_is_freed_whatever_happens(seed: u64, is_reloaded: bool) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut rig, mut calls, mut live) = (Rig::new(config()), Vec::new(), HashMap::new());
        for _ in 0..400 {
            // Any call, also one that has ended.
            let call = calls.iter().rev().nth(random.usize(..30)).copied().unwrap_or_default();
            match random.u8(..16) {
                0..5 => {
                    let arrival = arrival(&mut random);
                    calls.push(rig.send(arrival.clone()));
                    live.insert(calls[calls.len() - 1], arrival);
                }
                5..8 => rig.scheduler.handle_output(rig.now, call, wild(&mut random)),
                8..11 => {
                    let account = rig.scheduler.handle_end(rig.now, call, &ending(&mut random));
                    prop_assert_eq!(account.is_some(), live.remove(&call).is_some());
                }
                11 => drop(rig.fail(call, Reason::ConnectionLost)),
                12 => rig.check_health(BackendId(random.usize(..2)), random.bool()),
                13 => rig.scrape(EngineLoad {
                    running: Some(wild(&mut random)),
                    waiting: Some(wild(&mut random)),
                    kv_usage: random.choice([0.0, 0.5, 1.0, 7.0, -1.0, f64::NAN]),
                    mean_gap: random.choice([0.0, 1e-12, 0.05, 1e12, -1.0, f64::NAN]),
                    hit_share: random.choice([0.0, 0.9, 7.0, -1.0, f64::NAN]),
                    progressed: Some(random.bool()),
                    counts_steps: random.bool(),
                    offloads: false,
                    is_asleep: false,
                    restarted: random.u8(..10) == 0,
                }),
                14 if is_reloaded => {
                    let ids = rig.reconfigure(&changed_config(&mut random));
                    ids.into_iter().filter(|_| random.bool()).for_each(|id| rig.check_health(id, true));
                }
                _ => rig.wait(random.f64().powi(4) * 5.0),
            }
            rig.wait(0.0);
            check_limits(&rig, &live, is_reloaded);
        }
        for call in live.into_keys().collect::<std::collections::BTreeSet<_>>() {
            rig.finish(call);
        }
        rig.wait(1.0);
        let snapshot = rig.scheduler.snapshot(rig.now);
        prop_assert_eq!((snapshot.queued, snapshot.in_flight, rig.scheduler.poll_timer()), (0, 0, None));
        prop_assert!(snapshot.pools.iter().all(|pool| (pool.queued, pool.in_flight) == (0, 0)));
        for backend in snapshot.backends {
            prop_assert_eq!((backend.kv_tokens_used, backend.unacknowledged_tokens), (0, 0));
            prop_assert!(backend.learned.prefill_tokens_per_second.is_none_or(f64::is_normal));
        }
    }
}
