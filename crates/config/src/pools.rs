//! `[pools.NAME]`: places and queues by the length of a request.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use weir_types::Name;

use crate::error::Problems;
use crate::values::{Key, Placed, Tables, Valid, given, unplace};

/// Requests of one range of expected length, kept apart from the others.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pool {
    /// Estimated prompt + output tokens. `None` is unbounded.
    pub max_tokens: Option<u32>,
    /// Across all backends.
    pub concurrency: Option<u32>,
    pub queue_limit: Option<u32>,
    pub queue_timeout: Option<Duration>,
    /// Whether other pools may use its idle places.
    pub lend: bool,
    /// For the largest pool: refuse requests over `max_tokens` rather than take them.
    pub refuse_larger: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [pools.NAME] table")]
pub struct WrittenPool {
    max_tokens: Placed<u32>,
    concurrency: Key<u32>,
    queue_limit: Option<u32>,
    queue_timeout: Key<Duration>,
    lend: bool,
    refuse_larger: Option<Spanned<bool>>,
}

pub fn merge(written: Tables<WrittenPool>, problems: &mut Problems) -> BTreeMap<Name, Pool> {
    let size = |pool: &WrittenPool| pool.max_tokens.as_ref().map_or(u32::MAX, |key| key.get_ref().0);
    let largest = written.values().map(size).max();
    let mut pools: BTreeMap<Name, Pool> = BTreeMap::new();
    for (Valid(name), written) in written {
        let (size_at, max_tokens) = unplace(written.max_tokens);
        let refuse_at = written.refuse_larger.as_ref().map(|key| key.span().start);
        let pool = Pool {
            max_tokens: given(max_tokens),
            concurrency: given(written.concurrency),
            queue_limit: written.queue_limit,
            queue_timeout: given(written.queue_timeout),
            lend: written.lend,
            refuse_larger: written.refuse_larger.is_some_and(Spanned::into_inner),
        };
        if let Some((other, _)) = pools.iter().find(|(_, other)| other.max_tokens == pool.max_tokens) {
            let message =
                format!("pools.{name} has the same max_tokens as pools.{other}, so one gets nothing");
            problems.add(size_at, message);
        }
        if pool.refuse_larger && pool.max_tokens != largest {
            let message =
                format!("pools.{name}: refuse_larger is for the largest pool, and needs max_tokens");
            problems.add(refuse_at, message);
        }
        pools.insert(name, pool);
    }
    pools
}
