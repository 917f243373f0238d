//! Builds a finding, and gives it its place among the others.

use weir_config::Config;
use weir_types::{Name, ServiceEventKind};

use super::case::Case;
use super::change::{Change, still_to_make};
use super::harm::{Pace, Waits};
use super::observations::LOOK_BACK;
use super::{Finding, FindingId, Helps, Layer, Severity};
use crate::text::{amount, counted, duration, percent, time};

/// Where a finding stands in the chain from cause to effect. Each one up to `Capacity` can bring about those after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// Lost answers come before slow ones, though they do not explain them.
    Failures,
    Outage,
    UnseenLoad,
    Retries,
    /// Prompts that are read again look like a change of workload, and slow every stream.
    Sessions,
    /// Of answers that had begun.
    Abandonment,
    OneBackend,
    SlowerEngine,
    Workload,
    OneTenant,
    /// Long prompts that cost streams more than all waiting does.
    Stalls,
    LongRequests,
    /// A tenant that is known only through its few long requests, or a shift that is only a tenant's arrival.
    Contributor,
    Memory,
    BatchLimit,
    /// Callers who give up on a wait do not explain it, unless nothing else does.
    Impatience,
    LongPrompts,
    Capacity,
    Symptom,
    /// Neither a cause nor an effect of the others.
    Apart,
}

pub struct Draft {
    rank: Rank,
    finding: Finding,
}

impl Draft {
    pub fn new(id: FindingId, variant: &str, layer: Layer, title: impl Into<String>) -> Self {
        let finding = Finding {
            id,
            variant: variant.into(),
            severity: Severity::Warning,
            title: title.into(),
            hypothesis: false,
            layer,
            symptom_of: None,
            tenant: None,
            backend: None,
            numbers: [].into(),
            evidence: Vec::new(),
            examples: Vec::new(),
            next_step: String::new(),
            config: None,
            changes: Vec::new(),
            more_replicas: Helps::No,
        };
        Self { rank: Rank::Apart, finding }
    }

    pub fn ranked(mut self, rank: Rank, severity: Severity) -> Self {
        (self.rank, self.finding.severity) = (rank, severity);
        self
    }

    pub fn hypothesis(mut self, is_one: bool) -> Self {
        self.finding.hypothesis = is_one;
        self
    }

    pub fn tenant(mut self, tenant: Option<Name>) -> Self {
        self.finding.tenant = tenant;
        self
    }

    pub fn backend(mut self, backend: Option<Name>) -> Self {
        self.finding.backend = backend;
        self
    }

    /// A sentence of evidence, with the figures in it.
    pub fn shows(mut self, sentence: impl Into<String>, numbers: &[(&str, f64)]) -> Self {
        self.finding.evidence.push(sentence.into());
        let known = numbers.iter().filter(|(_, value)| value.is_finite());
        self.finding.numbers.extend(known.map(|(name, value)| ((*name).into(), (value * 1e4).round() / 1e4)));
        self
    }

    /// Adds what rests on a figure that may be missing.
    pub fn given<T>(self, figure: Option<T>, add: impl FnOnce(Self, T) -> Self) -> Self {
        match figure {
            Some(figure) => add(self, figure),
            None => self,
        }
    }

    pub fn shows_waits(self, who: &str, waits: &Waits<'_>) -> Self {
        let Waits { p50_ms, p95_ms, p99_ms, refused_share, .. } = *waits;
        let [p50, p95, p99] = [p50_ms, p95_ms, p99_ms].map(duration);
        let refused = match refused_share {
            0.0 => String::new(),
            share => format!(", and {} were refused for lack of room", percent(share)),
        };
        self.shows(
            format!("{who} waited {p50} at the median, {p95} at p95 and {p99} at p99{refused}."),
            &[
                ("wait_p50_ms", p50_ms),
                ("wait_p95_ms", p95_ms),
                ("wait_p99_ms", p99_ms),
                ("refused_share", refused_share),
            ],
        )
    }

