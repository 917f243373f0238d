//! Checks the PromQL of dashboards and rules against what an engine or a gateway really exports.

mod catalog;
mod checks;
mod exporter;
mod history;
mod report;
mod sources;
#[cfg(test)]
mod tests;
mod tree;
mod variables;

use std::collections::BTreeMap;

use promql_parser::parser::Expr;
use weir_wire::{MetricsError, Scrape};

use catalog::Catalog;
use checks::Review;
pub use exporter::Exporter;
pub use report::{Audit, Finding, FindingKind, Location, Unknown, Unparsed};
pub use sources::{Query, SourceError, read_queries};
use variables::Parsed;

/// `metrics` is the text of one scrape.
pub fn audit(queries: &[Query], metrics: &str) -> Result<Audit, MetricsError> {
    let scrape = Scrape::parse(metrics);
    let engine = Exporter::detect(&scrape)?;
    let (foreign, queries): (Vec<&Query>, Vec<_>) = queries.iter().partition(|query| query.is_foreign);
    let skipped = foreign.iter().map(|query| query.place.clone()).collect();
    let parsed: Vec<_> =
        queries.iter().map(|query| (query, Parsed::new(&query.text, &query.variables))).collect();
    let recorded: BTreeMap<&str, Expr> = (parsed.iter())
        .filter_map(|(query, parsed)| Some((query.record.as_deref()?, parsed.as_ref().ok()?.expr.clone())))
        .collect();
    let catalog = Catalog { engine, scrape, recorded };
    let mut audit = Audit {
        engine,
        queries: queries.len(),
        findings: vec![],
        unknown: vec![],
        unparsed: vec![],
        skipped,
    };
    for (query, parsed) in parsed {
        match parsed {
            Ok(parsed) => Review::new(&catalog, query).run(&parsed, &mut audit),
            Err(error) => {
                audit.unparsed.push(Unparsed { place: query.place.clone(), query: query.text.clone(), error })
            }
        }
    }
    Ok(audit)
}
