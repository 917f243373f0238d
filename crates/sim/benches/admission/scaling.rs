//! The signal to scale on, against the true load and against latency.

use weir_sim::{Request, Scenario, poisson};
use weir_types::Moment;

use crate::cell::{Cell, SECONDS};
use crate::score::{Targets, arrived_seconds, mean};

const LOADS: [f64; 5] = [0.3, 0.5, 0.7, 1.0, 1.5];
const SCALE_AT: f64 = 0.7;
const RAMP_SECONDS: f64 = 900.0;
const RAMP_PEAK: f64 = 1.5;
/// An autoscaler's usual period.
const WINDOW_SECONDS: f64 = 15.0;

pub fn signal(cells: &[Cell], targets: &mut Targets) {
    println!(
        "\nDemand ratio at loads of {LOADS:?}; on a ramp, the load at which it passes {SCALE_AT}, and that at which 5% miss"
    );
    let (mut leads, mut overloaded) = (Vec::new(), Vec::new());
    for cell in cells {
        let steady = LOADS.map(|load| {
            let ratios =
                ratios(&cell.chat(load, 1)).0.into_iter().filter(|(at, _)| (60.0..SECONDS).contains(at));
            mean(&ratios.map(|(_, ratio)| ratio).collect::<Vec<_>>())
        });
        let ramps = [1, 2, 3].map(|seed| ramp(cell, seed));
        let (signalled, missed) = (mean(&ramps.map(|ramp| ramp.0)), mean(&ramps.map(|ramp| ramp.1)));
        let steady_text = steady.map(|ratio| format!("{ratio:6.2}")).concat();
        println!("  {:28}{steady_text}   {signalled:6.2}{missed:6.2}", cell.name);
        leads.push(missed - signalled);
        overloaded.push(steady[4]);
    }
    targets.at_least("load between the signal and the first misses", &leads, 0.0);
    targets.at_least("demand ratio at 1.5x, with the excess refused", &overloaded, 1.35);
}

/// From a cold start, so no ceiling is known.
fn ramp(cell: &Cell, seed: u64) -> (f64, f64) {
    let jobs = poisson(cell.jobs, RAMP_PEAK * cell.capacity.requests, seed);
    let mut random = fastrand::Rng::with_seed(seed + 100);
    let rising = jobs
        .take_while(|job| job.arrival.seconds() < RAMP_SECONDS)
        .filter(|job| random.f64() < job.arrival.seconds() / RAMP_SECONDS);
    let requests = rising.map(|job| Request::new(job, "chat", "interactive")).collect();
    let (ratios, outcomes) = ratios(&cell.scenario(requests, seed));
    let first = |figures: &[(f64, f64)], threshold: f64| {
        let starts =
            (0..).map(|window| f64::from(window) * WINDOW_SECONDS).take_while(|at| *at < RAMP_SECONDS);
        let is_over = |start: &f64| {
            let within = figures.iter().filter(|(at, _)| (*start..start + WINDOW_SECONDS).contains(at));
            mean(&within.map(|(_, figure)| *figure).collect::<Vec<_>>()) > threshold
        };
        starts.into_iter().find(is_over).unwrap_or(RAMP_SECONDS) * RAMP_PEAK / RAMP_SECONDS
    };
    (first(&ratios, SCALE_AT), first(&outcomes, 0.05))
}

type Series = Vec<(f64, f64)>;

/// The ratio each second, and for each arrival 1 if it missed its objective.
fn ratios(scenario: &Scenario) -> (Series, Series) {
    let (mut ratios, mut next) = (Vec::new(), Moment::START);
    let run = scenario.run_watched(|now, scheduler| {
        if now >= next {
            next = now.plus_seconds(1.0);
            ratios.extend(scheduler.snapshot(now).demand[0].ratio.map(|ratio| (now.seconds(), ratio)));
        }
    });
    let missed =
        |played: &weir_sim::Played| f64::from(u8::from(played.record.within_objective != Some(true)));
    (ratios, run.played.iter().map(|played| (arrived_seconds(played), missed(played))).collect())
}
