//! Traffic with no class header.

use weir_sim::{Played, Profile, Request, Scenario, Workload};
use weir_types::Moment;

use crate::{requests, share_within_objective};

fn run(requests: Vec<Request>) -> Vec<Played> {
    Scenario::new(&[Profile::FEW_SLOTS], requests, 1).run().played
}

fn capacity() -> f64 {
    weir_sim::Capacity::of(Profile::FEW_SLOTS, &Workload::Chat.jobs(1000, 1), 500.0).requests
}

fn standard(load: f64, from: f64, seconds: f64, seed: u64) -> Vec<Request> {
    let mut all = requests(Workload::Chat, load * capacity(), seconds, "standard", seed);
    all.iter_mut().for_each(|request| request.job.arrival = request.job.arrival.plus_seconds(from));
    all
}

fn at_once(count: usize, tenant: &str) -> Vec<Request> {
    let jobs = Workload::Chat.jobs(count, 3).into_iter();
    jobs.map(|job| Request::new(weir_sim::Job { arrival: Moment::START, ..job }, tenant, "standard"))
        .collect()
}

fn arrived(played: &Played) -> f64 {
    played.record.arrived_at.as_duration().as_secs_f64()
}

fn longest_wait_seconds<'a>(played: impl IntoIterator<Item = &'a Played>) -> f64 {
    played.into_iter().map(|it| it.record.phases.queue_ms / 1e3).fold(0.0, f64::max)
}

#[test]
fn most_are_on_time_during_an_overload_all_soon_after_it_and_the_late_are_still_served() {
    let played = run([standard(1.5, 0.0, 300.0, 1), standard(0.7, 300.0, 300.0, 2)].concat());
    let within = |from, to| {
        share_within_objective(played.iter().filter(|it| (from..to).contains(&arrived(it))).cloned())
    };
    assert!(
        (0.67..0.85).contains(&within(0.0, 300.0)) && within(330.0, 600.0) >= 0.99,
        "{} {}",
        within(0.0, 300.0),
        within(330.0, 600.0)
    );
    assert!(played.iter().all(|it| it.record.is_whole()));
}

#[test]
fn in_a_lasting_overload_the_late_get_their_share_and_most_of_the_rest_are_told_on_arrival() {
    let mut all = standard(1.5, 0.0, 500.0, 1);
    let client = weir_sim::Client {
        timeout: Some(std::time::Duration::from_secs(90)),
        tells_timeout: true,
        ..Default::default()
    };
    all.iter_mut().for_each(|request| request.client = client);
    let played: Vec<_> = run(all).into_iter().filter(|it| (200.0..400.0).contains(&arrived(it))).collect();
    let on_time = share_within_objective(played.iter().filter(|it| it.record.is_whole()).cloned());
    assert!((0.9..0.97).contains(&on_time), "{on_time} of those that were served");
    let refused: Vec<_> = played.iter().filter(|it| !it.record.is_whole()).collect();
    assert!(refused.iter().all(|it| it.record.outcome == Some(weir_types::Outcome::Refused)));
    assert!(refused.iter().filter(|it| it.record.total_ms == 0.0).count() > refused.len() / 2);
}

#[test]
fn workers_in_a_closed_loop_keep_their_turn_whether_or_not_they_pause() {
    for pause_seconds in [0, 1] {
        let mut turns = at_once(2400, "script");
        for (place, turn) in turns.iter_mut().enumerate() {
            (turn.follows, turn.prepare) =
                (place.checked_sub(300), std::time::Duration::from_secs(pause_seconds));
        }
        let played = run(turns);
        assert!(played.iter().all(|it| it.record.is_whole()));
        let early = played.iter().filter(|it| pause_seconds == 0 || arrived(it) < 200.0);
        assert!(longest_wait_seconds(early) < 2.0 * 300.0 / capacity());
    }
}

#[test]
fn a_tenant_whose_requests_are_all_late_keeps_its_share_beside_one_that_fills_the_engine() {
    let played = run([at_once(300, "script"), standard(1.5, 0.0, 300.0, 1)].concat());
    assert!(
        longest_wait_seconds(played.iter().filter(|it| it.record.tenant == "script"))
            < 2.2 * 300.0 / capacity()
    );
}
