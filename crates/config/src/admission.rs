//! The settings that order the queue: classes, pools, tenants and pinned gates.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use weir_types::{Name, Objective, Outcome};

use crate::{Degrade, KeySource};

#[derive(Debug, Clone, PartialEq)]
pub struct Class {
    /// Higher goes first.
    pub priority: i32,
    pub objective: Objective,
    pub refuse_late: bool,
    pub queue_timeout: Option<Duration>,
    pub queue_limit: u32,
    /// The share of tokens that it gets, while it has work waiting, however much more urgent work there is.
    pub min_share: f64,
    /// The order within one tenant.
    pub order: Order,
    /// No alert counts these as failures.
    pub expected_outcomes: Vec<Outcome>,
    pub degrade: Option<Degrade>,
    /// In place of the top-level `observe`.
    pub observe: Option<bool>,
}

impl Class {
    pub(crate) fn built_in() -> BTreeMap<Name, Self> {
        let objective = |ttft_seconds, speed| Objective {
            ttft: Some(Duration::from_secs(ttft_seconds)),
            min_tokens_per_second: Some(speed),
        };
        let standard = Self {
            priority: 50,
            objective: objective(30, 7.0),
            refuse_late: false,
            queue_timeout: Some(Duration::from_secs(600)),
            queue_limit: 10_000,
            min_share: 0.05,
            order: Order::Arrival,
            expected_outcomes: Vec::new(),
            degrade: None,
            observe: None,
        };
        let interactive = Self {
            priority: 100,
            objective: objective(2, 10.0),
            refuse_late: true,
            queue_timeout: None,
            queue_limit: 1_000,
            ..standard.clone()
        };
        let batch = Self { priority: 0, objective: Objective::default(), ..standard.clone() };
        [("interactive", interactive), ("standard", standard), ("batch", batch)]
            .into_iter()
            .map(|(name, class)| (Name::new_static(name), class))
            .collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// First come, first served.
    Arrival,
    /// The shortest expected job first; waiting makes a job count as shorter.
    Shortest,
}

/// Requests of one range of expected length, kept apart from the others.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pool {
    /// Estimated prompt + output tokens. `None` is unbounded.
    pub max_tokens: Option<u32>,
    /// Across all backends.
    pub concurrency: Option<u32>,
    pub queue_limit: Option<u32>,
    pub queue_timeout: Option<Duration>,
    /// Whether other pools may use its idle places.
    pub lend: bool,
    /// For the largest pool: refuse requests over `max_tokens` rather than take them.
    pub refuse_larger: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Tenant {
    /// Once any tenant has a key, every caller needs one.
    pub keys: Vec<KeySource>,
    pub weight: f64,
    /// Its default class.
    pub class: Option<Name>,
    /// A request for a more urgent class is lowered to this one.
    pub max_class: Option<Name>,
    pub tokens_per_minute: Option<u64>,
    pub max_concurrency: Option<u32>,
    /// In place of `retries.budget`, if it is given.
    pub retry_budget: Option<Option<f64>>,
    /// Its requests are refused.
    pub paused: bool,
}

impl Default for Tenant {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            weight: 1.0,
            class: None,
            max_class: None,
            tokens_per_minute: None,
            max_concurrency: None,
            retry_budget: None,
            paused: false,
        }
    }
}

/// Pins for the values that the gates otherwise learn.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Gates {
    /// With `false`, only `max_concurrency`, pools and tenant limits hold work back.
    pub enabled: bool,
    pub prefill_tokens_per_second: Option<f64>,
    /// The speed that streams are held to where the engine cannot reach a class's minimum.
    pub speed_floor: Option<f64>,
    pub slots: Option<u32>,
    pub kv_tokens: Option<u64>,
}

impl Default for Gates {
    fn default() -> Self {
        Self {
            enabled: true,
            prefill_tokens_per_second: None,
            speed_floor: None,
            slots: None,
            kv_tokens: None,
        }
    }
}
