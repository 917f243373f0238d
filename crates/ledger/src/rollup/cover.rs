//! Covers a range of time with as few buckets as the tiers allow.

use super::bucket_start;

#[derive(Debug, Clone, Copy)]
pub struct Tier {
    pub width: i64,
    /// Buckets that start before this have been removed.
    pub kept_from: i64,
    pub size_bytes: i64,
}

/// The buckets of one width that start from `from` and before `to`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    pub width: i64,
    pub from: i64,
    pub to: i64,
}

/// The finest of `tiers` that still has the bucket of `second`.
pub fn finest_at(tiers: &[Tier], second: i64) -> Option<&Tier> {
    tiers.iter().find(|tier| tier.kept_from <= bucket_start(second, tier.width))
}

/// Runs with no gap and no overlap. They reach beyond the range where its ends fall inside a bucket.
pub fn cover(tiers: &[Tier], from: i64, to: i64) -> Vec<Run> {
    let Some(oldest) = tiers.iter().map(|tier| tier.kept_from).min() else { return Vec::new() };
    let from = from.max(oldest);
    let mut at = finest_at(tiers, from).map_or(from, |tier| bucket_start(from, tier.width));
    let mut runs: Vec<Run> = Vec::new();
    while at < to {
        let mut usable = tiers.iter().filter(|tier| tier.kept_from <= at && at % tier.width == 0);
        let Some(tier) = usable.clone().rfind(|tier| at + tier.width <= to).or_else(|| usable.next()) else {
            break;
        };
        match runs.last_mut() {
            Some(run) if run.width == tier.width => run.to += tier.width,
            _ => runs.push(Run { width: tier.width, from: at, to: at + tier.width }),
        }
        at += tier.width;
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollup::TIERS;

    #[test]
    fn any_range_is_covered_once_by_buckets_that_still_exist() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let kept_from =
                |width| if width == 86_400 { 0 } else { bucket_start(random.i64(0..400_000), width) };
            let horizons = TIERS.map(kept_from);
            let tiers: Vec<_> = TIERS
                .iter()
                .zip(horizons)
                .map(|(&width, kept_from)| Tier { width, kept_from, size_bytes: 0 })
                .collect();
            let from = random.i64(0..500_000);
            let to = from + random.i64(1..300_000);
            let runs = cover(&tiers, from, to);
            assert!(runs[0].from <= from && runs[runs.len() - 1].to >= to);
            assert!(runs.windows(2).all(|pair| pair[0].to == pair[1].from));
            for run in &runs {
                assert!(tiers.iter().any(|tier| tier.width == run.width && tier.kept_from <= run.from));
            }
            if from >= horizons[0] {
                assert!(from - runs[0].from < 10 && runs[runs.len() - 1].to - to < 10);
            }
        }
    }
}
