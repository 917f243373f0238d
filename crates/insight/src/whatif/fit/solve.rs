//! Levenberg and Marquardt's method over the costs of a step, none of which may be negative.

use weir_model::Prices;
use weir_sim::Profile;

use super::excerpt::Excerpts;

const COSTS: usize = 8;
const MAX_ROUNDS: usize = 20;
/// Of a cost's scale. Large, because a small change only moves requests across the edges of steps.
const NUDGE: f64 = 0.15;
/// An error beyond this counts in proportion and not squared, so that one stall does not bend the fit.
const OUTLIER: f64 = 0.25;
/// The loss jitters as requests cross the edges of steps, so a move that seems this much worse is still taken.
const JITTER: f64 = 1.2;
/// The search ends after a few rounds that each leave this share of the loss.
const SETTLED: f64 = 0.9;
const SETTLED_ROUNDS: usize = 3;
/// Errors of about 1%, which no other limit could clearly improve on.
const CLOSE_LOSS: f64 = 1e-4;

/// At about this context, attention doubles the cost of a prompt token.
pub(super) const TYPICAL_DOUBLING_TOKENS: f64 = 30_000.0;

type Costs = [f64; COSTS];

#[derive(Clone, Copy)]
pub(super) struct Fitted {
    pub profile: Profile,
    pub loss: f64,
}

impl Fitted {
    pub fn is_close(&self) -> bool {
        self.loss < CLOSE_LOSS
    }
}

fn read(profile: &Profile) -> Costs {
    let Prices { step, prompt_token, output_token, held_token, pair } = profile.prices;
    let Profile { intake_seconds, prefill_step_seconds, intake_token_seconds, .. } = *profile;
    [
        step,
        prompt_token,
        output_token,
        held_token,
        intake_seconds,
        prefill_step_seconds,
        pair,
        intake_token_seconds,
    ]
}

fn write(profile: Profile, costs: Costs) -> Profile {
    let [
        step,
        prompt_token,
        output_token,
        held_token,
        intake_seconds,
        prefill_step_seconds,
        pair,
        intake_token_seconds,
    ] = costs;
    let prices = Prices { step, prompt_token, output_token, held_token, pair };
    Profile { prices, intake_seconds, prefill_step_seconds, intake_token_seconds, ..profile }
}

/// The same engine with every step longer by `factor`.
pub(super) fn slowed(profile: Profile, factor: f64) -> Profile {
    Profile {
        intake_seconds: profile.intake_seconds,
        intake_token_seconds: profile.intake_token_seconds,
        ..write(profile, read(&profile).map(|cost| factor * cost))
    }
}

/// How much of each cost makes a difference that shows, even where the cost is now zero. Those of a step that reads a
/// prompt and of tokenising, once zero, stay so.
fn scales(costs: Costs, excerpts: &Excerpts) -> Costs {
    let step = costs[0] + costs[2];
    let share = 0.25 * step / excerpts.sequences;
    let least = [
        0.25 * step,
        0.0,
        share,
        share / excerpts.sequence_tokens,
        2.0 * step,
        0.0,
        costs[1] / TYPICAL_DOUBLING_TOKENS,
        0.0,
    ];
    std::array::from_fn(|cost| costs[cost].max(least[cost]))
}

fn loss(errors: &[(f64, f64)]) -> f64 {
    let huber = |error: f64| if error < OUTLIER { error * error } else { OUTLIER * (2.0 * error - OUTLIER) };
    let total: f64 = errors.iter().map(|(_, weight)| weight).sum();
    errors.iter().map(|(error, weight)| huber(error.abs()) * weight).sum::<f64>() / total
}

pub(super) fn costs(excerpts: &Excerpts, start: Profile) -> Fitted {
    let errors_at = |costs: Costs| excerpts.errors(write(start, costs));
    let mut costs = read(&start);
    let mut errors = errors_at(costs);
    let (mut damping, mut settled_rounds) = (1e-3, 0);
    for _ in 0..MAX_ROUNDS {
        let scales = scales(costs, excerpts);
        let slopes: [Vec<f64>; COSTS] = std::array::from_fn(|cost| {
            if scales[cost] == 0.0 {
                return vec![0.0; errors.len()];
            }
            // On both sides, so that the slope does not share the luck of the errors that it is set against.
            let ends = [-NUDGE, NUDGE].map(|nudge| (costs[cost] + nudge * scales[cost]).max(0.0));
            let [low, high] = ends.map(|end| {
                errors_at(std::array::from_fn(|other| if other == cost { end } else { costs[other] }))
            });
            low.iter()
                .zip(high)
                .map(|(low, high)| (high.0 - low.0) * scales[cost] / (ends[1] - ends[0]))
                .collect()
        });
        let (mut curvature, mut gradient) = ([[0.0; COSTS]; COSTS], [0.0; COSTS]);
        for (place, (error, weight)) in errors.iter().enumerate() {
            let weight = weight * (OUTLIER / error.abs()).min(1.0);
            for row in 0..COSTS {
                gradient[row] += weight * slopes[row][place] * error;
                (0..COSTS).for_each(|column| {
                    curvature[row][column] += weight * slopes[row][place] * slopes[column][place]
                });
            }
        }
        let before = loss(&errors);

        let improved = (0..4).find_map(|_| {
            let lowest = std::array::from_fn(|cost| {
                -costs[cost] / scales[cost].max(f64::MIN_POSITIVE) * if cost < 2 { 0.7 } else { 1.0 }
            });
            let step = bounded_step(&curvature, &gradient, damping, lowest);
            let next = std::array::from_fn(|cost| (costs[cost] + step[cost] * scales[cost]).max(0.0));
            let next_errors = errors_at(next);
            let is_better = loss(&next_errors) < JITTER * before;
            damping *= if is_better { 0.2 } else { 10.0 };
            is_better.then_some((next, next_errors))
        });
        let Some(improved) = improved else { break };
        (costs, errors) = improved;
        settled_rounds += usize::from(loss(&errors) > SETTLED * before);
        if settled_rounds == SETTLED_ROUNDS {
            break;
        }
    }
    Fitted { profile: write(start, costs), loss: loss(&errors) }
}

/// The least of the quadratic within bounds, by going round the coordinates.
fn bounded_step(curvature: &[Costs; COSTS], gradient: &Costs, damping: f64, lowest: Costs) -> Costs {
    const LONGEST: f64 = 2.0;
    let floor = 1e-6 * (0..COSTS).map(|cost| curvature[cost][cost]).sum::<f64>() + f64::MIN_POSITIVE;
    let mut step = [0.0; COSTS];
    for cost in (0..COSTS).cycle().take(2000 * COSTS) {
        let others: f64 =
            (0..COSTS).filter(|&other| other != cost).map(|other| curvature[cost][other] * step[other]).sum();
        step[cost] = (-(gradient[cost] + others) / (curvature[cost][cost] * (1.0 + damping) + floor))
            .max(lowest[cost])
            .min(LONGEST);
    }
    step
}
