//! One module a command.

mod audit;
mod check;
mod compare;
mod completions;
mod control;
mod demo;
mod doctor;
mod export;
mod keys;
mod load;
mod note;
mod probe;
mod process;
mod query;
mod reading;
mod report;
mod schema;
mod serve;
mod sim_engine;
mod usage;
mod whatif;
mod why;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the gateway
    Serve(serve::Args),
    /// Watch a scripted incident on simulated engines; needs no GPU, network or config
    Demo(demo::Args),
    /// Validate a config file and its timeout budget
    Check(check::Args),
    /// Explain one request: its phases, what held it, and who it waited behind
    Why(why::Args),
    /// Percentiles, tokens and soft failures for a time range
    Report(report::Args),
    /// Say why it is slow: ranked findings with evidence and the next step
    Doctor(doctor::Args),
    /// Run read-only SQL over the ledger
    Query(query::Args),
    /// Two time ranges side by side, starting with whether their workloads match
    Compare(compare::Args),
    /// Replay a ledger range or a trace under another config, load or replica count
    Whatif(whatif::Args),
    /// Print records as JSON lines, which whatif and load read as a trace
    Export(export::Args),
    /// Add a note, such as a deploy, to the events of a running gateway
    Note(note::Args),
    /// Read an engine's metrics once: the signals, the series behind each, and what is missing
    Probe(probe::Args),
    /// Find stale or misused metrics in Grafana dashboards and Prometheus rules
    Audit(audit::Args),
    /// Send open-loop load to any OpenAI-compatible URL
    Load(load::Args),
    /// Serve a simulated engine
    SimEngine(sim_engine::Args),
    /// Drain a backend, pause or throttle a tenant, cancel a request, or switch between observing and enforcing
    Control(control::Args),
    /// Make, list, change and revoke the keys of people and services
    Keys(keys::Args),
    /// A month's tokens and cost, by tenant, key or model
    Usage(usage::Args),
    /// Have a running gateway read its config again, and say what changed
    Reload(crate::admin_api::Target),
    /// Replace a running gateway with the program that is now at its path, without dropping a request
    Upgrade(crate::admin_api::Target),
    /// Print the config's JSON Schema
    Schema,
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => serve::run(args),
            Self::Demo(args) => demo::run(args),
            Self::Check(args) => check::run(args),
            Self::Why(args) => why::run(args),
            Self::Report(args) => report::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Query(args) => query::run(args),
            Self::Compare(args) => compare::run(args),
            Self::Whatif(args) => whatif::run(args),
            Self::Export(args) => export::run(args),
            Self::Note(args) => note::run(args),
            Self::Probe(args) => probe::run(args),
            Self::Audit(args) => audit::run(args),
            Self::Load(args) => load::run(args),
            Self::SimEngine(args) => sim_engine::run(args),
            Self::Control(args) => control::run(args),
            Self::Keys(args) => keys::run(args),
            Self::Usage(args) => usage::run(args),
            Self::Reload(target) => process::reload(target),
            Self::Upgrade(target) => process::upgrade(target),
            Self::Schema => schema::run(),
            Self::Completions(args) => completions::run(args),
        }
    }
}
