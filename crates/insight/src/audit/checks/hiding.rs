//! Queries that look calm while something is wrong.

use promql_parser::label::MatchOp;
use promql_parser::parser::token::{self, TokenType};
use promql_parser::parser::value::ValueType;
use promql_parser::parser::{AggregateExpr, Expr};
use weir_wire::Signal;

use super::Review;
use super::labels::INSTANCE_LABELS;
use crate::audit::report::FindingKind;
use crate::audit::tree;
use crate::audit::variables::is_variable;

impl Review<'_> {
    /// Over a series that exists, `or vector(0)` is the usual way to show that a filter matched nothing.
    pub(super) fn zero_for_missing(&mut self, expr: &mut Expr) {
        tree::each(expr, |node| {
            let Expr::Binary(binary) = node else { return };
            if binary.op.id() != token::T_LOR
                || tree::call(tree::without_parens(&mut binary.rhs), &["vector"]).is_none()
                || self.spans_releases(tree::without_parens(&mut binary.lhs))
            {
                return;
            }
            if let Some(name) =
                tree::series_names(&mut binary.lhs).iter().find(|name| self.catalog.lacks(name))
            {
                let message =
                    format!("this engine does not export {name}, and `or {}` hides that", binary.rhs);
                self.note(FindingKind::HiddenAbsence, message);
                *node = (*binary.lhs).clone();
            }
        });
    }

    pub(super) fn summed_queues(&mut self, expr: &mut Expr) {
        tree::walk(expr, &mut |node| {
            let is_total = tree::is_sum_or_mean(node);
            match node {
                // A total that is set against other totals is meant as one.
                Expr::Binary(binary) => {
                    binary.op.is_set_operator()
                        || [&binary.lhs, &binary.rhs]
                            .iter()
                            .any(|side| side.value_type() == ValueType::Scalar)
                }
                Expr::Aggregate(total) if is_total => {
                    if let Some(name) = self.queue_of_several_instances(total) {
                        let message =
                            format!("the {} of {name} hides one instance's queue among the others", total.op);
                        self.note(FindingKind::HiddenQueue, message);
                        total.op = TokenType::new(token::T_MAX);
                    }
                    false
                }
                _ => true,
            }
        });
    }

    fn queue_of_several_instances(&self, total: &mut AggregateExpr) -> Option<String> {
        let modifier = total.modifier.as_ref();
        let by_instance = match modifier {
            Some(by) if by.is_include() => by
                .labels()
                .labels
                .iter()
                .any(|label| INSTANCE_LABELS.contains(&&**label) || is_variable(label)),
            _ => tree::keeps(modifier, "instance"),
        };
        let mut is_one_instance = false;
        tree::each_series(&mut total.expr, |_, selector| {
            let mut matchers = selector.matchers.matchers.iter();
            is_one_instance |=
                matchers.any(|m| m.op == MatchOp::Equal && INSTANCE_LABELS.contains(&&*m.name));
        });
        let [name] = <[String; 1]>::try_from(tree::series_names(&mut total.expr)).ok()?;
        // A sum over a comparison counts instances, and hides none.
        let is_queue = self.catalog.signal_of(&name) == Some(Signal::Waiting)
            && tree::threshold(tree::without_parens(&mut total.expr)).is_none();
        (is_queue && !by_instance && !is_one_instance).then_some(name)
    }
}
