//! One piece of work in an engine, from its dispatch to its end.

use std::time::Duration;

use weir_meter::{EngineSplit, EngineTime, Harm, Slowing, WorkLog};
use weir_model::{PrefixMatch, Work};
use weir_types::{Moment, Name, Objective, PromptShape, Source, Usage};

use super::Backend;
use super::steps::Mark;
use crate::CallId;
use crate::call::CallState;
use crate::estimate::MOST_CHOICES;
use crate::queue::TenantId;

/// Beyond the error of our estimate.
const OVERSIZED_FACTOR: f64 = 1.3;
/// A miss must cost this long before timing can tell it from a hit.
const TELLING_MISS_SECONDS: f64 = 0.2;
/// About what a step takes that is full of prompt tokens.
const LONGEST_STEP_SECONDS: f64 = 0.5;
/// The width of the work log's finest bucket.
const PROMPT_BOOKED_SECONDS: f64 = 0.1;
const LONGEST_UNLIMITED_ANSWER_TOKENS: u32 = 16_384;

slotmap::new_key_type! {
    pub(crate) struct FlightId;
}

/// What a call would cost one backend.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Job {
    pub prefill: Work,
    /// As expected.
    pub output_tokens: f64,
    /// One for each choice of each prompt.
    pub sequences: u32,
    pub priority: i32,
    pub objective: Objective,
    /// Of one of its prompts.
    context_tokens: f64,
    /// With a prefix that is in use already left out.
    pub kv_tokens: f64,
    pub found: PrefixMatch,
    /// The share of the cached prefix that `prefill` leaves out.
    pub hit_rate: f64,
    /// Whether we will see no sign of it until it has decoded its whole answer.
    pub is_opaque: bool,
    /// It can never fit, so the engine will refuse it at once, and need not be emptied for it.
    pub is_oversized: bool,
}

impl Job {
    pub fn work(&self) -> Work {
        let sequences = f64::from(self.sequences);
        self.prefill + Work::decode(self.output_tokens / sequences, self.context_tokens) * sequences
    }

    /// Our estimate, for an engine that does not report them.
    pub fn cached_tokens(&self) -> f64 {
        self.found.cached_tokens * self.hit_rate
    }
}

#[derive(Debug)]
pub(crate) struct Flight {
    pub call: CallId,
    pub job: Job,
    /// Seen in its stream, or presumed from the time that it has run.
    pub output_tokens: f64,
    /// Set once it has been told to end, so that it is told once.
    pub aborted: bool,
    /// As expected, or as the time to its first token has shown.
    pub cached_tokens: f64,
    pub(super) tenant: Name,
    pub(super) tenant_id: TenantId,
    pub(super) prompt_tokens: u32,
    pub(super) has_attachments: bool,
    /// Several choices give several events a step.
    pub(super) shows_steps: bool,
    pub(super) expected_output_tokens: f64,
    pub(super) max_output_tokens: f64,
    pub(super) serial: u64,
    pub(super) arrived: Moment,
    pub(super) sent: Mark,
    /// Its silence counts from here. `NEVER` while its client holds it back.
    pub(super) listening_since: Moment,
    pub(super) in_flight_before: u32,
    /// Its own prefill and the unacknowledged work ahead of it, and the step that was running, when it was sent.
    pub(super) prefill_to_first: Work,
    pub(super) step_seconds: f64,
    /// All that had ever been sent, with its own.
    pub(super) prefill_sent: Work,
    pub(super) acknowledged: Option<Mark>,
    pub(super) stream: Option<Stream>,
    /// It was seen to wait for room, so its timing says nothing of the engine's speed.
    pub(super) passed_over: bool,
    /// Of its prefill.
    pub(super) booked_share: f64,
    pub(super) booked_output_tokens: f64,
    pub(super) booked_prefill: EngineTime,
    pub(super) booked_decode: EngineTime,
    pub(super) last_booked: Option<Moment>,
    own_kv_tokens: f64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Stream {
    pub prefill_start: Moment,
    pub first_token: Moment,
    pub last_token: Moment,
    pub events: u32,
}

impl Flight {
    pub fn dispatched(&self) -> Moment {
        self.sent.at
    }

    pub fn has_streamed(&self) -> bool {
        self.stream.is_some()
    }

