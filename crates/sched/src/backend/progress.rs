//! Follows flights through the engine by what can be seen of them: their tokens and their answers.

use std::ops::Add;

use weir_meter::{EngineTime, FirstToken, WorkLog};
use weir_model::{Load, Prices, blend};
use weir_types::{Moment, Usage};

use super::flight::Stream;
use super::steps::Mark;
use super::{Backend, Flight, FlightId};

/// A prompt that we took for read may have needed this many steps more.
const HIDDEN_STEPS: f64 = 2.5;
/// Answers as quick as this can come by the thousand each second, and fitting them all would cost more than relaying them.
const QUICK_ANSWER_SECONDS: f64 = 0.02;
/// No prompt is read in less than this share of the time that we expect.
const LEAST_READING_FACTOR: f64 = 0.5;

impl Backend {
    /// Returns whether this was the flight's first token.
    pub fn handle_output(&mut self, now: Moment, id: FlightId, events: u32) -> bool {
        self.handle_progress(now);
        self.step_log.handle_event(now, self.step_seconds(), self.streams > 0);
        let Some(flight) = self.flights.get_mut(id) else { return false };
        let tokens = f64::from(events) * (1.0 + self.steps.extra_tokens_per_event);
        flight.output_tokens += tokens;
        self.own_kv_tokens += tokens;
        let Some(stream) = &mut flight.stream else {
            self.handle_first_token(now, id, events);
            return true;
        };
        let began = std::mem::replace(&mut stream.last_token, now);
        stream.events = stream.events.saturating_add(events);
        if flight.shows_steps {
            self.count_seen_steps(now, now.seconds_since(began) / tokens);
        }
        false
    }

    fn handle_first_token(&mut self, now: Moment, id: FlightId, events: u32) {
        let (flight, cost) = (&self.flights[id], &self.model.cost);
        let prefill = flight.job.prefill;
        let prefill_start = self.step_log.prefill_start(&FirstToken {
            sent: flight.sent.at,
            idle_delay_seconds: cost.idle_delay_seconds().unwrap_or(0.0),
            previous: self.last_acknowledged.at,
            at: now,
            uncached_tokens: prefill.prompt_tokens,
            seconds_per_token: cost.seconds(prefill) / prefill.prompt_tokens,
            decode_step_seconds: self.step_seconds(),
            engine_was_busy: flight.in_flight_before > 0,
        });
        let earlier =
            self.unacknowledged.range(..flight.serial).filter(|(_, it)| self.is_overtaken(now, **it));
        let overtaken = earlier.map(|(_, it)| self.flights[*it].job.prefill).reduce(Add::add);
        if let Some(overtaken) = overtaken {
            self.flights[id].prefill_to_first = flight.prefill_to_first - overtaken;
        } else if !self.is_hidden(flight) {
            self.steps.proven =
                Mark { at: now, done: self.steps.counted.done.with_prefill(flight.prefill_sent) };
        }
        self.time_first_token(now, id);
        let was_watched = self.is_watched(now);
        self.flights[id].stream = Some(Stream { prefill_start, first_token: now, last_token: now, events });
        self.streams += 1;
        self.health.handle_success(now, self.flights[id].tenant_id);
        self.acknowledge_through(now, id);
        if !was_watched {
            self.restart_steps(now);
        }
        // Its speed is judged from here, whatever was presumed.
        self.flights[id].acknowledged = Some(self.mark(now));
        self.model.memory.handle_running(now, Load { sequences: self.streams.into(), ..self.running() });
    }

    fn time_first_token(&mut self, now: Moment, id: FlightId) {
        let flight = &self.flights[id];
        // The first sample sets the scale, and prompts that only seemed unread would set it wrong.
        let is_doubtful = !self.model.cost.knows_prefill()
            && flight.prefill_to_first.tokens() > flight.job.prefill.tokens();
        // With no steps to watch, only a scrape shows that it waited for room.
        let due = flight.sent.at.plus_seconds(self.first_token_seconds(flight));
        let was_queued = self.streams == 0
            && flight.in_flight_before as usize > self.unacknowledged.len()
            && self.scrape.showed_waiting_after(due) == Some(true);
        // Until a prompt has been timed, an engine far slower than our guess would seem to hide every answer.
        let sets_scale = !self.model.cost.knows_prefill() && flight.in_flight_before == 0;
        if flight.passed_over && self.model.memory.handle_late_start()
            || self.is_hidden(flight) && !sets_scale
            || is_doubtful
            || was_queued
        {
            return;
        }
        let (seconds, step_seconds) = (now.seconds_since(flight.sent.at), flight.step_seconds);
        let is_among_steps = step_seconds > 0.0 && self.steps.sampled_gap > 0.0;
        let expected = flight.prefill_to_first;
        let Some(prefill) = self.judge_cache_by_timing(id, seconds) else {
            // Nor is it known what this stretch of steps had to do.
            self.steps.sampled = Mark { done: self.steps.proven.done, ..self.steps.counted };
            return;
        };
        // The stretch of steps in which it was read had that much more to do.
        self.steps.sampled.done = self.steps.sampled.done + expected - prefill;
        self.model.cost.handle_first_token(prefill, step_seconds, seconds, is_among_steps);
    }

