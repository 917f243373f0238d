//! Infers what an engine does not show: how far it has come with unstreamed work, and that it is full.

use weir_model::Load;
use weir_types::{EngineLoad, Moment};

use super::{Backend, Flight, FlightId, PRESENCE_SECONDS, Urgent};

/// A request is passed over when this many steps go by without it, and one more for each `STEP_TOKENS`.
const STEPS_TO_PASS_OVER: f64 = 4.0;
const STEP_TOKENS: f64 = 512.0;
/// Steps within this factor of a pure decode step read no prompt worth speaking of.
const DECODE_ONLY_FACTOR: f64 = 1.3;
/// A slower scrape may show the engine before our latest work reached it.
const LONGEST_TELLING_SCRAPE_SECONDS: f64 = 0.5;
/// Of the time, while a prompt is unread. Otherwise an error in the steps' price could keep it unread for good.
const LEAST_READING_SHARE: f64 = 0.6;
const PRESUMED_STEPS_ERROR: f64 = 0.1;

impl Backend {
    pub fn handle_load(&mut self, now: Moment, began: Moment, load: &EngineLoad) {
        if load.restarted {
            self.model.handle_restart();
        }
        // While it reads a long prompt in parts, only its cache shows that it is at work.
        if load.progressed == Some(true) || self.scrape.has_cache_grown(load) {
            self.handle_progress(now);
        }
        self.learn_from_scrape(now, load, now.seconds_since(began) < LONGEST_TELLING_SCRAPE_SECONDS);
        let in_engine = load.running.unwrap_or(0).saturating_add(load.waiting.unwrap_or(0));
        let in_flight = if self.gateways > 1.0 { self.sequences.max(in_engine) } else { self.sequences };
        self.other_sequences = in_flight - self.sequences;
        self.model.prefixes.offloads = load.offloads;
        load.hit_share.inspect(|share| self.model.prefixes.hits.handle_counted(*share));
        if let Some(usage) = load.kv_usage {
            self.model.memory.handle_kv_gauge(
                now,
                usage,
                self.running().kv_tokens,
                !self.unacknowledged.is_empty(),
            );
        }
        if let Some(running) = self.scrape.handle_load(began, load, self.running().kv_tokens) {
            self.model.memory.handle_slots_full(now, running.min(in_flight).into());
        }
        if let Some((running, waiting)) = load.running.zip(load.waiting) {
            self.model.memory.handle_counts(now, running, waiting, in_flight);
        }
    }

    /// Presumes how far the engine has come with what it does not show.
    pub fn advance(&mut self, now: Moment, urgent: Option<Urgent>) {
        let seconds = now.seconds_since(self.last_advanced.at);
        self.other_sequences *= u32::from(self.scrape.current(now).is_some());
        self.measure_urgent_load(seconds, urgent);
        if self.is_watched(now) {
            // Reading prompts shows as longer steps.
            let extra_seconds = seconds - self.steps_since(self.last_advanced) * self.step_seconds();
            self.presume_prefill(now, extra_seconds.max(LEAST_READING_SHARE * seconds));
            self.learn_from_seen_steps();
        } else if !self.flights.is_empty() {
            let prefill_seconds = self.presume_prefill(now, seconds);
            self.count_presumed_steps(now, prefill_seconds);
        }
        self.notice_passing_over(now);
        if self.flights().any(|flight| self.is_hidden(flight)) {
            self.last_hidden = Some(now);
        }
        let steps = self.steps_since(self.last_advanced);
        self.last_advanced = self.mark(now);
        let (prices, sequences) = (self.model.cost.prices(), self.sequences - self.unacknowledged_sequences);
        for flight in self.flights.values_mut() {
            if flight.stream.is_none() && flight.acknowledged.is_some() {
                let tokens = steps.min(flight.max_output_tokens - flight.output_tokens).max(0.0);
                flight.output_tokens += tokens;
                self.own_kv_tokens += tokens;
            }
            flight.book_output(now, &prices, sequences, &mut self.work);
            // An answer that has outrun its estimate is likely to go on for a while yet.
            let expected = (1.25 * flight.output_tokens).min(flight.max_output_tokens);
            if expected > flight.expected_output_tokens {
                self.expected_output_tokens += expected - flight.expected_output_tokens;
                flight.expected_output_tokens = expected;
            }
        }
    }

