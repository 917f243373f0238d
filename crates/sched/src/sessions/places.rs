//! The threads that one engine's cache is kept for.
//!
//! The engine knows nothing of this. A place is kept only by not sending what would push it out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use weir_model::{Cache, Prefixes, blend};
use weir_types::{Moment, Name, PromptShape};

use super::ThreadId;
use crate::Map;
use crate::estimate::Recent;

/// Of the cache, what places may fill when one is given. The rest is for them to grow.
const GIVEN_SHARE: f64 = 0.92;
/// The rest is for the error in our counts.
const FULL_SHARE: f64 = 0.97;
/// Other traffic is taken to need at most this share. With more, places could not be kept anyway.
const MOST_OTHERS_SHARE: f64 = 0.5;
const MEMORY_SECONDS: u32 = 30;
/// How much a tenant's share of the engine's time counts beside its share of the places.
const WORK_FACTOR: f64 = 3.0;
const MOST_TENANTS: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Places {
    places: BTreeMap<ThreadId, Place>,
    /// By hash, how many places have a block, and its tokens.
    blocks: Map<u64, (u32, u32)>,
    /// With a shared prefix counted once.
    tokens: f64,
    /// The tokens that requests with no place take up.
    others: Recent<f64, MEMORY_SECONDS>,
    /// The share of the engine's time that goes to each tenant, over its weight.
    work: Map<Name, Recent<f64, MEMORY_SECONDS>>,
    mean_lease_seconds: f64,
}

#[derive(Debug)]
pub(crate) struct Place {
    pub tenant: Name,
    pub tokens: f64,
    pub since: Moment,
    /// Its lease, between turns.
    pub idle: Option<Range<Moment>>,
    /// In the engine's order of eviction, until its next turn is sent.
    position: Option<f64>,
    weight: f64,
    priority: i32,
    hashes: Vec<u64>,
}

/// What a turn asks for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub thread: ThreadId,
    pub tenant: &'a Name,
    pub weight: f64,
    pub priority: i32,
    pub prompt: &'a PromptShape,
    pub prompt_tokens: f64,
    pub output_tokens: f64,
}

impl Places {
    pub fn has(&self, thread: ThreadId) -> bool {
        self.places.contains_key(&thread)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ThreadId, &Place)> {
        self.places.iter().map(|(thread, place)| (*thread, place))
    }

    pub fn tokens(&self) -> f64 {
        self.tokens
    }

    /// Agents of one kind send the same tools and instructions first.
    pub fn has_start_of(&self, prompt: &PromptShape) -> bool {
        prompt.marks.first().is_some_and(|mark| self.blocks.contains_key(&mark.hash))
    }

    /// What a place for it would add.
    pub fn added_tokens(&self, claim: &Claim) -> f64 {
        let marks = &claim.prompt.marks;
        let shared = marks[..marks.partition_point(|mark| self.blocks.contains_key(&mark.hash))].last();
        let shared_tokens = shared.map_or(0.0, |mark| claim.prompt.tokens_up_to(mark, claim.prompt_tokens));
        claim.prompt_tokens + claim.output_tokens - shared_tokens
    }

    /// The tokens that are left of this share of the cache.
    fn free_tokens(&self, now: Moment, cache: Cache, share: f64) -> f64 {
        share * cache.tokens
            - self.others.each_second(now).min(MOST_OTHERS_SHARE * cache.tokens)
            - self.tokens
    }

    /// What would be left with a place for it. One always fits.
    pub fn spare_tokens(&self, now: Moment, claim: &Claim, cache: Cache) -> f64 {
        let spare = match cache.slots {
            Some(slots) => (slots as f64 - self.places.len() as f64 - 1.0) * claim.prompt_tokens,
            None => self.free_tokens(now, cache, GIVEN_SHARE) - self.added_tokens(claim),
        };
        if self.places.is_empty() { spare.max(0.0) } else { spare }
    }

    /// Gives a place, or brings one up to date.
    pub fn keep(&mut self, now: Moment, claim: &Claim) {
        let (since, position, mut hashes) = match self.places.remove(&claim.thread) {
            Some(old) => {
                self.tokens -= old.tokens;
                (old.since, old.position, old.hashes)
            }
            None => (now, None, Vec::new()),
        };
        let same = hashes.iter().zip(&claim.prompt.marks).take_while(|(old, new)| **old == new.hash).count();
        self.drop_blocks(hashes.drain(same..));
        for (hash, tokens) in claim.prompt.blocks(claim.prompt_tokens).skip(same) {
            let (count, tokens) = self.blocks.entry(hash).or_insert((0, tokens));
            self.tokens -= if *count > 0 { f64::from(*tokens) } else { 0.0 };
            *count += 1;
            hashes.push(hash);
        }
        let Claim { tenant, weight, priority, .. } = *claim;
        let tokens = claim.prompt_tokens + claim.output_tokens;
        self.tokens += tokens;
        let place =
            Place { tenant: tenant.clone(), tokens, since, idle: None, position, weight, priority, hashes };
        self.places.insert(claim.thread, place);
    }

    /// Takes places away until the rest fit again.
    pub fn shrink(&mut self, now: Moment, cache: Cache) {
        while self.places.len() > cache.slots.unwrap_or(1)
            && (cache.slots.is_some() || self.free_tokens(now, cache, FULL_SHARE) < 0.0)
        {
            self.remove_next(now);
        }
    }

