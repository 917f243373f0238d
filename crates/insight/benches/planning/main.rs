//! How often `compare` is wrong, how near `whatif` comes, and how fast it is.
//!
//! `cargo bench -p weir-insight --bench planning -- compare [FIRST_SEED [CASE]] | compare-speed DIR | whatif [REQUESTS SEED] | speed | ledgers DIR...`

mod compare;
mod errors;
mod ledgers;
mod predict;
#[path = "../../tests/insight/simulated.rs"]
mod simulated;
mod speed;

use anyhow::bail;

const RECORDED_REQUESTS: f64 = 1000.0;

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match arguments.split_first().map(|(part, rest)| (part.as_str(), rest)) {
        Some(("compare", [])) => compare::run(compare::FIRST_SEED, ""),
        Some(("compare", [first_seed])) => compare::run(first_seed.parse()?, ""),
        Some(("compare", [first_seed, only])) => compare::run(first_seed.parse()?, only),
        Some(("compare-speed", [directory])) => compare::time(directory.as_ref()),
        Some(("whatif", [])) => predict::run(RECORDED_REQUESTS, 1),
        Some(("whatif", [requests, seed])) => predict::run(requests.parse()?, seed.parse()?),
        Some(("speed", [])) => speed::run(),
        Some(("ledgers", directories @ [_, _, ..])) => ledgers::run(directories),
        None => compare::run(compare::FIRST_SEED, "")
            .and_then(|()| predict::run(RECORDED_REQUESTS, 1))
            .and_then(|()| speed::run()),
        _ => bail!(
            "give compare, compare-speed and a data directory, whatif, speed, or ledgers and two or more data directories"
        ),
    }
}
