//! Each tenant's use and limits.

use std::collections::BTreeMap;

use slotmap::SlotMap;
use weir_config::{Config, Retries, Tenant as Settings};
use weir_types::{Moment, Name};

use super::allowance::Allowance;
use super::closed_loop::ClosedLoop;
use super::keys::KeyName;
use crate::Map;
use crate::fleet::{Allotment, TenantUse, even_share};
use crate::retries::Budget;

/// Beyond this many, tenants with no call are forgotten.
const IDLE_TENANTS_KEPT: usize = 10_000;
/// The largest request against the smallest allowance.
const MOST_MINUTES_OWED: f64 = u32::MAX as f64;

slotmap::new_key_type! {
    pub(crate) struct TenantId;
}

#[derive(Debug, Default)]
pub(crate) struct Tenant {
    pub name: Name,
    pub weight: f64,
    pub retry_budget: Budget,
    pub is_paused: bool,
    pub closed_loop: ClosedLoop,
    /// When one of its turns last came after a pause for typing.
    pub last_typed: Option<Moment>,
    /// This gateway's part of its limit.
    max_concurrency: Option<u32>,
    allowance: Option<Allowance>,
    calls: u32,
    in_flight: u32,
    limited_since: Option<Moment>,
    limited_seconds: f64,
}

/// How gateways divide the limits between them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Split {
    /// Between this many, who do not hear each other.
    Even(u32),
    /// Between this many, who have stopped hearing each other. Another may still hold a part of our share.
    AtMostEven(u32),
    ByReports,
}

#[derive(Debug)]
pub(crate) struct Tenants {
    settings: BTreeMap<Name, Settings>,
    retries: Retries,
    tenants: SlotMap<TenantId, Tenant>,
    ids: Map<Name, TenantId>,
    forget_at_count: usize,
    split: Split,
    /// How often what the tenants owe has been saved, and whether it has changed notably since.
    saves: u64,
    owed_changed: bool,
}

impl Tenants {
    pub fn new(config: &Config) -> Self {
        Self {
            settings: config.tenants.clone(),
            retries: config.retries,
            tenants: SlotMap::default(),
            ids: Map::default(),
            forget_at_count: IDLE_TENANTS_KEPT,
            split: Split::Even(config.fleet.gateways.unwrap_or(1)),
            saves: 0,
            owed_changed: false,
        }
    }

    /// For an empty queue. What each tenant has used still counts.
    pub fn reconfigure(&mut self, now: Moment, config: &Config) {
        (self.settings, self.retries) = (config.tenants.clone(), config.retries);
        self.apply_settings(now);
    }

    /// Returns whether that is a change.
    pub fn split_limits(&mut self, now: Moment, split: Split) -> bool {
        let is_change = std::mem::replace(&mut self.split, split) != split;
        if is_change {
            self.apply_settings(now);
        }
        is_change
    }

    fn apply_settings(&mut self, now: Moment) {
        for tenant in self.tenants.values_mut() {
            let settings = self.settings.get(&tenant.name);
            tenant.configure(now, settings, self.retries, self.split);
        }
    }

    fn configured(&self) -> impl Iterator<Item = &Tenant> {
        self.settings.keys().filter_map(|name| Some(&self.tenants[*self.ids.get(name)?]))
    }

    pub fn minutes_owed(&self, now: Moment) -> BTreeMap<Name, f64> {
        let owed =
            |tenant: &Tenant| Some((tenant.name.clone(), tenant.allowance.as_ref()?.minutes_owed(now)));
        self.configured().filter_map(owed).filter(|(_, minutes)| *minutes > 0.0).collect()
    }

    pub fn owe_at_least(&mut self, now: Moment, name: &Name, minutes: f64) {
        if self.settings.contains_key(name) && (0.0..=MOST_MINUTES_OWED).contains(&minutes) {
            let id = self.find_or_add(now, name);
            self[id].allowance.iter_mut().for_each(|allowance| allowance.owe_at_least(now, minutes));
        }
    }

    pub fn take_owed_changed(&mut self) -> bool {
        self.saves += u64::from(self.owed_changed);
        std::mem::take(&mut self.owed_changed)
    }

    /// Takes tokens from the minute's allowance, or gives some back.
    pub fn spend(&mut self, now: Moment, id: TenantId, key: &KeyName, tokens: f64) {
        if let Some(allowance) = &mut self.tenants[id].allowance {
            self.owed_changed |= allowance.spend(now, key, tokens, self.saves);
        }
    }

    pub fn len(&self) -> usize {
        self.tenants.len()
    }

    pub fn has(&self, id: TenantId) -> bool {
        self.tenants.contains_key(id)
    }

    /// Of each tenant that has a limit, for other gateways.
    pub fn limited_use(&self, now: Moment) -> BTreeMap<Name, TenantUse> {
        let limited =
            self.configured().filter(|tenant| tenant.allowance.is_some() || tenant.max_concurrency.is_some());
        let used = |tenant: &Tenant| TenantUse {
            spent_tokens: tenant.allowance.as_ref().map_or(0.0, |allowance| allowance.spent_here),
            left_tokens: tenant.allowance.as_ref().map(|allowance| allowance.left(now)),
            calls: tenant.calls,
            places: tenant.in_flight,
        };
        limited.map(|tenant| (tenant.name.clone(), used(tenant))).collect()
    }

