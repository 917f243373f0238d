use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use http::{HeaderName, HeaderValue};
use humantime::parse_duration;
use indicatif::{ProgressBar, ProgressStyle};
use weir_bench::{Agents, Load, LoadOptions, LoadReport, Sample};
use weir_sim::{Job, Sessions, Workload, poisson, read_sessions, read_trace, replay};
use weir_types::{Moment, Objective};

use crate::output::show;

const DEFAULT_DURATION: Duration = Duration::from_secs(60);
/// How many lengths a built-in workload offers to draw from.
const WORKLOAD_JOBS: usize = 5000;
const LONGEST_AGENTS_RUN: Duration = Duration::from_secs(86_400);
const MAX_REQUESTS: usize = 5_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// A gateway or an engine, with or without /v1
    #[arg(default_value = "http://127.0.0.1:8400")]
    url: String,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Send nothing, and print the planned requests as CSV
    #[arg(long, conflicts_with = "json")]
    dry_run: bool,
    #[command(flatten, next_help_heading = "Traffic")]
    traffic: Traffic,
    #[command(flatten, next_help_heading = "Requests")]
    requests: Requests,
    /// The objective: the first token within this time
    #[arg(long, default_value = "2s", value_name = "TIME", value_parser = parse_duration, help_heading = "Scoring")]
    ttft: Duration,
    /// The objective: at least this mean speed after it; 0 for none
    #[arg(long, default_value_t = 10.0, value_name = "N", value_parser = not_negative, help_heading = "Scoring")]
    min_tokens_per_second: f64,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("timed").args(["trace", "agents"]).multiple(true))]
struct Traffic {
    /// Built-in lengths
    #[arg(long, default_value = "chat", conflicts_with = "trace",
        value_parser = PossibleValuesParser::new(Workload::NAMES).try_map(|name| name.parse::<Workload>()))]
    workload: Workload,
    /// Azure's CSV, Mooncake's JSON lines, an access log, or a CSV of time, prompt tokens and output tokens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Replay sessions with this many coding agents, each of which waits for its answer. --trace is then a CSV of turns
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000),
        conflicts_with_all = ["workload", "rate", "dry_run"])]
    agents: Option<u32>,
    /// The longest that an agent pauses between two turns, before --speed
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = parse_duration, requires = "agents")]
    longest_gap: Duration,
    /// Poisson arrivals, in requests a second [default: 1, or a trace's own times]
    #[arg(long, value_name = "N", value_parser = positive)]
    rate: Option<f64>,
    /// Replay a trace's own times, or agents' pauses, this many times as fast
    #[arg(long, value_name = "FACTOR", value_parser = positive, requires = "timed", conflicts_with = "rate")]
    speed: Option<f64>,
    /// How long to send scored requests [default: 60s, or to the end of a replayed trace]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Send for this long first, without scoring
    #[arg(long, default_value = "0s", value_name = "TIME", value_parser = parse_duration)]
    warm_up: Duration,
    /// Decides the arrivals and lengths
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Multiplies prompt lengths
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR", value_parser = positive)]
    prompt_scale: f64,
    /// Multiplies output lengths
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR", value_parser = positive)]
    output_scale: f64,
}

#[derive(clap::Args)]
struct Requests {
    /// The model to ask for [default: the first that the server lists]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Shorten requests to fit this context [default: the limit that the server lists]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(128..))]
    context_tokens: Option<u32>,
    /// Ask for whole answers rather than streams
    #[arg(long)]
    no_stream: bool,
    /// Ask for each length in the prompt and let the model stop, rather than force it with ignore_eos
    #[arg(long)]
    natural_stop: bool,
    /// Sent as x-weir-class
    #[arg(long, value_name = "NAME", value_parser = header_value)]
    class: Option<HeaderValue>,
    /// Sent as x-weir-tenant
    #[arg(long, value_name = "NAME", value_parser = header_value)]
    tenant: Option<HeaderValue>,
    /// Another header; repeatable
    #[arg(long, short = 'H', value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// A JSON object whose members go into every request's body
    #[arg(long, default_value = "{}", hide_default_value = true, value_name = "JSON")]
    extra_body: serde_json::Map<String, serde_json::Value>,
    /// Sent as a bearer token
    #[arg(long, env = "TOKENWEIR_LOAD_API_KEY", hide_env_values = true, value_name = "KEY")]
    api_key: Option<String>,
    /// Hang up on a request that has not ended this long after its planned time
    #[arg(long, default_value = "10m", value_name = "TIME", value_parser = parse_duration)]
    timeout: Duration,
}

fn not_negative(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|n: &f64| n.is_finite() && *n >= 0.0).ok_or("it must be a number, 0 or more")
}

fn positive(text: &str) -> Result<f64, &'static str> {
    not_negative(text).ok().filter(|n| *n > 0.0).ok_or("it must be a number above 0")
}

fn header_value(text: &str) -> anyhow::Result<HeaderValue> {
    Ok(text.trim().parse()?)
}

fn header(text: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("write it as \"name: value\"")?;
    Ok((name.trim().parse()?, header_value(value)?))
}

pub fn trace(path: &Path) -> anyhow::Result<Vec<Job>> {
    let context = || format!("cannot read the trace {}", path.display());
    read_trace(&std::fs::read(path).with_context(context)?).with_context(context)
}

