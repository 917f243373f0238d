//! One simulated request on its way through the gateway.

use weir_meter::Stopwatch;
use weir_sched::{Account, Arrival, BackendId, CallId, CallResult, Refusal};
use weir_types::{Moment, Name, Outcome, PrefixMark, PromptShape, Reason, Record, Source};

use super::client::Attempt;
use super::timestamp;
use crate::{Job, Request, Scenario, Truth};

/// Differs from the scheduler's prior, and varies by prompt, so that it has to estimate as it does live.
const BYTES_PER_TOKEN: (f64, f64) = (3.4, 4.6);
/// As fine as the marks that are made of a real prompt.
const MARKS_PER_DOUBLING: usize = 128;

pub(super) struct SimulatedCall {
    pub id: CallId,
    pub backend: Option<BackendId>,
    pub tokens_received: u32,
    pub truth: Option<Truth>,
    pub attempt: u32,
    /// When the client last had a byte, or sent the request.
    pub last_byte: Moment,
    pub timed_out: bool,
    pub refusal: Option<Refusal>,
    /// The limit that degraded mode has put in place of its own.
    pub cap_tokens: Option<u32>,
    stopwatch: Stopwatch,
}

impl SimulatedCall {
    pub fn new(id: CallId, attempt: u32, arrived: Moment, prepared: Moment) -> Self {
        let mut stopwatch = Stopwatch::start(arrived);
        stopwatch.mark_received(arrived);
        stopwatch.mark_prepared(prepared);
        Self {
            id,
            backend: None,
            tokens_received: 0,
            truth: None,
            attempt,
            last_byte: arrived,
            timed_out: false,
            refusal: None,
            cap_tokens: None,
            stopwatch,
        }
    }

    pub fn handle_dispatch(&mut self, now: Moment, backend: BackendId) {
        self.backend = Some(backend);
        self.stopwatch.mark_dispatched(now);
    }

    pub fn handle_requeue(&mut self) {
        self.backend = None;
        self.stopwatch.mark_requeued();
    }

    #[inline]
    pub fn handle_token(&mut self, now: Moment) {
        self.tokens_received += 1;
        self.last_byte = now;
        self.stopwatch.mark_token(now);
    }

    pub fn reason_for_leaving(&self) -> Reason {
        match (self.backend, self.tokens_received) {
            (None, _) => Reason::LeftQueue,
            (Some(_), 0) => Reason::LeftBeforeFirstToken,
            (Some(_), _) => Reason::LeftMidAnswer,
        }
    }

    pub fn as_seen_by_client(&self, ending: &CallResult) -> Attempt {
        Attempt {
            number: self.attempt,
            outcome: ending.outcome,
            reason: ending.reason,
            has_begun: self.tokens_received > 0,
            timed_out: self.timed_out,
            refusal: self.refusal,
        }
    }

    pub fn into_record(
        mut self,
        now: Moment,
        scenario: &Scenario,
        index: usize,
        ending: &CallResult,
        account: Account,
    ) -> Record {
        let request = &scenario.requests[index];
        let arrived = self.stopwatch.arrived();
        let uid = if self.attempt == 0 { index.to_string() } else { format!("{index}-{}", self.attempt) };
        let mut record = Record {
            tenant: request.tenant.clone(),
            class: request.class.clone(),
            pool: account.pool,
            attempt: self.attempt,
            repeated: request.is_repeat || self.attempt > 0,
            retry: account.is_retry,
            degraded: self.cap_tokens.is_some() && (self.tokens_received > 0 || ending.outcome.is_whole()),
            streamed: request.streamed,
            max_tokens: self.cap_tokens.or(request.max_tokens),
            backend: account.backend.map(|backend| scenario.config.backends[backend.0].name.clone()),
            failovers: account.failovers,
            outcome: Some(ending.outcome),
            reason: ending.reason,
            prompt_tokens: ending.usage.prompt_tokens.or(Some(account.prompt_tokens)),
            output_tokens: ending.usage.output_tokens.unwrap_or(account.output_tokens),
            cached_tokens: ending.usage.cached_tokens,
            tokens_source: if ending.outcome.is_whole() { Source::Reported } else { Source::Estimated },
            recomputed_tokens: account.recomputed_tokens,
            held_by: account.held_by,
            blame: account.blame,
            ..Record::new(Name::new(uid), timestamp(arrived), request.route())
        };
        weir_meter::note_session(&mut record, account.session);
        let mut delivered = now;
        // The gateway's buffer takes the answer, so a slow reader holds up no engine.
        if let (Some(speed), Outcome::Complete | Outcome::Truncated) =
            (request.client.reads_tokens_per_second, ending.outcome)
        {
            self.stopwatch.mark_answered(now);
            let first_byte = self.truth.and_then(|truth| truth.first_token).filter(|_| request.streamed);
            delivered =
                now.max(first_byte.unwrap_or(now).plus_seconds(f64::from(record.output_tokens) / speed));
        }
        weir_meter::note_times(&mut record, &self.stopwatch, delivered, account.split);
        weir_meter::note_slowing(&mut record, account.slowing);
        let class = scenario.config.classes.get(&request.class);
        weir_meter::judge(&mut record, class.map(|class| class.objective).unwrap_or_default());
        record
    }
}

/// What the gateway could read from this request.
pub(super) fn arrival(
    request: &Request,
    arrived: Moment,
    attempt: weir_sched::Attempt,
    backend: Option<BackendId>,
    random: &mut fastrand::Rng,
) -> Arrival {
    Arrival {
        arrived,
        tenant: request.tenant.clone(),
        key: None,
        class: request.class.clone(),
        model: None,
        route: request.route(),
        streamed: request.streamed,
        prompt: shape(&request.job, random),
        max_tokens: request.max_tokens,
        choices: 1,
        patience: request.client.timeout.filter(|_| request.client.tells_timeout),
        backend,
        attempt,
        session: None,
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
