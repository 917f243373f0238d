//! An alert as each kind of receiver wants it.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use weir_config::{AlertSettings, ReceiverKind};
use weir_insight::alerts::{Alert, State};
use weir_insight::doctor::Finding;

/// Alertmanager ends an alert that is not sent again within this time, as when the gateway is gone.
const LEAST_LIFETIME: Duration = Duration::from_mins(5);
const WECOM_MAX_BYTES: usize = 2048;

pub struct Sender<'a> {
    pub gateway: &'a str,
    pub settings: &'a AlertSettings,
}

impl Sender<'_> {
    /// How often Alertmanager is told again of what is firing.
    pub fn resend_interval(&self) -> Duration {
        3 * self.settings.interval
    }

    /// Only Alertmanager takes several at once.
    pub fn body(&self, kind: ReceiverKind, alerts: &[Alert], now: Timestamp) -> Value {
        match (kind, alerts) {
            (ReceiverKind::Chat, [alert]) => json!({"text": self.text(alert)}),
            (ReceiverKind::Feishu, [alert]) => {
                json!({"msg_type": "text", "content": {"text": self.text(alert)}})
            }
            (ReceiverKind::Dingtalk, [alert]) => {
                json!({"msgtype": "text", "text": {"content": self.text(alert)}})
            }
            (ReceiverKind::Wecom, [alert]) => {
                json!({"msgtype": "text", "text": {"content": cut(&self.text(alert), WECOM_MAX_BYTES)}})
            }
            (ReceiverKind::Webhook, [alert]) => {
                let labels = &self.settings.labels;
                json!({"text": self.text(alert), "gateway": self.gateway, "labels": labels, "alert": alert})
            }
            _ => alerts.iter().map(|alert| self.for_alertmanager(alert, now)).collect(),
        }
    }

    fn text(&self, alert: &Alert) -> String {
        let gateway = self.gateway;
        let mut text = match alert.state {
            State::Firing => {
                format!("{} on {gateway}. {}", alert.severity.as_str().to_uppercase(), alert.summary)
            }
            State::Resolved => format!("RESOLVED on {gateway}. {}", alert.summary),
        };
        if let (State::Firing, Some(finding)) = (alert.state, &alert.finding) {
            text += &format!("\n{}", advice(finding));
        }
        format!("{}\n{}", inert(&text), alert.link)
    }

    fn for_alertmanager(&self, alert: &Alert, now: Timestamp) -> Value {
        let name = format!("tokenweir_{}", alert.rule);
        let finding = alert.finding.as_ref();
        let labels = [
            ("alertname", Some(name.as_str())),
            ("severity", Some(alert.severity.as_str())),
            ("gateway", Some(self.gateway)),
            ("class", alert.subject.class.as_deref()),
            ("backend", alert.subject.backend.as_deref()),
            ("tenant", alert.subject.tenant.as_deref()),
            ("key", alert.subject.key.as_deref()),
        ];
        let more = self.settings.labels.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
        let description = finding.map(|finding| inert(&advice(finding)));
        let summary = inert(&alert.summary);
        let annotations = [
            ("summary", Some(summary.as_str())),
            ("finding", finding.map(|finding| finding.id.as_str())),
            ("description", description.as_deref()),
        ];
        let lapses_at = now.checked_add(LEAST_LIFETIME.max(4 * self.resend_interval())).unwrap_or(now);
        json!({
            "labels": given(labels.into_iter().chain(more)),
            "annotations": given(annotations),
            "startsAt": alert.fired_at,
            "endsAt": alert.resolved_at.unwrap_or(lapses_at),
            "generatorURL": alert.link,
        })
    }
}

fn advice(finding: &Finding) -> String {
    let verb = if finding.hypothesis { "suspects" } else { "finds" };
    format!("The doctor {verb}: {}. {}", finding.title.trim_end_matches('.'), finding.next_step)
}

fn cut(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

fn given<'a>(fields: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Map<String, Value> {
    fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
}

/// A finding can name a tenant, which callers choose. In a chat it must not become a mention or a disguised link.
fn inert(text: &str) -> String {
    text.replace('<', "‹").replace('>', "›").replace('@', "＠").replace("](", "] (")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_text_is_cut_between_characters() {
        assert_eq!([5, 6, 99].map(|bytes| super::cut("告警", bytes)), ["告", "告警", "告警"]);
    }

    #[test]
    fn a_name_cannot_mention_anyone_or_hide_a_link() {
        assert_eq!(super::inert("<!here> @all [a](b) [pools.short]"), "‹!here› ＠all [a] (b) [pools.short]");
    }
}
