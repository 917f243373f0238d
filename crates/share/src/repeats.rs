//! Which requests were seen lately, in a fixed amount of memory.

use weir_types::{Fingerprint, Moment};

const WINDOW_SECONDS: u32 = 600;
/// With [`WAYS`], 512 KiB. When more requests than fit come within the window, the oldest are forgotten early.
const SETS: usize = 8192;
/// One cache line.
const WAYS: usize = 8;

#[derive(Debug, Clone, Copy, Default)]
struct Sighting {
    tag: u32,
    /// The second from which it no longer counts.
    until: u32,
}

pub struct Repeats(Vec<[Sighting; WAYS]>);

impl Default for Repeats {
    fn default() -> Self {
        Self(vec![Default::default(); SETS])
    }
}

impl Repeats {
    /// Says whether the same request was also seen in the last ten minutes.
    pub fn note(&mut self, now: Moment, Fingerprint(bits): Fingerprint) -> bool {
        // An empty slot has the tag 0.
        let (tag, second) =
            ((bits >> 32) as u32 | 1, u32::try_from(now.micros() / 1_000_000).unwrap_or(u32::MAX));
        let set = &mut self.0[bits as usize % SETS];
        let Some(slot) = set.iter_mut().min_by_key(|seen| (seen.tag != tag, seen.until)) else {
            return false;
        };
        let before = std::mem::replace(slot, Sighting { tag, until: second.saturating_add(WINDOW_SECONDS) });
        before.tag == tag && before.until > second
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_a_repeat_for_ten_minutes_from_its_last_sighting() {
        let mut repeats = Repeats::default();
        let seen =
            [0.0, 599.0, 1198.0, 1799.0].map(|at| repeats.note(Moment::from_seconds(at), Fingerprint(7)));
        assert_eq!(seen, [false, true, true, false]);
    }

    #[test]
    fn a_flood_of_distinct_requests_shows_no_repeats_and_keeps_the_newest() {
        let (mut repeats, mut random) = (Repeats::default(), fastrand::Rng::with_seed(1));
        let flood: Vec<_> = (0..200_000).map(|_| Fingerprint(random.u64(..))).collect();
        let at = |position: usize| Moment::from_micros(position as u64 * 1000);
        assert!(flood.iter().enumerate().all(|(position, sent)| !repeats.note(at(position), *sent)));
        assert!(flood[199_000..].iter().all(|sent| repeats.note(at(200_000), *sent)));
    }
}
