//! Each engine's signals over time, in steps.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_ledger::{Error, Range, Reader};
use weir_types::{EngineSample, Freshness, Name};

const MAX_SAMPLES: u32 = 10_000;
const MAX_STEPS: f64 = 180.0;

#[derive(Serialize, Deserialize)]
pub struct History {
    range: Range,
    step_seconds: i64,
    sampled: bool,
    pub(crate) backends: BTreeMap<Name, Vec<Step>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Step {
    at: Timestamp,
    pub(crate) figures: BTreeMap<String, Figure>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Figure {
    pub(crate) count: u32,
    pub(crate) mean: f64,
    pub(crate) max: f64,
}

impl History {
    pub fn read(reader: &Reader, range: Range) -> Result<Self, Error> {
        Ok(Self::of(range, reader.thinned_samples(range, MAX_SAMPLES)?))
    }

    /// `samples` are oldest first.
    fn of(asked: Range, samples: Vec<EngineSample>) -> Self {
        let range = Range { from: samples.first().map_or(asked.from, |first| first.at), to: asked.to };
        let step_seconds = ((range.seconds() / MAX_STEPS).ceil() as i64).max(1);
        // Thinning lands near its limit, on either side.
        let sampled = samples.len() as f64 >= 0.98 * f64::from(MAX_SAMPLES);
        let mut backends: BTreeMap<Name, Vec<Step>> = BTreeMap::new();
        for sample in samples {
            let start = sample.at.as_second() - sample.at.as_second().rem_euclid(step_seconds);
            let at = Timestamp::from_second(start).unwrap_or(sample.at);
            let steps = backends.entry(sample.backend.clone()).or_default();
            let mut step =
                steps.pop_if(|last| last.at == at).unwrap_or(Step { at, figures: BTreeMap::new() });
            step.add(&sample);
            steps.push(step);
        }
        Self { range, step_seconds, sampled, backends }
    }
}

impl Step {
    fn add(&mut self, sample: &EngineSample) {
        let mut parts = vec![json!(sample.ours)];
        // A stale sample repeats the last values that could be read, which would draw a line through an outage.
        if sample.freshness == Freshness::Fresh {
            parts.extend([json!(sample.signals), json!({"bypass_requests": sample.bypass_requests})]);
        }
        for part in parts {
            let Value::Object(fields) = part else { continue };
            for (name, value) in fields.into_iter().filter_map(|(name, value)| Some((name, value.as_f64()?)))
            {
                let figure = self.figures.entry(name).or_insert(Figure { count: 0, mean: 0.0, max: value });
                figure.count += 1;
                figure.mean += (value - figure.mean) / f64::from(figure.count);
                figure.max = figure.max.max(value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use weir_types::{OwnLoad, Signals};

    use super::*;

    fn history(seconds: i64, samples: &[(i64, Freshness, u64)]) -> Value {
        let at = |second| Timestamp::from_second(second).unwrap();
        let samples = samples.iter().map(|&(second, freshness, running)| EngineSample {
            at: at(second),
            backend: "a".into(),
            freshness,
            signals: Signals { running: Some(running), ..Signals::default() },
            ours: OwnLoad::default(),
            bypass_requests: None,
        });
        json!(History::of(Range { from: at(0), to: at(seconds) }, samples.collect()))
    }

    #[test]
    fn a_long_step_keeps_its_peak() {
        let page =
            history(1800, &[(0, Freshness::Fresh, 2), (9, Freshness::Fresh, 40), (10, Freshness::Fresh, 1)]);
        assert_eq!(page["step_seconds"], 10);
        assert_eq!(
            page["backends"]["a"][0]["figures"]["running"],
            json!({"count": 2, "mean": 21.0, "max": 40.0})
        );
        assert_eq!(page["backends"]["a"][1]["figures"]["running"]["max"], 1.0);
    }

    #[test]
    fn a_stale_or_missing_signal_has_no_figure() {
        let page = history(60, &[(0, Freshness::Fresh, 2), (1, Freshness::Stale, 2)]);
        let [fresh, stale] = [0, 1].map(|step| &page["backends"]["a"][step]["figures"]);
        assert!(fresh["running"].is_object() && fresh["kv_usage"].is_null());
        assert!(stale["running"].is_null() && stale["in_flight"].is_object());
    }
}
