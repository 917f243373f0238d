//! A backend as operators see it.

use weir_types::{Moment, OwnLoad};

use super::{Availability, Backend, Demand, Flight, Membership};
use crate::{BackendId, BackendSnapshot, Learned};

impl Backend {
    pub fn snapshot(&self, now: Moment, id: BackendId, demand: Demand) -> BackendSnapshot {
        let behind = |flight: &Flight| {
            Some(self.seconds_behind(flight, self.allowed_gap(flight.job.objective.gap_allowance()?)))
        };
        BackendSnapshot {
            id,
            name: self.settings.name.clone(),
            healthy: self.health.availability() == Availability::Healthy
                && self.membership != Membership::Joining,
            failing: self.health.is_failing(),
            draining: self.settings.drain || self.membership == Membership::Removed,
            load: self.own_load(now),
            learned: Learned { unstreamed_limit: self.unstreamed_limit(demand), ..self.model.learned() },
            unacknowledged_tokens: self.unacknowledged_prefill.prompt_tokens as u64,
            prefill_window_tokens: (demand.window_seconds() / self.model.cost.prices().prompt_token) as u64,
            pace_debt_ms: self.flights().filter_map(behind).fold(0.0, f64::max) * 1e3,
            speed_floor: demand.gap_seconds.map(|gap| self.allowed_gap(gap).recip()),
            kv_tokens_used: self.kv_tokens() as u64,
            session_tokens: self.places.tokens() as u64,
            expected_cached_tokens: self.model.prefixes.expected_tokens,
            evicted_tokens: self.model.prefixes.missed_tokens,
        }
    }

    fn unstreamed_limit(&self, demand: Demand) -> Option<u32> {
        let (fixed, sequences) = (self.model.cost.prices().step, self.running().sequences);
        self.model.cost.step_error().filter(|_| self.streams == 0 && sequences > 0.0)?;
        Some((sequences * (self.longest_step(demand) - fixed) / (self.step_seconds() - fixed)) as u32)
    }

    pub fn own_load(&self, now: Moment) -> OwnLoad {
        let lengths = || self.flights().map(|flight| f64::from(flight.prompt_tokens) + flight.output_tokens);
        let tokens: f64 = lengths().sum();
        let mut speeds: Vec<f64> =
            self.flights().filter_map(|flight| flight.tokens_per_second(now)).collect();
        speeds.sort_by(f64::total_cmp);
        OwnLoad {
            in_flight: self.in_flight(),
            tokens_in_flight: tokens as u64,
            mean_sequence_tokens: (self.in_flight() > 0).then(|| tokens / f64::from(self.in_flight())),
            longest_sequence_tokens: lengths().map(|tokens| tokens as u32).max(),
            median_stream_tokens_per_second: speeds.get(speeds.len() / 2).copied(),
            slowest_stream_tokens_per_second: speeds.first().copied(),
        }
    }
}

impl Flight {
    fn tokens_per_second(&self, now: Moment) -> Option<f64> {
        let stream = self.stream.filter(|stream| stream.events > 1 && now > stream.first_token)?;
        Some((self.output_tokens - 1.0) / now.seconds_since(stream.first_token))
    }
}
