//! `[retries]` and `[classes.NAME.degrade]`, as written and as merged.

use std::time::Duration;

use serde::Deserialize;
use toml::{Spanned, Value};
use weir_types::Name;

use super::{given, or};
use crate::error::Problems;
use crate::file::{Key, Switch};
use crate::values::{FromValue, number};
use crate::{Degrade, OverBudget, Retries};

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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [classes.NAME.degrade] table")]
pub struct WrittenDegrade {
    max_tokens: Key<u32>,
    fallback_model: Key<Name>,
    wait: Key<Duration>,
    hold: Key<Duration>,
}

pub fn retry_budget(written: Switch<RetryShare>) -> Option<Option<f64>> {
    given(written).map(|share| share.map(|share| share.0))
}

pub fn retries(written: WrittenRetries) -> Retries {
    let default = Retries::default();
    Retries {
        budget: retry_budget(written.budget).unwrap_or(default.budget),
        reserve: written.reserve.unwrap_or(default.reserve),
        over_budget: written.over_budget.unwrap_or(default.over_budget),
    }
}

pub fn degrade(class: &str, written: Spanned<WrittenDegrade>, problems: &mut Problems) -> Degrade {
    let at = written.span().start;
    let written = written.into_inner();
    if written.max_tokens.is_none() && written.fallback_model.is_none() {
        let message = format!("classes.{class}.degrade does nothing; give it max_tokens or fallback_model");
        problems.add(Some(at), message);
    }
    Degrade {
        max_tokens: given(written.max_tokens),
        fallback_model: given(written.fallback_model),
        wait: given(written.wait),
        hold: or(written.hold, Degrade::default().hold),
    }
}
