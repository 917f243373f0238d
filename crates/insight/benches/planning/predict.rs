//! Fits to one load on a noisy simulated engine, predicts p95 total latency at another, and splits the error by cause.

use std::io::{self, Write};

use weir_insight::text::Table;
use weir_insight::whatif::{Question, Subject, whatif};
use weir_sim::{Capacity, Profile, Workload, poisson};

use crate::errors::{signed, summary};
use crate::simulated::{p95_total_ms, recording, records, scenario};

const TRUE_REQUESTS: f64 = 8000.0;
/// From one share of saturation to another.
const MOVES: [(f64, f64); 3] = [(0.3, 0.6), (0.5, 0.75), (0.7, 0.35)];
const CASES: [(Profile, Workload); 6] = [
    (Profile::A100, Workload::Chat),
    (Profile::A100, Workload::Code),
    (Profile::H100, Workload::Chat),
    (Profile::TIGHT_KV, Workload::Chat),
    (Profile::FEW_SLOTS, Workload::Chat),
    (Profile::CPU, Workload::Code),
];

struct Miss {
    /// The prediction against two runs of other requests at that load, taken together.
    whole: f64,
    /// The prediction against the one that the true engine gives.
    of_fit: f64,
    /// That one against the runs, which only the recorded sample of the traffic can explain.
    of_traffic: f64,
    /// One run against the other.
    of_reference: f64,
    is_extrapolation: bool,
    /// Whether the runs fell in the spread that came with the prediction, if one did.
    is_covered: Option<bool>,
}

/// `None` where the fit was declined.
fn predict(
    (profile, workload): (Profile, Workload),
    streamed: bool,
    recorded_requests: f64,
    seed: u64,
) -> [Option<Miss>; 3] {
    let profile = Profile { noise: 0.15, ..profile };
    let mut lengths = workload.jobs(20_000, seed);
    lengths.iter_mut().for_each(|job| job.fit(profile.context_tokens));
    let jobs =
        |rate: f64, requests: f64, seed| poisson(&lengths, rate, seed).take(requests as usize).collect();
    let saturation = Capacity::of(profile, &lengths, 200.0).requests;
    let play = |rate: f64, requests: f64, seed| {
        let mut scenario = scenario(&[profile], jobs(rate, requests, seed), seed);
        scenario.requests.iter_mut().for_each(|request| request.streamed = streamed);
        (scenario.config.observe, scenario.scrape_interval) = (!streamed, None);
        (records(&scenario), scenario.config)
    };
    MOVES.map(|(from, to)| {
        let (recorded, config) = play(from * saturation, recorded_requests, seed);
        let recording = recording(&recorded);
        let question = Question { load: to / from, recorded_config: Some(config), ..Question::default() };
        let ask = |engine| whatif(Subject::Ledger(&recording, engine), &question).ok()?.prediction;
        let prediction = ask(None)?;
        let (fitted, exact) = (prediction.figures.total_ms?.p95, ask(Some(profile))?.figures.total_ms?.p95);
        let runs =
            [100, 200].map(|more| play(prediction.figures.requests_per_second, TRUE_REQUESTS, seed + more).0);
        let truth = p95_total_ms(&runs.concat());
        Some(Miss {
            whole: fitted / truth - 1.0,
            of_fit: fitted / exact - 1.0,
            of_traffic: exact / truth - 1.0,
            of_reference: p95_total_ms(&runs[0]) / p95_total_ms(&runs[1]) - 1.0,
            is_covered: prediction.p95_total_range_ms.map(|[low, high]| (low..=high).contains(&truth)),
            is_extrapolation: !prediction.extrapolations.is_empty(),
        })
    })
}

pub fn run(recorded_requests: f64, first_seed: u64) -> anyhow::Result<()> {
    let mut table = Table::new("<<<>");
    table.row(["simulated: error (of the fit)", "", "", "30% to 60%", "50% to 75%", "70% to 35%"]);
    let mut all = Vec::new();
    for (seed, case) in (first_seed..).zip(CASES) {
        for (streamed, mode) in [(true, "streamed, enforced"), (false, "unstreamed, observed")] {
            let misses = predict(case, streamed, recorded_requests, seed);
            let show = |miss: &Miss| {
                let mark = if miss.is_extrapolation { "*" } else { "" };
                format!("{mark}{} ({})", signed(miss.whole), signed(miss.of_fit))
            };
            let cells = misses.iter().map(|miss| miss.as_ref().map_or("declined".into(), show));
            table.row([case.0.name, case.1.name(), mode].map(String::from).into_iter().chain(cells));
            all.extend(misses);
        }
    }
    let mut out = io::stdout();
    writeln!(out, "{table}* was marked as an extrapolation\n")?;
    let part = |of: fn(&Miss) -> f64| summary(all.iter().map(|miss| miss.as_ref().map(of)));
    writeln!(out, "The prediction: {}", part(|miss| miss.whole))?;
    let covered: Vec<bool> = all.iter().flatten().filter_map(|miss| miss.is_covered).collect();
    let held = covered.iter().filter(|&&is| is).count();
    writeln!(out, "The spread that it gave held the truth in {held} of {}", covered.len())?;
    writeln!(out, "From the fit alone: {}", part(|miss| miss.of_fit))?;
    writeln!(out, "From the traffic alone: {}", part(|miss| miss.of_traffic))?;
    Ok(writeln!(out, "One reference run against another: {}\n", part(|miss| miss.of_reference))?)
}
