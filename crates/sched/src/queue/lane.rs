//! A lane holds the calls of one class and pool that the same backends can serve, so that whatever
//! blocks its head blocks them all. Every operation is logarithmic in its length.

use std::collections::BTreeSet;

use slotmap::SlotMap;
use weir_model::Work;
use weir_types::{HeldBy, Moment};

use super::keys::{KeyName, TenantLines};
use super::line::Rank;
use super::turns::Turns;
use super::{ClassId, PoolId, TenantId, Tenants};
use crate::estimate::Drain;
use crate::{BackendId, CallId, Map};

/// Seconds for each `HeldBy`.
type HoldClock = [f64; HeldBy::ALL.len()];

slotmap::new_key_type! {
    pub(crate) struct LaneId;
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct LaneKey {
    pub class: ClassId,
    /// It holds retries past their tenants' budgets.
    pub goes_last: bool,
    /// It holds calls whose sessions have no place in a cache. They never ask the gates.
    pub awaits_place: bool,
    /// The backend that has its calls' prompts, so that waiting for it holds up no others.
    pub home: Option<BackendId>,
    pub pool: Option<PoolId>,
    pub backends: Vec<BackendId>,
}

impl LaneKey {
    /// Lower goes first.
    pub fn urgency(&self) -> (ClassId, bool) {
        (self.class, self.goes_last)
    }
}

/// Their number follows from the config and the backends' models, not from what clients send.
#[derive(Debug, Default)]
pub(crate) struct Lanes {
    lanes: SlotMap<LaneId, Lane>,
    ids: Map<LaneKey, LaneId>,
    occupied: BTreeSet<((ClassId, bool), LaneId)>,
}

#[derive(Debug, Default)]
pub(crate) struct Lane {
    pub key: LaneKey,
    pub queued: u32,
    pub work: Work,
    pub drain: Drain,
    /// None of its calls gets a place in a cache before this.
    pub next_place: Moment,
    lines: Map<TenantId, TenantLines>,
    turns: Turns<TenantId>,
    weight: f64,
    /// Has about the most waiting.
    longest: Option<TenantId>,
    hold: Option<(HeldBy, Moment)>,
    held_seconds: HoldClock,
}

/// A call's place in a lane.
#[derive(Debug)]
pub(crate) struct Entry {
    pub rank: Rank,
    pub work: Work,
    tenant: TenantId,
    key: KeyName,
    held_seconds_before: HoldClock,
}

impl Lanes {
    pub fn find(&mut self, key: LaneKey) -> LaneId {
        if let Some(&id) = self.ids.get(&key) {
            return id;
        }
        let id = self.lanes.insert(Lane { key: key.clone(), ..Lane::default() });
        self.ids.insert(key, id);
        id
    }

    /// Those that go must be empty.
    pub fn retain(&mut self, keep: impl Fn(LaneId) -> bool) {
        self.lanes.retain(|id, _| keep(id));
        self.ids.retain(|_, id| keep(*id));
    }

    /// The most urgent class first.
    pub fn occupied(&self) -> impl Iterator<Item = LaneId> {
        self.occupied.iter().map(|&(_, id)| id)
    }

    /// Those of them that wait at the gates.
    pub fn at_gates(&self) -> impl Iterator<Item = LaneId> {
        self.occupied().filter(|id| !self.lanes[*id].key.awaits_place)
    }

    pub fn push(&mut self, now: Moment, id: LaneId, waiter: Waiter, tenants: &Tenants) -> Entry {
        let Waiter { call, tenant, key, rank, work } = waiter;
        let lane = &mut self.lanes[id];
        self.occupied.insert((lane.key.urgency(), id));
        lane.drain.set_occupied(now, true);
        lane.queued += 1;
        lane.work += work;
        // Sessions get their places in the order in which they asked, whatever their keys.
        let key = key.clone().filter(|_| !lane.key.awaits_place);
        let lines = lane.lines.entry(tenant).or_default();
        lines.insert(now, &key, rank, call, work.tokens() as u32);
        let length = lines.len;
        if length == 1 {
            lane.lift(tenant, tenants);
            lane.turns.set_waiting(&tenant, true);
            lane.weight += tenants[tenant].weight;
        }
        if lane.longest.is_none_or(|longest| length > lane.length_of(longest)) {
            lane.longest = Some(tenant);
        }
        let mut held_seconds_before = lane.held_seconds(now);
        held_seconds_before[HeldBy::TenantConcurrency as usize] = tenants[tenant].seconds_at_limit(now);
        Entry { rank, work, tenant, key, held_seconds_before }
    }

    pub fn remove(&mut self, now: Moment, id: LaneId, entry: &Entry, tenants: &Tenants) {
        let lane = &mut self.lanes[id];
        let Some(line) = lane.lines.get_mut(&entry.tenant) else { return };
        let Some(()) = line.remove(&entry.key, entry.rank) else { return };
        lane.work = lane.work - entry.work;
        lane.queued -= 1;
        if line.len == 0 {
            lane.turns.set_waiting(&entry.tenant, false);
            lane.lines.remove(&entry.tenant);
            lane.weight -= tenants[entry.tenant].weight;
        }
        if lane.queued == 0 {
            (lane.weight, lane.work) = Default::default();
            lane.set_hold(now, None);
            lane.drain.set_occupied(now, false);
            self.occupied.remove(&(lane.key.urgency(), id));
        }
    }

    /// The tenant is under its concurrency limit again.
    pub fn resume(&mut self, tenant: TenantId) {
        for &(_, id) in &self.occupied {
            let lane = &mut self.lanes[id];
            lane.turns.set_waiting(&tenant, lane.lines.contains_key(&tenant));
        }
    }
}

pub(crate) struct Waiter<'a> {
    pub call: CallId,
    pub tenant: TenantId,
    pub key: &'a KeyName,
    pub rank: Rank,
    pub work: Work,
}

