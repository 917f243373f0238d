use weir_config::{Config, Pool};
use weir_sched::Arrival;
use weir_types::{Moment, Reason};

use crate::rig::{Rig, backends, capped, request, seconds, small};

/// How long a request waits behind one that never ends, and why it is then refused.
fn wait_of(change: impl FnOnce(&mut Config), arrival: Arrival) -> (f64, Reason) {
    let mut config = capped(1);
    change(&mut config);
    let mut rig = Rig::new(config);
    let blocker = rig.send(small());
    rig.token(blocker);
    let (call, arrived) = (rig.send(arrival), rig.now);
    rig.steps(&[blocker], 700, 1.0);
    let (at, refusal) = rig.refused[&call];
    assert!(!rig.is_sent(call));
    (at.seconds_since(arrived), refusal.reason)
}

#[test]
fn the_shortest_queue_timeout_wins() {
    assert_eq!(wait_of(|_| {}, small()), (600.0, Reason::QueueTimeout));
    assert_eq!(wait_of(|config| config.timeouts.queue = Some(seconds(3.0)), small()).0, 3.0);
    let with_pool = |config: &mut Config| {
        config.timeouts.queue = Some(seconds(3.0));
        config.pools.insert("all".into(), Pool { queue_timeout: Some(seconds(2.0)), ..Pool::default() });
    };
    assert_eq!(wait_of(with_pool, small()).0, 2.0);
}

#[test]
fn a_caller_is_refused_just_before_its_patience_runs_out() {
    let by_header = wait_of(|_| {}, Arrival { patience: Some(seconds(4.0)), ..small() });
    let by_config = wait_of(|config| config.timeouts.client = Some(seconds(4.0)), small());
    for (waited, reason) in [by_header, by_config] {
        assert!((3.5..4.0).contains(&waited), "{waited}");
        assert_eq!(reason, Reason::PatienceExpired);
    }
}

#[test]
fn patience_only_shortens_a_wait_so_an_idle_engine_takes_a_slow_upload() {
    let mut rig = Rig::new(capped(1));
    let arrived = rig.now;
    rig.wait(2.0);
    let call =
        rig.scheduler.handle_arrival(rig.now, Arrival { arrived, patience: Some(seconds(1.0)), ..small() });
    rig.send(small());
    assert_eq!((rig.is_sent(call), rig.refusal(call)), (true, None));
}

#[test]
fn however_large_a_request_is_it_may_wait_half_of_its_objective() {
    let mut rig = Rig::new(capped(1));
    let blocker = rig.send(request("a", "standard", 1000));
    rig.steps(&[blocker], 1, 1.0);
    let ([short, huge], arrived) =
        ([10, 100_000].map(|tokens| rig.send(request("a", "interactive", tokens))), rig.now);
    rig.steps(&[blocker], 60, 0.05);
    let waited = |call| rig.refused[&call].0.seconds_since(arrived);
    assert_eq!(waited(huge), 1.0);
    assert!((1.2..2.0).contains(&waited(short)));
}

#[test]
fn total_and_inference_timeouts_each_have_their_reason() {
    let mut config = capped(1);
    (config.timeouts.total, config.timeouts.inference) = (Some(seconds(6.0)), Some(seconds(4.0)));
    let mut rig = Rig::new(config);
    let ([first, second], arrived) = ([(); 2].map(|()| rig.send(small())), rig.now);
    rig.steps(&[first], 40, 0.1);
    assert_eq!(rig.aborted[&first], (arrived + seconds(4.0), Reason::InferenceTimeout));
    rig.finish(first);
    rig.steps(&[second], 30, 0.1);
    assert_eq!(rig.aborted[&second], (arrived + seconds(6.0), Reason::TotalTimeout));
}

fn with_idle_timeout(cap: u32) -> Rig {
    let mut config = capped(cap);
    config.timeouts.idle = Some(seconds(120.0));
    Rig::new(config)
}

#[test]
fn a_silent_stream_times_out_only_when_its_backend_is_silent_too() {
    let mut rig = with_idle_timeout(2);
    let [silent, talking] = [(); 2].map(|()| rig.send(small()));
    rig.token(silent);
    rig.steps(&[talking], 2000, 0.1);
    rig.finish(talking);
    rig.wait(119.0);
    assert!(rig.aborted.is_empty());
    rig.wait(2.0);
    assert_eq!(rig.aborted[&silent].1, Reason::IdleTimeout);
}

#[test]
fn a_stream_that_its_client_holds_back_is_not_a_silent_engine() {
    let mut rig = with_idle_timeout(1);
    let call = rig.send(small());
    rig.token(call);
    for (is_held, seconds) in [(true, 500.0), (false, 119.0)] {
        rig.scheduler.handle_backpressure(rig.now, call, is_held);
        rig.wait(seconds);
        assert!(rig.aborted.is_empty());
    }
    rig.wait(2.0);
    assert_eq!(rig.aborted[&call].1, Reason::IdleTimeout);
}

#[test]
fn a_joiner_extends_the_total_timeout_but_not_the_engines() {
    for (inference, expected) in
        [(None, (15.0, Reason::TotalTimeout)), (Some(12.0), (13.0, Reason::InferenceTimeout))]
    {
        let mut config = backends(1);
        (config.timeouts.total, config.timeouts.inference) = (Some(seconds(10.0)), inference.map(seconds));
        let mut rig = Rig::new(config);
        let call = rig.send(small());
        rig.wait(4.0);
        rig.scheduler.handle_join(call, rig.now);
        rig.wait(20.0);
        assert_eq!(rig.aborted[&call], (Moment::from_seconds(expected.0), expected.1));
    }
}
