//! What was billed in a range of time.

use std::collections::BTreeMap;

use weir_types::{Name, Outcome};

use super::source::Budget;
use super::summary::Question;
use super::{Grouping, Reader, Stats};
use crate::error::Result;
use crate::usage::{Billed, Payer};
use crate::{Dimension, Range};

const BILLED_OUTCOMES: [Outcome; 5] =
    [Outcome::Complete, Outcome::Truncated, Outcome::ClientGone, Outcome::StreamBroken, Outcome::Timeout];

impl Reader {
    /// The range's ends must be those of months, in any time zone.
    pub fn usage(&self, range: Range, tenant: Option<&str>) -> Result<BTreeMap<Payer, Billed>> {
        let mut lines = BTreeMap::<Payer, Billed>::new();
        for (payer, billed) in
            [self.source.usage(range, tenant)?, self.usage_in_rollups(range, tenant)?].concat()
        {
            *lines.entry(payer).or_default() += billed;
        }
        Ok(lines)
    }

    /// Of the requests that were recorded before the ledger had a table of usage.
    fn usage_in_rollups(&self, range: Range, tenant: Option<&str>) -> Result<Vec<(Payer, Billed)>> {
        let Some(range) = self.head.span.map(|span| range.within(span)).filter(|it| it.from < it.to) else {
            return Ok(Vec::new());
        };
        let mut filters = vec![(Dimension::Outcome, BILLED_OUTCOMES.map(|it| Name::new(it.as_str())).into())];
        filters.extend(tenant.map(|tenant| (Dimension::Tenant, vec![tenant.into()])));
        let groupings = &[Grouping { by: vec![Dimension::Tenant, Dimension::Model], limit: usize::MAX }];
        let question =
            Question { range, filters, groupings, step_seconds: None, skips_usage: true, open: &[] };
        let Some(summary) = self.summarize_rollups::<1>(question, Budget::UNLIMITED)? else {
            return Ok(Vec::new());
        };
        // Old buckets are whole UTC days, which may reach into another month.
        let is_rough = summary.basis.range.from < range.from || summary.basis.range.to > range.to;
        let [groups] = summary.groups;
        let lines = groups.groups.into_iter().map(|group| {
            let [tenant, model] = [Dimension::Tenant, Dimension::Model]
                .map(|dimension| group.key.get(&dimension).cloned().flatten().unwrap_or_default());
            (Payer { tenant, key: Name::default(), model }, billed(&group.stats, is_rough))
        });
        Ok(lines
            .filter(|(_, billed)| billed.prompt_tokens + billed.output_tokens > 0 || billed.cost > 0.0)
            .collect())
    }
}

fn billed(stats: &Stats, is_rough: bool) -> Billed {
    let doubtful = |count: u64| if is_rough { stats.requests } else { count };
    Billed {
        requests: stats.requests,
        prompt_tokens: stats.prompt_tokens,
        cached_tokens: stats.cached_tokens.unwrap_or(0) + stats.estimated_cached_tokens.unwrap_or(0),
        output_tokens: stats.output_tokens,
        cost: stats.cost.unwrap_or(0.0),
        estimated_requests: doubtful(stats.requests_with_estimated_tokens),
        estimated_cached_requests: doubtful(stats.requests.saturating_sub(stats.requests_with_cached_tokens)),
        estimated_cost_requests: doubtful(
            stats.requests_with_cost.saturating_sub(stats.requests_with_reported_cost),
        ),
        unpriced_requests: stats.requests.saturating_sub(stats.requests_with_cost),
    }
}
