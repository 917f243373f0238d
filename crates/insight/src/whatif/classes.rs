//! The tenant and class that a recorded request would have under another config.

use weir_config::{Config, Rule, TenantFrom};
use weir_types::Name;

use super::recording::Caller;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Placement {
    pub tenant: Name,
    pub class: Name,
}

/// The ledger does not say why a request got its class. So it keeps it, unless `after` now says otherwise than `before`.
pub(super) fn place(caller: &Caller, before: &Config, after: &Config) -> Placement {
    let rule =
        |config: &Config| config.rules.iter().find(|rule| applies(rule, caller)).cloned().unwrap_or_default();
    let (old_rule, new_rule) = (rule(before), rule(after));
    let tenant = match new_rule.tenant.as_ref().filter(|_| new_rule.tenant != old_rule.tenant) {
        Some(TenantFrom::Fixed(name)) => name,
        Some(TenantFrom::User) => caller.user.as_ref().unwrap_or(&caller.tenant),
        Some(TenantFrom::Header(_)) | None => &caller.tenant,
    };
    let default = |config: &Config, rule: &Rule, tenant: &Name| {
        let of_tenant = config.tenants.get(tenant).and_then(|tenant| tenant.class.clone());
        rule.class.clone().or(of_tenant).unwrap_or_else(|| config.default_class.clone())
    };
    let took_default = caller.class == default(before, &old_rule, &caller.tenant);
    let is_kept = !took_default && after.classes.contains_key(&caller.class);
    let class = if is_kept { caller.class.clone() } else { default(after, &new_rule, tenant) };

    let priority = |class: &Name| after.classes.get(class).map(|class| class.priority);
    let highest =
        after.tenants.get(tenant).and_then(|tenant| tenant.max_class.as_ref().or(tenant.class.as_ref()));
    let class = highest.filter(|highest| priority(highest) < priority(&class)).cloned().unwrap_or(class);
    Placement { tenant: tenant.clone(), class }
}

/// Headers are not recorded, so a rule about them never applies.
fn applies(Rule { when, .. }: &Rule, caller: &Caller) -> bool {
    let texts = [(&when.model, &caller.model), (&when.user, &caller.user)];
    when.headers.is_empty()
        && when.route.is_none_or(|route| route == caller.route)
        && when.streamed.is_none_or(|streamed| streamed == caller.streamed)
        && texts.iter().all(|(pattern, text)| {
            pattern.as_ref().is_none_or(|pattern| text.as_ref().is_some_and(|text| pattern.matches(text)))
        })
}
