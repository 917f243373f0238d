//! Replays the range as it was, and judges whether the model repeats it well enough to be believed.

use serde::Serialize;
use weir_config::{Backend, Config};
use weir_ledger::Range;
use weir_types::HeldBy;

use super::figures::{Figures, Occupancy, Spread, backlog_seconds, percentiles};
use super::fit::{Model, fit};
use super::play::{Played, Stage};
use super::recording::{Recording, Row, held_share, weight};
use super::traffic::Traffic;
use super::{Problem, stage};
use crate::text::percent;

const MOST_TOTAL_ERROR: f64 = 0.15;
/// Where about one request in twenty waits long, as agents' turns do, a few more of them move p95 severalfold.
const NEAR_P95: [f64; 2] = [0.935, 0.965];
const MOST_REQUEST_ERROR: f64 = 0.2;
const MOST_TTFT_ERROR: f64 = 0.5;
/// An error in the first token under this share of the total time is let pass.
const SMALL_PART: f64 = 0.05;
const MOST_SHARE_ERROR: f64 = 0.1;
/// Stand-ins make load where there was none, so a fit to a thin sample repeats the range but finds load too cheap.
const LEAST_KEPT_SHARE: f64 = 0.95;
/// A gateway that held nothing back, where the default settings would have held this share, was only observing.
const TELLING_HELD_SHARE: f64 = 0.05;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Fit {
    pub good: bool,
    /// Why it is not.
    pub faults: Vec<String>,
    pub range: Range,
    pub requests: u64,
    pub replicas: u32,
    /// The settings that the range was replayed under.
    pub settings: Settings,
    pub recorded: Figures,
    pub replayed: Figures,
    /// The median error in one request's time in the engine, as a share.
    pub request_error: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Settings {
    Given,
    /// Those that the ledger holds.
    Recorded,
    Defaults,
    /// The defaults, with a cap that the range showed.
    Capped,
    Observe,
}

/// Also gives the settings that the range is taken to have had.
pub(super) fn reproduce(
    recording: &Recording,
    traffic: &Traffic,
    given: Option<&Config>,
    fewest_answers: usize,
) -> Result<(Fit, Model, Config), Problem> {
    if recording.has_separate_fleets() {
        return Err(Problem::SeparateFleets);
    }
    let answers = recording.rows.iter().filter(|row| row.outcome.is_whole()).count();
    let fitted = (answers >= fewest_answers).then(|| fit(recording, traffic)).flatten();
    let (model, request_error) =
        fitted.ok_or(Problem::TooFewAnswers { found: answers, needed: fewest_answers })?;

    let replicas = recording.replicas();
    let replay = |config: &Config| {
        Stage::play(&stage(traffic, Some(recording), config, config, model.profile), 1.0, replicas)
    };
    let (mut settings, mut config) = match (given, &recording.config) {
        (Some(given), _) => (Settings::Given, given.clone()),
        (None, Some(recorded)) => (Settings::Recorded, with_classes(recorded.clone(), recording)),
        (None, None) => guess_settings(recording),
    };
    let mut played = replay(&config);
    if settings == Settings::Defaults
        && recording.held_share(None) == 0.0
        && held_share(&played.rows, None) > TELLING_HELD_SHARE
    {
        (settings, config.observe) = (Settings::Observe, true);
        played = replay(&config);
    }
    let recorded = Figures::of(
        recording.rows.iter(),
        traffic.seconds,
        backlog_seconds(&recording.rows, traffic.seconds),
    );
    let mut faults = faults(&recorded, &played, request_error);
    let kept_share = recording.rows.len() as f64 / weight(recording.rows.iter());
    if kept_share < LEAST_KEPT_SHARE {
        faults.push(format!(
            "the ledger kept {} of the requests, too few to show what load costs; raise ledger.rows_per_second, or give --profile",
            percent(kept_share)
        ));
    }
    let fit = Fit {
        good: faults.is_empty(),
        faults,
        range: recording.range,
        requests: weight(recording.rows.iter()).round() as u64,
        replicas,
        settings,
        recorded,
        replayed: played.figures,
        request_error,
    };
    Ok((fit, model, config))
}

/// A class of the range that the config lacks is taken to be like its default one.
fn with_classes(mut config: Config, recording: &Recording) -> Config {
    for caller in &recording.callers {
        let standard = config.classes[&config.default_class].clone();
        config.classes.entry(caller.class.clone()).or_insert(standard);
    }
    config
}

fn guess_settings(recording: &Recording) -> (Settings, Config) {
    let mut config = with_classes(Config::default(), recording);
    let was_capped = recording.held_share(Some(HeldBy::MaxConcurrency)) > 0.0;
    let Some(usual) = Occupancy::of(&recording.rows, |_| Some(0.0), 0.99).filter(|_| was_capped) else {
        return (Settings::Defaults, config);
    };
    config.backends = vec![Backend { max_concurrency: Some(usual.requests as u32), ..Backend::default() }];
    (Settings::Capped, config)
}

fn faults(recorded: &Figures, played: &Played, request_error: f64) -> Vec<String> {
    let replayed = &played.figures;
    let ranks = if held_share(&played.rows, Some(HeldBy::CacheRoom)) > 0.0 { NEAR_P95 } else { [0.95; 2] };
    let nearest_p95 = |real_ms: f64, of: fn(&Row) -> Option<f64>| {
        let whole = played.rows.iter().filter(|row| row.outcome.is_whole());
        let values = whole.filter_map(|row| Some((of(row)? * 1e3, row.weight)));
        percentiles(values, ranks).map_or(f64::NAN, |[low, high]| real_ms.max(low).min(high))
    };
    let mut faults = Vec::new();
    let mut check = |what: &str, error: f64, most: f64| {
        if error.is_nan() || error.abs() > most {
            faults.push(format!(
                "{what} is off by {}, and {} is allowed",
                percent(error.abs()),
                percent(most)
            ));
        }
    };
    let pair = |of: fn(&Figures) -> Option<Spread>| of(recorded).zip(of(replayed));
    if let Some((real, simulated)) = pair(|figures| figures.total_ms) {
        check("the median total time", simulated.p50 / real.p50 - 1.0, MOST_TOTAL_ERROR);
        check(
            "the p95 total time",
            nearest_p95(real.p95, |row| Some(row.total())) / real.p95 - 1.0,
            MOST_TOTAL_ERROR,
        );
        let ttft = pair(|figures| figures.ttft_ms)
            .filter(|ttft| (ttft.1.p95 - ttft.0.p95).abs() > SMALL_PART * real.p95);
        if let Some((real, _)) = ttft {
            check("the p95 TTFT", nearest_p95(real.p95, |row| row.ttft) / real.p95 - 1.0, MOST_TTFT_ERROR);
        }
    }
    check("a typical request's time", request_error, MOST_REQUEST_ERROR);
    check("the share that was answered", replayed.answered_share - recorded.answered_share, MOST_SHARE_ERROR);
    faults
}
