//! What the doctor answers. Each field is described in `docs/output.md`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_ledger::{Dimension, Range};
use weir_types::{Name, Phase, words};

use super::change::as_toml;
use super::{Advice, Change};

/// Its `Display` is the text for a terminal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub status: Status,
    /// One sentence.
    pub verdict: String,
    /// Worst first, and causes above their symptoms.
    pub findings: Vec<Finding>,
    /// Whom slowness fell on, the most harmed first.
    #[serde(default)]
    pub harmed: Vec<Callers>,
    /// Usual remedies that are set already, and so are not advised.
    #[serde(default)]
    pub in_force: Vec<Change>,
    /// `None` until the incident has been replayed.
    pub advice: Option<Advice>,
    /// Each phase that takes over a fifth of all requests' time, largest first.
    pub phases: Vec<HeavyPhase>,
    pub not_checked: Vec<NotChecked>,
    pub range: Range,
    /// The part of it that the findings are about; `None` if that is all of it.
    pub incident: Option<Range>,
    pub filters: BTreeMap<Dimension, String>,
    pub requests: u64,
    /// Whether the figures are estimates from a sample of the requests.
    pub sampled: bool,
    /// Whether the figures of prompt tokens leave out some that we only estimate to have been cached.
    pub estimated_cache: bool,
    /// When the newest request of the whole ledger ended.
    pub last_request_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: FindingId,
    /// Which of its id's cases this is. With the id, it decides the wording and the names in `numbers`.
    pub variant: String,
    pub severity: Severity,
    pub title: String,
    /// Whether the evidence fits this cause without proving it.
    pub hypothesis: bool,
    pub layer: Layer,
    /// The finding above it that explains it.
    pub symptom_of: Option<FindingId>,
    pub tenant: Option<Name>,
    pub backend: Option<Name>,
    /// Shares run from 0 to 1, and other units end the name. A figure that is unknown is left out.
    pub numbers: BTreeMap<String, f64>,
    /// The same in sentences.
    pub evidence: Vec<String>,
    /// Request ids for `why`, worst first.
    pub examples: Vec<Name>,
    pub next_step: String,
    /// TOML for our config, where the next step is ours to set.
    pub config: Option<String>,
    /// The same, one by one.
    #[serde(default)]
    pub changes: Vec<Change>,
    pub more_replicas: Helps,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Callers {
    pub tenant: Name,
    pub class: Name,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeavyPhase {
    pub phase: Phase,
    pub share: f64,
    /// What shortens it.
    pub remedy: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NotChecked {
    pub id: FindingId,
    /// A signal as `probe` names it, `earlier_traffic` or `streams`.
    pub missing: String,
    /// Those that lack it; empty if it is no backend's signal.
    pub backends: Vec<Name>,
    pub text: String,
}

words! {
    Status {
        NoData = "no_data",
        Healthy = "healthy",
        Findings = "findings",
    }
}

words! {
    FindingId {
        QueueBound = "queue_bound",
        HeadOfLine = "head_of_line",
        NoisyTenant = "noisy_tenant",
        RetryStorm = "retry_storm",
        KvPressure = "kv_pressure",
        CacheThrash = "cache_thrash",
        SmallBatches = "small_batches",
        PrefillInterference = "prefill_interference",
        SlowDecode = "slow_decode",
        InstanceSkew = "instance_skew",
        BypassTraffic = "bypass_traffic",
        Truncation = "truncation",
        BrokenStreams = "broken_streams",
        SlowClient = "slow_client",
        SlowPrepare = "slow_prepare",
        TimeoutsInverted = "timeouts_inverted",
        RepeatedPrompts = "repeated_prompts",
        WorkloadShift = "workload_shift",
    }
}

words! {
    /// Worst first.
    Severity {
        Critical = "critical",
        Warning = "warning",
        Notice = "notice",
    }
}

words! {
    /// Where the fault lies, in the order of a request's way.
    Layer {
        Arrivals = "arrivals",
        OurQueue = "our_queue",
        EngineQueue = "engine_queue",
        RunningBatch = "running_batch",
        Delivery = "delivery",
    }
}

words! {
    Helps {
        Yes = "yes",
        Partly = "partly",
        No = "no",
    }
}

impl Finding {
    /// Its next step begins with what its changes advise, and its config has their lines.
    pub(super) fn set_changes(&mut self, changes: Vec<Change>) {
        let advice = |changes: &[Change]| String::from_iter(changes.iter().map(|it| it.advice() + " "));
        let own_step = self.next_step.strip_prefix(&advice(&self.changes)).unwrap_or(&self.next_step);
        (self.next_step, self.config) = (advice(&changes) + own_step, as_toml(&changes));
        self.changes = changes;
    }

    /// The tenant whose work causes it, as against one that suffers from it.
    pub fn culprit(&self) -> Option<&Name> {
        use FindingId::*;
        let is_cause = matches!(self.id, NoisyTenant | HeadOfLine | PrefillInterference | WorkloadShift);
        self.tenant.as_ref().filter(|_| is_cause && self.severity != Severity::Notice)
    }
}
