//! Latency and failures of two sides, with both weighted to the same mix of lengths.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_ledger::{LengthBucket, LengthEdges};
use weir_types::Outcome;

use super::estimate::{Difference, Draw, Estimate, bootstrap};
use super::side::{Row, Side};

/// Each with the rows that a side needs before it gets an interval.
const PERCENTILES: [(u8, usize); 3] = [(50, 20), (95, 100), (99, 1000)];
const FEWEST_ROWS_FOR_A_SHARE: usize = 20;
const MATERIAL_RATIO: f64 = 0.05;
const MATERIAL_MS: f64 = 0.5;
const MATERIAL_SHARE: f64 = 0.01;
const ROWS_A_CELL: usize = 12;
const MOST_CELLS: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Ttft,
    Tpot,
    Total,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    pub measure: Measure,
    pub percentile: u8,
    pub before_ms: f64,
    pub after_ms: f64,
    /// As a ratio less one: 0.2 is 20% slower.
    #[serde(flatten)]
    pub difference: Difference,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShareKind {
    Failed,
    Truncated,
    OutsideObjective,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub share: ShareKind,
    pub before: f64,
    pub after: f64,
    /// After less before: 0.02 is two more in a hundred.
    #[serde(flatten)]
    pub difference: Difference,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    pub prompt_length: LengthBucket,
    pub output_length: LengthBucket,
    /// Whole answers.
    pub before_requests: u64,
    pub after_requests: u64,
    /// Empty unless both sides have some.
    pub latency: Vec<Figure>,
}

type Rows<'a> = [Vec<&'a Row>; 2];

fn whole_answers(sides: &[Side; 2]) -> Rows<'_> {
    sides.each_ref().map(|side| side.rows.iter().filter(|row| row.outcome.is_whole()).collect())
}

pub(super) fn overall(sides: &[Side; 2]) -> Vec<Figure> {
    figures(&whole_answers(sides))
}

pub(super) fn by_bucket(sides: &[Side; 2], output_edges: &LengthEdges) -> Vec<Bucket> {
    let mut buckets: BTreeMap<_, Rows<'_>> = BTreeMap::new();
    for (side, rows) in whole_answers(sides).into_iter().enumerate() {
        for row in rows {
            let prompt = LengthEdges::of_prompts().bucket(row.prompt_tokens.unwrap_or(0));
            buckets.entry((prompt, output_edges.bucket(row.output_tokens))).or_default()[side].push(row);
        }
    }
    let bucket = |((prompt_length, output_length), rows): (_, Rows<'_>)| {
        let [before_requests, after_requests] =
            rows.each_ref().map(|rows| rows.iter().map(|row| row.weight).sum::<f64>().round() as u64);
        Bucket { prompt_length, output_length, before_requests, after_requests, latency: figures(&rows) }
    };
    buckets.into_iter().map(bucket).collect()
}

pub(super) fn shares(sides: &[Side; 2]) -> Vec<Share> {
    let of_kind = |share: ShareKind| {
        let is = |row: &Row| match share {
            ShareKind::Failed => Some(!row.outcome.is_whole()),
            ShareKind::Truncated => Some(row.outcome == Outcome::Truncated),
            ShareKind::OutsideObjective => row.within_objective.map(|within| !within),
        };
        let [before, after] = sides.each_ref().map(|side| {
            let (mut hits, mut all, mut rows) = (Draw::default(), Draw::default(), 0);
            for (row, is) in side.rows.iter().filter_map(|row| Some((row, is(row)?))) {
                hits[row.block] += f64::from(is) * row.weight;
                all[row.block] += row.weight;
                rows += 1;
            }
            let present = (0..all.len()).filter(|&block| all[block] > 0.0);
            let [mut estimate] = bootstrap(present, |draw| [dot(draw, &hits) / dot(draw, &all)]);
            // Seeing none in every block does not make a share certain.
            estimate.variance = estimate.variance.max((rows as f64).powi(-2));
            (rows > 0).then_some((estimate, rows))
        });
        let ((before, before_rows), (after, after_rows)) = before.zip(after)?;
        let difference = match before_rows.min(after_rows) {
            FEWEST_ROWS_FOR_A_SHARE.. => {
                Difference::between([before, after], MATERIAL_SHARE, |change| change.clamp(-1.0, 1.0))
            }
            _ => Difference::TOO_FEW,
        };
        Some(Share { share, before: before.value, after: after.value, difference })
    };
    [ShareKind::Failed, ShareKind::Truncated, ShareKind::OutsideObjective]
        .into_iter()
        .filter_map(of_kind)
        .collect()
}

fn dot(draw: &Draw, by_block: &Draw) -> f64 {
    draw.iter().zip(by_block).map(|(times, weight)| times * weight).sum()
}

fn figures(rows: &Rows<'_>) -> Vec<Figure> {
    [Measure::Ttft, Measure::Tpot, Measure::Total]
        .into_iter()
        .flat_map(|measure| of_measure(rows, measure))
        .collect()
}

struct Point {
    ms: f64,
    weight: f64,
    block: usize,
    /// Points in one cell have about the same prompt and output lengths.
    cell: usize,
}

