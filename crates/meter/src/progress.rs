//! How far a long answer had come at each time, since its pace changes with the load beside it.

use std::time::Duration;

const FIRST_INTERVAL: Duration = Duration::from_secs(2);
/// With this many counts, every other one goes and the interval doubles.
const MOST_COUNTS: usize = 32;

#[derive(Debug, Clone, Default)]
pub(crate) struct DecodeProgress {
    events: u32,
    doublings: u32,
    /// The events before the end of each interval.
    counts: Vec<u32>,
}

impl DecodeProgress {
    /// `since` is the time from the first token.
    pub fn add_event(&mut self, since: Duration) {
        while since >= self.interval() * (self.counts.len() as u32 + 1) {
            self.counts.push(self.events);
            if self.counts.len() == MOST_COUNTS {
                self.counts = self.counts.iter().copied().skip(1).step_by(2).collect();
                self.doublings += 1;
            }
        }
        self.events = self.events.saturating_add(1);
    }

    fn interval(&self) -> Duration {
        FIRST_INTERVAL.saturating_mul(1 << self.doublings.min(24))
    }

    /// The tokens written by times that cut `span` into equal parts. Empty for a short answer.
    pub fn tokens(&self, span: Duration, output_tokens: u32) -> Vec<u32> {
        let (parts, intervals) = (self.counts.len() + 1, span.div_duration_f64(self.interval()));
        let events_by = |place: usize| match place.checked_sub(1) {
            Some(index) => f64::from(*self.counts.get(index).unwrap_or(&self.events)),
            None => 0.0,
        };
        let tokens_by = |part: usize| {
            let at = intervals * part as f64 / parts as f64;
            let (before, after) = (events_by(at as usize), events_by(at as usize + 1));
            ((before + (after - before) * at.fract()) / f64::from(self.events) * f64::from(output_tokens))
                as u32
        };
        (1..parts).filter(|_| parts > 2).map(tokens_by).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_speeds_up_is_followed_in_bounded_memory() {
        for seconds in [10_u32, 60, 5000] {
            let mut progress = DecodeProgress::default();
            // A token a second for the first half, and then ten.
            let tenths = (0..10 * seconds).filter(|tenth| tenth % 10 == 0 || *tenth >= 5 * seconds);
            tenths.for_each(|tenth| progress.add_event(Duration::from_millis(100) * tenth));
            let total = seconds / 2 * 11;
            let tokens = progress.tokens(Duration::from_secs(seconds.into()), total);
            assert!((4..MOST_COUNTS).contains(&tokens.len()), "{tokens:?}");
            for (part, &found) in (1..).zip(&tokens) {
                let at = f64::from(seconds * part) / (tokens.len() + 1) as f64;
                let real = at + 9.0 * (at - f64::from(seconds) / 2.0).max(0.0);
                assert!((f64::from(found) - real).abs() <= 0.03 * f64::from(total), "{seconds}: {tokens:?}");
            }
        }
    }
}
