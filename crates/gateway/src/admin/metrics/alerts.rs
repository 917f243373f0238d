//! The alerts that are firing, and how their delivery goes.

use weir_types::AlertRule;

use crate::export::metrics::Page;
use crate::gateway::Gateway;

pub fn write(gateway: &Gateway, page: &mut Page) {
    const FIRING: &str = "1 while an alert fires";
    let config = gateway.config();
    let settings = &config.alerts;
    // So that a sum over a quiet rule is 0 and not absent.
    for rule in AlertRule::ALL.into_iter().filter(|rule| settings.enabled && settings.rule(*rule).enabled) {
        page.gauge("alert_firing", FIRING, &[("rule", rule.as_str())], 0.0);
    }
    for alert in gateway.alerts.firing() {
        let mut labels = vec![("rule", alert.rule.as_str()), ("severity", alert.severity.as_str())];
        labels.extend(alert.subject.class.as_deref().map(|class| ("class", class)));
        labels.extend(alert.subject.backend.as_deref().map(|backend| ("backend", backend)));
        page.gauge("alert_firing", FIRING, &labels, 1.0);
    }
    for delivery in gateway.alerts.destinations.iter().map(|destination| destination.delivery()) {
        let is_failing = f64::from(u8::from(delivery.error.is_some()));
        let help = "1 from a failed delivery until a message gets through";
        page.gauge("alert_receiver_failing", help, &[("receiver", &delivery.origin)], is_failing);
        for (fate, count) in [("delivered", delivery.delivered), ("dropped", delivery.dropped)] {
            let help = "Firings and endings of alerts, by what became of their messages";
            page.counter(
                "alert_messages",
                help,
                &[("receiver", &delivery.origin), ("fate", fate)],
                count as f64,
            );
        }
    }
}
