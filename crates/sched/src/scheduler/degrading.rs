//! Watches the classes that may degrade, and says what a request gives up while its class does.

use std::time::Duration;

use weir_types::{Moment, Name, Reason, Route};

use super::Scheduler;
use crate::backend::{Backend, Standing};
use crate::queue::ClassId;
use crate::{Arrival, Degradation};

impl Scheduler {
    /// What to change in a request before `handle_arrival`; `None` leaves it whole.
    ///
    /// No change is made that could turn an answer into an error.
    pub fn degradation(&self, now: Moment, request: &Arrival) -> Option<Degradation> {
        let class = &self.classes[self.classes.find(&request.class)];
        let settings = class.settings.degrade.as_ref().filter(|_| class.is_degraded(now))?;
        // Another model's vectors and scores would be wrong, not just worse.
        if !request.route.generates() {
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
            let mut healthy = self.backends.iter().filter(|backend| backend.standing() == Standing::Healthy);
            healthy.any(|backend| fits(backend, model, lowered.unwrap_or(1)) == Some(true))
        };
        let may_move = |model: &Name| request.backend.is_none() && request.model.as_ref() != Some(model);
        let model = settings.fallback_model.clone().filter(|model| may_move(model) && is_ready(model));

        let served = model.as_ref().or(request.model.as_ref());
        let max_tokens = settings.max_tokens.filter(|&cap| match request.max_tokens {
            Some(asked) => asked > cap,
            // The API's own default is 16 there, so a cap would raise it.
            None if request.route == Route::Completions => false,
            // An engine refuses a limit that the context has no room for, where it would take none at all.
            None => served.is_none_or(|model| {
                self.members().all(|id| fits(&self.backends[id.0], model, cap) != Some(false))
            }),
        });
        (model.is_some() || max_tokens.is_some()).then_some(Degradation { max_tokens, model })
    }

    pub(super) fn watch_strain(&mut self, now: Moment) {
        for class in (0..self.classes.len()).map(ClassId) {
            if self.classes[class].strain.is_some() {
                let waited = self.head_wait(now, class);
                self.classes[class].strain.iter_mut().for_each(|strain| strain.handle_wait(now, waited));
            }
        }
    }

    pub(super) fn note_strain(&mut self, now: Moment, class: ClassId, refused_for: Reason) {
        use Reason::{PoolFull, QueueFull, QueueTimeout, WouldBeLate};
        if let (Some(strain), QueueFull | QueueTimeout | WouldBeLate | PoolFull) =
            (&mut self.classes[class].strain, refused_for)
        {
            strain.handle_refusal(now);
        }
    }

    /// A tenant at its own limit has no head, and a retry that was put last waits by its own doing.
    fn head_wait(&mut self, now: Moment, class: ClassId) -> Duration {
        let mut longest = Duration::ZERO;
        for lane in self.lanes.occupied().collect::<Vec<_>>() {
            let lane = &mut self.lanes[lane];
            if lane.key.class == class
                && !lane.key.goes_last
                && let Some((id, _)) = lane.head(&self.tenants)
            {
                longest = longest.max(now - self.calls[id].waiting_since);
            }
        }
        longest
    }
}
