//! How often healthy traffic raises an alert, and how soon an incident does: `[-- SEEDS [FIRST_SEED]]`.
//! The traffic and the engines are simulated; the scheduler and the alert rules are the real ones.

#[path = "../tests/insight/watched.rs"]
mod watched;

use std::collections::BTreeSet;
use std::error::Error;
use std::io::{Write, stdout};
use std::process::ExitCode;

use weir_sim::{HEALTHY, INCIDENTS, Staging};

/// Long enough for most baselines to be in force for most of the run.
const HEALTHY_SECONDS: f64 = 1800.0;
const INCIDENT_SECONDS: f64 = 900.0;
const FIRST_SEED: u64 = 1000;

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut numbers = std::env::args().skip(1).filter(|arg| arg != "--bench").map(|arg| arg.parse::<u64>());
    let (count, first) = (numbers.next().unwrap_or(Ok(10))?, numbers.next().unwrap_or(Ok(FIRST_SEED))?);
    let mut out = stdout();

    let (runs, mut quiet) = (2 * count * HEALTHY.len() as u64, 0);
    for (staging, seed) in
        HEALTHY.iter().flat_map(|staging| (first..first + 2 * count).map(move |seed| (staging, seed)))
    {
        match watched::fired(staging, HEALTHY_SECONDS, seed).first() {
            Some(alert) => writeln!(
                out,
                "{}, seed {seed}, at {} s: {}",
                staging.name,
                alert.fired_at.as_second(),
                alert.summary
            )?,
            None => quiet += 1,
        }
    }
    writeln!(out, "Healthy runs with no alert: {quiet} of {runs} (target 98%)\n")?;

    let (onset, mut all) = (Staging::onset(INCIDENT_SECONDS).seconds() as i64, Vec::new());
    for staging in &INCIDENTS {
        let firsts = (first..first + count).filter_map(|seed| {
            watched::fired(staging, INCIDENT_SECONDS, seed)
                .into_iter()
                .find(|alert| alert.fired_at.as_second() > onset)
        });
        let (mut delays, rules): (Vec<_>, BTreeSet<_>) =
            firsts.map(|alert| (alert.fired_at.as_second() - onset, alert.rule.as_str())).unzip();
        let rules = Vec::from_iter(rules).join(", ");
        writeln!(out, "{:32} {:2}/{count}  {}  {rules}", staging.name, delays.len(), spread(&mut delays))?;
        all.append(&mut delays);
    }
    writeln!(
        out,
        "Incidents with an alert: {} of {}; {}",
        all.len(),
        count * INCIDENTS.len() as u64,
        spread(&mut all)
    )?;
    Ok(if quiet * 100 >= runs * 98 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn spread(delays: &mut [i64]) -> String {
    delays.sort_unstable();
    let rank = |percent: usize| delays.get((delays.len() * percent).div_ceil(100).saturating_sub(1));
    rank(50).zip(rank(90)).map_or("never".into(), |(median, p90)| format!("median {median} s, p90 {p90} s"))
}