impl Lane {
    /// For a tenant that had nothing waiting here.
    pub fn lift(&mut self, tenant: TenantId, tenants: &Tenants) {
        self.turns.retain(tenants.len(), |id| tenants.has(*id));
        self.turns.lift(&tenant);
    }

    /// Negative tokens correct an earlier guess.
    pub fn charge(&mut self, (tenant, key): (TenantId, &KeyName), weight: f64, tokens: f64) {
        self.turns.charge(&tenant, tokens / weight);
        self.lines.entry(tenant).and_modify(|lines| lines.turns.charge(key, tokens));
    }

    pub fn handle_sent(&mut self, tenant: TenantId) {
        self.turns.handle_dispatch(&tenant);
    }

    /// The call that goes next, and its tokens; `None` if every tenant here is at its limit.
    pub fn head(&mut self, tenants: &Tenants) -> Option<(CallId, u32)> {
        self.turns.sort(|tenant| !tenants[*tenant].is_at_limit());
        let lines = self.lines.get_mut(self.turns.first()?)?;
        lines.turns.sort(|_| true);
        lines.next()
    }

    /// The call can no longer be on time.
    pub fn mark_late(&mut self, now: Moment, entry: &mut Entry) {
        if let Some(line) = self.lines.get_mut(&entry.tenant).and_then(|lines| lines.of_mut(&entry.key))
            && let Some((call, tokens)) = line.remove(entry.rank)
        {
            entry.rank.is_late = true;
            line.insert(now, entry.rank, call, tokens);
        }
    }

    pub fn handle_dispatch(&mut self, entry: &Entry, late_share: f64, is_closed_loop: bool) {
        let Some(lines) = self.lines.get_mut(&entry.tenant) else { return };
        lines.turns.handle_dispatch(&entry.key);
        if let Some(line) = lines.of_mut(&entry.key) {
            line.handle_dispatch(entry.rank, late_share, is_closed_loop);
        }
    }

    pub fn overload_seconds(&self, now: Moment, tenant: TenantId, key: &KeyName) -> f64 {
        self.lines.get(&tenant).and_then(|lines| lines.of(key)).map_or(0.0, |line| line.overload_seconds(now))
    }

