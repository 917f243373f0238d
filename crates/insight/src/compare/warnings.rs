//! Reasons not to take a comparison at its word.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use weir_types::ServiceEventKind;

use super::{Comparison, Coverage, SettingChange, Side};
use crate::text::counted;

/// The gateway can take a minute to notice a change, so one this near an edge is not inside the range.
const EDGE_SECONDS: f64 = 60.0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub id: WarningKind,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    WorkloadDiffers,
    SeveralChanges,
    ChangeInsideRange,
    ShortRange,
    MissingRows,
}

/// `changes` include those that were undone.
pub(super) fn about(comparison: &Comparison, sides: &[Side; 2], changes: &[&SettingChange]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn = |id, text| warnings.push(Warning { id, text });

    let differing = comparison.workload.checks.iter().filter(|check| check.matches == Some(false));
    let differing: Vec<_> = differing.map(|check| check.name.label()).collect();
    if !differing.is_empty() {
        let text = format!(
            "The workloads differ in {}. Lengths are matched, but load and cache hits cannot be, so a difference in latency may come from the traffic. The engine's figure allows for that.",
            differing.join(", ")
        );
        warn(WarningKind::WorkloadDiffers, text);
    }

    let settings =
        comparison.settings_changed.iter().map(SettingChange::topic).collect::<BTreeSet<_>>().len();
    let notes = comparison.events.iter().filter(|event| event.kind == ServiceEventKind::Note).count();
    // A note often tells of the one setting that changed, so the two do not add up.
    if settings.max(notes) > 1 {
        let what = match settings {
            2.. => format!("{settings} settings changed"),
            _ => format!("{notes} changes were noted"),
        };
        warn(
            WarningKind::SeveralChanges,
            format!("{what}, so a difference cannot be put down to any one of them."),
        );
    }

    for ((name, coverage), side) in
        [("before", &comparison.before), ("after", &comparison.after)].into_iter().zip(sides)
    {
        let Coverage { range, cut_by_retention, dropped_rows, .. } = coverage;
        let is_inside = |at: jiff::Timestamp| {
            at.duration_since(range.from).min(range.to.duration_since(at)).as_secs_f64() > EDGE_SECONDS
        };
        if let Some(change) = changes.iter().find(|change| change.at.is_some_and(is_inside)) {
            let text =
                format!("{} changed inside the {name} range, which so mixes both values.", change.name);
            warn(WarningKind::ChangeInsideRange, text);
        }
        if side.is_short {
            let text = format!(
                "The {name} range is under 20 times as long as a request takes, so the intervals may be too narrow."
            );
            warn(WarningKind::ShortRange, text);
        }
        if *cut_by_retention {
            warn(WarningKind::MissingRows, format!("Retention has removed the start of the {name} range."));
        }
        if *dropped_rows > 0 {
            let text =
                format!("Up to {} of the {name} range could not be written.", counted(*dropped_rows, "row"));
            warn(WarningKind::MissingRows, text);
        }
    }
    warnings
}
