//! The estimated engine wait and the blame, against the simulator's truth.

use weir_sim::{Job, Request, Scenario, poisson};
use weir_types::millis;

use crate::cell::{Cell, SEEDS};
use crate::score::{Targets, arrived_seconds};

const STAGED_SECONDS: std::ops::Range<f64> = 100.0..160.0;

pub fn accuracy(cells: &[Cell], targets: &mut Targets) {
    println!(
        "\nStreams whose estimated engine wait is within 10% of their TTFT; and staged waits rightly blamed"
    );
    println!("{:24} {:>27} {:>27} {:>19}", "", "enforcing", "observing", "blame");
    println!(
        "{:24}{}{:>10}{:>10}",
        "",
        format!("{:>9}{:>9}{:>10}", "0.3x", "0.7x", "1.33x").repeat(2),
        "enforcing",
        "observing"
    );
    let (mut waits, mut blames) = (Vec::new(), Vec::new());
    for cell in cells {
        print!("{:24}", cell.name);
        for observe in [false, true] {
            for load in [0.3, 0.7, 1.33] {
                let share = wait_accuracy(|seed| observing(cell.chat(load, seed), observe));
                print!(" {:7.1}%", 100.0 * share);
                waits.push(share);
            }
            print!(" ");
        }
        for observe in [false, true] {
            let share = blame_accuracy(|seed| observing(staged(cell, seed), observe));
            print!(" {:8.1}%", 100.0 * share);
            blames.push(share);
        }
        println!();
    }
    targets.at_least("engine wait within 10% of TTFT", &waits, 0.9);
    targets.at_least("the tenant that caused a wait over 1 s is first in blame", &blames, 0.95);
}

fn observing(mut scenario: Scenario, observe: bool) -> Scenario {
    scenario.config.observe = observe;
    scenario
}

fn wait_accuracy(scenario: impl Fn(u64) -> Scenario) -> f64 {
    share(SEEDS.into_iter().flat_map(|seed| scenario(seed).run().played).filter_map(|played| {
        let error_ms = (played.record.phases.engine_wait_ms - millis(played.truth?.wait()?)).abs();
        Some(error_ms <= 0.1 * played.record.ttft_ms?)
    }))
}

/// Three tenants share 0.45x of capacity. For a minute a fourth sends 1.5x, in prompts three times as long.
fn staged(cell: &Cell, seed: u64) -> Scenario {
    let mut requests = Vec::new();
    for (tenant, offset) in [("a", 100), ("b", 200), ("c", 300)] {
        let own = cell.requests(0.15, "standard", seed + offset);
        requests.extend(own.into_iter().map(|request| Request { tenant: tenant.into(), ..request }));
    }
    let burst = poisson(cell.jobs, 1.5 * cell.capacity.requests, seed)
        .take_while(|job| job.arrival.seconds() < STAGED_SECONDS.end);
    for mut job in burst.filter(|job: &Job| STAGED_SECONDS.contains(&job.arrival.seconds())) {
        job.scale(3.0, 1.0);
        requests.push(Request::new(job, "etl", "standard"));
    }
    cell.scenario(requests, seed)
}

fn blame_accuracy(scenario: impl Fn(u64) -> Scenario) -> f64 {
    let played = SEEDS.into_iter().flat_map(|seed| scenario(seed).run().played);
    share(played.filter(|played| STAGED_SECONDS.contains(&arrived_seconds(played))).filter_map(|played| {
        let record = played.record;
        let has_waited = record.phases.queue_ms + record.phases.engine_wait_ms > 1000.0;
        has_waited.then(|| record.blame.first().is_some_and(|blame| blame.tenant == "etl"))
    }))
}

fn share(verdicts: impl Iterator<Item = bool>) -> f64 {
    let (right, all) = verdicts
        .fold((0.0, 0.0), |(right, all), is_right| (right + f64::from(u8::from(is_right)), all + 1.0));
    right / all
}
