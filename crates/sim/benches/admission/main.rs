//! Admission against the best hand-set limit, in virtual time. Every figure here is simulated.
//!
//! The scheduler is the one that ships, with its default settings, and is told nothing of the engine.
//! Each run starts cold, and its first seconds count like any others.

mod agents;
mod attribution;
mod cell;
mod chart;
mod decision;
mod disturbance;
mod fleet;
mod load;
mod recognition;
mod scaling;
mod score;
mod sharing;
mod standard;
mod storm;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, ValueEnum};
use weir_sim::{Job, Sessions, Workload, read_sessions, read_trace};

use self::cell::Cell;
use self::score::Targets;

#[derive(Parser)]
struct Args {
    /// Azure's conversation trace; without it, the built-in chat workload
    #[arg(long)]
    conversation: Option<PathBuf>,
    /// Azure's code trace; without it, the built-in code workload
    #[arg(long)]
    code: Option<PathBuf>,
    /// Mooncake's conversation trace; without it, the built-in coding agents
    #[arg(long)]
    mooncake: Option<PathBuf>,
    /// A CSV of agents' turns; without it, the built-in sessions
    #[arg(long)]
    sessions: Option<PathBuf>,
    /// Run only these parts
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Give the engines no metrics
    #[arg(long)]
    no_metrics: bool,
    /// Vary each step's time, by this standard deviation as a share of it
    #[arg(long, default_value_t = 0.0)]
    noise: f64,
    /// Write the chart of goodput against load to this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Memory,
    Overload,
    Silent,
    Standard,
    Scripts,
    Flood,
    LongFlood,
    Light,
    Throughput,
    Disturbance,
    Storm,
    Fairness,
    Estimate,
    Routing,
    Decision,
    Attribution,
    Fleet,
    Scaling,
    Size,
    Agents,
    Recognition,
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    let traces = [
        ("conversation", jobs(args.conversation, Workload::Chat)?),
        ("code", jobs(args.code, Workload::Code)?),
    ];
    let prefixed = jobs(args.mooncake, Workload::Agents)?;
    let cells = Cell::grid(&traces, !args.no_metrics, args.noise);
    if let Some(path) = args.chart {
        std::fs::write(&path, chart::goodput(&cells[0])).with_context(|| path.display().to_string())?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut targets = Targets::default();
    for part in if args.only.is_empty() { Part::value_variants() } else { &args.only } {
        match part {
            Part::Overload => load::overload(&cells, &mut targets),
            Part::Silent => load::silent(&cells, &mut targets),
            Part::Standard => standard::overload(&cells, &mut targets),
            Part::Scripts => standard::scripts(&cells, &mut targets),
            Part::LongFlood => load::long_flood(&cells, &mut targets),
            Part::Flood => load::flood(&cells, &mut targets),
            Part::Light => load::light(&cells, &mut targets),
            Part::Throughput => load::throughput(&cells, &mut targets),
            Part::Disturbance => disturbance::settling(&cells, &mut targets),
            Part::Storm => storm::recovery(&cells, &mut targets),
            Part::Fairness => sharing::fairness(&cells, &mut targets),
            Part::Estimate => sharing::wait_estimate(&cells, &mut targets),
            Part::Routing => sharing::routing(&cells, &prefixed, &mut targets),
            Part::Fleet => fleet::goodput(&cells, &mut targets),
            Part::Agents => agents::run(sessions(args.sessions.as_deref())?, &mut targets),
            Part::Recognition => recognition::accuracy(&sessions(args.sessions.as_deref())?, &mut targets),
            Part::Memory => recognition::memory(&mut targets),
            Part::Size => fleet::size(&cells[2]),
            Part::Scaling => scaling::signal(&cells, &mut targets),
            Part::Decision => decision::cost(&mut targets),
            Part::Attribution => attribution::accuracy(&cells, &mut targets),
        }
    }
    Ok(targets.summarise())
}

fn jobs(trace: Option<PathBuf>, otherwise: Workload) -> anyhow::Result<Vec<Job>> {
    let Some(path) = trace else {
        println!("No trace given: using the built-in {} workload.", otherwise.name());
        return Ok(otherwise.jobs(10_000, 0));
    };
    let read = || anyhow::Ok(read_trace(&std::fs::read(&path)?)?);
    read().with_context(|| path.display().to_string())
}

fn sessions(trace: Option<&Path>) -> anyhow::Result<Sessions> {
    let Some(path) = trace else { return Ok(Sessions::built_in(0)) };
    let read = || anyhow::Ok(read_sessions(&std::fs::read(path)?)?);
    read().with_context(|| path.display().to_string())
}
