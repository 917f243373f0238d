//! Labels, and bucket bounds, that the engine's series do not have.

use promql_parser::label::{MatchOp, Matcher};
use promql_parser::parser::Expr;

use super::Review;
use crate::audit::catalog::split_part;
use crate::audit::history::SYNONYMS;
use crate::audit::report::FindingKind;
use crate::audit::tree;

/// Labels that Prometheus adds to tell targets apart.
pub(super) const INSTANCE_LABELS: [&str; 8] =
    ["instance", "pod", "pod_name", "kubernetes_pod_name", "node", "host", "hostname", "server"];
const OTHER_TARGET_LABELS: [&str; 12] = [
    "job",
    "namespace",
    "kubernetes_namespace",
    "service",
    "endpoint",
    "container",
    "cluster",
    "app",
    "env",
    "region",
    "prometheus",
    "__name__",
];
/// Labels that only the engine can supply.
const ENGINE_LABELS: [&str; 3] = ["model_name", "engine", "finished_reason"];

enum Verdict {
    Keep,
    Rename(String),
    Drop,
}

impl Review<'_> {
    pub(super) fn stale_labels(&mut self, expr: &mut Expr) {
        let mut made_here = Vec::new();
        tree::each(expr, |node| {
            if let Some(call) = tree::call(node, &["label_replace", "label_join"])
                && let Some(Expr::StringLiteral(label)) = call.args.args.get(1).map(|argument| &**argument)
            {
                made_here.push(label.val.clone());
            }
        });
        tree::each_series(expr, |name, selector| {
            selector.matchers.matchers.retain_mut(|matcher| {
                if matcher.name == "le" {
                    self.fix_bound(name, matcher);
                }
                // A matcher that an absent label passes does no harm.
                let is_harmless =
                    matcher.is_match("") && !matches!(matcher.op, MatchOp::NotEqual | MatchOp::NotRe(_));
                is_harmless || self.fix_label(name, &mut matcher.name)
            });
        });
        tree::each_grouping(expr, |labels, series| {
            let catalog = self.catalog;
            labels.retain_mut(|label| {
                let may_have =
                    |name: &String| catalog.labels(name).is_none_or(|has| has.contains(label.as_str()));
                let is_supplied = made_here.contains(label) || series.iter().any(may_have);
                is_supplied || series.first().is_none_or(|name| self.fix_label(name, label))
            });
        });
    }

    /// Whether the label stays.
    fn fix_label(&mut self, series: &str, label: &mut String) -> bool {
        let stem = split_part(series).0;
        match self.judge(series, label) {
            Verdict::Keep => {}
            Verdict::Rename(new) => {
                self.note(
                    FindingKind::Label,
                    format!("{stem} has the label {new}, and no {label} unless your relabelling adds it"),
                );
                *label = new;
            }
            Verdict::Drop => {
                self.note(FindingKind::Label, format!("{stem} has no label {label} in this engine"));
                return false;
            }
        }
        true
    }

    fn judge(&mut self, series: &str, label: &str) -> Verdict {
        let Some(has) = self.catalog.labels(series) else { return Verdict::Keep };
        // Prometheus puts `exported_` before an engine's label that clashes with one of its own.
        if has.contains(label.trim_start_matches("exported_"))
            || label == "le"
            || INSTANCE_LABELS.contains(&label)
            || OTHER_TARGET_LABELS.contains(&label)
        {
            return Verdict::Keep;
        }
        let mut synonyms = SYNONYMS.iter().filter(|group| group.contains(&label)).copied().flatten();
        let mistyped = || has.iter().find(|own| own.len() > 4 && strsim::osa_distance(own, label) == 1);
        if let Some(own) = synonyms.find(|synonym| has.contains(*synonym)).or_else(mistyped) {
            Verdict::Rename((*own).to_owned())
        } else if ENGINE_LABELS.contains(&label) && self.catalog.engine.strip_prefix(series).is_some() {
            Verdict::Drop
        } else {
            self.note_unknown(format!("{series}{{{label}}}"));
            Verdict::Keep
        }
    }

    /// `1` and `1.0` count as one bound, because Prometheus 2 and 3 store different spellings.
    fn fix_bound(&mut self, series: &str, matcher: &mut Matcher) {
        let (MatchOp::Equal, Ok(wanted)) = (&matcher.op, matcher.value.parse::<f64>()) else { return };
        let buckets = self.catalog.buckets(series);
        if let Some(next) = buckets.iter().find(|bucket| bucket.bound >= wanted).filter(|b| b.bound != wanted)
        {
            let message = format!("{series} has no bucket le=\"{}\"; the next is {}", matcher.value, next.le);
            self.note(FindingKind::Label, message);
            matcher.value = next.le.clone();
        }
    }
}
