//! Quantiles that are not what they seem.

use std::time::Duration;

use promql_parser::parser::token::{self, TokenType};
use promql_parser::parser::{AggregateExpr, BinaryExpr, Expr, LabelModifier};
use weir_wire::Signal;

use super::Review;
use crate::audit::catalog::split_part;
use crate::audit::report::FindingKind;
use crate::audit::tree;
use crate::audit::variables::is_variable;

/// Fewer samples than this say little of where a quantile usually lies.
const MIN_SAMPLES: f64 = 20.0;

/// The share and the buckets of a `histogram_quantile`, seen through brackets and a change of unit.
fn quantile(expr: &mut Expr) -> Option<(&mut Expr, &mut Expr)> {
    match tree::without_parens(expr) {
        Expr::Binary(BinaryExpr { op, lhs, rhs, .. }) => match (&mut **lhs, &mut **rhs) {
            _ if !matches!(op.id(), token::T_MUL | token::T_DIV) => None,
            (Expr::NumberLiteral(_), scaled) | (scaled, Expr::NumberLiteral(_)) => quantile(scaled),
            _ => None,
        },
        bare => direct_quantile(bare),
    }
}

fn direct_quantile(expr: &mut Expr) -> Option<(&mut Expr, &mut Expr)> {
    match tree::call(expr, &["histogram_quantile"])?.args.args.as_mut_slice() {
        [share, buckets] => Some((share, buckets)),
        _ => None,
    }
}

/// A native histogram has no `_bucket` series, and needs no `le`.
fn bucket_series(expr: &mut Expr) -> Option<String> {
    tree::series_names(expr).into_iter().find(|name| name.ends_with("_bucket"))
}

/// Visits the aggregations that merge series, and not those that pick some, such as `topk`.
fn each_merge(expr: &mut Expr, mut visit: impl FnMut(&mut AggregateExpr)) {
    tree::each(expr, |node| {
        if let Expr::Aggregate(merge) = node
            && merge.param.is_none()
            && bucket_series(&mut merge.expr).is_some()
        {
            visit(merge);
        }
    });
}

