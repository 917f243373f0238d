//! Reads one recorded run, and works out when its steps ended.

use std::fs::read_to_string;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use weir_sim::Profile;

const CLOCK_ROUNDS: usize = 2000;
/// An answer with tokens in a smaller share of its steps was preempted. It says nothing of their number.
const LEAST_WHOLE_SHARE: f64 = 0.985;
/// Bounds the time and memory that a wrong file can take.
const MOST_OUTPUT_TOKENS: u64 = 10_000_000;
const LONGEST_SECONDS: f64 = 86_400.0;

#[derive(Deserialize)]
struct Meta {
    engine_kwargs: Settings,
    kv_cache: Option<Cache>,
}

#[derive(Deserialize)]
struct Settings {
    data_parallel_size: u32,
    max_num_seqs: u32,
    max_num_batched_tokens: u32,
}

#[derive(Deserialize)]
struct Cache {
    num_kv_tokens: u32,
}

#[derive(Deserialize)]
pub struct Request {
    pub input_toks: u32,
    pub output_toks: u32,
    pub queued_ts: f64,
    pub scheduled_ts: f64,
    pub first_token_ts: f64,
    pub last_token_ts: f64,
    #[serde(skip)]
    pub was_preempted: bool,
}

#[derive(Deserialize)]
struct Tick {
    t: f64,
    gen_throughput: f64,
    running: f64,
}

pub struct Run {
    /// Has the run's limits, and not its prices.
    pub limits: Profile,
    /// In the order in which they were scheduled.
    pub requests: Vec<Request>,
    /// Each recorded token's time, and the steps that the engine had made by then.
    times: Vec<f64>,
    steps: Vec<f64>,
}

impl Run {
    pub fn read(folder: &Path) -> Result<Self> {
        let text = |name| read_to_string(folder.join(name)).with_context(|| format!("cannot read {name}"));
        let Meta { engine_kwargs: settings, kv_cache } =
            serde_json::from_str(&text("meta.json")?).context("meta.json")?;
        let lines = text("requests.jsonl")?;
        let requests = serde_json::Deserializer::from_str(&lines).into_iter().collect::<Result<_, _>>();
        let mut requests: Vec<Request> = requests.context("requests.jsonl")?;
        ensure!(requests.len() >= 2, "requests.jsonl has fewer than two requests");
        let start = requests.iter().map(|it| it.queued_ts).fold(f64::INFINITY, f64::min);
        for (it, number) in requests.iter_mut().zip(1..) {
            let times =
                [&mut it.queued_ts, &mut it.scheduled_ts, &mut it.first_token_ts, &mut it.last_token_ts];
            let [queued, scheduled, first, last] = times.map(|at| {
                *at -= start;
                *at
            });
            ensure!(
                queued <= scheduled && scheduled < first && first < last && last < LONGEST_SECONDS,
                "request {number} needs its four times in order, within a day of the start"
            );
            ensure!(
                it.input_toks > 0 && it.output_toks > 1,
                "request {number} needs a prompt and two output tokens"
            );
        }
        let output_tokens: u64 = requests.iter().map(|it| u64::from(it.output_toks)).sum();
        ensure!(output_tokens <= MOST_OUTPUT_TOKENS, "the run has over {MOST_OUTPUT_TOKENS} output tokens");
        requests.sort_by(|a, b| a.scheduled_ts.total_cmp(&b.scheduled_ts));
        // Which rank had a request was not recorded, so the ranks count as one engine.
        let of_all_ranks = |limit: u32| limit.saturating_mul(settings.data_parallel_size);
        let limits = Profile {
            max_sequences: of_all_ranks(settings.max_num_seqs),
            step_tokens: of_all_ranks(settings.max_num_batched_tokens),
            kv_tokens: kv_cache.map_or(u32::MAX, |cache| of_all_ranks(cache.num_kv_tokens)),
            ..Profile::A100
        };
        let table = text("timeseries.csv")?;
        let ticks: Result<Vec<Tick>, _> = csv::Reader::from_reader(table.as_bytes()).deserialize().collect();
        let ticks = ticks.context("timeseries.csv")?;
        ensure!(
            ticks.first().is_some_and(|it| it.t > 0.0) && ticks.is_sorted_by(|a, b| a.t < b.t),
            "timeseries.csv needs rows with rising times"
        );
        let (times, steps) = step_clock(&mut requests, &ticks);
        Ok(Self { limits, requests, times, steps })
    }

