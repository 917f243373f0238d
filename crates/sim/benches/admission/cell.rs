//! One engine profile with one trace, and the runs that can be made of them.

use std::time::Duration;

use weir_sim::{Capacity, Job, Profile, Request, Scenario, poisson};
use weir_types::Moment;

pub const SEEDS: [u64; 5] = [1, 2, 3, 4, 5];
pub const SECONDS: f64 = 300.0;
const CAPACITY_SECONDS: f64 = 1500.0;
pub const CAP_QUEUE_TIMEOUT: Duration = Duration::from_millis(1200);
pub const CAPS: [u32; 21] =
    [2, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384];

#[derive(Clone)]
pub struct Cell<'a> {
    pub name: String,
    pub profile: Profile,
    pub jobs: &'a [Job],
    pub capacity: Capacity,
    has_metrics: bool,
}

impl<'a> Cell<'a> {
    pub fn grid(traces: &'a [(&str, Vec<Job>)], has_metrics: bool, noise: f64) -> Vec<Self> {
        let cell = |profile: Profile, (trace, jobs): &'a (&str, Vec<Job>)| Self {
            name: format!("{}, {trace}", profile.name),
            profile: Profile { noise, ..profile },
            jobs,
            capacity: Capacity::of(profile, jobs, CAPACITY_SECONDS),
            has_metrics,
        };
        Profile::GPUS
            .into_iter()
            .flat_map(|profile| traces.iter().map(move |trace| cell(profile, trace)))
            .collect()
    }

    pub fn with_jobs<'b>(&self, name: &str, jobs: &'b [Job]) -> Cell<'b> {
        let name = format!("{}, {name}", self.profile.name);
        Cell {
            name,
            profile: self.profile,
            jobs,
            capacity: Capacity::of(self.profile, jobs, CAPACITY_SECONDS),
            has_metrics: self.has_metrics,
        }
    }

    /// Poisson arrivals at `load` times capacity. The tenant is named after the class.
    pub fn requests(&self, load: f64, class: &str, seed: u64) -> Vec<Request> {
        poisson(self.jobs, load * self.capacity.requests, seed)
            .take_while(|job| job.arrival.seconds() < SECONDS)
            .map(|job| Request::new(job, class, class))
            .collect()
    }

    pub fn scenario(&self, requests: Vec<Request>, seed: u64) -> Scenario {
        let scenario = Scenario::new(&[self.profile], requests, seed);
        Scenario { scrape_interval: scenario.scrape_interval.filter(|_| self.has_metrics), ..scenario }
    }

    pub fn chat(&self, load: f64, seed: u64) -> Scenario {
        self.scenario(self.requests(load, "interactive", seed), seed)
    }

    /// Chat at 0.4x and batch at 2x. It stops soon after the arrivals, with batch work left in the queue.
    pub fn flood(&self, streamed: bool, seed: u64) -> Scenario {
        let mut requests = self.requests(0.4, "interactive", seed);
        let batch = self.requests(2.0, "batch", seed + 100);
        requests.extend(batch.into_iter().map(|request| Request { streamed, ..request }));
        Scenario { until: Moment::from_seconds(SECONDS + 120.0), ..self.scenario(requests, seed) }
    }
}
