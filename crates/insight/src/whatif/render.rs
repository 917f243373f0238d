//! The answer as a page for a terminal.

use std::fmt::{self, Display, Formatter};

use super::{EngineModel, Figures, Fit, Limit, LimitSource, Prediction, Settings, Sizing, Spread, WhatIf};
use crate::text::{Table, amount, count, counted, duration, or_missing, percent, printable, time};

impl Display for WhatIf {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.fit {
            Some(fit) => write!(f, "{fit}")?,
            None => writeln!(
                f,
                "Everything here is simulated, on the {} profile. It was not checked against your engine.",
                self.engine.profile
            )?,
        }
        write!(f, "\n{}", self.engine)?;
        if let Some(prediction) = &self.prediction {
            write!(f, "\n{prediction}")?;
        }
        if let Some(sizing) = &self.sizing {
            write!(f, "\n{sizing}")?;
        }
        if !self.notes.is_empty() {
            writeln!(f)?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {}", printable(note)))?;
        match (&self.fit, &self.prediction) {
            (Some(Fit { good: false, settings, .. }), _) => {
                writeln!(
                    f,
                    "\nNo prediction is made from this fit. Choose a range in which the engines were alike, healthy and unchanged."
                )?;
                if !matches!(settings, Settings::Given | Settings::Recorded) {
                    writeln!(f, "If the gateway had a config then, give it with --recorded-config.")?;
                }
                Ok(())
            }
            (_, None) => writeln!(f, "\nFor a prediction, add --load, --replicas or --config."),
            _ => Ok(()),
        }
    }
}

enum Unit {
    Time,
    Share,
    Amount,
}

/// The lines of a table of figures.
fn lines(figures: &Figures) -> Vec<(String, Unit, Option<f64>)> {
    let mut lines = vec![
        ("output tokens/s".into(), Unit::Amount, Some(figures.output_tokens_per_second)),
        ("prompt tokens/s".into(), Unit::Amount, Some(figures.prompt_tokens_per_second)),
        ("answered".into(), Unit::Share, Some(figures.answered_share)),
        ("refused".into(), Unit::Share, Some(figures.refused_share)),
        ("within objective".into(), Unit::Share, Some(figures.within_objective_share)),
    ];
    let mut add = |name: &str, spread: Option<Spread>, percentiles: &[u8]| {
        for percentile in percentiles {
            let value = spread.map(|spread| match percentile {
                50 => spread.p50,
                95 => spread.p95,
                _ => spread.p99,
            });
            lines.push((format!("{name} p{percentile}"), Unit::Time, value));
        }
    };
    add("total", figures.total_ms, &[50, 95, 99]);
    add("TTFT", figures.ttft_ms, &[50, 95]);
    add("TPOT", figures.tpot_ms, &[50]);
    add("queue", figures.queue_ms, &[95]);
    lines
}

fn show(unit: &Unit, value: Option<f64>) -> String {
    or_missing(
        value,
        match unit {
            Unit::Time => duration,
            Unit::Share => percent,
            Unit::Amount => amount,
        },
    )
}

impl Display for Fit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (from, to) = (time(self.range.from), time(self.range.to));
        writeln!(
            f,
            "{from} to {to} UTC: {} on {}",
            counted(self.requests, "request"),
            counted(self.replicas, "replica")
        )?;
        let settings = match self.settings {
            Settings::Given => "the config that was given for it",
            Settings::Recorded => "the settings that the gateway had",
            Settings::Defaults => "the default settings",
            Settings::Capped => "the default settings and the concurrency cap that the range shows",
            Settings::Observe => "--observe, since the gateway held nothing back",
        };
        writeln!(f, "\nHow well a replay repeats it, under {settings}")?;
        let mut table = Table::new("<<>");
        table.row(["", "", "recorded", "simulated", "error"]);
        for ((name, unit, real), (_, _, simulated)) in
            lines(&self.recorded).into_iter().zip(lines(&self.replayed))
        {
            let error = real.zip(simulated).filter(|(real, _)| !matches!(unit, Unit::Share) && *real >= 1.0);
            let error = error
                .map(|(real, simulated)| format!("{:+}%", ((simulated / real - 1.0) * 100.0).round() as i64));
            table.row(["", &name, &show(&unit, real), &show(&unit, simulated), &error.unwrap_or_default()]);
        }
        write!(f, "{table}")?;
        if self.good {
            writeln!(
                f,
                "The fit is good. A typical request's time is off by {}.",
                percent(self.request_error)
            )
        } else {
            writeln!(f, "The fit is bad:")?;
            self.faults.iter().try_for_each(|fault| writeln!(f, "  {fault}"))
        }
    }
}

