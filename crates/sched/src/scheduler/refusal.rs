//! How long a call may wait, how long it is likely to, and what it is told when it cannot.

use std::time::Duration;

use weir_model::Work;
use weir_types::{HeldBy, Moment, Reason};

use super::Scheduler;
use crate::call::{CallState, Stage};
use crate::queue::{Lane, LaneId};
use crate::{Action, CallId, Refusal};

const RETRY_RANGE_SECONDS: (f64, f64) = (0.1, 60.0);
/// Hints are spread over this much beyond the expected wait, so that the refused do not return together.
const JITTER_SHARE: f64 = 0.5;
/// Of a limit on the time to the first token, the least that is kept for the engine.
const MARGIN_SHARE: f64 = 0.05;
/// A large request, over the mean one.
const LARGE_FACTOR: f64 = 2.0;
const LONGEST_ETA_SECONDS: f64 = 86_400.0;
/// While no backend is healthy there is no rate to go by.
const OUTAGE_ETA_SECONDS: f64 = 5.0;
const PAUSE_ETA_SECONDS: f64 = 30.0;
/// A late call keeps its turn if its cached prompt, which a long wait would lose, takes this long to read again.
const COSTLY_CACHE_SECONDS: f64 = 1.0;

/// No call is refused on arrival if its line would clear in time with this share of an engine.
const LEAST_ENGINE_SHARE: f64 = 0.3;
/// A wait is given up as hopeless only beyond the error of its estimate.
const HOPELESS_FACTOR: f64 = 1.5;

/// What stands between a call and its dispatch.
#[derive(Debug, Default)]
pub(super) struct Outlook {
    pub queued: u32,
    pub seconds: f64,
    pub is_measured: bool,
}

impl Outlook {
    pub fn is_hopeless(&self, now: Moment, deadline: Moment) -> bool {
        self.is_measured && self.queued > 0 && now.plus_seconds(self.seconds / HOPELESS_FACTOR) > deadline
    }
}

impl Scheduler {
    /// The last chance to refuse a waiting call with a status. Refuses it if its turn will not come in time, and says
    /// when its wait will be over at the latest.
    pub fn review_wait(&mut self, now: Moment, id: CallId) -> Moment {
        let Some(call) = self.calls.get(id) else { return now };
        let (Stage::Queued(entry), Some(lane), Some((deadline, reason))) =
            (&call.stage, call.lane.filter(|_| !call.awaits_place), call.deadline)
        else {
            return Moment::NEVER;
        };
        // That is for the end of the line, and counting the places ahead takes longer.
        let mut outlook = self.outlook(now, call);
        if outlook.is_hopeless(now, deadline) {
            let behind = self.lanes[lane].queued.saturating_sub(self.lanes[lane].count_ahead(entry));
            let ahead = (outlook.queued + 1).saturating_sub(behind);
            outlook.seconds *= f64::from(ahead) / f64::from(outlook.queued);
            if outlook.is_hopeless(now, deadline) {
                self.refuse(now, id, reason);
                return now;
            }
        }
        deadline
    }

    pub(super) fn refuse(&mut self, now: Moment, id: CallId, reason: Reason) {
        let refusal = self.refusal(now, id, reason);
        self.calls[id].blame = self.blame(&self.calls[id], now);
        self.note_refusal(now, id, &refusal);
        self.dequeue(now, id);
        self.actions.push_back(Action::Refuse { call: id, refusal });
    }

