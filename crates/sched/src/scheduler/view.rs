//! Reads the scheduler's state: one call's account, or the whole.

use std::cmp::Reverse;

use weir_meter::{EngineSplit, Harm, WorkLog};
use weir_types::{Blame, HeldBy, Moment, OwnLoad, Usage, millis};

use super::Scheduler;
use crate::backend::{Backend, Flight};
use crate::call::{CallState, Stage};
use crate::retries::AttemptKind;
use crate::{
    Account, Arrival, BackendId, CallId, DegradeSnapshot, Map, PoolSnapshot, QueueSnapshot, SessionSnapshot,
    SessionState, Snapshot,
};

/// A shorter wait is nobody's fault.
const BLAMELESS_SECONDS: f64 = 0.05;
/// Tokens are not spread evenly over a prompt's text, so where a mark lies is known only this well.
const MARK_ERROR_SHARE: f64 = 0.05;
const BACKENDS_BLAMED: usize = 16;

impl Scheduler {
    /// The account so far of a call that has not ended.
    pub fn peek(&self, now: Moment, id: CallId) -> Option<Account> {
        let call = self.calls.get(id)?;
        let place_in_line = match (&call.stage, call.lane) {
            (Stage::Queued(entry), Some(lane)) => {
                let more_urgent: u32 = self.lanes_before(lane).map(|lane| lane.queued).sum();
                Some(more_urgent + self.lanes[lane].count_ahead(entry))
            }
            _ => None,
        };
        Some(Account { place_in_line, ..self.account(now, call, &Usage::default()) })
    }

    /// An estimate.
    pub fn prompt_tokens(&self, request: &Arrival) -> u32 {
        self.prompts.estimate(&request.model, &request.prompt)
    }

    /// Whether it is within this gateway's part of what its tenant may have in a minute.
    pub fn fits_a_minute(&self, request: &Arrival) -> bool {
        let limit = self.tenants.tokens_per_minute(&request.tenant);
        limit.is_none_or(|limit| f64::from(self.prompt_tokens(request)) <= limit)
    }

    pub fn queued(&self) -> u32 {
        self.queued
    }

    pub fn in_flight(&self, backend: BackendId) -> u32 {
        self.backends.get(backend.0).map_or(0, Backend::in_flight)
    }

    pub fn own_load(&self, now: Moment, backend: BackendId) -> OwnLoad {
        self.backends.get(backend.0).map(|backend| backend.own_load(now)).unwrap_or_default()
    }

    pub fn snapshot(&self, now: Moment) -> Snapshot {
        let backend = |(index, backend): (usize, &Backend)| {
            backend.snapshot(now, BackendId(index), self.demand(now, BackendId(index), None))
        };
        let pools = self.pools.iter();
        let degradable = self.classes.iter().filter(|class| class.settings.degrade.is_some());
        Snapshot {
            queued: self.queued,
            in_flight: self.backends.iter().map(Backend::in_flight).sum(),
            queues: self.queue_snapshots(now),
            pools: pools
                .map(|pool| PoolSnapshot {
                    name: pool.name.clone(),
                    queued: pool.queued,
                    in_flight: pool.in_flight,
                })
                .collect(),
            backends: self.backends.iter().enumerate().filter(|(_, it)| !it.is_gone()).map(backend).collect(),
            demand: self.model_demand(now),
            degrade: degradable
                .map(|class| DegradeSnapshot {
                    class: class.name.clone(),
                    degraded: class.is_degraded(now),
                    fallback_unused: self.is_fallback_unused(class),
                })
                .collect(),
            retries_over_budget: self.retries_over_budget,
            dropped_fingerprints: self.failures.dropped,
        }
    }

    /// Those that hold a place in a cache, and then those that wait for one. In each group the longest there is first.
    pub fn sessions(&self, now: Moment) -> Vec<SessionSnapshot> {
        let holding = self.backends.iter().filter(|it| !it.is_gone()).flat_map(|backend| {
            backend.places.iter().filter_map(|(id, place)| {
                let thread = self.threads.get(id).filter(|_| !place.has_ended(now))?;
                Some(SessionSnapshot {
                    session: thread.session.id,
                    parent_session: thread.session.parent,
                    tenant: place.tenant.clone(),
                    state: if place.idle.is_some() { SessionState::Idle } else { SessionState::Running },
                    backend: Some(backend.settings.name.clone()),
                    turn: thread.turn,
                    tokens: place.tokens as u32,
                    since_ms: millis(now - place.since),
                    lease_left_ms: place.idle.as_ref().map(|lease| millis(lease.end - now)),
                })
            })
        });
        let waiting =
            self.calls.values().filter(|call| call.awaits_place && matches!(call.stage, Stage::Queued(_)));
        let waiting = waiting.filter_map(|call| {
            call.turn.map(|turn| SessionSnapshot {
                session: turn.session.id,
                parent_session: turn.session.parent,
                tenant: call.request.tenant.clone(),
                state: SessionState::Waiting,
                backend: None,
                turn: turn.number,
                tokens: call.length_tokens(),
                since_ms: millis(now - call.waiting_since),
                lease_left_ms: None,
            })
        });
        let mut sessions: Vec<_> = holding.chain(waiting).collect();
        sessions.sort_by_key(|it| (it.backend.is_none(), Reverse(it.since_ms as u64)));
        sessions
    }

