//! How often healthy traffic raises an alert, and how soon an incident does.
//! The traffic and the engines are simulated; the scheduler and the alert rules are the real ones.

#[path = "../tests/insight/watched.rs"]
mod watched;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use weir_config::{AlertSettings, Config, ConfigError, Overrides};
use weir_insight::alerts::Alert;
use weir_insight::text::percent;
use weir_sim::{HEALTHY, INCIDENTS, Profile, Request, Run, Scenario, Staging, read_trace};
use weir_types::Moment;

/// Long enough for most baselines to be in force for most of the run.
const HEALTHY_SECONDS: f64 = 1800.0;
const INCIDENT_SECONDS: f64 = 900.0;
/// An incident does harm if more than this share of its requests miss their objective.
const HARMFUL_SHARE: f64 = 0.1;

#[derive(Parser)]
struct Args {
    /// The defaults were tuned on seeds under 100
    #[arg(long, default_value_t = 1000)]
    first_seed: u64,
    /// For each incident. Each kind of healthy traffic gets twice as many
    #[arg(long, default_value_t = 10)]
    seeds: u64,
    /// Run only what has this in its name
    #[arg(long)]
    only: Vec<String>,
    /// Keys of [alerts] to try in place of the defaults, such as "breaches = 2"
    #[arg(long, default_value = "", value_parser = settings)]
    alerts: AlertSettings,
    /// Instead, play this trace at its own times on one, two and four H100s
    #[arg(long)]
    trace: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    fn wants(&self, staging: &Staging) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| staging.name.contains(part))
    }

    fn play(&self, mut scenario: Scenario) -> (Run, Vec<Alert>) {
        scenario.config.alerts = self.alerts.clone();
        let run = scenario.run();
        let alerts = watched::fired(&scenario, &run);
        (run, alerts)
    }
}

fn settings(keys: &str) -> Result<AlertSettings, ConfigError> {
    Config::parse(&format!("[alerts]\n{keys}"), &Overrides::default()).map(|config| config.alerts)
}

/// Of the requests that arrived from this second on, and have ended.
fn share_outside_objective(run: &Run, from: i64) -> f64 {
    let records = run.played.iter().map(|played| &played.record);
    let judged: Vec<_> = records
        .filter(|record| record.arrived_at.as_second() >= from)
        .filter_map(|record| record.within_objective)
        .collect();
    judged.iter().filter(|within| !**within).count() as f64 / judged.len() as f64
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    if let Some(path) = &args.trace {
        return play_trace(&args, path).map(|()| ExitCode::SUCCESS);
    }
    let is_quiet = count_false_alerts(&args);
    time_incidents(&args);
    Ok(if is_quiet { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn count_false_alerts(args: &Args) -> bool {
    let (mut runs, mut quiet) = (0, 0);
    for staging in HEALTHY.iter().filter(|staging| args.wants(staging)) {
        for seed in args.first_seed..args.first_seed + 2 * args.seeds {
            match args.play(staging.scenario(HEALTHY_SECONDS, seed)).1.first() {
                Some(alert) => println!("{}, seed {seed}, {}", staging.name, told(alert)),
                None => quiet += 1,
            }
            runs += 1;
        }
    }
    println!("Healthy runs with no alert: {quiet} of {runs} (target 98%)\n");
    quiet * 100 >= runs * 98
}

fn time_incidents(args: &Args) {
    let (onset, mut all, mut runs) = (Staging::onset(INCIDENT_SECONDS).seconds() as i64, Vec::new(), 0);
    let (mut harmful, mut missed) = (0, Vec::new());
    for staging in INCIDENTS.iter().filter(|staging| args.wants(staging)) {
        let (mut delays, mut rules) = (Vec::new(), BTreeMap::<_, u32>::new());
        for seed in args.first_seed..args.first_seed + args.seeds {
            let start = if staging.has_calm { onset } else { 0 };
            let (run, alerts) = args.play(staging.scenario(INCIDENT_SECONDS, seed));
            let first = alerts.iter().find(|alert| alert.fired_at.as_second() > start);
            if let Some(first) = first {
                delays.push(first.fired_at.as_second() - start);
                *rules.entry(first.rule.as_str()).or_default() += 1;
            }
            let outside = share_outside_objective(&run, start);
            if outside > HARMFUL_SHARE {
                harmful += 1;
                missed.extend(first.is_none().then(|| {
                    let (name, outside, early) = (staging.name, percent(outside), alerts.len());
                    format!(
                        "  {name}, seed {seed}: {outside} outside objective, {early} alerts before the onset"
                    )
                }));
            }
        }
        let rules: Vec<_> = rules.iter().map(|(rule, count)| format!("{rule} {count}")).collect();
        let (count, seeds) = (delays.len(), args.seeds);
        println!("{:32} {count:2}/{seeds}  {}  {}", staging.name, spread(&mut delays), rules.join(", "));
        all.append(&mut delays);
        runs += seeds;
    }
    println!("Incidents with an alert: {} of {runs}; {}", all.len(), spread(&mut all));
    println!("Harmful incidents with an alert: {} of {harmful}", harmful - missed.len());
    missed.iter().for_each(|miss| println!("{miss}"));
}

/// Nobody has said whether a trace is healthy, so the share within objective stands beside its alerts.
fn play_trace(args: &Args, path: &Path) -> anyhow::Result<()> {
    let jobs = read_trace(&std::fs::read(path)?)?;
    let until = jobs.iter().map(|job| job.arrival).max().unwrap_or(Moment::START);
    for engines in [1, 2, 4] {
        let requests = jobs.iter().map(|job| Request::new(job.clone(), "trace", "interactive")).collect();
        let scenario = Scenario { until, ..Scenario::new(&vec![Profile::H100; engines], requests, 0) };
        let (run, alerts) = args.play(scenario);
        let outside = percent(share_outside_objective(&run, 0));
        println!("{engines} x H100: {outside} outside objective, {} alerts", alerts.len());
        alerts.iter().for_each(|alert| println!("  {}", told(alert)));
    }
    Ok(())
}

fn told(alert: &Alert) -> String {
    format!("at {} s: {}", alert.fired_at.as_second(), alert.summary)
}

fn spread(delays: &mut [i64]) -> String {
    delays.sort_unstable();
    let rank = |percent: usize| delays.get((delays.len() * percent).div_ceil(100).saturating_sub(1));
    rank(50).zip(rank(90)).map_or("never".into(), |(median, p90)| format!("median {median} s, p90 {p90} s"))
}
