//! Learns how soon sessions come back, and from that how long an idle one is worth its place.

use weir_types::Route;

use crate::Map;

const BUCKETS: usize = 18;
const FIRST_BUCKET_SECONDS: f64 = 0.25;
const BUCKET_FACTOR: f64 = 1.5;
const MEMORY_PAUSES: f64 = 1000.0;
/// Until more is known, a session that has come back before is expected within the first buckets: about 10 s.
const PRIOR_BUCKETS: usize = 10;
const PRIOR_PAUSES: f64 = 4.0;

/// What is known of a pause as it begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Pause {
    pub route: Route,
    /// The prompt's tokens, as a power of 16.
    pub size: u32,
    pub calls_tool: bool,
    /// Of the turn before it.
    pub is_first: bool,
    pub is_in_session: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Gaps(Map<Pause, Counts>);

/// Those that began and have not ended in any bucket are longer, or were the last of their session.
#[derive(Debug, Clone, Copy)]
struct Counts {
    began: f64,
    ended: [f64; BUCKETS],
}

impl Pause {
    /// A first turn asks for its place before anything shows whether its session calls tools.
    fn kind(self) -> Self {
        Self { calls_tool: self.calls_tool && !self.is_first, ..self }
    }
}

impl Default for Counts {
    fn default() -> Self {
        let each = PRIOR_PAUSES / PRIOR_BUCKETS as f64;
        Self {
            began: PRIOR_PAUSES,
            ended: std::array::from_fn(|n| if n < PRIOR_BUCKETS { each } else { 0.0 }),
        }
    }
}

impl Gaps {
    pub fn handle_start(&mut self, pause: Pause) {
        let (counts, kept) = (self.0.entry(pause.kind()).or_default(), 1.0 - MEMORY_PAUSES.recip());
        *counts = Counts { began: counts.began * kept + 1.0, ended: counts.ended.map(|count| count * kept) };
    }

    pub fn handle_end(&mut self, pause: Pause, seconds: f64) {
        if let Some(bucket) = (0..BUCKETS).find(|&bucket| seconds <= bucket_seconds(bucket)) {
            self.0.entry(pause.kind()).or_default().ended[bucket] += 1.0;
        }
    }

    /// How long to keep a place. `refill_seconds` is how long the engine would read to fill its cache with such prompts.
    ///
    /// A place saves its prompt's reading if the session comes back. It costs its share of the cache meanwhile, and a
    /// whole cache that stands idle is an engine that does. So the session must be likely to come within that time.
    pub fn lease_seconds(&self, pause: Pause, refill_seconds: f64) -> f64 {
        let Counts { began: mut left, ended } = self.0.get(&pause.kind()).copied().unwrap_or_default();
        let (mut gain, mut before, mut best) = (0.0, 0.0, (0.0, 0.0));
        for (bucket, ended) in ended.into_iter().enumerate() {
            let seconds = bucket_seconds(bucket);
            gain += ended * refill_seconds - (left - ended / 2.0).max(0.0) * (seconds - before);
            (left, before) = (left - ended, seconds);
            if gain > best.0 {
                best = (gain, seconds);
            }
        }
        best.1
    }
}

fn bucket_seconds(bucket: usize) -> f64 {
    FIRST_BUCKET_SECONDS * BUCKET_FACTOR.powi(bucket as i32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_kept_for_gaps_that_are_short_beside_reading_the_cache_again() {
        let lease = |gap_seconds: f64, share_that_returns: f64, refill_seconds: f64| {
            let pause =
                Pause { route: Route::Chat, size: 3, calls_tool: true, is_first: false, is_in_session: true };
            let mut gaps = Gaps::default();
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..2000 {
                gaps.handle_start(pause);
                if random.f64() < share_that_returns {
                    gaps.handle_end(pause, gap_seconds * (0.5 + random.f64()));
                }
            }
            gaps.lease_seconds(pause, refill_seconds)
        };
        assert!((9.0..15.0).contains(&lease(8.0, 0.95, 30.0)));
        assert!((60.0..120.0).contains(&lease(60.0, 0.95, 300.0)));
        assert_eq!([lease(60.0, 0.95, 30.0), lease(8.0, 0.05, 30.0), lease(8.0, 0.95, 0.0)], [0.0; 3]);
    }
}