    fn queue_snapshots(&self, now: Moment) -> Vec<QueueSnapshot> {
        let mut queues = Map::default();
        for lane in self.lanes.occupied().map(|id| &self.lanes[id]) {
            for (tenant_id, line) in lane.lines() {
                let tenant = &self.tenants[tenant_id];
                let queue = queues.entry((lane.key.class, tenant_id)).or_insert_with(|| QueueSnapshot {
                    class: self.classes[lane.key.class].name.clone(),
                    tenant: tenant.name.clone(),
                    weight: tenant.weight,
                    queued: 0,
                    tokens: 0,
                    waited_ms: 0.0,
                    held_by: if tenant.is_at_limit() { Some(HeldBy::TenantConcurrency) } else { lane.hold() },
                });
                queue.queued += line.len as u32;
                queue.tokens += line.tokens;
                for (next, _) in line.all().filter_map(|line| line.next()) {
                    queue.waited_ms = queue.waited_ms.max(millis(now - self.calls[next].waiting_since));
                }
            }
        }
        let mut queues: Vec<_> = queues.into_values().collect();
        queues.sort_by_key(|queue| Reverse(queue.tokens));
        queues
    }

    pub(super) fn account(&self, now: Moment, call: &CallState, usage: &Usage) -> Account {
        let (backend, split, slowing) = match call.stage {
            Stage::Flying { backend, flight } => {
                let split =
                    self.backends[backend.0].split(now, flight, usage.output_tokens).corrected_by(usage);
                (Some(backend), split, self.backends[backend.0].slowing(now, flight, split))
            }
            _ => (None, EngineSplit::NONE, None),
        };
        let flight = self.flight_of(call).map(|(_, flight)| flight);
        let waited_until = match flight {
            Some(flight) if flight.job.is_opaque => split.decode.and_then(|decode| {
                let started = now.seconds() - (decode + split.prefill).as_secs_f64();
                // The blame taken at dispatch is finer, unless most of the wait came after it.
                let queue_seconds = flight.dispatched().seconds_since(call.waiting_since);
                (started - flight.dispatched().seconds() > queue_seconds)
                    .then(|| Moment::from_seconds(started))
            }),
            Some(flight) => (!flight.has_streamed()).then_some(now),
            None => matches!(call.stage, Stage::Queued(_)).then_some(now),
        };
        Account {
            pool: call.former_pool.clone().or_else(|| call.pool.map(|pool| self.pools[pool].name.clone())),
            backend,
            failovers: call.failovers,
            is_retry: call.attempt_kind != AttemptKind::First,
            prompt_tokens: call.prompt_tokens,
            cached_share: flight.map_or(0.0, |flight| flight.cached_tokens / f64::from(call.prompt_tokens)),
            session: call.turn.map(|turn| (turn.session, turn.number)),
            recomputed_tokens: call.turn.zip(flight).map(|(turn, flight)| {
                let tokens = f64::from(usage.prompt_tokens.unwrap_or(call.prompt_tokens));
                let estimate = || flight.cached_tokens * tokens / f64::from(call.prompt_tokens);
                let missed =
                    turn.repeated_share * tokens - usage.cached_tokens.map_or_else(estimate, f64::from);
                if missed > MARK_ERROR_SHARE * tokens { missed as u32 } else { 0 }
            }),
            unread_share: flight.map_or(0.0, Flight::unread_share),
            output_tokens: flight.map_or(0, |flight| flight.output_tokens.round() as u32),
            split,
            held_by: self.longest_hold(now, call),
            blame: waited_until.map_or_else(|| call.blame.clone(), |until| self.blame(call, until)),
            slowing,
            place_in_line: None,
            expected_wait: call.expected_wait,
        }
    }

    /// Whom the call's backend worked for from its arrival to `until`; before dispatch, all its backends.
    pub(super) fn blame(&self, call: &CallState, until: Moment) -> Vec<Blame> {
        let from = call.waiting_since;
        let flight = self.flight_of(call);
        let started = flight.and_then(|(_, flight)| flight.prefill_start()).unwrap_or(until);
        if started.seconds_since(from) < BLAMELESS_SECONDS {
            return Vec::new();
        }
        match flight {
            Some((backend, flight)) => {
                WorkLog::blame([&backend.work].into_iter(), from, until, flight.own_work(), Harm::Waiting)
            }
            None => {
                let backends = call.lane.iter().flat_map(|&lane| &self.lanes[lane].key.backends);
                let logs = backends.take(BACKENDS_BLAMED).map(|id| &self.backends[id.0].work);
                WorkLog::blame(logs, from, until, None, Harm::Waiting)
            }
        }
    }

    pub(super) fn longest_hold(&self, now: Moment, call: &CallState) -> Option<HeldBy> {
        let (Stage::Queued(entry), Some(lane)) = (&call.stage, call.lane) else { return call.held_by };
        if call.placed_at.is_some_and(|at| at - call.waiting_since > now - at) {
            return Some(HeldBy::CacheRoom);
        }
        self.lanes[lane].longest_hold(now, entry, self.tenants[call.tenant].seconds_at_limit(now))
    }

    pub(super) fn flight_of(&self, call: &CallState) -> Option<(&Backend, &Flight)> {
        let Stage::Flying { backend, flight } = call.stage else { return None };
        let backend = &self.backends[backend.0];
        Some((backend, backend.flight(flight)?))
    }
}
