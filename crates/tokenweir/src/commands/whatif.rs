use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use serde::Deserialize;
use weir_config::{Config, Overrides};
use weir_insight::report::{Report, ReportQuery, report};
use weir_insight::samples::History;
use weir_insight::whatif::{
    Archive, MAX_REPLICAS, PAGE_EVENTS, Problem, Question, Recording, Replicas, Subject, whatif,
};
use weir_ledger::{Dimension, ListQuery, Range, Selection};
use weir_sim::Profile;
use weir_types::{Objective, Record, ServiceEvent};

use super::load::trace;
use super::reading::{LedgerArgs, SelectionArgs, Source};
use crate::output::show;
use crate::usage::WrongUsage;

const DEFAULT_TARGET_PERCENT: f64 = 95.0;
const MAX_LOAD: f64 = 1000.0;

#[derive(clap::Args)]
#[command(after_help = "With no range, it takes the last hour that the ledger has.")]
pub struct Args {
    /// Multiply the traffic, as by 2 or 0.5
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = |text: &str| number(text, 'x', MAX_LOAD))]
    load: f64,
    /// A number of replicas, or auto for the fewest that hold the objective [default: as in the config or the range]
    #[arg(long, value_name = "N|auto", value_parser = replicas)]
    replicas: Option<Replicas>,
    /// For --replicas auto: the percentage of each class that is to be within its objective [default: 95]
    #[arg(long, value_name = "PERCENT", value_parser = |text: &str| number(text, '%', 100.0))]
    target: Option<f64>,
    /// The settings to try
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The settings that the gateway had in the range [default: as the ledger has them, or else TOKENWEIR_CONFIG without --admin]
    #[arg(long, value_name = "FILE")]
    recorded_config: Option<PathBuf>,
    /// Replace the first-token objective of every class that has an objective
    #[arg(long, value_name = "SPAN", value_parser = humantime::parse_duration)]
    ttft: Option<Duration>,
    /// Replace the minimum speed of every class that has an objective
    #[arg(long, value_name = "N", value_parser = |text: &str| number(text, ' ', 1e6))]
    min_tokens_per_second: Option<f64>,
    /// Take the traffic from a file: Azure's CSV, Mooncake's JSON lines, an export, or a table of time and tokens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Take the engine from a built-in profile instead of fitting it to the ledger
    #[arg(long, value_parser = PossibleValuesParser::new(Profile::NAMES).try_map(|name| name.parse::<Profile>()))]
    profile: Option<Profile>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: LedgerArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let needs_ledger = args.trace.is_none() || args.profile.is_none();
    let selection = args.selection.selection()?;
    check(&selection, needs_ledger).map_err(WrongUsage::new)?;
    let replicas = match (args.replicas, args.target) {
        (None | Some(Replicas::Holding(_)), Some(percent)) => Replicas::Holding(percent / 100.0),
        (Some(_), Some(_)) => {
            bail!(WrongUsage::new("--target finds the number of replicas, so give --replicas auto or none"))
        }
        (replicas, None) => replicas.unwrap_or(Replicas::Unchanged),
    };
    let config = |path: &Option<PathBuf>| {
        path.as_deref().map(|path| Config::load(Some(path), &Overrides::default())).transpose()
    };
    let mut question = Question {
        config: config(&args.config)?,
        recorded_config: config(&args.recorded_config)?,
        objective: Objective { ttft: args.ttft, min_tokens_per_second: args.min_tokens_per_second },
        load: args.load,
        replicas,
    };
    let trace = args.trace.as_deref().map(trace).transpose()?;
    // The gateway at --admin need not be the one that this machine's config is for.
    let usual_file = std::env::var_os("TOKENWEIR_CONFIG").filter(|path| !path.is_empty());
    let usual_file = usual_file.filter(|_| args.place.admin.is_none()).map(PathBuf::from);
    let source = Source { place: args.place, config: args.recorded_config.or(usual_file) };
    let mut recording = match needs_ledger.then(|| Recording::read(&source, &selection, Timestamp::now())) {
        Some(read) if trace.is_some() => {
            Some(read.context("a trace needs an engine: give --profile, or a ledger to fit one to")?)
        }
        read => read.transpose()?,
    };
    // Today's file may have changed since, and lacks the flags. But only it has the rules.
    if question.recorded_config.is_none() {
        match (config(&source.config)?, recording.as_mut().and_then(|recording| recording.config.as_mut())) {
            (Some(file), Some(recorded)) => recorded.rules = file.rules,
            (file, _) => question.recorded_config = file,
        }
    }
    let answer = match (trace, &recording, args.profile) {
        (Some(jobs), _, Some(profile)) => whatif(Subject::Trace(jobs, profile), &question),
        (Some(jobs), Some(recording), None) => whatif(Subject::TraceOnLedger(jobs, recording), &question),
        (None, Some(recording), profile) => whatif(Subject::Ledger(recording, profile), &question),
        (_, None, _) => Err(Problem::NoRequests),
    }?;
    show(&answer, args.json)?;
    Ok(if answer.fit.is_none_or(|fit| fit.good) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check(selection: &Selection, needs_ledger: bool) -> Result<(), String> {
    if !needs_ledger && *selection != Selection::default() {
        return Err(
            "a range or a filter chooses from the ledger, which --trace with --profile does not read".into(),
        );
    }
    match selection
        .filters
        .keys()
        .find(|dimension| !matches!(dimension, Dimension::Model | Dimension::Backend))
    {
        Some(dimension) => Err(format!(
            "a replay needs all the work that an engine had, so it can be filtered by model or backend but not by {dimension}"
        )),
        None => Ok(()),
    }
}

fn number(text: &str, unit: char, most: f64) -> Result<f64, String> {
    let number = text.trim_end_matches(unit).parse().ok().filter(|&number| number > 0.0 && number <= most);
    number.ok_or_else(|| format!("give a number over 0 and up to {most}"))
}

fn replicas(text: &str) -> Result<Replicas, String> {
    match text.parse() {
        Ok(count @ 1..=MAX_REPLICAS) => Ok(Replicas::Count(count)),
        _ if text == "auto" => Ok(Replicas::Holding(DEFAULT_TARGET_PERCENT / 100.0)),
        _ => Err(format!("give auto, or a number from 1 to {MAX_REPLICAS}")),
    }
}

/// A replay takes seconds of CPU, so a gateway only hands over the records, and the work is done here.
impl Archive for Source {
    type Error = anyhow::Error;

    fn report(&self, query: &ReportQuery) -> anyhow::Result<Report> {
        self.ask("report", query, |reader| Ok(report(&reader, query, Timestamp::now())?))
    }

    fn requests(&self, query: &ListQuery) -> anyhow::Result<Vec<Record>> {
        #[derive(Deserialize)]
        struct Page {
            requests: Vec<Record>,
        }
        Ok(self
            .ask("requests", query, |reader| Ok(Page { requests: reader.list(query, Timestamp::now())? }))?
            .requests)
    }

    fn samples(&self, range: Range) -> anyhow::Result<History> {
        self.ask("samples", &range, |reader| Ok(History::read(&reader, range)?))
    }

    fn events(&self, range: Range) -> anyhow::Result<Vec<ServiceEvent>> {
        #[derive(Deserialize)]
        struct Page {
            events: Vec<ServiceEvent>,
        }
        Ok(self
            .ask("events", &range, |reader| Ok(Page { events: reader.events(range, None, PAGE_EVENTS)? }))?
            .events)
    }
}