impl Display for EngineModel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "The engine model ({})", self.profile)?;
        let [step, sequence, context, prompt] =
            [self.step_ms, self.sequence_ms, self.context_token_ms * 1e3, self.prompt_token_ms * 1e3]
                .map(duration);
        let mut table = Table::new("<");
        let costs = format!(
            "{step}, + {sequence} a sequence, + {context} for 1,000 tokens of context, + {prompt} for 1,000 of prompt"
        );
        table.row(["", "A step", &costs]);
        if self.prefill_step_ms > 0.0 {
            table.row(["", "", &format!("+ {} if it reads any prompt", duration(self.prefill_step_ms))]);
        }
        if let Some(spread) = self.speed_spread {
            table.row([
                "",
                "Speed",
                &format!("unsteady: in spells, typically {} slower or faster", percent(spread)),
            ]);
        }
        table.row(["", "Slots", &self.slots.to_string()]);
        table.row(["", "KV tokens", &self.kv_tokens.to_string()]);
        write!(f, "{table}")
    }
}

impl Display for Limit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (value, peak) = (self.value.map_or("no limit".into(), count), or_missing(self.peak, count));
        match self.source {
            LimitSource::Given => write!(f, "{value}"),
            LimitSource::Fitted => {
                write!(f, "{value}, fitted; the engine reports less, so prompts may share blocks")
            }
            LimitSource::Reached => write!(f, "{value}, which the range reached"),
            LimitSource::Reported => {
                write!(f, "{value}, as the engine reports; the range had up to {peak} in flight")
            }
            LimitSource::Assumed => {
                write!(f, "never reached: the range had up to {peak} in flight; {value} is assumed")
            }
        }
    }
}

impl Display for Prediction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (replicas, rate) = (counted(self.replicas, "replica"), amount(self.figures.requests_per_second));
        let mode = if self.observe { ", under --observe" } else { "" };
        let mark = if self.extrapolations.is_empty() { "" } else { " (an extrapolation)" };
        writeln!(f, "Simulated: {}x the traffic ({rate} requests/s) on {replicas}{mode}{mark}", self.load)?;
        let classes = self.by_class.iter().filter(|_| self.by_class.len() > 1);
        let mut table = Table::new("<<>");
        if self.by_class.len() > 1 {
            table.row(["", "", "all"].into_iter().chain(classes.clone().map(|(name, _)| name.as_str())));
        }
        let by_class: Vec<_> = classes.map(|(_, figures)| lines(figures)).collect();
        for (place, (name, unit, value)) in lines(&self.figures).into_iter().enumerate() {
            let values = std::iter::once(value).chain(by_class.iter().map(|lines| lines[place].2));
            table.row([String::new(), name].into_iter().chain(values.map(|value| show(&unit, value))));
        }
        write!(f, "{table}")?;
        if let Some([low, high]) = self.p95_total_range_ms.map(|range| range.map(duration)) {
            writeln!(
                f,
                "By the luck of so few requests, total p95 could be {low} to {high}. A longer range narrows that."
            )?;
        }
        let law = &self.littles_law;
        writeln!(
            f,
            "{} output tokens/s are asked for, and one replica gives at most about {} of this mix.",
            amount(law.offered_output_tokens_per_second),
            amount(law.saturated_output_tokens_per_second)
        )?;
        let replayed = amount(self.figures.mean_in_flight);
        match law.in_flight {
            Some(in_flight) => write!(
                f,
                "Little's law, from averages alone: {} requests in flight (the replay has {replayed})",
                amount(in_flight)
            )?,
            None => write!(f, "Little's law, from averages alone: no steady state")?,
        }
        match law.fewest_replicas {
            Some(fewest) => writeln!(f, ", and at least {}.", counted(fewest, "replica"))?,
            None => writeln!(f, ", and even one stream is slower than the objective.")?,
        }
        if self.overloaded {
            writeln!(f, "warning: This is overload. What is not refused waits longer the longer it lasts.")?;
        }
        self.extrapolations.iter().try_for_each(|text| writeln!(f, "warning: {text}"))
    }
}

impl Display for Sizing {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(">");
        table.row(["", "replicas", "within objective", "total p95"]);
        for trial in &self.tried {
            let p95 = or_missing(trial.p95_total_ms, duration);
            table.row([String::new(), count(trial.replicas), percent(trial.within_objective_share), p95]);
        }
        let goal = format!("{} of every class within its objective", percent(self.target_share));
        match self.replicas {
            Some(replicas) => writeln!(
                f,
                "{table}In simulation it takes {} to keep {goal}, at {} output and {} prompt tokens/s each.",
                counted(replicas, "replica"),
                or_missing(self.output_tokens_per_second_per_replica, amount),
                or_missing(self.prompt_tokens_per_second_per_replica, amount)
            ),
            None => writeln!(
                f,
                "{table}In simulation, more replicas do not keep {goal}: single requests take too long, or a limit in the config holds them."
            ),
        }
    }
}
