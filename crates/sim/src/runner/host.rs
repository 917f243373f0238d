//! An engine as the gateway meets it: up or down, and with metrics to scrape.

use weir_types::{EngineLoad, Moment};

use crate::{Engine, FaultKind, Profile, Stats};

pub(super) struct Host {
    pub engine: Engine,
    pub is_up: bool,
    scraped: Stats,
}

impl Host {
    pub fn new(profile: Profile, seed: u64) -> Self {
        Self { engine: Engine::new(profile, seed), is_up: true, scraped: Stats::default() }
    }

    /// Returns the requests that it loses.
    pub fn suffer(&mut self, now: Moment, fault: FaultKind) -> Vec<u64> {
        match fault {
            FaultKind::Speed(speed) => self.engine.set_speed(speed),
            FaultKind::Hang => self.engine.hang(),
            FaultKind::Resume => self.engine.resume(now),
            FaultKind::Die => {
                self.is_up = false;
                return self.engine.restart(*self.engine.profile());
            }
            FaultKind::Restart(profile) => {
                self.is_up = true;
                return self.engine.restart(profile);
            }
        }
        Vec::new()
    }

    pub fn scrape(&mut self) -> Option<EngineLoad> {
        let now = *self.is_up.then(|| self.engine.stats())?;
        let before = std::mem::replace(&mut self.scraped, now);
        let restarted = now.steps < before.steps;
        let gaps = now.gaps.checked_sub(before.gaps).filter(|gaps| *gaps > 0 && !restarted);
        Some(EngineLoad {
            running: Some(now.running),
            waiting: Some(now.waiting),
            kv_usage: Some(now.kv_usage),
            mean_gap: gaps.map(|gaps| (now.gap_seconds - before.gap_seconds) / gaps as f64),
            progressed: Some(
                now.output_tokens + now.prompt_tokens != before.output_tokens + before.prompt_tokens,
            ),
            restarted,
        })
    }
}
