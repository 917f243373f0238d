//! `[prices.MODEL]`: what tokens cost.

use serde::Deserialize;
use toml::Value;

use crate::values::{FromValue, Key, number, or};

/// For a million tokens, in any one currency.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Price {
    pub prompt: f64,
    pub cached: f64,
    pub output: f64,
}

impl Price {
    /// `cached_tokens` are part of `prompt_tokens`.
    pub fn cost(&self, prompt_tokens: u32, cached_tokens: u32, output_tokens: u32) -> f64 {
        let cached_tokens = cached_tokens.min(prompt_tokens);
        let prompt = f64::from(prompt_tokens - cached_tokens) * self.prompt;
        (prompt + f64::from(cached_tokens) * self.cached + f64::from(output_tokens) * self.output) / 1e6
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [prices.MODEL] table")]
pub struct WrittenPrice {
    prompt: Key<Money>,
    cached: Key<Money>,
    output: Key<Money>,
}

struct Money(f64);

impl FromValue for Money {
    fn from_value(value: &Value) -> Result<Self, String> {
        let price = number(value).filter(|price| (0.0..=1e15).contains(price));
        price.map(Self).ok_or_else(|| format!("{value} is not a price of 0 or more"))
    }
}

pub fn merge(written: WrittenPrice) -> Price {
    let prompt = or(written.prompt, Money(0.0)).0;
    Price { prompt, cached: or(written.cached, Money(prompt)).0, output: or(written.output, Money(0.0)).0 }
}
