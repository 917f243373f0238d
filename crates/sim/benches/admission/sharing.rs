//! Sharing between tenants and between backends, and the wait that callers are told.

use std::time::Duration;

use weir_config::Tenant;
use weir_sim::{Job, Profile, Request, Routing, Scenario};
use weir_types::Moment;

use crate::cell::{CAP_QUEUE_TIMEOUT, Cell, SECONDS, SEEDS};
use crate::score::{Targets, ended_seconds, percentile, score};

pub fn fairness(cells: &[Cell], targets: &mut Targets) {
    println!("\nToken share of a backlogged tenant whose requests are a fifth the size of another's");
    let mut errors = Vec::new();
    for cell in cells {
        print!("{:24}", cell.name);
        for weight in [1.0, 3.0, 1.0 / 3.0] {
            let (mut small, mut all) = (0.0, 0.0);
            for seed in SEEDS {
                let mut requests = cell.requests(1.2, "standard", seed);
                for Request { mut job, .. } in cell.requests(7.0, "standard", seed + 100) {
                    job.scale(0.2, 0.2);
                    requests.push(Request::new(job, "small", "standard"));
                }
                let mut scenario =
                    Scenario { until: Moment::from_seconds(SECONDS), ..cell.scenario(requests, seed) };
                scenario.config.tenants.insert("small".into(), Tenant { weight, ..Tenant::default() });
                for played in scenario.run().played.iter().filter(|played| ended_seconds(played) > 30.0) {
                    let (prompt, output) = played.record.received_tokens();
                    all += (prompt + output) as f64;
                    small += if played.record.tenant == "small" { (prompt + output) as f64 } else { 0.0 };
                }
            }
            let (share, due) = (small / all, weight / (weight + 1.0));
            print!(" {:6.1}% of {:2.0}%", 100.0 * share, 100.0 * due);
            errors.push((share - due).abs() / due.min(1.0 - due));
        }
        println!();
    }
    targets.at_most("a tenant's token share off its weight, as a share of it", &errors, 0.1);
}

pub fn wait_estimate(cells: &[Cell], targets: &mut Targets) {
    println!("\nMedian error of the wait estimate, for waits over 0.5 s, at 1.33x capacity");
    println!("{:24} {:>12} {:>12}", "", "interactive", "standard");
    let mut medians = Vec::new();
    for cell in cells {
        print!("{:24}", cell.name);
        for class in ["interactive", "standard"] {
            let played = SEEDS
                .into_iter()
                .flat_map(|seed| cell.scenario(cell.requests(1.33, class, seed), seed).run().played);
            let errors = played.filter(|played| played.record.backend.is_some()).filter_map(|played| {
                let waited = Some(played.record.phases.queue_ms / 1e3).filter(|waited| *waited > 0.5)?;
                Some((played.expected_wait.unwrap_or_default().as_secs_f64() - waited).abs() / waited)
            });
            let median = percentile(errors.collect(), 0.5);
            print!(" {:11.1}%", 100.0 * median);
            medians.push(median);
        }
        println!();
    }
    targets.at_most("median error of the wait estimate", &medians, 0.25);
}

pub fn routing(cells: &[Cell], jobs: &[Job], targets: &mut Targets) {
    const BACKENDS: usize = 4;
    /// The mean prompt that the interactive objective was made for: that of Azure's conversation trace.
    const USUAL_PROMPT_TOKENS: f64 = 1155.0;
    let Some(cell) = cells.iter().find(|cell| cell.profile.name == Profile::H100.name) else { return };
    let cell = cell.with_jobs("prefixed", jobs);
    let mean_prompt = jobs.iter().map(|job| f64::from(job.prompt_tokens)).sum::<f64>() / jobs.len() as f64;
    let ttft = Duration::from_secs_f64((2.0 * mean_prompt / USUAL_PROMPT_TOKENS).round());
    println!("\nWithin objective on four H100s, with shared prefixes; the TTFT objective is {ttft:?}");
    println!("{:10} {:>12} {:>18} {:>10}", "load", "round robin", "least connections", "tokenweir");
    let mut leads = Vec::new();
    for load in [0.7, 1.0, 1.33] {
        let within = |routing: Routing| {
            let scenario = |seed| {
                let single = cell.chat(load * BACKENDS as f64, seed);
                let mut scenario = Scenario {
                    routing,
                    scrape_interval: single.scrape_interval,
                    ..Scenario::new(&[cell.profile; BACKENDS], single.requests, seed)
                };
                for class in scenario.config.classes.values_mut().filter(|class| class.refuse_late) {
                    class.objective.ttft = Some(ttft);
                }
                if routing == Routing::Scheduler {
                    scenario
                } else {
                    scenario.with_fixed_cap(None, CAP_QUEUE_TIMEOUT)
                }
            };
            100.0 * score(scenario).requests_within
        };
        let [turns, least, ours] =
            [Routing::RoundRobin, Routing::LeastConnections, Routing::Scheduler].map(within);
        println!("{load:<10} {turns:11.1}% {least:17.1}% {ours:9.1}%");
        leads.push(ours - turns.max(least));
    }
    targets.at_least("four backends, points ahead of round robin and least connections", &leads, 0.0);
}
