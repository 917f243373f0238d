//! One alert, from its firing to its end, as the API, a webhook and the ledger hold it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_ledger::Range;
use weir_types::{AlertRule, AlertSeverity, AlertUnit, Name, ServiceEvent, ServiceEventKind};

use super::rules;
use crate::doctor::Finding;

/// Requests are judged when they end, and listed by when they arrived.
const LEAD: Duration = Duration::from_mins(1);
const STORED_AS: &str = "alert";

/// Each field is described in `docs/output.md`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub id: String,
    pub rule: AlertRule,
    pub severity: AlertSeverity,
    pub state: State,
    #[serde(flatten)]
    pub subject: Subject,
    /// The start of the first window in breach.
    pub started_at: Timestamp,
    pub fired_at: Timestamp,
    pub resolved_at: Option<Timestamp>,
    pub ending: Option<Resolution>,
    /// `None` for a rule about a state.
    pub figures: Option<Figures>,
    /// The ledger's state, why a backend or its metrics are lost, or a budget and when it renews.
    pub detail: Option<String>,
    /// All of the above in an English sentence.
    pub summary: String,
    /// The doctor's top one.
    pub finding: Option<Finding>,
    pub link: String,
    /// Why it was never sent: `quiet`, or the rule of a firing alert that explains it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_back_by: Option<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Firing,
    Resolved,
}

/// What an alert is about. With none of these, it is the gateway.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub class: Option<Name>,
    pub backend: Option<Name>,
    /// These two name a budget.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    Recovered,
    /// There is nothing left to judge by, which is no proof of recovery.
    NoData,
    /// It stayed off its baseline for so long that the baseline starts again.
    NewNormal,
}

/// Of the last window in breach.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub unit: AlertUnit,
    pub value: f64,
    /// The worst `value` since it fired.
    pub worst: f64,
    /// What `value` went past.
    pub limit: f64,
    pub trigger: Trigger,
    /// The baseline's mean, once there is one.
    pub usual: Option<f64>,
    /// Requests in the window.
    pub samples: Option<u64>,
    /// Whether it rests partly on estimates, as for unstreamed answers.
    pub estimated: bool,
}

/// Where a limit came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Threshold,
    Baseline,
}

impl Alert {
    /// When the requests that it is about arrived.
    pub fn range(&self, now: Timestamp) -> Range {
        let from = self.started_at.checked_sub(LEAD).unwrap_or(self.started_at);
        Range { from, to: self.resolved_at.unwrap_or(now).max(self.fired_at) }
    }

    /// The dashboard's list of its requests.
    pub(super) fn link_under(&self, base: &str, now: Timestamp) -> String {
        let Range { from, to } = self.range(now);
        let [from, to] = [from.as_second(), to.as_second() + 1]
            .map(|second| Timestamp::from_second(second).unwrap_or(now).to_string());
        let outcomes: Vec<_> = rules::outcomes(self.rule).iter().map(|outcome| outcome.as_str()).collect();
        let outcomes = outcomes.join(",");
        let mut query = vec![("view", "requests"), ("from", &from), ("to", &to)];
        query.extend(self.subject.class.as_deref().map(|class| ("class", class)));
        query.extend(self.subject.backend.as_deref().map(|backend| ("backend", backend)));
        query.extend(self.subject.tenant.as_deref().map(|tenant| ("tenant", tenant)));
        query.extend(self.subject.key.as_deref().map(|key| ("key", key)));
        query.extend((!outcomes.is_empty()).then_some(("outcome", outcomes.as_str())));
        format!("{base}/?{}", serde_urlencoded::to_string(query).unwrap_or_default())
    }

    /// How its latest change is kept in the ledger.
    pub fn to_event(&self) -> ServiceEvent {
        let kind = match self.state {
            State::Firing => ServiceEventKind::AlertFired,
            State::Resolved => ServiceEventKind::AlertResolved,
        };
        ServiceEvent {
            at: self.resolved_at.unwrap_or(self.fired_at),
            backend: self.subject.backend.clone(),
            kind,
            text: self.summary.clone(),
            settings: BTreeMap::from([(STORED_AS.into(), serde_json::to_string(self).unwrap_or_default())]),
        }
    }

    pub fn from_event(event: &ServiceEvent) -> Option<Self> {
        serde_json::from_str(event.settings.get(STORED_AS)?).ok()
    }
}

impl Subject {
    pub(super) fn name(&self) -> String {
        let parts: Vec<_> =
            [&self.class, &self.backend, &self.tenant, &self.key].into_iter().flatten().cloned().collect();
        if parts.is_empty() { "gateway".into() } else { parts.join("/") }
    }

    pub(super) fn class(name: &Name) -> Self {
        Self { class: Some(name.clone()), ..Self::default() }
    }

    pub(super) fn backend(name: &Name) -> Self {
        Self { backend: Some(name.clone()), ..Self::default() }
    }
}
