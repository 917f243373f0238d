//! Follows flights through the engine: from their tokens where they stream, by presumption where not.

use weir_meter::{FirstToken, WorkLog};
use weir_types::{EngineLoad, Moment, Usage};

use super::flight::Stream;
use super::room::Load;
use super::{Backend, Flight, FlightId};

/// A request is passed over when this many steps go by without it, and one more for each `STEP_TOKENS`.
const STEPS_TO_PASS_OVER: f64 = 4.0;
const STEP_TOKENS: f64 = 512.0;
/// Steps within this factor of a pure decode step read no prompt worth speaking of.
const DECODE_ONLY_FACTOR: f64 = 1.3;

/// A point in time, and in the engine's steps.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Mark {
    pub at: Moment,
    steps: f64,
    /// Seconds in which steps could be counted.
    watched_seconds: f64,
}

impl Backend {
    /// Returns whether this was the flight's first token.
    pub fn handle_output(&mut self, now: Moment, id: FlightId, events: u32) -> bool {
        let Some(flight) = self.flights.get_mut(id) else { return false };
        self.last_progress = now;
        self.steps.handle_event(now, self.pace.decode_step_seconds().unwrap_or(0.0), self.streams > 0);
        let tokens = f64::from(events) * self.pace.tokens_per_event();
        flight.output_tokens += tokens;
        self.own_kv_tokens += tokens;
        let Some(stream) = &mut flight.stream else {
            self.handle_first_token(now, id, events);
            return true;
        };
        let gap = now.seconds_since(stream.last_token) / tokens;
        stream.last_token = now;
        stream.events = stream.events.saturating_add(events);
        self.pace.handle_gap(
            now,
            gap,
            self.flights.len(),
            self.streams == 1 && self.last_acknowledged.at < now,
        );
        false
    }

    fn handle_first_token(&mut self, now: Moment, id: FlightId, events: u32) {
        let flight = &self.flights[id];
        let prefill_start = self.steps.prefill_start(&FirstToken {
            sent: flight.sent.at,
            idle_delay_seconds: self.window.idle_delay_seconds(),
            previous: self.last_acknowledged.at,
            at: now,
            uncached_tokens: flight.job.prefill_tokens,
            seconds_per_token: self.window.seconds_per_token(),
            decode_step_seconds: self.pace.decode_step_seconds().unwrap_or(0.0),
            engine_was_busy: flight.in_flight_before > 0,
        });
        self.flights[id].stream = Some(Stream { prefill_start, first_token: now, last_token: now, events });
        if self.streams == 0 {
            self.pace.handle_first_stream(now);
        }
        self.streams += 1;
        self.health.handle_success();
        self.time_first_token(now, id);
        self.acknowledge_through(now, id);
        self.room.handle_running(now, Load { sequences: self.streams.into(), ..self.running() });
    }

    fn time_first_token(&mut self, now: Moment, id: FlightId) {
        let Flight { job, tokens_to_first, passed_over, in_flight_before, sent, .. } = self.flights[id];
        let seconds = now.seconds_since(sent.at);
        if passed_over && self.room.handle_late_start() {
            return;
        }
        let extra_seconds = seconds - self.window.seconds_to_first_token(tokens_to_first);
        let extra_tokens =
            if self.window.is_learned() { self.judge_cache_by_timing(job, extra_seconds) } else { 0.0 };
        self.window.handle_sample(now, tokens_to_first + extra_tokens, seconds);
        if in_flight_before == 0 && self.flights.len() == 1 {
            self.window.handle_idle_sample(
                job.prefill_tokens + extra_tokens,
                seconds,
                self.pace.decode_step_seconds(),
            );
        }
    }

