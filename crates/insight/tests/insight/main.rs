//! `report`, `why` and `doctor` over a real ledger.
#![cfg(test)]

mod alerts;
mod cached_tokens;
mod compare;
mod doctor;
mod incident;
mod remedies;
mod report;
mod simulated;
mod staged;
mod watched;
mod whatif;
mod why;
