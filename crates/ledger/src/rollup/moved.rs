//! Moves a request's tokens from the step in which it arrived to those in which they were processed.
//!
//! As in vLLM's counters, a prompt counts when its first token comes. The answer follows its recorded progress.

use weir_types::Record;

use super::bucket_start;
use super::tally::{Count, Tally};

/// A longer answer is spread over fewer and longer parts.
const MOST_PARTS: i64 = 720;

/// Shares of one request's prompt and answer, to add to the step that starts at `start`.
#[derive(Debug, Clone, Copy)]
pub struct Move {
    pub start: i64,
    prompt_share: f64,
    output_shares: [f64; 2],
}

/// Nothing for a request that lies within one step. What was processed outside `within` is left out, and so is what
/// would be taken from a step that the request is not counted in.
pub fn moves(record: &Record, step: i64, within: [f64; 2]) -> impl Iterator<Item = Move> {
    let ([first, last], [from, to]) = (record.decode_span(), within);
    let arrival = record.arrived_at.as_duration().as_secs_f64();
    let home = bucket_start(record.arrived_at.as_second(), step);
    let is_counted = arrival >= from && record.outcome.is_some();
    let stays = is_counted && last < to.min((home + step) as f64);
    let moves = !stays && (first + last).is_finite() && last - arrival < 1e7;
    let first = first.max(arrival);
    let last = last.max(first);
    let done_by = move |at: f64| match last > first {
        true => written_share(record, ((at - first) / (last - first)).clamp(0.0, 1.0)),
        false => f64::from(at > first),
    };
    let [first_start, last_start] = [first, last].map(|at| bucket_start(at.clamp(from, to) as i64, step));
    let stride = step * (1 + (last_start - first_start) / step / MOST_PARTS);
    let parts = (first_start..=last_start).step_by(stride as usize).filter_map(move |start| {
        let span = (start as f64).max(from)..((start + stride) as f64).min(to);
        let (prompt_share, output_shares) =
            (span.contains(&first).into(), [span.start, span.end].map(done_by));
        (prompt_share > 0.0 || output_shares[1] > output_shares[0]).then_some(Move {
            start,
            prompt_share,
            output_shares,
        })
    });
    let taken = is_counted.then_some(Move { start: home, prompt_share: -1.0, output_shares: [1.0, 0.0] });
    moves.then(|| taken.into_iter().chain(parts)).into_iter().flatten()
}

/// Of the answer, after this share of its decoding's time.
fn written_share(record: &Record, time_share: f64) -> f64 {
    let share_by = |part: usize| match part.checked_sub(1).map(|index| record.decode_progress.get(index)) {
        None => 0.0,
        Some(Some(&tokens)) => (f64::from(tokens) / f64::from(record.output_tokens.max(1))).min(1.0),
        Some(None) => 1.0,
    };
    let at = time_share * (record.decode_progress.len() + 1) as f64;
    let (before, after) = (share_by(at as usize), share_by(at as usize + 1));
    before + (after - before) * at.fract()
}

impl Move {
    pub fn add_to<D>(self, tally: &mut Tally<D>, record: &Record, weight: f64) {
        // Whole tokens are stored in fewer bytes, and add up exactly.
        let output = |tokens: u64| {
            let [before, after] = self.output_shares.map(|share| (share * tokens as f64).round());
            (after - before) * weight
        };
        let (received, engine) = (record.received_tokens(), record.engine_tokens());
        // A prompt that was given up before its first token was never counted by the engine.
        let was_read = record.is_whole() || record.output_tokens > 0 || self.prompt_share < 0.0;
        tally[Count::MovedPromptTokens] += self.prompt_share * received.0 as f64 * weight;
        tally[Count::MovedOutputTokens] += output(received.1);
        tally[Count::MovedEnginePromptTokens] +=
            f64::from(was_read) * self.prompt_share * engine.0 as f64 * weight;
        tally[Count::MovedEngineOutputTokens] += output(engine.1);
    }
}
