//! An engine model, workloads and traces, all pure and seeded.

mod engine;
mod job;
mod profile;
mod retime;
mod trace;
mod workload;

pub use engine::{Engine, Finished, Stats, Step, Token, TooLong, Truth};
pub use job::{Job, Prefix};
pub use profile::Profile;
pub use retime::{mean_rate, poisson, replay};
pub use trace::{TraceError, read_trace};
pub use workload::{Workload, agent_sessions};
