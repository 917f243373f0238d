//! Fits to one load on a noisy simulated engine, and predicts p95 total latency at another.

use std::io::{self, Write};

use weir_insight::text::Table;
use weir_insight::whatif::{Question, Subject, whatif};
use weir_sim::{Capacity, Profile, Workload};

use crate::simulated::{arrivals, p95_total_ms, recording, records, scenario};

const RECORDED_REQUESTS: f64 = 1000.0;
const TRUE_REQUESTS: f64 = 8000.0;
const TARGET: f64 = 0.09;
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

/// The error, and whether it was marked as an extrapolation. `None` if the fit was declined.
type Miss = Option<(f64, bool)>;

fn predict(profile: Profile, workload: Workload, streamed: bool, seed: u64) -> [Miss; 3] {
    let profile = Profile { noise: 0.15, ..profile };
    let jobs = |rate: f64, requests: f64, seed| {
        let mut jobs = arrivals(workload, rate, requests / rate, seed);
        jobs.iter_mut().for_each(|job| job.fit(profile.context_tokens));
        jobs
    };
    let saturation = Capacity::of(profile, &jobs(1.0, 5000.0, 0), 200.0).requests;
    let play = |rate: f64, requests: f64, seed| {
        let mut scenario = scenario(&[profile], jobs(rate, requests, seed), seed);
        scenario.requests.iter_mut().for_each(|request| request.streamed = streamed);
        (scenario.config.observe, scenario.scrape_interval) = (!streamed, None);
        (records(&scenario), scenario.config)
    };
    MOVES.map(|(from, to)| {
        let (recorded, config) = play(from * saturation, RECORDED_REQUESTS, seed);
        let question = Question { load: to / from, recorded_config: Some(config), ..Question::default() };
        let prediction = whatif(Subject::Ledger(&recording(&recorded), None), &question).ok()?.prediction?;
        let truth = play(prediction.figures.requests_per_second, TRUE_REQUESTS, seed + 100).0;
        let error = prediction.figures.total_ms?.p95 / p95_total_ms(&truth) - 1.0;
        Some((error, !prediction.extrapolations.is_empty()))
    })
}

pub fn run() -> anyhow::Result<()> {
    let mut table = Table::new("<<<>");
    table.row(["simulated", "", "", "30% to 60%", "50% to 75%", "70% to 35%"]);
    let results: Vec<_> = std::thread::scope(|scope| {
        let start = |(seed, (profile, workload))| {
            scope.spawn(move || [true, false].map(|streamed| predict(profile, workload, streamed, seed)))
        };
        let threads: Vec<_> = (1..).zip(CASES).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or_default()).collect()
    });
    for ((profile, workload), modes) in CASES.into_iter().zip(&results) {
        for (mode, misses) in ["streamed, enforced", "unstreamed, observed"].into_iter().zip(modes) {
            let show = |(error, marked): (f64, bool)| {
                format!("{:+.1}%{}", error * 100.0, if marked { "*" } else { " " })
            };
            let cells = misses.map(|miss| miss.map_or("declined".into(), show));
            table.row([profile.name, workload.name(), mode].map(String::from).into_iter().chain(cells));
        }
    }
    let misses = results.iter().flatten().flatten();
    let declined = misses.clone().filter(|miss| miss.is_none()).count();
    let mut errors: Vec<f64> = misses.flatten().map(|(error, _)| error.abs()).collect();
    errors.sort_by(f64::total_cmp);
    let (within, median) =
        (errors.partition_point(|&error| error <= TARGET), errors.get(errors.len() / 2).unwrap_or(&f64::NAN));
    let summary =
        format!("{within} of {} within 9%, median {:.1}%, {declined} declined", errors.len(), median * 100.0);
    Ok(writeln!(io::stdout(), "{table}{summary}; * was marked as an extrapolation\n")?)
}
