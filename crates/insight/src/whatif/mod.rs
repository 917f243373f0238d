//! What would happen under another config, load or number of replicas. Every figure but `recorded` is simulated.

mod archive;
mod caveats;
mod check;
mod classes;
mod figures;
mod fit;
mod history;
mod play;
mod recording;
mod render;
mod sessions;
mod sizing;
mod traffic;
mod trial;

use std::collections::BTreeMap;

use serde::Serialize;
use weir_config::Config;
use weir_sim::{Job, Profile};
use weir_types::{Name, Objective};

pub use self::archive::{Archive, PAGE_EVENTS, each_record};
pub use self::check::{Fit, Settings};
pub use self::figures::{Figures, Spread};
pub use self::fit::LimitSource;
use self::fit::Model;
use self::play::Stage;
pub use self::recording::{EngineFacts, Recording};
use self::sizing::Averages;
pub use self::sizing::{LittlesLaw, MAX_REPLICAS, Sizing, Trial};
use self::traffic::Traffic;
pub(crate) use self::trial::{Experience, Replay};
use crate::text::{count, counted};

const FEWEST_ANSWERS: usize = 50;
/// In one replay, which holds them all in memory.
const MAX_REQUESTS: usize = 1_500_000;
/// In one request, and so in the steps that one odd row can ask for.
const MAX_OUTPUT_TOKENS: u32 = 1_000_000;
/// Of the time in which requests arrive. A backlog longer than this is growing, not passing.
const OVERLOAD_BACKLOG: f64 = 0.25;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    BadRange(String),
    #[error("the range has no requests to replay")]
    NoRequests,
    #[error("the requests all arrive at one instant, so they have no rate")]
    NoTime,
    #[error("that is {} requests, and a replay takes {} at most; choose a shorter range", count(*.0), count(MAX_REQUESTS as u64))]
    TooManyRequests(u64),
    #[error("a request has {} output tokens, and a replay takes {} at most", count(*.0), count(MAX_OUTPUT_TOKENS))]
    TooLong(u32),
    #[error(
        "the range has {found} whole answers, and a fit needs {needed}; choose a longer one, or give --profile"
    )]
    TooFewAnswers { found: usize, needed: usize },
    #[error("the backends in the range serve different models; choose one with --model")]
    SeparateFleets,
}

