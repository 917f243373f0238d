//! Who waits, and in what order: classes by priority, tenants and then their keys by tokens, then each key's own order.

mod allowance;
mod classes;
mod closed_loop;
mod keys;
mod lane;
mod line;
mod overload;
mod pools;
mod tenants;
mod turns;

pub(crate) use classes::{ClassId, ClassState, Classes};
pub(crate) use lane::{Entry, Lane, LaneId, LaneKey, Lanes, Waiter};
pub(crate) use line::Rank;
pub(crate) use pools::{PoolId, Pools};
pub(crate) use tenants::{Split, TenantId, Tenants};
