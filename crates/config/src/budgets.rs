//! A budget, as `[tenants.NAME.budget]` and a key's JSON both write it.

use std::fmt;

use serde::{Deserialize, Serialize};
use weir_types::words;

words! {
    /// A week begins on Monday.
    Period {
        Day = "day",
        Week = "week",
        Month = "month",
    }
}

words! {
    WhenSpent {
        Refuse = "refuse",
        Batch = "batch",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "WrittenBudget")]
pub struct Budget {
    #[serde(flatten)]
    pub limit: BudgetLimit,
    pub per: Period,
    pub when_spent: WhenSpent,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum BudgetLimit {
    /// Prompt and output.
    Tokens(u64),
    Cost(f64),
}

impl BudgetLimit {
    pub fn amount(self) -> f64 {
        match self {
            Self::Tokens(tokens) => tokens as f64,
            Self::Cost(cost) => cost,
        }
    }
}

impl Budget {
    /// Without any price, nothing would ever count against it.
    pub const NEEDS_PRICES: &str = "a budget in cost needs [prices] in the config";

    pub fn is_in_cost(&self) -> bool {
        matches!(self.limit, BudgetLimit::Cost(_))
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.limit {
            BudgetLimit::Tokens(tokens) => write!(f, "{tokens} tokens a {}", self.per),
            BudgetLimit::Cost(cost) => write!(f, "a cost of {cost} a {}", self.per),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with tokens or cost")]
struct WrittenBudget {
    tokens: Option<i64>,
    cost: Option<f64>,
    per: Option<Period>,
    when_spent: Option<WhenSpent>,
}

impl TryFrom<WrittenBudget> for Budget {
    type Error = &'static str;

    fn try_from(written: WrittenBudget) -> Result<Self, Self::Error> {
        let limit = match (written.tokens, written.cost) {
            (Some(tokens @ 1..), None) => BudgetLimit::Tokens(tokens.unsigned_abs()),
            (None, Some(cost)) if cost > 0.0 && cost.is_finite() => BudgetLimit::Cost(cost),
            (Some(_), Some(_)) | (None, None) => return Err("a budget takes either tokens or cost"),
            _ => return Err("a budget must be above 0"),
        };
        let (per, when_spent) =
            (written.per.unwrap_or(Period::Month), written.when_spent.unwrap_or(WhenSpent::Refuse));
        Ok(Self { limit, per, when_spent })
    }
}
