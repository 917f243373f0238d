//! Each tenant's use and limits.
//!
//! Fairness is by virtual token counters (Sheng et al., OSDI 2024): the tenant that has been served the
//! fewest tokens for its weight goes next, and one that returns is lifted to the others' level, so that
//! idleness banks no credit.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use slotmap::SlotMap;
use weir_config::{Config, Retries};
use weir_types::{Moment, Name};

use super::LaneId;
use crate::Map;
use crate::retries::Budget;

/// Beyond this many, tenants with no call are forgotten.
const IDLE_TENANTS_KEPT: usize = 10_000;

slotmap::new_key_type! {
    pub(crate) struct TenantId;
}

#[derive(Debug)]
pub(crate) struct Tenant {
    pub name: Name,
    pub weight: f64,
    pub retry_budget: Budget,
    max_concurrency: Option<u32>,
    allowance: Option<Allowance>,
    /// Tenants compete within a lane, and lanes move at different speeds.
    counters: Map<LaneId, f64>,
    calls: u32,
    in_flight: u32,
    limited_since: Option<Moment>,
    limited_seconds: f64,
}

/// A bucket that holds a minute's tokens. It may be overdrawn, since a request's size is known only later.
#[derive(Debug)]
struct Allowance {
    per_minute: f64,
    tokens: f64,
    at: Moment,
}

#[derive(Debug)]
pub(crate) struct Tenants {
    settings: BTreeMap<Name, weir_config::Tenant>,
    retries: Retries,
    tenants: SlotMap<TenantId, Tenant>,
    ids: Map<Name, TenantId>,
    /// The counter of the tenant that was served last, which was the lowest at that time.
    levels: Map<LaneId, f64>,
    forget_at_count: usize,
}

impl Tenants {
    pub fn new(config: &Config) -> Self {
        Self {
            settings: config.tenants.clone(),
            retries: config.retries,
            tenants: SlotMap::default(),
            ids: Map::default(),
            levels: Map::default(),
            forget_at_count: IDLE_TENANTS_KEPT,
        }
    }

    /// The id stays valid until `handle_end` for this call.
    pub fn handle_arrival(&mut self, now: Moment, name: &Name) -> TenantId {
        let id = self.ids.get(name).copied().unwrap_or_else(|| self.add(now, name));
        self[id].calls += 1;
        id
    }

    pub fn handle_end(&mut self, id: TenantId) {
        self[id].calls = self[id].calls.saturating_sub(1);
    }

    /// For a tenant that had nothing waiting in this lane.
    pub fn lift(&mut self, id: TenantId, lane: LaneId) {
        let counter = self.tenants[id].counters.entry(lane).or_default();
        *counter = counter.max(self.levels.get(&lane).copied().unwrap_or(0.0));
    }

    pub fn handle_dispatch(&mut self, now: Moment, id: TenantId, lane: LaneId) {
        let level = self.levels.entry(lane).or_default();
        *level = level.max(self.tenants[id].counter(lane));
        let tenant = &mut self[id];
        tenant.in_flight += 1;
        if tenant.is_at_limit() {
            tenant.limited_since.get_or_insert(now);
        }
    }

    /// Returns whether the tenant was at its limit, so that its waiting requests are to be looked at again.
    pub fn handle_landing(&mut self, now: Moment, id: TenantId) -> bool {
        let tenant = &mut self[id];
        tenant.in_flight = tenant.in_flight.saturating_sub(1);
        tenant.limited_seconds = tenant.seconds_at_limit(now);
        tenant.limited_since.take().is_some()
    }

    fn add(&mut self, now: Moment, name: &Name) -> TenantId {
        if self.tenants.len() >= self.forget_at_count {
            self.tenants.retain(|_, tenant| tenant.calls > 0 || self.settings.contains_key(&tenant.name));
            self.ids.retain(|_, id| self.tenants.contains_key(*id));
            self.forget_at_count = 2 * self.tenants.len() + IDLE_TENANTS_KEPT;
        }
        let settings = self.settings.get(name).cloned().unwrap_or_default();
        let full =
            |per_minute: u64| Allowance { per_minute: per_minute as f64, tokens: per_minute as f64, at: now };
        let id = self.tenants.insert(Tenant {
            name: name.clone(),
            weight: settings.weight,
            retry_budget: Budget::new(
                settings.retry_budget.unwrap_or(self.retries.budget),
                self.retries.reserve,
            ),
            max_concurrency: settings.max_concurrency,
            allowance: settings.tokens_per_minute.map(full),
            counters: Map::default(),
            calls: 0,
            in_flight: 0,
            limited_since: None,
            limited_seconds: 0.0,
        });
        self.ids.insert(name.clone(), id);
        id
    }
}

impl Tenant {
    pub fn counter(&self, lane: LaneId) -> f64 {
        self.counters.get(&lane).copied().unwrap_or(0.0)
    }

    /// Negative tokens correct an earlier guess.
    pub fn charge(&mut self, lane: LaneId, tokens: f64) {
        let counter = self.counters.entry(lane).or_default();
        *counter = (*counter + tokens / self.weight).max(0.0);
    }

    /// Takes tokens from the minute's allowance, or gives some back.
    pub fn spend(&mut self, now: Moment, tokens: f64) {
        if let Some(allowance) = &mut self.allowance {
            allowance.tokens = (allowance.left(now) - tokens).min(allowance.per_minute);
            allowance.at = now;
        }
    }

    /// Seconds until the minute's allowance covers these tokens, or is full; `None` if that is so now.
    pub fn seconds_until_allowed(&self, now: Moment, tokens: f64) -> Option<f64> {
        let allowance = self.allowance.as_ref()?;
        let short = tokens.min(allowance.per_minute) - allowance.left(now);
        (short > 0.0).then(|| short * 60.0 / allowance.per_minute)
    }

    pub fn is_at_limit(&self) -> bool {
        self.max_concurrency.is_some_and(|max| self.in_flight >= max)
    }

    pub fn seconds_at_limit(&self, now: Moment) -> f64 {
        self.limited_seconds + self.limited_since.map_or(0.0, |since| now.seconds_since(since))
    }
}

impl Allowance {
    fn left(&self, now: Moment) -> f64 {
        (self.tokens + now.seconds_since(self.at) * self.per_minute / 60.0).min(self.per_minute)
    }
}

impl Index<TenantId> for Tenants {
    type Output = Tenant;

    fn index(&self, id: TenantId) -> &Tenant {
        &self.tenants[id]
    }
}

impl IndexMut<TenantId> for Tenants {
    fn index_mut(&mut self, id: TenantId) -> &mut Tenant {
        &mut self.tenants[id]
    }
}