    /// For a stream with no token yet: whether it has been decoding, as through hidden reasoning or a tool call.
    pub(super) fn is_hidden(&self, flight: &Flight) -> bool {
        let is_silent = !flight.job.is_opaque && flight.stream.is_none();
        is_silent && flight.acknowledged.is_some_and(|since| self.steps_since(since) > HIDDEN_STEPS)
    }

    pub(super) fn learn_from_answer(&mut self, now: Moment, id: FlightId, usage: &Usage) {
        let Some(&Flight { job, sent, stream, acknowledged, .. }) = self.flights.get(id) else { return };
        let tokens = usage.output_tokens.map(f64::from);
        if let Some(stream) = stream {
            if let Some(tokens) = tokens.filter(|_| stream.events >= 8) {
                let (events, mean) = (f64::from(stream.events), &mut self.steps.extra_tokens_per_event);
                blend(mean, (tokens / events - 1.0).clamp(0.0, 63.0), (events / 1000.0).min(0.3));
            }
            return;
        }
        let steps =
            tokens.map(|tokens| tokens / f64::from(job.sequences)).filter(|it| job.is_opaque && *it > 1.0);
        if steps.is_none() && acknowledged.is_none() {
            self.time_first_token(now, id);
        }
        if let Some(steps) = steps.filter(|_| self.scrape.current(now).is_none()) {
            self.notice_wait_of_answer(now, id, steps);
        }
        self.acknowledge_through(now, id);
        let is_one_of_many = now.seconds_since(sent.at) < QUICK_ANSWER_SECONDS
            && now.seconds_since(self.last_taught) < QUICK_ANSWER_SECONDS / 20.0;
        if let Some(steps) = steps.filter(|_| !is_one_of_many && !self.is_watched(now)) {
            self.last_taught = now;
            self.model.cost.handle_presumed_steps(
                self.work_since(sent, steps - 1.0),
                true,
                now.seconds_since(sent.at),
            );
        }
    }

    /// Engines prefill in order of arrival, so whatever was sent before this flight has been read too.
    fn acknowledge_through(&mut self, now: Moment, id: FlightId) {
        let earlier = self.unacknowledged.range(..=self.flights[id].serial).map(|(_, other)| *other);
        for other in
            earlier.filter(|other| *other == id || !self.is_overtaken(now, *other)).collect::<Vec<_>>()
        {
            self.acknowledge(now, other);
            self.scrape.handle_acknowledgement();
        }
    }

    /// The exception is a long prompt that was still being tokenised. It shows as one that cannot have been read yet.
    fn is_overtaken(&self, now: Moment, id: FlightId) -> bool {
        let (flight, cost) = (&self.flights[id], &self.model.cost);
        let least_seconds = LEAST_READING_FACTOR * cost.seconds(flight.job.prefill);
        cost.knows_prefill() && !flight.job.is_opaque && now.seconds_since(flight.sent.at) < least_seconds
    }

    pub(super) fn acknowledge(&mut self, now: Moment, id: FlightId) {
        self.leave_window(id);
        self.book_prefill(now, id, f64::INFINITY);
        self.last_acknowledged = self.mark(now);
        self.flights[id].acknowledged = Some(self.last_acknowledged);
    }

    /// Books as much of a prompt as the engine reads in `seconds`, and returns the seconds which that takes.
    pub(super) fn book_prefill(&mut self, now: Moment, id: FlightId, seconds: f64) -> f64 {
        let flight = &mut self.flights[id];
        let prefill = flight.job.prefill;
        let whole_seconds = self.model.cost.seconds(prefill);
        let booked = (flight.booked_share + seconds / whole_seconds).min(1.0);
        let share = booked - std::mem::replace(&mut flight.booked_share, booked);
        let time = EngineTime { added_seconds: share * whole_seconds, shared_seconds: 0.0 };
        flight.booked_prefill.add(time, 1.0);
        flight.book(now, time, &mut self.work);
        self.steps.counted.done += prefill * share;
        self.scrape.handle_prefill(share * whole_seconds);
        share * whole_seconds
    }

    pub(super) fn leave_window(&mut self, id: FlightId) {
        let Some(flight) = self.flights.get(id) else { return };
        if self.unacknowledged.remove(&flight.serial).is_some() {
            self.unacknowledged_prefill = self.unacknowledged_prefill - flight.job.prefill;
            self.unacknowledged_kv_tokens -= flight.job.kv_tokens;
            self.unacknowledged_sequences -= flight.job.sequences;
        }
        if self.unacknowledged.is_empty() {
            (self.unacknowledged_prefill, self.unacknowledged_kv_tokens) = Default::default();
        }
    }
}

impl Flight {
    /// `sequences` are those that shared its steps.
    pub(super) fn book_output(&mut self, now: Moment, prices: &Prices, sequences: u32, log: &mut WorkLog) {
        let tokens = self.output_tokens - self.booked_output_tokens;
        let time = EngineTime {
            added_seconds: prices.seconds(self.decode_work(self.booked_output_tokens, tokens)),
            shared_seconds: prices.step * tokens / f64::from(sequences.max(1)),
        };
        self.booked_output_tokens = self.output_tokens;
        self.booked_decode.add(time, 1.0);
        self.book(now, time, log);
    }

    fn book(&mut self, now: Moment, time: EngineTime, log: &mut WorkLog) {
        if time.added_seconds + time.shared_seconds > 0.0 {
            log.book(now, self.work(time));
            self.last_booked = Some(now);
        }
    }
}
