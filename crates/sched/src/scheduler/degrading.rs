//! Watches the classes that may degrade, and says what a request gives up while its class does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use weir_types::{Api, Moment, Name, Reason};

use super::Scheduler;
use crate::backend::Backend;
use crate::queue::{ClassId, ClassState};
use crate::{Arrival, CallId, Degradation, Models, is_same_model};

impl Scheduler {
    /// What to change in a request before `handle_arrival`; `None` leaves it whole.
    ///
    /// No change is made that could turn an answer into an error.
    pub fn degradation(&self, now: Moment, request: &Arrival) -> Option<Degradation> {
        let class = &self.classes[self.classes.find(&request.class)];
        let settings = class.settings.degrade.as_ref()?;
        class.overload.get(&self.model_group(&request.model)).filter(|overload| overload.is_degraded(now))?;
        // Another model's vectors and scores would be wrong, not just worse.
        if !request.route.api().is_standard_generation() {
            return None;
        }
        let prompt_tokens = self.prompt_tokens(request);
        let fits = |backend: &Backend, model: &Name, output_tokens: u32| {
            let limit = *backend.models.as_ref()?.context_limits.get(model)?;
            let needed = u64::from(prompt_tokens) * 11 / 10 + u64::from(output_tokens);
            Some(limit.is_none_or(|limit| needed <= limit.into()))
        };

        let lowered = request.max_tokens.map(|asked| asked.min(settings.max_tokens.unwrap_or(asked)));
        let is_ready = |model: &Name| {
            let mut healthy = self.backends.iter().filter(|backend| backend.availability().is_up());
            healthy.any(|backend| fits(backend, model, lowered.unwrap_or(1)) == Some(true))
        };
        let may_move = |fallback: &Name| {
            request.backend.is_none()
                && request.model.as_ref().is_some_and(|asked| self.may_stand_in(class, fallback, asked))
        };
        let model = settings.fallback_model.clone().filter(|model| may_move(model) && is_ready(model));

        let served = model.as_ref().or(request.model.as_ref());
        let max_tokens = settings.max_tokens.filter(|&cap| match request.max_tokens {
            Some(asked) => asked > cap,
            // The API's own default is 16 there, so a cap would raise it.
            None if request.route.api() == Api::Completions => false,
            // An engine refuses a limit that the context has no room for, where it would take none at all.
            None => served.is_none_or(|model| {
                self.members().all(|id| fits(&self.backends[id.0], model, cap) != Some(false))
            }),
        });
        (model.is_some() || max_tokens.is_some()).then_some(Degradation { max_tokens, model })
    }

    /// Only for a model that the config names, or for the only other one that is served.
    fn may_stand_in(&self, class: &ClassState, fallback: &Name, asked: &Name) -> bool {
        let lists = |models: &Models, name| models.context_limits.keys().any(|it| is_same_model(it, name));
        let is_meant = match &class.fallback_for[..] {
            [] => self.other_models(fallback) == 1,
            patterns => patterns.iter().any(|pattern| pattern.matches(asked)),
        };
        is_meant && !is_same_model(asked, fallback) && self.known_models().any(|models| lists(models, asked))
    }

    pub(super) fn is_fallback_unused(&self, class: &ClassState) -> bool {
        let fallback = class.settings.degrade.as_ref().and_then(|degrade| degrade.fallback_model.as_ref());
        class.fallback_for.is_empty() && fallback.is_some_and(|fallback| self.other_models(fallback) > 1)
    }

    fn other_models(&self, fallback: &Name) -> usize {
        let ids = self.known_models().flat_map(|models| &models.ids);
        ids.filter(|id| !is_same_model(id, fallback)).collect::<BTreeSet<_>>().len()
    }

    fn known_models(&self) -> impl Iterator<Item = &Models> {
        self.backends
            .iter()
            .filter(|backend| !backend.is_gone())
            .filter_map(|backend| backend.models.as_ref())
    }

    /// Models on one backend share its overload, so they go by its first. Those that none lists have no name.
    fn model_group(&self, model: &Option<Name>) -> Name {
        let is_asked = |name: &Name| model.as_ref().is_some_and(|asked| is_same_model(name, asked));
        let mut listing = self.known_models().filter(|models| models.context_limits.keys().any(is_asked));
        listing.next().map(Models::main).unwrap_or_default()
    }

    pub(super) fn watch_overload(&mut self, now: Moment) {
        for class in (0..self.classes.len()).map(ClassId) {
            if self.classes[class].may_degrade() {
                let waits = self.head_waits(now, class);
                let class = &mut self.classes[class];
                waits.keys().for_each(|group| _ = class.strain_of(group));
                for (group, overload) in &mut class.overload {
                    overload.handle_wait(now, waits.get(group).copied().unwrap_or_default());
                }
            }
        }
    }

    pub(super) fn note_strain(&mut self, now: Moment, id: CallId, refused_for: Reason) {
        use Reason::{PoolFull, QueueFull, QueueTimeout, WouldBeLate};
        let call = &self.calls[id];
        if self.classes[call.class].may_degrade()
            && matches!(refused_for, QueueFull | QueueTimeout | WouldBeLate | PoolFull)
        {
            let group = self.model_group(&call.request.model);
            self.classes[call.class].strain_of(&group).into_iter().for_each(|it| it.handle_refusal(now));
        }
    }

    /// By group of models. A tenant at its own limit has no head, and a retry that was put last waits by its own doing.
    fn head_waits(&mut self, now: Moment, class: ClassId) -> BTreeMap<Name, Duration> {
        let mut longest = BTreeMap::new();
        for lane in self.lanes.occupied().collect::<Vec<_>>() {
            let lane = &mut self.lanes[lane];
            if lane.key.class == class
                && !lane.key.goes_last
                && let Some((id, _)) = lane.head(&self.tenants)
            {
                let call = &self.calls[id];
                let waited = longest.entry(self.model_group(&call.request.model)).or_default();
                *waited = Duration::max(*waited, now - call.waiting_since);
            }
        }
        longest
    }
}