    /// The engine's steps at a request's first and last token.
    pub fn steps_of(&self, request: &Request) -> [f64; 2] {
        places(&self.times, request).map(|place| self.steps[place])
    }

    /// When an answer was preempted is not recorded. It is taken to be at once, since the newest goes first.
    pub fn token_times(&self, request: &Request) -> impl Iterator<Item = f64> {
        let ([first, last], gaps) = (self.steps_of(request), request.output_toks - 1);
        let stride = if request.was_preempted { 1.0 } else { (last - first) / f64::from(gaps) };
        let later = (0..gaps).rev().map(move |left| {
            let at = interpolate(&self.steps, &self.times, last - stride * f64::from(left));
            at.max(request.first_token_ts).min(request.last_token_ts)
        });
        [request.first_token_ts].into_iter().chain(later)
    }
}

fn places(times: &[f64], request: &Request) -> [usize; 2] {
    [request.first_token_ts, request.last_token_ts].map(|at| times.partition_point(|it| *it < at))
}

/// The steps that the engine had made at each of `times`, by its own counts for each second. They are too coarse to
/// show a single step.
fn rough_steps(ticks: &[Tick], times: &[f64]) -> Vec<f64> {
    let (mut at, mut running, mut steps) = (vec![0.0], 0.0, vec![0.0]);
    for (tick, before) in ticks.iter().zip(0..) {
        let rate = tick.gen_throughput / tick.running.midpoint(running).max(1.0);
        steps.push(steps[before] + rate.max(1.0) * (tick.t - at[before]));
        at.push(tick.t);
        running = tick.running;
    }
    times.iter().map(|time| interpolate(&at, &steps, *time)).collect()
}

fn interpolate(from: &[f64], to: &[f64], value: f64) -> f64 {
    let next = from.partition_point(|it| *it < value).clamp(1, from.len() - 1);
    let share = (value - from[next - 1]) / (from[next] - from[next - 1]);
    to[next - 1] + share * (to[next] - to[next - 1])
}

/// Every running answer gains a token a step, so each says how many steps lie between its first token and its last.
/// Scaling the stretches between recorded times to each answer in turn meets them all, and assumes nothing of costs.
fn step_clock(requests: &mut [Request], ticks: &[Tick]) -> (Vec<f64>, Vec<f64>) {
    let mut times: Vec<f64> = requests.iter().flat_map(|it| [it.first_token_ts, it.last_token_ts]).collect();
    times.sort_by(f64::total_cmp);
    times.dedup();
    let rough = rough_steps(ticks, &times);
    for request in requests.iter_mut() {
        let [first, last] = places(&times, request).map(|place| rough[place]);
        request.was_preempted = f64::from(request.output_toks - 1) < LEAST_WHOLE_SHARE * (last - first);
    }
    let mut stretches: Vec<f64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    for request in std::iter::repeat_n(&*requests, CLOCK_ROUNDS).flatten().filter(|it| !it.was_preempted) {
        let [first, last] = places(&times, request);
        let factor = f64::from(request.output_toks - 1) / stretches[first..last].iter().sum::<f64>();
        stretches[first..last].iter_mut().for_each(|steps| *steps *= 1.0 + 0.1 * (factor.min(10.0) - 1.0));
    }
    let steps = [0.0].iter().chain(&stretches).scan(0.0, |sum, steps| {
        *sum += steps;
        Some(*sum)
    });
    (times, steps.collect())
}
