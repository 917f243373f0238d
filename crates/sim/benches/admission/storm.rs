//! A burst, with clients that time out and retry as the official SDKs do.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use weir_sim::{Client, Request, Scenario};
use weir_types::Outcome;

use crate::cell::{CAP_QUEUE_TIMEOUT, Cell, SECONDS, SEEDS};
use crate::score::{Targets, arrived_seconds, best_cap};

const STEADY_LOAD: f64 = 0.7;
const BURST_LOAD: f64 = 2.0;
const BURST_SECONDS: Range<f64> = 60.0..120.0;
/// The first minute is judged by itself too, so that a slow recovery cannot hide in a long calm.
const SOON_AFTER_SECONDS: Range<f64> = 130.0..190.0;
const AFTER_SECONDS: Range<f64> = 130.0..SECONDS;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(8);

/// Over all seeds. Shares within objective are of requests, timed from their first attempt.
struct Storm {
    during: f64,
    soon_after: f64,
    after: f64,
    /// Attempts for each request of the burst.
    amplification: f64,
    /// For callers who left: a share of the generated tokens, and of prompt and generated tokens together.
    wasted_output: f64,
    wasted_work: f64,
}

pub fn recovery(cells: &[Cell], targets: &mut Targets) {
    println!("\nA 60 s burst at 2x over a steady 0.7x, with clients that retry after 8 s of silence");
    println!(
        "{:24} {:10} {:>7} {:>9} {:>9} {:>9} {:>7} {:>7}",
        "", "", "burst", "+10..70 s", "+10 s on", "attempts", "output", "work"
    );
    println!("{:35} {:^27} {:>9} {:^15}", "", "within objective", "in burst", "wasted");
    let (mut within, mut wasted) = (Vec::new(), Vec::new());
    for cell in cells {
        let plain = |seed| without_hints(scenario(cell, seed));
        let (cap, _) = best_cap(plain, |score| score.requests_within);
        let capped = |cap| measure(|seed| plain(seed).with_fixed_cap(cap, CAP_QUEUE_TIMEOUT));
        let ours = measure(|seed| scenario(cell, seed));
        for (front, storm) in
            [("no gate", &capped(None)), (&format!("cap {cap}"), &capped(Some(cap))), ("tokenweir", &ours)]
        {
            let [during, soon_after, after, output, work] =
                [storm.during, storm.soon_after, storm.after, storm.wasted_output, storm.wasted_work]
                    .map(|share| 100.0 * share);
            println!(
                "{:24} {front:10} {during:6.1}% {soon_after:8.1}% {after:8.1}% {:9.2} {output:6.1}% {work:6.1}%",
                cell.name, storm.amplification
            );
        }
        within.push(ours.soon_after.min(ours.after));
        wasted.push(ours.wasted_output.max(ours.wasted_work));
    }
    targets.at_least("within objective from 10 s after a burst", &within, 0.95);
    targets.at_most("share of tokens for callers who had left", &wasted, 0.02);
}

fn scenario(cell: &Cell, seed: u64) -> Scenario {
    let mut burst = cell.requests(BURST_LOAD - STEADY_LOAD, "interactive", seed + 100);
    burst.retain(|request| BURST_SECONDS.contains(&request.job.arrival.seconds()));
    let requests = cell.requests(STEADY_LOAD, "interactive", seed).into_iter().chain(burst);
    cell.scenario(
        requests.map(|request| Request { client: Client::sdk(CLIENT_TIMEOUT), ..request }).collect(),
        seed,
    )
}

/// Other fronts have no retry budget, and their 503 does not say when to come back.
fn without_hints(mut scenario: Scenario) -> Scenario {
    scenario.config.retries.budget = None;
    scenario.requests.iter_mut().for_each(|request| request.client.ignores_hints = true);
    scenario
}

fn measure(scenario: impl Fn(u64) -> Scenario) -> Storm {
    // When each request first came, and whether it was within objective.
    let mut requests: Vec<(f64, bool)> = Vec::new();
    let (mut attempts, mut output, mut work) = (0.0, (0.0, 0.0), (0.0, 0.0));
    for scenario in SEEDS.map(scenario) {
        let (first_came, mut served) =
            (|index: usize| scenario.requests[index].job.arrival.seconds(), HashSet::new());
        let objective = scenario.config.classes["interactive"].objective;
        for played in scenario.run().played {
            let record = &played.record;
            let earlier_ms = 1e3 * (arrived_seconds(&played) - first_came(played.request));
            let is_late = record.ttft_ms.is_some_and(|ttft_ms| objective.is_late(earlier_ms + ttft_ms));
            if record.within_objective == Some(true) && !is_late {
                served.insert(played.request);
            }
            attempts += f64::from(BURST_SECONDS.contains(&first_came(played.request)));
            // A prompt counts in full once the engine has begun on it.
            if let Some(truth) = played.truth.filter(|truth| truth.first_scheduled.is_some()) {
                let has_left = f64::from(record.outcome == Some(Outcome::ClientGone));
                let add = |(wasted, all): (f64, f64), tokens: u32| {
                    (wasted + has_left * f64::from(tokens), all + f64::from(tokens))
                };
                output = add(output, truth.output_tokens);
                work = add(work, truth.prompt_tokens + truth.output_tokens);
            }
        }
        requests
            .extend((0..scenario.requests.len()).map(|index| (first_came(index), served.contains(&index))));
    }
    let came_in = |seconds: Range<f64>| requests.iter().filter(move |(came, _)| seconds.contains(came));
    let within = |seconds: Range<f64>| {
        came_in(seconds.clone()).filter(|(_, is_within)| *is_within).count() as f64
            / came_in(seconds).count() as f64
    };
    Storm {
        during: within(BURST_SECONDS),
        soon_after: within(SOON_AFTER_SECONDS),
        after: within(AFTER_SECONDS),
        amplification: attempts / came_in(BURST_SECONDS).count() as f64,
        wasted_output: output.0 / output.1,
        wasted_work: work.0 / work.1,
    }
}
