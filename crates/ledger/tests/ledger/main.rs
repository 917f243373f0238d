//! The ledger through its public handles, on real files.
#![cfg(test)]

mod access_log;
mod both_stores;
mod bounded;
mod displaced;
mod rates;
mod responses;
mod retention;
mod sql;
mod summaries;
mod support;
mod unusable;
mod usage;
mod writing;
