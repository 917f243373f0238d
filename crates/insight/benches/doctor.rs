//! How often the doctor names a staged cause first, how often it finds fault with health, and how long it takes.
//! The traffic and the engines are simulated; the scheduler and the ledger are the real ones.

#[path = "../tests/insight/staged.rs"]
mod staged;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use weir_insight::doctor::{Diagnosis, doctor};
use weir_ledger::{Dimension, Reader, Selection};
use weir_sim::{HEALTHY, INCIDENTS, Profile, Request, Scenario, Staging, Workload, poisson};

use self::staged::{Fallible, at, diagnose, is_right, write};

const SECONDS: f64 = 400.0;
const HOUR_SECONDS: f64 = 3600.0;

#[derive(Parser)]
struct Args {
    /// The thresholds were tuned on seeds under 100
    #[arg(long, default_value_t = 1000)]
    first_seed: u64,
    /// For each incident. Each kind of healthy traffic gets twice as many
    #[arg(long, default_value_t = 10)]
    seeds: u64,
    /// Run only what has this in its name; "hour" is the timing
    #[arg(long)]
    only: Vec<String>,
    /// Print each diagnosis
    #[arg(long)]
    show: bool,
    /// Keep the hour's ledger in this new directory, to time the command on it
    #[arg(long)]
    keep: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| name.contains(part))
    }
}

fn main() -> Fallible<ExitCode> {
    let args = Args::parse();
    let met = [
        score(&args, "Incidents with the true cause first", &INCIDENTS, args.seeds, 0.9)?,
        score(&args, "Healthy runs with no finding", &HEALTHY, 2 * args.seeds, 0.98)?,
        !args.wants("hour") || time_an_hour(args.keep.as_deref())?,
    ];
    Ok(if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn score(args: &Args, title: &str, stagings: &[Staging], seeds: u64, target: f64) -> Fallible<bool> {
    let (mut right, mut runs) = (0, 0);
    for staging in stagings.iter().filter(|staging| args.wants(staging.name)) {
        let mut misses = Vec::new();
        for seed in args.first_seed..args.first_seed + seeds {
            let diagnosis = diagnose(staging, SECONDS, seed)?;
            if args.show {
                println!("--- {}, seed {seed}\n{diagnosis}", staging.name);
            }
            if !is_right(staging, &diagnosis) {
                misses.push(format!("{seed}: {}", first_finding(&diagnosis)));
            }
        }
        let hits = seeds - misses.len() as u64;
        println!("{:32} {hits:3}/{seeds}  {}", staging.name, misses.join(", "));
        (right, runs) = (right + hits, runs + seeds);
    }
    let share = right as f64 / runs as f64;
    if runs > 0 {
        println!("{title}: {right} of {runs}, {:.1}% (target {:.0}%)\n", 100.0 * share, 100.0 * target);
    }
    Ok(runs == 0 || share >= target)
}

fn first_finding(diagnosis: &Diagnosis) -> String {
    diagnosis
        .findings
        .first()
        .map_or("nothing".into(), |finding| format!("{}/{}", finding.id, finding.variant))
}

/// On four engines that it overloads, so that every check has work to do. Five minutes are played, and
/// repeated to fill the hour and the 15 minutes before it.
fn time_an_hour(keep: Option<&Path>) -> Fallible<bool> {
    const BEFORE_SECONDS: f64 = 900.0;
    const LAP_SECONDS: f64 = 300.0;
    let end = BEFORE_SECONDS + HOUR_SECONDS;
    let jobs = Workload::Chat.jobs(10_000, 0);
    let arrivals = poisson(&jobs, 100.0, 0).take_while(|job| job.arrival.seconds() < LAP_SECONDS);
    let tenants = ["web", "mobile", "support", "etl"].into_iter().cycle();
    let requests =
        arrivals.zip(tenants).map(|(job, tenant)| Request::new(job, tenant, "interactive")).collect();
    let temporary = tempfile::tempdir()?;
    keep.map(std::fs::create_dir).transpose()?;
    let dir = keep.unwrap_or(temporary.path());
    let lap = Scenario::new(&[Profile::H100; 4], requests, 0).run();
    for number in 0..(end / LAP_SECONDS) as u32 {
        let (mut run, later) = (lap.clone(), Duration::from_secs_f64(LAP_SECONDS) * number);
        run.played.iter_mut().for_each(|played| played.record.arrived_at += later);
        run.samples.iter_mut().for_each(|sample| sample.at += later);
        write(dir, run)?;
    }

    let hour = Selection::between(at(BEFORE_SECONDS), at(end));
    let mut is_met = true;
    for (what, selection) in [("all", hour.clone()), ("one tenant", hour.with(Dimension::Tenant, "web"))] {
        let (started, cpu_before) = (Instant::now(), cpu_seconds());
        let diagnosis = doctor(&Reader::open(dir)?, &selection, at(end))?;
        let seconds = started.elapsed().as_secs_f64();
        let cpu = cpu_seconds().zip(cpu_before).map(|(now, before)| now - before);
        println!(
            "An hour of 100 a second, {what} ({} requests, {}): {seconds:.2} s, CPU {} (target 1 s)",
            diagnosis.requests,
            first_finding(&diagnosis),
            cpu.map_or("unknown".into(), |cpu| format!("{cpu:.2} s")),
        );
        // On a busy machine the clock also counts the other programs.
        is_met &= cpu.unwrap_or(seconds) <= 1.0;
    }
    Ok(is_met)
}

/// This thread's, on Linux.
fn cpu_seconds() -> Option<f64> {
    let stats = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    Some(stats.split(' ').next()?.parse::<f64>().ok()? / 1e9)
}
