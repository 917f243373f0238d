//! The keys that operators make. Only their hashes are kept.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_config::{Budget, Pattern};
use weir_types::Name;

pub const KEY_PREFIX: &str = "weir_";
/// With those that are revoked or expired.
const MAX_KEYS: usize = 200_000;
/// A gateway that comes back after a longer time than this could bring a revoked key back with it.
const REMEMBERED_FOR: Duration = Duration::from_hours(400 * 24);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Key {
    /// A key is random and long, so a plain hash cannot be undone.
    pub hash: Name,
    pub tenant: Name,
    pub name: Name,
    pub created_at: Timestamp,
    pub changed_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
    /// None at all stands for every model.
    pub models: Vec<Pattern>,
    pub budget: Option<Budget>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("the tenant {0} already has a key named {1}; revoke it first, or choose another name")]
    Taken(Name, Name),
    #[error("the tenant {0} has no key named {1}")]
    Unknown(Name, Name),
    #[error("there are {MAX_KEYS} keys, which is the limit; those that ended in the last 400 days count too")]
    TooMany,
}

pub fn secret_from(random: [u8; 32]) -> String {
    format!("{KEY_PREFIX}{}", &blake3::Hash::from_bytes(random).to_hex()[..48])
}

impl Key {
    pub fn new(secret: &str, tenant: Name, name: Name, now: Timestamp) -> Self {
        Self {
            hash: blake3::hash(secret.as_bytes()).to_hex().as_str().into(),
            tenant,
            name,
            created_at: now,
            changed_at: now,
            expires_at: None,
            revoked_at: None,
            models: Vec::new(),
            budget: None,
        }
    }

    pub fn works_at(&self, now: Timestamp) -> bool {
        self.revoked_at.is_none() && self.expires_at.is_none_or(|at| now < at)
    }

    /// It stands over this one, also where this gateway's clock is behind.
    pub fn changed(&self, now: Timestamp, change: impl FnOnce(&mut Self)) -> Self {
        let later = self.changed_at.checked_add(Duration::from_nanos(1)).unwrap_or(now);
        let mut key = Self { changed_at: now.max(later), ..self.clone() };
        change(&mut key);
        key
    }

    /// The higher one stands. Nothing undoes a revocation.
    fn version(&self) -> (bool, Timestamp) {
        (self.revoked_at.is_some(), self.changed_at)
    }

    fn is_forgotten(&self, now: Timestamp) -> bool {
        let ended_at = self.revoked_at.or(self.expires_at);
        ended_at.is_some_and(|at| at.checked_add(REMEMBERED_FOR).is_ok_and(|until| until < now))
    }
}

#[derive(Debug, Default)]
pub struct Keys {
    by_hash: HashMap<[u8; 32], Arc<Key>>,
    /// By tenant and name. Two gateways can each make one of the same name before they hear of each other.
    by_name: BTreeMap<(Name, Name), Vec<[u8; 32]>>,
}

impl Keys {
    pub fn is_empty(&self) -> bool {
        self.by_hash.is_empty()
    }

    /// Also one that no longer works.
    pub fn find(&self, secret: &[u8]) -> Option<&Arc<Key>> {
        self.by_hash.get(blake3::hash(secret).as_bytes())
    }

