//! Where a request's time went.

use serde::{Deserialize, Serialize};

use crate::word::words;

words! {
    /// The stages of a request, in order.
    Phase {
        Receive = "receive",
        Prepare = "prepare",
        Queue = "queue",
        EngineWait = "engine_wait",
        Prefill = "prefill",
        Decode = "decode",
        Deliver = "deliver",
    }
}

/// Milliseconds in each phase; 0 if not reached.
///
/// Each is a multiple of 0.125, which is exact in both binary and decimal, so the sum is `total_ms`
/// to the last bit in any language and any order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Phases {
    pub receive_ms: f64,
    pub prepare_ms: f64,
    pub queue_ms: f64,
    pub engine_wait_ms: f64,
    pub prefill_ms: f64,
    pub decode_ms: f64,
    pub deliver_ms: f64,
}

impl Phases {
    pub fn get(&self, phase: Phase) -> f64 {
        match phase {
            Phase::Receive => self.receive_ms,
            Phase::Prepare => self.prepare_ms,
            Phase::Queue => self.queue_ms,
            Phase::EngineWait => self.engine_wait_ms,
            Phase::Prefill => self.prefill_ms,
            Phase::Decode => self.decode_ms,
            Phase::Deliver => self.deliver_ms,
        }
    }

    pub fn total_ms(&self) -> f64 {
        Phase::ALL.into_iter().map(|phase| self.get(phase)).sum()
    }
}
