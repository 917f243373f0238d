//! `report` and `why` over a real ledger.
#![cfg(test)]

mod compare;
mod incident;
mod report;
mod why;
