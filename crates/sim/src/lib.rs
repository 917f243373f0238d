//! An engine model, workloads, traces and a runner in virtual time, all pure and seeded.

mod agents;
mod capacity;
mod engine;
mod job;
mod profile;
mod retime;
mod runner;
mod scenario;
mod staging;
mod trace;
mod workload;

pub use agents::{AgentJob, Sessions, Turn};
pub use capacity::Capacity;
pub use engine::{Engine, Finished, Stats, Step, Token, TooLong, Truth};
pub use job::{CommonPrefix, Job, Prefix};
pub use profile::{Drift, PrefixCache, Profile};
pub use retime::{mean_rate, poisson, replay};
pub use runner::{AgentsScore, Client, Played, Run};
pub use scenario::{Fault, FaultKind, Request, Routing, Scenario};
pub use staging::{HEALTHY, INCIDENTS, Staging};
pub use trace::{TraceError, read_sessions, read_trace};
pub use workload::{Workload, agent_sessions};