    /// This gateway's part of the limit.
    pub fn tokens_per_minute(&self, name: &Name) -> Option<f64> {
        let shares = match self.split {
            Split::Even(gateways) | Split::AtMostEven(gateways) => gateways,
            Split::ByReports => 1,
        };
        Some(self.settings.get(name)?.tokens_per_minute? as f64 / f64::from(shares))
    }

    pub fn concurrency_limits(&self) -> impl Iterator<Item = (Name, u32)> {
        self.settings.iter().filter_map(|(name, settings)| Some((name.clone(), settings.max_concurrency?)))
    }

    /// `None` for a tenant that this gateway's config does not have.
    pub fn allot(&mut self, now: Moment, name: &Name, allotment: Allotment) -> Option<TenantId> {
        let limit = self.settings.get(name)?.max_concurrency;
        let id = self.find_or_add(now, name);
        let tenant = &mut self.tenants[id];
        if let Some(allowance) = &mut tenant.allowance {
            self.owed_changed |=
                allowance.spend_elsewhere(now, allotment.spent_elsewhere, allotment.most_left, self.saves);
        }
        // The limit may have been set, changed or lifted since the claim was made.
        if let Some((places, limit)) = allotment.concurrency.zip(limit) {
            tenant.limit_concurrency(now, Some(places.min(limit)));
        }
        Some(id)
    }

    /// The id stays valid until `handle_end` for this call.
    pub fn handle_arrival(&mut self, now: Moment, name: &Name) -> TenantId {
        let id = self.find_or_add(now, name);
        let tenant = &mut self[id];
        tenant.calls += 1;
        tenant.closed_loop.handle_arrival(now, tenant.calls);
        id
    }

    pub fn handle_end(&mut self, now: Moment, id: TenantId, was_sent: bool) {
        if was_sent {
            self[id].closed_loop.handle_answer(now);
        }
        self[id].calls = self[id].calls.saturating_sub(1);
    }

    pub fn handle_dispatch(&mut self, now: Moment, id: TenantId) {
        let tenant = &mut self[id];
        tenant.in_flight += 1;
        if tenant.is_at_limit() {
            tenant.limited_since.get_or_insert(now);
        }
    }

    /// Returns whether the tenant was at its limit, so that its waiting requests are to be looked at again.
    pub fn handle_flight_end(&mut self, now: Moment, id: TenantId) -> bool {
        let tenant = &mut self[id];
        tenant.in_flight = tenant.in_flight.saturating_sub(1);
        let was_at_limit = tenant.limited_since.is_some();
        tenant.limit_concurrency(now, tenant.max_concurrency);
        was_at_limit
    }

    fn find_or_add(&mut self, now: Moment, name: &Name) -> TenantId {
        self.ids.get(name).copied().unwrap_or_else(|| self.add(now, name))
    }

    fn add(&mut self, now: Moment, name: &Name) -> TenantId {
        if self.tenants.len() >= self.forget_at_count {
            self.tenants.retain(|_, tenant| tenant.calls > 0 || self.settings.contains_key(&tenant.name));
            self.ids.retain(|_, id| self.tenants.contains_key(*id));
            self.forget_at_count = 2 * self.tenants.len() + IDLE_TENANTS_KEPT;
        }
        let mut tenant = Tenant { name: name.clone(), ..Tenant::default() };
        tenant.configure(now, self.settings.get(name), self.retries, self.split);
        let id = self.tenants.insert(tenant);
        self.ids.insert(name.clone(), id);
        id
    }
}

impl Tenant {
    fn configure(&mut self, now: Moment, settings: Option<&Settings>, retries: Retries, split: Split) {
        let default = Settings::default();
        let settings = settings.unwrap_or(&default);
        (self.weight, self.is_paused) = (settings.weight, settings.paused);
        self.retry_budget.set(settings.retry_budget.unwrap_or(retries.budget), retries.reserve);
        // Where there are claims, more places come only through them.
        let (held, split_between) = match split {
            Split::Even(gateways) => (u32::MAX, gateways),
            Split::AtMostEven(gateways) => (self.max_concurrency.unwrap_or(0), gateways),
            Split::ByReports => (self.max_concurrency.unwrap_or(0), 1),
        };
        self.limit_concurrency(
            now,
            settings.max_concurrency.map(|max| even_share(max, split_between).min(held)),
        );
        let per_minute = settings.tokens_per_minute.map(|tokens| tokens as f64 / f64::from(split_between));
        self.allowance =
            per_minute.map(|per_minute| Allowance::after(self.allowance.take(), now, per_minute));
    }

    fn limit_concurrency(&mut self, now: Moment, max: Option<u32>) {
        self.max_concurrency = max;
        self.limited_seconds = self.seconds_at_limit(now);
        self.limited_since = self.is_at_limit().then_some(now);
    }

    /// Seconds until the minute's allowance covers these tokens, or is full; `None` if that is so now.
    pub fn seconds_until_allowed(&self, now: Moment, key: &KeyName, tokens: f64) -> Option<f64> {
        self.allowance.as_ref()?.seconds_until(now, key, tokens)
    }

    pub fn is_at_limit(&self) -> bool {
        self.max_concurrency.is_some_and(|max| self.in_flight >= max)
    }

    pub fn seconds_at_limit(&self, now: Moment) -> f64 {
        self.limited_seconds + self.limited_since.map_or(0.0, |since| now.seconds_since(since))
    }
}

index_by!(Tenants.tenants[TenantId] -> Tenant);
