//! Explains what the ledger holds.
