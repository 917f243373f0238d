//! A comparison as a page for a terminal.

use std::fmt::{self, Display, Formatter};

use weir_ledger::Range;

use super::{
    Bucket, Comparison, Difference, Figure, Measure, SettingChange, ShareKind, Verdict, WorkloadMeasure,
};
use crate::text::{MISSING, Table, amount, count, counted, duration, or_missing, percent, printable, time};

pub(super) fn range(range: Range) -> String {
    format!("{} to {} UTC", time(range.from), time(range.to))
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.headline)?;
        self.write_ranges(f)?;
        self.write_workload(f)?;
        self.write_changes(f)?;
        self.write_figures(f)?;
        self.write_buckets(f)?;
        writeln!(f)?;
        for warning in &self.warnings {
            writeln!(f, "warning: {}", printable(&warning.text))?;
        }
        writeln!(f, "Verdict: {}.", self.verdict.label())
    }
}

impl Comparison {
    fn write_ranges(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut table = Table::new("<");
        for (name, side) in [("Before", &self.before), ("After", &self.after)] {
            let sample = if side.sampled {
                format!(", estimated from {}", counted(side.rows, "row"))
            } else {
                "".into()
            };
            table.row([
                name,
                &format!("{}, {}{sample}", range(side.range), counted(side.requests, "request")),
            ]);
        }
        if let Some(event) = &self.event {
            table.row(["Around", &format!("{} at {}: {}", event.kind, time(event.at), event.text)]);
        }
        for (dimension, value) in &self.filters {
            table.row(["Where", &format!("{dimension} = {value}")]);
        }
        write!(f, "{table}")
    }

    fn write_workload(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nThe workloads {}.", if self.workload.matches { "match" } else { "do not match" })?;
        let mut table = Table::new("<<>><");
        table.row(["", "", "before", "after"]);
        for check in &self.workload.checks {
            let show = |value| or_missing(value, if check.name.is_share() { percent } else { amount });
            let remark = match check.matches {
                Some(true) => "",
                Some(false) => "◀ differs",
                None => "not known",
            };
            table.row(["", check.name.label(), &show(check.before), &show(check.after), remark]);
        }
        write!(f, "{table}")
    }

