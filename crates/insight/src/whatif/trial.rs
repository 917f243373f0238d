//! Replays one stretch under several settings, and tells how some of its callers fare under each.

use weir_config::Config;
use weir_ledger::Range;
use weir_types::Name;

use super::check::reproduce;
use super::figures::percentiles;
use super::fit::Model;
use super::recording::{Recording, Row, weight};
use super::traffic::Traffic;
use super::{Problem, playable, stage};

/// Fewer than for a prediction at another load, since each replay has the same requests.
const FEWEST_ANSWERS: usize = 30;

pub struct Replay<'a> {
    recording: &'a Recording,
    traffic: Traffic,
    model: Model,
    /// Those of the stretch.
    pub config: Config,
    pub replicas: u32,
    /// Only requests that arrive within these seconds of the recording are judged. The rest warm the engine up.
    judged: std::ops::RangeInclusive<f64>,
}

/// The requests of one run that are judged.
pub struct Run<'a> {
    recording: &'a Recording,
    rows: Vec<Row>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Experience {
    pub within_objective_share: f64,
    pub answered_share: f64,
    /// Of whole answers.
    pub p95_total_ms: Option<f64>,
    pub last_end_seconds: Option<f64>,
}

impl<'a> Replay<'a> {
    pub fn fit(recording: &'a Recording, judged: Range) -> Result<Self, Problem> {
        let traffic = playable(Traffic::of_recording(recording), 1.0)?;
        let (fit, model, config) = reproduce(recording, &traffic, None, FEWEST_ANSWERS)?;
        let [from, to] =
            [judged.from, judged.to].map(|at| at.duration_since(recording.range.from).as_secs_f64());
        Ok(Self { recording, traffic, model, config, replicas: fit.replicas, judged: from..=to })
    }

    pub fn recorded(&self) -> Run<'a> {
        self.judge(self.recording.rows.clone())
    }

    pub fn play(&self, config: &Config, replicas: u32) -> Run<'a> {
        let stage = stage(&self.traffic, Some(self.recording), &self.config, config, self.model.profile);
        self.judge(stage.play(1.0, replicas).rows)
    }

    fn judge(&self, mut rows: Vec<Row>) -> Run<'a> {
        rows.retain(|row| self.judged.contains(&row.arrival) && !row.left_content);
        Run { recording: self.recording, rows }
    }
}

impl Run<'_> {
    /// Of the callers that `is_chosen` picks by their recorded tenant and class. `None` if they sent nothing.
    pub fn experience(&self, is_chosen: impl Fn(&Name, &Name) -> bool) -> Option<Experience> {
        let rows = self.rows.iter().filter(|row| {
            let caller = &self.recording.callers[row.caller];
            is_chosen(&caller.tenant, &caller.class)
        });
        let (requests, whole) = (weight(rows.clone()), rows.clone().filter(|row| row.outcome.is_whole()));
        (requests > 0.0).then(|| Experience {
            within_objective_share: weight(rows.clone().filter(|row| row.within_objective)) / requests,
            answered_share: weight(whole.clone()) / requests,
            p95_total_ms: percentiles(whole.clone().map(|row| (row.total() * 1e3, row.weight)), [0.95])
                .map(|[ms]| ms),
            last_end_seconds: rows.map(|row| row.arrival + row.total()).reduce(f64::max),
        })
    }
}
