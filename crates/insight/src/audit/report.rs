//! What an audit found, as JSON and as text.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::Exporter;
use crate::text::one_line;

#[derive(Debug, Serialize)]
pub struct Audit {
    pub engine: Exporter,
    /// How many were PromQL.
    pub queries: usize,
    pub findings: Vec<Finding>,
    /// Series and labels that this engine does not export, and that may come from elsewhere.
    pub unknown: Vec<Unknown>,
    pub unparsed: Vec<Unparsed>,
    /// Queries to a data source other than Prometheus.
    pub skipped: Vec<Location>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Location {
    pub file: String,
    /// A panel's title, or the name of a rule or variable.
    pub panel: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum FindingKind {
    Renamed,
    Removed,
    Label,
    Meaning,
    Unit,
    Type,
    HiddenAbsence,
    AveragedQuantile,
    MissingLe,
    HiddenQueue,
    BelowFirstBucket,
    QuietAlert,
}

impl From<FindingKind> for &str {
    fn from(kind: FindingKind) -> Self {
        match kind {
            FindingKind::Renamed => "renamed",
            FindingKind::Removed => "removed",
            FindingKind::Label => "label",
            FindingKind::Meaning => "meaning",
            FindingKind::Unit => "unit",
            FindingKind::Type => "type",
            FindingKind::HiddenAbsence => "hidden_absence",
            FindingKind::AveragedQuantile => "averaged_quantile",
            FindingKind::MissingLe => "missing_le",
            FindingKind::HiddenQueue => "hidden_queue",
            FindingKind::BelowFirstBucket => "below_first_bucket",
            FindingKind::QuietAlert => "quiet_alert",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    #[serde(flatten)]
    pub place: Location,
    pub message: String,
    pub query: String,
    /// With every fix for this query. `None` where the engine has nothing to put in its place.
    pub corrected: Option<String>,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Unknown {
    #[serde(flatten)]
    pub place: Location,
    /// A series, or `series{label}`.
    pub name: String,
}

#[derive(Debug, Serialize)]
pub struct Unparsed {
    #[serde(flatten)]
    pub place: Location,
    pub query: String,
    pub error: String,
}

impl Audit {
    /// A query that could not be checked is a problem too. An unknown series is none.
    pub fn is_clean(&self) -> bool {
        self.findings.is_empty() && self.unparsed.is_empty()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", one_line(&self.file), one_line(&self.panel))
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for findings in self.findings.chunk_by(|a, b| a.place == b.place && a.query == b.query) {
            writeln!(f, "{}\n  query: {}", findings[0].place, one_line(&findings[0].query))?;
            for same_fix in findings.chunk_by(|a, b| a.corrected == b.corrected) {
                for finding in same_fix {
                    writeln!(f, "  {}: {}", <&str>::from(finding.kind), one_line(&finding.message))?;
                }
                if let Some(corrected) = &same_fix[0].corrected {
                    writeln!(f, "  use:   {}", one_line(corrected))?;
                }
            }
            writeln!(f)?;
        }
        for Unparsed { place, query, error } in &self.unparsed {
            writeln!(f, "{place}\n  query: {}\n  not parsed: {}\n", one_line(query), one_line(error))?;
        }
        for place in &self.skipped {
            writeln!(f, "{place}\n  skipped: its data source is not Prometheus\n")?;
        }
        let (title, unknown) = (self.engine.title(), self.unknown.iter().map(|unknown| &unknown.name));
        let unknown: BTreeSet<_> = unknown.collect();
        if !unknown.is_empty() {
            writeln!(f, "Unknown to this {title}; a router, an exporter or Prometheus may supply them:")?;
            unknown.iter().try_for_each(|name| writeln!(f, "  {}", one_line(name)))?;
            writeln!(f)?;
        }
        let (queries, findings, unparsed) = (self.queries, self.findings.len(), self.unparsed.len());
        writeln!(f, "Checked against {title}. Queries {queries}, findings {findings}, not parsed {unparsed}.")
    }
}
