//! From a break in the exchange until every other gateway has been heard again.
//!
//! A missing report then says nothing of the places that its gateway holds, so each keeps to what is safe unheard.

use std::collections::{BTreeMap, BTreeSet};

use weir_types::{Moment, Name};

/// For the requests of a gateway that had more than its share to end, before the others rise to theirs.
const DRAIN_SECONDS: f64 = 60.0;
/// A gateway that is still missing this long after our own return is gone.
const PATIENCE_SECONDS: f64 = 60.0;

#[derive(Debug, Default)]
pub(super) struct Rejoining {
    /// With this one.
    pub gateways: u32,
    /// Those known by name. `gateways` may count more.
    pub awaited: BTreeSet<Name>,
    /// The last exchange before the break, and each tenant's places here then. `None` if we started later.
    pub before: Option<(Moment, BTreeMap<Name, u32>)>,
    /// The first exchange after it. What was read then may be from before.
    pub back_at: Option<Moment>,
}

impl Rejoining {
    pub fn safe_places(&self, now: Moment, tenant: &Name, limit: u32) -> u32 {
        let draining = self.before.as_ref().filter(|(at, _)| now.seconds_since(*at) < DRAIN_SECONDS);
        let held = draining.and_then(|(_, places)| places.get(tenant).copied());
        even_share(limit, self.gateways).min(held.unwrap_or(limit))
    }

    /// Takes the live gateways, and when the report of each last changed.
    pub fn is_over<'a>(&self, now: Moment, changes: impl Iterator<Item = (&'a Name, Moment)>) -> bool {
        let Some(back_at) = self.back_at else { return false };
        let heard: BTreeSet<_> = changes.filter(|(_, at)| *at > back_at).map(|(id, _)| id).collect();
        let is_whole =
            1 + heard.len() as u32 >= self.gateways && self.awaited.iter().all(|id| heard.contains(id));
        is_whole || now.seconds_since(back_at) > PATIENCE_SECONDS
    }
}

/// Rounded down, so that the shares fit in the limit, but never to nothing.
pub(crate) fn even_share(limit: u32, gateways: u32) -> u32 {
    (limit / gateways.max(1)).max(1).min(limit)
}
