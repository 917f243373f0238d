//! The simulated engine on a socket, and a load generator.

mod load;
mod server;
mod words;

pub use load::{Load, LoadError, LoadOptions, LoadReport, Percentiles, Sample, SlowRequest};
pub use server::{Faults, MetricsFault, SimEngine, SimEngineOptions};

/// Open-loop load holds far more connections than the usual soft limit of 1,024 files allows.
fn allow_many_connections() {
    let _ = rlimit::increase_nofile_limit(1 << 16);
}
