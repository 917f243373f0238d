//! Classes go by priority, except that a waiting class earns a turn as more urgent ones are served.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use weir_config::{Class, Config, Pattern};
use weir_types::{Moment, Name};

use super::overload::Overload;

/// More would let a class that was held by its own limits go first for long.
const MOST_SPARE_CREDIT_TOKENS: f64 = 10_000.0;
const MAX_MODEL_GROUPS: usize = 256;

/// Lower is more urgent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClassId(pub usize);

#[derive(Debug)]
pub(crate) struct ClassState {
    pub name: Name,
    pub settings: Class,
    /// Its requests are only recorded.
    pub is_observed: bool,
    pub queued: u32,
    /// Tokens that it is owed under its minimum share.
    credit_tokens: f64,
    /// For each group of models that has been overloaded.
    pub overload: BTreeMap<Name, Overload>,
    /// The models that its fallback may answer for, as far as the config says.
    pub fallback_for: Vec<Pattern>,
}

impl ClassState {
    pub fn is_degraded(&self, now: Moment) -> bool {
        self.overload.values().any(|overload| overload.is_degraded(now))
    }

    pub fn may_degrade(&self) -> bool {
        self.settings.degrade.is_some() && !self.is_observed
    }

    pub fn strain_of(&mut self, group: &Name) -> Option<&mut Overload> {
        let has_room = self.overload.len() < MAX_MODEL_GROUPS || self.overload.contains_key(group);
        let degrade = self.settings.degrade.as_ref().filter(|_| has_room)?;
        Some(
            self.overload
                .entry(group.clone())
                .or_insert_with(|| Overload::new(degrade, self.settings.objective.ttft)),
        )
    }
}

#[derive(Debug)]
pub(crate) struct Classes {
    by_urgency: Vec<ClassState>,
    default: ClassId,
}

impl Classes {
    pub fn new(config: &Config) -> Self {
        let mut settings = Config::default().classes;
        settings.extend(config.classes.clone());
        let mut by_urgency: Vec<_> = settings
            .into_iter()
            .map(|(name, settings)| {
                let is_observed = config.observes(&name);
                let (overload, fallback_for) = (BTreeMap::new(), config.fallback_for(&name));
                ClassState {
                    name,
                    settings,
                    is_observed,
                    queued: 0,
                    credit_tokens: 0.0,
                    overload,
                    fallback_for,
                }
            })
            .collect();
        by_urgency.sort_by_key(|class| Reverse(class.settings.priority));
        let mut classes = Self { by_urgency, default: ClassId(0) };
        classes.default = classes.find(&config.default_class);
        classes
    }

    /// For an empty queue. Ids change, and a class whose settings have not stays as degraded as it was.
    pub fn reconfigure(&mut self, config: &Config) {
        for old in std::mem::replace(self, Self::new(config)).by_urgency {
            let is_same = |new: &&mut ClassState| {
                (&new.name, &new.settings, new.is_observed) == (&old.name, &old.settings, old.is_observed)
            };
            if let Some(new) = self.by_urgency.iter_mut().find(is_same) {
                (new.overload, new.credit_tokens) = (old.overload, old.credit_tokens);
            }
        }
    }

    pub fn find(&self, name: &str) -> ClassId {
        self.by_urgency.iter().position(|class| class.name == name).map_or(self.default, ClassId)
    }

    pub fn iter(&self) -> impl Iterator<Item = &ClassState> {
        self.by_urgency.iter()
    }

    pub fn len(&self) -> usize {
        self.by_urgency.len()
    }

    /// For a class whose next request costs `tokens`.
    pub fn owes_a_turn(&mut self, class: ClassId, tokens: f64) -> bool {
        let credit = &mut self[class].credit_tokens;
        *credit = credit.min(tokens + MOST_SPARE_CREDIT_TOKENS);
        *credit >= tokens
    }

    pub fn handle_dispatch(&mut self, served: ClassId, tokens: f64) {
        let priority = self[served].settings.priority;
        self[served].credit_tokens = (self[served].credit_tokens - tokens).max(0.0);
        for class in self.by_urgency.iter_mut().skip(served.0 + 1).filter(|class| class.queued > 0) {
            let share = if class.settings.priority == priority { 0.5 } else { class.settings.min_share };
            class.credit_tokens += tokens * share / (1.0 - share).max(0.01);
        }
    }

    pub fn handle_leave(&mut self, class: ClassId) {
        let class = &mut self[class];
        class.queued = class.queued.saturating_sub(1);
        if class.queued == 0 {
            class.credit_tokens = 0.0;
        }
    }
}

index_by!(Classes.by_urgency[ClassId.0] -> ClassState);
