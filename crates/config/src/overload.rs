//! What gives way under overload: retries past a budget, and a class's full answers.

use std::time::Duration;

use serde::Deserialize;
use weir_types::Name;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Retries {
    /// Retries that a tenant may make for each first attempt. `None` is any number.
    pub budget: Option<f64>,
    /// Retries that a tenant may make on top of that, so that a quiet one has some.
    pub reserve: u32,
    pub over_budget: OverBudget,
}

impl Default for Retries {
    fn default() -> Self {
        Self { budget: Some(0.2), reserve: 10, over_budget: OverBudget::Last }
    }
}

/// What becomes of a retry past its tenant's budget, if it cannot be sent at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OverBudget {
    /// It waits behind the rest of its class.
    Last,
    Refuse,
}

/// A class's degraded mode.
#[derive(Debug, Clone, PartialEq)]
pub struct Degrade {
    pub max_tokens: Option<u32>,
    pub fallback_model: Option<Name>,
    /// The wait in the queue that counts as overload. `None` follows the class's `ttft`.
    pub wait: Option<Duration>,
    /// How long the mode outlasts the overload.
    pub hold: Duration,
}

impl Default for Degrade {
    fn default() -> Self {
        Self { max_tokens: None, fallback_model: None, wait: None, hold: Duration::from_secs(30) }
    }
}
