//! What the same work cost the engine on each side, whatever the load.
//!
//! An answer takes one step for each token, so its time is the price of those steps and of all the work in them. The
//! records say what that work was. Each side's prices are fitted to its answers, and both then price the same work.
//! Time in a queue plays no part, and that is where most of a busy engine's luck is.

use std::collections::BTreeMap;

use weir_types::{Name, Record};

use super::estimate::{Difference, Draw, bootstrap};
use super::side::MOST_BLOCKS;

/// Steps, the sequences in them, the tokens that those held, prompt tokens read, and their pairs under attention.
const KINDS: usize = 5;
type Amounts = [f64; KINDS];

const FEWEST_ANSWERS: usize = 20;
const MATERIAL_RATIO: f64 = 0.05;
/// A short answer's time is mostly the luck of which prompts it met, so it counts as if it had this many steps more.
const LUCK_STEPS: f64 = 100.0;
const SWEEPS: usize = 500;

/// One request's time in the running batch. Times are in seconds.
#[derive(Clone, Copy)]
pub(super) struct Stay {
    start: f64,
    first_token: f64,
    end: f64,
    weight: f64,
    read_tokens: f64,
    prompt_tokens: f64,
    output_tokens: f64,
    /// Whether its first token's time was seen, and not estimated.
    is_streamed: bool,
    is_timed: bool,
}

pub(super) type Stays = BTreeMap<Name, Vec<Stay>>;

pub(super) fn add(stays: &mut Stays, record: &Record) {
    let [first_token, end] = record.decode_span();
    let start = first_token - record.phases.prefill_ms / 1e3;
    let ran = record.reached_engine() && (record.is_whole() || record.output_tokens > 0);
    let Some(backend) = record.backend.clone().filter(|_| ran && (start + end).is_finite()) else { return };
    let prompt_tokens = f64::from(record.prompt_tokens.unwrap_or(0));
    stays.entry(backend).or_default().push(Stay {
        start,
        first_token,
        end,
        weight: record.weight,
        read_tokens: prompt_tokens - f64::from(record.likely_cached_tokens()),
        prompt_tokens,
        output_tokens: record.output_tokens.into(),
        is_streamed: record.ttft_ms.is_some(),
        is_timed: record.is_whole() && record.phases.deliver_ms < 0.1 * record.total_ms,
    });
}

/// A total over time, to which each span adds evenly.
struct Total {
    /// Each time at which the rate changes, with the total then and the rate from then on.
    turns: Vec<(f64, f64, f64)>,
}

impl Total {
    fn of(spans: impl Iterator<Item = (f64, f64, f64)>) -> Self {
        let changes = spans.flat_map(|(from, to, amount)| {
            let from = from.min(to - 1e-3);
            [(from, 0.0, amount / (to - from)), (to, 0.0, -amount / (to - from))]
        });
        let mut turns: Vec<_> = changes.collect();
        turns.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut last = (0.0, 0.0, 0.0);
        for turn in &mut turns {
            last = (turn.0, last.1 + last.2 * (turn.0 - last.0), last.2 + turn.2);
            *turn = last;
        }
        Self { turns }
    }

    fn between(&self, from: f64, to: f64) -> f64 {
        let at = |time: f64| {
            let before = self.turns[..self.turns.partition_point(|turn| turn.0 <= time)].last();
            before.map_or(0.0, |(since, total, rate)| total + rate * (time - since))
        };
        (at(to) - at(from)).max(0.0)
    }
}

struct Sample {
    at: f64,
    amounts: Amounts,
    seconds: f64,
    weight: f64,
}

