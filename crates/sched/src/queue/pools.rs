//! Pools keep requests of different lengths from taking each other's places.

use weir_config::{Config, Pool};
use weir_types::{Name, Reason};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PoolId(usize);

#[derive(Debug)]
pub(crate) struct PoolState {
    pub name: Name,
    pub settings: Pool,
    pub queued: u32,
    pub in_flight: u32,
}

/// Shortest first.
#[derive(Debug)]
pub(crate) struct Pools(Vec<PoolState>);

impl Pools {
    pub fn new(config: &Config) -> Self {
        let state = |(name, settings)| PoolState { name, settings, queued: 0, in_flight: 0 };
        let mut pools: Vec<_> = config.pools.clone().into_iter().map(state).collect();
        pools.sort_by_key(|pool| pool.settings.max_tokens.unwrap_or(u32::MAX));
        Self(pools)
    }

    pub fn iter(&self) -> impl Iterator<Item = &PoolState> {
        self.0.iter()
    }

    pub fn choose(&self, tokens: u32) -> Result<Option<PoolId>, Reason> {
        let fits = |pool: &PoolState| pool.settings.max_tokens.is_none_or(|max| tokens <= max);
        match (self.0.iter().position(fits), self.0.last()) {
            (Some(index), _) => Ok(Some(PoolId(index))),
            (None, Some(largest)) if largest.settings.refuse_larger => Err(Reason::TooLargeForPools),
            (None, _) => Ok(self.0.len().checked_sub(1).map(PoolId)),
        }
    }

    /// A pool may always fill its own places, even while it has lent some: it never waits for a borrower.
    pub fn has_place(&self, id: PoolId) -> bool {
        self[id].spare() > 0 || {
            let lendable = |pool: &PoolState| match pool.spare() {
                spare @ ..=0 => spare,
                spare if pool.settings.lend && pool.settings.concurrency.is_some() && pool.queued == 0 => {
                    spare
                }
                _ => 0,
            };
            self.0.iter().map(lendable).sum::<i64>() > 0
        }
    }
}

impl PoolState {
    /// Negative while it borrows.
    fn spare(&self) -> i64 {
        i64::from(self.settings.concurrency.unwrap_or(u32::MAX)) - i64::from(self.in_flight)
    }

    pub fn is_overfull(&self) -> bool {
        self.settings.queue_limit.is_some_and(|limit| self.queued > limit)
    }
}

index_by!(Pools.0[PoolId.0] -> PoolState);
