//! Explains what the ledger holds.

pub mod audit;
pub mod probe;
