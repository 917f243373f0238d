//! Several gateways in front of the same engines, and one in front of many.

use std::time::Instant;

use weir_sim::{Request, Scenario, poisson};

use crate::cell::Cell;
use crate::score::{Targets, score};

const OVERLOAD: f64 = 1.33;
const SIZE_SECONDS: f64 = 40.0;

pub fn goodput(cells: &[Cell], targets: &mut Targets) {
    println!(
        "\nWithin objective at {OVERLOAD}x: requests with 1 and 3 gateways, tokens likewise, and chat in a flood with 3"
    );
    let (mut requests, mut tokens) = (Vec::new(), Vec::new());
    for cell in cells {
        let [one, three] =
            [1, 3].map(|gateways| score(|seed| cell.chat(OVERLOAD, seed).with_gateways(gateways)));
        let flood = score(|seed| cell.flood(false, seed).with_gateways(3));
        let shares = [
            one.requests_within,
            three.requests_within,
            one.tokens_within,
            three.tokens_within,
            flood.requests_within,
        ];
        println!("  {:28}{}", cell.name, shares.map(|share| format!("{:7.1}%", 100.0 * share)).concat());
        requests.push(three.requests_within / one.requests_within);
        tokens.push(three.tokens_within / one.tokens_within);
    }
    targets.at_least("three gateways' goodput over one's, in requests", &requests, 0.9);
    targets.at_least("three gateways' goodput over one's, in tokens", &tokens, 0.9);
}

/// The cost is real time, and includes the simulated engines' own.
pub fn size(cell: &Cell) {
    println!(
        "\n{} at 1.1x for {SIZE_SECONDS} s: engines, gateways, within objective, and cores used",
        cell.name
    );
    for (engines, gateways) in [(5, 1), (20, 1), (20, 3), (50, 1), (50, 3)] {
        let jobs = poisson(cell.jobs, 1.1 * engines as f64 * cell.capacity.requests, 1);
        let jobs = jobs.take_while(|job| job.arrival.seconds() < SIZE_SECONDS);
        let requests: Vec<_> = jobs.map(|job| Request::new(job, "chat", "interactive")).collect();
        let (offered, began) = (requests.len() as f64, Instant::now());
        let run = Scenario::new(&vec![cell.profile; engines], requests, 1).with_gateways(gateways).run();
        let cores = began.elapsed().as_secs_f64() / SIZE_SECONDS;
        let within = run.played.iter().filter(|played| played.record.within_objective == Some(true)).count();
        println!("  {engines:4}{gateways:4}{:7.1}%{cores:7.3}", 100.0 * within as f64 / offered);
    }
}
