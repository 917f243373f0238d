//! Ways for the simulated engine to misbehave. The flags and the fields of `/sim/faults` have the same names.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Faults {
    /// Share of requests that get an HTTP error at once
    #[arg(long, default_value_t = 0.0, value_name = "SHARE")]
    pub error_rate: f64,
    /// The status of those errors
    #[arg(long, default_value_t = 500, value_name = "STATUS")]
    pub error_status: u16,
    /// Share of answers that fail halfway: an error event under status 200, or a 500 if unstreamed
    #[arg(long, default_value_t = 0.0, value_name = "SHARE")]
    pub error_event_rate: f64,
    /// Share of answers whose connection is cut halfway
    #[arg(long, default_value_t = 0.0, value_name = "SHARE")]
    pub cut_rate: f64,
    /// Share of answers that end halfway in bytes that are not JSON
    #[arg(long, default_value_t = 0.0, value_name = "SHARE")]
    pub garbage_rate: f64,
    /// Take requests and make no progress, while /health still answers
    #[arg(long)]
    pub hang: bool,
    /// Never report usage
    #[arg(long)]
    pub no_usage: bool,
    /// What /metrics does
    #[arg(long, value_enum, default_value_t)]
    pub metrics: MetricsFault,
    /// Multiplies the engine's speed: 0.5 doubles every step
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR")]
    pub speed: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum MetricsFault {
    #[default]
    On,
    /// Answer 404
    Off,
    /// Never answer
    Stalled,
}

/// How an answer that has begun goes wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Break {
    ErrorEvent,
    Cut,
    Garbage,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            error_rate: 0.0,
            error_status: 500,
            error_event_rate: 0.0,
            cut_rate: 0.0,
            garbage_rate: 0.0,
            hang: false,
            no_usage: false,
            metrics: MetricsFault::On,
            speed: 1.0,
        }
    }
}

impl Faults {
    /// Names the first value that is out of range.
    pub fn validate(&self) -> Result<(), &'static str> {
        let rates = [self.error_rate, self.error_event_rate, self.cut_rate, self.garbage_rate];
        if !rates.iter().all(|rate| (0.0..=1.0).contains(rate)) {
            Err("a fault's rate must be from 0 to 1")
        } else if !(400..=599).contains(&self.error_status) {
            Err("the error status must be from 400 to 599")
        } else if !(self.speed > 0.0 && self.speed.is_finite()) {
            Err("the speed must be above 0")
        } else {
            Ok(())
        }
    }

    pub(super) fn draw_break(&self, random: &mut fastrand::Rng) -> Option<Break> {
        let mut draw = random.f64();
        let rates = [
            (Break::ErrorEvent, self.error_event_rate),
            (Break::Cut, self.cut_rate),
            (Break::Garbage, self.garbage_rate),
        ];
        rates.into_iter().find_map(|(kind, rate)| {
            draw -= rate;
            (draw < 0.0).then_some(kind)
        })
    }
}