    pub fn prefill_start(&self) -> Option<Moment> {
        self.stream.map(|stream| stream.prefill_start)
    }

    /// Of its prompt. Even the cached part is not taken up until its turn in the engine has come.
    pub fn unread_share(&self) -> f64 {
        match self.booked_share {
            0.0 => 1.0,
            read => (1.0 - read) * self.job.prefill.prompt_tokens / f64::from(self.prompt_tokens),
        }
    }

    /// What has been booked for its prompt, to leave out of its own blame.
    pub fn own_work(&self) -> Option<weir_meter::Booking<'_>> {
        self.last_booked.map(|_| self.work(self.booked_prefill))
    }

    /// Of `tokens` that follow the first `earlier` of its answer.
    pub(super) fn decode_work(&self, earlier: f64, tokens: f64) -> Work {
        let sequences = f64::from(self.job.sequences);
        Work::decode(tokens / sequences, self.job.context_tokens + earlier / sequences) * sequences
    }

    pub(super) fn work(&self, time: EngineTime) -> weir_meter::Booking<'_> {
        weir_meter::Booking {
            tenant: &self.tenant,
            time,
            prompt_tokens: self.prompt_tokens,
            last_booked: self.last_booked,
        }
    }
}

impl Backend {
    pub fn job_for(&self, call: &CallState) -> Job {
        let prompt_tokens = f64::from(call.prompt_tokens);
        let found = self.model.prefixes.find(
            &call.request.prompt,
            prompt_tokens,
            self.model.memory.steady_kv_capacity(),
        );
        let hit_rate = self.model.prefixes.hit_rate();
        let context_limit = self
            .models
            .as_ref()
            .zip(call.request.model.as_ref())
            .and_then(|(models, model)| *models.context_limits.get(model)?);
        let limit = context_limit
            .map(f64::from)
            .into_iter()
            .chain(self.model.memory.kv_capacity())
            .fold(f64::INFINITY, f64::min);
        let prefill = Work::prefill((prompt_tokens - found.cached_tokens * hit_rate).max(1.0), prompt_tokens);
        let prompts = f64::from(call.request.prompts());
        Job {
            is_oversized: prompt_tokens / prompts > OVERSIZED_FACTOR * limit,
            prefill: Work { pairs: prefill.pairs / prompts, ..prefill },
            output_tokens: call.expected_output_tokens.into(),
            sequences: call.request.choices.clamp(1, MOST_CHOICES),
            priority: call.priority,
            objective: call.objective,
            context_tokens: prompt_tokens / prompts,
            kv_tokens: prompt_tokens - found.held_tokens,
            found,
            hit_rate,
            is_opaque: !call.request.streamed && call.request.route.generates(),
        }
    }

    pub fn start_flight(&mut self, now: Moment, id: CallId, call: &CallState, job: Job) -> FlightId {
        if self.flights.is_empty() {
            self.restart_steps(now);
            self.last_advanced = self.mark(now);
            self.step_log.handle_wake(now);
        }
        let prompt_tokens = f64::from(call.prompt_tokens);
        let own_kv_tokens = prompt_tokens - self.model.prefixes.hold(&call.request.prompt, prompt_tokens);
        self.model.prefixes.hits.handle_sent(prompt_tokens, &job.found);
        let limit = call.request.max_tokens.unwrap_or(LONGEST_UNLIMITED_ANSWER_TOKENS);
        self.last_serial += 1;
        self.sequences += job.sequences;
        self.own_kv_tokens += own_kv_tokens;
        self.expected_output_tokens += f64::from(call.expected_output_tokens);
        self.unacknowledged_prefill += job.prefill;
        self.steps.sent += job.prefill;
        self.unacknowledged_kv_tokens += job.kv_tokens;
        self.unacknowledged_sequences += job.sequences;
        let flight = Flight {
            call: id,
            job,
            output_tokens: 0.0,
            aborted: false,
            cached_tokens: job.cached_tokens(),
            tenant: call.request.tenant.clone(),
            tenant_id: call.tenant,
            prompt_tokens: call.prompt_tokens,
            shows_steps: call.request.choices <= 1,
            has_attachments: call.request.prompt.attachments > 0,
            expected_output_tokens: call.expected_output_tokens.into(),
            max_output_tokens: f64::from(limit) * f64::from(call.request.choices.max(1)),
            serial: self.last_serial,
            arrived: call.request.arrived,
            sent: self.mark(now),
            listening_since: now,
            in_flight_before: self.in_flight(),
            prefill_to_first: self.unacknowledged_prefill,
            step_seconds: self.running_step_seconds(),
            prefill_sent: self.steps.sent,
            acknowledged: None,
            stream: None,
            passed_over: false,
            booked_share: 0.0,
            booked_output_tokens: 0.0,
            booked_prefill: EngineTime::default(),
            booked_decode: EngineTime::default(),
            last_booked: None,
            own_kv_tokens,
        };
        let flight = self.flights.insert(flight);
        self.unacknowledged.insert(self.last_serial, flight);
        if self.reserve.is_long(&job, job.output_tokens) {
            self.measure_long_load();
        }
        flight
    }

