//! Finds the size of the batch window, by trying each now and then and keeping the one with the quickest answers.
//!
//! Callers that wait for each answer send more when answers are quicker, so that is also the one with most throughput.

use std::time::Duration;

use weir_types::Moment;

/// Of the longest window. The gain need not rise steadily with the size, so each is tried in turn.
const SHARES: [f64; 4] = [1.0, 0.0, 0.25, 0.0625];
/// A window must beat none by this much.
const HANDICAP: f64 = 1.05;
/// A round has this many answers, and lasts for this many of their mean times.
const ROUND_ANSWERS: u32 = 32;
const ROUND_LATENCIES: f64 = 3.0;
/// After this many requests in a row that overlapped no other, there is nobody to wait for.
const LONE_ANSWERS: u32 = 2;
const MOST_ROUNDS_BETWEEN_TRIALS: u32 = 127;

#[derive(Debug, Default)]
pub struct WindowSize {
    /// Places in `SHARES`. They differ during a trial.
    best: usize,
    in_use: usize,
    last_tried: usize,
    /// Of the last round with the best size.
    best_seconds: Option<f64>,
    /// It doubles with each trial that fails.
    rounds_between_trials: u32,
    rounds_since_trial: u32,
    /// Those that arrive before this still meet the last round's batches.
    round_from: Moment,
    answers: u32,
    total_seconds: f64,
    last_end: Moment,
    lone_answers: u32,
}

impl WindowSize {
    pub fn of(&self, longest: Duration) -> Duration {
        if self.lone_answers >= LONE_ANSWERS {
            return Duration::ZERO;
        }
        // Waiting for longer than an answer takes cannot pay.
        let worthwhile = self.best_seconds.map_or(f64::MAX, |seconds| seconds.max(0.001));
        Duration::from_secs_f64(longest.as_secs_f64().min(worthwhile) * SHARES[self.in_use])
    }

    pub fn handle_answer(&mut self, now: Moment, arrived: Moment) {
        let is_alone = arrived >= std::mem::replace(&mut self.last_end, now);
        self.lone_answers = if is_alone { self.lone_answers.saturating_add(1) } else { 0 };
        if arrived < self.round_from {
            return;
        }
        (self.answers, self.total_seconds) =
            (self.answers + 1, self.total_seconds + now.seconds_since(arrived));
        let mean = self.total_seconds / f64::from(self.answers);
        if self.answers >= ROUND_ANSWERS && now.seconds_since(self.round_from) >= ROUND_LATENCIES * mean {
            (self.round_from, self.answers, self.total_seconds) = (now.plus_seconds(mean), 0, 0.0);
            self.end_round(mean);
        }
    }

    fn end_round(&mut self, mean_seconds: f64) {
        let score = |size: usize, seconds: f64| if SHARES[size] > 0.0 { seconds * HANDICAP } else { seconds };
        if self.in_use == self.best {
            (self.best_seconds, self.rounds_since_trial) = (Some(mean_seconds), self.rounds_since_trial + 1);
        } else if self
            .best_seconds
            .is_some_and(|best| score(self.in_use, mean_seconds) < score(self.best, best))
        {
            (self.best, self.best_seconds, self.rounds_since_trial) = (self.in_use, Some(mean_seconds), 0);
        } else {
            self.rounds_between_trials = (2 * self.rounds_between_trials + 1).min(MOST_ROUNDS_BETWEEN_TRIALS);
            self.rounds_since_trial = 0;
        }
        self.in_use = self.best;
        if self.rounds_since_trial >= self.rounds_between_trials {
            let mut next = (1..=SHARES.len()).map(|step| (self.last_tried + step) % SHARES.len());
            self.last_tried = next.find(|size| *size != self.best).unwrap_or(self.best);
            self.in_use = self.last_tried;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of two callers in step, where an answer's time follows from the window, give or take a tenth.
    fn mean_seconds(seed: u64, latency: impl Fn(f64) -> f64) -> f64 {
        let (mut size, mut now, mut random) =
            (WindowSize::default(), Moment::START, fastrand::Rng::with_seed(seed));
        for _ in 0..20_000 {
            let seconds =
                latency(size.of(Duration::from_millis(100)).as_secs_f64()) * (0.9 + 0.2 * random.f64());
            (0..2).for_each(|_| size.handle_answer(now.plus_seconds(seconds), now));
            now = now.plus_seconds(seconds);
        }
        now.seconds() / 20_000.0
    }

    #[test]
    fn a_lone_caller_stops_waiting_until_it_has_company() {
        let (mut size, longest, at) =
            (WindowSize::default(), Duration::from_millis(100), Moment::from_seconds);
        size.handle_answer(at(1.0), at(0.0));
        size.handle_answer(at(2.0), at(1.0));
        assert_eq!(size.of(longest), Duration::ZERO);
        size.handle_answer(at(2.5), at(1.5));
        assert_eq!(size.of(longest), longest);
    }

    #[test]
    fn it_comes_within_two_percent_of_the_best_size_whichever_that_is() {
        type Latency = fn(f64) -> f64;
        let engines: [(Latency, f64); 3] = [
            (|window| 0.2 + window, 0.2),
            (
                |window| {
                    [(0.0, 0.7), (0.01, 1.3), (0.05, 0.4), (1.0, 0.5)]
                        .iter()
                        .find(|it| window <= it.0)
                        .unwrap()
                        .1
                },
                0.4,
            ),
            (|window| if window > 0.0 { 1.3 } else { 0.7 }, 0.7),
        ];
        for (seed, (latency, best)) in (0..5).flat_map(|seed| engines.map(|engine| (seed, engine))) {
            let mean = mean_seconds(seed, latency);
            assert!(mean < 1.02 * best, "{mean} against {best}");
        }
    }
}
