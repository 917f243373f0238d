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
const STALL_ALONE_SECONDS: f64 = 30.0;
/// An engine that has never answered may be loading its model.
const STALL_UNKNOWN_SECONDS: f64 = 120.0;

/// Better comes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    #[default]
    Healthy,
    /// It gets work only if no replica is healthy, since its own error tells a client more than our silence.
    LastResort,
    Down,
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
        let was_healthy = self.standing == Standing::Healthy;
        match reason {
            Reason::ConnectFailed if self.has_been_up => self.standing = Standing::Down,
            Reason::ConnectFailed => self.standing = Standing::LastResort,
            Reason::EngineError
            | Reason::ErrorEvent
            | Reason::EndedEarly
            | Reason::ConnectionLost
            | Reason::IdleTimeout => {
                self.errors += 1;
                if was_healthy && self.errors >= ERRORS_TO_EJECT {
                    self.rest(now, Standing::LastResort);
                }
            }
            _ => {}
        }
        let is_ejected = was_healthy && self.standing != Standing::Healthy;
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

    /// Returns whether this lets it back in.
    pub fn handle_passed_check(&mut self, now: Moment) -> bool {
        self.failed_checks = 0;
        let recovers = self.standing != Standing::Healthy && now >= self.rests_until;
        if recovers {
            // Its health check lied before, so one request has to prove it first.
            let limit = if self.rest_seconds > 0.0 { 1 } else { 8 };
            self.ramp = self.has_been_up.then_some(Ramp { limit, doubled: now });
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
    /// Since its last token, answer or moving counter, or since `flight` was sent if that is later.
    pub fn silent_seconds(&self, now: Moment, flight: &Flight) -> f64 {
        now.seconds_since(self.last_progress.max(flight.sent.at))
    }

    pub fn is_making_progress(&self, now: Moment) -> bool {
        self.last_progress > Moment::START && now.seconds_since(self.last_progress) < 2.0
    }

    /// Whether it holds work and has shown no progress for far longer than that work should take.
    pub fn is_stalled(&self, now: Moment, has_replica: bool) -> bool {
        let shortest = match (has_replica, self.last_progress > Moment::START) {
            (true, _) => STALL_WITH_REPLICA_SECONDS,
            (false, true) => STALL_ALONE_SECONDS,
            (false, false) => STALL_UNKNOWN_SECONDS,
        };
        if now.seconds_since(self.last_progress) < shortest {
            return false;
        }
        let is_frozen = self.scrape.current(now).is_some_and(|view| view.is_frozen);
        let unread_tokens: f64 = self
            .flights()
            .filter(|flight| flight.stream.is_none())
            .map(|flight| flight.job.prefill_tokens)
            .sum();
        self.flights().filter(|flight| !flight.aborted).any(|flight| {
            let first_token = self.window.seconds_to_first_token(flight.tokens_to_first);
            let expected = match flight.stream {
                _ if is_frozen => self.window.seconds_to_first_token(unread_tokens),
                // A stream's silence is for the idle timeout to judge.
                Some(_) => return false,
                None => {
                    // It may be waiting for the slot of an unstreamed answer, which shows nothing until it ends.
                    let opaque =
                        self.flights().filter(|other| other.job.is_opaque && other.serial <= flight.serial);
                    let longest = opaque.map(|other| other.max_output_tokens).fold(0.0, f64::max);
                    first_token + longest * self.pace.presumed_gap()
                }
            };
            self.silent_seconds(now, flight) > shortest.max(STALL_FACTOR * expected)
        })
    }
}
