//! One look at an engine: its signals, the series behind each, and what is missing.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use weir_types::{Moment, Name, Signals};
use weir_wire::{
    Counters, Engine, Histogram, MetricsError, MetricsReader, Origin, Quantile, Settings, Signal,
};

use crate::text::one_line;

#[derive(Debug, Default, Serialize)]
pub struct Probe {
    /// `None` for one that has no metrics and does not name itself, such as Ollama.
    pub engine: Option<Engine>,
    /// The URL or file that was read.
    pub source: String,
    pub models: Vec<Name>,
    pub signals: Signals,
    pub origins: BTreeMap<Signal, Origin>,
    pub totals: Counters,
    pub histograms: BTreeMap<Signal, Histogram>,
    pub settings: Settings,
    /// Why there are no metrics at all.
    pub no_metrics: Option<String>,
}

impl Probe {
    pub fn of_metrics(source: String, text: &str) -> Result<Self, MetricsError> {
        let reading = MetricsReader::default().read(Moment::START, text.as_bytes(), None)?;
        Ok(Self {
            engine: Some(reading.engine),
            source,
            signals: reading.signals,
            origins: reading.origins,
            totals: reading.counters,
            histograms: reading.histograms,
            settings: reading.settings,
            ..Self::default()
        })
    }

    /// For an engine that answers, but not with metrics.
    pub fn without_metrics(source: String, engine: Option<Engine>, why: String) -> Self {
        let missing = Some(engine.map_or(
            "SGLang needs --enable-metrics, llama.cpp --metrics and TensorRT-LLM return_perf_metrics; Ollama has none",
            Engine::how_to_enable_metrics,
        ));
        let origins = Signal::ALL.map(|signal| (signal, Origin { series: Vec::new(), missing })).into();
        Self { engine, source, origins, no_metrics: Some(why), ..Self::default() }
    }

    fn write_signals(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = serde_json::to_value(&self.signals).unwrap_or_default();
        writeln!(f, "\n{:<24} {:>10}  SERIES", "SIGNAL", "VALUE")?;
        for (signal, origin) in &self.origins {
            let series = match origin.series.as_slice() {
                [sum, count] if count.ends_with("_count") => format!("{sum} / _count"),
                several => several.join(", "),
            };
            let (value, about) = match (values[signal.as_str()].as_f64(), origin.missing.unwrap_or_default())
            {
                (Some(value), _) => (number(value), series),
                (None, why) if series.is_empty() => ("missing".into(), why.into()),
                (None, why) => ("-".into(), format!("{series} ({why})")),
            };
            writeln!(f, "{:<24} {value:>10}  {about}", signal.as_str())?;
        }
        writeln!(f, "\nMeans cover the time since the engine started.")
    }

    fn write_histograms(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut filled = self.histograms.iter().filter(|(_, histogram)| histogram.count > 0.0).peekable();
        if filled.peek().is_some() {
            writeln!(f, "\n{:<12} {:>10} {:>10} {:>10} {:>10}", "HISTOGRAM", "SAMPLES", "P50", "P95", "P99")?;
        }
        for (signal, histogram) in filled {
            let [p50, p95, p99] = [0.5, 0.95, 0.99].map(|share| match histogram.quantile(share) {
                Some(Quantile::AtMost(seconds)) => format!("<={}", number(seconds * 1e3)),
                Some(Quantile::About(seconds)) => format!("~{:.0}", seconds * 1e3),
                Some(Quantile::Over(seconds)) => format!(">{}", number(seconds * 1e3)),
                None => "-".into(),
            });
            let name = signal.as_str().trim_start_matches("mean_");
            writeln!(f, "{name:<12} {:>10} {p50:>10} {p95:>10} {p99:>10}", histogram.count)?;
        }
        Ok(())
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version =
            self.settings.get("version").map(|version| format!(" {}", one_line(version))).unwrap_or_default();
        let title = self.engine.map_or("An unknown engine", Engine::title);
        writeln!(f, "{title}{version} at {}", one_line(&self.source))?;
        if !self.models.is_empty() {
            writeln!(f, "Models: {}", one_line(&self.models.join(", ")))?;
        }
        if let Some(why) = &self.no_metrics {
            let hint = self.origins.values().find_map(|origin| origin.missing).unwrap_or_default();
            writeln!(f, "\nEvery signal is missing: {}.\nTo turn metrics on: {hint}.", one_line(why))?;
            writeln!(f, "The gateway works without them, from what it sees itself.")?;
        } else {
            self.write_signals(f)?;
            self.write_histograms(f)?;
        }
        let settings = self.settings.iter().filter(|(name, _)| *name != "version");
        let settings: Vec<_> = settings.map(|(name, value)| format!("{name}={value}")).collect();
        if !settings.is_empty() {
            writeln!(f, "\nSettings: {}", one_line(&settings.join(" ")))?;
        }
        Ok(())
    }
}

fn number(value: f64) -> String {
    let decimals = if value.abs() < 1.0 { 4 } else { 1 };
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_an_engine_says_can_act_in_a_terminal() {
        let text = || String::from("a\x1b[2J\u{202e}");
        let mut probe = Probe::without_metrics(text(), None, text());
        probe.models.push(text().into());
        probe.settings.extend([("version".into(), text()), (text(), text())]);
        assert_eq!(probe.to_string().matches(r"a\u{1b}[2J\u{202e}").count(), 6);
    }
}
