//! What gateways in front of the same engines tell each other, and what each makes of it.
//!
//! Each posts a [`Report`] a few times a second and reads the others', so no request waits for another
//! gateway. No clocks are compared: a gateway is there for as long as its report keeps changing.

mod rejoining;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_types::{Moment, Name};

use self::rejoining::Rejoining;
pub(crate) use self::rejoining::even_share;

pub const EXCHANGE_INTERVAL: Duration = Duration::from_millis(200);
const SILENT_SECONDS: f64 = 3.0;
const FORGOTTEN_SECONDS: f64 = 60.0;
/// Longer than an idle engine goes between scrapes.
const PEAK_SECONDS: f64 = 3.0;
const MAX_PEERS: usize = 256;

/// Gateways of different versions read this, so a field may be added but never changed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub serial: u64,
    /// Its allowances are still only its own share, and say nothing of the whole.
    pub is_joining: bool,
    /// How many gateways it expects, while some have not been heard since a break. Else 0.
    pub expects: u32,
    pub tenants: BTreeMap<Name, TenantUse>,
    /// The most that it had in each backend since its last report.
    pub sequences: BTreeMap<Name, u32>,
    /// The priority of the most urgent call that waits for each backend.
    pub waiting: BTreeMap<Name, i32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TenantUse {
    /// Since the gateway's start, so that a missed report loses nothing.
    pub spent_tokens: f64,
    pub left_tokens: Option<f64>,
    /// Waiting or in flight.
    pub calls: u32,
    /// In use or claimed. No other gateway takes them until they are given up.
    pub places: u32,
}

/// What the others' reports mean for one tenant here.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Allotment {
    pub spent_elsewhere: f64,
    /// A gateway that has just started would else give the tenant a fresh minute.
    pub most_left: Option<f64>,
    pub concurrency: Option<u32>,
}

/// The other gateways, as one of them knows them.
#[derive(Debug)]
pub struct Peers {
    own_id: Name,
    known: BTreeMap<Name, Peer>,
    /// Whether the last exchange worked.
    in_touch: bool,
    /// Of the last exchange that worked.
    heard_at: Option<Moment>,
    /// Our last report has had no answer yet.
    is_unanswered: bool,
    rejoining: Option<Rejoining>,
    /// By tenant, until the scheduler takes it.
    news: BTreeMap<Name, Allotment>,
    /// By tenant, as in our last report.
    claims: BTreeMap<Name, Claim>,
    sequences: VecDeque<(Moment, BTreeMap<Name, u32>)>,
}

#[derive(Debug)]
struct Claim {
    places: u32,
    /// Those of them that we may use.
    granted: u32,
    limit: u32,
}

#[derive(Debug)]
struct Peer {
    report: Report,
    /// `None` until its report has been seen to change.
    changed_at: Option<Moment>,
    seen_at: Moment,
}

impl Peers {
    /// `own_id` must differ with each start.
    pub fn new(own_id: Name) -> Self {
        Self {
            own_id,
            known: BTreeMap::new(),
            in_touch: false,
            heard_at: None,
            is_unanswered: false,
            rejoining: None,
            news: BTreeMap::new(),
            claims: BTreeMap::new(),
            sequences: VecDeque::new(),
        }
    }

    pub fn is_in_touch(&self) -> bool {
        self.in_touch
    }

    /// With this one, and any that are expected back after a break.
    pub fn gateways(&self, now: Moment) -> u32 {
        self.expected().max(1 + self.live(now).count() as u32)
    }

    pub(crate) fn expected(&self) -> u32 {
        self.rejoining.as_ref().map_or(0, |rejoining| rejoining.gateways)
    }

    /// What was spent meanwhile came from each gateway's own share, so it is not charged again later.
    pub fn handle_outage(&mut self) {
        self.handle_break();
        self.in_touch = false;
        self.known.clear();
        self.news.clear();
        self.sequences.clear();
    }

    fn handle_break(&mut self) {
        if self.is_cut_off() {
            return;
        }
        let at = self.heard_at.unwrap_or(Moment::START);
        let gateways = self.gateways(at);
        let mut awaited = self.rejoining.take().unwrap_or_default().awaited;
        let room = MAX_PEERS - awaited.len();
        awaited.extend(self.changes(at).map(|(id, _)| id.clone()).take(room));
        let held = self.claims.iter().map(|(name, claim)| (name.clone(), claim.granted));
        let before = self.heard_at.map(|at| (at, held.collect()));
        self.rejoining = Some(Rejoining { gateways, awaited, before, back_at: None });
    }

