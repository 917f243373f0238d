//! How much an engine can do.

use crate::{Engine, Job, Profile, Step, poisson};

const WARM_UP_SECONDS: f64 = 100.0;

/// What an engine finishes in a second when its own queue is never empty.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub requests: f64,
    pub tokens: f64,
}

impl Capacity {
    /// Measured over `seconds` of virtual time.
    pub fn of(profile: Profile, jobs: &[Job], seconds: f64) -> Self {
        let mut engine = Engine::new(profile, 0);
        let mut supply = poisson(jobs, 1.0, 0).zip(0..);
        let mut step = Step::default();
        let mut done = Self { requests: 0.0, tokens: 0.0 };
        while step.at.seconds() < WARM_UP_SECONDS + seconds {
            let short = (engine.stats().running as usize + 64).saturating_sub(engine.requests());
            for (job, id) in supply.by_ref().take(short) {
                // One that is too long for the engine is no part of its capacity.
                let _ = engine.submit(step.at, id, &job);
            }
            engine.finish_step(&mut step);
            for finished in step.finished.iter().filter(|_| step.at.seconds() > WARM_UP_SECONDS) {
                done.requests += 1.0 / seconds;
                done.tokens +=
                    f64::from(finished.truth.prompt_tokens + finished.truth.output_tokens) / seconds;
            }
        }
        done
    }
}
