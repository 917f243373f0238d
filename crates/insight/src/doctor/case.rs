//! One range of the ledger, and the measures that several checks need.

use std::collections::BTreeMap;

use weir_ledger::Range;
use weir_types::{EngineSample, Freshness, Name, Outcome, Reason, Record, ServiceEvent};

use super::Severity;
use super::batch::Batch;
use super::harm::{Pace, Unloaded, Waits};
use super::onset::Onset;
use super::rows::{Rows, highest, is_retry};

/// A shorter slow stretch of a range that is otherwise fine is a burst.
const LASTING_SECONDS: f64 = 60.0;
/// A class with fewer requests is judged only as part of the whole.
const FEWEST_CLASS_ROWS: usize = 20;

/// What was read, oldest first.
pub struct Material {
    pub range: Range,
    /// The requests that were open at any time in the range.
    pub rows: Vec<Record>,
    /// Those that arrived before it.
    pub earlier: Vec<Record>,
    pub samples: Vec<EngineSample>,
    pub events: Vec<ServiceEvent>,
    /// Whether no filter hides work that shares an engine with these requests.
    pub sees_all_load: bool,
    pub is_cut_by_retention: bool,
}

pub struct Case<'a> {
    pub material: &'a Material,
    /// Without the invalid ones and those of a paused tenant, which say nothing of the service.
    pub rows: Rows<'a>,
    /// First attempts, in the range and before it.
    pub timeline: Rows<'a>,
    pub unloaded: Unloaded,
    /// `None` unless it is material.
    pub waits: Option<Waits<'a>>,
    /// The class that `waits` is about, where the whole hides it.
    pub waiting_class: Option<Name>,
    pub batch: Option<Batch>,
    pub onset: Option<Onset<'a>>,
    /// Of the whole range, or of its slow stretch if that lasts.
    pub pace: Option<Pace>,
}

impl<'a> Case<'a> {
    pub fn new(material: &'a Material) -> Self {
        let valid = |rows: &'a [Record]| {
            rows.iter()
                .filter(|row| row.outcome != Some(Outcome::Invalid) && row.reason != Some(Reason::Paused))
        };
        let from = material.range.from;
        let rows = Rows(valid(&material.rows).collect());
        let arrivals =
            valid(&material.earlier).chain(valid(&material.rows).filter(|row| row.arrived_at >= from));
        let all = Rows(arrivals.collect());
        let unloaded = Unloaded::of(&all);
        let timeline = all.only(|row| !is_retry(row));
        let onset = Onset::find(&timeline, from);

        let (waits, waiting_class) = Waits::of(&rows).map(|waits| (Some(waits), None)).unwrap_or_else(|| {
            let classes = rows.by(|row| Some(row.class.clone()));
            let harmed = classes.iter().filter(|(_, rows)| rows.len() >= FEWEST_CLASS_ROWS).filter_map(
                |(class, rows)| Waits::of(rows).map(|waits| (waits.p99_ms, (waits, class.clone()))),
            );
            highest(harmed.map(|(p99_ms, harmed)| (harmed, p99_ms))).map(|(harmed, _)| harmed).unzip()
        });
        let stretch =
            onset.as_ref().map(|onset| &onset.after).filter(|after| after.seconds >= LASTING_SECONDS);
        let slow_stretch =
            stretch.and_then(|after| unloaded.pace(&after.rows.only(|row| row.arrived_at >= from)));
        Self {
            batch: waits.as_ref().and_then(|waits| Batch::of(waits, &rows, &material.samples)),
            pace: slow_stretch.filter(Pace::is_harmed).or_else(|| unloaded.pace(&rows)),
            material,
            rows,
            timeline,
            unloaded,
            waits,
            waiting_class,
            onset,
        }
    }

    pub fn slow_pace(&self) -> Option<Pace> {
        self.pace.filter(Pace::is_harmed)
    }

    /// Of the harm to latency, which a cause shares with its symptoms. `None` if there is none.
    pub fn harm(&self) -> Option<Severity> {
        let slow = self
            .slow_pace()
            .map(|pace| if pace.slowdown >= 5.0 { Severity::Critical } else { Severity::Warning });
        self.waits.iter().map(Waits::severity).chain(slow).min()
    }

    pub fn severity(&self) -> Severity {
        self.harm().unwrap_or(Severity::Warning)
    }

    /// Each backend's samples in which its metrics could be read.
    pub fn fresh_samples(&self) -> BTreeMap<&'a Name, Vec<&'a EngineSample>> {
        let mut backends = BTreeMap::<_, Vec<_>>::new();
        for sample in self.material.samples.iter().filter(|sample| sample.freshness == Freshness::Fresh) {
            backends.entry(&sample.backend).or_default().push(sample);
        }
        backends
    }
}
