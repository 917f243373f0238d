//! When alerts fire, and who is told.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Uri;
use serde::Deserialize;
use weir_types::{AlertRule, AlertSeverity, Name};

use crate::KeySource;

/// Each key is described in `docs/alerts.md`.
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

pub(crate) fn web_url(url: &str) -> Option<Uri> {
    let uri: Uri = url.parse().ok()?;
    let host = uri.host().filter(|host| !host.is_empty())?;
    let port_is_valid = uri.authority()?.as_str().ends_with(host) || uri.port_u16().is_some();
    (matches!(uri.scheme_str(), Some("http" | "https")) && port_is_valid).then_some(uri)
}
