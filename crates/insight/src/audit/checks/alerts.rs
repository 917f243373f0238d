//! Alerts that go quiet once requests wait in the gateway and not in the engine.

use promql_parser::label::{MatchOp, Matcher};
use promql_parser::parser::Expr;
use promql_parser::parser::token::{self, TokenType};
use weir_types::Phase;
use weir_wire::Signal;

use super::Review;
use super::labels::INSTANCE_LABELS;
use crate::audit::catalog::split_part;
use crate::audit::exporter::OUR_PREFIX;
use crate::audit::tree;

const QUEUE_DEPTH: &str = "tokenweir_queue_depth";
const PHASES: &str = "tokenweir_phase_seconds";
/// The only one of the three that has a model label.
const TTFT: &str = "tokenweir_ttft_seconds";

impl Review<'_> {
    /// What is wrong, and the same alert on the gateway's series.
    pub(super) fn quiet_alert(&self, expr: &Expr) -> Option<(String, Expr)> {
        let mut ours = self.catalog.inlined(expr);
        let is_covered = tree::series_names(&mut ours).iter().any(|name| name.starts_with(OUR_PREFIX));
        if !self.query.is_alert || is_covered {
            return None;
        }
        let mut replaced = None;
        tree::walk(&mut ours, &mut |node| {
            // These ask whether the engine is up, which stays a good question.
            let asks_presence =
                tree::call(node, &["absent", "absent_over_time", "present_over_time"]).is_some();
            if let Some(name) = self.use_our_series(node) {
                replaced = Some(name);
            }
            !asks_presence
        });
        let name = replaced?;
        tree::each_grouping(&mut ours, |labels, series| {
            if series.iter().all(|name| name.starts_with(OUR_PREFIX)) {
                let has_model = series.iter().all(|name| name.starts_with(TTFT));
                labels.retain_mut(|label| {
                    carries_over(label, has_model) || INSTANCE_LABELS.contains(&&**label)
                });
            }
        });
        total_queue(&mut ours);
        let message = format!(
            "behind tokenweir, requests wait in the gateway, so {} stays low in an overload; add this alert beside it",
            split_part(&name).0
        );
        Some((message, ours))
    }

    /// The engine's name for the series, if it was replaced.
    fn use_our_series(&self, node: &mut Expr) -> Option<String> {
        let selector = tree::selector(node)?;
        let name = selector.name.as_deref()?;
        let stem = match self.catalog.signal_of(name)? {
            Signal::Waiting => QUEUE_DEPTH,
            Signal::Queue => PHASES,
            Signal::Ttft => TTFT,
            _ => return None,
        };
        let ours = format!("{stem}{}", split_part(name).1);
        // The other matchers pick the engine's targets and labels, and would match nothing of ours.
        let matchers = &mut selector.matchers.matchers;
        matchers.retain_mut(|matcher| carries_over(&mut matcher.name, stem == TTFT));
        matchers
            .extend((stem == PHASES).then(|| Matcher::new(MatchOp::Equal, "phase", Phase::Queue.as_str())));
        selector.name.replace(ours)
    }
}

/// Whether our series has this label of the engine's, which then gets our name for it.
fn carries_over(label: &mut String, has_model: bool) -> bool {
    let is_model = has_model && label == "model_name";
    if is_model {
        *label = "model".into();
    }
    is_model || label == "le"
}

/// Our queue has a series for each class and tenant, and the threshold was set for a whole queue.
fn total_queue(expr: &mut Expr) {
    let is_queue = |node: &mut Expr| tree::series_names(node) == [QUEUE_DEPTH];
    tree::walk(expr, &mut |node| {
        let is_whole_queue = is_queue(node);
        match node {
            Expr::Aggregate(merge) if is_whole_queue && merge.param.is_none() => {
                merge.op = TokenType::new(token::T_SUM)
            }
            Expr::VectorSelector(_) | Expr::Call(_) if is_whole_queue => {
                tree::rewrite(node, &format!("sum({node})"));
            }
            _ => return true,
        }
        false
    });
}
