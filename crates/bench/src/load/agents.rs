//! Closed-loop load: each agent sends its next turn only once the last one has been answered.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use weir_sim::{AgentJob, Job, Sessions};
use weir_types::{Moment, Outcome};

use super::exchange::{ExchangeOptions, exchange};
use super::prompt::Prompts;
use super::{CONTEXT_MARGIN_TOKENS, Load, Percentiles, Sample};

/// So that an agent whose turns fail at once does not spin.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy)]
pub struct Agents {
    pub count: u32,
    /// They start during its first half.
    pub warm_up: Duration,
    pub duration: Duration,
    pub seed: u64,
}

/// Covers the turns that ended after the warm-up, and those that were cut off by the end of the run.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct AgentsReport {
    /// These and the rates are of whole answers.
    pub turns: usize,
    pub turns_per_second: f64,
    pub output_tokens_per_second: f64,
    pub prompt_tokens_per_second: f64,
    pub failed_turns: usize,
    pub first_cause: Option<String>,
    /// Until the first token, or an unstreamed answer. A turn that still waited at the end counts with its wait so far.
    pub wait_ms: Option<Percentiles>,
}

impl Load {
    pub async fn run_agents(&self, sessions: Sessions, agents: Agents) -> AgentsReport {
        let (sessions, start, salt) = (Arc::new(sessions), Instant::now(), fastrand::u64(..));
        let mut tasks = JoinSet::new();
        for number in 0..agents.count {
            let (load, sessions) = (self.clone(), sessions.clone());
            tasks.spawn(async move { load.run_agent(&sessions, agents, number, start, salt).await });
        }
        AgentsReport::new(&tasks.join_all().await.concat(), agents)
    }

    async fn run_agent(
        &self,
        sessions: &Sessions,
        all: Agents,
        number: u32,
        start: Instant,
        salt: u64,
    ) -> Vec<Sample> {
        let mut prompts = Prompts::new(&self.model, &self.options, salt);
        let (end, mut samples) = (start + all.warm_up + all.duration, Vec::<Sample>::new());
        for AgentJob { job, pause, .. } in sessions.agent(all.seed << 32 | u64::from(number)) {
            let planned = match samples.last() {
                None => start + all.warm_up / 2 * number / all.count,
                Some(last) if last.outcome.is_whole() => {
                    Instant::now() + pause.min(all.warm_up + all.duration)
                }
                Some(_) => Instant::now() + PAUSE_AFTER_FAILURE,
            };
            if planned >= end {
                break;
            }
            let mut job = Job { arrival: Moment::START + (planned - start), ..job };
            self.options.context_tokens.inspect(|limit| job.fit(limit.saturating_sub(CONTEXT_MARGIN_TOKENS)));
            let (route, body) = prompts.request(&job);
            let sample =
                Sample::new(format!("load-{:06x}-{number}-{}", salt >> 40, samples.len()), &job, false);
            let terms = ExchangeOptions {
                timeout: self.options.timeout.min(end - planned),
                ..(&self.options).into()
            };
            sleep_until(planned).await;
            samples.push(exchange(self.client.clone(), terms, route, body, planned, sample).await);
        }
        samples
    }
}

impl AgentsReport {
    fn new(samples: &[Sample], Agents { warm_up, duration, .. }: Agents) -> Self {
        let ended_seconds = |sample: &Sample| sample.planned.seconds() + sample.total_ms / 1e3;
        let scored = || samples.iter().filter(|sample| ended_seconds(sample) >= warm_up.as_secs_f64());
        let whole = || scored().filter(|sample| sample.outcome.is_whole());
        let is_cut_off = |sample: &Sample| {
            sample.outcome == Outcome::Timeout
                && ended_seconds(sample) + 0.01 >= (warm_up + duration).as_secs_f64()
        };
        let failed = || scored().filter(|sample| !sample.outcome.is_whole() && !is_cut_off(sample));
        let rate = |of: fn(&Sample) -> u32| {
            whole().map(|sample| u64::from(of(sample))).sum::<u64>() as f64 / duration.as_secs_f64()
        };
        Self {
            turns: whole().count(),
            turns_per_second: rate(|_| 1),
            output_tokens_per_second: rate(|sample| sample.output_tokens),
            prompt_tokens_per_second: rate(|sample| sample.prompt_tokens),
            failed_turns: failed().count(),
            first_cause: failed().find_map(|sample| sample.cause.clone()),
            wait_ms: Percentiles::of(scored().map(|sample| sample.ttft_ms.unwrap_or(sample.total_ms))),
        }
    }
}

impl fmt::Display for AgentsReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:<18}{:.0} output tokens/s, {:.0} prompt tokens/s, {:.2} turns/s",
            "Throughput", self.output_tokens_per_second, self.prompt_tokens_per_second, self.turns_per_second
        )?;
        let cause = self.first_cause.as_ref().map(|cause| format!("  (first: {cause})")).unwrap_or_default();
        writeln!(f, "{:<18}{} answered, {} failed{cause}", "Turns", self.turns, self.failed_turns)?;
        let Some(Percentiles { p50, p95, max, .. }) = self.wait_ms else { return Ok(()) };
        writeln!(f, "{:<18}p50 {p50:.0} ms, p95 {p95:.0} ms, longest {max:.0} ms", "First token")
    }
}
