//! `report` and `why` over a real ledger.
#![cfg(test)]

mod incident;
mod report;
mod why;