    pub(super) fn learn_from_answer(&mut self, now: Moment, id: FlightId, usage: &Usage) {
        let Some(flight) = self.flights.get(id) else { return };
        if let Some(stream) = flight.stream {
            if let Some(tokens) = usage.output_tokens {
                self.pace.handle_stream_end(stream.events, tokens);
            }
            return;
        }
        let Flight { job, sent, acknowledged, in_flight_before, tokens_to_first, .. } = *flight;
        let seconds = now.seconds_since(sent.at);
        match usage.prefill.zip(usage.decode) {
            _ if acknowledged.is_none() => self.time_first_token(now, id),
            Some((prefill, _)) => self.window.handle_sample(now, job.prefill_tokens, prefill.as_secs_f64()),
            None => {}
        }
        self.acknowledge_through(now, id);
        let Some(tokens) = usage.output_tokens.filter(|_| job.is_opaque).map(f64::from) else { return };
        let decode_seconds = seconds - self.window.seconds_to_first_token(tokens_to_first);
        let step_seconds = self.mean_gap_since(now, sent);
        if self.scrape.current(now).is_none() {
            self.unstreamed.handle_answer(super::unstreamed::Answer {
                now,
                sent: sent.at,
                in_flight_then: in_flight_before + 1,
                tokens,
                decode_seconds,
                step_seconds,
                gap_allowance: self.pace.allowance(),
            });
        }
    }

    /// Engines prefill in order of arrival, so whatever was sent before this flight has been read too.
    fn acknowledge_through(&mut self, now: Moment, id: FlightId) {
        let serial = self.flights[id].serial;
        while let Some((_, &earliest)) =
            self.unacknowledged.first_key_value().filter(|(at, _)| **at <= serial)
        {
            self.acknowledge(now, earliest);
            self.scrape.handle_acknowledgement();
        }
    }

    fn acknowledge(&mut self, now: Moment, id: FlightId) {
        self.leave_window(id);
        self.last_acknowledged = self.mark(now);
        let flight = &mut self.flights[id];
        flight.acknowledged = Some(self.last_acknowledged);
        flight.book_prefill(now, f64::INFINITY, &mut self.work);
        self.scrape.handle_prefill(flight.job.prefill_tokens / self.window.presumed_tokens_per_second());
    }

    pub(super) fn leave_window(&mut self, id: FlightId) {
        let Some(flight) = self.flights.get(id) else { return };
        if self.unacknowledged.remove(&flight.serial).is_some() {
            self.unacknowledged_prefill_tokens -= flight.job.prefill_tokens;
            self.unacknowledged_kv_tokens -= flight.job.kv_tokens;
        }
        if self.unacknowledged.is_empty() {
            (self.unacknowledged_prefill_tokens, self.unacknowledged_kv_tokens) = (0.0, 0.0);
        }
    }

    pub fn handle_load(&mut self, now: Moment, began: Moment, load: &EngineLoad) {
        if load.restarted {
            self.handle_restart();
        }
        if load.progressed == Some(true) {
            self.last_progress = now;
        }
        if let Some(gap) = load.mean_gap.filter(|gap| gap.is_normal() && !self.flights.is_empty()) {
            self.pace.handle_scraped_gap(now, gap, self.flights.len());
        }
        if let Some(usage) = load.kv_usage {
            self.room.handle_kv_gauge(usage, self.running().kv_tokens);
        }
        if let Some(running) = self.scrape.handle_load(began, load, self.running().kv_tokens) {
            self.room.handle_slots_full(now, running.min(self.in_flight()).into());
        }
        match load.waiting {
            Some(0) if load.progressed != Some(false) => self.window.handle_keeping_up(now),
            Some(0) | None => {}
            Some(_) => self.window.handle_falling_behind(),
        }
    }

    /// Presumes how far the engine has come with what it does not show.
    pub fn advance(&mut self, now: Moment) {
        let seconds = now.seconds_since(std::mem::replace(&mut self.last_advanced, now));
        self.presume_prefill(now, seconds);
        self.notice_passing_over(now);
        self.pace.handle_time(now, self.unacknowledged.is_empty());
        if self.scrape.current(now).is_none() && self.streams == 0 {
            self.window.handle_blind_time(now);
        }
        let tokens = seconds / self.pace.presumed_gap();
        for flight in self.flights.values_mut() {
            if flight.job.is_opaque && flight.acknowledged.is_some() {
                let tokens = tokens.min(flight.max_output_tokens - flight.output_tokens).max(0.0);
                flight.output_tokens += tokens;
                self.own_kv_tokens += tokens;
            }
            flight.book_output(now, &mut self.work);
            // An answer that has outrun its estimate is likely to go on for a while yet.
            let expected = (1.25 * flight.output_tokens).min(flight.max_output_tokens);
            if expected > flight.expected_output_tokens {
                self.expected_output_tokens += expected - flight.expected_output_tokens;
                flight.expected_output_tokens = expected;
            }
        }
    }