/// Where the traffic and the engine come from.
pub enum Subject<'a> {
    /// Its traffic, on an engine that is fitted to it unless a profile is given.
    Ledger(&'a Recording, Option<Profile>),
    /// A trace, on an engine that is fitted to the recording.
    TraceOnLedger(Vec<Job>, &'a Recording),
    Trace(Vec<Job>, Profile),
}

#[derive(Debug, Clone)]
pub struct Question {
    /// The settings to try; by default those of the range.
    pub config: Option<Config>,
    /// The settings of the range; by default those in the ledger, or else a guess.
    pub recorded_config: Option<Config>,
    /// Each part that it has replaces that part of every class that has an objective.
    pub objective: Objective,
    pub load: f64,
    pub replicas: Replicas,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Replicas {
    /// As many as the config lists, or else as the range had.
    Unchanged,
    Count(u32),
    /// The fewest that keep this share of each class within its objective.
    Holding(f64),
}

impl Default for Question {
    fn default() -> Self {
        Self {
            config: None,
            recorded_config: None,
            objective: Objective::default(),
            load: 1.0,
            replicas: Replicas::Unchanged,
        }
    }
}

/// Each field is described in `docs/output.md`. Its `Display` is the page for a terminal.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct WhatIf {
    /// Always true, for whoever reads only the JSON.
    pub simulated: bool,
    pub engine: EngineModel,
    /// `None` with a profile, which nothing checks.
    pub fit: Option<Fit>,
    /// `None` after a bad fit, or if nothing was asked.
    pub prediction: Option<Prediction>,
    pub sizing: Option<Sizing>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct EngineModel {
    /// `fitted`, or the name of a profile.
    pub profile: &'static str,
    pub step_ms: f64,
    pub prompt_token_ms: f64,
    pub sequence_ms: f64,
    pub context_token_ms: f64,
    /// For each pair of a prompt token and a token before it.
    pub attention_ms: f64,
    pub prefill_step_ms: f64,
    pub intake_ms: f64,
    pub intake_token_ms: f64,
    /// `None` for a steady engine.
    pub speed_spread: Option<f64>,
    pub step_tokens: u32,
    pub slots: Limit,
    pub kv_tokens: Limit,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Limit {
    /// `None` is no limit.
    pub value: Option<u32>,
    pub source: LimitSource,
    /// The most that the range had in one engine.
    pub peak: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Prediction {
    pub load: f64,
    pub replicas: u32,
    pub observe: bool,
    #[serde(flatten)]
    pub figures: Figures,
    pub by_class: BTreeMap<Name, Figures>,
    pub p95_total_range_ms: Option<[f64; 2]>,
    /// Whether more work arrives than the replicas can do, so that waits depend on how long that lasts.
    pub overloaded: bool,
    pub extrapolations: Vec<String>,
    pub littles_law: LittlesLaw,
}

pub fn whatif(subject: Subject<'_>, question: &Question) -> Result<WhatIf, Problem> {
    let (recording, profile, trace) = match subject {
        Subject::Ledger(recording, profile) => (Some(recording), profile, None),
        Subject::TraceOnLedger(jobs, recording) => (Some(recording), None, Some(jobs)),
        Subject::Trace(jobs, profile) => (None, Some(profile), Some(jobs)),
    };
    let recorded = recording.map(|recording| playable(Traffic::of_recording(recording), 1.0)).transpose()?;
    let given = question.recorded_config.as_ref();
    let (fit, model, before) = match (profile, recording.zip(recorded.as_ref())) {
        (Some(profile), _) => {
            let model = Model { profile, slots: LimitSource::Given, kv: LimitSource::Given, peak: None };
            let before = given.or(recording.and_then(|recording| recording.config.as_ref()));
            (None, model, before.cloned().unwrap_or_default())
        }
        (None, Some((recording, traffic))) => check::reproduce(recording, traffic, given, FEWEST_ANSWERS)
            .map(|(fit, model, config)| (Some(fit), model, config))?,
        (None, None) => return Err(Problem::NoRequests),
    };
    let mut answer = WhatIf {
        simulated: true,
        engine: EngineModel::of(&model),
        notes: recording.map(caveats::of_recording).unwrap_or_default(),
        fit,
        prediction: None,
        sizing: None,
    };
    let is_unchanged = trace.is_none() && question.changes_nothing();
    if answer.fit.as_ref().is_some_and(|fit| !fit.good || is_unchanged) {
        return Ok(answer);
    }

    let config = question.settings(&before);
    let traffic = trace.map(|jobs| Traffic::of_trace(jobs, &before.default_class)).or(recorded);
    let traffic = playable(traffic.ok_or(Problem::NoRequests)?, question.load)?;
    let stage = stage(&traffic, recording, &before, &config, model.profile);
    let listed = question.config.as_ref().map(|config| config.backends.len()).filter(|&listed| listed > 0);
    let unchanged =
        listed.or(recording.map(|recording| recording.replicas() as usize)).unwrap_or(1).max(1) as u32;
    let (replicas, played) = match question.replicas {
        Replicas::Unchanged => (unchanged, stage.play(question.load, unchanged)),
        Replicas::Count(replicas) => (replicas, stage.play(question.load, replicas)),
        Replicas::Holding(share) => {
            let (sizing, replicas, played) = sizing::search(&stage, question.load, share);
            answer.sizing = Some(sizing);
            (replicas, played)
        }
    };
    answer.notes.extend(question.config.as_ref().and_then(caveats::of_config));
    if played.rejected > 0 {
        let rejected = counted(played.rejected as u64, "request");
        answer
            .notes
            .push(format!("{rejected} would be too long for the engine or the pools, and are left out."));
    }
    let littles_law = Averages::of(&stage, question.load).littles_law(replicas);
    answer.prediction = Some(Prediction {
        load: question.load,
        replicas,
        observe: config.observe,
        overloaded: littles_law.in_flight.is_none()
            || played.backlog_seconds > OVERLOAD_BACKLOG * traffic.seconds,
        extrapolations: caveats::extrapolations(&model, played.occupancy),
        figures: played.figures,
        by_class: played.by_class,
        p95_total_range_ms: stage.p95_total_range_ms(question.load, replicas),
        littles_law,
    });
    Ok(answer)
}

fn playable(traffic: Traffic, load: f64) -> Result<Traffic, Problem> {
    let requests = (traffic.offers.len() as f64 * load).round();
    match traffic.offers.iter().map(|offer| offer.job.output_tokens).max() {
        _ if requests < 1.0 => Err(Problem::NoRequests),
        _ if requests > MAX_REQUESTS as f64 => Err(Problem::TooManyRequests(requests as u64)),
        _ if traffic.seconds <= 0.0 => Err(Problem::NoTime),
        Some(longest) if longest > MAX_OUTPUT_TOKENS => Err(Problem::TooLong(longest)),
        _ => Ok(traffic),
    }
}

fn stage<'a>(
    traffic: &'a Traffic,
    recording: Option<&'a Recording>,
    before: &Config,
    config: &'a Config,
    profile: Profile,
) -> Stage<'a> {
    Stage {
        traffic,
        recorded: recording.map_or(&[], |recording| &recording.rows),
        placements: traffic.callers.iter().map(|caller| classes::place(caller, before, config)).collect(),
        config,
        profile,
        has_metrics: recording.is_none_or(|recording| recording.engines.most_running.is_some()),
        reports_cached_tokens: recording.is_some_and(|recording| recording.reports_cached_tokens),
    }
}

impl Question {
    fn changes_nothing(&self) -> bool {
        let is_same = self.config.is_none() && self.objective == Objective::default();
        is_same && self.load == 1.0 && self.replicas == Replicas::Unchanged
    }

    fn settings(&self, before: &Config) -> Config {
        let mut config = self.config.as_ref().unwrap_or(before).clone();
        let objectives = config.classes.values_mut().map(|class| &mut class.objective);
        for objective in objectives.filter(|objective| **objective != Objective::default()) {
            objective.ttft = self.objective.ttft.or(objective.ttft);
            objective.min_tokens_per_second =
                self.objective.min_tokens_per_second.or(objective.min_tokens_per_second);
        }
        config
    }
}

impl EngineModel {
    fn of(Model { profile, slots, kv, peak }: &Model) -> Self {
        let limit = |value: u32, source: &LimitSource, peak: Option<f64>| Limit {
            value: Some(value).filter(|&value| value < u32::MAX),
            source: *source,
            peak: peak.map(|peak| peak as u64),
        };
        Self {
            profile: profile.name,
            step_ms: profile.prices.step * 1e3,
            prompt_token_ms: profile.prices.prompt_token * 1e3,
            sequence_ms: profile.prices.output_token * 1e3,
            context_token_ms: profile.prices.held_token * 1e3,
            attention_ms: profile.prices.pair * 1e3,
            prefill_step_ms: profile.prefill_step_seconds * 1e3,
            intake_ms: profile.intake_seconds * 1e3,
            intake_token_ms: profile.intake_token_seconds * 1e3,
            speed_spread: profile.drift.map(|drift| drift.spread),
            step_tokens: profile.step_tokens,
            slots: limit(profile.max_sequences, slots, peak.map(|peak| peak.requests)),
            kv_tokens: limit(profile.kv_tokens, kv, peak.map(|peak| peak.tokens)),
        }
    }
}
