//! How soon admission settles after the engine changes under it.

use weir_sim::{Fault, FaultKind, Profile, Scenario};
use weir_types::Moment;

use crate::cell::Cell;
use crate::score::{Targets, arrived_seconds};

const CHANGE_SECONDS: usize = 120;
const WINDOW_SECONDS: usize = 10;
const WATCHED_SECONDS: usize = 120;
/// Ten seconds of arrivals are few, so this takes more seeds than the other parts.
const SEEDS: u64 = 20;
const SETTLED_SHARE: f64 = 0.9;

/// Settled means that from then on, in every 10 s of arrivals, the requests within objective are at least
/// 90% of those of a gateway whose engine was like that from the start.
pub fn settling(cells: &[Cell], targets: &mut Targets) {
    println!("\nSeconds until settled after a change, at 1.33x the first capacity");
    let mut seconds = Vec::new();
    let mut measure = |cell: &Cell, what: &str, kind: FaultKind| {
        let with_change_at = |at: usize| {
            within_by_second(|seed| Scenario {
                faults: vec![Fault { at: Moment::from_seconds(at as f64), engine: 0, kind }],
                until: Moment::from_seconds((CHANGE_SECONDS + 2 * WATCHED_SECONDS) as f64),
                ..cell.chat(1.33, seed)
            })
        };
        let (changed, steady) = (with_change_at(CHANGE_SECONDS), with_change_at(0));
        let windows =
            |counts: &[f64]| counts.windows(WINDOW_SECONDS).map(|w| w.iter().sum()).collect::<Vec<f64>>();
        let is_low = |(changed, steady): (f64, f64)| changed < SETTLED_SHARE * steady;
        let last_low = windows(&changed).into_iter().zip(windows(&steady)).rposition(is_low);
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

/// By the second of their arrival, from the change on.
fn within_by_second(scenario: impl Fn(u64) -> Scenario) -> Vec<f64> {
    let mut counts = vec![0.0; WATCHED_SECONDS];
    for played in (1..=SEEDS).flat_map(|seed| scenario(seed).run().played) {
        let second = (arrived_seconds(&played) as usize).checked_sub(CHANGE_SECONDS);
        if let Some(count) = second.and_then(|second| counts.get_mut(second)) {
            *count += f64::from(u8::from(played.record.within_objective == Some(true)));
        }
    }
    counts
}
