//! Incidents with a known cause, and healthy traffic, on which to measure diagnoses and alerts.
//!
//! The seed picks the engine, the mode, whether there are metrics, and how severe the trouble is.

mod healthy;
mod incidents;

use std::time::Duration;

use fastrand::Rng;
use weir_types::Moment;

pub use self::healthy::HEALTHY;
pub use self::incidents::INCIDENTS;
use crate::{Capacity, Job, Profile, Request, Scenario, Workload, poisson};

/// Of a run, the share that passes before the trouble starts.
const CALM_SHARE: f64 = 0.3;
const TENANTS: [&str; 3] = ["web", "mobile", "support"];

#[derive(Clone, Copy)]
pub struct Staging {
    pub name: &'static str,
    /// The id of the finding that names its cause. `None` for healthy traffic.
    pub cause: Option<&'static str>,
    /// The variant of that finding, where the id alone does not name the cause.
    pub variant: Option<&'static str>,
    /// Whether the trouble waits until [`Self::onset`], or is there from the start.
    pub has_calm: bool,
    arrange: fn(&mut Stage),
}

impl Staging {
    /// It stops after `seconds`, in the middle of things, with requests still open.
    pub fn scenario(&self, seconds: f64, seed: u64) -> Scenario {
        let mut random = Rng::with_seed(
            self.name.bytes().fold(seed, |hash, byte| hash.wrapping_mul(31) ^ u64::from(byte)),
        );
        let profile = if seed % 3 == 2 { Profile::H100 } else { Profile::A100 };
        let mut stage = Stage {
            scenario: Scenario::new(&[Profile { noise: 0.1 * random.f64(), ..profile }], Vec::new(), seed),
            onset: CALM_SHARE * seconds,
            end: seconds,
            class: if random.bool() { "interactive" } else { "standard" },
            unstreamed_share: if random.u8(..4) == 0 { 0.3 } else { 0.0 },
            random,
        };
        stage.scenario.config.observe = seed % 2 == 1;
        stage.scenario.scrape_interval = stage.scenario.scrape_interval.filter(|_| seed % 5 < 3);
        stage.scenario.detailed_usage = stage.random.u8(..3) == 0;
        stage.scenario.until = Moment::from_seconds(seconds);
        (self.arrange)(&mut stage);
        stage.scenario
    }

    /// When the trouble starts in a run of this length.
    pub fn onset(seconds: f64) -> Moment {
        Moment::from_seconds(CALM_SHARE * seconds)
    }
}

struct Stage {
    scenario: Scenario,
    random: Rng,
    /// These two are seconds from the start.
    onset: f64,
    end: f64,
    class: &'static str,
    unstreamed_share: f64,
}

impl Stage {
    fn between(&mut self, least: f64, most: f64) -> f64 {
        least + (most - least) * self.random.f64()
    }

    fn engine(&mut self) -> &mut Profile {
        &mut self.scenario.engines[0]
    }

    fn replicas(&mut self, count: usize) {
        let engines = vec![*self.engine(); count];
        self.scenario.config.backends = Scenario::new(&engines, Vec::new(), 0).config.backends;
        self.scenario.engines = engines;
    }

    /// For a cause that shows only in the engine's metrics.
    fn needs_metrics(&mut self) {
        self.scenario.scrape_interval = Some(Duration::from_millis(500));
    }

    fn jobs(&mut self, workload: Workload) -> Vec<Job> {
        workload.jobs(2000, self.random.u64(..))
    }

    /// The requests a second that are between these shares of all the engines' capacity.
    fn rate(&mut self, jobs: &[Job], least: f64, most: f64) -> f64 {
        let one = Capacity::of(*self.engine(), jobs, 100.0).requests;
        self.between(least, most) * one * self.scenario.engines.len() as f64
    }

    fn arrivals(&mut self, jobs: &[Job], per_second: f64, (from, to): (f64, f64)) -> Vec<Job> {
        let later = |job: Job| Job { arrival: job.arrival.plus_seconds(from), ..job };
        poisson(jobs, per_second, self.random.u64(..))
            .map(later)
            .take_while(|job| job.arrival.seconds() < to)
            .collect()
    }

    /// Adds requests of the usual tenants, and returns them.
    fn send(&mut self, jobs: &[Job], per_second: f64, span: (f64, f64)) -> &mut [Request] {
        let first = self.scenario.requests.len();
        for job in self.arrivals(jobs, per_second, span) {
            let mut request = Request::new(job, TENANTS[self.random.usize(..TENANTS.len())], self.class);
            request.streamed &= self.random.f64() >= self.unstreamed_share;
            self.scenario.requests.push(request);
        }
        &mut self.scenario.requests[first..]
    }

    /// Chat for the whole run, at a load between these. Returns its lengths and its rate.
    fn chat(&mut self, least: f64, most: f64) -> (Vec<Job>, f64) {
        let jobs = self.jobs(Workload::Chat);
        let rate = self.rate(&jobs, least, most);
        self.send(&jobs, rate, (0.0, self.end));
        (jobs, rate)
    }

    fn trouble(&self) -> (f64, f64) {
        (self.onset, self.end)
    }

    /// Changes this share of the requests that arrive once the trouble has started.
    fn afflict(&mut self, share: f64, mut change: impl FnMut(&mut Request, &mut Rng)) {
        for request in &mut self.scenario.requests {
            if request.job.arrival.seconds() >= self.onset && self.random.f64() < share {
                change(request, &mut self.random);
            }
        }
    }
}