    pub fn set_listening_since(&mut self, id: FlightId, since: Moment) {
        if let Some(flight) = self.flights.get_mut(id) {
            flight.listening_since = since;
        }
    }

    pub fn mark_aborted(&mut self, id: FlightId) {
        if let Some(flight) = self.flights.get_mut(id) {
            flight.aborted = true;
        }
    }

    /// Learns from a flight that was answered whole. Call it before `end_flight`.
    pub fn handle_answer(&mut self, now: Moment, id: FlightId, usage: &Usage) {
        self.handle_progress(now);
        self.learn_from_answer(now, id, usage);
        let Some(flight) = self.flights.get_mut(id) else { return };
        self.health.handle_success(now, flight.tenant_id);
        if let Some(cached_tokens) = usage.cached_tokens {
            let scale =
                usage.prompt_tokens.map_or(1.0, |tokens| f64::from(tokens) / f64::from(flight.prompt_tokens));
            let kv_tokens = self.model.memory.steady_kv_capacity();
            self.model.prefixes.handle_reported(&flight.job.found, scale, cached_tokens.into(), kv_tokens);
        }
        if let Some(tokens) = usage.output_tokens {
            self.own_kv_tokens += f64::from(tokens) - flight.output_tokens;
            flight.output_tokens = tokens.into();
        }
    }

    /// Frees what the flight held. One that failed before any token is taken to have cost the engine nothing.
    pub fn end_flight(&mut self, now: Moment, id: FlightId, prompt: &PromptShape, has_failed: bool) {
        if let Some(flight) = self.flights.get(id) {
            // Keeps the count of what is read in step with what is sent.
            self.steps.counted.done += flight.job.prefill * (1.0 - flight.booked_share);
        }
        self.leave_window(id);
        let Some(mut flight) = self.flights.remove(id) else { return };
        let sequences = self.sequences - self.unacknowledged_sequences;
        flight.book_output(now, &self.model.cost.prices(), sequences, &mut self.work);
        let was_read = !has_failed || flight.has_streamed();
        let other_tokens = was_read.then_some(flight.own_kv_tokens + flight.output_tokens);
        self.model.prefixes.release(prompt, other_tokens, self.model.memory.steady_kv_capacity());
        self.scrape.handle_flight_end();
        self.model.memory.handle_flight_end();
        self.own_kv_tokens -= flight.own_kv_tokens + flight.output_tokens;
        self.expected_output_tokens -= flight.expected_output_tokens;
        self.sequences -= flight.job.sequences;
        self.streams -= u32::from(flight.stream.is_some());
        if self.flights.is_empty() {
            // Sums of floats drift.
            (self.own_kv_tokens, self.expected_output_tokens) = (0.0, 0.0);
        }
    }

    /// Our estimate of how the engine spent the flight's time so far.
    pub fn split(&self, now: Moment, id: FlightId, output_tokens: Option<u32>) -> EngineSplit {
        let Some(flight) = self.flights.get(id) else { return EngineSplit::NONE };
        let span = |seconds: f64| Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let step_seconds = self.model.cost.step_error().map_or(0.0, |_| self.step_seconds());
        let expected = span(self.model.cost.seconds(flight.job.prefill) + step_seconds);
        let (prefill, decode) = match (flight.stream, flight.job.is_opaque) {
            (Some(stream), _) => (stream.first_token - stream.prefill_start, None),
            (None, false) if flight.in_flight_before == 0 => (now - flight.sent.at, Some(Duration::ZERO)),
            (None, false) => (expected, Some(Duration::ZERO)),
            (None, true) => {
                let gap = flight.acknowledged.and_then(|since| self.mean_gap_since(since));
                let tokens = output_tokens.filter(|_| flight.in_flight_before > 0).zip(gap);
                (expected, tokens.map(|(tokens, gap)| span(f64::from(tokens.saturating_sub(1)) * gap)))
            }
        };
        let is_seen = self.scrape.current(now).is_some() || self.is_watched(now);
        let knows_wait = !flight.job.is_opaque || flight.in_flight_before == 0 || decode.is_some() && is_seen;
        EngineSplit { prefill, decode, source: Source::Estimated, knows_wait }
    }