fn of_measure(rows: &Rows<'_>, measure: Measure) -> Vec<Figure> {
    let value = |row: &Row| match measure {
        Measure::Ttft => row.ttft_ms,
        Measure::Tpot => row.tpot_ms,
        Measure::Total => Some(row.total_ms),
    };
    let rows = rows.each_ref().map(|rows| {
        rows.iter()
            .filter_map(|&row| Some((row, value(row).filter(|ms| ms.is_finite())?)))
            .collect::<Vec<_>>()
    });
    let fewest = rows[0].len().min(rows[1].len());
    let cells = (fewest / ROWS_A_CELL).clamp(2, MOST_CELLS);
    let coarse = (cells as f64).cbrt() as usize;
    // The prompt decides the first token's time, and the answer decides most of the rest.
    let parts = if measure == Measure::Ttft { [cells / coarse, coarse] } else { [coarse, cells / coarse] };
    let lengths = |row: &Row| [row.prompt_tokens.unwrap_or(0), row.output_tokens];
    let cuts = [0, 1].map(|axis| {
        cuts(rows.each_ref().map(|rows| rows.iter().map(move |(row, _)| lengths(row)[axis])), parts[axis])
    });
    let cell = |row: &Row| {
        let [prompt, output] = [0, 1].map(|axis| cuts[axis].partition_point(|&cut| cut < lengths(row)[axis]));
        prompt * (cuts[1].len() + 1) + output
    };
    let mut points = rows.map(|rows| {
        let point =
            |(row, ms): (&Row, f64)| Point { ms, weight: row.weight, block: row.block, cell: cell(row) };
        rows.into_iter().map(point).collect::<Vec<_>>()
    });
    let mix = common_mix(&points, (cuts[0].len() + 1) * (cuts[1].len() + 1));
    for points in &mut points {
        points.retain(|point| mix[point.cell] > 0.0);
        points.sort_unstable_by(|a, b| a.ms.total_cmp(&b.ms));
    }
    let matched = points[0].len().min(points[1].len());
    if matched == 0 {
        return Vec::new();
    }
    let [before, after] = points.each_ref().map(|points| log_percentiles(points, &mix));
    let figure = |(((percentile, needed), before), after): (((u8, usize), Estimate), Estimate)| {
        let (before_ms, after_ms) = (from_log(before.value), from_log(after.value));
        let material = MATERIAL_RATIO.max(MATERIAL_MS / before_ms);
        let difference = if matched < needed {
            Difference::TOO_FEW
        } else {
            Difference::between([before, after], material, f64::exp_m1)
        };
        Figure { measure, percentile, before_ms, after_ms, difference }
    };
    PERCENTILES.into_iter().zip(before).zip(after).map(figure).collect()
}

/// Lengths that split both sides into about equal parts. Where they hardly overlap, the edges of the overlap are cuts too.
fn cuts(lengths: [impl Iterator<Item = u32>; 2], parts: usize) -> Vec<u32> {
    let [mut before, mut after] = lengths.map(Iterator::collect::<Vec<_>>);
    before.sort_unstable();
    after.sort_unstable();
    let mut all = [&before[..], &after[..]].concat();
    all.sort_unstable();
    let mut cuts: Vec<u32> =
        (1..parts).filter_map(|part| all.get(part * all.len() / parts).copied()).collect();
    let longest = before.last().min(after.last()).map(|&tokens| tokens.saturating_add(tokens / 20 + 2));
    let shortest = before.first().max(after.first()).map(|&tokens| tokens.saturating_sub(tokens / 20 + 3));
    cuts.extend(longest.into_iter().chain(shortest));
    cuts.sort_unstable();
    cuts.dedup();
    cuts
}

/// The share of each cell that both sides are weighted to. One that a side lacks gets none.
fn common_mix(points: &[Vec<Point>; 2], cells: usize) -> Vec<f64> {
    let [before, after] = points.each_ref().map(|points| {
        let (mut shares, total) = (vec![0.0; cells], points.iter().map(|point| point.weight).sum::<f64>());
        points.iter().for_each(|point| shares[point.cell] += point.weight / total);
        shares
    });
    before.iter().zip(after).map(|(before, after)| before.min(after)).collect()
}

/// Of points in rising order. Each redraw is weighted to the mix anew, so luck in lengths widens no interval.
fn log_percentiles(points: &[Point], mix: &[f64]) -> [Estimate; 3] {
    let mut weights = vec![Draw::default(); mix.len()];
    points.iter().for_each(|point| weights[point.cell][point.block] += point.weight);
    let mut factors = vec![0.0; mix.len()];
    bootstrap(points.iter().map(|point| point.block), |draw| {
        let mut total = 0.0;
        for ((factor, weights), share) in factors.iter_mut().zip(&weights).zip(mix) {
            let drawn = dot(draw, weights);
            *factor = if drawn > 0.0 { share / drawn } else { 0.0 };
            total += *factor * drawn;
        }
        // From the slowest down, since every percentile lies in the upper half.
        let (mut found, mut above, mut rest) = ([f64::NAN; 3], 0.0, points.iter().rev());
        let mut ms = f64::NAN;
        for (found, (percentile, _)) in found.iter_mut().zip(PERCENTILES).rev() {
            let allowed = total * (f64::from(100 - percentile) / 100.0 + 1e-12);
            while above <= allowed
                && let Some(point) = rest.next()
            {
                above += point.weight * draw[point.block] * factors[point.cell];
                ms = point.ms;
            }
            *found = ms.max(1e-3).ln();
        }
        found
    })
}

/// To the microsecond, which is all that a record has.
fn from_log(log_ms: f64) -> f64 {
    (log_ms.exp() * 1e3).round() / 1e3
}
