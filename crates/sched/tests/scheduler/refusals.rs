use std::collections::HashSet;

use weir_config::{Pool, Tenant};
use weir_types::Reason;

use crate::rig::{Rig, capped, request, seconds, small};

fn full_at(queue_limit: u32) -> Rig {
    let mut config = capped(1);
    config.classes.get_mut("standard").unwrap().queue_limit = queue_limit;
    let mut rig = Rig::new(config);
    rig.send_many(queue_limit as usize + 1, small());
    assert!(rig.refused.is_empty());
    rig
}

#[test]
fn a_full_queue_says_how_many_are_ahead_and_spreads_its_hints() {
    let mut rig = full_at(5);
    rig.send_many(20, small());
    assert_eq!(rig.refused.len(), 20);
    for (_, refusal) in rig.refused.values() {
        assert_eq!((refusal.reason, refusal.queued), (Reason::QueueFull, 5));
        assert!(refusal.eta >= seconds(0.001) && refusal.retry_after >= refusal.eta);
    }
    assert!(rig.refused.values().map(|(_, refusal)| refusal.retry_after).collect::<HashSet<_>>().len() > 10);
}

#[test]
fn a_hint_is_never_over_a_minute() {
    let mut rig = full_at(5);
    rig.token(rig.latest());
    rig.wait(100.0);
    let call = rig.send(small());
    let (_, refusal) = rig.refused[&call];
    assert!(refusal.eta > seconds(60.0) && refusal.retry_after <= seconds(60.0));
}

#[test]
fn with_no_queue_at_all_an_idle_engine_still_takes_work() {
    let mut rig = full_at(0);
    let second = rig.send(small());
    assert_eq!((rig.dispatched.len(), rig.refusal(second)), (1, Some(Reason::QueueFull)));
}

#[test]
fn one_tenants_flood_does_not_keep_another_out_of_the_queue() {
    let mut rig = full_at(20);
    let newcomer = rig.send(request("b", "standard", 10));
    assert_eq!((rig.refusal(newcomer), rig.refused.len(), rig.scheduler.queued()), (None, 1, 20));
    assert!(rig.serve(2).contains(&newcomer));
}

#[test]
fn a_request_that_would_be_late_is_refused_on_arrival_with_the_measured_wait() {
    let mut rig = Rig::new(capped(1));
    for _ in 0..4 {
        rig.send_many(10, request("a", "interactive", 100));
        rig.serve(10);
    }
    assert!(rig.refused.is_empty());
    let calls: Vec<_> = (0..40).map(|_| rig.send(request("a", "interactive", 100))).collect();
    let first_refused = calls.iter().position(|&call| rig.refusal(call).is_some()).unwrap();
    // Each takes 0.1 s, and the objective is 2 s.
    assert!((14..=20).contains(&first_refused), "{first_refused}");
    let (at, refusal) = rig.refused[&calls[first_refused]];
    assert_eq!((at, refusal.reason), (rig.now, Reason::WouldBeLate));
    assert!((refusal.eta.as_secs_f64() - 0.1 * first_refused as f64).abs() < 0.2);
}

#[test]
fn a_tenant_over_its_tokens_a_minute_is_told_when_it_has_enough_again() {
    let mut config = capped(10);
    config.tenants.insert("a".into(), Tenant { tokens_per_minute: Some(600), ..Tenant::default() });
    let mut rig = Rig::new(config);
    let [first, second] = [(); 2].map(|()| rig.send(request("a", "standard", 390)));
    assert!(rig.is_sent(first));
    let (_, refusal) = rig.refused[&second];
    assert_eq!((refusal.reason, refusal.eta.as_secs()), (Reason::TenantRate, 20));
    rig.token(first);
    rig.wait(refusal.retry_after.as_secs_f64());
    let again = rig.send(request("a", "standard", 390));
    assert!(rig.is_sent(again));
}

#[test]
fn pools_have_their_own_queue_limit_and_may_refuse_what_is_too_large() {
    let mut config = capped(10);
    let pool = Pool {
        max_tokens: Some(100),
        concurrency: Some(1),
        queue_limit: Some(1),
        refuse_larger: true,
        ..Pool::default()
    };
    config.pools.insert("only".into(), pool);
    let mut rig = Rig::new(config);
    let calls = [10, 10, 10, 200].map(|tokens| rig.send(request("a", "standard", tokens)));
    assert_eq!(
        calls.map(|call| rig.refusal(call)),
        [None, None, Some(Reason::PoolFull), Some(Reason::TooLargeForPools)]
    );
}
