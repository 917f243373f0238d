//! Plays traffic through the real scheduler, in front of modelled engines.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use weir_config::{Backend, Config};
use weir_sim::{Profile, Request, Scenario};
use weir_types::{Moment, Name, Outcome};

use super::classes::Placement;
use super::figures::{Figures, Occupancy, backlog_seconds, percentiles};
use super::recording::Row;
use super::traffic::{Offer, Traffic};

/// A small range is multiplied in several ways, until this many requests have been played.
const ENOUGH_REQUESTS: f64 = 10_000.0;
const MOST_RUNS: f64 = 10.0;
/// The least and greatest of these many hold four in five of all further runs.
const SPREAD_RUNS: u64 = 9;

pub(super) struct Stage<'a> {
    pub traffic: &'a Traffic,
    /// Those that the traffic's offers point to.
    pub recorded: &'a [Row],
    /// For each caller.
    pub placements: Vec<Placement>,
    pub config: &'a Config,
    pub profile: Profile,
    pub has_metrics: bool,
    pub reports_cached_tokens: bool,
}

pub(super) struct Played {
    pub rows: Vec<Row>,
    pub figures: Figures,
    pub by_class: BTreeMap<Name, Figures>,
    /// What all but one request in a hundred found in its engine, at most.
    pub occupancy: Occupancy,
    pub backlog_seconds: f64,
    /// Requests that were longer than the engine takes.
    pub rejected: usize,
}

impl Stage<'_> {
    pub fn play(&self, load: f64, replicas: u32) -> Played {
        let requests = self.traffic.offers.len() as f64 * load;
        let is_repeatable = load == 1.0 && self.profile.drift.is_none();
        let runs =
            if is_repeatable { 1.0 } else { (ENOUGH_REQUESTS / requests).clamp(1.0, MOST_RUNS).floor() };
        let (mut rows, mut backlog, mut rejected) = (Vec::new(), 0.0, 0);
        for seed in 0..runs as usize {
            let offers = self.traffic.multiplied(load, seed as u64);
            let run;
            (run, rejected) = self.run(&offers, replicas as usize, seed);
            backlog += backlog_seconds(&run, self.traffic.seconds);
            rows.extend(run);
        }
        let seconds = self.traffic.seconds * runs;
        let class = |row: &Row| &self.placements[row.caller].class;
        let classes: std::collections::BTreeSet<_> = rows.iter().map(class).collect();
        let of_class = |name: &Name| {
            (name.clone(), Figures::of(rows.iter().filter(|row| class(row) == name), seconds, backlog))
        };
        Played {
            figures: Figures::of(rows.iter(), seconds, backlog),
            by_class: classes.into_iter().map(of_class).collect(),
            occupancy: Occupancy::of(&rows, |_| Some(0.0), 0.99).unwrap_or_default(),
            backlog_seconds: backlog / runs,
            rejected,
            rows,
        }
    }

    /// How far p95 total time moves with the luck of a short range, whose requests may be lighter or heavier than usual.
    pub fn p95_total_range_ms(&self, load: f64, replicas: u32) -> Option<[f64; 2]> {
        if load == 1.0 || self.traffic.offers.len() as f64 * load.max(1.0) > ENOUGH_REQUESTS {
            return None;
        }
        let p95s = (0..SPREAD_RUNS).filter_map(|seed| {
            let offers = self.traffic.redrawn(seed).multiplied(load, seed);
            let (run, _) = self.run(&offers, replicas as usize, seed as usize);
            let whole = run.iter().filter(|row| row.outcome.is_whole());
            percentiles(whole.map(|row| (row.total() * 1e3, 1.0)), [0.95]).map(|[p95]| (p95, 1.0))
        });
        percentiles(p95s, [0.0, 1.0])
    }

    /// Also gives how many were too long for the engine.
    fn run(&self, offers: &[Offer], replicas: usize, seed: usize) -> (Vec<Row>, usize) {
        let mut last_turns = HashMap::new();
        let requests = offers.iter().enumerate().map(|(place, offer)| {
            let before = offer.turn.and_then(|turn| last_turns.insert(turn.agent, place).zip(turn.pause));
            let Placement { tenant, class } = &self.placements[offer.caller];
            let streamed = self.traffic.callers[offer.caller].streamed && offer.job.output_tokens > 0;
            Request {
                streamed,
                leaves_after: offer.leaves_after,
                follows: before.map(|(place, _)| place),
                pause: before.map(|(_, pause)| pause).unwrap_or_default(),
                calls_tool: offer.turn.is_some_and(|turn| turn.calls_tool),
                ..Request::new(offer.job.clone(), tenant, class)
            }
        });
        let mut scenario = Scenario::new(&vec![self.profile; replicas], requests.collect(), seed as u64);
        let mut backends = std::mem::take(&mut scenario.config.backends);
        for (backend, given) in backends.iter_mut().zip(self.config.backends.iter().cycle()) {
            let Backend { max_concurrency, gates, observe, .. } = *given;
            *backend = Backend { max_concurrency, gates, observe, ..backend.clone() };
        }
        let places: BTreeMap<Name, usize> =
            backends.iter().map(|backend| backend.name.clone()).zip(seed * replicas..).collect();
        scenario.config = Config { backends, ..self.config.clone() };
        scenario.scrape_interval = scenario.scrape_interval.filter(|_| self.has_metrics);
        // The real gateway had longer than this range to learn how much its engine's cache holds.
        scenario.detailed_usage = self.reports_cached_tokens || !last_turns.is_empty();
        scenario.follow_until = Moment::from_seconds(self.traffic.seconds);

        let played = scenario.run().played;
        let rejected = played.iter().filter(|it| it.record.outcome == Some(Outcome::Invalid)).count();
        let rows = played.into_iter().filter_map(|played| {
            let (offer, record) = (&offers[played.request], &played.record);
            let backend = record.backend.as_ref().and_then(|name| places.get(name).copied());
            let mut row = Row::of(record, Timestamp::UNIX_EPOCH, offer.caller, backend)?;
            row.cached_tokens = played.truth.map_or(0, |truth| truth.cached_tokens).min(row.prompt_tokens);
            if let Some(recorded) = offer.row.map(|place| &self.recorded[place]) {
                row.intake = recorded.intake;
                row.ttft = row.ttft.map(|ttft| ttft + recorded.intake);
                row.delivery = if recorded.outcome == Outcome::ClientGone { 0.0 } else { recorded.delivery };
            }
            Some(row)
        });
        (rows.collect(), rejected)
    }
}
