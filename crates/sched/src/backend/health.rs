//! Whether a backend may be given work: ejection, the way back in, and the ramp after it.

use weir_types::{Moment, Reason};

use super::{Backend, Flight};

const ERRORS_TO_EJECT: u32 = 3;
const FAILED_CHECKS_TO_EJECT: u32 = 2;
/// Doubles with each ejection that no success follows.
const REST_RANGE_SECONDS: (f64, f64) = (2.0, 60.0);
const RAMP_END: u32 = 512;
const RAMP_DOUBLING_SECONDS: f64 = 1.0;
/// Silence is a stall at this many times the expected wait, and never sooner than the times below.
const STALL_FACTOR: f64 = 10.0;
const STALL_WITH_REPLICA_SECONDS: f64 = 10.0;
const STALL_FROZEN_SECONDS: f64 = 30.0;
const STALL_ALONE_SECONDS: f64 = 60.0;
/// An engine that has never answered may be loading its model.
const STALL_UNKNOWN_SECONDS: f64 = 120.0;
/// Until we have seen better, the engine may be a CPU: for a token of a longer prompt than any that it has
/// read for us, and for a token of an answer. The stall factor comes on top.
const UNPROVEN_PREFILL_SECONDS: f64 = 0.004;
const UNPROVEN_GAP_SECONDS: f64 = 0.1;

/// Better comes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    #[default]
    Healthy,
    /// It gets work only if no replica is healthy, since its own error tells a client more than our silence.
    LastResort,
    Down,
    /// Not for its health: it is draining, or not in the config.
    Withdrawn,
}

#[derive(Debug, Default)]
pub(crate) struct Health {
    standing: Standing,
    has_been_up: bool,
    ejected_at: Moment,
    errors: u32,
    failed_checks: u32,
    rest_seconds: f64,
    rests_until: Moment,
    ramp: Option<Ramp>,
}

#[derive(Debug)]
struct Ramp {
    limit: u32,
    doubled: Moment,
}

impl Health {
    pub fn standing(&self) -> Standing {
        self.standing
    }

    pub fn concurrency_limit(&self) -> Option<u32> {
        self.ramp.as_ref().map(|ramp| ramp.limit)
    }

    pub fn handle_success(&mut self) {
        self.has_been_up = true;
        self.errors = 0;
        self.failed_checks = 0;
        self.rest_seconds = 0.0;
        if let Some(ramp) = &mut self.ramp {
            ramp.limit += 1;
        }
    }

    /// Returns whether this ejects it.
    pub fn handle_failure(&mut self, now: Moment, reason: Reason) -> bool {
        let before = self.standing;
        match reason {
            Reason::ConnectFailed if self.has_been_up => self.standing = Standing::Down,
            Reason::ConnectFailed => self.standing = before.max(Standing::LastResort),
            Reason::EngineError
            | Reason::ErrorEvent
            | Reason::EndedEarly
            | Reason::ConnectionLost
            | Reason::IdleTimeout => {
                self.errors += 1;
                if before == Standing::Healthy && self.errors >= ERRORS_TO_EJECT {
                    self.rest(now, Standing::LastResort);
                }
            }
            _ => {}
        }
        let is_ejected = self.standing > before;
        if is_ejected {
            self.ejected_at = now;
        }
        is_ejected
    }

    /// Returns whether this ejects it.
    pub fn handle_stall(&mut self, now: Moment) -> bool {
        let was_up = self.standing != Standing::Down;
        self.rest(now, Standing::Down);
        self.ejected_at = now;
        was_up
    }

    pub fn ejected_at(&self) -> Moment {
        self.ejected_at
    }

    /// Returns whether this ejects it.
    pub fn handle_failed_check(&mut self, now: Moment) -> bool {
        self.failed_checks += 1;
        self.failed_checks >= FAILED_CHECKS_TO_EJECT && self.handle_failure(now, Reason::ConnectFailed)
    }

