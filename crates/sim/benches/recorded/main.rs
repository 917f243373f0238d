//! The engine model and the simulator against recorded runs of vLLM, in the format of casys-kaist/LLMServingSim.

mod gateway;
mod run;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use weir_model::{Prices, Work};
use weir_sim::{Engine, Job, Profile, Step, Truth};
use weir_types::Moment;

use self::gateway::Gateway;
use self::run::{Request, Run};

/// How often in a run the prices are read, to predict the answers that start next.
const READINGS: usize = 10;

#[derive(Parser)]
struct Args {
    /// Each has a run's meta.json, requests.jsonl and timeseries.csv
    folders: Vec<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let folders = Args::parse().folders;
    if folders.is_empty() {
        println!("Skipped: name the folders of recorded runs.");
    }
    folders.iter().try_for_each(|folder| report(folder).with_context(|| folder.display().to_string()))
}

fn report(folder: &Path) -> Result<()> {
    let run = Run::read(folder)?;
    let mut ends: Vec<f64> = run.requests.iter().map(|it| it.last_token_ts).collect();
    ends.sort_by(f64::total_cmp);
    let half = ends[ends.len() / 2];
    for (streamed, feed) in [(true, "streams"), (false, "unstreamed answers")] {
        println!("{}, learned from {feed}. Errors are median / p90.", folder.display());
        let mut whole = Gateway::watch(&run, streamed, f64::INFINITY);
        let first_token_errors = std::mem::take(&mut whole.first_token_errors);
        let prices = Gateway::watch(&run, streamed, half).into_prices();
        println!(
            "  prices at the half: {}\n  prices at the end:  {}",
            describe(prices),
            describe(whole.into_prices())
        );
        println!(
            "  model, scheduled to first token (its own running median): {}",
            spread(first_token_errors)
        );
        println!("  model, first to last token: {}", spread(decode_errors(&run, streamed)));
        let Some(prices) = prices else { continue };
        let played = simulate(&run, Profile { prices, ..run.limits })?;
        let (first, last) = played
            .iter()
            .filter(|(real, _)| real.last_token_ts >= half)
            .filter_map(|(real, truth)| {
                let error =
                    |at: Moment, real_at: f64| ((at.seconds() - real_at) / (real_at - real.queued_ts)).abs();
                Some((
                    error(truth.first_token?, real.first_token_ts),
                    error(truth.last_token?, real.last_token_ts),
                ))
            })
            .unzip();
        println!("  simulator, second half: first token {}, whole answer {}", spread(first), spread(last));
    }
    Ok(())
}

/// Prices the work that the engine did during each answer, by what had been learned before it was scheduled.
fn decode_errors(run: &Run, streamed: bool) -> Vec<f64> {
    let mut errors = Vec::new();
    for requests in run.requests.chunks(run.requests.len().div_ceil(READINGS)) {
        let Some(prices) = Gateway::watch(run, streamed, requests[0].scheduled_ts).into_prices() else {
            continue;
        };
        errors.extend(requests.iter().filter(|it| !it.was_preempted).map(|it| {
            (prices.seconds(work_during(run, it)) / (it.last_token_ts - it.first_token_ts) - 1.0).abs()
        }));
    }
    errors
}

fn work_during(run: &Run, answer: &Request) -> Work {
    let [from, to] = run.steps_of(answer);
    let mut work = Work { steps: f64::from(answer.output_toks - 1), ..Work::default() };
    for other in &run.requests {
        let ([first, last], prompt) = (run.steps_of(other), f64::from(other.input_toks));
        let start = first.max(last - f64::from(other.output_toks));
        work += Work::decode((last.min(to) - start.max(from)).max(0.0), prompt + (from - start).max(0.0));
        if from < first && first <= to {
            work += Work::prefill(prompt, prompt);
        }
    }
    work
}

fn simulate(run: &Run, profile: Profile) -> Result<Vec<(&Request, Truth)>> {
    let (mut engine, mut step, mut played) = (Engine::new(profile, 0), Step::default(), Vec::new());
    let mut run_until = |engine: &mut Engine, until: Moment| {
        while engine.next_step_end().is_some_and(|end| end <= until) {
            engine.finish_step(&mut step);
            played.extend(step.finished.iter().map(|it| (&run.requests[it.id as usize], it.truth)));
        }
    };
    let mut arrivals: Vec<_> = run.requests.iter().zip(0..).collect();
    arrivals.sort_by(|a, b| a.0.queued_ts.total_cmp(&b.0.queued_ts));
    for (request, id) in arrivals {
        let at = Moment::from_seconds(request.queued_ts);
        run_until(&mut engine, at);
        engine.submit(at, id, &Job::new(request.input_toks, request.output_toks))?;
    }
    run_until(&mut engine, Moment::NEVER);
    Ok(played)
}

fn describe(prices: Option<Prices>) -> String {
    prices.map_or("not learned".into(), |it| {
        let (step, prompt, output, held) = (it.step * 1e3, it.prompt_token * 1e6, it.output_token * 1e6, it.held_token * 1e9);
        format!("step {step:.1} ms, prompt token {prompt:.0} µs, output token {output:.0} µs, held token {held:.0} ns")
    })
}

fn spread(mut errors: Vec<f64>) -> String {
    errors.sort_by(f64::total_cmp);
    let count = errors.len();
    let percent = |rank: usize| errors.get(count * rank / 100).map(|error| error * 100.0);
    percent(50)
        .zip(percent(90))
        .map_or("none".into(), |(median, p90)| format!("{median:.1}% / {p90:.1}% of {count}"))
}