    /// Returns how many of these `seconds` went to prompts.
    fn presume_prefill(&mut self, now: Moment, seconds: f64) -> f64 {
        // Those that a scrape shows as waiting are the last ones sent.
        let waiting = self.scrape.current(now).map_or(0, |view| view.waiting) as usize;
        let may_hide = self.last_hidden.is_some_and(|at| now.seconds_since(at) < PRESENCE_SECONDS);
        let mut spent = 0.0;
        while let Some((_, &id)) = self.unacknowledged.first_key_value() {
            let flight = &self.flights[id];
            let is_waiting = self.unacknowledged.len() <= waiting && self.flights.len() > waiting;
            if is_waiting && (flight.passed_over || flight.job.is_opaque || may_hide) {
                break;
            }
            // A parser may hold back a whole tool call, and that must not shut the window for good.
            let (age, expected) = (now.seconds_since(flight.sent.at), self.first_token_seconds(flight));
            let needs_no_token = flight.job.is_opaque
                || age.min(now.seconds_since(self.last_acknowledged.at)) > 2.0 + 4.0 * expected
                || may_hide && age > expected;
            spent += self.book_prefill(now, id, (seconds - spent).clamp(0.0, age));
            if self.flights[id].booked_share < 1.0 || !needs_no_token {
                break;
            }
            self.acknowledge(now, id);
        }
        spent
    }

    /// The steps in an unstreamed answer's life that gave it no token were a wait.
    pub(super) fn notice_wait_of_answer(&mut self, now: Moment, id: FlightId, tokens: f64) {
        let flight = &self.flights[id];
        let waited_steps = self.steps_since(flight.acknowledged.unwrap_or(flight.sent)) - tokens;
        let sent = Load { sequences: f64::from(flight.in_flight_before + 1), kv_tokens: self.kv_tokens() };
        if self.model.cost.step_error().is_some()
            && flight.in_flight_before > 0
            && waited_steps > flight.steps_to_pass_over() + PRESUMED_STEPS_ERROR * tokens
        {
            // By Little's law, this share of what we had sent was running.
            let share = flight.job.output_tokens / (flight.job.output_tokens + waited_steps);
            self.model.memory.handle_slots_full(now, (share * sent.sequences).round());
        } else {
            self.model.memory.handle_running(now, sent);
        }
    }

    /// A wait seen during one long step is no ceiling: only steps that read no prompt count.
    fn notice_passing_over(&mut self, now: Moment) {
        let Some((_, &id)) = self.unacknowledged.first_key_value() else { return };
        let flight = &self.flights[id];
        let since =
            if flight.sent.at > self.last_acknowledged.at { flight.sent } else { self.last_acknowledged };
        let steps = self.steps_since(since);
        let seconds = now.seconds_since(since.at);
        // A busy API server keeps a request out of the steps too, and only the engine's own count tells that from its queue.
        // With no count, an image or a long history is taken to be slow to decode or tokenise.
        let is_in_queue = match self.scrape.current(now) {
            Some(_) => self.scrape.showed_waiting_after(flight.sent.at) == Some(true),
            None => {
                !flight.has_attachments
                    && flight.job.prefill.cached_tokens <= flight.job.prefill.prompt_tokens
            }
        };
        let passed_over = is_in_queue
            && self.is_watched(now)
            && self.model.cost.step_error().is_some()
            && !flight.job.is_opaque
            && !flight.passed_over
            && steps > flight.steps_to_pass_over()
            && seconds > 1.5 * self.model.cost.first_token_seconds(flight.job.prefill, flight.step_seconds)
            && seconds < DECODE_ONLY_FACTOR * self.step_seconds() * (steps + 1.0);
        if passed_over {
            let (scrape, mut running) = (self.scrape.current(now), self.running());
            // Some of the unstreamed flights that we presume to be running may be waiting too.
            if let Some(scraped) = scrape.filter(|view| view.waiting > 1).and_then(|view| view.running) {
                running.sequences = running.sequences.min(scraped.max(self.streams).into());
            }
            self.model.memory.handle_passed_over(
                now,
                running,
                flight.job.kv_tokens,
                scrape.and_then(|view| view.kv_usage),
            );
            for &id in self.unacknowledged.values() {
                self.flights[id].passed_over = true;
            }
        }
    }
}

impl Flight {
    fn steps_to_pass_over(&self) -> f64 {
        STEPS_TO_PASS_OVER + self.job.prefill.prompt_tokens / STEP_TOKENS
    }
}
