//! `[retries]`: how many a tenant may make, and what becomes of the rest.

use serde::Deserialize;
use toml::Value;

use crate::values::{FromValue, Switch, given, number};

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

/// Retries for each first attempt.
pub struct RetryShare(pub f64);

impl FromValue for RetryShare {
    fn from_value(value: &Value) -> Result<Self, String> {
        let share = number(value).filter(|share| (0.0..=100.0).contains(share));
        share.map(Self).ok_or_else(|| format!("{value} is not a number of retries a request, from 0 to 100"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WrittenRetries {
    budget: Switch<RetryShare>,
    reserve: Option<u32>,
    over_budget: Option<OverBudget>,
}

pub fn merge(written: WrittenRetries) -> Retries {
    let default = Retries::default();
    Retries {
        budget: retry_budget(written.budget).unwrap_or(default.budget),
        reserve: written.reserve.unwrap_or(default.reserve),
        over_budget: written.over_budget.unwrap_or(default.over_budget),
    }
}

pub fn retry_budget(written: Switch<RetryShare>) -> Option<Option<f64>> {
    given(written).map(|share| share.map(|share| share.0))
}