    /// Returns whether this lets it back in. One that kept its traffic meanwhile needs no ramp.
    pub fn handle_passed_check(&mut self, now: Moment, kept_its_traffic: bool) -> bool {
        self.failed_checks = 0;
        // A long rest protects nothing where the traffic stayed, and an answer since has shown that it is well.
        let has_proved_itself = kept_its_traffic
            && self.rest_seconds == 0.0
            && now.seconds_since(self.ejected_at) >= REST_RANGE_SECONDS.0;
        let recovers = self.standing != Standing::Healthy && (now >= self.rests_until || has_proved_itself);
        if recovers {
            // Its health check lied before, so one request has to prove it first.
            let limit = if self.rest_seconds > 0.0 { 1 } else { 8 };
            self.ramp = (self.has_been_up && !kept_its_traffic).then_some(Ramp { limit, doubled: now });
            self.errors = if self.rest_seconds > 0.0 { ERRORS_TO_EJECT - 1 } else { 0 };
            self.standing = Standing::Healthy;
        }
        self.has_been_up = true;
        recovers
    }

    pub fn handle_time(&mut self, now: Moment) {
        let is_proven = self.rest_seconds == 0.0;
        if let Some(ramp) = self.ramp.as_mut().filter(|_| is_proven)
            && now.seconds_since(ramp.doubled) >= RAMP_DOUBLING_SECONDS
        {
            *ramp = Ramp { limit: 2 * ramp.limit, doubled: now };
        }
        self.ramp.take_if(|ramp| ramp.limit >= RAMP_END);
    }

    fn rest(&mut self, now: Moment, standing: Standing) {
        self.standing = standing;
        self.ramp = None;
        self.rest_seconds = (2.0 * self.rest_seconds).clamp(REST_RANGE_SECONDS.0, REST_RANGE_SECONDS.1);
        self.rests_until = now.plus_seconds(self.rest_seconds);
    }
}

impl Backend {
    /// Since its last token, answer or moving counter, or since we began to listen to `flight` if that is later.
    pub fn silent_seconds(&self, now: Moment, flight: &Flight) -> f64 {
        now.seconds_since(self.last_progress.max(flight.listening_since))
    }

    pub fn is_making_progress(&self, now: Moment) -> bool {
        self.last_progress > Moment::START && now.seconds_since(self.last_progress) < 2.0
    }

    /// Whether it holds work and has shown no progress for far longer than that work should take.
    pub fn is_stalled(&self, now: Moment, has_replica: bool) -> bool {
        let is_frozen = self.scrape.current(now).is_some_and(|view| view.is_frozen);
        let shortest = match () {
            () if has_replica => STALL_WITH_REPLICA_SECONDS,
            () if is_frozen => STALL_FROZEN_SECONDS,
            () if self.last_progress > Moment::START => STALL_ALONE_SECONDS,
            () => STALL_UNKNOWN_SECONDS,
        };
        if now.seconds_since(self.last_progress) < shortest {
            return false;
        }
        // Whole prompts count, since an expected cache hit may have missed.
        let unanswered = || self.flights().filter(|flight| flight.stream.is_none());
        let unread_tokens: f64 = unanswered().map(|flight| f64::from(flight.prompt_tokens)).sum();
        let longest_prompt = unanswered().map(|flight| flight.prompt_tokens).max().unwrap_or(0);
        let unproven_tokens = (f64::from(longest_prompt) - 4.0 * self.window.most_sampled_tokens()).max(0.0);
        let mut expected =
            self.window.seconds_to_first_token(unread_tokens) + unproven_tokens * UNPROVEN_PREFILL_SECONDS;
        if !is_frozen {
            // An unstreamed answer shows nothing until it ends, and others may be waiting for its slot.
            let opaque = unanswered().filter(|flight| flight.job.is_opaque);
            let gap =
                self.pace.decode_step_seconds().map_or(UNPROVEN_GAP_SECONDS, |_| self.pace.presumed_gap());
            expected += opaque.map(|flight| flight.max_output_tokens).fold(0.0, f64::max) * gap;
        }
        // Otherwise a stream's silence is for the idle timeout to judge.
        let mut judged =
            self.flights().filter(|flight| !flight.aborted && (is_frozen || flight.stream.is_none()));
        judged.any(|flight| self.silent_seconds(now, flight) > shortest.max(STALL_FACTOR * expected))
    }
}