    pub fn make_room(&mut self, now: Moment, claim: &Claim, cache: Cache) {
        while !self.has(claim.thread) && self.spare_tokens(now, claim, cache) < 0.0 {
            self.remove_next(now);
        }
    }

    /// Whether it has more right to a place than the one that would have to go.
    pub fn is_outranked_by(&self, now: Moment, claim: &Claim) -> bool {
        self.next_to_go(now).is_some_and(|(_, place)| {
            let own_share = self.share_of(now, claim.tenant) + claim.prompt_tokens / claim.weight;
            let is_owed = own_share < self.share_of(now, &place.tenant) - place.tokens / place.weight;
            claim.priority > place.priority || claim.priority == place.priority && is_owed
        })
    }

    /// The tokens in a tenant's places, over its weight. The engine's time that it has lately had counts too.
    pub fn share_of(&self, now: Moment, tenant: &Name) -> f64 {
        let own = self.places.values().filter(|it| it.tenant == *tenant);
        own.map(|it| it.tokens / it.weight).sum::<f64>()
            + WORK_FACTOR * self.work_of(now, tenant) * self.tokens
    }

    /// The share of the engine's time that a tenant has lately had, over its weight.
    pub fn work_of(&self, now: Moment, tenant: &Name) -> f64 {
        self.work.get(tenant).map_or(0.0, |share| share.each_second(now))
    }

    /// One of the least urgent class, and of its tenant with the largest share. Of the half that have had their places
    /// longest, the one that has been idle longest goes, since that is what the engine will evict.
    fn next_to_go(&self, now: Moment) -> Option<(ThreadId, &Place)> {
        let priority = self.places.values().map(|it| it.priority).min()?;
        let tenants: BTreeSet<_> =
            self.places.values().filter(|it| it.priority == priority).map(|it| &it.tenant).collect();
        let tenant = tenants.into_iter().max_by_key(|tenant| self.share_of(now, tenant) as u64)?;
        let mut places: Vec<_> =
            self.iter().filter(|(_, it)| it.priority == priority && it.tenant == *tenant).collect();
        places.sort_by_key(|(_, it)| it.since);
        places.truncate(places.len().div_ceil(2));
        places.into_iter().min_by_key(|(_, it)| it.idle.as_ref().map_or(Moment::NEVER, |lease| lease.start))
    }

    fn remove_next(&mut self, now: Moment) {
        self.next_to_go(now).map(|(thread, _)| thread).into_iter().for_each(|thread| self.remove(thread));
    }

    pub fn remove(&mut self, thread: ThreadId) {
        let Some(place) = self.places.remove(&thread) else { return };
        self.drop_blocks(place.hashes.into_iter());
        // Sums of floats drift.
        self.tokens = if self.places.is_empty() { 0.0 } else { self.tokens - place.tokens };
    }

    fn drop_blocks(&mut self, hashes: impl Iterator<Item = u64>) {
        for hash in hashes {
            match self.blocks.get_mut(&hash) {
                Some((count @ 2.., tokens)) => {
                    (*count, self.tokens) = (*count - 1, self.tokens + f64::from(*tokens))
                }
                _ => drop(self.blocks.remove(&hash)),
            }
        }
    }

    pub fn handle_idle(&mut self, now: Moment, thread: ThreadId, lease_seconds: f64, position: f64) {
        if let Some(place) = self.places.get_mut(&thread) {
            place.idle = Some(now..now.plus_seconds(lease_seconds));
            place.position = Some(position);
            blend(&mut self.mean_lease_seconds, lease_seconds, 0.1);
        }
    }

    pub fn handle_sent(&mut self, thread: ThreadId) {
        self.places.entry(thread).and_modify(|place| place.position = None);
    }

    /// Whether reading its prompt now would evict a session that has a place.
    ///
    /// One that has lost its place stays in the cache until all the others have had a turn since its last.
    pub fn would_evict(&self, claim: &Claim, prefixes: &Prefixes, cache: Cache) -> bool {
        let mut positions = self.places.values().filter_map(|it| it.position);
        if cache.slots.is_some() {
            return positions.next().is_some();
        }
        let added_tokens = self.added_tokens(claim);
        let mut depths = positions.map(|it| prefixes.depth(it));
        depths.any(|depth| depth <= cache.tokens && depth + added_tokens > FULL_SHARE * cache.tokens)
    }

    pub fn end_leases(&mut self, now: Moment) {
        let ended = self.iter().filter(|(_, place)| place.has_ended(now));
        ended
            .map(|(thread, _)| thread)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|thread| self.remove(thread));
    }

    /// A request with no place has ended. Its tokens push idle places towards eviction for as long as a lease lasts.
    pub fn handle_other(&mut self, now: Moment, tokens: f64, running_seconds: f64) {
        self.others.add(now, tokens * (running_seconds + self.mean_lease_seconds));
    }

    pub fn handle_work(&mut self, now: Moment, claim: &Claim, seconds: f64) {
        if self.work.len() >= MOST_TENANTS {
            self.work.clear();
        }
        self.work.entry(claim.tenant.clone()).or_default().add(now, seconds / claim.weight);
    }
}

impl Place {
    pub fn has_ended(&self, now: Moment) -> bool {
        self.idle.as_ref().is_some_and(|lease| lease.end <= now)
    }
}
