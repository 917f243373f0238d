//! Which backends could serve a call, and which of them is to have it now.

use weir_model::Work;
use weir_types::{HeldBy, Moment, Name, Reason};

use super::Scheduler;
use crate::backend::{Availability, Backend, Demand, Job, Membership, PRESENCE_SECONDS, Urgent};
use crate::call::CallState;
use crate::queue::{ClassId, LaneId, LaneKey};
use crate::{BackendId, is_same_model};

/// Sizes the prefill window while no class about has a first-token objective.
const UNHURRIED_TTFT_SECONDS: f64 = 10.0;

/// When each class last had a call for each backend.
#[derive(Debug)]
pub(super) struct Presence(Vec<Vec<Option<Moment>>>);

impl Presence {
    pub fn new(backends: usize, classes: usize) -> Self {
        Self(vec![vec![None; classes]; backends])
    }

    /// `moved` gives each old class's new id.
    pub fn rearrange(&mut self, backends: usize, classes: usize, moved: &[ClassId]) {
        let old = std::mem::replace(self, Self::new(backends, classes));
        for (old, new) in old.0.iter().zip(&mut self.0) {
            old.iter().zip(moved).for_each(|(seen, class)| new[class.0] = new[class.0].max(*seen));
        }
    }

    pub fn note(&mut self, now: Moment, backend: BackendId, class: ClassId) {
        self.0[backend.0][class.0] = Some(now);
    }

    /// The most urgent first.
    fn about(&self, now: Moment, backend: BackendId) -> impl Iterator<Item = ClassId> {
        let is_recent =
            move |seen: &Option<Moment>| seen.is_some_and(|at| now.seconds_since(at) < PRESENCE_SECONDS);
        self.0[backend.0]
            .iter()
            .enumerate()
            .filter(move |(_, seen)| is_recent(seen))
            .map(|(class, _)| ClassId(class))
    }
}

impl Scheduler {
    pub(super) fn members(&self) -> impl Iterator<Item = BackendId> {
        (0..self.backends.len()).map(BackendId).filter(|id| self.backends[id.0].is_member())
    }

    /// Where a class and a backend each have a setting of their own, observing wins.
    pub(super) fn is_gated(&self, class: ClassId, backend: BackendId) -> bool {
        let class = &self.classes[class];
        match self.backends[backend.0].settings.observe {
            Some(observe) => !observe && class.settings.observe != Some(true),
            None => !class.is_observed,
        }
    }

    /// Whether a model that no member lists is likely to be back: its backend is being replaced, or came from DNS.
    fn is_expected(&self, model: &Name) -> bool {
        let is_joining = |backend: &Backend| backend.membership == Membership::Joining;
        let lists_it = |backend: &&Backend| {
            backend.models.as_ref().is_some_and(|it| it.context_limits.contains_key(model))
        };
        let has_newcomer =
            self.backends.iter().any(|backend| is_joining(backend) && backend.models.is_none());
        let mut listing = self.backends.iter().filter(lists_it);
        listing.any(|backend| has_newcomer || is_joining(backend) || backend.settings.address.is_some())
    }

    /// Empty while the call's model has no backend, so that the call waits for one.
    pub(super) fn eligible_backends(&self, call: &CallState) -> Result<Vec<BackendId>, Reason> {
        let all = || self.members();
        if let Some(pinned) = call.request.backend.filter(|pinned| all().any(|id| id == *pinned)) {
            return Ok(vec![pinned]);
        }
        let models = |id: BackendId| self.backends[id.0].models.as_ref().map(|models| &models.context_limits);
        let exact = |id: BackendId| models(id)?.get(call.request.model.as_ref()?).copied();
        let is_listed = all().any(|id| exact(id).is_some());
        let context_limit = |id: BackendId| {
            let asked = call.request.model.as_ref()?;
            let alike =
                || models(id)?.iter().find(|(name, _)| is_same_model(name, asked)).map(|(_, limit)| *limit);
            if is_listed { exact(id) } else { alike() }
        };

        let mut eligible: Vec<_> = all().filter(|&id| context_limit(id).is_some()).collect();
        if eligible.is_empty() && call.request.model.as_ref().is_some_and(|model| self.is_expected(model)) {
            return Ok(eligible);
        }
        if eligible.is_empty() {
            eligible.extend(all().filter(|&id| models(id).is_none()));
        }
        if eligible.is_empty() {
            // Some engines answer to any name. Where all serve the same, there is no choice to get wrong.
            let names = |id| models(id).into_iter().flat_map(|models| models.keys());
            let are_alike = all().zip(all().skip(1)).all(|(one, next)| names(one).eq(names(next)));
            if !(are_alike || self.is_observed(call) || call.request.model.is_none()) {
                return Err(Reason::UnknownModel);
            }
            eligible.extend(all());
        }
        // Our count is an estimate, so a request too long for all goes to the longest, which is the judge.
        let limit = |id: BackendId| context_limit(id).flatten().unwrap_or(u32::MAX);
        let longest = eligible.iter().copied().map(limit).max().unwrap_or(u32::MAX);
        let with_margin = call.prompt_tokens.saturating_add(call.prompt_tokens / 10);
        let needed =
            with_margin.saturating_add(call.request.max_tokens.unwrap_or(call.expected_output_tokens));
        eligible.retain(|&id| limit(id) >= needed.min(longest));
        Ok(eligible)
    }