    fn write_changes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let any = !self.settings_changed.is_empty();
        writeln!(f, "\n{}", if any { "Settings that changed" } else { "No visible setting changed." })?;
        let mut table = Table::new("<");
        for change in &self.settings_changed {
            table.row([
                "",
                &or_missing(change.at, time),
                change.backend.as_deref().unwrap_or(""),
                &change.to_string(),
            ]);
        }
        write!(f, "{table}")?;
        if !self.events.is_empty() {
            let mut table = Table::new("<");
            for event in &self.events {
                let backend = event.backend.as_deref().unwrap_or("");
                table.row(["", &time(event.at), event.kind.as_str(), backend, &event.text]);
            }
            write!(f, "Events\n{table}")?;
        }
        Ok(())
    }

    fn write_figures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nWhole answers, weighted to the same mix of lengths; shares are of all requests")?;
        let mut table = Table::new("<<>>>><");
        table.row([
            "",
            "",
            "before",
            "after",
            "change",
            &format!("{:.0}% interval", self.confidence * 100.0),
        ]);
        let mut row = |label: &str, values: [String; 2], difference: &Difference, show: fn(f64) -> String| {
            let interval = difference.change_low.zip(difference.change_high);
            let interval = or_missing(interval, |(low, high)| format!("{} to {}", show(low), show(high)));
            let change = or_missing(difference.change, show);
            table.row(["", label, &values[0], &values[1], &change, &interval, difference.verdict.label()]);
        };
        for figure in &self.latency {
            row(
                &figure.label(),
                [figure.before_ms, figure.after_ms].map(duration),
                &figure.difference,
                ratio,
            );
        }
        for share in &self.shares {
            row(share.share.label(), [share.before, share.after].map(percent), &share.difference, points);
        }
        write!(f, "{table}")?;
        if self.latency.is_empty() {
            writeln!(f, "  The ranges have no whole answers of like lengths, so latency is not compared.")?;
        }
        Ok(())
    }

    fn write_buckets(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const COLUMNS: [(Measure, u8); 4] =
            [(Measure::Ttft, 50), (Measure::Tpot, 50), (Measure::Total, 50), (Measure::Total, 95)];
        if self.buckets.is_empty() {
            return Ok(());
        }
        writeln!(
            f,
            "\nBy length: the change and its interval; * is clear, and {MISSING} has too few requests"
        )?;
        let mut table = Table::new("<<<>><");
        let heads = COLUMNS.map(|(measure, percentile)| format!("{} p{percentile}", measure.label()));
        table.row(["", "prompt", "output", "before", "after"].map(String::from).into_iter().chain(heads));
        for Bucket { prompt_length, output_length, before_requests, after_requests, latency } in &self.buckets
        {
            let cell = |column| {
                let figure = latency.iter().find(|figure| (figure.measure, figure.percentile) == column)?;
                let Difference { change, change_low, change_high, verdict } = figure.difference;
                let mark = if verdict == Verdict::NoClearDifference { "" } else { "*" };
                Some(format!("{}{mark} ({} to {})", ratio(change?), ratio(change_low?), ratio(change_high?)))
            };
            let start = [
                "".into(),
                prompt_length.to_string(),
                output_length.to_string(),
                count(*before_requests),
                count(*after_requests),
            ];
            table.row(start.into_iter().chain(COLUMNS.map(|column| or_missing(cell(column), |text| text))));
        }
        write!(f, "{table}")
    }

    pub(super) fn conclusion(&self) -> String {
        let Difference { change, change_low, change_high, verdict } = self.engine;
        let engine = change.zip(change_low.zip(change_high)).map(|(change, (low, high))| {
            let (size, interval) =
                (format!("{:.0}%", 100.0 * change.abs()), format!("{} to {}", ratio(low), ratio(high)));
            match verdict {
                Verdict::Worse => {
                    format!("The engine is slower: the same work takes {size} more time ({interval}).")
                }
                Verdict::Better => {
                    format!("The engine is faster: the same work takes {size} less time ({interval}).")
                }
                _ => format!(
                    "The engine's speed has not clearly changed ({interval} in time for the same work)."
                ),
            }
        });
        let latency =
            self.latency.iter().map(|figure| (figure.label(), figure.difference, ratio as fn(f64) -> String));
        let shares =
            self.shares.iter().map(|share| (share.share.label().into(), share.difference, points as _));
        let clear: Vec<_> = latency
            .chain(shares)
            .filter(|(_, difference, _)| self.counts(difference))
            .map(|(label, difference, show)| format!("{label} {}", or_missing(difference.change, show)))
            .collect();
        let callers = match (clear.is_empty(), &engine) {
            (true, Some(_)) => None,
            (true, None) => Some(format!("Latency: {}.", self.verdict.label())),
            (false, _) => Some(format!("For callers: {}.", clear.join(", "))),
        };
        let differing = self.workload.checks.iter().filter(|check| check.matches == Some(false));
        let differing = Vec::from_iter(differing.map(|check| check.name.label()));
        let traffic =
            (!differing.is_empty()).then(|| format!("The traffic differs in {}.", differing.join(", ")));
        Vec::from_iter([engine, callers, traffic].into_iter().flatten()).join(" ")
    }
}

fn ratio(change: f64) -> String {
    if change >= 9.0 {
        format!("{}x", amount(change + 1.0))
    } else {
        format!("{:+}%", (change * 100.0).round() as i64)
    }
}

fn points(change: f64) -> String {
    format!("{:+.1} pt", change * 100.0)
}

impl Display for SettingChange {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} -> {}", self.name, self.before.as_deref().unwrap_or("(not seen)"), self.after)
    }
}

impl Figure {
    fn label(&self) -> String {
        format!("{} p{}", self.measure.label(), self.percentile)
    }
}

impl Measure {
    fn label(self) -> &'static str {
        match self {
            Self::Ttft => "TTFT",
            Self::Tpot => "TPOT",
            Self::Total => "total",
        }
    }
}

impl ShareKind {
    fn label(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Truncated => "truncated",
            Self::OutsideObjective => "outside objective",
        }
    }
}

impl WorkloadMeasure {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::RequestsPerSecond => "requests a second",
            Self::MeanPromptTokens => "mean prompt tokens",
            Self::MeanOutputTokens => "mean output tokens",
            Self::CachedPromptShare => "cached prompt tokens",
            Self::GatewayCacheShare => "gateway cache hits",
        }
    }
}

impl Verdict {
    fn label(self) -> &'static str {
        match self {
            Self::Better => "better",
            Self::Worse => "worse",
            Self::Mixed => "better in part and worse in part",
            Self::NoClearDifference => "no clear difference",
            Self::TooFewRequests => "too few requests",
        }
    }
}
