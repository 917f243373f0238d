//! Gives jobs their arrival times.

use fastrand::Rng;
use weir_types::Moment;

use crate::Job;

/// Endless Poisson arrivals from the start of time, with lengths from `jobs`. End it with `take_while`.
///
/// Jobs are drawn at random, unless they have prefixes: then their order decides what is reused, so they
/// keep it from a random start, and each lap gets prefixes of its own.
pub fn poisson(jobs: &[Job], per_second: f64, seed: u64) -> impl Iterator<Item = Job> {
    let mut random = Rng::with_seed(seed);
    let in_order = jobs.iter().any(|job| !job.prefix.blocks.is_empty() && !job.prefix.is_common());
    let mut place = random.usize(..jobs.len().max(1));
    let (mut seconds, mut lap) = (0.0, 0);
    std::iter::from_fn(move || {
        let mut job = jobs.get(place).filter(|_| per_second > 0.0)?.clone();
        seconds -= (1.0 - random.f64()).ln() / per_second;
        job.arrival = Moment::from_seconds(seconds);
        if lap != 0 {
            job.prefix.blocks = job.prefix.blocks.iter().map(|id| id ^ lap).collect();
        }
        place = if in_order { (place + 1) % jobs.len() } else { random.usize(..jobs.len()) };
        if in_order && place == 0 {
            lap = random.u64(1..);
        }
        Some(job)
    })
}

/// A trace at its own times, bursts included, `speed` times as fast.
pub fn replay(jobs: &[Job], speed: f64) -> impl Iterator<Item = Job> {
    jobs.iter()
        .map(move |job| Job { arrival: Moment::from_seconds(job.arrival.seconds() / speed), ..job.clone() })
}

/// A trace's requests a second. `None` if it spans no time.
pub fn mean_rate(jobs: &[Job]) -> Option<f64> {
    let seconds = jobs.last()?.arrival.seconds_since(jobs.first()?.arrival);
    (seconds > 0.0).then(|| (jobs.len() - 1) as f64 / seconds)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Workload;

    #[test]
    fn arrivals_keep_their_rate_and_a_seed_repeats_them() {
        let lengths = Workload::Chat.jobs(100, 1);
        let jobs: Vec<Job> = poisson(&lengths, 50.0, 7).take(5000).collect();
        assert!((mean_rate(&jobs).unwrap() - 50.0).abs() < 2.5);
        assert!(poisson(&lengths, 50.0, 7).take(5000).eq(jobs.iter().cloned()));
        assert!((mean_rate(&replay(&jobs, 2.0).collect::<Vec<_>>()).unwrap() - 100.0).abs() < 5.0);
    }

    #[test]
    fn a_second_lap_shares_no_prefix_with_the_first() {
        let jobs: Vec<Job> = poisson(&Workload::Agents.jobs(1, 1), 1.0, 1).take(2).collect();
        assert_ne!(jobs[0].prefix.blocks[0], jobs[1].prefix.blocks[0]);
    }
}