impl Traffic {
    fn plan_agents(&self, count: u32) -> anyhow::Result<(Sessions, Agents)> {
        let read = |path: &PathBuf| {
            let context = || format!("cannot read the sessions in {}", path.display());
            read_sessions(&std::fs::read(path).with_context(context)?).with_context(context)
        };
        let sessions = self.trace.as_ref().map_or_else(|| Ok(Sessions::built_in(self.seed)), read)?;
        let (warm_up, duration) = (self.warm_up, self.duration.unwrap_or(DEFAULT_DURATION));
        ensure!(
            !duration.is_zero() && warm_up.max(duration) <= LONGEST_AGENTS_RUN,
            "with --agents, --duration must be above 0, and neither it nor --warm-up over a day"
        );
        ensure!(self.prompt_scale <= 10.0, "with --agents, --prompt-scale can be 10 at most");
        let speed = self.speed.unwrap_or(1.0);
        let sessions = sessions.scaled(self.prompt_scale, self.output_scale, self.longest_gap, speed);
        Ok((sessions, Agents { count, warm_up, duration, seed: self.seed }))
    }

    fn plan(&self) -> anyhow::Result<Vec<Job>> {
        let mut source = match &self.trace {
            Some(path) => trace(path)?,
            None => self.workload.jobs(WORKLOAD_JOBS, self.seed),
        };
        source.iter_mut().for_each(|job| job.scale(self.prompt_scale, self.output_scale));
        let (jobs, default_duration): (Box<dyn Iterator<Item = Job>>, _) = match (&self.trace, self.rate) {
            (Some(_), None) => (Box::new(replay(&source, self.speed.unwrap_or(1.0))), Duration::MAX),
            (_, rate) => (Box::new(poisson(&source, rate.unwrap_or(1.0), self.seed)), DEFAULT_DURATION),
        };
        let end = Moment::START + self.warm_up + self.duration.unwrap_or(default_duration);
        let jobs: Vec<Job> = jobs.take_while(|job| job.arrival < end).take(MAX_REQUESTS + 1).collect();
        ensure!(
            jobs.len() <= MAX_REQUESTS,
            "that is over {MAX_REQUESTS} requests; lower --rate or --duration"
        );
        ensure!(
            jobs.last().is_some_and(|job| job.arrival >= Moment::START + self.warm_up),
            "no request would be scored; raise --rate or --duration, or shorten --warm-up"
        );
        Ok(jobs)
    }
}

impl Requests {
    fn options(self, url: String, objective: Objective) -> LoadOptions {
        let Self {
            model,
            context_tokens,
            no_stream,
            natural_stop,
            class,
            tenant,
            header,
            extra_body,
            api_key,
            timeout,
        } = self;
        let named = [("x-weir-class", class), ("x-weir-tenant", tenant)];
        let named =
            named.into_iter().filter_map(|(name, value)| Some((HeaderName::from_static(name), value?)));
        let headers = named.chain(header).collect();
        LoadOptions {
            url,
            model,
            api_key,
            headers,
            streamed: !no_stream,
            natural_stop,
            extra_body,
            context_tokens,
            objective,
            timeout,
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let min_tokens_per_second = Some(args.min_tokens_per_second).filter(|speed| *speed > 0.0);
    let options = args.requests.options(args.url, Objective { ttft: Some(args.ttft), min_tokens_per_second });
    if let Some(count) = args.traffic.agents {
        let (sessions, agents) = args.traffic.plan_agents(count)?;
        let report = tokio::runtime::Runtime::new()?.block_on(async {
            let load = Load::connect(options).await?;
            eprintln!(
                "Running {count} agents on {:?} for {:?}",
                load.model(),
                agents.warm_up + agents.duration
            );
            anyhow::Ok(load.run_agents(sessions, agents).await)
        })?;
        show(&report, args.json)?;
        return Ok(if report.turns > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    let jobs = args.traffic.plan()?;
    if args.dry_run {
        print_plan(&jobs)?;
        return Ok(ExitCode::SUCCESS);
    }
    let samples = tokio::runtime::Runtime::new()?.block_on(send(options, jobs))?;
    let report = LoadReport::new(&samples, args.traffic.warm_up);
    show(&report, args.json)?;
    let answered = report.outcomes.keys().any(|outcome| outcome.is_whole());
    Ok(if answered { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_plan(jobs: &[Job]) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    writeln!(out, "seconds,prompt_tokens,output_tokens")?;
    for job in jobs {
        writeln!(out, "{:.3},{},{}", job.arrival.seconds(), job.prompt_tokens, job.output_tokens)?;
    }
    out.flush()
}

async fn send(options: LoadOptions, jobs: Vec<Job>) -> anyhow::Result<Vec<Sample>> {
    let load = Load::connect(options).await?;
    let (planned, seconds) = (jobs.len(), jobs.last().map_or(0.0, |job| job.arrival.seconds()));
    eprintln!("Sending {planned} requests to {:?} over {seconds:.0} s", load.model());
    let style = ProgressStyle::with_template("{elapsed:>4} {bar:30} {pos}/{len} ended, {msg}")?;
    let bar = ProgressBar::new(planned as u64).with_style(style).with_message("none yet");
    bar.enable_steady_tick(Duration::from_millis(500));
    let (mut samples, mut good) = (Vec::new(), 0);
    let on_end = |sample: Sample| {
        good += usize::from(sample.within_objective);
        samples.push(sample);
        bar.set_message(format!("{good} within objective"));
        bar.inc(1);
    };
    tokio::select! {
        () = load.run(jobs, on_end) => {}
        interrupted = tokio::signal::ctrl_c() => interrupted?,
    }
    bar.finish_and_clear();
    if samples.len() < planned {
        eprintln!("Interrupted. Only the requests that had ended are scored, which leaves out the slowest.");
    }
    Ok(samples)
}
