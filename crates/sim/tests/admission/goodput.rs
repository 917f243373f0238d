use std::time::Duration;

use weir_sim::{Profile, Request, Scenario, Workload};
use weir_types::Moment;

use crate::requests;

fn chat_within_objective(scenario: &Scenario) -> f64 {
    let offered = scenario.requests.iter().filter(|request| request.class == "interactive").count();
    let records = scenario.run().played.into_iter().map(|played| played.record);
    records.filter(|record| record.class == "interactive" && record.within_objective == Some(true)).count()
        as f64
        / offered as f64
}

#[test]
fn under_overload_most_are_served_in_time_where_no_gate_serves_almost_none() {
    let cells = [
        (Profile::A100, Workload::Code, 10.0),
        (Profile::TIGHT_KV, Workload::Chat, 7.0),
        (Profile::FEW_SLOTS, Workload::Chat, 5.5),
    ];
    for (profile, workload, per_second) in cells {
        for scrape_interval in [Some(Duration::from_millis(500)), None] {
            let engine = Profile { noise: 0.1, ..profile };
            let chat = requests(workload, per_second, 90.0, "interactive", 1);
            let scenario = Scenario { scrape_interval, ..Scenario::new(&[engine], chat, 1) };
            assert!(chat_within_objective(&scenario) > 0.65, "{}", profile.name);
            assert!(chat_within_objective(&scenario.with_fixed_cap(None, Duration::ZERO)) < 0.25);
        }
    }
}

#[test]
fn chat_keeps_its_objective_through_a_batch_flood() {
    for profile in [Profile::A100, Profile::TIGHT_KV, Profile::FEW_SLOTS] {
        for streamed in [true, false] {
            let mut all = requests(Workload::Chat, 1.5, 90.0, "interactive", 1);
            let batch = requests(Workload::Chat, 20.0, 90.0, "batch", 2);
            all.extend(batch.into_iter().map(|request| Request { streamed, ..request }));
            let scenario =
                Scenario { until: Moment::from_seconds(150.0), ..Scenario::new(&[profile], all, 1) };
            assert!(chat_within_objective(&scenario) > 0.95, "{}, streamed: {streamed}", profile.name);
        }
    }
}

#[test]
fn the_demand_ratio_follows_the_load_below_capacity_and_above_it() {
    let capacity = weir_sim::Capacity::of(Profile::A100, &Workload::Chat.jobs(1000, 1), 100.0).requests;
    for load in [0.5, 1.5] {
        let chat = requests(Workload::Chat, load * capacity, 90.0, "interactive", 1);
        let scenario =
            Scenario { until: Moment::from_seconds(89.0), ..Scenario::new(&[Profile::A100], chat, 1) };
        let ratio = scenario.run().last_snapshot.demand[0].ratio.unwrap();
        assert!((0.7..1.4).contains(&(ratio / load)), "{ratio} at {load}");
    }
}

#[test]
fn three_gateways_serve_nearly_as_many_in_time_as_one() {
    for (profile, per_second) in [(Profile::TIGHT_KV, 7.0), (Profile::FEW_SLOTS, 5.5)] {
        let one = Scenario::new(&[profile], requests(Workload::Chat, per_second, 90.0, "interactive", 1), 1);
        let three = one.clone().with_gateways(3);
        assert!(chat_within_objective(&three) > 0.9 * chat_within_objective(&one), "{}", profile.name);
    }
}
