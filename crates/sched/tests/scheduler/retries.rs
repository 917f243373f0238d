//! Telling retries from first attempts, and what becomes of those past the budget.

use weir_config::{Config, OverBudget, Tenant};
use weir_sched::{Arrival, Attempt, CallId};
use weir_types::{Fingerprint, Outcome, Reason};

use crate::rig::*;

fn counted(number: u32) -> Arrival {
    Arrival { attempt: Attempt { number, fingerprint: None }, ..small() }
}

fn body(fingerprint: u64) -> Arrival {
    Arrival { attempt: Attempt { number: 0, fingerprint: Some(Fingerprint(fingerprint)) }, ..small() }
}

/// One place in the engine, which is taken.
fn busy(change: impl FnOnce(&mut Config)) -> Rig {
    let mut config = capped(1);
    change(&mut config);
    let mut rig = Rig::new(config);
    rig.send(request("other", "standard", 10));
    rig
}

fn no_budget(config: &mut Config) {
    (config.retries.budget, config.retries.reserve) = (Some(0.0), 0);
}

fn limit_queue(config: &mut Config, limit: u32) {
    config.classes.get_mut("standard").unwrap().queue_limit = limit;
}

/// Sends a request that is refused. Gives the hint in seconds, unless it is told not to retry.
fn refused(rig: &mut Rig, arrival: Arrival) -> Option<f64> {
    let call = rig.send(arrival);
    let (_, refusal) = rig.refused[&call];
    rig.cut(call, Outcome::Refused, refusal.reason);
    refusal.should_retry.then_some(refusal.retry_after.as_secs_f64())
}

fn is_retry(rig: &mut Rig, arrival: Arrival) -> bool {
    let call = rig.send(arrival);
    rig.finish(call).is_retry
}

#[test]
fn a_repeat_is_a_retry_only_after_a_failure_and_only_once() {
    let mut rig = Rig::new(backends(1));
    for (outcome, reason, expected) in [
        (Outcome::Truncated, Reason::LengthLimit, false),
        (Outcome::Invalid, Reason::EngineRejected, false),
        (Outcome::ClientGone, Reason::LeftBeforeFirstToken, true),
        (Outcome::StreamBroken, Reason::ErrorEvent, true),
        (Outcome::UpstreamError, Reason::EngineOverloaded, true),
        (Outcome::Timeout, Reason::TotalTimeout, true),
    ] {
        let first = rig.send(body(1));
        assert!(!is_retry(&mut rig, body(1)), "the first has not failed yet");
        rig.cut(first, outcome, reason);
        assert!(!is_retry(&mut rig, body(2)));
        assert_eq!(is_retry(&mut rig, body(1)), expected, "{outcome}");
        assert!(!is_retry(&mut rig, body(1)));
    }
    assert!(is_retry(&mut rig, counted(1)));
}

#[test]
fn failures_are_remembered_past_the_longest_hint_but_not_for_ever_or_without_bound() {
    let mut rig = Rig::new(backends(1));
    let fail = |rig: &mut Rig, fingerprint| {
        let call = rig.send(body(fingerprint));
        rig.cut(call, Outcome::ClientGone, Reason::LeftQueue);
    };
    for (wait, expected) in [(85.0, true), (85.0, true), (181.0, false)] {
        fail(&mut rig, 0);
        rig.wait(wait);
        assert_eq!(is_retry(&mut rig, body(0)), expected);
    }
    (0..100_001).for_each(|fingerprint| fail(&mut rig, fingerprint));
    assert_eq!(rig.scheduler.snapshot(rig.now).dropped_fingerprints, 50_000);
    assert!(!is_retry(&mut rig, body(0)) && is_retry(&mut rig, body(100_000)));
}

