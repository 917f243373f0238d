//! Stores, samples, rolls up and queries records and signals.
