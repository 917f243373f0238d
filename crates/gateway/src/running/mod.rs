//! The life of the process: its start, its chores, and its end.

mod alerting;
pub mod handover;
pub mod lifecycle;
mod observe;
mod upgrade;
mod upkeep;
