//! One range of the ledger, and the measures that several checks need.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use weir_config::Config;
use weir_ledger::Range;
use weir_types::{EngineSample, Freshness, Name, Outcome, Reason, Record, ServiceEventKind};

use super::Severity;
use super::batch::Batch;
use super::harm::{Pace, Unloaded, Waits};
use super::observations::Observations;
use super::onset::Onset;
use super::rows::{Rows, highest, is_retry, tenant};

/// A shorter slow stretch of a range that is otherwise fine is a burst.
const LASTING_SECONDS: f64 = 60.0;
/// A class or a tenant with fewer requests is judged only as part of the whole.
const FEWEST_CLASS_ROWS: usize = 20;

pub struct Case<'a> {
    pub observations: &'a Observations,
    /// Without the invalid ones and those of a paused tenant, which say nothing of the service.
    pub rows: Rows<'a>,
    /// Harm is measured on these, and causes are sought in all `rows`.
    pub chosen: Rows<'a>,
    /// First attempts, in the range and before it.
    pub timeline: Rows<'a>,
    pub unloaded: Unloaded,
    /// `None` unless it is material.
    pub waits: Option<Waits<'a>>,
    /// The class that `waits` is about, where the whole hides it.
    pub waiting_class: Option<Name>,
    pub batch: Option<Batch>,
    pub onset: Option<Onset<'a>>,
    /// Of the chosen requests, or of a lasting stretch or one tenant whose slow answers they hide.
    pub pace: Option<Pace>,
}

impl<'a> Case<'a> {
    pub fn new(observations: &'a Observations) -> Self {
        let valid = |rows: &'a [Record]| {
            rows.iter()
                .filter(|row| row.outcome != Some(Outcome::Invalid) && row.reason != Some(Reason::Paused))
        };
        let from = observations.range.from;
        let rows = Rows(valid(&observations.rows).collect());
        let chosen = Rows(valid(observations.chosen()).collect());
        let arrivals = valid(&observations.earlier)
            .chain(valid(&observations.rows).filter(|row| row.arrived_at >= from));
        let all = Rows(arrivals.collect());
        let unloaded = Unloaded::of(&all);
        let timeline = all.only(|row| !is_retry(row));
        let onset = Onset::find(&timeline, from);

        let (waits, waiting_class) =
            Waits::of(&chosen).map(|waits| (Some(waits), None)).unwrap_or_else(|| {
                let classes = chosen.by(|row| Some(row.class.clone()));
                let harmed = classes.iter().filter(|(_, rows)| rows.len() >= FEWEST_CLASS_ROWS).filter_map(
                    |(class, rows)| Waits::of(rows).map(|waits| (waits.p99_ms, (waits, class.clone()))),
                );
                highest(harmed.map(|(p99_ms, harmed)| (harmed, p99_ms))).map(|(harmed, _)| harmed).unzip()
            });
        let pace_of_tenant = || {
            let tenants = chosen.by(tenant).into_values().filter(|rows| rows.len() >= FEWEST_CLASS_ROWS);
            let harmed = tenants.filter_map(|rows| unloaded.pace(&rows).filter(Pace::is_harmed));
            highest(harmed.map(|pace| (pace, pace.lost_ms))).map(|(pace, _)| pace)
        };
        let stretch = onset.as_ref().filter(|onset| onset.after.seconds >= LASTING_SECONDS);
        let slow_stretch =
            stretch.and_then(|onset| unloaded.pace(&chosen.only(|row| row.arrived_at >= onset.at)));
        let pace = slow_stretch.filter(Pace::is_harmed).or_else(|| unloaded.pace(&chosen));
        Self {
            batch: waits.as_ref().and_then(|waits| Batch::of(waits, &rows, &observations.samples)),
            pace: pace.filter(Pace::is_harmed).or_else(pace_of_tenant).or(pace),
            chosen,
            observations,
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

    /// Those that were ejected for a third of the range or more, each with that share.
    pub fn lost_backends(&self) -> BTreeMap<&'a Name, f64> {
        let range = self.observations.range;
        let (mut since, mut seconds) = (BTreeMap::new(), BTreeMap::<_, f64>::new());
        let mut note =
            |name, from, to| *seconds.entry(name).or_default() += range.within(Range { from, to }).seconds();
        for event in &self.observations.events {
            let Some(name) = &event.backend else { continue };
            match event.kind {
                ServiceEventKind::Ejected => drop(since.entry(name).or_insert(event.at)),
                ServiceEventKind::Recovered | ServiceEventKind::Seen => {
                    since.remove(name).into_iter().for_each(|from| note(name, from, event.at));
                }
                _ => {}
            }
        }
        since.into_iter().for_each(|(name, from)| note(name, from, range.to));
        let is_listed = |name: &Name| {
            self.observations
                .config
                .as_ref()
                .is_none_or(|it| it.backends.iter().any(|it| it.name == *name && !it.drain))
        };
        let shares = seconds.into_iter().map(|(name, seconds)| (name, seconds / range.seconds()));
        shares.filter(|(name, share)| *share >= 1.0 / 3.0 && is_listed(name)).collect()
    }

    /// Higher goes first.
    pub fn priority(&self, class: &Name) -> i32 {
        static BUILT_IN: LazyLock<Config> = LazyLock::new(Config::default);
        self.observations
            .config
            .as_ref()
            .unwrap_or(&BUILT_IN)
            .classes
            .get(class)
            .map_or(0, |class| class.priority)
    }

    /// Each backend's samples in which its metrics could be read.
    pub fn fresh_samples(&self) -> BTreeMap<&'a Name, Vec<&'a EngineSample>> {
        let mut backends = BTreeMap::<_, Vec<_>>::new();
        for sample in self.observations.samples.iter().filter(|sample| sample.freshness == Freshness::Fresh) {
            backends.entry(&sample.backend).or_default().push(sample);
        }
        backends
    }
}
