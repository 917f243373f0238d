//! How many tokens of prompts an engine keeps: the depth that best parts its recent hits from its misses.
//!
//! That is the KV cache's size on most engines. It is more where they offload to other memory, and some state no size.

use std::collections::VecDeque;

const RESULTS_KEPT: usize = 256;
/// Results that are less deep than this share of the size say nothing of it.
const TELLING_SHARE: f64 = 0.4;
/// A miss can have other causes, and timing can mislead. So it takes this many hits, or more misses than hits, to show anything.
const LEAST_EVIDENCE: usize = 3;
/// The KV cache's size is an estimate, so a limit between these shares of it is put down to that.
pub(crate) const SURE_KV_SHARE: f64 = 0.7;
const LEAST_OFFLOADING_FACTOR: f64 = 1.15;
/// Nothing is sent that would be deeper than the size, so only a guess beyond the deepest hit can find a larger one.
const REACH_FACTOR: f64 = 1.1;

#[derive(Debug, Default)]
pub(crate) struct CacheSize {
    /// Each depth, and whether it was a hit.
    oldest_first: VecDeque<(f64, bool)>,
    deepest_first: Vec<(f64, bool)>,
    tokens: Option<f64>,
    /// Whether the cache has been seen to evict.
    pub is_confirmed: bool,
}

impl CacheSize {
    pub fn tokens(&self, kv_tokens: Option<f64>) -> Option<f64> {
        match self.tokens.zip(kv_tokens) {
            Some((tokens, kv)) if tokens < LEAST_OFFLOADING_FACTOR * kv => {
                Some(tokens.clamp(SURE_KV_SHARE * kv, kv))
            }
            _ => self.tokens.or(kv_tokens),
        }
    }

    pub fn learn(&mut self, depth: f64, was_hit: bool, kv_tokens: Option<f64>) {
        if self.tokens(kv_tokens).is_some_and(|tokens| depth < TELLING_SHARE * tokens) {
            return;
        }
        let deepest_first = &mut self.deepest_first;
        if self.oldest_first.len() == RESULTS_KEPT
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            deepest_first.remove(rank(deepest_first, oldest));
        }
        self.oldest_first.push_back((depth, was_hit));
        deepest_first.insert(rank(deepest_first, (depth, was_hit)), (depth, was_hit));
        let (mut surplus, mut most, mut beyond) = (0, 0, 0);
        for (index, (_, was_hit)) in deepest_first.iter().enumerate() {
            surplus += if *was_hit { -1 } else { 1 };
            if surplus > most {
                (most, beyond) = (surplus, index + 1);
            }
        }
        let deepest_hit =
            deepest_first[beyond..].iter().filter(|it| it.1).map(|it| it.0).nth(LEAST_EVIDENCE - 1);
        let floor = deepest_hit.unwrap_or(0.0);
        let is_limit = most >= LEAST_EVIDENCE as i32;
        let ceiling = if is_limit { deepest_first[beyond - 1].0 } else { f64::INFINITY };
        self.is_confirmed |= is_limit;
        if self.is_confirmed || kv_tokens.is_some() {
            let known = self.tokens.into_iter().chain(kv_tokens).fold(0.0, f64::max);
            let reach = if floor > 0.0 { REACH_FACTOR * floor } else { ceiling };
            self.tokens =
                Some(known.max(reach.min(floor.midpoint(ceiling))).min(ceiling)).filter(|it| it.is_finite());
        }
    }
}

/// At one depth the hits come first, so that no limit falls between two results that are equally deep.
fn rank(deepest_first: &[(f64, bool)], (depth, was_hit): (f64, bool)) -> usize {
    deepest_first.partition_point(|it| it.0.total_cmp(&depth).then(it.1.cmp(&was_hit)).is_gt())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends what the size so far allows, and now and then a session that has waited. Some results are wrong.
    fn learned(true_tokens: f64, kv_tokens: Option<f64>, wrong_share: f64, seed: u64) -> f64 {
        let (mut size, mut random) = (CacheSize::default(), fastrand::Rng::with_seed(seed));
        let mut later: Vec<f64> = (0..1500)
            .map(|_| {
                let allowed = size.tokens(kv_tokens).unwrap_or(3.0 * true_tokens);
                let depth =
                    allowed * if random.f64() < 0.05 { 1.0 + 2.0 * random.f64() } else { random.f64() };
                size.learn(depth, (depth <= true_tokens) != (random.f64() < wrong_share), kv_tokens);
                allowed
            })
            .skip(750)
            .collect();
        later.sort_by(f64::total_cmp);
        later[later.len() / 2]
    }

    #[test]
    fn the_size_is_found_from_above_and_below_whatever_stray_results_there_are() {
        for (seed, wrong_share) in (0..6).zip([0.0, 0.03].into_iter().cycle()) {
            assert_eq!(learned(100_000.0, Some(100_000.0), wrong_share, seed), 100_000.0);
            for (true_tokens, kv_tokens) in
                [(80_000.0, Some(100_000.0)), (500_000.0, Some(100_000.0)), (60_000.0, None)]
            {
                let tokens = learned(true_tokens, kv_tokens, wrong_share, seed);
                assert!((tokens / true_tokens - 1.0).abs() < 0.1, "{tokens} for {true_tokens}, seed {seed}");
            }
        }
    }

    #[test]
    fn misses_among_more_hits_at_the_same_depth_show_no_limit() {
        let mut size = CacheSize::default();
        (0..1000).for_each(|n| size.learn(1000.0 * f64::from(n % 97), n % 5 != 0, None));
        assert_eq!(size.tokens(None), None);
    }
}
