//! Classes, pools, tenants and rules, and the names by which they refer to each other.

use std::collections::BTreeMap;

use toml::Spanned;
use weir_types::{Name, Objective};

use super::{given, or, overload, unplace};
use crate::error::{Problems, unknown};
use crate::file::{self, Placed};
use crate::values::{Share, Valid};
use crate::{Class, Match, Pool, Rule, Tenant, TenantFrom};

type Classes = BTreeMap<Name, Class>;

/// A built-in class keeps what the file leaves out, and a new one takes it from the built-in `standard`.
pub fn classes(written: BTreeMap<Valid<Name>, file::Class>, problems: &mut Problems) -> Classes {
    let built_in = Class::built_in();
    let mut classes = built_in.clone();
    for (Valid(name), written) in written {
        let Some(base) = built_in.get(&name).or(built_in.get("standard")) else { continue };
        let refuse_late_at = written.refuse_late.as_ref().map(|key| key.span().start);
        let class = Class {
            priority: written.priority.unwrap_or(base.priority),
            objective: Objective {
                ttft: or(written.ttft, base.objective.ttft),
                min_tokens_per_second: or(
                    written.min_tokens_per_second,
                    base.objective.min_tokens_per_second,
                ),
            },
            refuse_late: written.refuse_late.map_or(base.refuse_late, Spanned::into_inner),
            queue_timeout: or(written.queue_timeout, base.queue_timeout),
            queue_limit: written.queue_limit.unwrap_or(base.queue_limit),
            min_share: or(written.min_share, Share(base.min_share)).0,
            order: written.order.unwrap_or(base.order),
            expected_outcomes: written.expected_outcomes,
            degrade: written.degrade.map(|degrade| overload::degrade(&name, degrade, problems)),
            observe: written.observe,
        };
        if class.refuse_late && class.objective.ttft.is_none() {
            let message =
                format!("classes.{name}: refuse_late needs a ttft; set one, or refuse_late = false");
            problems.add(refuse_late_at, message);
        }
        classes.insert(name, class);
    }
    let shares: f64 = classes.values().map(|class| class.min_share).sum();
    if shares > 1.0 + 1e-9 {
        problems.add(None, format!("the classes' min_share add up to {shares:.2}; keep the sum within 1"));
    }
    classes
}

pub fn class_name(key: Placed<Name>, classes: &Classes, problems: &mut Problems) -> Option<Name> {
    let (at, key) = unplace(key);
    let name = given(key)?;
    if !classes.contains_key(&name) {
        problems.add(at, unknown("class", &name, classes.keys().map(Name::as_str)));
    }
    Some(name)
}

pub fn pools(written: BTreeMap<Valid<Name>, file::Pool>, problems: &mut Problems) -> BTreeMap<Name, Pool> {
    let size = |pool: &file::Pool| pool.max_tokens.as_ref().map_or(u32::MAX, |key| key.get_ref().0);
    let largest = written.values().map(size).max();
    let mut pools: BTreeMap<Name, Pool> = BTreeMap::new();
    for (Valid(name), written) in written {
        let (size_at, max_tokens) = unplace(written.max_tokens);
        let refuse_at = written.refuse_larger.as_ref().map(|key| key.span().start);
        let pool = Pool {
            max_tokens: given(max_tokens),
            concurrency: given(written.concurrency),
            queue_limit: written.queue_limit,
            queue_timeout: given(written.queue_timeout),
            lend: written.lend,
            refuse_larger: written.refuse_larger.is_some_and(Spanned::into_inner),
        };
        if let Some((other, _)) = pools.iter().find(|(_, other)| other.max_tokens == pool.max_tokens) {
            let message =
                format!("pools.{name} has the same max_tokens as pools.{other}, so one gets nothing");
            problems.add(size_at, message);
        }
        if pool.refuse_larger && pool.max_tokens != largest {
            let message =
                format!("pools.{name}: refuse_larger is for the largest pool, and needs max_tokens");
            problems.add(refuse_at, message);
        }
        pools.insert(name, pool);
    }
    pools
}

pub fn tenants(
    written: BTreeMap<Valid<Name>, file::Tenant>,
    classes: &Classes,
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
        let tenant = Tenant {
            keys: written.keys,
            weight: or(written.weight, Tenant::default().weight),
            class,
            max_class,
            tokens_per_minute: given(written.tokens_per_minute),
            max_concurrency: given(written.max_concurrency),
            retry_budget: overload::retry_budget(written.retry_budget),
            paused: written.paused,
        };
        tenants.insert(name, tenant);
    }
    tenants
}

pub fn rule(written: Spanned<file::Rule>, classes: &Classes, problems: &mut Problems) -> Rule {
    let at = Some(written.span().start);
    let file::Rule { r#match: when, class, tenant, tenant_from } = written.into_inner();
    if tenant.is_some() && tenant_from.is_some() {
        problems.add(at, "a rule takes tenant or tenant_from, not both");
    }
    if tenant.is_none() && tenant_from.is_none() && class.is_none() {
        problems.add(at, "this rule does nothing; give it a class, tenant or tenant_from");
    }
    let mut headers: Vec<_> = when.header.into_iter().map(|(name, pattern)| (name.0, pattern)).collect();
    headers.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
    Rule {
        when: Match {
            model: when.model,
            route: given(when.route),
            streamed: when.streamed,
            user: when.user,
            headers,
        },
        class: class_name(class, classes, problems),
        tenant: given(tenant).map(TenantFrom::Fixed).or(given(tenant_from)),
    }
}
