//! The ledger through its public handles, on real files.
#![cfg(test)]

mod support;
mod writing;
