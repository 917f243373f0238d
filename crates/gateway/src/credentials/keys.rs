//! The tenants' keys and the admin port's tokens.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroU32;
use std::sync::OnceLock;

use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use weir_config::{Access, Config, KeySource};
use weir_types::Name;

use crate::error::StartError;
use crate::store::{Secret, random_secret};

/// A tenant could otherwise test guesses at the others' keys against its own signed ids, far faster than by asking us.
const STRETCH_ROUNDS: NonZeroU32 = NonZeroU32::new(20_000).unwrap();

/// What each key stands for. By keyed hash, so the time that a lookup takes says nothing of a key.
#[derive(Clone, PartialEq)]
pub struct Keys<T> {
    secret: Secret,
    /// `Hash` compares in constant time.
    holders: HashMap<blake3::Hash, T>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    Read,
    Write,
}

impl<T: PartialEq> Keys<T> {
    fn new() -> Result<Self, StartError> {
        // One for the process, so that a reload can tell which keys have changed.
        static SECRET: OnceLock<Secret> = OnceLock::new();
        let drawn = random_secret()?;
        Ok(Self { secret: *SECRET.get_or_init(|| drawn), holders: HashMap::new() })
    }

    /// Gives back the other holder of the same key, if there is one.
    fn add(&mut self, key: &str, holder: T) -> Option<T> {
        let hash = blake3::keyed_hash(&self.secret, key.as_bytes());
        self.holders.insert(hash, holder).filter(|other| self.holders.get(&hash) != Some(other))
    }

    pub fn holder(&self, key: &[u8]) -> Option<&T> {
        (!self.is_empty()).then(|| self.holders.get(&blake3::keyed_hash(&self.secret, key)))?
    }

    pub fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }
}

impl Keys<Name> {
    pub fn of_tenants(config: &Config) -> Result<Self, StartError> {
        let mut keys = Self::new()?;
        for (name, source) in tenants_sources(config) {
            for key in source.read_any()? {
                if let Some(other) = keys.add(&key, name.clone()) {
                    return Err(StartError::SharedKey(other, name.clone()));
                }
            }
        }
        Ok(keys)
    }

    /// For a reload that fails: drops each key that is no longer where `config` keeps it. Says how many.
    pub fn drop_revoked(&mut self, config: &Config) -> usize {
        let still_there = tenants_sources(config).flat_map(|(name, source)| {
            let keys = source.lines().unwrap_or_default().into_iter();
            keys.map(|key| (blake3::keyed_hash(&self.secret, key.as_bytes()), name.clone()))
        });
        let kept: HashMap<_, _> =
            still_there.filter(|(hash, name)| self.holders.get(hash) == Some(name)).collect();
        std::mem::replace(&mut self.holders, kept).len() - self.holders.len()
    }
}

impl Keys<Permission> {
    pub fn of_admins(access: &Access) -> Result<Self, StartError> {
        let mut tokens = Self::new()?;
        for (source, right) in
            [(&access.admin_token, Permission::Write), (&access.read_token, Permission::Read)]
        {
            for token in source.as_ref().map(KeySource::read).transpose()?.unwrap_or_default() {
                if tokens.add(&token, right).is_some() {
                    return Err(StartError::SharedToken);
                }
            }
        }
        Ok(tokens)
    }
}

/// Any gateway with these keys can work it out, and no tenant can that lacks one of them.
pub(super) fn secret_of_keys(config: &Config) -> Option<Secret> {
    let keys = tenants_sources(config).flat_map(|(_, source)| source.lines().unwrap_or_default());
    let (keys, mut secret) = (Vec::from_iter(keys.collect::<BTreeSet<_>>()), Secret::default());
    (!keys.is_empty()).then(|| {
        let (salt, text) = (b"tokenweir response ids", keys.join("\n"));
        pbkdf2::derive(PBKDF2_HMAC_SHA256, STRETCH_ROUNDS, salt, text.as_bytes(), &mut secret);
        secret
    })
}

fn tenants_sources(config: &Config) -> impl Iterator<Item = (&Name, &KeySource)> {
    config.tenants.iter().flat_map(|(name, tenant)| tenant.keys.iter().map(move |source| (name, source)))
}
