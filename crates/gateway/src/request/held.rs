//! `limits.max_held`: the request bodies in memory. When they are too many, the largest holder gives way first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use weir_types::{Name, Reason};

use super::identify::Identity;
use crate::call::Call;
use crate::failure::Failure;

/// The least urgent and the newest come last.
type Rank = (Reverse<i32>, u64);

#[derive(Default)]
pub struct Bodies(Mutex<Holders>);

#[derive(Default)]
struct Holders {
    bytes: usize,
    last_serial: u64,
    by_tenant: HashMap<Name, Holder>,
}

#[derive(Default)]
struct Holder {
    bytes: usize,
    bodies: BTreeMap<Rank, (usize, Weak<dyn Refusable>)>,
}

/// One body's part, given back on drop.
pub struct Held {
    bodies: Arc<Bodies>,
    tenant: Name,
    /// Its serial is 0 until it holds anything.
    rank: Rank,
    request: Weak<dyn Refusable>,
}

/// A request that can be made to give way.
pub trait Refusable: Send + Sync {
    fn can_be_refused(&self) -> bool;
    fn refuse(&self);
}

impl Refusable for Call {
    fn can_be_refused(&self) -> bool {
        self.is_waiting()
    }

    fn refuse(&self) {
        self.fail(Failure::of(Reason::GatewayFull));
    }
}

/// For a lookup, which loses no work whenever it is refused.
impl Refusable for Notify {
    fn can_be_refused(&self) -> bool {
        true
    }

    fn refuse(&self) {
        self.notify_one();
    }
}

impl Bodies {
    pub fn held_bytes(&self) -> usize {
        self.0.lock().bytes
    }

    pub fn open(self: &Arc<Self>, request: &Arc<impl Refusable + 'static>, identity: &Identity) -> Held {
        Held {
            bodies: self.clone(),
            tenant: identity.tenant.clone(),
            rank: (Reverse(identity.priority), 0),
            request: Arc::downgrade(request) as _,
        }
    }
}

impl Held {
    /// For a request whose body has changed its tenant or class.
    pub fn reassign(&mut self, identity: &Identity) {
        let mut holders = self.bodies.0.lock();
        let bytes = holders.remove(&self.tenant, self.rank);
        (self.tenant, self.rank.0) = (identity.tenant.clone(), Reverse(identity.priority));
        holders.raise(self, bytes);
    }

    /// Raises its part to `bytes`, and refuses waiting requests of others where that is fair.
    pub fn grow(&mut self, bytes: usize, max_held: usize) -> Result<(), Failure> {
        let mut holders = self.bodies.0.lock();
        if self.rank.1 == 0 {
            holders.last_serial += 1;
            self.rank.1 = holders.last_serial;
        }
        holders.raise(self, bytes);

        let mut displaced = Vec::new();
        while holders.bytes > max_held
            && bytes <= max_held
            && let Some((tenant, rank, request)) = holders.displaceable_by(&self.tenant, self.rank)
        {
            holders.remove(&tenant, rank);
            displaced.push(request);
        }
        let fits = holders.bytes <= max_held;
        drop(holders);
        displaced.iter().for_each(|request| request.refuse());
        if fits { Ok(()) } else { Err(Failure::of(Reason::GatewayFull)) }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.bodies.0.lock().remove(&self.tenant, self.rank);
    }
}

impl Holders {
    /// The last waiting request of the tenant that holds most, if that is more than the newcomer's. Otherwise one
    /// of its own tenant's in a less urgent class.
    fn displaceable_by(&self, tenant: &Name, rank: Rank) -> Option<(Name, Rank, Arc<dyn Refusable>)> {
        let own_bytes = self.by_tenant.get(tenant)?.bytes;
        let mut larger: Vec<_> = self
            .by_tenant
            .iter()
            .filter(|(name, holder)| holder.bytes > own_bytes || *name == tenant)
            .collect();
        larger.sort_unstable_by_key(|(_, holder)| Reverse(holder.bytes));
        larger.into_iter().find_map(|(name, holder)| {
            let mut bodies =
                holder.bodies.iter().rev().take_while(|(other, _)| name != tenant || other.0 > rank.0);
            bodies.find_map(|(other, (_, request))| {
                Some((name.clone(), *other, request.upgrade().filter(|it| it.can_be_refused())?))
            })
        })
    }

    fn raise(&mut self, held: &Held, bytes: usize) {
        let holder = self.by_tenant.entry(held.tenant.clone()).or_default();
        let (own, _) = holder.bodies.entry(held.rank).or_insert_with(|| (0, held.request.clone()));
        let more = bytes.saturating_sub(*own);
        *own += more;
        holder.bytes += more;
        self.bytes += more;
    }

    /// Gives its bytes.
    fn remove(&mut self, tenant: &Name, rank: Rank) -> usize {
        let Some(holder) = self.by_tenant.get_mut(tenant) else { return 0 };
        let bytes = holder.bodies.remove(&rank).map_or(0, |(bytes, _)| bytes);
        holder.bytes -= bytes;
        self.bytes -= bytes;
        if holder.bodies.is_empty() {
            self.by_tenant.remove(tenant);
        }
        bytes
    }
}
