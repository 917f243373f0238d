//! The `[alerts]` table, as written and as merged.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use toml::{Spanned, Value};
use weir_types::{AlertRule, AlertSeverity, AlertUnit, Name};

use super::{given, or};
use crate::alerts::web_url;
use crate::error::Problems;
use crate::file::Key;
use crate::values::{FromValue, Share, Valid, text};
use crate::{AlertSettings, KeySource, Receiver, RuleSettings};

const OWN_LABELS: [&str; 5] = ["alertname", "severity", "gateway", "class", "backend"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WrittenAlerts {
    enabled: Option<bool>,
    interval: Key<Interval>,
    breaches: Key<u32>,
    min_samples: Key<u32>,
    quiet: Key<Option<Duration>>,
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
