//! What a fit must match: mean times in groups of requests.
//!
//! One request's time hangs on where in a step it arrived, which no model repeats. In a mean that luck cancels.

use weir_sim::Job;

/// Added to both times before they are compared, so that jitter in a tiny one does not count as a large error.
pub(super) const FLOOR_SECONDS: f64 = 0.005;
/// Neighbours in time met the same load, so these groups show what load costs.
const REQUESTS_A_SPELL: usize = 10;
const LENGTH_GROUPS: usize = 12;
/// A first token is a smaller part of what is predicted than the total, and much noisier.
const TTFT_WEIGHT: f64 = 0.1;
/// Streams that met the same prefills in both runs show what a sequence costs, which the noise of long prefills
/// hides in any mean. So each is also compared alone, and an error beyond `UNLUCKY` is put down to luck.
const DECODE_WEIGHT: f64 = 3.0;
const UNLUCKY: f64 = 0.15;

/// A request's real time in the engine, and to its first token.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub total: f64,
    pub ttft: Option<f64>,
    pub weight: f64,
}

struct Group {
    is_of_ttft: bool,
    /// Places among the requests, each with its share of the group.
    members: Vec<(usize, f64)>,
    real_mean: f64,
    weight: f64,
}

pub(super) struct Groups {
    groups: Vec<Group>,
    /// Each stream's place, its time after the first token, and its weight.
    decodes: Vec<(usize, f64, f64)>,
}

pub(super) fn log_ratio(simulated: f64, real: f64) -> f64 {
    ((simulated + FLOOR_SECONDS) / (real + FLOOR_SECONDS)).ln()
}

impl Groups {
    /// `requests` are in order of time within each engine.
    pub fn of(requests: &[(&Job, Seen)]) -> Option<Self> {
        let mut groups = Vec::new();
        for is_of_ttft in [false, true] {
            let real = |place: usize| {
                if is_of_ttft { requests[place].1.ttft } else { Some(requests[place].1.total) }
            };
            let mut places: Vec<usize> = (0..requests.len()).filter(|&place| real(place).is_some()).collect();
            let mut split = |places: &[usize], size: usize| {
                groups.extend(places.chunks(size.max(1)).map(|places| {
                    let weight: f64 = places.iter().map(|&place| requests[place].1.weight).sum();
                    let members: Vec<_> =
                        places.iter().map(|&place| (place, requests[place].1.weight / weight)).collect();
                    let real_mean =
                        members.iter().filter_map(|&(place, share)| Some(real(place)? * share)).sum();
                    Group {
                        is_of_ttft,
                        members,
                        real_mean,
                        weight: weight * if is_of_ttft { TTFT_WEIGHT } else { 1.0 },
                    }
                }));
            };
            split(&places, REQUESTS_A_SPELL * if is_of_ttft { 3 } else { 1 });
            let lengths: [fn(&Job) -> u32; 2] = [|job| job.prompt_tokens, |job| job.output_tokens];
            for length in lengths.into_iter().take(if is_of_ttft { 1 } else { 2 }) {
                places.sort_by_key(|&place| length(requests[place].0));
                split(&places, places.len().div_ceil(LENGTH_GROUPS));
            }
        }
        let decodes = requests.iter().enumerate().filter(|(_, (job, _))| job.output_tokens > 1);
        let decodes = decodes.filter_map(|(place, (_, seen))| {
            Some((place, seen.total - seen.ttft?, seen.weight * DECODE_WEIGHT))
        });
        (!groups.is_empty()).then(|| Self { groups, decodes: decodes.collect() })
    }

    /// `simulated` has each request's total time and time to its first token.
    pub fn errors(&self, simulated: &[(f64, f64)]) -> Vec<(f64, f64)> {
        let error = |group: &Group| {
            let time = |place: usize| if group.is_of_ttft { simulated[place].1 } else { simulated[place].0 };
            let mean = group.members.iter().map(|&(place, share)| time(place) * share).sum();
            (log_ratio(mean, group.real_mean), group.weight)
        };
        let decodes = self.decodes.iter().map(|&(place, real, weight)| {
            let error = log_ratio(simulated[place].0 - simulated[place].1, real);
            (UNLUCKY * (error / UNLUCKY).tanh(), weight)
        });
        self.groups.iter().map(error).chain(decodes).collect()
    }
}