    fn presume_prefill(&mut self, now: Moment, mut seconds: f64) {
        // Those that a scrape shows as waiting are the last ones sent.
        let waiting = self.scrape.current(now).map_or(0, |view| view.waiting) as usize;
        while let Some((_, &id)) = self.unacknowledged.first_key_value() {
            let is_waiting = self.unacknowledged.len() <= waiting && self.flights.len() > waiting;
            let flight = &mut self.flights[id];
            if is_waiting && (flight.passed_over || flight.job.is_opaque) {
                return;
            }
            let rate = self.window.presumed_tokens_per_second();
            seconds = seconds.min(now.seconds_since(flight.sent.at));
            seconds -= flight.book_prefill(now, seconds * rate, &mut self.work) / rate;
            let is_read = flight.booked_prefill_tokens >= flight.job.prefill_tokens;
            // A parser may hold back a whole tool call, and that must not shut the window for good.
            let waited = now.seconds_since(flight.sent.at.max(self.last_acknowledged.at));
            let is_overdue = waited > 2.0 + 4.0 * self.window.seconds_to_first_token(flight.tokens_to_first);
            if !(is_read && (flight.job.is_opaque || is_overdue)) {
                return;
            }
            self.acknowledge(now, id);
        }
    }

    /// A wait seen during one long step is no ceiling: only steps that read no prompt count.
    fn notice_passing_over(&mut self, now: Moment) {
        let Some((_, &id)) = self.unacknowledged.first_key_value() else { return };
        let Some(decode_step) = self.pace.decode_step_seconds() else { return };
        let flight = &self.flights[id];
        let since =
            if flight.sent.at > self.last_acknowledged.at { flight.sent } else { self.last_acknowledged };
        let steps = self.pace.steps() - since.steps;
        let seconds = now.seconds_since(since.at);
        // Decoding an image, say, also keeps a request out of the steps, but not in the engine's queue.
        let is_in_queue = self.scrape.showed_waiting_after(flight.sent.at).unwrap_or(!flight.has_attachments);
        let passed_over = is_in_queue
            && !flight.job.is_opaque
            && !flight.passed_over
            && steps > STEPS_TO_PASS_OVER + flight.job.prefill_tokens / STEP_TOKENS
            && seconds > 1.5 * self.window.seconds_to_first_token(flight.job.prefill_tokens)
            && seconds < DECODE_ONLY_FACTOR * decode_step * (steps + 1.0);
        if passed_over {
            let kv_usage = self.scrape.current(now).and_then(|view| view.kv_usage);
            self.room.handle_passed_over(now, self.running(), flight.job.kv_tokens, kv_usage);
            for &id in self.unacknowledged.values() {
                self.flights[id].passed_over = true;
            }
        }
    }

    pub(super) fn mark(&self, now: Moment) -> Mark {
        Mark { at: now, steps: self.pace.steps(), watched_seconds: self.pace.watched_seconds() }
    }

    /// `None` unless steps could be counted for most of that time.
    pub(super) fn mean_gap_since(&self, now: Moment, since: Mark) -> Option<f64> {
        let seconds = self.pace.watched_seconds() - since.watched_seconds;
        let steps = self.pace.steps() - since.steps;
        (steps >= 1.0 && seconds > 0.5 * now.seconds_since(since.at)).then(|| seconds / steps)
    }
}

impl Flight {
    /// Books as much of `tokens` as the prompt has left, and returns that.
    fn book_prefill(&mut self, now: Moment, tokens: f64, log: &mut WorkLog) -> f64 {
        let booked = (self.booked_prefill_tokens + tokens).min(self.job.prefill_tokens);
        let tokens = booked - std::mem::replace(&mut self.booked_prefill_tokens, booked);
        self.book(now, tokens, log);
        tokens
    }

    pub(super) fn book_output(&mut self, now: Moment, log: &mut WorkLog) {
        let tokens = self.output_tokens - self.booked_output_tokens;
        self.booked_output_tokens = self.output_tokens;
        self.book(now, tokens, log);
    }

    fn book(&mut self, now: Moment, tokens: f64, log: &mut WorkLog) {
        if tokens > 0.0 {
            log.book(now, self.work(tokens));
            self.last_booked = Some(now);
        }
    }
}
