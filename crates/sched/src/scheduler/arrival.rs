//! A call arrives, and is sent on, queued or refused.

use std::time::Duration;

use weir_config::{Order, OverBudget};
use weir_types::{Moment, Reason};

use super::Scheduler;
use crate::call::{CallState, Stage};
use crate::queue::{LaneId, LaneKey, Rank, Waiter};
use crate::retries::AttemptKind;
use crate::{Arrival, CallId};

/// Under shortest-first, a job of this many more tokens is overtaken for a second longer, up to a limit.
const TOKENS_WORTH_A_SECOND: f64 = 500.0;
const LONGEST_OVERTAKEN_SECONDS: f64 = 60.0;

impl Scheduler {
    pub fn handle_arrival(&mut self, now: Moment, request: Arrival) -> CallId {
        self.handle_arrival_since(now, request, now)
    }

    /// For a request that has waited as a joiner of a call that was then refused. It gets the place and the
    /// deadline that it would have had by itself.
    pub fn handle_arrival_since(&mut self, now: Moment, request: Arrival, waiting_since: Moment) -> CallId {
        let tenant = self.tenants.handle_arrival(now, &request.tenant);
        let attempt_kind =
            self.failures.judge(now, waiting_since, request.attempt, &mut self.tenants[tenant].retry_budget);
        self.retries_over_budget += u64::from(attempt_kind == AttemptKind::OverBudget);
        let class = self.classes.find(&request.class);
        let id = self.calls.insert(CallState {
            class,
            priority: self.classes[class].settings.priority,
            objective: self.classes[class].settings.objective,
            tenant,
            pool: None,
            former_pool: None,
            lane: None,
            prompt_tokens: self.prompts.estimate(&request.model, &request.prompt),
            expected_output_tokens: self.outputs.estimate(&request),
            last_arrived: request.arrived,
            request,
            stage: Stage::Outside,
            turn: None,
            awaits_place: false,
            placed_at: None,
            had_place: false,
            deadline: None,
            failovers: 0,
            failed_on: None,
            attempt_kind,
            invited_at: Moment::NEVER,
            charged_tokens: 0.0,
            spent_tokens: 0.0,
            waiting_since,
            expected_wait: None,
            held_by: None,
            blame: Vec::new(),
        });
        self.begin_turn(now, id);
        if let Err(reason) = self.admit(now, id) {
            self.refuse(now, id, reason);
        }
        self.keep_sweeping(now);
        id
    }

    fn admit(&mut self, now: Moment, id: CallId) -> Result<(), Reason> {
        let lane = self.find_lane(now, id)?;
        let is_observed = self.is_observed(&self.calls[id]);
        let call = &mut self.calls[id];
        let tenant = &self.tenants[call.tenant];
        let is_at_limit = !is_observed && tenant.is_at_limit();
        if tenant.is_paused {
            return Err(Reason::Paused);
        }
        if !is_observed {
            if tenant.seconds_until_allowed(now, &call.request.key, call.length_tokens().into()).is_some() {
                // The other keys now leave some for this one.
                self.tenants.spend(now, call.tenant, &call.request.key, 0.0);
                return Err(Reason::TenantRate);
            }
            call.spent_tokens = call.length_tokens().into();
            self.tenants.spend(now, call.tenant, &call.request.key, call.spent_tokens);
        }
        let lane = if self.seek_place(now, id, lane) { self.find_lane(now, id)? } else { lane };
        let is_next = is_observed || (self.queued == 0 && !is_at_limit && !self.calls[id].awaits_place);
        let has_gone = is_next && self.try_dispatch_alone(now, id, lane);
        if !has_gone {
            self.enqueue(now, id, lane);
        }
        if !is_at_limit {
            self.note_offered(now, id);
        }
        if has_gone {
            return Ok(());
        }
        if self.calls[id].awaits_place {
            self.fill_places(now);
        }
        self.dispatch_waiting(now);
        let lane = self.calls[id].lane.unwrap_or(lane);
        match self.calls[id].stage {
            Stage::Queued(_) if self.lanes[lane].key.goes_last && self.over_budget == OverBudget::Refuse => {
                Err(Reason::RetryBudget)
            }
            Stage::Queued(_) => self.let_wait(now, id, lane),
            _ => Ok(()),
        }
    }

