//! What is said beside the findings: the verdict, where the time goes, and what could not be checked.

use jiff::Timestamp;
use weir_config::Config;
use weir_types::{EngineSample, Name, Phase, Reason, Record};

use super::case::Case;
use super::draft::requests;
use super::harm::{FEWEST_ROWS, MATERIAL_MS, has_failed, was_refused_for_room};
use super::onset::FEWEST_PERIOD_ROWS;
use super::rows::{Rows, backend, ratio, slot_ms, wait_ms};
use super::{Callers, Change, Finding, FindingId, HeavyPhase, Helps, NotChecked, Status};
use crate::text::{duration, time};

const MAX_HARMED: usize = 100;
const HEAVY_SHARE: f64 = 0.2;
/// Someone whose requests take this long asks why, even when nothing is wrong.
const LONG_MS: f64 = 10_000.0;

pub fn verdict(
    case: &Case<'_>,
    findings: &[Finding],
    last_request_at: Option<Timestamp>,
) -> (Status, String) {
    if let Some(first) = findings.first() {
        let replicas = match first.more_replicas {
            Helps::Yes => "would help",
            Helps::Partly => "would help only in part",
            Helps::No => "would not help",
        };
        let doubt = if first.hypothesis { " (a hypothesis)" } else { "" };
        return (Status::Findings, format!("{}{doubt}; more replicas {replicas}.", first.title));
    }
    let all = Rows(case.observations.chosen().iter().collect());
    let rejected = requests(all.requests() - case.chosen.requests());
    let has_paused = all.only(|row| row.reason == Some(Reason::Paused)).len() > 0;
    let fate =
        if has_paused { "came from a paused tenant or were invalid" } else { "could not be served as sent" };
    let Some(p95_wait_ms) = case.chosen.quantile(0.95, wait_ms) else {
        let why = match last_request_at {
            _ if all.len() > 0 => {
                format!("this range has only {rejected} that {fate}; see `tokenweir report --by reason`")
            }
            _ if case.observations.is_cut_by_retention => {
                "retention has removed this range's rows; `tokenweir report` has its totals".into()
            }
            Some(at) => format!(
                "no request matches in this range, and the ledger's last one ended at {} UTC",
                time(at)
            ),
            None => "the ledger holds no requests yet".into(),
        };
        return (Status::NoData, format!("No data: {why}."));
    };
    let failed = case.chosen.only(has_failed);
    if failed.len() == case.chosen.len() {
        let failed = requests(failed.requests());
        let verdict =
            format!("No data: this range has only {failed} that failed; see `tokenweir report --by reason`.");
        return (Status::NoData, verdict);
    }
    let mut sentence = format!(
        "Nothing to manage: the p95 wait over {} was {}, so this service needs no queue management",
        requests(case.chosen.requests()),
        duration(p95_wait_ms)
    );
    if let Some(own_ms) = case.chosen.quantile(0.95, slot_ms).filter(|ms| *ms >= LONG_MS) {
        sentence += &format!(
            ", and more replicas would not shorten its long requests ({} of their own work at p95)",
            duration(own_ms)
        );
    }
    if failed.len() > 0 {
        sentence += &format!("; {} failed (see `tokenweir report --by reason`)", requests(failed.requests()));
    }
    if case.chosen.share_of(&all) < 0.9 {
        sentence += &format!("; another {rejected} {fate} (see `tokenweir report --by reason`)");
    }
    (Status::Healthy, sentence + ".")
}

pub fn heavy_phases(case: &Case<'_>, findings: &[Finding]) -> Vec<HeavyPhase> {
    // The time spent trying to connect is booked as the engine's, and none of the remedies would shorten it.
    let rows = case.chosen.only(|row| row.reason != Some(Reason::ConnectFailed));
    let total_ms = rows.sum(|row| row.total_ms);
    let share = |of: &dyn Fn(&Record) -> f64| ratio(rows.sum(of), total_ms);
    let unseen_decode = share(&|row| {
        if row.streamed || row.phases.decode_ms < LONG_MS / 2.0 { 0.0 } else { row.phases.decode_ms }
    });
    let has_outage = findings
        .iter()
        .any(|finding| matches!(&*finding.variant, "no_backend" | "silent_engine" | "replica_down"));
    let is_capped = findings.first().is_some_and(|first| first.id == FindingId::SmallBatches);
    let remedy = |phase| match phase {
        Phase::Receive => "smaller request bodies, or a faster link from the client",
        Phase::Prepare => "smaller request bodies, or more CPU for the gateway",
        Phase::Queue | Phase::EngineWait if has_outage => "a backend that works",
        Phase::Queue | Phase::EngineWait if is_capped => "letting the engine run more at once",
        Phase::Queue | Phase::EngineWait => {
            "more capacity, or pools that keep short requests apart from long ones"
        }
        Phase::Prefill => "prefix caching, or a larger token budget for each engine step",
        Phase::Decode if unseen_decode > HEAVY_SHARE => {
            "streaming the long answers, whose callers now see nothing until the end; then quantisation or speculative decoding"
        }
        Phase::Decode => "quantisation, speculative decoding or shorter answers",
        Phase::Deliver => "clients that read faster, and no buffering proxy in between",
    };
    let phases = Phase::ALL.map(|phase| HeavyPhase {
        phase,
        share: share(&|row| row.phases.get(phase)),
        remedy: remedy(phase).into(),
    });
    let mut heavy: Vec<_> = phases.into_iter().filter(|phase| phase.share > HEAVY_SHARE).collect();
    heavy.sort_by(|a, b| b.share.total_cmp(&a.share));
    heavy
}

