//! Explains what the ledger holds.

pub mod alerts;
pub mod audit;
pub mod compare;
pub mod doctor;
pub mod probe;
pub mod report;
pub mod samples;
mod settings;
pub mod statement;
pub mod text;
pub mod whatif;
pub mod why;
