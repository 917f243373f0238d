//! Other gateways share the engines, and the tenants' limits. So does this gateway's next run.

use std::collections::BTreeMap;

use weir_types::{HeldBy, Moment, Name};

use super::Scheduler;
use crate::fleet::{Allotment, Peers, Report};
use crate::queue::Split;

impl Scheduler {
    /// The scheduler's part of a report. `turn` should be about the same number on every gateway, and move on
    /// every few seconds. Call it once for each try at an exchange, during an outage too: it moves the tenants'
    /// places, and takes a report that had no answer for a break.
    pub fn report(&mut self, now: Moment, peers: &mut Peers, turn: usize) -> Report {
        let mut tenants = self.tenants.limited_use(now);
        peers.begin_exchange(self.gateways);
        let kept = peers.claim_places(now, &mut tenants, self.tenants.concurrency_limits(), turn);
        let mut waiting = BTreeMap::new();
        // The most urgent come first. One that waits for a limit of its own needs no room made for it.
        for lane in self.lanes.at_gates().map(|id| &self.lanes[id]).filter(|lane| !lane.key.goes_last) {
            if !matches!(
                lane.hold(),
                None | Some(
                    HeldBy::Pool | HeldBy::TenantConcurrency | HeldBy::MaxConcurrency | HeldBy::NoBackend
                )
            ) {
                for id in &lane.key.backends {
                    let priority = self.classes[lane.key.class].settings.priority;
                    waiting.entry(self.backends[id.0].settings.name.clone()).or_insert(priority);
                }
            }
        }
        if !kept.is_empty() {
            self.allot(now, kept);
        }
        Report {
            is_joining: !peers.is_in_touch(),
            expects: peers.expected(),
            tenants,
            waiting,
            ..Report::default()
        }
    }

    /// The others' reports have come.
    pub fn handle_peers(&mut self, now: Moment, peers: &mut Peers) {
        self.split_limits(now, Split::ByReports);
        self.set_gateways(peers.gateways(now));
        for backend in &mut self.backends {
            backend.priority_elsewhere = peers.waiting_priority(now, &backend.settings.name);
        }
        self.allot(now, peers.take_allotments(now));
    }

    fn allot(&mut self, now: Moment, allotments: BTreeMap<Name, Allotment>) {
        for (name, allotment) in allotments {
            if let Some(tenant) = self.tenants.allot(now, &name, allotment) {
                self.lanes.resume(tenant);
            }
        }
        self.dispatch_waiting(now);
    }

    /// The others cannot be heard, so each keeps to an even share of the limits, between this many or as many as
    /// were last seen, whichever is more.
    pub fn handle_peers_lost(&mut self, now: Moment, gateways: u32) {
        self.backends.iter_mut().for_each(|backend| backend.priority_elsewhere = None);
        self.set_gateways(gateways.max(self.gateways));
        self.split_limits(now, Split::AtMostEven(self.gateways));
    }

    /// How far below full each tenant's allowance is, in minutes of it: 1 is empty, and more is debt.
    /// Full ones are left out.
    pub fn tokens_owed(&self, now: Moment) -> BTreeMap<Name, f64> {
        self.tenants.minutes_owed(now)
    }

    /// Takes what [`Self::tokens_owed`] gave, less the minutes since. It never fills an allowance.
    pub fn restore_tokens_owed(&mut self, now: Moment, owed: &BTreeMap<Name, f64>) {
        owed.iter().for_each(|(name, minutes)| self.tenants.owe_at_least(now, name, *minutes));
    }

    /// Whether some tenant has taken or been given back 1% of a minute's allowance since this was last true.
    pub fn take_owed_changed(&mut self) -> bool {
        self.tenants.take_owed_changed()
    }

    pub(super) fn set_gateways(&mut self, gateways: u32) {
        self.gateways = gateways.max(1);
        self.backends.iter_mut().for_each(|backend| backend.set_gateways(self.gateways));
    }

    fn split_limits(&mut self, now: Moment, split: Split) {
        if self.tenants.split_limits(now, split) {
            self.regroup(now, |_| {});
        }
    }
}
