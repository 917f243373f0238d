//! A diagnosis for a terminal.

use std::fmt::{self, Formatter};

use unicode_width::UnicodeWidthStr;
use weir_ledger::Range;

use super::{Advice, Callers, Diagnosis, Finding, Layer, Outlook, Remedy};
use crate::text::{counted, duration, or_missing, percent, printable, time};

const WIDTH: usize = 100;

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        paragraph(f, "", &self.verdict)?;
        let about = if self.sampled { "About " } else { "" };
        let filters: String = self.filters.iter().map(|(by, value)| format!(", {by}={value}")).collect();
        let (from, to) = (time(self.range.from), time(self.range.to));
        let basis = format!("{about}{} from {from} to {to} UTC{filters}", counted(self.requests, "request"));
        writeln!(f, "\n{}{}.", printable(&basis), if self.sampled { ", from a sample" } else { "" })?;
        if let Some(Range { from, to }) = self.incident {
            writeln!(
                f,
                "The incident ran from {} to {} UTC, and the figures below are of that time.",
                time(from),
                time(to)
            )?;
        }
        if self.estimated_cache && !self.findings.is_empty() {
            writeln!(
                f,
                "Prompt tokens leave out those that we estimate were cached, which the engine did not report."
            )?;
        }
        for (number, finding) in (1..).zip(&self.findings) {
            finding.write(f, number)?;
        }
        self.advice.iter().try_for_each(|advice| advice.write(f, &self.harmed))?;
        if !self.phases.is_empty() {
            writeln!(f, "\nWhere the time goes, and what shortens it")?;
        }
        for heavy in &self.phases {
            paragraph(f, &format!("   {:<11} {:>6}  ", heavy.phase, percent(heavy.share)), &heavy.remedy)?;
        }
        if !self.not_checked.is_empty() {
            writeln!(f, "\nNot checked")?;
        }
        self.not_checked.iter().try_for_each(|gap| paragraph(f, "   - ", &gap.text))
    }
}

impl Finding {
    fn write(&self, f: &mut Formatter<'_>, number: usize) -> fmt::Result {
        writeln!(f)?;
        paragraph(f, &format!("{number}. "), &self.title)?;
        let layer = match self.layer {
            Layer::Arrivals => "in what arrives",
            Layer::OurQueue => "in our queue",
            Layer::EngineQueue => "in the engine's queue",
            Layer::RunningBatch => "in the running batch",
            Layer::Delivery => "on the way to the client",
        };
        let doubt = if self.hypothesis { ", a hypothesis" } else { "" };
        let cause = self.symptom_of.map(|id| format!(", a symptom of {id}")).unwrap_or_default();
        writeln!(f, "   {}: {}, {layer}{doubt}{cause}", self.id, self.severity)?;
        self.evidence.iter().try_for_each(|sentence| paragraph(f, "   - ", sentence))?;
        // A symptom's own remedy would distract from its cause's.
        if self.symptom_of.is_some() {
            return Ok(());
        }
        paragraph(f, "   Next step:     ", &self.next_step)?;
        config_lines(f, self.config.as_deref(), 22)?;
        writeln!(f, "   More replicas: {}", self.more_replicas)?;
        if !self.examples.is_empty() {
            writeln!(
                f,
                "   Examples:      {} (see `tokenweir why ID`)",
                printable(&self.examples.join(", "))
            )?;
        }
        Ok(())
    }
}

impl Advice {
    fn write(&self, f: &mut Formatter<'_>, harmed: &[Callers]) -> fmt::Result {
        let mut tenants = Vec::from_iter(harmed.iter().map(|callers| callers.tenant.as_str()));
        tenants.dedup();
        let who =
            if tenants.len() > 3 { counted(tenants.len() as u64, "tenant") } else { tenants.join(", ") };
        writeln!(
            f,
            "\nWhat would help, by a simulated replay of the incident (figures are for {})",
            printable(&who)
        )?;
        let Some(recorded) = self.recorded else {
            return paragraph(
                f,
                "   ",
                &format!("No effect can be predicted: {}.", self.declined.as_deref().unwrap_or("")),
            );
        };
        if self.remedies.is_empty() {
            writeln!(f, "   No setting that was tried helps, and nor do more replicas.")?;
        }
        for (number, remedy) in (1..).zip(&self.remedies) {
            paragraph(f, &format!("{number}. "), &remedy.text)?;
            paragraph(f, "   ", &remedy.effect(recorded))?;
            config_lines(f, remedy.config.as_deref(), 7)?;
        }
        Ok(())
    }
}

impl Remedy {
    fn effect(&self, recorded: Outlook) -> String {
        let share = |outlook: Outlook| format!("{:.0}%", 100.0 * outlook.within_objective_share);
        let [before, after] =
            [recorded, self.predicted].map(|it| (share(it), or_missing(it.p95_total_ms, duration)));
        let mut text = match before.0 == after.0 {
            true => format!("Requests within objective stay at {}", before.0),
            false => format!("Requests within objective go from {} to about {}", before.0, after.0),
        };
        text += &format!(", and their p95 goes from {} to about {}.", before.1, after.1);
        match &self.side_effect {
            Some(cost) if cost.unanswered_share >= 0.01 => {
                text + &format!(
                    " {} more of {}'s requests go unanswered.",
                    percent(cost.unanswered_share),
                    cost.tenant
                )
            }
            Some(cost) if cost.finishes_later_ms >= 1e3 => {
                text + &format!(" {} finishes {} later.", cost.tenant, duration(cost.finishes_later_ms))
            }
            _ => text,
        }
    }
}

fn config_lines(f: &mut Formatter<'_>, config: Option<&str>, indent: usize) -> fmt::Result {
    let mut lines = config.into_iter().flat_map(str::lines);
    lines.try_for_each(|line| writeln!(f, "{}", format!("{:indent$}{}", "", printable(line)).trim_end()))
}

/// Wraps `text`, and indents its later lines as far as `lead` reaches.
fn paragraph(f: &mut Formatter<'_>, lead: &str, text: &str) -> fmt::Result {
    f.write_str(lead)?;
    let mut column = lead.len();
    for (place, word) in printable(text).split(' ').enumerate() {
        if place > 0 && column + 1 + word.width() > WIDTH {
            write!(f, "\n{:1$}", "", lead.len())?;
            column = lead.len();
        } else if place > 0 {
            f.write_str(" ")?;
            column += 1;
        }
        f.write_str(word)?;
        column += word.width();
    }
    writeln!(f)
}
