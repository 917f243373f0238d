//! The life of the process: its start, its settings and keys as they change, its chores, and its end.

pub mod addresses;
pub mod control;
pub mod credentials;
pub mod data_dir;
pub mod ledger_options;
pub mod lifecycle;
pub mod upkeep;
