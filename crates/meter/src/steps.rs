//! Finds where a request's prefill began, from the steps that other streams reveal.
//!
//! An engine works in steps, and every running stream gets a token at the end of each. So our streams
//! show when each step ended, and a step that is longer than decoding needs was also reading a prompt.

use std::collections::VecDeque;

use weir_types::Moment;

const STEPS_KEPT: usize = 512;
/// Events closer together than this share of a decode step belong to one step.
const SAME_STEP_SHARE: f64 = 0.3;
const SHORTEST_STEP_SECONDS: f64 = 0.0005;
/// A step that left a prompt unfinished had used its whole token budget, which is at least this.
const SMALLEST_STEP_BUDGET_TOKENS: f64 = 200.0;

/// Of the longest step, with each step: it is forgotten over a few thousand.
const LONGEST_STEP_KEPT: f64 = 0.9995;

#[derive(Debug, Default)]
pub struct StepLog {
    ends: VecDeque<Moment>,
    last_event: Moment,
    /// Taken for a step that uses its whole token budget.
    longest_step_seconds: f64,
}

/// What is known of a request when its first token comes.
#[derive(Debug, Clone, Copy)]
pub struct FirstToken {
    pub sent: Moment,
    /// What an idle engine adds before prefill.
    pub idle_delay_seconds: f64,
    /// The first token of the request sent before it. Prefill is first come, first served.
    pub previous: Moment,
    pub at: Moment,
    pub uncached_tokens: f64,
    pub seconds_per_token: f64,
    /// The length of a step that only decodes.
    pub decode_step_seconds: f64,
    /// Whether the engine had other work of ours when this one was sent.
    pub engine_was_busy: bool,
}

impl StepLog {
    /// An idle engine begins a step as soon as it has work.
    pub fn handle_wake(&mut self, now: Moment) {
        self.push(now);
    }

    /// Any stream's token event. `was_watched` says whether a stream has been running since the last one.
    pub fn handle_event(&mut self, now: Moment, decode_step_seconds: f64, was_watched: bool) {
        let tolerance = same_step_seconds(decode_step_seconds);
        if now.seconds_since(std::mem::replace(&mut self.last_event, now)) <= tolerance {
            return;
        }
        let began = self.ends.back().copied().unwrap_or(now);
        let (seconds, full) = (now.seconds_since(began), self.longest_step_seconds);
        if was_watched {
            self.longest_step_seconds = seconds.max(full * LONGEST_STEP_KEPT);
        } else if full > 2.0 * decode_step_seconds {
            // Steps that gave no token were full ones.
            let unseen = (((seconds - decode_step_seconds) / full) as usize).min(STEPS_KEPT);
            (1..=unseen).for_each(|count| self.push(began.plus_seconds(count as f64 * full)));
        }
        self.push(now);
    }

    fn push(&mut self, end: Moment) {
        if self.ends.len() == STEPS_KEPT {
            self.ends.pop_front();
        }
        self.ends.push_back(end);
    }

    /// When the engine began on this request. Call it after `handle_event` for the first token.
    pub fn prefill_start(&self, token: &FirstToken) -> Moment {
        let ready = token.sent.plus_seconds(token.idle_delay_seconds).min(token.at);
        if !token.engine_was_busy {
            return ready;
        }
        let own_seconds = token.uncached_tokens * token.seconds_per_token;
        let full_step_seconds =
            token.decode_step_seconds + SMALLEST_STEP_BUDGET_TOKENS * token.seconds_per_token;
        let tolerance = same_step_seconds(token.decode_step_seconds);
        let mut earlier_ends = self.ends.iter().rev().skip(1).copied().take_while(|&end| end >= token.sent);
        let Some(mut start) = earlier_ends.next() else {
            // No step was seen to end while it was there, so only the learned cost is left to go by.
            let seconds = (own_seconds + token.decode_step_seconds).min(token.at.seconds_since(ready));
            return Moment::from_seconds(token.at.seconds() - seconds);
        };
        let last_step_seconds = token.at.seconds_since(start);
        for earlier in earlier_ends {
            let seconds = start.seconds_since(earlier);
            let was_next_in_line = token.previous <= start.plus_seconds(tolerance);
            let was_full =
                seconds >= full_step_seconds.max(0.9 * last_step_seconds.min(self.longest_step_seconds));
            if !(was_next_in_line && was_full) {
                break;
            }
            start = earlier;
        }
        start.max(ready)
    }
}

fn same_step_seconds(decode_step_seconds: f64) -> f64 {
    (SAME_STEP_SHARE * decode_step_seconds).max(SHORTEST_STEP_SECONDS)
}
