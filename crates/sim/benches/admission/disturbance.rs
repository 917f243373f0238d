//! How soon admission settles after the engine changes under it.

use weir_sim::{Fault, FaultKind, Profile, Scenario};
use weir_types::Moment;

use crate::cell::Cell;
use crate::score::{Targets, arrived_seconds, mean};

const CHANGE_SECONDS: usize = 60;
const WINDOW_SECONDS: usize = 10;
const WATCHED_SECONDS: usize = 60;
const LONGEST_ANSWER_SECONDS: usize = 100;
/// Ten seconds of arrivals are few, so this takes more seeds than the other parts.
const SEEDS: u64 = 40;
const STEADY_SEEDS: u64 = 8;
const SETTLED_SHARE: f64 = 0.9;

/// Settled means that from then on, in every 10 s of arrivals, the requests within objective are at least
/// 90% of the mean of a gateway whose engine was like that from the start.
pub fn settling(cells: &[Cell], targets: &mut Targets) {
    println!("\nSeconds until settled after a change, at 1.33x the first capacity");
    let mut seconds = Vec::new();
    let mut measure = |cell: &Cell, what: &str, kind: FaultKind| {
        let with_change_at = |at: usize, seeds: u64| {
            within_by_second(seeds, |seed| Scenario {
                faults: vec![Fault { at: Moment::from_seconds(at as f64), engine: 0, kind }],
                until: Moment::from_seconds(
                    (CHANGE_SECONDS + WATCHED_SECONDS + LONGEST_ANSWER_SECONDS) as f64,
                ),
                ..cell.chat(1.33, seed)
            })
        };
        let steady = mean(&with_change_at(0, STEADY_SEEDS));
        let changed = with_change_at(CHANGE_SECONDS, SEEDS);
        let last_low =
            changed.windows(WINDOW_SECONDS).rposition(|window| mean(window) < SETTLED_SHARE * steady);
        let settled = last_low.map_or(0, |second| second + 1);
        println!("{:24} {what:24} {settled:3} s", cell.name);
        seconds.push(settled as f64);
    };
    for cell in cells {
        measure(cell, "speed halves", FaultKind::Speed(0.5));
        let others = [Profile::A100, Profile::TIGHT_KV, Profile::FEW_SLOTS].into_iter();
        for other in others.filter(|other| cell.profile.name != "h100" && other.name != cell.profile.name) {
            let profile = Profile { noise: cell.profile.noise, ..other };
            measure(cell, &format!("restarts as {}", other.name), FaultKind::Restart(profile));
        }
    }
    targets.at_most("seconds until settled", &seconds, 20.0);
}

/// The mean over the seeds, by the second of their arrival, from the change on.
fn within_by_second(seeds: u64, scenario: impl Fn(u64) -> Scenario) -> Vec<f64> {
    let mut counts = vec![0.0; WATCHED_SECONDS];
    for played in (1..=seeds).flat_map(|seed| scenario(seed).run().played) {
        let second = (arrived_seconds(&played) as usize).checked_sub(CHANGE_SECONDS);
        if let Some(count) = second.and_then(|second| counts.get_mut(second)) {
            *count += f64::from(u8::from(played.record.within_objective == Some(true))) / seeds as f64;
        }
    }
    counts
}