    /// `None` until the engine's speed is known, and for an answer with no decoding to judge.
    pub fn slowing(&self, now: Moment, id: FlightId, split: EngineSplit) -> Option<Slowing> {
        let flight = self.flights.get(id).filter(|flight| flight.output_tokens > 1.0 && split.knows_wait)?;
        self.model.cost.step_error()?;
        let from = match flight.stream {
            Some(stream) => stream.first_token,
            None => Moment::from_seconds(now.seconds() - split.decode?.as_secs_f64()).max(flight.sent.at),
        };
        let tokens = flight.output_tokens - 1.0;
        let steps = tokens / f64::from(flight.job.sequences);
        let alone_seconds = self.model.cost.seconds(Work { steps, ..flight.decode_work(1.0, tokens) });
        let lost_seconds = now.seconds_since(from) - alone_seconds;
        let (own, harm) = (Some(flight.work(flight.booked_decode)), Harm::SlowDecoding { lost_seconds });
        let blame = match Slowing::is_notable(alone_seconds, lost_seconds) {
            // Its own prompt was booked with its first token.
            true => WorkLog::blame(
                [&self.work].into_iter(),
                from.plus_seconds(PROMPT_BOOKED_SECONDS),
                now,
                own,
                harm,
            ),
            false => Vec::new(),
        };
        Some(Slowing { alone_seconds, blame })
    }

    /// From its dispatch, as the cost is known now.
    pub(super) fn first_token_seconds(&self, flight: &Flight) -> f64 {
        self.model.cost.first_token_seconds(flight.prefill_to_first, flight.step_seconds)
    }

    /// Tells a cache hit from a miss by when the first token came, and gives what was really read before that.
    /// `None` if it could have been either.
    pub(super) fn judge_cache_by_timing(&mut self, id: FlightId, seconds: f64) -> Option<Work> {
        let (flight, cost) = (&self.flights[id], &self.model.cost);
        let (job, prompt_tokens) = (flight.job, f64::from(flight.prompt_tokens));
        let cached_tokens = job.found.miss_and_hit();
        let [miss, hit] =
            cached_tokens.map(|cached| Work::prefill((prompt_tokens - cached).max(1.0), prompt_tokens));
        let [none_seconds, hit_seconds, miss_seconds] = [Work::default(), hit, miss]
            .map(|prefill| cost.first_token_seconds(prefill, flight.step_seconds));
        let is_telling = miss_seconds - hit_seconds >= TELLING_MISS_SECONDS.max(2.0 * none_seconds);
        if !(is_telling && cost.knows_prefill()) {
            return Some(flight.prefill_to_first);
        }
        // Prompts are read in order, so its own time began no sooner than the first token before it. Later ones may have
        // shared its last step.
        let own_seconds = seconds - self.last_acknowledged.at.seconds_since(flight.sent.at);
        let later_seconds = cost.seconds(self.steps.sent - flight.prefill_sent).min(LONGEST_STEP_SECONDS);
        let kv_tokens = self.model.memory.steady_kv_capacity();
        let was_hit = seconds < hit_seconds + (miss_seconds - hit_seconds) / 3.0
            || self.model.prefixes.is_sure_hit(&job.found, kv_tokens);
        if !was_hit && own_seconds - later_seconds < hit_seconds.midpoint(miss_seconds) {
            return None;
        }
        let read = flight.prefill_to_first - job.prefill + if was_hit { hit } else { miss };
        self.model.prefixes.handle_timed(&job.found, was_hit, kv_tokens);
        self.flights[id].cached_tokens = cached_tokens[usize::from(was_hit)];
        Some(read)
    }
}
