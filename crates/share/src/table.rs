//! The flights that can be joined and the answers that are cached, and what a request does about them.

use weir_config::Sharing;
use weir_types::Moment;

use super::cache::{ExpiringCache, Occupancy};
use super::{Alias, Directive, Eligibility, Key};
use crate::Map;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict<A> {
    Hit(A),
    Joined,
    /// Nobody has its answer. It flies, and is then [`Table::announce`]d.
    Lead,
    /// It flies, and nobody is to know.
    Alone,
    /// Its idempotency key is taken by another body.
    Conflict,
}

/// Beside each flight `F` and answer `A` is the digest of its request.
pub struct Table<F, A> {
    joins: bool,
    flying: Map<Key, (Key, F)>,
    /// With the answer's size.
    kept: ExpiringCache<(Key, A, usize)>,
    pub hits: u64,
    /// Requests that the cache could have answered, and did not.
    pub misses: u64,
}

impl<F: Clone, A: Clone> Table<F, A> {
    pub fn new(settings: &Sharing) -> Self {
        let kept = ExpiringCache::new(settings.cache_ttl, settings.cache_bytes, 1);
        Self { joins: settings.join, flying: Map::default(), kept, hits: 0, misses: 0 }
    }

    /// `try_join` says whether the flight took the request in. It may be too late for that.
    pub fn decide(
        &mut self,
        now: Moment,
        eligibility: &Eligibility,
        mut try_join: impl FnMut(&F) -> bool,
    ) -> Verdict<A> {
        self.kept.expire(now);
        let is_taken = |Alias { key, .. }| {
            let kept = self.kept.get(&key).map(|(digest, ..)| digest);
            kept.chain(self.flying.get(&key).map(|(digest, _)| digest))
                .any(|digest| *digest != eligibility.digest)
        };
        match eligibility.directive {
            _ if eligibility.aliases().any(is_taken) => return Verdict::Conflict,
            Directive::NoStore => return Verdict::Alone,
            Directive::NoCache => return Verdict::Lead,
            Directive::Any => {}
        }
        for Alias { key, .. } in eligibility.aliases() {
            let kept = self.kept.get(&key).next().cloned();
            if let Some((_, answer, bytes)) = kept {
                // An idempotency key that is new gets this answer from now on.
                let earlier = eligibility.aliases().take_while(|alias| alias.key != key);
                self.keep(now, eligibility.digest, earlier, &answer, bytes);
                self.hits += 1;
                return Verdict::Hit(answer);
            }
            let joined = self.flying.get(&key).filter(|(_, flight)| self.joins && try_join(flight));
            if let Some((_, flight)) = joined.cloned() {
                self.announce(eligibility, &flight);
                return Verdict::Joined;
            }
        }
        Verdict::Lead
    }

    /// Later requests find `flight`, in place of any other of the same name.
    pub fn announce(&mut self, eligibility: &Eligibility, flight: &F) {
        self.misses += u64::from(
            eligibility.directive == Directive::Any && eligibility.aliases().any(|alias| alias.is_kept),
        );
        self.flying
            .extend(eligibility.aliases().map(|alias| (alias.key, (eligibility.digest, flight.clone()))));
    }

    /// Owed for the aliases of every request that led or joined a flight.
    pub fn withdraw(&mut self, aliases: &[Alias], is_the_flight: impl Fn(&F) -> bool) {
        for Alias { key, .. } in aliases {
            if self.flying.get(key).is_some_and(|(_, flight)| is_the_flight(flight)) {
                self.flying.remove(key);
            }
        }
    }

    /// Only for an answer that is whole.
    pub fn keep(
        &mut self,
        now: Moment,
        digest: Key,
        aliases: impl Iterator<Item = Alias>,
        answer: &A,
        bytes: usize,
    ) {
        for alias in aliases.filter(|alias| alias.is_kept) {
            self.kept.put(now, alias.key, (digest, answer.clone(), bytes), bytes);
        }
    }

    /// Also frees what has expired.
    pub fn occupancy(&mut self, now: Moment) -> Occupancy {
        self.kept.expire(now);
        self.kept.occupancy()
    }
}
