use weir_config::{Config, Order, Pool, Tenant};
use weir_sched::{Arrival, CallId};
use weir_types::{HeldBy, Outcome, Reason, Usage};

use crate::rig::{Rig, capped, request, small};

fn busy(config: Config) -> Rig {
    let mut rig = Rig::new(config);
    rig.send(request("first", "standard", 10));
    rig
}

fn count_of(served: &[CallId], calls: &[CallId]) -> usize {
    served.iter().filter(|call| calls.contains(call)).count()
}

#[test]
fn classes_go_by_priority_and_each_in_order_of_arrival() {
    let mut rig = busy(capped(1));
    let [batch, standard, later, chat] =
        ["batch", "standard", "standard", "interactive"].map(|class| rig.send(request("a", class, 10)));
    assert_eq!(
        [chat, standard, later, batch].map(|call| rig.peek(call).place_in_line.unwrap()),
        [0, 1, 2, 3]
    );
    assert_eq!(rig.serve(4), [chat, standard, later, batch]);
    assert_eq!(rig.finish(batch).held_by, Some(HeldBy::MaxConcurrency));
}

#[test]
fn batch_gets_its_minimum_share_under_endless_urgent_work() {
    let mut rig = busy(capped(1));
    rig.send_many(400, request("a", "standard", 100));
    let batch = rig.send_many(400, request("a", "batch", 100));
    assert!((9..=11).contains(&count_of(&rig.serve(200), &batch)));
}

#[test]
fn tenants_share_by_tokens_and_weight() {
    let mut config = capped(1);
    config.tenants.insert("large".into(), Tenant { weight: 2.0, ..Tenant::default() });
    let mut rig = busy(config);
    let large = rig.send_many(300, request("large", "standard", 490));
    rig.send_many(300, request("small", "standard", 90));
    // Twice the tokens in requests five times the size: 2 for every 5.
    assert!((39..=41).contains(&count_of(&rig.serve(140), &large)));
}

fn with_key(key: &str, tokens: u32) -> Arrival {
    Arrival { key: Some(key.into()), ..request("team", "standard", tokens) }
}

#[test]
fn keys_share_their_tenants_tokens_and_win_it_no_more() {
    let mut rig = busy(capped(1));
    let flood = rig.send_many(300, with_key("script", 190));
    let small = rig.send_many(300, with_key("ann", 90));
    let other = rig.send_many(300, request("other", "standard", 90));
    let served = rig.serve(140);
    let counts = [&flood, &small, &other].map(|calls| count_of(&served, calls));
    assert!(counts.iter().zip([20, 40, 80]).all(|(count, fair)| count.abs_diff(fair) <= 1), "{counts:?}");
}

#[test]
fn one_keys_flood_does_not_keep_another_out_of_a_full_queue() {
    let mut config = capped(1);
    config.classes.get_mut("standard").unwrap().queue_limit = 20;
    let mut rig = busy(config);
    rig.send_many(30, with_key("script", 100));
    let late = rig.send(with_key("ann", 100));
    assert!(rig.serve(2).contains(&late));
}

#[test]
fn keys_share_the_tokens_a_minute_however_hard_each_tries() {
    for (tries, fair) in [([20, 1], [1500, 1500]), ([20, 0], [3000, 0])] {
        let mut config = capped(1000);
        config.tenants.insert("team".into(), Tenant { tokens_per_minute: Some(60_000), ..Tenant::default() });
        let (mut rig, mut served) = (Rig::new(config), [0_usize; 2]);
        for step in 0..4200 {
            rig.wait(0.1);
            for key in (0..2).flat_map(|key| std::iter::repeat_n(key, tries[key])) {
                let call = rig.send(with_key(["script", "ann"][key], 90));
                served[key] += usize::from(step >= 1200 && !rig.refused.contains_key(&call));
                rig.finish_with(call, Usage { output_tokens: Some(10), ..Usage::default() });
            }
        }
        assert!(served.iter().zip(fair).all(|(count, fair)| count.abs_diff(fair) <= 75), "{served:?}");
    }
}