    /// To make way in a full queue: the last call of a tenant that has far more waiting than the newcomer's, or else of such a key.
    pub fn displaceable_by(&self, newcomer: TenantId, key: &KeyName) -> Option<CallId> {
        let is_far_longer = |length: usize, than: usize| length > 2 * than + 2;
        let (longest, own) = (self.lines.get(&self.longest?)?, self.lines.get(&newcomer));
        if is_far_longer(longest.len, self.length_of(newcomer)) {
            return longest.longest()?.last();
        }
        let (longest, own) = (own?.longest()?, own?.of(key)?);
        longest.last().filter(|_| is_far_longer(longest.len(), own.len()))
    }

    /// The last call of one of its tenants, the one with the most waiting if that is known.
    pub fn any_last(&self) -> Option<CallId> {
        let line = self.longest.and_then(|tenant| self.lines.get(&tenant)).or(self.lines.values().next())?;
        line.longest()?.last()
    }

    /// The share of the lane that would go before one more call of this tenant.
    pub fn share_ahead(
        &self,
        (tenant, key): (TenantId, &KeyName),
        tenants: &Tenants,
        tokens: f64,
        is_late: bool,
    ) -> f64 {
        let line = self.lines.get(&tenant);
        let own_tokens = line.map_or(0.0, |line| line.tokens_before(key, tokens, is_late));
        let weight = tenants[tenant].weight;
        let others_weight = self.weight - line.map_or(0.0, |_| weight);
        let others_tokens = (own_tokens + tokens / 2.0) * others_weight.max(0.0) / weight;
        ((own_tokens + others_tokens) / self.work.tokens().max(1.0)).min(1.0)
    }

    /// About how many go before this call: its tenant's earlier ones, and the others' turns between them.
    pub fn count_ahead(&self, entry: &Entry) -> u32 {
        let own = self.lines.get(&entry.tenant).map_or(0, |lines| lines.count_before(&entry.key, entry.rank));
        let others = self.lines.iter().filter(|(other, _)| **other != entry.tenant);
        let others = others.map(|(other, lines)| {
            lines.len.min(own + usize::from(self.turns.goes_before(other, &entry.tenant)))
        });
        u32::try_from(own + others.sum::<usize>()).unwrap_or(u32::MAX)
    }

    pub fn lines(&self) -> impl Iterator<Item = (TenantId, &TenantLines)> {
        self.lines.iter().map(|(&tenant, line)| (tenant, line))
    }

    pub fn hold(&self) -> Option<HeldBy> {
        self.hold.map(|(limit, _)| limit)
    }

    pub fn set_hold(&mut self, now: Moment, limit: Option<HeldBy>) {
        if self.hold() != limit {
            self.held_seconds = self.held_seconds(now);
            self.hold = limit.map(|limit| (limit, now));
        }
    }

    /// The limit that has held this call longest. The lane keeps one clock for all, so this is constant work.
    pub fn longest_hold(&self, now: Moment, entry: &Entry, tenant_seconds_at_limit: f64) -> Option<HeldBy> {
        let mut clock = self.held_seconds(now);
        clock[HeldBy::TenantConcurrency as usize] = tenant_seconds_at_limit;
        let seconds = |limit: HeldBy| clock[limit as usize] - entry.held_seconds_before[limit as usize];
        HeldBy::ALL
            .into_iter()
            .filter(|&limit| seconds(limit) > 0.0)
            .max_by(|&a, &b| seconds(a).total_cmp(&seconds(b)))
            .or(self.hold())
    }

    fn held_seconds(&self, now: Moment) -> HoldClock {
        let mut clock = self.held_seconds;
        if let Some((limit, since)) = self.hold {
            clock[limit as usize] += now.seconds_since(since);
        }
        clock
    }

    fn length_of(&self, tenant: TenantId) -> usize {
        self.lines.get(&tenant).map_or(0, |lines| lines.len)
    }
}

index_by!(Lanes.lanes[LaneId] -> Lane);