    fn refusal(&mut self, now: Moment, id: CallId, reason: Reason) -> Refusal {
        let call = &self.calls[id];
        let tenant = &self.tenants[call.tenant];
        let outlook = self.outlook(now, call);
        let reason = match (reason, self.longest_hold(now, call)) {
            (Reason::QueueTimeout | Reason::PatienceExpired | Reason::WouldBeLate, Some(limit)) => {
                match limit {
                    HeldBy::TenantConcurrency => Reason::TenantConcurrency,
                    HeldBy::NoBackend if !self.has_usable_backend(call) => Reason::NoBackend,
                    _ => reason,
                }
            }
            _ => reason,
        };
        let seconds = match reason {
            Reason::TenantRate => tenant
                .seconds_until_allowed(now, &call.request.key, call.length_tokens().into())
                .unwrap_or(0.0),
            Reason::NoBackend => OUTAGE_ETA_SECONDS,
            Reason::Paused => PAUSE_ETA_SECONDS,
            _ => outlook.seconds,
        };
        let span = |seconds: f64| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::from_secs(1));
        let (shortest, longest) = RETRY_RANGE_SECONDS;
        let earliest = seconds.clamp(shortest, longest / (1.0 + JITTER_SHARE));
        Refusal {
            reason,
            queued: outlook.queued,
            eta: span(seconds.clamp(0.001, LONGEST_ETA_SECONDS)),
            retry_after: span(earliest * (1.0 + JITTER_SHARE * self.jitter.f64())),
            should_retry: !self.is_over_budget(call),
        }
    }

    /// For a call that joins the queue now; one that is in it already is not counted as ahead of itself.
    pub(super) fn outlook(&self, now: Moment, call: &CallState) -> Outlook {
        let Some(own_id) = call.lane else { return Outlook::default() };
        let own = &self.lanes[own_id];
        if own.key.awaits_place {
            let seconds = self.wait_for_place_seconds(now, own_id);
            return Outlook { queued: own.queued.saturating_sub(1), seconds, is_measured: false };
        }
        let (count, work, is_late) = match &call.stage {
            Stage::Queued(entry) => (1, entry.work, entry.rank.is_late),
            _ => (0, Work::default(), false),
        };
        let share = own.share_ahead((call.tenant, &call.request.key), &self.tenants, work.tokens(), is_late);
        // A request must first make way in the engine, and a large newcomer needs more to do so.
        let ahead = (own.work - work) * share + (work + own.drain.mean_work().unwrap_or(work)) * 0.5;
        let mut outlook = Outlook {
            queued: (share * f64::from(own.queued - count)).round() as u32,
            seconds: self.seconds_to_drain(now, own, ahead),
            is_measured: own.drain.is_measured(),
        };
        if is_late {
            outlook.seconds += own.overload_seconds(now, call.tenant, &call.request.key);
        }
        for lane in self.lanes_before(own_id) {
            outlook.queued += lane.queued;
            outlook.seconds += self.seconds_to_drain(now, lane, lane.work);
        }
        outlook
    }

    /// The model prices the work. What has left the lane shows how much of the engines' time the lane gets.
    fn seconds_to_drain(&self, now: Moment, lane: &Lane, work: Work) -> f64 {
        let Some(&backend) = lane.key.backends.first() else { return OUTAGE_ETA_SECONDS };
        let usual = lane.drain.mean_work().unwrap_or(work);
        let [ahead, usual, drained] =
            [work, usual, lane.drain.work].map(|it| self.engine_seconds(now, backend, it));
        // Until it has moved, it is taken to have them all.
        ahead * (lane.drain.seconds(now) + usual / lane.key.backends.len() as f64)
            / (drained + usual).max(1e-9)
    }

    /// The lanes of more urgent classes that wait for any of the same backends.
    pub(super) fn lanes_before(&self, lane: LaneId) -> impl Iterator<Item = &Lane> {
        let own = &self.lanes[lane].key;
        let more_urgent = self
            .lanes
            .at_gates()
            .map(|id| &self.lanes[id])
            .take_while(|lane| lane.key.urgency() < own.urgency());
        more_urgent.filter(|lane| lane.key.backends.iter().any(|id| own.backends.contains(id)))
    }

    /// When its wait in its present lane ends at the latest.
    pub(super) fn queue_deadline(&self, now: Moment, call: &CallState) -> Option<(Moment, Reason)> {
        match call.awaits_place {
            true => Some((self.last_wait_for_place(now, call), Reason::QueueTimeout)),
            false => self.limit_on_wait(now, call),
        }
    }

    /// The shortest of all the limits on this call's wait, as things stand now.
    pub(super) fn limit_on_wait(&self, now: Moment, call: &CallState) -> Option<(Moment, Reason)> {
        let class = &self.classes[call.class].settings;
        let start_seconds = self.seconds_to_first_token(now, call);
        let before =
            |limit, least_margin| last_start(call.request.arrived, limit, start_seconds, least_margin);
        let pool_timeout = call.pool.and_then(|pool| self.pools[pool].settings.queue_timeout);
        let timeout = [class.queue_timeout, pool_timeout, self.timeouts.queue].into_iter().flatten().min();
        let outage = (!self.has_usable_backend(call)).then_some(self.timeouts.no_backend);
        [
            timeout.map(|timeout| (call.waiting_since + timeout, Reason::QueueTimeout)),
            class
                .objective
                .ttft
                .filter(|_| class.refuse_late)
                .map(|ttft| (before(ttft, MARGIN_SHARE), Reason::QueueTimeout)),
            self.patience(call).map(|patience| (before(patience, MARGIN_SHARE), Reason::PatienceExpired)),
            self.timeouts.total.map(|total| (before(total, 0.0), Reason::QueueTimeout)),
            outage.map(|limit| {
                (self.outage_began(call).max(call.waiting_since).min(now) + limit, Reason::NoBackend)
            }),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Whether to refuse a call on arrival. A small request has longer to wait than a large one, so the small
    /// keep the line just too long for the large. Where places are short, and not time to read prompts, that
    /// wastes the engine, so there a small one is judged as a large one.
    pub(super) fn would_be_late(
        &self,
        now: Moment,
        call: &CallState,
        outlook: &Outlook,
        deadline: Moment,
    ) -> bool {
        let class = &self.classes[call.class].settings;
        let Some(lane) = call.lane.filter(|_| class.refuse_late && outlook.queued > 0 && outlook.is_measured)
        else {
            return false;
        };
        // A line that forms only while a long prompt is read has moved slowly, and yet is gone with the next step.
        let own = &self.lanes[lane];
        let seconds_alone =
            own.key.backends.first().map_or(0.0, |id| self.engine_seconds(now, *id, own.work));
        if now.plus_seconds(seconds_alone / LEAST_ENGINE_SHARE) < deadline {
            return false;
        }
        let lacks_places =
            matches!(self.lanes[lane].hold(), Some(HeldBy::Slots | HeldBy::KvCache | HeldBy::MaxConcurrency));
        let usual = self.lanes[lane].drain.mean_work().filter(|_| lacks_places).unwrap_or_default();
        let missing =
            Work::prefill((LARGE_FACTOR * usual.tokens() - f64::from(call.prompt_tokens)).max(0.0), 0.0);
        let seconds = self.usable_backends(lane).map(|id| self.backends[id.0].model.cost.seconds(missing));
        let beyond_half = class.objective.ttft.map_or(0.0, |ttft| outlook.seconds - ttft.as_secs_f64() / 2.0);
        let levelling_seconds = seconds.fold(beyond_half, f64::min).max(0.0);
        now.plus_seconds(outlook.seconds + levelling_seconds) > deadline
    }

    /// Puts a waiting call behind those that can still be on time, if it cannot be when it starts at `start`.
    pub(super) fn mark_if_late(&mut self, now: Moment, id: CallId, start: Moment) -> bool {
        let call = &self.calls[id];
        let class = &self.classes[call.class].settings;
        let Some(ttft) = class.objective.ttft.filter(|_| !class.refuse_late) else { return false };
        let last_start =
            last_start(call.request.arrived, ttft, self.seconds_to_first_token(now, call), MARGIN_SHARE);
        let is_worth_its_cache = || {
            let mut backends = call
                .lane
                .into_iter()
                .flat_map(|lane| self.usable_backends(lane))
                .map(|id| &self.backends[id.0]);
            backends.any(|backend| backend.cached_seconds(&backend.job_for(call)) > COSTLY_CACHE_SECONDS)
        };
        if start <= last_start || self.place_of(call).is_some() || is_worth_its_cache() {
            return false;
        }
        let call = &mut self.calls[id];
        match (&mut call.stage, call.lane) {
            (Stage::Queued(entry), Some(lane)) if !entry.rank.is_late => {
                self.lanes[lane].mark_late(now, entry);
                true
            }
            _ => false,
        }
    }

    /// For a call that the gates would let through now.
    pub(super) fn too_late_to_start(&self, now: Moment, call: &CallState) -> Option<Reason> {
        let (deadline, reason) = self.queue_deadline(now, call)?;
        (call.waiting_since < now && deadline < now).then_some(reason)
    }

    pub(super) fn has_lost_patience(&self, now: Moment, call: &CallState) -> bool {
        !self.is_observed(call)
            && self.patience(call).is_some_and(|patience| call.request.arrived + patience <= now)
    }

    fn patience(&self, call: &CallState) -> Option<Duration> {
        [call.request.patience, self.timeouts.client].into_iter().flatten().min()
    }

    fn has_usable_backend(&self, call: &CallState) -> bool {
        call.lane.is_some_and(|lane| self.usable_backends(lane).next().is_some())
    }

    fn outage_began(&self, call: &CallState) -> Moment {
        let backends = call.lane.iter().flat_map(|&lane| &self.lanes[lane].key.backends);
        backends.map(|id| self.backends[id.0].health.ejected_at()).max().unwrap_or(Moment::START)
    }

    /// On the backend that would be quickest; 0 until that has been measured.
    fn seconds_to_first_token(&self, now: Moment, call: &CallState) -> f64 {
        let backends = call.lane.into_iter().flat_map(|lane| self.usable_backends(lane));
        let seconds = backends.map(|id| {
            let backend = &self.backends[id.0];
            backend.seconds_to_first_token(&backend.job_for(call), self.demand(now, id, Some(call.class)))
        });
        seconds.map(|seconds| seconds.unwrap_or(0.0)).min_by(f64::total_cmp).unwrap_or(0.0)
    }
}

/// The first token is what must come in time. Half of the time may always be spent waiting, so that no
/// request is refused for its own size.
fn last_start(arrived: Moment, limit: Duration, start_seconds: f64, least_margin: f64) -> Moment {
    let limit = limit.as_secs_f64();
    arrived.plus_seconds(limit - start_seconds.max(least_margin * limit.min(20.0)).min(limit / 2.0))
}