    fn is_cut_off(&self) -> bool {
        self.rejoining.as_ref().is_some_and(|rejoining| rejoining.back_at.is_none())
    }

    /// Takes every report that is posted, and returns the ids of those that should be deleted.
    pub fn handle_reports(&mut self, now: Moment, mut reports: BTreeMap<Name, Report>) -> Vec<Name> {
        reports.remove(&self.own_id);
        // Nobody deletes a live gateway's report, so Redis has lost it.
        if self.changes(now).any(|(id, _)| !reports.contains_key(id)) {
            self.handle_break();
        }
        // A gateway that has just started learns of those that are away only from those that are not.
        let expected = reports.values().map(|report| report.expects.min(MAX_PEERS as u32)).max();
        if let (None, Some(gateways @ 1..)) = (self.heard_at, expected) {
            let rejoining = self.rejoining.get_or_insert_default();
            rejoining.gateways = rejoining.gateways.max(gateways);
        }
        (self.in_touch, self.heard_at, self.is_unanswered) = (true, Some(now), false);
        self.known.retain(|id, _| reports.contains_key(id));
        for (id, report) in reports {
            if let Some(peer) = self.known.get_mut(&id) {
                if peer.report.serial != report.serial {
                    peer.follow(now, report, &mut self.news);
                }
            } else if self.known.len() < MAX_PEERS {
                self.known.insert(id, Peer { report, changed_at: None, seen_at: now });
            }
        }
        if let Some(mut rejoining) = self.rejoining.take() {
            rejoining.back_at.get_or_insert(now);
            self.rejoining = (!rejoining.is_over(now, self.changes(now))).then_some(rejoining);
        }
        let mut sums = BTreeMap::<Name, u32>::new();
        for (backend, sequences) in self.live(now).flat_map(|(_, peer)| &peer.report.sequences) {
            let sum = sums.entry(backend.clone()).or_default();
            *sum = sum.saturating_add(*sequences);
        }
        self.sequences.retain(|(at, _)| now.seconds_since(*at) < PEAK_SECONDS);
        self.sequences.push_back((now, sums));
        let forgotten = self.known.iter().filter(|(_, peer)| peer.silent_seconds(now) > FORGOTTEN_SECONDS);
        forgotten.map(|(id, _)| id.clone()).collect()
    }

    /// The most that the others have lately had in a backend; `None` while they cannot be heard.
    pub fn sequences(&self, backend: &str) -> Option<u32> {
        self.sequences.iter().map(|(_, sums)| sums.get(backend).copied().unwrap_or(0)).max()
    }

    pub(crate) fn waiting_priority(&self, now: Moment, backend: &str) -> Option<i32> {
        self.live(now).filter_map(|(_, peer)| peer.report.waiting.get(backend).copied()).max()
    }

    /// For each report, before its claims. `gateways` is how many this one takes there to be.
    pub(crate) fn begin_exchange(&mut self, gateways: u32) {
        if std::mem::replace(&mut self.is_unanswered, true) {
            self.handle_break();
        }
        if let Some(rejoining) = &mut self.rejoining {
            rejoining.gateways = rejoining.gateways.max(gateways);
        }
    }