/// Those that lost half a second a request or more. A culprit counts only if it is alone.
pub fn harmed(case: &Case<'_>, findings: &[Finding]) -> Vec<Callers> {
    let lost_ms = |row: &Record| {
        wait_ms(row) + case.unloaded.lost_ms(row) + if was_refused_for_room(row) { LONG_MS } else { 0.0 }
    };
    let groups = case.chosen.by(|row| Some(Callers { tenant: row.tenant.clone(), class: row.class.clone() }));
    let losses = groups.into_iter().filter(|(_, rows)| rows.len() >= FEWEST_ROWS && case.harm().is_some());
    let mut losses: Vec<_> = losses.map(|(callers, rows)| (callers, rows.mean(lost_ms))).collect();
    losses.retain(|(_, ms)| *ms >= MATERIAL_MS / 2.0);
    let culprit = findings.iter().find_map(Finding::culprit);
    if losses.iter().any(|(callers, _)| Some(&callers.tenant) != culprit) {
        losses.retain(|(callers, _)| Some(&callers.tenant) != culprit);
    }
    // A lower class is meant to wait for a higher one.
    let highest = losses.iter().map(|(callers, _)| case.priority(&callers.class)).max();
    losses.retain(|(callers, _)| Some(case.priority(&callers.class)) == highest);
    losses.sort_by(|a, b| b.1.total_cmp(&a.1));
    losses.into_iter().take(MAX_HARMED).map(|(callers, _)| callers).collect()
}

/// Of the changes that a replay tries beside the findings' own.
pub fn in_force(findings: &[Finding], config: Option<&Config>) -> Vec<Change> {
    let demoted =
        findings.iter().find_map(Finding::culprit).map(|it| Change::BatchClass { tenant: it.clone() });
    let changes = demoted.into_iter().chain([Change::StopObserving]);
    changes.filter(|change| config.is_some_and(|config| change.is_in_force(config))).collect()
}

pub fn not_checked(case: &Case<'_>) -> Vec<NotChecked> {
    type Has = fn(&EngineSample) -> bool;
    const SIGNALS: [(FindingId, &str, &str, Has); 4] = [
        (FindingId::BypassTraffic, "running", "traffic that bypasses the gateway", |s| {
            s.bypass_requests.is_some()
        }),
        (FindingId::KvPressure, "kv_usage", "how full the KV cache is", |s| s.signals.kv_usage.is_some()),
        (FindingId::KvPressure, "preemptions", "preempted work", |s| s.signals.preemptions.is_some()),
        (FindingId::SmallBatches, "tokens_per_step", "the token budget of a step", |s| {
            s.signals.tokens_per_step.is_some()
        }),
    ];
    if case.rows.len() == 0 {
        return Vec::new();
    }
    let (used, fresh) = (case.rows.by(backend), case.fresh_samples());
    let of_engines = SIGNALS.into_iter().filter_map(|(id, missing, what, has)| {
        let lacks = |name: &&Name| !fresh.get(name).is_some_and(|samples| samples.iter().copied().any(has));
        let backends: Vec<_> = used.keys().filter(lacks).cloned().collect();
        let text = format!("{what}: no `{missing}` signal from {}", backends.join(", "));
        (!backends.is_empty()).then(|| NotChecked { id, missing: missing.into(), backends, text })
    });
    let of_requests = [
        (
            case.timeline.whole().len() < 2 * FEWEST_PERIOD_ROWS,
            FindingId::WorkloadShift,
            "earlier_traffic",
            "a change in the workload: too few answers to tell a before from an after",
        ),
        (
            case.rows.only(|row| row.max_gap_ms.is_some()).len() == 0,
            FindingId::PrefillInterference,
            "streams",
            "stalls in the middle of an answer: no stream gave two tokens",
        ),
    ];
    let of_requests = of_requests.into_iter().filter(|(lacks, ..)| *lacks).map(|(_, id, missing, text)| {
        NotChecked { id, missing: missing.into(), backends: Vec::new(), text: text.into() }
    });
    of_engines.chain(of_requests).collect()
}
