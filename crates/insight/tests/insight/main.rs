//! `report` and `why` over a real ledger.
#![cfg(test)]

mod alerts;
mod compare;
mod incident;
mod report;
mod watched;
mod why;
