//! What the engine exports, and what the rules under audit add to it.

use std::collections::{BTreeMap, BTreeSet};

use promql_parser::parser::{Expr, ParenExpr};
use weir_wire::{MetricKind, Scrape, Signal};

use super::{Exporter, tree};

const MAX_INLINED_RULES: usize = 16;

pub(super) struct Catalog<'a> {
    pub engine: Exporter,
    pub scrape: Scrape<'a>,
    pub recorded: BTreeMap<&'a str, Expr>,
}

/// A name without the part of a histogram that it picks, and that part.
pub(super) fn split_part(name: &str) -> (&str, &'static str) {
    let split = |part| Some((name.strip_suffix(part)?, part));
    ["_bucket", "_sum", "_count"].into_iter().find_map(split).unwrap_or((name, ""))
}

impl<'a> Catalog<'a> {
    /// A series that is declared counts too, since one with labels has no sample until it is first used.
    pub fn exports(&self, name: &str) -> bool {
        let kind = |name| self.scrape.kind(name);
        !self.scrape.family(name).is_empty()
            || match kind(name) {
                Some(MetricKind::Counter) => self.scrape.family(&format!("{name}_total")).is_empty(),
                Some(kind) => kind != MetricKind::Histogram,
                None => {
                    kind(split_part(name).0) == Some(MetricKind::Histogram)
                        || name.strip_suffix("_total").is_some_and(|stem| {
                            kind(stem) == Some(MetricKind::Counter) && self.scrape.family(stem).is_empty()
                        })
                }
            }
    }

    /// The full name under which the engine exports `bare`.
    pub fn spelling(&self, bare: &str) -> Option<String> {
        self.engine.prefixes().iter().map(|prefix| format!("{prefix}{bare}")).find(|name| self.exports(name))
    }

    /// Whether the name has the engine's prefix, and neither the engine nor a rule supplies it.
    pub fn lacks(&self, name: &str) -> bool {
        self.engine.strip_prefix(name).is_some()
            && !self.exports(name)
            && !self.recorded.contains_key(name)
            && !super::variables::is_variable(name)
    }

    pub fn signal_of(&self, name: &str) -> Option<Signal> {
        self.engine.signal_of(split_part(self.engine.strip_prefix(name)?).0)
    }

    /// `None` without a sample to tell by.
    pub fn labels(&self, name: &str) -> Option<BTreeSet<&'a str>> {
        let family = self.scrape.family(name);
        (!family.is_empty())
            .then(|| family.iter().flat_map(|sample| sample.labels()).map(|(label, _)| label).collect())
    }

    /// The `le` values of a `_bucket` series as the engine spells them, rising, with the samples at or under each.
    pub fn buckets(&self, name: &str) -> Vec<Bucket> {
        let mut counts = BTreeMap::<String, f64>::new();
        for sample in self.scrape.family(name) {
            *counts.entry(sample.label("le").unwrap_or_default().into_owned()).or_default() += sample.value;
        }
        let bucket = |(le, count): (String, f64)| Some(Bucket { bound: le.parse().ok()?, le, count });
        let mut buckets: Vec<_> = counts.into_iter().filter_map(bucket).collect();
        buckets.sort_by(|a, b| a.bound.total_cmp(&b.bound));
        buckets
    }

    /// The query with recorded series replaced by their rules.
    pub fn inlined(&self, expr: &Expr) -> Expr {
        let (mut expr, mut allowed) = (expr.clone(), MAX_INLINED_RULES);
        tree::each(&mut expr, |node| {
            if let Expr::VectorSelector(selector) = node
                && let Some(rule) = selector.name.as_deref().and_then(|name| self.recorded.get(name))
                && allowed > 0
            {
                allowed -= 1;
                *node = Expr::Paren(ParenExpr { expr: Box::new(rule.clone()) });
            }
        });
        expr
    }
}

pub(super) struct Bucket {
    pub le: String,
    pub bound: f64,
    pub count: f64,
}
