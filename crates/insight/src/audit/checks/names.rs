//! Series that the engine no longer exports under that name.

use std::collections::BTreeSet;

use promql_parser::label::{METRIC_NAME, MatchOp, Matcher};
use promql_parser::parser::{Expr, VectorSelector, token};
use promql_parser::util::display_duration;

use super::Review;
use crate::audit::catalog::split_part;
use crate::audit::exporter::{Exporter, OUR_PREFIX};
use crate::audit::history::{CHANGES, Change, Successor};
use crate::audit::report::FindingKind;
use crate::audit::tree;

const RATE_WINDOW: &str = "5m";
const MAX_TYPO_EDITS: usize = 2;

/// `{__name__="x"}` is `x`.
pub(super) fn move_names_out_of_matchers(expr: &mut Expr) {
    tree::each(expr, |node| {
        let Some(VectorSelector { name: name @ None, matchers, .. }) = tree::selector(node) else { return };
        let is_plain =
            |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_:".contains(&byte));
        let names = |m: &_| matches!(m, Matcher { op: MatchOp::Equal, name, value } if name == METRIC_NAME && is_plain(value));
        if let Some(at) = matchers.matchers.iter().position(names) {
            *name = Some(matchers.matchers.remove(at).value);
        }
    });
}

impl Review<'_> {
    pub(super) fn stale_names(&mut self, expr: &mut Expr) {
        self.fix_names(expr, "_sum");
    }

    /// `part` is the part of a histogram that is meant here, where a query names the whole.
    fn fix_names(&mut self, expr: &mut Expr, part: &str) {
        tree::walk(expr, &mut |node| {
            if self.spans_releases(node) {
                return false;
            }
            if let Some(quantile) = tree::call(node, &["histogram_quantile"]) {
                quantile.args.args.iter_mut().for_each(|argument| self.fix_names(argument, "_bucket"));
                return false;
            }
            let Some(name) = tree::selector(node).and_then(|selector| selector.name.clone()) else {
                return true;
            };
            self.fix_name(node, &name, part);
            false
        });
    }

    /// Whether this is `new or old`, which is how one query serves several releases.
    pub(super) fn spans_releases(&self, expr: &mut Expr) -> bool {
        if !matches!(expr, Expr::Binary(binary) if binary.op.id() == token::T_LOR) {
            return false;
        }
        let names: BTreeSet<_> = tree::series_names(expr).into_iter().collect();
        let is_covered = |name: &String| {
            let bare = self.catalog.engine.strip_prefix(name).unwrap_or(name);
            let successors = self.change_of(bare).map(|(_, successors)| successors).unwrap_or_default();
            let others =
                successors.into_iter().chain(self.catalog.spelling(bare)).chain(self.older_name(bare));
            others.filter(|other| other != name).any(|other| names.contains(&other))
        };
        names.iter().any(is_covered) && names.iter().all(|name| !self.catalog.lacks(name) || is_covered(name))
    }

    fn fix_name(&mut self, node: &mut Expr, name: &str, part: &str) {
        let catalog = self.catalog;
        let is_known = catalog.exports(name) || catalog.recorded.contains_key(name);
        let Some(bare) = catalog.engine.strip_prefix(name) else {
            let is_ours_or_prometheus =
                [OUR_PREFIX, "scrape_", "ALERTS"].iter().any(|known| name.starts_with(known));
            if !is_known && !is_ours_or_prometheus && name != "up" {
                self.note_unknown(name.into());
            }
            return;
        };
        match self.change_of(bare) {
            Some((change, successors))
                if !is_known || (change.kind == FindingKind::Renamed && !successors.is_empty()) =>
            {
                let respelled = catalog.spelling(bare).filter(|_| successors.is_empty());
                if respelled.is_none() {
                    return self.apply(change, &successors, node, name);
                }
            }
            _ if is_known => return,
            _ => {}
        }
        let Some((kind, new, why)) = self.other_name(bare, part) else {
            return self.note_unknown(name.into());
        };
        self.note(kind, format!("{} is {} here: {why}", split_part(name).0, split_part(&new).0));
        if let Some(selector) = tree::selector(node) {
            selector.name = Some(new);
        }
    }

    fn changes(&self) -> impl Iterator<Item = &'static Change> + Clone {
        let exporter = self.catalog.engine;
        CHANGES.iter().filter(move |change| Exporter::Engine(change.engine) == exporter)
    }

    /// With the successors' full names, which are none unless the engine exports them all.
    fn change_of(&self, bare: &str) -> Option<(&'static Change, Vec<String>)> {
        let (stem, part) = split_part(bare);
        let changes = self.changes().filter(|change| change.old == stem);
        let exported = |change: &Change| {
            let full = |name: &&str| self.catalog.spelling(&format!("{name}{part}"));
            change.successor.names().iter().map(full).collect::<Option<Vec<_>>>()
        };
        let usable = changes.clone().find_map(|change| Some((change, exported(change)?)));
        usable.or(changes.map(|change| (change, Vec::new())).next())
    }

    fn apply(&mut self, change: &Change, successors: &[String], node: &mut Expr, name: &str) {
        let old = split_part(name).0;
        let state = if self.catalog.exports(name) { "is deprecated" } else { "is gone" };
        let Some(first) = successors.first() else {
            self.beyond_repair = true;
            return self.note(
                FindingKind::Removed,
                format!("{old} is gone, with nothing in its place: {}", change.note),
            );
        };
        let relation = if change.kind == FindingKind::Removed { "the nearest is" } else { "it became" };
        self.note(
            change.kind,
            format!("{old} {state}, and {relation} {}: {}", split_part(first).0, change.note),
        );

        let Some(selector) = tree::selector(node) else { return };
        if let Successor::Name(_) = change.successor {
            selector.name = Some(first.clone());
            return;
        }
        let rate = |name: &String| {
            let offset =
                selector.offset.as_ref().map(|offset| format!(" offset {offset}")).unwrap_or_default();
            format!(
                "rate({}[{RATE_WINDOW}]{offset})",
                VectorSelector::new(Some(name.clone()), selector.matchers.clone())
            )
        };
        let rates = successors.iter().map(rate).collect::<Vec<_>>().join(" / ");
        let text = match node {
            Expr::MatrixSelector(matrix) => format!("({rates})[{}:]", display_duration(&matrix.range)),
            _ if successors.len() > 1 => format!("({rates})"),
            _ => rates,
        };
        self.beyond_repair |= !tree::rewrite(node, &text);
    }

    /// What an engine that is older than the query calls the series.
    fn older_name(&self, bare: &str) -> Option<String> {
        let (stem, part) = split_part(bare);
        self.changes()
            .filter(|change| change.kind != FindingKind::Removed)
            .filter(|change| matches!(change.successor, Successor::Name(new) if new == stem))
            .find_map(|change| self.catalog.spelling(&format!("{}{part}", change.old)))
    }

    fn other_name(&self, bare: &str, part: &str) -> Option<(FindingKind, String, &'static str)> {
        let catalog = self.catalog;
        let spelled = |bare: String| catalog.spelling(&bare);
        let with_total = spelled(format!("{bare}_total"));
        let without_total = bare.strip_suffix("_total").and_then(|stem| catalog.spelling(stem));
        let histogram = spelled(format!("{bare}_bucket")).and(spelled(format!("{bare}{part}")));
        [
            (FindingKind::Renamed, catalog.spelling(bare), "this engine spells its prefix that way"),
            (FindingKind::Renamed, self.older_name(bare), "this engine is older than the new name"),
            (FindingKind::Type, histogram, "a histogram, to be read by its _bucket, _sum and _count"),
            (FindingKind::Renamed, with_total, "a counter gains _total when it is exported"),
            (FindingKind::Renamed, without_total, "this engine adds no _total"),
            (FindingKind::Renamed, self.near_miss(bare), "the name looks mistyped"),
        ]
        .into_iter()
        .find_map(|(kind, name, why)| Some((kind, name?, why)))
    }

    fn near_miss(&self, bare: &str) -> Option<String> {
        let catalog = self.catalog;
        let is_near = |name: &&str| {
            let other = catalog
                .engine
                .strip_prefix(name)
                .filter(|other| other.len().abs_diff(bare.len()) <= MAX_TYPO_EDITS);
            other.is_some_and(|other| strsim::osa_distance(other, bare) <= MAX_TYPO_EDITS)
                && catalog.exports(name)
        };
        catalog.scrape.names().find(is_near).map(str::to_owned)
    }
}
