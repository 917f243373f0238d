//! Which two ranges a question is about.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use weir_ledger::{Error, Range, Selection, parse_span};
use weir_types::{ServiceEvent, ServiceEventKind};

use super::changes::{self, Step};

const DEFAULT_WINDOW: Duration = Duration::from_hours(1);

/// As a query string: `event=upgrade&window=30m&tenant=chat`. The forms are in `docs/api.md`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CompareQuery {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_from: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_to: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// A part of an event's kind or text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    /// A span: how far each range reaches from `at` or the event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<String>,
    /// A span that is left out on each side of `at` or the event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skip: Option<String>,
    /// Its range is the after range, or with `at` or `event` the bounds of both.
    #[serde(flatten)]
    pub selection: Selection,
}

fn bad<T>(message: impl Into<String>) -> Result<T, Error> {
    Err(Error::BadQuery(message.into()))
}

impl CompareQuery {
    /// Finds a fault in the question without opening a ledger.
    pub fn check(&self, now: Timestamp) -> Result<(), Error> {
        self.selection.check(now)?;
        if self.at.is_some() && self.event.is_some() {
            return bad("give either at or event, not both");
        }
        if self.is_around_a_moment() {
            if self.before_from.or(self.before_to).is_some() {
                return bad("a before range needs an after range with a start, and no at or event");
            }
            return self.margins().map(drop);
        }
        if self.window.is_some() || self.skip.is_some() {
            return bad("window and skip need at or event");
        }
        self.named_ranges(now).map(drop)
    }

    /// Before and after, and the event between them if one was looked up.
    pub(super) fn ranges(
        &self,
        history: &[ServiceEvent],
        now: Timestamp,
    ) -> Result<([Range; 2], Option<ServiceEvent>), Error> {
        self.check(now)?;
        if !self.is_around_a_moment() {
            return Ok((self.named_ranges(now)?, None));
        }
        let bounds = self.selection.range(now)?;
        let (at, event) = match self.at {
            Some(at) => (at, None),
            None => self.find_event(history, bounds).map(|event| (event.at, Some(event)))?,
        };
        let (window, skip) = self.margins()?;
        let skipped = Range { from: at, to: at }.widened(skip);
        let whole = skipped.widened(window);
        let before = Range { from: whole.from.max(bounds.from).min(skipped.from), to: skipped.from };
        let after = Range { from: skipped.to, to: whole.to.min(bounds.to).max(skipped.to) };
        Ok(([before, after], event))
    }

    fn is_around_a_moment(&self) -> bool {
        let has_start = self.selection.since.is_some() || self.selection.from.is_some();
        self.at.is_some() || self.event.is_some() || !has_start
    }

    fn margins(&self) -> Result<(Duration, Duration), Error> {
        let span =
            |name, text: &Option<String>| text.as_deref().map(|text| parse_span(name, text)).transpose();
        Ok((
            span("window", &self.window)?.unwrap_or(DEFAULT_WINDOW),
            span("skip", &self.skip)?.unwrap_or_default(),
        ))
    }

    fn named_ranges(&self, now: Timestamp) -> Result<[Range; 2], Error> {
        let after = self.selection.range(now)?;
        let length = after.to.min(now).max(after.from).duration_since(after.from).unsigned_abs();
        let to = self.before_to.unwrap_or(after.from);
        let from = self.before_from.unwrap_or(Range { from: to, to }.widened(length).from);
        if to > after.from {
            return bad(format!(
                "the before range must end ({to}) by the start of the after range ({})",
                after.from
            ));
        }
        Ok([Selection::between(from, to).range(now)?, after])
    }

    fn find_event(&self, history: &[ServiceEvent], bounds: Range) -> Result<ServiceEvent, Error> {
        let wanted = self.event.as_deref().map(str::to_lowercase).filter(|text| !text.is_empty());
        let mut steps = changes::replay(history);
        steps.retain(|step| (bounds.from..bounds.to).contains(&step.event.at));
        let is_news =
            |step: &&Step<'_>| step.event.kind != ServiceEventKind::Config || !step.changes.is_empty();
        let found = match &wanted {
            Some(text) => {
                let mut mentioning = steps.iter().rev().filter(|step| step.mentions(text));
                // Whoever asks for the config means its last change, and not a later restart.
                let change =
                    mentioning.clone().find(is_news).filter(|_| text == ServiceEventKind::Config.as_str());
                change.or_else(|| mentioning.next())
            }
            None => steps.iter().rfind(|step| {
                matches!(step.event.kind, ServiceEventKind::Note | ServiceEventKind::Changed)
                    || !step.changes.is_empty()
            }),
        };
        match (found, wanted) {
            (Some(step), _) => Ok(step.spelled_out()),
            (None, Some(text)) => bad(format!("no event has the kind or the text {text:?}")),
            (None, None) => {
                bad("there is no note or change of settings to compare around; give a time or two ranges")
            }
        }
    }
}