fn samples(stays: &[Stay]) -> impl Iterator<Item = Sample> {
    let held = |tokens: fn(&Stay) -> f64| {
        Total::of(
            stays
                .iter()
                .map(|it| (it.first_token, it.end, it.weight * tokens(it) * (it.end - it.first_token))),
        )
    };
    let read = |amount: fn(&Stay) -> f64| {
        Total::of(stays.iter().map(|it| (it.start, it.first_token, it.weight * amount(it))))
    };
    let (sequences, context) = (held(|_| 1.0), held(|it| it.prompt_tokens + it.output_tokens / 2.0));
    let (prompts, pairs) =
        (read(|it| it.read_tokens), read(|it| it.read_tokens * (it.prompt_tokens - it.read_tokens / 2.0)));
    // Requests from outside the range ran beside the first and last ones, and are not known.
    let known_from = stays.iter().map(|it| it.end).fold(f64::MAX, f64::min);
    let known_to = stays.iter().map(|it| it.start).fold(f64::MIN, f64::max);
    stays.iter().filter(move |it| it.is_timed && it.start >= known_from && it.end <= known_to).filter_map(
        move |stay| {
            let (from, steps) = match stay.is_streamed {
                true => (stay.first_token, stay.output_tokens - 1.0),
                false => (stay.start, stay.output_tokens.max(1.0)),
            };
            let (seconds, during) = (stay.end - from, |total: &Total| total.between(from, stay.end));
            let each_step = |total: &Total| steps * during(total) / seconds;
            (steps >= 1.0 && seconds > 0.0).then(|| Sample {
                at: from,
                amounts: [
                    steps,
                    each_step(&sequences),
                    each_step(&context),
                    during(&prompts),
                    during(&pairs),
                ],
                seconds,
                weight: 1.0 / (steps + LUCK_STEPS),
            })
        },
    )
}

/// The normal equations of some samples: products of their amounts, and of each amount and their time.
type Equations = [[f64; KINDS + 1]; KINDS];

/// Least squares with no price below zero, by going round the prices.
fn prices(blocks: &[Equations], draw: &Draw) -> Amounts {
    let cell =
        |row: usize, column: usize| blocks.iter().zip(draw).map(|(it, times)| it[row][column] * times).sum();
    let sum: Equations = std::array::from_fn(|row| std::array::from_fn(|column| cell(row, column)));
    let mut prices = Amounts::default();
    for kind in (0..KINDS).cycle().take(SWEEPS * KINDS).filter(|&kind| sum[kind][kind] > 0.0) {
        let left = sum[kind][KINDS] - dot(&sum[kind], &prices);
        prices[kind] = (prices[kind] + left / sum[kind][kind]).max(0.0);
    }
    prices
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// As a ratio less one: 0.2 is 20% more time for the same work.
pub(super) fn change(sides: [(&Stays, usize); 2]) -> Difference {
    let sides = sides.map(|(stays, blocks)| {
        let mut all = Vec::from_iter(stays.values().flat_map(|stays| samples(stays)));
        all.sort_by(|a, b| a.at.total_cmp(&b.at));
        (all, blocks)
    });
    if sides.iter().any(|(samples, _)| samples.len() < FEWEST_ANSWERS) {
        return Difference::TOO_FEW;
    }
    let mean = |samples: &[Sample], kind: usize| {
        samples.iter().map(|it| it.amounts[kind]).sum::<f64>()
            / samples.iter().map(|it| it.amounts[0]).sum::<f64>()
    };
    let [first, second] =
        sides.each_ref().map(|(it, _)| -> Amounts { std::array::from_fn(|kind| mean(it, kind)) });
    let works = [std::array::from_fn(|kind| first[kind] + second[kind]), first, second];
    let [before, after] = sides.map(|(samples, count)| {
        let mut blocks = [Equations::default(); MOST_BLOCKS];
        for (place, Sample { amounts, seconds, weight, .. }) in samples.iter().enumerate() {
            for (row, amount) in blocks[place * count / samples.len()].iter_mut().zip(amounts) {
                let others = amounts.iter().chain([seconds]);
                row.iter_mut().zip(others).for_each(|(sum, other)| *sum += weight * amount * other);
            }
        }
        bootstrap(0..count, |draw| {
            let prices = prices(&blocks, draw);
            works.map(|work| dot(&prices, &work).ln())
        })
    });
    // An engine that was full throughout shows only what a full batch costs, so take the work that both sides know best.
    let pairs = before.into_iter().zip(after);
    let best = pairs.min_by(|(a, b), (c, d)| (a.variance + b.variance).total_cmp(&(c.variance + d.variance)));
    best.map_or(Difference::TOO_FEW, |pair| Difference::between(pair.into(), MATERIAL_RATIO, f64::exp_m1))
}
