//! One call's marks in time, and the phases between them.

use std::time::Duration;

use weir_types::{Moment, Phases, Source, Usage, millis};

use crate::progress::DecodeProgress;

/// Boundaries are rounded to this, so that phases are exact in floating point (see `Phases`).
const TICK_MICROS: u64 = 125;

/// The parts of the engine's time that cannot be seen from outside. What is left is its wait.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct EngineSplit {
    pub prefill: Duration,
    /// Used only where no token was seen. `None` gives decode all that prefill leaves.
    pub decode: Option<Duration>,
    pub source: Source,
    /// `false` where nothing showed when the engine began, so that its wait may hide in the other phases.
    pub knows_wait: bool,
}

impl EngineSplit {
    /// For a call that never reached an engine.
    pub const NONE: Self = Self {
        prefill: Duration::ZERO,
        decode: Some(Duration::ZERO),
        source: Source::Estimated,
        knows_wait: true,
    };

    /// Prefers what the engine reported.
    pub fn corrected_by(self, usage: &Usage) -> Self {
        match usage.prefill {
            Some(prefill) => Self {
                prefill,
                decode: usage.decode.or(self.decode),
                source: Source::Reported,
                knows_wait: true,
            },
            None => self,
        }
    }
}

/// The record's figures of time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Reading {
    pub phases: Phases,
    pub total_ms: f64,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub max_gap_ms: Option<f64>,
}

/// A mark that is never set leaves the rest of the time in the phase before it.
#[derive(Debug, Clone)]
pub struct Stopwatch {
    arrived: Moment,
    received: Option<Moment>,
    prepared: Option<Moment>,
    dispatched: Option<Moment>,
    tokens: Option<Tokens>,
    answered: Option<Moment>,
    held: Duration,
    progress: DecodeProgress,
}

#[derive(Debug, Clone, Copy)]
struct Tokens {
    first: Moment,
    last: Moment,
    held_at_first: Duration,
    held_at_last: Duration,
    max_gap: Option<Duration>,
}

impl Stopwatch {
    /// The request's headers have arrived.
    pub fn start(arrived: Moment) -> Self {
        Self {
            arrived,
            received: None,
            prepared: None,
            dispatched: None,
            tokens: None,
            answered: None,
            held: Duration::ZERO,
            progress: DecodeProgress::default(),
        }
    }

    pub fn arrived(&self) -> Moment {
        self.arrived
    }

    /// Its body has been read.
    pub fn mark_received(&mut self, now: Moment) {
        self.received = Some(now);
    }

    /// It has begun to wait for an engine. Only the first mark counts.
    pub fn mark_prepared(&mut self, now: Moment) {
        self.prepared.get_or_insert(now);
    }

    pub fn mark_dispatched(&mut self, now: Moment) {
        self.dispatched = Some(now);
    }

    /// Its flight failed and it waits again. The failed attempt counts as time in the queue.
    pub fn mark_requeued(&mut self) {
        self.dispatched = None;
        self.tokens = None;
        self.progress = DecodeProgress::default();
        self.answered = None;
    }

    /// A stream event with at least one token has come from the engine.
    pub fn mark_token(&mut self, now: Moment) {
        let held = self.held;
        self.progress.add_event(self.tokens.map_or(Duration::ZERO, |tokens| now - tokens.first));
        let Some(tokens) = &mut self.tokens else {
            self.tokens = Some(Tokens {
                first: now,
                last: now,
                held_at_first: held,
                held_at_last: held,
                max_gap: None,
            });
            return;
        };
        let gap = (now - tokens.last).saturating_sub(held - tokens.held_at_last);
        tokens.max_gap = tokens.max_gap.max(Some(gap));
        tokens.last = now;
        tokens.held_at_last = held;
    }

    /// The engine has done its part: a stream's last event, or the head of an unstreamed reply, has come.
    pub fn mark_answered(&mut self, now: Moment) {
        self.answered.get_or_insert(now);
    }

    /// For this long we did not read from the engine, because the client was not reading from us.
    pub fn add_held_by_client(&mut self, span: Duration) {
        if self.answered.is_none() {
            self.held += span;
        }
    }

    /// The tokens written by times that cut `span`, from the first token on, into equal parts.
    pub fn progress(&self, span: Duration, output_tokens: u32) -> Vec<u32> {
        self.progress.tokens(span, output_tokens)
    }

    /// The phases up to `now`, which is the reply's last byte for a call that has ended.
    pub fn read(&self, now: Moment, split: EngineSplit, output_tokens: u32) -> Reading {
        let end = now - self.arrived;
        let after = |earlier: Duration, mark: Option<Moment>| {
            mark.map_or(end, |mark| (mark - self.arrived).clamp(earlier, end))
        };
        let received = after(Duration::ZERO, self.received);
        let prepared = after(received, self.prepared);
        let dispatched = after(prepared, self.dispatched);
        let answered = after(dispatched, self.answered);
        let (first_token, decoded) = match self.tokens {
            Some(tokens) => {
                let first = after(dispatched, Some(tokens.first)).min(answered);
                (first, answered.saturating_sub(self.held - tokens.held_at_first).max(first))
            }
            None => {
                let first = match split.decode {
                    Some(decode) => answered.saturating_sub(decode),
                    None => Duration::ZERO,
                };
                (first.max(dispatched.saturating_add(split.prefill)).min(answered), answered)
            }
        };
        let started = first_token.saturating_sub(split.prefill).max(dispatched);

        let [received, prepared, dispatched, started, first_token, decoded, end] =
            [received, prepared, dispatched, started, first_token, decoded, end].map(rounded_ms);
        Reading {
            phases: Phases {
                receive_ms: received,
                prepare_ms: prepared - received,
                queue_ms: dispatched - prepared,
                engine_wait_ms: started - dispatched,
                prefill_ms: first_token - started,
                decode_ms: decoded - first_token,
                deliver_ms: end - decoded,
            },
            total_ms: end,
            ttft_ms: self.tokens.map(|_| first_token),
            tpot_ms: self.tokens.filter(|_| output_tokens > 1).map(|tokens| {
                let held = tokens.held_at_last - tokens.held_at_first;
                millis((tokens.last - tokens.first).saturating_sub(held) / (output_tokens - 1))
            }),
            max_gap_ms: self.tokens.and_then(|tokens| tokens.max_gap).map(millis),
        }
    }
}

fn rounded_ms(span: Duration) -> f64 {
    let micros = u64::try_from(span.as_micros()).unwrap_or(u64::MAX);
    let ticks = micros.saturating_add(TICK_MICROS / 2) / TICK_MICROS;
    ticks as f64 * (TICK_MICROS as f64 / 1e3)
}
