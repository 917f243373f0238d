//! Counts the requests in an engine that are not ours.

/// An engine's gauges lag, so an excess counts once seen twice running.
#[derive(Debug, Default)]
pub struct Bypass {
    last_excess: u32,
    earlier: [f64; 3],
}

impl Bypass {
    /// `ours` is the most that we had there since the scrape before began.
    pub fn next(&mut self, running: Option<u32>, waiting: Option<u32>, ours: u32) -> Option<f64> {
        let excess = running?.saturating_add(waiting.unwrap_or(0)).saturating_sub(ours);
        Some(std::mem::replace(&mut self.last_excess, excess).min(excess).into())
    }

    /// Other gateways' counts come late, so an excess must last for longer, and is set against their recent peak.
    pub fn less_peers(&mut self, excess: f64, theirs: u32) -> f64 {
        let lasting = self.earlier.iter().copied().fold(excess, f64::min);
        self.earlier.rotate_left(1);
        self.earlier[2] = excess;
        (lasting - f64::from(theirs)).max(0.0)
    }
}