    /// The lane's backends that are the most available, if that is good enough.
    pub(super) fn usable_backends(&self, lane: LaneId) -> impl Iterator<Item = BackendId> {
        let LaneKey { backends, class, .. } = &self.lanes[lane].key;
        let availability = |id: &BackendId| self.backends[id.0].availability();
        let worst =
            if self.classes[*class].is_observed { Availability::Down } else { Availability::LastResort };
        let best = backends.iter().map(availability).min().filter(|best| *best <= worst);
        backends.iter().copied().filter(move |id| Some(availability(id)) == best)
    }

    /// The backend where the call costs least, of those whose gates let the call through. Backends that hold it back are added
    /// to `held`, and one that is there already is kept for the more urgent call that put it there.
    pub(super) fn choose_backend(
        &self,
        now: Moment,
        call: &CallState,
        lane: LaneId,
        is_owed_a_turn: bool,
        held: &mut Vec<(BackendId, HeldBy)>,
    ) -> Result<(BackendId, Job), HeldBy> {
        let kept_for_others = held.len();
        let mut best: Option<(f64, BackendId, Job)> = None;
        let mut limit = HeldBy::NoBackend;
        // One list of prices for all, or the noise in each one's fit would keep work from some for good.
        let mut prices = None;
        let leaving = self.leaving_backends();
        for id in self.usable_backends(lane).filter(|id| !self.stays_home(now, call, lane, *id)) {
            let backend = &self.backends[id.0];
            let prices = prices.get_or_insert_with(|| backend.model.cost.prices());
            let job = backend.job_for(call);
            let demand = self.demand(now, id, Some(call.class).filter(|_| !is_owed_a_turn));
            let is_gated = self.is_gated(call.class, id);
            if is_gated && self.is_server_full(id, &leaving) {
                limit = HeldBy::MaxConcurrency;
                continue;
            }
            // Nothing is kept for such a call, even one that is owed a turn: its class has the engine's time already.
            if is_gated && let Err(by) = backend.check_reserve(&job) {
                limit = by;
                continue;
            }
            match if is_gated { backend.check(now, &job, demand) } else { Ok(()) } {
                Err(by) => {
                    limit = by;
                    held.push((id, by));
                }
                Ok(()) if held[..kept_for_others].iter().any(|(kept, _)| *kept == id) => {
                    limit = HeldBy::Priority
                }
                Ok(()) => {
                    // If it becomes a session and finds no room there, it will be read again elsewhere.
                    let fill = backend.model.cache().map_or(0.0, |it| backend.places.tokens() / it.tokens);
                    let seconds = prices.seconds(backend.work_until_answered(&job) + job.prefill * fill);
                    if best.is_none_or(|(lowest, ..)| seconds < lowest) {
                        best = Some((seconds, id, job));
                    }
                }
            }
        }
        best.map(|(_, id, job)| (id, job)).ok_or(limit)
    }

    /// Of the most urgent class about.
    fn top_priority(&self, now: Moment, backend: BackendId) -> Option<i32> {
        self.presence.about(now, backend).next().map(|class| self.classes[class].settings.priority)
    }

    pub(super) fn urgent(&self, now: Moment, backend: BackendId) -> Option<Urgent> {
        let class = self.presence.about(now, backend).next()?;
        let lanes = self.lanes.at_gates().map(|id| &self.lanes[id]);
        let own = lanes.filter(|lane| lane.key.class == class && lane.key.backends.contains(&backend));
        let waiting = own.map(|lane| f64::from(lane.queued) / lane.key.backends.len() as f64).sum();
        let ttft_seconds = self.demand(now, backend, None).ttft_seconds;
        Some(Urgent { priority: self.classes[class].settings.priority, waiting, ttft_seconds })
    }

    /// For a call of `class`; without one, for the most urgent.
    pub(super) fn demand(&self, now: Moment, backend: BackendId, class: Option<ClassId>) -> Demand {
        let settings = |class: ClassId| &self.classes[class].settings;
        let about = || self.presence.about(now, backend).map(settings);
        let strictest = about().filter_map(|class| class.objective.ttft).min();
        Demand {
            ttft_seconds: strictest.map_or(UNHURRIED_TTFT_SECONDS, |ttft| ttft.as_secs_f64()),
            gap_seconds: about().filter_map(|class| class.objective.gap_allowance()).reduce(f64::min),
            yields: class.is_some_and(|own| self.top_priority(now, backend) > Some(settings(own).priority)),
            gives_way: class.is_some_and(|own| {
                self.backends[backend.0].priority_elsewhere > Some(settings(own).priority)
            }),
        }
    }

    /// What a call is expected to make an engine do, wherever that is least.
    pub(super) fn least_work(&self, call: &CallState, lane: LaneId) -> Work {
        let all = self.usable_backends(lane).map(|id| self.backends[id.0].job_for(call).work());
        let uncached = || {
            let prompt_tokens = call.prompt_tokens.into();
            Work::prefill(prompt_tokens, prompt_tokens)
                + Work::decode(call.expected_output_tokens.into(), prompt_tokens)
        };
        all.min_by(|a, b| a.prompt_tokens.total_cmp(&b.prompt_tokens)).unwrap_or_else(uncached)
    }

    /// How long `work` would fill one backend, under the objectives that it is held to now.
    pub(super) fn engine_seconds(&self, now: Moment, backend: BackendId, work: Work) -> f64 {
        self.backends[backend.0].engine_seconds(work, self.demand(now, backend, None))
    }
}