    /// By tenant and name.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Key>> {
        self.by_name.values().flatten().filter_map(|hash| self.by_hash.get(hash))
    }

    /// Those that are not revoked.
    pub fn named(&self, tenant: &Name, name: &Name) -> impl Iterator<Item = &Arc<Key>> {
        let hashes = self.by_name.get(&(tenant.clone(), name.clone())).into_iter().flatten();
        hashes.filter_map(|hash| self.by_hash.get(hash)).filter(|key| key.revoked_at.is_none())
    }

    pub fn has_tenant(&self, tenant: &Name) -> bool {
        let mut from_there = self.by_name.range((tenant.clone(), Name::default())..);
        from_there.next().is_some_and(|((first, _), _)| first == tenant)
    }

    /// The entries that make a new key. It replaces an expired one of its name.
    pub fn plan_adding(&self, key: Key) -> Result<Vec<Key>, KeyError> {
        let (now, namesakes) = (key.created_at, || self.named(&key.tenant, &key.name));
        if namesakes().any(|other| other.works_at(now)) {
            return Err(KeyError::Taken(key.tenant.clone(), key.name.clone()));
        }
        if self.by_hash.len() >= MAX_KEYS {
            return Err(KeyError::TooMany);
        }
        let replaced = namesakes().map(|old| old.changed(now, |old| old.revoked_at = Some(now)));
        Ok(replaced.chain([key.clone()]).collect())
    }

    /// The entries that change each key of this name.
    pub fn plan_change(
        &self,
        (tenant, name): (&Name, &Name),
        now: Timestamp,
        change: impl Fn(&mut Key),
    ) -> Result<Vec<Key>, KeyError> {
        let changed: Vec<_> = self.named(tenant, name).map(|key| key.changed(now, &change)).collect();
        if changed.is_empty() { Err(KeyError::Unknown(tenant.clone(), name.clone())) } else { Ok(changed) }
    }

    /// Returns whether it was news.
    pub fn merge(&mut self, key: &Key) -> bool {
        let Ok(hash) = blake3::Hash::from_hex(key.hash.as_str()).map(<[u8; 32]>::from) else { return false };
        match self.by_hash.get(&hash) {
            Some(known) if known.version() >= key.version() => return false,
            Some(_) => {}
            None => self.by_name.entry((key.tenant.clone(), key.name.clone())).or_default().push(hash),
        }
        self.by_hash.insert(hash, Arc::new(key.clone()));
        true
    }

    /// The newest stays, since with none left the gateway would serve anyone.
    pub fn forget_old(&mut self, now: Timestamp) {
        let newest = self.by_hash.values().map(|key| key.created_at).max();
        self.by_hash.retain(|_, key| !key.is_forgotten(now) || Some(key.created_at) == newest);
        self.by_name.retain(|_, hashes| {
            hashes.retain(|hash| self.by_hash.contains_key(hash));
            !hashes.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(number * 86_400).unwrap()
    }

    fn key(secret: &str, made: i64) -> Key {
        Key::new(secret, "acme".into(), "ann".into(), day(made))
    }

    #[test]
    fn a_revocation_stands_in_any_order_and_whatever_the_clocks_say() {
        let made = key("s", 5);
        let revoked = made.changed(day(1), |key| key.revoked_at = Some(day(1)));
        let extended = made.changed(day(9), |key| key.expires_at = Some(day(99)));
        for seed in 0..20 {
            let mut entries = [&made, &revoked, &extended, &made];
            fastrand::Rng::with_seed(seed).shuffle(&mut entries);
            let mut keys = Keys::default();
            entries.iter().for_each(|entry| _ = keys.merge(entry));
            assert_eq!(**keys.find(b"s").unwrap(), revoked);
            assert_eq!(keys.all().count(), 1);
        }
    }

    #[test]
    fn a_name_is_free_once_its_key_has_ended_and_revoking_it_ends_every_key_of_it() {
        let mut keys = Keys::default();
        keys.merge(&Key { expires_at: Some(day(2)), ..key("old", 0) });
        assert!(matches!(keys.plan_adding(key("new", 1)), Err(KeyError::Taken(..))));
        keys.plan_adding(key("new", 2)).unwrap().iter().for_each(|entry| assert!(keys.merge(entry)));
        keys.merge(&key("made elsewhere", 2));
        let name = (&"acme".into(), &"ann".into());
        let revoked = keys.plan_change(name, day(3), |key| key.revoked_at = Some(day(3))).unwrap();
        revoked.iter().for_each(|entry| assert!(keys.merge(entry)));
        assert_eq!((revoked.len(), keys.all().filter(|key| key.works_at(day(1))).count()), (2, 0));
        assert!(matches!(keys.plan_change(name, day(4), |_| {}), Err(KeyError::Unknown(..))));
    }

    #[test]
    fn ended_keys_are_forgotten_but_never_all() {
        let mut keys = Keys::default();
        (0..3).for_each(|n| _ = keys.merge(&Key { revoked_at: Some(day(9)), ..key(&n.to_string(), n) }));
        keys.forget_old(day(400));
        assert_eq!(keys.all().count(), 3);
        keys.forget_old(day(500));
        assert_eq!(keys.all().count(), 1);
    }
}
