//! Small helpers over a parsed query.

use promql_parser::parser::{self, Call, Expr, LabelModifier, VectorSelector, token};

/// Visits parents first, and goes below a node only if `visit` says so.
pub(super) fn walk(expr: &mut Expr, visit: &mut impl FnMut(&mut Expr) -> bool) {
    if !visit(expr) {
        return;
    }
    match expr {
        Expr::Aggregate(aggregate) => walk(&mut aggregate.expr, visit),
        Expr::Unary(unary) => walk(&mut unary.expr, visit),
        Expr::Paren(paren) => walk(&mut paren.expr, visit),
        Expr::Subquery(subquery) => walk(&mut subquery.expr, visit),
        Expr::Binary(binary) => {
            walk(&mut binary.lhs, visit);
            walk(&mut binary.rhs, visit);
        }
        Expr::Call(call) => call.args.args.iter_mut().for_each(|argument| walk(argument, visit)),
        _ => {}
    }
}

/// Visits every node, parents first.
pub(super) fn each(expr: &mut Expr, mut visit: impl FnMut(&mut Expr)) {
    walk(expr, &mut |node| {
        visit(node);
        true
    });
}

pub(super) fn selector(expr: &mut Expr) -> Option<&mut VectorSelector> {
    match expr {
        Expr::VectorSelector(selector) => Some(selector),
        Expr::MatrixSelector(matrix) => Some(&mut matrix.vs),
        _ => None,
    }
}

/// Visits every selector that has a name, with that name.
pub(super) fn each_series(expr: &mut Expr, mut visit: impl FnMut(&str, &mut VectorSelector)) {
    each(expr, |node| {
        if let Some(selector) = selector(node)
            && let Some(name) = selector.name.clone()
        {
            visit(&name, selector);
        }
    });
}

pub(super) fn series_names(expr: &mut Expr) -> Vec<String> {
    let mut names = Vec::new();
    each_series(expr, |name, _| names.push(name.to_owned()));
    names
}

/// Visits the labels of every `by`, `without`, `on` and `ignoring`, with the series below it.
pub(super) fn each_grouping(expr: &mut Expr, mut visit: impl FnMut(&mut Vec<String>, &[String])) {
    each(expr, |node| {
        let names = if grouping(node).is_some() { series_names(node) } else { return };
        if let Some(LabelModifier::Include(labels) | LabelModifier::Exclude(labels)) = grouping(node) {
            visit(&mut labels.labels, &names);
        }
    });
}

fn grouping(expr: &mut Expr) -> Option<&mut LabelModifier> {
    match expr {
        Expr::Aggregate(aggregate) => aggregate.modifier.as_mut(),
        Expr::Binary(binary) => binary.modifier.as_mut()?.matching.as_mut(),
        _ => None,
    }
}

pub(super) fn without_parens(expr: &mut Expr) -> &mut Expr {
    match expr {
        Expr::Paren(paren) => without_parens(&mut paren.expr),
        bare => bare,
    }
}

pub(super) fn call<'a>(expr: &'a mut Expr, names: &[&str]) -> Option<&'a mut Call> {
    match expr {
        Expr::Call(call) if names.contains(&call.func.name) => Some(call),
        _ => None,
    }
}

/// What is compared with a number, and that number.
pub(super) fn threshold(expr: &mut Expr) -> Option<(&mut Expr, &mut f64)> {
    let Expr::Binary(binary) = expr else { return None };
    match (&mut *binary.lhs, &mut *binary.rhs) {
        _ if !binary.op.is_comparison_operator() => None,
        (Expr::NumberLiteral(number), other) | (other, Expr::NumberLiteral(number)) => {
            // A variable's stand-in is no threshold.
            (!super::variables::is_stand_in(number.val)).then_some((other, &mut number.val))
        }
        _ => None,
    }
}

pub(super) fn is_sum_or_mean(expr: &Expr) -> bool {
    matches!(expr, Expr::Aggregate(aggregate) if matches!(aggregate.op.id(), token::T_SUM | token::T_AVG))
}

/// Whether an aggregation with this `by` or `without` keeps the label.
pub(super) fn keeps(modifier: Option<&LabelModifier>, label: &str) -> bool {
    modifier
        .is_some_and(|modifier| modifier.is_include() == modifier.labels().labels.iter().any(|l| l == label))
}

pub(super) fn set_kept(modifier: &mut Option<LabelModifier>, label: &str, kept: bool) {
    let group = modifier.get_or_insert(LabelModifier::include(Vec::new()));
    let is_listed = group.is_include() == kept;
    let (LabelModifier::Include(labels) | LabelModifier::Exclude(labels)) = group;
    labels.labels.retain(|listed| listed != label);
    labels.labels.extend(is_listed.then(|| label.to_owned()));
}

/// Replaces `expr`, if `text` parses.
pub(super) fn rewrite(expr: &mut Expr, text: &str) -> bool {
    parser::parse(text).map(|parsed| *expr = parsed).is_ok()
}
