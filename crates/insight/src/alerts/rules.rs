//! Each rule's defaults.

use weir_config::Config;
use weir_types::{AlertRule, AlertSeverity, Objective, Outcome, millis};

use AlertRule::*;

/// Until a request has waited this long, a queue is only a buffer.
pub const MATERIAL_WAIT_MS: f64 = 1000.0;

pub fn severity(rule: AlertRule) -> AlertSeverity {
    match rule {
        TtftP95 | StreamSpeedP95 | BrokenStreams | Timeouts | HttpErrors | BackendLost => {
            AlertSeverity::Critical
        }
        _ => AlertSeverity::Warning,
    }
}

/// The percentile that a rule about time judges.
pub fn percent(rule: AlertRule) -> Option<u8> {
    match rule {
        TtftP95 | StreamSpeedP95 => Some(95),
        TtftP99 | StreamSpeedP99 => Some(99),
        _ => None,
    }
}

/// The rule whose alert makes this one's redundant.
pub fn outranked_by(rule: AlertRule) -> Option<AlertRule> {
    match rule {
        TtftP99 => Some(TtftP95),
        StreamSpeedP99 => Some(StreamSpeedP95),
        _ => None,
    }
}

/// Those of the requests that it counts, or none if it is about all.
pub fn outcomes(rule: AlertRule) -> &'static [Outcome] {
    match rule {
        Truncation => &[Outcome::Truncated],
        BrokenStreams => &[Outcome::StreamBroken],
        Timeouts => &[Outcome::Timeout],
        Cancellations => &[Outcome::ClientGone],
        HttpErrors => &[Outcome::UpstreamError, Outcome::Refused],
        ClientErrors => &[Outcome::Invalid, Outcome::Refused],
        _ => &[],
    }
}

/// Between a rule's unit and its badness, in which more is always worse. It is its own inverse.
pub fn flip(rule: AlertRule, value: f64) -> f64 {
    if matches!(rule, StreamSpeedP95 | StreamSpeedP99) { 1e3 / value.max(1e-9) } else { value }
}

/// As badness. `None` if the class promises nothing that the rule is about, and so is not judged by it.
pub fn threshold(rule: AlertRule, objective: Objective, config: &Config) -> Option<f64> {
    let (ttft_ms, tpot_ms) = (objective.ttft.map(millis), objective.gap_allowance().map(|gap| gap * 1e3));
    let default = match rule {
        TtftP95 => ttft_ms?,
        TtftP99 => 2.0 * ttft_ms?,
        StreamSpeedP95 => tpot_ms?,
        StreamSpeedP99 => 2.0 * tpot_ms?,
        Truncation => 0.1,
        BrokenStreams | Timeouts => 0.02,
        HttpErrors => 0.05,
        Cancellations | ClientErrors => 0.3,
        QueueGrowth => 10.0,
        KvUsage => 0.9,
        Budget => 0.8,
        Degraded | BackendLost | ScrapeLost | LedgerFailing => 0.0,
    };
    Some(config.alerts.rule(rule).threshold.map_or(default, |threshold| flip(rule, threshold)))
}

/// The least rise over the baseline's mean that anyone would care about, however steady it has been.
pub fn material_rise(rule: AlertRule, mean: f64) -> f64 {
    let least = match rule {
        TtftP95 => MATERIAL_WAIT_MS,
        TtftP99 => 3.0 * MATERIAL_WAIT_MS,
        StreamSpeedP95 => 20.0,
        StreamSpeedP99 => 40.0,
        Cancellations | ClientErrors => 0.1,
        Truncation => 0.05,
        _ => 0.01,
    };
    mean.max(least)
}
