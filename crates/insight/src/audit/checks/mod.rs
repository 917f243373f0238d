//! Each check notes what is wrong with a query and repairs it, so the next one sees a sound query.

mod alerts;
mod hiding;
mod labels;
mod meaning;
mod names;
mod quantiles;

use super::catalog::Catalog;
use super::report::{Audit, Finding, FindingKind, Unknown};
use super::sources::Query;
use super::variables::Parsed;

/// The checks of one query.
pub(super) struct Review<'a> {
    catalog: &'a Catalog<'a>,
    query: &'a Query,
    notes: Vec<(FindingKind, String)>,
    unknown: Vec<String>,
    /// A series is gone, and nothing stands in for it.
    beyond_repair: bool,
}

impl<'a> Review<'a> {
    pub fn new(catalog: &'a Catalog<'a>, query: &'a Query) -> Self {
        Self { catalog, query, notes: Vec::new(), unknown: Vec::new(), beyond_repair: false }
    }

    pub fn run(mut self, parsed: &Parsed, audit: &mut Audit) {
        let mut expr = parsed.expr.clone();
        names::move_names_out_of_matchers(&mut expr);
        self.zero_for_missing(&mut expr);
        self.stale_names(&mut expr);
        self.stale_labels(&mut expr);
        self.rate_of_gauge(&mut expr);
        self.share_taken_for_percent(&mut expr);
        self.failures_taken_for_success(&mut expr);
        self.missing_le(&mut expr);
        self.averaged_quantiles(&mut expr);
        self.summed_queues(&mut expr);
        // Our own buckets differ, so the offer starts from the query as it is before the last check.
        let offer = self.quiet_alert(&expr);
        self.below_first_bucket(&mut expr);

        let corrected = (!self.beyond_repair).then(|| self.query.wrapped(&parsed.print(&expr)));
        let notes = self.notes.into_iter().map(|(kind, message)| (kind, message, corrected.clone()));
        let offer =
            offer.map(|(message, ours)| (FindingKind::QuietAlert, message, Some(parsed.print(&ours))));
        let place = &self.query.place;
        audit.findings.extend(notes.chain(offer).map(|(kind, message, corrected)| Finding {
            kind,
            place: place.clone(),
            message: parsed.restore(message),
            query: self.query.wrapped(&self.query.text),
            corrected,
        }));
        audit.unknown.extend(self.unknown.into_iter().map(|name| Unknown { place: place.clone(), name }));
    }

    fn note(&mut self, kind: FindingKind, message: String) {
        let note = (kind, message);
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn note_unknown(&mut self, name: String) {
        if !self.unknown.contains(&name) && !super::variables::is_variable(&name) {
            self.unknown.push(name);
        }
    }
}
