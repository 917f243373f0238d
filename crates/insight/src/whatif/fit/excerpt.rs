//! Stretches of one engine's work, short enough to play hundreds of times.

use weir_sim::{Engine, Job, Profile, Step};
use weir_types::Moment;

use super::groups::{FLOOR_SECONDS, Groups, Seen, log_ratio};
use crate::whatif::figures::{Occupancy, percentiles};
use crate::whatif::recording::Recording;
use crate::whatif::traffic::Traffic;

const STRETCHES: usize = 6;
const REQUESTS_A_STRETCH: usize = 500;
/// A busy engine fills slowly. Compared before it is full, it would seem to be as slow with less load, and load cheap.
const FILLING_STAYS: f64 = 5.0;
const SHAPE_RUNS: u64 = 5;
const SHAPE_RANKS: [f64; 6] = [0.25, 0.5, 0.75, 0.9, 0.95, 0.98];

/// How the times in the engine are spread, whichever request had which.
pub(super) struct Shape {
    pub mean: f64,
    percentiles: [f64; SHAPE_RANKS.len()],
}

impl Shape {
    fn of(times: Vec<(f64, f64)>) -> Self {
        let weight: f64 = times.iter().map(|(_, weight)| weight).sum();
        let mean = times.iter().map(|(time, weight)| time * weight).sum::<f64>() / weight;
        Self { mean, percentiles: percentiles(times.into_iter(), SHAPE_RANKS).unwrap_or_default() }
    }

    pub fn median(&self) -> f64 {
        self.percentiles[1]
    }

    pub fn distance(&self, other: &Self) -> f64 {
        self.percentiles
            .iter()
            .zip(other.percentiles)
            .map(|(own, other)| log_ratio(*own, other).powi(2))
            .sum()
    }
}

#[derive(Clone)]
struct Dispatch {
    job: Job,
    end: Moment,
    is_cut_short: bool,
    /// Its session, and what the engine had cached of it.
    turn: Option<(u64, u32)>,
    /// `None` unless it is to be compared.
    seen: Option<Seen>,
}

pub(super) struct Excerpts {
    stretches: Vec<Vec<Dispatch>>,
    groups: Groups,
    /// In one engine, on average.
    pub sequences: f64,
    pub sequence_tokens: f64,
    /// Of the average request, less those that were cached.
    pub new_prompt_tokens: f64,
}

impl Excerpts {
    pub fn of(recording: &Recording, traffic: &Traffic) -> Option<Self> {
        let mut by_backend: Vec<Vec<Dispatch>> = vec![Vec::new(); recording.backends.len()];
        for offer in &traffic.offers {
            let Some(row) = offer.row.map(|place| &recording.rows[place]) else { continue };
            let Some(backend) = row.backend.filter(|_| row.in_engine > 0.0) else { continue };
            let arrival = offer.job.arrival.plus_seconds(row.intake + row.queue);
            let job = Job { arrival, ..offer.job.clone() };
            let end = arrival.plus_seconds(row.in_engine);
            // Behind a slow client, the engine's time is not known.
            let is_seen = row.outcome.is_whole()
                && !offer.is_stand_in
                && row.delivery < 0.1 * row.in_engine + FLOOR_SECONDS;
            let seen =
                is_seen.then(|| Seen { total: row.in_engine, ttft: row.engine_ttft(), weight: row.weight });
            let turn = offer.turn.map(|turn| (turn.agent, row.cached_tokens));
            by_backend[backend].push(Dispatch {
                job,
                end,
                is_cut_short: !row.outcome.is_whole(),
                turn,
                seen,
            });
        }
        by_backend.iter_mut().for_each(|dispatches| dispatches.sort_by_key(|dispatch| dispatch.job.arrival));
        let total: usize = by_backend.iter().map(Vec::len).sum();
        let mut stretches: Vec<Vec<Dispatch>> = if total <= 2 * STRETCHES * REQUESTS_A_STRETCH {
            by_backend
        } else {
            let evenly = (0..STRETCHES).filter_map(|part| {
                let mut place = (2 * part + 1) * total / (2 * STRETCHES);
                let dispatches = by_backend.iter().find(|dispatches| {
                    place.checked_sub(dispatches.len()).map(|rest| place = rest).is_none()
                })?;
                Some(around(dispatches, place))
            });
            let busiest = by_backend.iter().flat_map(|dispatches| {
                let spans = dispatches.windows(REQUESTS_A_STRETCH).enumerate();
                spans.map(move |(place, span)| {
                    (span[span.len() - 1].job.arrival - span[0].job.arrival, place, dispatches)
                })
            });
            let busiest = busiest.min_by_key(|(span, ..)| *span);
            evenly
                .chain(
                    busiest.map(|(_, place, dispatches)| around(dispatches, place + REQUESTS_A_STRETCH / 2)),
                )
                .collect()
        };
        for stretch in &mut stretches {
            let mut begun = std::collections::HashSet::new();
            for Dispatch { job, turn, .. } in stretch {
                let first = turn.filter(|(session, _)| begun.insert(*session));
                job.precached_tokens = first.map_or(0, |(_, cached_tokens)| cached_tokens);
            }
        }
        let sequences = Occupancy::of(&recording.rows, |_| Some(0.0), 0.5)?.requests.max(1.0);
        let tokens = traffic.offers.iter().map(|offer| offer.job.tokens() as f64);
        let sequence_tokens = (tokens.sum::<f64>() / traffic.offers.len() as f64).max(1.0);
        let groups = Groups::of(&seen(&stretches).collect::<Vec<_>>())?;
        let new_prompt_tokens = traffic.new_prompt_tokens / traffic.offers.len() as f64;
        Some(Self { stretches, groups, sequences, sequence_tokens, new_prompt_tokens })
    }

