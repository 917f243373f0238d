//! Whether a backend may be given work: ejection, the way back in, and the ramp after it.

use weir_types::Moment;

use crate::Check;
use crate::queue::TenantId;

const ERRORS_TO_EJECT: u32 = 3;
const FAILED_CHECKS_TO_EJECT: u32 = 2;
/// Doubles with each ejection that no success follows.
const REST_RANGE_SECONDS: (f64, f64) = (2.0, 60.0);
const RAMP_END: u32 = 512;
const RAMP_DOUBLING_SECONDS: f64 = 1.0;
/// One tenant's errors eject no backend that has served another within this time.
const SERVING_SECONDS: f64 = 120.0;

/// Better comes first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Availability {
    #[default]
    Healthy,
    /// It holds work and shows nothing of it, so its replicas come first.
    Silent,
    /// It gets work only if no replica is healthy, since its own error tells a client more than our silence.
    LastResort,
    Down,
    /// Not for its health: it is draining, or not in the config.
    Withdrawn,
}

impl Availability {
    pub fn is_up(self) -> bool {
        self <= Self::Silent
    }
}

#[derive(Debug, Default)]
pub(crate) struct Health {
    availability: Availability,
    has_been_up: bool,
    ejected_at: Moment,
    /// Since its last success, and whose the last one was.
    errors: u32,
    last_erring: Option<TenantId>,
    errs_for_several: bool,
    /// The last two tenants that it has served, the latest first.
    served: [Option<(TenantId, Moment)>; 2],
    /// Since its last whole answer, which says more than a first token or a health check.
    failed_answers: u32,
    /// It takes requests again, but is not said to have recovered until it has answered one.
    is_on_trial: bool,
    failed_checks: u32,
    failing_since: Option<Moment>,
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
    pub fn availability(&self) -> Availability {
        self.availability
    }

    pub fn concurrency_limit(&self) -> Option<u32> {
        self.ramp.as_ref().map(|ramp| ramp.limit)
    }

    /// Since when its health checks have failed or gone unanswered.
    pub fn failing_since(&self) -> Option<Moment> {
        self.failing_since
    }

    pub fn handle_success(&mut self, now: Moment, tenant: TenantId) {
        if self.served[0].is_some_and(|(latest, _)| latest != tenant) {
            self.served.swap(0, 1);
        }
        self.served[0] = Some((tenant, now));
        self.has_been_up = true;
        (self.errors, self.last_erring, self.errs_for_several) = (0, None, false);
        self.rest_seconds = 0.0;
        if let Some(ramp) = &mut self.ramp {
            ramp.limit += 1;
        }
    }

    pub fn is_failing(&self) -> bool {
        self.failed_answers >= ERRORS_TO_EJECT
    }

    /// Returns whether this ends its trial.
    pub fn handle_whole_answer(&mut self) -> bool {
        self.failed_answers = 0;
        std::mem::take(&mut self.is_on_trial) && self.availability == Availability::Healthy
    }

    /// Returns whether this ejects it.
    pub fn handle_error(&mut self, now: Moment, tenant: TenantId) -> bool {
        self.failed_answers = self.failed_answers.saturating_add(1);
        self.errors = self.errors.saturating_add(1);
        self.errs_for_several |= self.last_erring.replace(tenant).is_some_and(|last| last != tenant);
        let is_other =
            |(served, at): &(TenantId, Moment)| *served != tenant && now.seconds_since(*at) < SERVING_SECONDS;
        let is_at_fault = self.errs_for_several || !self.served.iter().flatten().any(is_other);
        let is_ejected =
            is_at_fault && self.errors >= ERRORS_TO_EJECT && self.availability == Availability::Healthy;
        if is_ejected {
            self.rest(now, Availability::LastResort);
        }
        is_ejected
    }

    /// Returns whether this ejects it.
    pub fn handle_unreachable(&mut self, now: Moment) -> bool {
        // What comes back will be a new process.
        self.failed_answers = 0;
        self.lower(now, if self.has_been_up { Availability::Down } else { Availability::LastResort })
    }

    fn lower(&mut self, now: Moment, availability: Availability) -> bool {
        let is_lower = availability > self.availability;
        if is_lower {
            (self.availability, self.ejected_at) = (availability, now);
        }
        is_lower
    }

    /// Returns whether this ejects it.
    pub fn handle_stall(&mut self, now: Moment) -> bool {
        let was_up = self.availability != Availability::Down;
        self.rest(now, Availability::Down);
        was_up
    }

    pub fn ejected_at(&self) -> Moment {
        self.ejected_at
    }

    /// Returns whether this ejects it.
    pub fn handle_failed_check(&mut self, now: Moment, check: Check, is_busy: bool) -> bool {
        if check == Check::Declined {
            self.failing_since = None;
            return self.lower(now, Availability::Down);
        }
        self.failing_since = (check != Check::Blocked).then(|| self.failing_since.unwrap_or(now));
        self.failed_checks = self.failed_checks.saturating_add((check == Check::Failed || !is_busy).into());
        self.failed_checks >= FAILED_CHECKS_TO_EJECT && self.handle_unreachable(now)
    }

    /// Returns whether this lets it back in. One that kept its traffic meanwhile needs no ramp.
    pub fn handle_passed_check(&mut self, now: Moment, kept_its_traffic: bool) -> bool {
        (self.failed_checks, self.failing_since) = (0, None);
        // A long rest protects nothing where the traffic stayed, and an answer since has shown that it is well.
        let has_proved_itself = kept_its_traffic
            && self.rest_seconds == 0.0
            && now.seconds_since(self.ejected_at) >= REST_RANGE_SECONDS.0;
        let recovers =
            self.availability != Availability::Healthy && (now >= self.rests_until || has_proved_itself);
        if recovers {
            // Its health check lied before, so one request has to prove it first.
            let limit = if self.rest_seconds > 0.0 { 1 } else { 8 };
            self.ramp = (self.has_been_up && !kept_its_traffic).then_some(Ramp { limit, doubled: now });
            self.errors = if self.rest_seconds > 0.0 { ERRORS_TO_EJECT - 1 } else { 0 };
            (self.availability, self.is_on_trial) = (Availability::Healthy, self.is_failing());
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

    fn rest(&mut self, now: Moment, availability: Availability) {
        (self.availability, self.ejected_at, self.ramp) = (availability, now, None);
        self.rest_seconds = (2.0 * self.rest_seconds).clamp(REST_RANGE_SECONDS.0, REST_RANGE_SECONDS.1);
        self.rests_until = now.plus_seconds(self.rest_seconds);
    }
}
