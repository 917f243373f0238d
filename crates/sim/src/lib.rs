//! An engine model, workloads, and a runner in virtual time.
