//! `[tenants.NAME]`: each caller's keys, share and limits.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Spanned;
use weir_types::Name;

use crate::classes::{Classes, class_name};
use crate::error::Problems;
use crate::retries::{RetryShare, retry_budget};
use crate::values::{Key, Placed, Switch, Tables, Valid, given, or};
use crate::{Budget, KeySource};

#[derive(Debug, Clone, PartialEq)]
pub struct Tenant {
    /// Once any tenant has a key, every caller needs one.
    pub keys: Vec<KeySource>,
    pub weight: f64,
    /// Its default class.
    pub class: Option<Name>,
    /// A request for a more urgent class is lowered to this one.
    pub max_class: Option<Name>,
    pub tokens_per_minute: Option<u64>,
    pub max_concurrency: Option<u32>,
    /// In place of `retries.budget`, if it is given.
    pub retry_budget: Option<Option<f64>>,
    pub budget: Option<Budget>,
    /// Its requests are refused.
    pub paused: bool,
}

impl Default for Tenant {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            weight: 1.0,
            class: None,
            max_class: None,
            tokens_per_minute: None,
            max_concurrency: None,
            retry_budget: None,
            budget: None,
            paused: false,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [tenants.NAME] table")]
pub struct WrittenTenant {
    pub keys: Option<Vec<KeySource>>,
    weight: Key<f64>,
    class: Placed<Name>,
    max_class: Placed<Name>,
    tokens_per_minute: Key<u64>,
    max_concurrency: Key<u32>,
    retry_budget: Switch<RetryShare>,
    budget: Option<Spanned<Budget>>,
    paused: bool,
}

pub fn merge(
    written: Tables<WrittenTenant>,
    classes: &Classes,
    has_prices: bool,
    problems: &mut Problems,
) -> BTreeMap<Name, Tenant> {
    let priority = |name: &Option<Name>| Some(classes.get(name.as_ref()?)?.priority);
    let mut tenants: BTreeMap<Name, Tenant> = BTreeMap::new();
    for (Valid(name), written) in written {
        let class_at = written.class.as_ref().map(|key| key.span().start);
        let class = class_name(written.class, classes, problems);
        let max_class = class_name(written.max_class, classes, problems).or_else(|| class.clone());
        if priority(&class).zip(priority(&max_class)).is_some_and(|(class, max)| class > max) {
            problems.add(class_at, format!("tenants.{name}: class is more urgent than max_class"));
        }
        if let Some(budget) = written.budget.as_ref().filter(|it| it.get_ref().is_in_cost() && !has_prices) {
            problems.add(Some(budget.span().start), format!("tenants.{name}: {}", Budget::NEEDS_PRICES));
        }
        let tenant = Tenant {
            keys: written.keys.unwrap_or_default(),
            weight: or(written.weight, Tenant::default().weight),
            class,
            max_class,
            tokens_per_minute: given(written.tokens_per_minute),
            max_concurrency: given(written.max_concurrency),
            retry_budget: retry_budget(written.retry_budget),
            budget: written.budget.map(Spanned::into_inner),
            paused: written.paused,
        };
        tenants.insert(name, tenant);
    }
    tenants
}