#[test]
fn idleness_banks_no_credit() {
    let mut rig = busy(capped(1));
    rig.send(request("returning", "standard", 100));
    rig.send_many(200, request("steady", "standard", 100));
    rig.serve(100);
    let returning = rig.send_many(100, request("returning", "standard", 100));
    assert!((9..=11).contains(&count_of(&rig.serve(20), &returning)));
}

#[test]
fn shortest_first_overtakes_a_long_job_only_for_a_while() {
    let mut config = capped(1);
    config.classes.get_mut("standard").unwrap().order = Order::Shortest;
    let mut rig = busy(config);
    let long = rig.send(request("a", "standard", 2000));
    let soon = rig.send(small());
    rig.wait(5.0);
    let late = rig.send(small());
    assert_eq!(rig.serve(3), [soon, long, late]);
}

#[test]
fn a_tenant_at_its_concurrency_limit_holds_up_nobody_else() {
    let mut config = capped(10);
    config.tenants.insert("a".into(), Tenant { max_concurrency: Some(1), ..Tenant::default() });
    let mut rig = Rig::new(config);
    let [first, second] = [(); 2].map(|()| rig.send(small()));
    let other = rig.send(request("b", "standard", 10));
    rig.wait(1.0);
    assert!(rig.is_sent(other) && !rig.is_sent(second));
    rig.finish(first);
    assert_eq!(rig.latest(), second);
    assert_eq!(rig.finish(second).held_by, Some(HeldBy::TenantConcurrency));
}

#[test]
fn a_client_that_left_the_queue_is_never_sent() {
    let mut rig = busy(capped(1));
    let [left, stayed] = [(); 2].map(|()| rig.send(small()));
    assert_eq!(rig.cut(left, Outcome::ClientGone, Reason::LeftQueue).backend, None);
    assert_eq!(rig.serve(2), [stayed]);
}

fn pooled(lend: bool) -> Rig {
    let mut config = capped(100);
    let pool =
        |max_tokens| Pool { max_tokens: Some(max_tokens), concurrency: Some(2), lend, ..Pool::default() };
    config.pools.extend([("short".into(), pool(100)), ("long".into(), pool(500))]);
    Rig::new(config)
}

#[test]
fn long_requests_cannot_take_the_short_pools_places() {
    let mut rig = pooled(false);
    let long = rig.send_many(3, request("a", "standard", 600));
    let short = rig.send(small());
    assert!(rig.is_sent(short) && !rig.is_sent(long[2]));
    let account = rig.peek(long[2]);
    assert_eq!((account.pool.as_deref(), account.held_by), (Some("long"), Some(HeldBy::Pool)));
}

#[test]
fn a_pool_lends_idle_places_and_never_waits_to_have_them_back() {
    let mut rig = pooled(true);
    let long = rig.send_many(6, request("a", "standard", 200));
    assert_eq!(long.iter().filter(|&&call| rig.is_sent(call)).count(), 4);
    let short = rig.send_many(2, small());
    assert!(short.iter().all(|&call| rig.is_sent(call)));
    rig.finish(long[0]);
    rig.finish(long[1]);
    assert!(!rig.is_sent(long[4]));
}

#[test]
fn observing_holds_nothing_back() {
    let mut config = Config { observe: true, ..capped(1) };
    let limits = Tenant { max_concurrency: Some(1), tokens_per_minute: Some(1), ..Tenant::default() };
    config.tenants.insert("a".into(), limits);
    config.pools.insert("only".into(), Pool { max_tokens: Some(1), refuse_larger: true, ..Pool::default() });
    config.timeouts.total = Some(crate::rig::seconds(1.0));
    let mut rig = Rig::new(config);
    let calls = rig.send_many(50, request("a", "interactive", 50_000));
    rig.token(calls[0]);
    rig.wait(3000.0);
    assert_eq!((rig.dispatched.len(), rig.refused.len(), rig.aborted.len()), (50, 0, 0));
}

#[test]
fn an_absurd_request_does_not_put_batch_first_for_long() {
    let mut rig = busy(capped(1));
    let batch = rig.send_many(100, request("a", "batch", 1000));
    rig.send(request("a", "standard", u32::MAX));
    rig.send_many(100, small());
    assert!(count_of(&rig.serve(100), &batch) <= 12);
}
