//! Series that exist, but are not what the query takes them for.

use promql_parser::label::{MatchOp, Matcher};
use promql_parser::parser::Expr;
use weir_wire::{Engine, MetricKind, Signal};

use super::Review;
use crate::audit::report::FindingKind;
use crate::audit::tree;

impl Review<'_> {
    pub(super) fn rate_of_gauge(&mut self, expr: &mut Expr) {
        tree::each(expr, |node| {
            let Some(call) = tree::call(node, &["rate", "irate", "increase"]) else { return };
            let function = call.func.name;
            let Some(range) = call.args.args.first_mut() else { return };
            let Some(selector) = tree::selector(range) else { return };
            let Some(name) = selector.name.clone().filter(|name| self.is_gauge(name)) else { return };
            self.note(
                FindingKind::Type,
                format!("{name} is a gauge, and {function}() takes each fall for a restart"),
            );
            let counter = self.catalog.spelling("num_retracted_requests_total");
            if name.ends_with("num_retracted_reqs") && counter.is_some() {
                selector.name = counter;
            } else {
                let text = format!("{}({range})", if function == "increase" { "delta" } else { "deriv" });
                tree::rewrite(node, &text);
            }
        });
    }

    /// llama.cpp has declared gauges as counters, so our own table counts too.
    fn is_gauge(&self, name: &str) -> bool {
        self.catalog.scrape.kind(name) == Some(MetricKind::Gauge) && !name.ends_with("_total")
            || matches!(
                self.catalog.signal_of(name),
                Some(Signal::Running | Signal::Waiting | Signal::KvUsage)
            )
    }

    pub(super) fn share_taken_for_percent(&mut self, expr: &mut Expr) {
        let note = |name| format!("{name} runs from 0 to 1, not to 100");
        tree::each(expr, |node| {
            if let Some((measured, limit)) =
                tree::threshold(node).filter(|(_, limit)| **limit > 1.0 && **limit <= 100.0)
                && let Some(name) = self.share_in(measured)
            {
                self.note(FindingKind::Unit, format!("{}, so it never reaches {limit}", note(name)));
                *limit /= 100.0;
            }
        });
        if self.query.unit.as_deref() == Some("percent")
            && let Some(name) = self.share_in(expr)
        {
            self.note(FindingKind::Unit, format!("{}, and the panel's unit is percent", note(name)));
            tree::rewrite(expr, &format!("100 * {expr}"));
        }
    }

    /// The series, if the expression is a share from 0 to 1 that nothing has scaled.
    fn share_in(&self, expr: &mut Expr) -> Option<String> {
        match tree::without_parens(expr) {
            Expr::Aggregate(group) if ["avg", "max", "min", "topk"].contains(&&*group.op.to_string()) => {
                self.share_in(&mut group.expr)
            }
            Expr::Call(call)
                if ["avg_over_time", "max_over_time", "min_over_time"].contains(&call.func.name) =>
            {
                self.share_in(call.args.args.first_mut()?)
            }
            other => tree::selector(other)?.name.clone().filter(|name| {
                matches!(self.catalog.signal_of(name), Some(Signal::KvUsage | Signal::PrefixHitRate))
            }),
        }
    }

    /// Only where the title speaks of success: as a count of all requests, the series is right.
    pub(super) fn failures_taken_for_success(&mut self, expr: &mut Expr) {
        let claims_success = self.query.place.panel.to_lowercase().contains("success");
        let mut names = tree::series_names(expr);
        names.retain(|name| Engine::Vllm.strip_prefix(name) == Some("request_success_total"));
        let ([name], true) = (names.as_slice(), claims_success) else { return };
        let has_reasons = self.catalog.labels(name).is_some_and(|labels| labels.contains("finished_reason"));
        if has_reasons && !expr.to_string().contains("finished_reason") {
            self.note(
                FindingKind::Meaning,
                format!("{name} also counts requests that were aborted or failed"),
            );
            tree::each_series(expr, |series, selector| {
                let failures =
                    ["abort", "error"].map(|why| Matcher::new(MatchOp::NotEqual, "finished_reason", why));
                selector.matchers.matchers.extend(failures.into_iter().filter(|_| series == name));
            });
        }
    }
}