    pub fn shows_pace(self, whose: &str, pace: Pace) -> Self {
        let Pace { tokens_per_second: speed, unloaded_tokens_per_second: unloaded, .. } = pace;
        self.shows(
            format!(
                "{whose} ran at {} tokens/s at the median, and the fastest at {}.",
                amount(speed),
                amount(unloaded)
            ),
            &[("tokens_per_second", speed), ("unloaded_tokens_per_second", unloaded)],
        )
    }

    /// Whichever harm to latency there is.
    pub fn shows_harm(self, case: &Case<'_>) -> Self {
        let who = case
            .waiting_class
            .as_ref()
            .map_or("Requests".into(), |class| format!("Requests of class {class}"));
        self.given(case.waits.as_ref(), |draft, waits| draft.shows_waits(&who, waits))
            .given(case.slow_pace(), |draft, pace| draft.shows_pace("Answers", pace))
    }

    /// The last thing that happened to a backend, to the gateway, or that an operator did or noted.
    pub fn shows_last_event(self, case: &Case<'_>, backend: Option<&Name>) -> Self {
        let event = case.observations.events.iter().rev().find(|event| {
            event.at >= case.observations.range.widened(LOOK_BACK).from
                && !matches!(event.kind, ServiceEventKind::Seen | ServiceEventKind::Recovered)
                && event.backend.as_ref().zip(backend).is_none_or(|(named, wanted)| named == wanted)
        });
        self.given(event, |draft, event| {
            let subject = event.backend.as_deref().unwrap_or(match event.kind {
                ServiceEventKind::Config => "the config",
                ServiceEventKind::Action => "an operator",
                ServiceEventKind::Fleet => "the fleet",
                _ => "a note",
            });
            draft.shows(format!("At {} UTC, {subject}: {}", time(event.at), event.text), &[])
        })
    }

    pub fn examples(mut self, ids: Vec<Name>) -> Self {
        self.finding.examples = ids;
        self
    }

    pub fn next_step(mut self, more_replicas: Helps, step: impl Into<String>) -> Self {
        (self.finding.more_replicas, self.finding.next_step) = (more_replicas, step.into());
        self
    }

    /// Advises it, unless it is in force.
    pub fn change(mut self, change: Change) -> Self {
        self.finding.changes.push(change);
        self
    }

    pub fn id(&self) -> FindingId {
        self.finding.id
    }

    /// Whether it is neither a cause of slowness nor a symptom.
    pub fn is_independent(&self) -> bool {
        matches!(self.rank, Rank::Failures | Rank::Apart)
    }

    fn finish(mut self, config: Option<&Config>) -> Finding {
        let changes = still_to_make(std::mem::take(&mut self.finding.changes), config);
        self.finding.set_changes(changes);
        self.finding
    }
}

/// `1 request`, `1,200 requests`, of a sum of weights.
pub fn requests(weight: f64) -> String {
    counted(weight.round() as u64, "request")
}

pub fn rank(mut drafts: Vec<Draft>, config: Option<&Config>) -> Vec<Finding> {
    let causes = drafts.iter().filter(|draft| (Rank::Outage..=Rank::Capacity).contains(&draft.rank));
    let root = causes.min_by_key(|draft| draft.rank).map(|draft| (draft.rank, draft.finding.id));
    if let Some((root_rank, root_id)) = root {
        let is_linked = |draft: &Draft| (root_rank..=Rank::Symptom).contains(&draft.rank);
        // A cause is as severe as the worst that it brings about.
        let worst = drafts.iter().filter(|draft| is_linked(draft)).map(|draft| draft.finding.severity).min();
        for draft in drafts.iter_mut().filter(|draft| is_linked(draft)) {
            if draft.rank == root_rank {
                draft.finding.severity = worst.unwrap_or(draft.finding.severity);
            } else if draft.rank >= Rank::Capacity {
                draft.finding.symptom_of = Some(root_id);
            }
        }
    }
    drafts.sort_by_key(|draft| (draft.finding.severity, draft.rank));
    drafts.into_iter().map(|draft| draft.finish(config)).collect()
}