    /// For each group, the logarithm of simulated over real time, and the weight of that error.
    pub fn errors(&self, profile: Profile) -> Vec<(f64, f64)> {
        self.groups.errors(&self.simulate(profile, 0))
    }

    /// The median error in a request's time in the engine, as a share.
    pub fn typical_error(&self, profile: Profile) -> f64 {
        let errors = seen(&self.stretches).zip(self.simulate(profile, 0));
        let errors = errors
            .map(|((_, real), simulated)| (log_ratio(simulated.0, real.total).exp_m1().abs(), real.weight));
        percentiles(errors, [0.5]).map_or(f64::NAN, |[median]| median)
    }

    pub fn real_shape(&self) -> Shape {
        Shape::of(seen(&self.stretches).map(|(_, real)| (real.total, real.weight)).collect())
    }

    /// Of several runs, since the model's slow spells fall on other requests each time.
    pub fn shape(&self, profile: Profile) -> Shape {
        let runs = (0..SHAPE_RUNS).flat_map(|seed| seen(&self.stretches).zip(self.simulate(profile, seed)));
        Shape::of(runs.map(|((_, real), (total, _))| (total, real.weight)).collect())
    }

    /// The times of the requests that are to be compared.
    fn simulate(&self, profile: Profile, seed: u64) -> Vec<(f64, f64)> {
        let all = self
            .stretches
            .iter()
            .flat_map(|dispatches| dispatches.iter().zip(play(dispatches, profile, seed)));
        all.filter(|(dispatch, _)| dispatch.seen.is_some()).map(|(_, times)| times).collect()
    }
}

fn seen(stretches: &[Vec<Dispatch>]) -> impl Iterator<Item = (&Job, Seen)> {
    stretches.iter().flatten().filter_map(|dispatch| Some((&dispatch.job, dispatch.seen?)))
}

/// The requests about `middle`, with those that had filled the engine before them and those that overlapped them after.
fn around(dispatches: &[Dispatch], middle: usize) -> Vec<Dispatch> {
    let start = middle.saturating_sub(REQUESTS_A_STRETCH / 2);
    let core = start..(start + REQUESTS_A_STRETCH).min(dispatches.len());
    let at = |place: usize| dispatches[place].job.arrival.seconds();
    let stays = core.clone().map(|place| (dispatches[place].end.seconds() - at(place), 1.0));
    let [stay] = percentiles(stays, [0.95]).unwrap_or_default();
    let first_from =
        |seconds: f64| dispatches.partition_point(|dispatch| dispatch.job.arrival.seconds() < seconds);
    let wider =
        first_from(at(core.start) - FILLING_STAYS * stay)..first_from(at(core.end - 1) + stay).max(core.end);
    let copy = |place: usize| Dispatch {
        seen: dispatches[place].seen.filter(|_| core.contains(&place)),
        ..dispatches[place].clone()
    };
    wider.map(copy).collect()
}

/// Each request's time in the engine and to its first token.
fn play(dispatches: &[Dispatch], profile: Profile, seed: u64) -> Vec<(f64, f64)> {
    let (mut engine, mut step) = (Engine::new(profile, seed), Step::default());
    let mut times = vec![(0.0, 0.0); dispatches.len()];
    let mut run_until = |engine: &mut Engine, until: Moment| {
        while engine.next_step_end().is_some_and(|end| end <= until) {
            engine.finish_step(&mut step);
            for finished in &step.finished {
                let since =
                    |at: Option<Moment>| at.unwrap_or(step.at).seconds_since(finished.truth.submitted);
                times[finished.id as usize] = (since(None), since(finished.truth.first_token));
            }
        }
    };
    let starts = (0..).zip(dispatches).map(|(id, dispatch)| (dispatch.job.arrival, id, Some(&dispatch.job)));
    let cuts = (0..)
        .zip(dispatches)
        .filter(|(_, dispatch)| dispatch.is_cut_short)
        .map(|(id, dispatch)| (dispatch.end, id, None));
    let mut events: Vec<_> = starts.chain(cuts).collect();
    events.sort_by_key(|(at, ..)| *at);
    for (at, id, job) in events {
        run_until(&mut engine, at);
        match job {
            // One that does not fit takes no time, which is as large an error as there can be.
            Some(job) => drop(engine.submit(at, id, job)),
            None => drop(engine.cancel(id)),
        }
    }
    run_until(&mut engine, Moment::NEVER);
    times
}
