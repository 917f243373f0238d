//! `[alerts]`: when they fire, and who is told.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Uri;
use serde::Deserialize;
use toml::{Spanned, Value};
use weir_types::{AlertRule, AlertSeverity, AlertUnit, Name};

use crate::KeySource;
use crate::error::Problems;
use crate::urls::web_url;
use crate::values::{FromValue, Key, Share, Switch, Valid, given, or, text};

const OWN_LABELS: [&str; 5] = ["alertname", "severity", "gateway", "class", "backend"];

/// Each key is described in `docs/config.md`.
#[derive(Debug, Clone, PartialEq)]
pub struct AlertSettings {
    pub enabled: bool,
    /// The shortest window.
    pub interval: Duration,
    /// Windows in a row, to fire and to recover.
    pub breaches: u32,
    pub min_samples: u32,
    /// The least time between two firings of one alert.
    pub quiet: Duration,
    /// Where people reach the admin port, without a trailing slash.
    pub external_url: Option<String>,
    pub labels: BTreeMap<String, Name>,
    pub rules: BTreeMap<AlertRule, RuleSettings>,
    pub receivers: Vec<Receiver>,
}

impl Default for AlertSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            interval: Duration::from_secs(10),
            breaches: 3,
            min_samples: 10,
            quiet: Duration::from_mins(5),
            external_url: None,
            labels: BTreeMap::new(),
            rules: BTreeMap::new(),
            receivers: Vec::new(),
        }
    }
}

impl AlertSettings {
    pub fn rule(&self, rule: AlertRule) -> RuleSettings {
        self.rules.get(&rule).copied().unwrap_or_default()
    }
}

/// `None` is the rule's own default.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RuleSettings {
    pub enabled: bool,
    /// In the rule's unit.
    pub threshold: Option<f64>,
    pub baseline: bool,
    pub severity: Option<AlertSeverity>,
}

impl Default for RuleSettings {
    fn default() -> Self {
        Self { enabled: true, threshold: None, baseline: true, severity: None }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [[alerts.receivers]] table")]
pub struct Receiver {
    pub kind: ReceiverKind,
    /// Kept like a key, since a webhook's path is its password.
    pub url: KeySource,
    /// Sent as a bearer token.
    pub api_key: Option<KeySource>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReceiverKind {
    /// Gets the whole alert as JSON.
    Webhook,
    /// Gets only `{"text": ...}`.
    Chat,
    /// Or Lark. It and the next two get the same text as `Chat`, each in its own envelope.
    Feishu,
    Dingtalk,
    Wecom,
    Alertmanager,
}

impl Receiver {
    /// Reads the URL from where it is kept. The error never quotes it.
    pub fn uri(&self) -> Result<Uri, String> {
        let urls = self.url.read().map_err(|error| error.to_string())?;
        let uri = urls.first().and_then(|url| web_url(url));
        uri.ok_or_else(|| {
            format!("an alert receiver's url ({:?}) is not an http:// or https:// URL", self.url)
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WrittenAlerts {
    enabled: Option<bool>,
    interval: Key<Interval>,
    breaches: Key<u32>,
    min_samples: Key<u32>,
    quiet: Switch<Duration>,
    external_url: Key<ExternalUrl>,
    labels: BTreeMap<Valid<LabelName>, Valid<Name>>,
    rules: BTreeMap<AlertRule, WrittenRule>,
    receivers: Vec<Spanned<Receiver>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [alerts.rules.NAME] table")]
struct WrittenRule {
    enabled: Option<bool>,
    threshold: Option<Spanned<Value>>,
    baseline: Option<Spanned<bool>>,
    severity: Option<AlertSeverity>,
}

struct Interval(Duration);

impl FromValue for Interval {
    fn from_value(value: &Value) -> Result<Self, String> {
        let interval = Duration::from_value(value)?;
        let is_sane = (Duration::from_millis(100)..=Duration::from_hours(1)).contains(&interval);
        is_sane.then_some(Self(interval)).ok_or_else(|| "must be from 100ms to 1h".into())
    }
}

struct ExternalUrl(String);

impl FromValue for ExternalUrl {
    fn from_value(value: &Value) -> Result<Self, String> {
        let url = text(value)?.trim().trim_end_matches('/');
        let is_plain = web_url(url).is_some() && !url.contains(['?', '#', '@']);
        is_plain.then(|| Self(url.into())).ok_or_else(|| "give a URL like https://weir.example.com".into())
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LabelName(String);

impl FromValue for LabelName {
    fn from_value(value: &Value) -> Result<Self, String> {
        let name = text(value)?;
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_word || !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return Err(format!("{name:?} is not a label's name: a letter, then letters, digits and _"));
        }
        if OWN_LABELS.contains(&name) {
            return Err(format!("tokenweir sets the label {name} itself"));
        }
        Ok(Self(name.into()))
    }
}

pub fn merge(written: WrittenAlerts, problems: &mut Problems) -> AlertSettings {
    let default = AlertSettings::default();
    for receiver in &written.receivers {
        if let (KeySource::Inline(_), Err(fault)) = (&receiver.get_ref().url, receiver.get_ref().uri()) {
            problems.add(Some(receiver.span().start), fault);
        }
    }
    AlertSettings {
        enabled: written.enabled.unwrap_or(default.enabled),
        interval: or(written.interval, Interval(default.interval)).0,
        breaches: or(written.breaches, default.breaches),
        min_samples: or(written.min_samples, default.min_samples),
        quiet: or(written.quiet, Some(default.quiet)).unwrap_or_default(),
        external_url: given(written.external_url).map(|url| url.0),
        labels: written.labels.into_iter().map(|(name, value)| (name.0.0, value.0)).collect(),
        rules: written
            .rules
            .into_iter()
            .map(|(name, written)| (name, rule(name, written, problems)))
            .collect(),
        receivers: written.receivers.into_iter().map(Spanned::into_inner).collect(),
    }
}

fn rule(rule: AlertRule, written: WrittenRule, problems: &mut Problems) -> RuleSettings {
    if let Some(baseline) = written.baseline.as_ref().filter(|_| !rule.judges_requests()) {
        problems.add(Some(baseline.span().start), format!("alerts.rules.{rule} keeps no baseline"));
    }
    let threshold = written.threshold.and_then(|written| {
        let blame = |fault| {
            problems.add(Some(written.span().start), format!("alerts.rules.{rule}.threshold: {fault}"))
        };
        threshold(rule, written.get_ref()).map_err(blame).ok()
    });
    RuleSettings {
        enabled: written.enabled.unwrap_or(true),
        threshold,
        baseline: written.baseline.is_none_or(Spanned::into_inner),
        severity: written.severity,
    }
}

fn threshold(rule: AlertRule, value: &Value) -> Result<f64, String> {
    match rule.unit().ok_or("this rule has none")? {
        AlertUnit::Milliseconds => Duration::from_value(value).map(weir_types::millis),
        AlertUnit::TokensPerSecond => f64::from_value(value),
        AlertUnit::Share => Share::from_value(value).map(|share| share.0),
        AlertUnit::Requests => u32::from_value(value).map(f64::from),
    }
}
