//! How fast one line of the queue moves while anyone is in it.

use weir_types::Moment;

const MEMORY_SECONDS: f64 = 10.0;
/// A line that moves slowly is remembered for at least this many departures.
const MEMORY_REQUESTS: f64 = 40.0;
const PRIOR_TOKENS_PER_SECOND: f64 = 1000.0;
const PRIOR_SECONDS: f64 = 0.05;
const REQUESTS_TO_TRUST: f64 = 5.0;

#[derive(Debug, Default)]
pub(crate) struct DrainRate {
    tokens: f64,
    requests: f64,
    seconds: f64,
    /// Time with anyone in line since the last dispatch.
    standing_seconds: f64,
    occupied_since: Option<Moment>,
}

impl DrainRate {
    pub fn set_occupied(&mut self, now: Moment, occupied: bool) {
        self.standing_seconds = self.standing(now);
        self.occupied_since = occupied.then_some(now);
    }

    pub fn handle_dispatch(&mut self, now: Moment, tokens: f64) {
        let seconds = self.standing(now);
        let kept = (-seconds / MEMORY_SECONDS).exp().max(1.0 - MEMORY_REQUESTS.recip());
        self.tokens = self.tokens * kept + tokens;
        self.requests = self.requests * kept + 1.0;
        self.seconds = self.seconds * kept + seconds;
        self.standing_seconds = 0.0;
        self.occupied_since = self.occupied_since.map(|_| now);
    }

    pub fn is_measured(&self) -> bool {
        self.requests >= REQUESTS_TO_TRUST
    }

    /// Seconds until this much has left the line.
    pub fn seconds_for(&self, now: Moment, tokens: f64) -> f64 {
        let seconds = self.seconds + self.standing(now) + PRIOR_SECONDS;
        tokens * seconds / (self.tokens + PRIOR_TOKENS_PER_SECOND * PRIOR_SECONDS)
    }

    pub fn mean_tokens(&self) -> Option<f64> {
        (self.requests > 0.0).then(|| self.tokens / self.requests)
    }

    fn standing(&self, now: Moment) -> f64 {
        self.standing_seconds + self.occupied_since.map_or(0.0, |since| now.seconds_since(since))
    }
}
