//! The decision: may this backend take this job now, and how soon would it start?

use weir_model::{Load, Work};
use weir_types::{HeldBy, Moment};

use super::{Backend, Job};

/// Traffic shapes a backend's gates for this long after it was last seen there.
pub(crate) const PRESENCE_SECONDS: f64 = 30.0;
const MOST_WAITING_IN_ENGINE: u32 = 2;
pub(super) const HIGHEST_USAGE: f64 = 0.95;
/// For classes with no minimum speed. With no stream to show the steps, slower answers are most likely waiting.
const LONGEST_GAP_SECONDS: f64 = 0.25;
/// Other gateways fill the same room between two scrapes, so a call that yields leaves this much more.
const FLEET_ROOM_MARGIN: f64 = 0.1;

/// What the traffic of late asks of a backend, and where one call stands in it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Demand {
    /// Of the strictest class about.
    pub ttft_seconds: f64,
    pub gap_seconds: Option<f64>,
    /// Whether a more urgent class is about, for which this call must leave space.
    pub yields: bool,
    /// Whether another gateway holds a more urgent call back from this backend.
    pub gives_way: bool,
}

/// How far a call may push each gate.
#[derive(Clone, Copy)]
struct Limits {
    /// Of the strictest first-token objective.
    window_share: f64,
    answers_made_late: f64,
    room_share: f64,
}

const URGENT: Limits = Limits { window_share: 1.0 / 8.0, answers_made_late: 0.1, room_share: 1.0 };
const YIELDING: Limits = Limits { window_share: 1.0 / 20.0, answers_made_late: 0.005, room_share: 0.85 };

impl Demand {
    fn limits(self) -> Limits {
        if self.yields { YIELDING } else { URGENT }
    }

    /// How long unacknowledged prompts may take to read.
    pub(super) fn window_seconds(self) -> f64 {
        self.limits().window_share * self.ttft_seconds
    }
}

impl Backend {
    /// Nothing holds work back from an engine that has none of ours.
    pub fn check(&self, now: Moment, job: &Job, demand: Demand) -> Result<(), HeldBy> {
        let in_flight = self.in_flight();
        let require = |holds: bool, limit: HeldBy| if holds { Ok(()) } else { Err(limit) };
        if in_flight == 0 {
            return Ok(());
        }
        require(self.settings.max_concurrency.is_none_or(|max| in_flight < max), HeldBy::MaxConcurrency)?;
        if !self.settings.gates.enabled {
            return Ok(());
        }
        require(self.health.concurrency_limit().is_none_or(|max| in_flight < max), HeldBy::NoBackend)?;
        require(!demand.gives_way, HeldBy::Priority)?;

        let (limits, scrape, cost) = (demand.limits(), self.scrape.current(now), &self.model.cost);
        let load = self.peak_load_with(job);
        let margin = if demand.yields && self.gateways > 1.0 { FLEET_ROOM_MARGIN } else { 0.0 };
        self.model.memory.check(load, limits.room_share - margin)?;
        if let Some(view) = scrape {
            let growth = if view.kv_tokens_then > 0.0 { self.kv_tokens() / view.kv_tokens_then } else { 1.0 };
            require(view.kv_usage.unwrap_or(0.0) * growth.min(1.0) <= HIGHEST_USAGE, HeldBy::KvCache)?;
            require(view.waiting <= MOST_WAITING_IN_ENGINE, HeldBy::EngineQueue)?;
        }
        let fits = cost.seconds(self.unacknowledged_prefill + job.prefill) <= demand.window_seconds();
        require(fits || self.unacknowledged.is_empty(), HeldBy::PrefillWindow)?;

        if cost.step_error().is_none()
            || demand.gap_seconds.is_none() && (!job.is_opaque || self.is_watched(now))
        {
            return Ok(());
        }
        let step_seconds = cost.seconds(self.step_with(load));
        let keeps_pace = step_seconds <= self.longest_step(demand)
            && self.is_our_turn(now)
            && self.answers_made_late(job.prefill, step_seconds) <= limits.answers_made_late;
        require(keeps_pace, HeldBy::Pace)
    }

    /// The fixed part of a step is there whatever we send, so only the rest is held to a share.
    pub(super) fn longest_step(&self, demand: Demand) -> f64 {
        let (gap, fixed) = (
            self.allowed_gap(demand.gap_seconds.unwrap_or(LONGEST_GAP_SECONDS)),
            self.model.cost.prices().step,
        );
        fixed + HIGHEST_USAGE * (gap - fixed).max(0.0)
    }

    /// A limit that holds work back is a limit worth probing.
    pub fn handle_held(&mut self, now: Moment, by: HeldBy) {
        self.last_held = Some(now);
        if matches!(by, HeldBy::Slots | HeldBy::KvCache) {
            self.model.memory.handle_shut(now, by);
        }
        if self.scrape.current(now).is_none() {
            self.model.memory.handle_gauge_lost();
        }
    }

    /// From its dispatch to the job's first token, with a margin; `None` until that has been measured.
    pub fn seconds_to_first_token(&self, job: &Job, demand: Demand) -> Option<f64> {
        let cost = &self.model.cost;
        // It is sent only once the window has room, so no more than that is ahead of it.
        let ahead_seconds = cost.seconds(self.unacknowledged_prefill).min(demand.window_seconds());
        let seconds = ahead_seconds + cost.first_token_seconds(job.prefill, self.running_step_seconds());
        cost.knows_prefill().then_some(seconds + cost.margin_seconds)
    }

    /// What it would cost to read again what is cached of the job's prompt.
    pub fn cached_seconds(&self, job: &Job) -> f64 {
        self.model.cost.seconds(Work::prefill(job.cached_tokens(), job.cached_tokens()))
    }

    pub fn engine_seconds(&self, work: Work, demand: Demand) -> f64 {
        self.model.engine_seconds(work, self.longest_step(demand), self.settings.max_concurrency)
    }

    /// For choosing between backends. Its own prefill counts twice, since the others wait for that too.
    pub fn work_until_answered(&self, job: &Job) -> Work {
        let step = self.step_with(self.peak_load_with(job));
        self.unacknowledged_prefill + job.prefill * 2.0 + step * job.output_tokens.max(1.0)
    }

    /// Sequences grow while others end. If each ends at any token with the same chance, their total
    /// rises only while the mean sequence is shorter than the mean answer, and this is where it peaks.
    fn peak_load_with(&self, job: &Job) -> Load {
        let tokens = self.kv_tokens() + if job.is_oversized { 0.0 } else { job.kv_tokens };
        let output = self.expected_output_tokens;
        let kv_tokens = if tokens < output { output * (tokens / output - 1.0).exp() } else { tokens };
        Load { sequences: f64::from(self.sequences + 1) + f64::from(self.other_sequences), kv_tokens }
    }
}
