//! An alert in an English sentence.

use weir_types::{AlertRule, AlertUnit};

use super::alert::{Alert, Figures, Resolution, Subject, Trigger};
use crate::text::{amount, count, counted, duration, percent, printable};

pub fn summary(alert: &Alert) -> String {
    let about = match &alert.subject {
        Subject { class: Some(class), .. } => format!("Class {class}"),
        Subject { backend: Some(backend), .. } => format!("Backend {backend}"),
        Subject { tenant: Some(tenant), key: Some(key), .. } => format!("Key {key} of tenant {tenant}"),
        Subject { tenant: Some(tenant), .. } => format!("Tenant {tenant}"),
        _ => "Gateway".into(),
    };
    let (topic, lasted) = (topic(alert.rule), alert.resolved_at.unwrap_or(alert.fired_at));
    let lasted = duration(lasted.duration_since(alert.started_at).as_secs_f64().max(0.0) * 1e3);
    let worst = alert.figures.map(|figures| format!(" (at worst {})", shown(&figures, figures.worst)));
    let worst = worst.unwrap_or_default();
    let news = match (alert.ending, &alert.figures, &alert.detail) {
        (None, Some(figures), Some(budget)) => format!("it has spent {} of {budget}", percent(figures.value)),
        (Some(Resolution::Recovered), ..) if alert.rule == AlertRule::Budget => {
            "its budget is renewed or raised".into()
        }
        (Some(Resolution::Recovered), Some(_), _) => {
            format!("{topic} is back to normal after {lasted}{worst}")
        }
        (Some(Resolution::Recovered), None, _) => format!("{} after {lasted}", recovery(alert.rule)),
        (Some(Resolution::NoData), ..) => {
            format!("the {} alert ends with nothing left to judge by{worst}", alert.rule)
        }
        (Some(Resolution::NewNormal), ..) => {
            format!("{topic} has been unusual for {lasted}, and now counts as usual")
        }
        (None, Some(figures), _) => format!("{topic} is {}", breach(figures)),
        (None, None, Some(detail)) => format!("{topic} ({detail})"),
        (None, None, None) => topic.into(),
    };
    printable(&format!("{about}: {news}.")).into_owned()
}

/// What a rule measures, or for a state, what is wrong.
fn topic(rule: AlertRule) -> &'static str {
    match rule {
        AlertRule::TtftP95 => "the p95 time to first token",
        AlertRule::TtftP99 => "the p99 time to first token",
        AlertRule::StreamSpeedP95 => "the speed of the slowest 5% of answers",
        AlertRule::StreamSpeedP99 => "the speed of the slowest 1% of answers",
        AlertRule::Truncation => "the share of truncated answers",
        AlertRule::BrokenStreams => "the share of broken streams",
        AlertRule::Timeouts => "the share of timeouts",
        AlertRule::Cancellations => "the share of requests whose client left",
        AlertRule::HttpErrors => "the share of requests that failed or were refused for capacity",
        AlertRule::ClientErrors => "the share of requests that were invalid or over their tenant's limit",
        AlertRule::QueueGrowth => "the queue",
        AlertRule::KvUsage => "KV cache use",
        AlertRule::Budget => "the share of its budget that is spent",
        AlertRule::Degraded => "it is in degraded mode",
        AlertRule::BackendLost => "it is down",
        AlertRule::ScrapeLost => "its metrics cannot be read",
        AlertRule::LedgerFailing => "the ledger has a fault",
    }
}

fn recovery(rule: AlertRule) -> &'static str {
    match rule {
        AlertRule::Degraded => "it has left degraded mode",
        AlertRule::ScrapeLost => "its metrics are back",
        AlertRule::LedgerFailing => "the ledger is well again",
        _ => "it is back",
    }
}

fn breach(figures: &Figures) -> String {
    let about = if figures.estimated { "about " } else { "" };
    let among = figures.samples.map(|samples| format!(" among {}", counted(samples, "request")));
    let usual = figures.usual.map(|usual| shown(figures, usual));
    let against = match (figures.trigger, usual) {
        (Trigger::Baseline, Some(usual)) => format!("far from the usual {usual}"),
        (_, usual) => {
            let usual = usual.map(|usual| format!("; it is usually {usual}")).unwrap_or_default();
            format!("against a limit of {}{usual}", shown(figures, figures.limit))
        }
    };
    format!("{about}{}{}, {against}", shown(figures, figures.value), among.unwrap_or_default())
}

fn shown(figures: &Figures, value: f64) -> String {
    match figures.unit {
        AlertUnit::Milliseconds => duration(value),
        AlertUnit::TokensPerSecond => format!("{} tokens/s", amount(value)),
        AlertUnit::Share => percent(value),
        AlertUnit::Requests => format!("{} waiting", count(value as u64)),
    }
}
