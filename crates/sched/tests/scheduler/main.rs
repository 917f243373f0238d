//! The scheduler in virtual time, with the test playing the engines.
#![allow(clippy::unwrap_used, clippy::panic)]

mod degrade;
mod estimates;
mod fleet;
mod gates;
mod health;
mod invariants;
mod order;
mod patience;
mod ranks;
mod reconfiguring;
mod refusals;
mod retries;
mod rig;
mod routing;
mod silence;
mod timeouts;
