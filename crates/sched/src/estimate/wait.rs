//! The work that has left one lane of the queue, and the time that took while anyone was in it.

use weir_model::Work;
use weir_types::Moment;

const MEMORY_SECONDS: f64 = 10.0;
/// A lane that moves slowly is remembered for at least this many departures.
const MEMORY_REQUESTS: f64 = 40.0;
const REQUESTS_TO_TRUST: f64 = 5.0;

#[derive(Debug, Default)]
pub(crate) struct Drain {
    /// Fading sums.
    pub work: Work,
    requests: f64,
    seconds: f64,
    /// Time with anyone in line since the last dispatch.
    standing_seconds: f64,
    occupied_since: Option<Moment>,
}

impl Drain {
    pub fn set_occupied(&mut self, now: Moment, occupied: bool) {
        self.standing_seconds = self.availability(now);
        self.occupied_since = occupied.then_some(now);
    }

    pub fn handle_dispatch(&mut self, now: Moment, work: Work) {
        let seconds = self.availability(now);
        let kept = (-seconds / MEMORY_SECONDS).exp().max(1.0 - MEMORY_REQUESTS.recip());
        self.work = self.work * kept + work;
        self.requests = self.requests * kept + 1.0;
        self.seconds = self.seconds * kept + seconds;
        self.standing_seconds = 0.0;
        self.occupied_since = self.occupied_since.map(|_| now);
    }

    pub fn is_measured(&self) -> bool {
        self.requests >= REQUESTS_TO_TRUST
    }

    pub fn seconds(&self, now: Moment) -> f64 {
        self.seconds + self.availability(now)
    }

    pub fn mean_work(&self) -> Option<Work> {
        (self.requests > 0.0).then(|| self.work * self.requests.recip())
    }

    fn availability(&self, now: Moment) -> f64 {
        self.standing_seconds + self.occupied_since.map_or(0.0, |since| now.seconds_since(since))
    }
}
