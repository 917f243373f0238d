//! Tenants' limits, where several gateways hold them together.

use std::collections::BTreeMap;

use weir_types::{Moment, Name};

use super::Scheduler;
use crate::fleet::{Peers, TenantUse};

impl Scheduler {
    pub fn limited_use(&self, now: Moment) -> BTreeMap<Name, TenantUse> {
        self.tenants.limited_use(now)
    }

    /// The others' reports have come. `turn` should be about the same number on every gateway, and move on
    /// every few seconds.
    pub fn handle_peers(&mut self, now: Moment, peers: &mut Peers, turn: usize) {
        self.split_limits(now, 1);
        let own = self.tenants.limited_use(now);
        let allotments = peers.take_allotments(now, &own, self.tenants.concurrency_limits(), turn);
        for (name, allotment) in allotments {
            if let Some(tenant) = self.tenants.allot(now, &name, allotment) {
                self.lanes.resume(tenant, &self.tenants);
            }
        }
        self.dispatch_waiting(now);
    }

    /// The others cannot be heard, so each of this many keeps to an even share.
    pub fn split_limits(&mut self, now: Moment, gateways: u32) {
        if self.tenants.split_limits(now, gateways.max(1)) {
            self.regroup(now, |_| {});
        }
    }
}
