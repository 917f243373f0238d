//! One simulated request on its way through the gateway.

use jiff::{SignedDuration, Timestamp};
use weir_meter::Stopwatch;
use weir_sched::{Account, Arrival, BackendId, CallId, Ending};
use weir_types::{Moment, Name, PrefixMark, PromptShape, Reason, Record, Source};

use crate::{Job, Request, Scenario, Truth};

/// Differs from the scheduler's prior, and varies by prompt, so that it has to estimate as it does live.
const BYTES_PER_TOKEN: (f64, f64) = (3.4, 4.6);
/// As fine as the marks that are made of a real prompt.
const MARKS_PER_DOUBLING: usize = 128;

pub(super) struct Call {
    pub id: CallId,
    pub backend: Option<BackendId>,
    pub tokens_received: u32,
    pub truth: Option<Truth>,
    stopwatch: Stopwatch,
}

impl Call {
    pub fn new(id: CallId, now: Moment) -> Self {
        let mut stopwatch = Stopwatch::start(now);
        stopwatch.mark_received(now);
        stopwatch.mark_prepared(now);
        Self { id, backend: None, tokens_received: 0, truth: None, stopwatch }
    }

    pub fn handle_dispatch(&mut self, now: Moment, backend: BackendId) {
        self.backend = Some(backend);
        self.stopwatch.mark_dispatched(now);
    }

    pub fn handle_requeue(&mut self) {
        self.backend = None;
        self.stopwatch.mark_requeued();
    }

    pub fn handle_token(&mut self, now: Moment) {
        self.tokens_received += 1;
        self.stopwatch.mark_token(now);
    }

    pub fn reason_for_leaving(&self) -> Reason {
        match (self.backend, self.tokens_received) {
            (None, _) => Reason::LeftQueue,
            (Some(_), 0) => Reason::LeftBeforeFirstToken,
            (Some(_), _) => Reason::LeftMidAnswer,
        }
    }

    /// The start of time is the Unix epoch.
    pub fn into_record(
        self,
        now: Moment,
        scenario: &Scenario,
        index: usize,
        ending: &Ending,
        account: Account,
    ) -> Record {
        let request = &scenario.requests[index];
        let since_start = SignedDuration::from_micros(request.job.arrival.micros() as i64);
        let arrived_at = Timestamp::from_duration(since_start).unwrap_or(Timestamp::MAX);
        let output_tokens = ending.usage.output_tokens.unwrap_or(account.output_tokens);
        let reading = self.stopwatch.read(now, account.split, output_tokens);
        let objective =
            scenario.config.classes.get(&request.class).map(|class| class.objective).unwrap_or_default();
        let in_time = match reading.ttft_ms {
            Some(ttft_ms) => objective.met_by_stream(ttft_ms, reading.tpot_ms),
            None => objective.met_unstreamed(reading.total_ms, output_tokens),
        };
        Record {
            tenant: request.tenant.clone(),
            class: request.class.clone(),
            pool: account.pool,
            streamed: request.streamed,
            backend: account.backend.map(|backend| scenario.config.backends[backend.0].name.clone()),
            failovers: account.failovers,
            outcome: Some(ending.outcome),
            reason: ending.reason,
            within_objective: Some(ending.outcome.is_whole() && in_time),
            first_token_late: reading.ttft_ms.is_some_and(|ttft_ms| objective.is_late(ttft_ms)),
            prompt_tokens: ending.usage.prompt_tokens.or(Some(account.prompt_tokens)),
            output_tokens,
            cached_tokens: ending.usage.cached_tokens,
            tokens_source: if ending.outcome.is_whole() { Source::Reported } else { Source::Estimated },
            phases: reading.phases,
            total_ms: reading.total_ms,
            split_source: account.split.source,
            ttft_ms: reading.ttft_ms,
            tpot_ms: reading.tpot_ms,
            max_gap_ms: reading.max_gap_ms,
            held_by: account.held_by,
            blame: account.blame,
            ..Record::new(Name::new(index.to_string()), arrived_at, request.route())
        }
    }
}

/// What the gateway could read from this request. It has no `max_tokens` to give its length away.
pub(super) fn arrival(request: &Request, backend: Option<BackendId>, random: &mut fastrand::Rng) -> Arrival {
    Arrival {
        arrived: request.job.arrival,
        tenant: request.tenant.clone(),
        class: request.class.clone(),
        model: None,
        route: request.route(),
        streamed: request.streamed,
        prompt: shape(&request.job, random),
        max_tokens: None,
        choices: 1,
        patience: None,
        backend,
        attempt: Default::default(),
    }
}

fn shape(job: &Job, random: &mut fastrand::Rng) -> PromptShape {
    let (fewest, most) = BYTES_PER_TOKEN;
    // A prompt that shares its start with another is made of the same kind of text.
    let kind = job.prefix.blocks.first().map_or(random.f64(), |&id| fastrand::Rng::with_seed(id).f64());
    let blocks = job.whole_blocks();
    let counts = std::iter::successors(Some(1), |count| Some(count + (count / MARKS_PER_DOUBLING).max(1)));
    let mut marks: Vec<_> = counts
        .take_while(|&count| count <= blocks.len())
        .map(|count| PrefixMark { hash: blocks[count - 1], offset: count as u32 * job.prefix.block_tokens })
        .collect();
    if blocks.is_empty() && job.output_tokens > 0 {
        marks.push(PrefixMark { hash: random.u64(..), offset: job.prompt_tokens });
    }
    PromptShape {
        word_bytes: (f64::from(job.prompt_tokens) * (fewest + kind * (most - fewest))) as u32,
        messages: 1,
        marks,
        length: job.prompt_tokens,
        ..PromptShape::default()
    }
}