    /// Adds to `own` this gateway's claim on each of the `limits` on concurrency, and returns the places that it may
    /// use until the answer comes. Places that do not divide evenly move on with `turn`.
    pub(crate) fn claim_places(
        &mut self,
        now: Moment,
        own: &mut BTreeMap<Name, TenantUse>,
        limits: impl Iterator<Item = (Name, u32)>,
        turn: usize,
    ) -> BTreeMap<Name, Allotment> {
        let mut gateways: Vec<_> = self.live(now).map(|(id, peer)| (id, &peer.report.tenants)).collect();
        gateways.push((&self.own_id, own));
        gateways.sort_by_key(|(id, _)| *id);
        let first = turn % gateways.len();
        gateways.rotate_left(first);
        let own_place = gateways.iter().position(|(id, _)| **id == self.own_id).unwrap_or(0);
        let claim = |(name, limit): (Name, u32)| {
            let calls = gateways.iter().map(|(_, tenants)| tenants.get(&name).map_or(0, |used| used.calls));
            let places = match &self.rejoining {
                Some(rejoining) => rejoining.safe_places(now, &name, limit),
                // It does not know yet who else there is.
                None if self.heard_at.is_none() => 0,
                None => fair_part(limit, &Vec::from_iter(calls), own_place),
            };
            // A place is given up before the others read that it is, and taken only once we have read them.
            let held = self.claims.get(&name).map_or(0, |claim| claim.granted);
            let granted = if self.is_cut_off() { places } else { places.min(held) };
            (name, Claim { places, granted, limit })
        };
        self.claims = limits.map(claim).collect();
        for (name, claim) in &self.claims {
            let used = own.entry(name.clone()).or_default();
            used.places = used.places.max(claim.places);
        }
        self.with_grants(BTreeMap::new())
    }

    /// Each posts its claim before it reads the others', so of two that want the same place, one sees that.
    pub(crate) fn take_allotments(&mut self, now: Moment) -> BTreeMap<Name, Allotment> {
        let mut claims = std::mem::take(&mut self.claims);
        for (name, claim) in &mut claims {
            let taken = self.live(now).filter_map(|(_, peer)| peer.report.tenants.get(name));
            let free = taken.fold(claim.limit, |free, used| free.saturating_sub(used.places));
            let safe = self.rejoining.as_ref().map(|it| it.safe_places(now, name, claim.limit));
            claim.granted = claim.places.min(free).min(safe.unwrap_or(free));
        }
        self.claims = claims;
        let news = std::mem::take(&mut self.news);
        self.with_grants(news)
    }

    fn with_grants(&self, mut allotments: BTreeMap<Name, Allotment>) -> BTreeMap<Name, Allotment> {
        for (name, claim) in &self.claims {
            allotments.entry(name.clone()).or_default().concurrency = Some(claim.granted);
        }
        allotments
    }

    /// When the report of each live gateway last changed, if it has been seen to.
    fn changes(&self, now: Moment) -> impl Iterator<Item = (&Name, Moment)> {
        self.live(now).filter_map(|(id, peer)| Some((id, peer.changed_at?)))
    }

    fn live(&self, now: Moment) -> impl Iterator<Item = (&Name, &Peer)> {
        self.known.iter().filter(move |(_, peer)| peer.silent_seconds(now) < SILENT_SECONDS)
    }
}

impl Peer {
    fn silent_seconds(&self, now: Moment) -> f64 {
        now.seconds_since(self.changed_at.unwrap_or(self.seen_at))
    }

    fn follow(&mut self, now: Moment, report: Report, news: &mut BTreeMap<Name, Allotment>) {
        // The report that we first found may be from before an outage, so the step from it is not news.
        let is_recent = self.changed_at.replace(now).is_some();
        let is_first = !is_recent || self.report.is_joining;
        for (name, used) in &report.tenants {
            let before = self.report.tenants.get(name).map_or(0.0, |before| before.spent_tokens);
            let news = news.entry(name.clone()).or_default();
            news.spent_elsewhere += if is_recent { used.spent_tokens - before } else { 0.0 };
            let left = used.left_tokens.filter(|_| is_first && !report.is_joining);
            news.most_left = news.most_left.into_iter().chain(left).reduce(f64::min);
        }
        self.report = report;
    }
}

/// Each gateway gets a place for each of its `calls` up to a fair part, and they split what is left.
fn fair_part(limit: u32, calls: &[u32], own: usize) -> u32 {
    let gateways = calls.len() as u32;
    let mut modest_first: Vec<_> = calls.iter().copied().enumerate().collect();
    // Those that ask for more than an even part keep their order, so that the turn decides between them.
    modest_first.sort_by_key(|(_, calls)| (*calls).min(limit / gateways + 1));
    let (mut left, mut granted) = (limit, 0);
    for ((index, calls), served) in modest_first.into_iter().zip(0..) {
        let part = calls.min(left.div_ceil(gateways - served));
        left -= part;
        granted += if index == own { part } else { 0 };
    }
    granted + left / gateways + u32::from((own as u32) < left % gateways)
}