impl Review<'_> {
    pub(super) fn missing_le(&mut self, expr: &mut Expr) {
        tree::each(expr, |node| {
            let Some((_, buckets)) = direct_quantile(node) else { return };
            each_merge(buckets, |merge| {
                if !tree::keeps(merge.modifier.as_ref(), "le") {
                    let message =
                        format!("{}() drops the le label, so histogram_quantile returns nothing", merge.op);
                    self.note(FindingKind::MissingLe, message);
                    tree::set_kept(&mut merge.modifier, "le", true);
                }
            });
        });
    }

    pub(super) fn averaged_quantiles(&mut self, expr: &mut Expr) {
        tree::each(expr, |node| {
            let is_mean = tree::is_sum_or_mean(node);
            let repaired = match node {
                Expr::Aggregate(mean) if is_mean => self.merge_buckets_instead(mean),
                Expr::Call(call) if call.func.name == "avg_over_time" => {
                    match call.args.args.first().map(|a| &**a) {
                        Some(Expr::Subquery(over)) => self.widen_instead(&over.expr, over.range),
                        Some(Expr::MatrixSelector(over)) => {
                            self.widen_instead(&over.vs.clone().into(), over.range)
                        }
                        _ => None,
                    }
                }
                _ => None,
            };
            if let Some(repaired) = repaired {
                let message = "an average or sum of quantiles is no quantile, and it hides the slow tail";
                self.note(FindingKind::AveragedQuantile, message.into());
                *node = repaired;
            }
        });
    }

    fn merge_buckets_instead(&self, mean: &AggregateExpr) -> Option<Expr> {
        let mut whole = self.catalog.inlined(&mean.expr);
        if let Expr::VectorSelector(summary) = tree::without_parens(&mut whole) {
            let picks_quantile = summary.matchers.matchers.iter().any(|matcher| matcher.name == "quantile");
            // A summary has no buckets to merge, so the worst instance is the honest figure.
            let worst = AggregateExpr { op: TokenType::new(token::T_MAX), ..mean.clone() };
            return picks_quantile.then_some(Expr::Aggregate(worst));
        }
        let (_, buckets) = quantile(&mut whole)?;
        let mut modifier = mean.modifier.clone();
        if bucket_series(buckets).is_some() {
            tree::set_kept(&mut modifier, "le", true);
        }
        let inner = match tree::without_parens(buckets) {
            Expr::Aggregate(sum)
                if sum.op.id() == token::T_SUM && !matches!(modifier, Some(LabelModifier::Exclude(_))) =>
            {
                sum.expr.clone()
            }
            other => Box::new(other.clone()),
        };
        *buckets = Expr::Aggregate(AggregateExpr {
            op: TokenType::new(token::T_SUM),
            expr: inner,
            param: None,
            modifier,
        });
        Some(whole)
    }

    fn widen_instead(&self, averaged: &Expr, range: Duration) -> Option<Expr> {
        let mut whole = self.catalog.inlined(averaged);
        tree::each(quantile(&mut whole)?.1, |node| {
            if let Expr::MatrixSelector(matrix) = node {
                matrix.range = range;
            }
        });
        Some(whole)
    }

    pub(super) fn below_first_bucket(&mut self, expr: &mut Expr) {
        tree::walk(expr, &mut |node| {
            if let Some((measured, limit)) = tree::threshold(node)
                && quantile(measured).is_some()
            {
                // Against a threshold, it matters only whether the buckets resolve that.
                self.use_mean_if_unresolved(tree::without_parens(measured), Some(*limit));
                return false;
            }
            self.use_mean_if_unresolved(node, None);
            true
        });
    }

    fn use_mean_if_unresolved(&mut self, expr: &mut Expr, limit: Option<f64>) {
        let Some((share, buckets)) = direct_quantile(expr) else { return };
        let Some(name) = bucket_series(buckets).filter(|name| !is_variable(name)) else { return };
        let Some(why) = self.why_unresolved(&name, share, limit) else { return };
        let stem = split_part(&name).0;
        self.note(
            FindingKind::BelowFirstBucket,
            format!("{why}, where a quantile of {stem} is only interpolation; the mean is exact"),
        );
        each_merge(buckets, |merge| {
            if let Some(LabelModifier::Include(_)) = merge.modifier {
                tree::set_kept(&mut merge.modifier, "le", false);
            }
        });
        let [sum, count] = ["_sum", "_count"].map(|part| {
            let mut of_part = buckets.clone();
            tree::each_series(&mut of_part, |name, selector| {
                if let Some(stem) = name.strip_suffix("_bucket") {
                    selector.name = Some(format!("{stem}{part}"));
                }
            });
            if matches!(of_part, Expr::Binary(_)) { format!("({of_part})") } else { of_part.to_string() }
        });
        tree::rewrite(expr, &format!("({sum} / {count})"));
    }

    fn why_unresolved(&self, name: &str, share: &Expr, limit: Option<f64>) -> Option<String> {
        let buckets = self.catalog.buckets(name);
        let (first, samples) = (buckets.first().filter(|first| first.bound > 0.0)?, buckets.last()?.count);
        if let Some(limit) = limit {
            return (limit < first.bound)
                .then(|| format!("{limit} lies inside the first bucket, up to {}", first.le));
        }
        let is_inside = matches!(share, Expr::NumberLiteral(share) if first.count >= share.val * samples);
        if is_inside && samples >= MIN_SAMPLES {
            let percent = 100.0 * first.count / samples;
            return Some(format!("{percent:.0}% of the samples lie in the first bucket, up to {}", first.le));
        }
        // A healthy engine's queue time is a few milliseconds.
        let is_coarse_queue = self.catalog.signal_of(name) == Some(Signal::Queue) && first.bound >= 0.1;
        (is_coarse_queue && samples < MIN_SAMPLES)
            .then(|| format!("a usual wait lies in the first bucket, up to {}", first.le))
    }
}
