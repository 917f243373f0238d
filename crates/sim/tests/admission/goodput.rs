use std::time::Duration;

use weir_sim::{Profile, Request, Scenario, Workload};
use weir_types::Moment;

use crate::{requests, share_within_objective};

/// As docs/benchmarks.md gives them for these seeded runs.
const OVERLOAD_SHARE: f64 = 0.76;
const FLOOD_SHARE: f64 = 0.98;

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
        (Profile::A100, Workload::Code),
        (Profile::TIGHT_KV, Workload::Chat),
        (Profile::FEW_SLOTS, Workload::Chat),
    ];
    for (profile, workload) in cells {
        let per_second = 1.33 * weir_sim::Capacity::of(profile, &workload.jobs(1000, 1), 100.0).requests;
        for scrape_interval in [Some(Duration::from_millis(500)), None] {
            let engine = Profile { noise: 0.1, ..profile };
            let chat = requests(workload, per_second, 150.0, "interactive", 1);
            let scenario = Scenario { scrape_interval, ..Scenario::new(&[engine], chat, 1) };
            let within = chat_within_objective(&scenario);
            assert!(within >= OVERLOAD_SHARE, "{within} on {}", profile.name);
            assert!(chat_within_objective(&scenario.with_fixed_cap(None, Duration::ZERO)) < 0.25);
        }
    }
}

#[test]
fn chat_keeps_its_objective_through_a_batch_flood() {
    for profile in [Profile::A100, Profile::TIGHT_KV, Profile::FEW_SLOTS] {
        let capacity = weir_sim::Capacity::of(profile, &Workload::Chat.jobs(1000, 1), 100.0).requests;
        for streamed in [true, false] {
            let mut all = requests(Workload::Chat, 0.4 * capacity, 300.0, "interactive", 1);
            let batch = requests(Workload::Chat, 2.0 * capacity, 300.0, "batch", 2);
            all.extend(batch.into_iter().map(|request| Request { streamed, ..request }));
            let scenario =
                Scenario { until: Moment::from_seconds(360.0), ..Scenario::new(&[profile], all, 1) };
            let within = chat_within_objective(&scenario);
            assert!(within >= FLOOD_SHARE, "{within} on {}, streamed: {streamed}", profile.name);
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
        // Chance alone moves the load of any ten seconds by a fifth, so the mean of a minute is judged.
        let mut ratios = Vec::new();
        scenario.run_watched(|now, scheduler| {
            if now.seconds() > 30.0 + ratios.len() as f64 {
                ratios.push(scheduler.snapshot(now).demand[0].ratio.unwrap());
            }
        });
        let ratio = ratios.iter().sum::<f64>() / ratios.len() as f64;
        assert!((0.8..1.25).contains(&(ratio / load)), "{ratio} at {load}");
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

#[test]
fn answers_that_are_silent_until_whole_cost_the_others_little() {
    for (profile, workload, per_second) in
        [(Profile::A100, Workload::Code, 10.0), (Profile::FEW_SLOTS, Workload::Chat, 5.5)]
    {
        let [usual, beside_silent] = [false, true].map(|has_silent| {
            let mut chat = requests(workload, per_second, 150.0, "interactive", 1);
            chat.iter_mut().step_by(3).for_each(|request| request.is_silent = has_silent);
            let others =
                Scenario::new(&[profile], chat, 1).run().played.into_iter().filter(|it| it.request % 3 > 0);
            share_within_objective(others)
        });
        assert!(beside_silent > usual - 0.05, "{}: {beside_silent} against {usual}", profile.name);
    }
}

#[test]
fn chat_keeps_its_objective_beside_batch_answers_that_hold_their_places_for_a_minute() {
    for profile in [Profile::TIGHT_KV, Profile::FEW_SLOTS] {
        for streamed in [true, false] {
            let mut within = 0.0;
            for seed in 1..=4 {
                let mut all = requests(Workload::Chat, 1.0, 200.0, "interactive", seed);
                all.extend(requests(Workload::Chat, 0.6, 200.0, "batch", seed + 100).into_iter().map(
                    |mut request| {
                        request.job.output_tokens = 4000;
                        Request { streamed, max_tokens: Some(4000), ..request }
                    },
                ));
                let scenario =
                    Scenario { until: Moment::from_seconds(260.0), ..Scenario::new(&[profile], all, 1) };
                let (batch, chat): (Vec<_>, Vec<_>) =
                    scenario.run().played.into_iter().partition(|it| it.record.class == "batch");
                assert!(batch.len() >= 8);
                within += share_within_objective(chat.into_iter()) / 4.0;
            }
            assert!(within >= 0.98, "{within} on {}, streamed: {streamed}", profile.name);
        }
    }
}

#[test]
fn urgent_work_with_short_answers_or_none_does_not_keep_other_answers_out() {
    for (urgent, answer_tokens, per_second) in
        [(Workload::Embeddings, 200, 4.0), (Workload::Code, 200, 4.0), (Workload::Embeddings, 1500, 0.7)]
    {
        let mut all = requests(urgent, 1.0, 150.0, "interactive", 1);
        all.extend(requests(Workload::Chat, per_second, 150.0, "standard", 2).into_iter().map(
            |mut request| {
                request.job.output_tokens = answer_tokens;
                Request { max_tokens: Some(answer_tokens), ..request }
            },
        ));
        let played = Scenario::new(&[Profile::A100], all, 1).run().played;
        let within = share_within_objective(played.into_iter().filter(|it| it.record.class == "standard"));
        assert!(within > 0.98, "{within} beside {}", urgent.name());
    }
}