    pub(super) fn find_lane(&mut self, now: Moment, id: CallId) -> Result<LaneId, Reason> {
        let backends = self.eligible_backends(&self.calls[id])?;
        let goes_last = self.is_over_budget(&self.calls[id]);
        let is_observed = self.is_observed(&self.calls[id]);
        let home = self.home_of(&self.calls[id], &backends);
        let call = &mut self.calls[id];
        call.awaits_place &= !is_observed;
        call.pool = match self.pools.choose(call.length_tokens()) {
            Err(_) if is_observed => None,
            pool => pool?,
        };
        for &backend in &backends {
            self.presence.note(now, backend, call.class);
        }
        Ok(*call.lane.insert(self.lanes.find(LaneKey {
            class: call.class,
            goes_last,
            awaits_place: call.awaits_place,
            home: home.filter(|_| !call.awaits_place),
            pool: call.pool,
            backends,
        })))
    }

    pub(super) fn enqueue(&mut self, now: Moment, id: CallId, lane: LaneId) {
        let call = &self.calls[id];
        let (work, head_start) = match call.awaits_place {
            true => (self.work_after_wait(call, lane), self.head_start_seconds(now, call, lane)),
            false => (self.least_work(call, lane), 0.0),
        };
        let call = &mut self.calls[id];
        let class = &mut self.classes[call.class];
        let handicap = match class.settings.order {
            _ if call.awaits_place => -head_start,
            Order::Arrival => 0.0,
            Order::Shortest => (work.tokens() / TOKENS_WORTH_A_SECOND).min(LONGEST_OVERTAKEN_SECONDS),
        };
        self.last_serial += 1;
        let at = Moment::from_seconds(call.placed_at.unwrap_or(call.waiting_since).seconds() + handicap);
        let rank = Rank { is_late: false, at, serial: self.last_serial };
        let waiter = Waiter { call: id, tenant: call.tenant, key: &call.request.key, rank, work };
        call.stage = Stage::Queued(Box::new(self.lanes.push(now, lane, waiter, &self.tenants)));
        class.queued += 1;
        self.queued += 1;
        if let Some(pool) = call.pool {
            self.pools[pool].queued += 1;
        }
    }

    /// Takes a call out of the queue, if it is there, and notes what held it.
    pub(super) fn dequeue(&mut self, now: Moment, id: CallId) {
        let held_by = self.longest_hold(now, &self.calls[id]);
        let call = &mut self.calls[id];
        let (Stage::Queued(entry), Some(lane)) = (&call.stage, call.lane) else { return };
        self.lanes.remove(now, lane, entry, &self.tenants);
        call.stage = Stage::Outside;
        call.held_by = held_by.or(call.held_by);
        self.classes.handle_leave(call.class);
        self.queued -= 1;
        if let Some(pool) = call.pool {
            self.pools[pool].queued -= 1;
        }
        self.set_deadline(id, None);
    }

    /// Decides whether a call that could not go at once may stay in the queue, where it is counted already.
    fn let_wait(&mut self, now: Moment, id: CallId, lane: LaneId) -> Result<(), Reason> {
        let mut outlook = self.outlook(now, &self.calls[id]);
        if outlook.is_measured && self.mark_if_late(now, id, now.plus_seconds(outlook.seconds)) {
            outlook = self.outlook(now, &self.calls[id]);
        }
        let call = &self.calls[id];
        let class = &self.classes[call.class];
        let overflow = match call.pool {
            Some(pool) if self.pools[pool].is_overfull() => Some(Reason::PoolFull),
            _ => (class.queued > class.settings.queue_limit).then_some(Reason::QueueFull),
        };
        let deadline = self.queue_deadline(now, call);
        if deadline.is_some_and(|(at, _)| self.would_be_late(now, call, &outlook, at)) {
            return Err(overflow.unwrap_or(Reason::WouldBeLate));
        }
        if let Some((_, reason)) = deadline.filter(|(at, _)| outlook.is_hopeless(now, *at)) {
            return Err(overflow.unwrap_or(reason));
        }
        if let Some(reason) = overflow {
            // Neither a storm of retries nor one tenant's flood may keep the others out of the queue.
            let displaced = self
                .displaceable_retry(lane)
                .or_else(|| self.lanes[lane].displaceable_by(call.tenant, &call.request.key))
                .ok_or(reason)?;
            self.refuse(now, displaced, reason);
        }
        self.calls[id].expected_wait = Duration::try_from_secs_f64(outlook.seconds).ok();
        self.set_deadline(id, deadline);
        Ok(())
    }
}