#[test]
fn the_budget_is_a_share_of_a_tenants_own_first_attempts_and_recovers() {
    let mut rig = busy(|config| {
        limit_queue(config, 0);
        config.tenants.insert("free".into(), Tenant { retry_budget: Some(None), ..Tenant::default() });
    });
    let allowed = |rig: &mut Rig, tenant: &str| {
        let retry = Arrival { tenant: tenant.into(), ..counted(1) };
        (0..100).filter(|_| refused(rig, retry.clone()).is_some()).count()
    };
    assert!((0..100).all(|_| refused(&mut rig, small()).is_some()));
    assert_eq!([allowed(&mut rig, "a"), allowed(&mut rig, "b"), allowed(&mut rig, "free")], [30, 10, 100]);
    assert_eq!(rig.scheduler.snapshot(rig.now).retries_over_budget, 160);
    rig.wait(200.0);
    assert_eq!(allowed(&mut rig, "a"), 10);
}

#[test]
fn a_client_that_comes_back_when_told_needs_no_budget_and_one_that_comes_early_does() {
    let mut rig = busy(|config| {
        no_budget(config);
        limit_queue(config, 0);
    });
    for _ in 0..5 {
        let hint = refused(&mut rig, body(1)).unwrap();
        rig.wait(hint);
    }
    let hint = refused(&mut rig, body(1)).unwrap();
    rig.wait(hint / 2.0);
    assert_eq!(refused(&mut rig, body(1)), None);
    rig.wait(61.0);
    assert_eq!(refused(&mut rig, body(1)), None, "it was told not to come back");
}

#[test]
fn a_retry_past_the_budget_goes_behind_its_class_but_before_a_lower_one() {
    let mut rig = busy(no_budget);
    let retry = rig.send(counted(1));
    let later =
        [small(), request("b", "standard", 10), request("a", "batch", 10)].map(|arrival| rig.send(arrival));
    assert_eq!((rig.peek(retry).place_in_line, rig.peek(later[0]).place_in_line), (Some(2), Some(0)));
    assert_eq!(rig.serve(4), [later[0], later[1], retry, later[2]]);
}

#[test]
fn a_queue_that_never_empties_does_not_keep_a_retry_past_its_objective() {
    let mut rig = busy(no_budget);
    rig.send_many(3, small());
    let (retry, sent) = (rig.send(counted(1)), rig.now);
    while !rig.is_sent(retry) {
        rig.send(small());
        rig.serve(1);
        assert!(rig.now.seconds_since(sent) < 16.0);
    }
    assert!(rig.now.seconds_since(sent) > 14.0);
}

#[test]
fn a_first_attempt_takes_a_retrys_place_in_a_full_queue() {
    let mut rig = busy(|config| {
        no_budget(config);
        limit_queue(config, 2);
    });
    let retries = rig.send_many(2, counted(1));
    let first = rig.send(small());
    let reasons = [first, retries[0], retries[1]].map(|call: CallId| rig.refusal(call));
    assert_eq!(reasons, [None, None, Some(Reason::QueueFull)]);
    assert!(!rig.refused[&retries[1]].1.should_retry);
}

#[test]
fn set_to_refuse_it_still_serves_a_retry_that_need_not_wait() {
    let mut config = capped(1);
    no_budget(&mut config);
    config.retries.over_budget = OverBudget::Refuse;
    let mut rig = Rig::new(config.clone());
    let calls = rig.send_many(2, counted(1));
    assert!(rig.is_sent(calls[0]));
    assert_eq!(rig.refusal(calls[1]), Some(Reason::RetryBudget));

    let mut observing = Rig::new(Config { observe: true, ..config });
    let calls = observing.send_many(2, counted(1));
    assert!(calls.iter().all(|&call| observing.is_sent(call) && observing.peek(call).is_retry));
}

#[test]
fn a_joiner_that_takes_over_from_a_refused_call_is_not_its_retry() {
    let mut rig = busy(|config| {
        no_budget(config);
        limit_queue(config, 0);
    });
    let joined = rig.now;
    rig.wait(0.1);
    let hint = refused(&mut rig, body(1)).unwrap();
    let joiner = rig.scheduler.handle_arrival_since(rig.now, Arrival { arrived: joined, ..body(1) }, joined);
    assert!(!rig.finish(joiner).is_retry);
    rig.wait(hint);
    assert!(refused(&mut rig, body(1)).is_some(), "the first caller is still invited");
}
