//! A report for a terminal.

use std::fmt::{self, Formatter};

use weir_ledger::{Basis, Dimension, Group, Kind, Percentiles, Stats};
use weir_types::{Outcome, Phase, Source};

use super::{CUT_BY_RETENTION, Report};
use crate::text::{self, Table, amount, count, counted, duration, or_missing, percent, printable};

impl fmt::Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.total.requests == 0 {
            // The range is cut to the time that the ledger covers, which may leave none.
            let is_outside = self.basis.range.from == self.basis.range.to;
            let when =
                if is_outside { "in that range".into() } else { format!("from {}", self.range_text()) };
            writeln!(f, "No requests{} {when}.", self.filters_text())?;
            return self.caveats(f);
        }
        writeln!(f, "Requests{} from {}\n", self.filters_text(), self.range_text())?;
        self.traffic(f)?;
        self.latency(f)?;
        self.failures(f)?;
        self.offered(f)?;
        if !self.by.is_empty() {
            self.group_table(f)?;
        }
        writeln!(f, "\n{}", self.kind_text())?;
        self.caveats(f)
    }
}

impl Report {
    fn filters_text(&self) -> String {
        let filters: Vec<_> =
            self.filters.iter().map(|(dimension, value)| format!("{dimension}={value}")).collect();
        if filters.is_empty() { String::new() } else { format!(" with {}", printable(&filters.join(" "))) }
    }

    fn range_text(&self) -> String {
        let range = self.basis.range;
        let (from, to) = (text::time(range.from), text::time(range.to));
        let day = from.split_inclusive(' ').next().unwrap_or_default();
        format!("{from} to {} UTC ({})", to.trim_start_matches(day), duration(range.seconds() * 1e3))
    }

    /// `~` before a count that comes from a sample.
    pub(super) fn mark(&self) -> &'static str {
        if self.basis.sampled { "~" } else { "" }
    }

    pub(super) fn token_mark(&self, stats: &Stats) -> &'static str {
        if stats.requests_with_estimated_tokens > 0 { "~" } else { self.mark() }
    }

    fn cost_text(&self, stats: &Stats) -> Option<String> {
        let mark = if stats.cost_source == Some(Source::Reported) { self.mark() } else { "~" };
        stats.cost.map(|cost| format!("{mark}{}", money(cost)))
    }

    /// A sum over some of the requests must not pass for that of all.
    fn part_text(&self, tokens: Option<u64>, requests: u64) -> Option<String> {
        let mark = self.mark();
        tokens.map(|tokens| {
            format!("{mark}{} tokens, as reported for {mark}{}", count(tokens), counted(requests, "request"))
        })
    }

    fn cached_text(&self) -> String {
        let total = &self.total;
        let requests = counted(total.requests_with_estimated_cached_tokens, "request");
        let estimated = total
            .estimated_cached_tokens
            .map(|tokens| format!("~{} tokens, as we estimate for {}{requests}", count(tokens), self.mark()));
        match (self.part_text(total.cached_tokens, total.requests_with_cached_tokens), estimated) {
            (Some(reported), Some(estimated)) => format!("{reported}, and {estimated}"),
            (reported, estimated) => {
                reported.or(estimated).unwrap_or("unknown: no engine reported it".into())
            }
        }
    }

    fn traffic(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (total, mark, about) = (&self.total, self.mark(), self.token_mark(&self.total));
        let mut table = Table::new("<");
        let [output, prompt, requests] =
            [total.output_tokens_per_second, total.prompt_tokens_per_second, total.requests_per_second]
                .map(|rate| or_missing(rate, amount));
        table.row(["Tokens/s", &format!("{about}{output} output, {about}{prompt} prompt")]);

        let tokens = format!(
            "{about}{} output, {about}{} prompt",
            count(total.output_tokens),
            count(total.prompt_tokens)
        );
        table.row(["Tokens", &tokens]);
        table.row(["Cached", &self.cached_text()]);
        if let Some(text) = self.part_text(total.reasoning_tokens, total.requests_with_reasoning_tokens) {
            table.row(["Reasoning", &text]);
        }
        let wasted = match (total.wasted_output_tokens, total.wasted_prompt_tokens) {
            (0, 0) => "none".into(),
            (output, prompt) => format!(
                "{about}{} output, {about}{} prompt, on answers that nobody received whole",
                count(output),
                count(prompt)
            ),
        };
        table.row(["Wasted", &wasted]);
        let cost = match (self.cost_text(total), total.requests.saturating_sub(total.requests_with_cost)) {
            (None, _) => "unknown: no price is set for these models".into(),
            (Some(cost), 0) => cost,
            (Some(cost), rest) => {
                format!("{cost}, leaving out {} without a price", counted(rest, "request"))
            }
        };
        table.row(["Cost", &cost]);
        let within = total.rates.and_then(|rates| rates.within_objective);
        let within = within.map(|share| format!(", {} within objective", percent(share))).unwrap_or_default();
        table.row(["Requests", &format!("{mark}{} ({requests} a second){within}", count(total.requests))]);
        if total.retries + total.failovers > 0 {
            let times =
                total.amplification.map(|times| format!(" ({times:.2} requests for each first attempt)"));
            let (theirs, ours) = (count(total.retries), count(total.failovers));
            let text =
                format!("{mark}{theirs} by clients{}, {mark}{ours} of our own", times.unwrap_or_default());
            table.row(["Retries", &text]);
        }
        if !total.waited_behind.is_empty() {
            let waited_ms: f64 = total.waited_behind.iter().map(|behind| behind.waited_ms).sum();
            let top = total.waited_behind.iter().take(3);
            let top: Vec<_> = top
                .map(|behind| format!("{} {}", behind.tenant, percent(behind.waited_ms / waited_ms)))
                .collect();
            table.row(["Waited behind", &top.join(", ")]);
        }
        write!(f, "{table}")
    }

    fn latency(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let total = &self.total;
        let Some(whole) = total.total_ms else {
            return writeln!(f, "\nNo request was answered whole, so there is no latency to show.");
        };
        let mut table = Table::new("<>");
        let title = format!("{}{}", self.mark(), counted(whole.count, "whole answer"));
        table.row([title.as_str(), "p50", "p90", "p95", "p99", "max", "of the time"]);
        let mut row = |name: &str, measure: Option<&Percentiles>, share: String| {
            let ranks: [fn(&Percentiles) -> f64; 5] = [|m| m.p50, |m| m.p90, |m| m.p95, |m| m.p99, |m| m.max];
            let ranks = ranks.map(|rank| or_missing(measure.map(rank), duration));
            table.row([format!("  {name}")].into_iter().chain(ranks).chain([share]));
        };
        row("TTFT", total.ttft_ms.as_ref(), String::new());
        row("TPOT", total.tpot_ms.as_ref(), String::new());
        row("total", Some(&whole), String::new());
        // The queue's row also has the requests that got no answer, so its share is what the other phases leave.
        let unanswered =
            total.phases_ms.get(&Phase::Queue).map_or(0, |it| it.count.saturating_sub(whole.count));
        let share_of =
            |measure: &Percentiles| measure.mean * measure.count as f64 / (whole.mean * whole.count as f64);
        let others = total.phases_ms.iter().filter(|(phase, _)| **phase != Phase::Queue);
        let queue_share = (1.0 - others.map(|(_, measure)| share_of(measure)).sum::<f64>()).max(0.0);
        for (phase, measure) in &total.phases_ms {
            let is_split = matches!(phase, Phase::EngineWait | Phase::Prefill);
            let mark = if is_split && total.requests_with_estimated_split > 0 { " ~" } else { "" };
            let share = match phase {
                Phase::Queue if unanswered > 0 => queue_share,
                _ => share_of(measure),
            };
            let share = or_missing((whole.mean > 0.0).then_some(share), percent);
            row(&format!("  {phase}{mark}"), Some(measure), share);
        }
        write!(f, "\n{table}")?;
        if unanswered > 0 {
            let unanswered = counted(unanswered, "request");
            writeln!(f, "  The queue's percentiles also count {unanswered} with no whole answer.")?;
        }
        self.by_length(f, "Output tokens", &self.by_output_length, "total", |stats| stats.total_ms)?;
        self.by_length(f, "Prompt tokens", &self.by_prompt_length, "TTFT", |stats| stats.ttft_ms)
    }

    fn by_length(
        &self,
        f: &mut Formatter<'_>,
        title: &str,
        groups: &[Group],
        name: &str,
        measure: fn(&Stats) -> Option<Percentiles>,
    ) -> fmt::Result {
        let mut measured = groups.iter().filter_map(|group| Some((group, measure(&group.stats)?))).peekable();
        if measured.peek().is_none() {
            return Ok(());
        }
        let mut table = Table::new("<>");
        table.row([title, "answers", &format!("{name} p50"), "p90", "p95", "p99"]);
        for (group, measure) in measured {
            let bucket = group.key.values().flatten().next().map_or("unknown", |bucket| bucket);
            let ranks = [measure.p50, measure.p90, measure.p95, measure.p99].map(duration);
            table.row(
                [format!("  {bucket}"), format!("{}{}", self.mark(), count(measure.count))]
                    .into_iter()
                    .chain(ranks),
            );
        }
        write!(f, "\n{table}")
    }

    fn failures(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let total = &self.total;
        let ended = |outcome| total.outcomes.get(&outcome).copied().unwrap_or(0);
        let mut table = Table::new("<>");
        table.row(["Failures", "requests", "rate"]);
        let mut row = |name: &str, requests: u64| {
            let share = percent(requests as f64 / total.requests as f64);
            table.row([format!("  {name}"), format!("{}{}", self.mark(), count(requests)), share]);
        };
        let with_http_errors = [("  refused", Outcome::Refused), ("  invalid", Outcome::Invalid)];
        row("HTTP errors", total.http_errors);
        for (name, outcome) in with_http_errors.into_iter().filter(|(_, outcome)| ended(*outcome) > 0) {
            row(name, ended(outcome));
        }
        row("soft failures", total.soft_failures);
        row("  truncated", ended(Outcome::Truncated));
        row("  stream broken", ended(Outcome::StreamBroken));
        row("  client gone", ended(Outcome::ClientGone));
        row("  first token late", total.first_token_late);
        if total.degraded_answers > 0 {
            row("  degraded", total.degraded_answers);
        }
        // These are HTTP errors before a status of 200 has gone out, and soft failures after.
        let of_either_kind = [("upstream errors", Outcome::UpstreamError), ("timeouts", Outcome::Timeout)];
        for (name, outcome) in of_either_kind.into_iter().filter(|(_, outcome)| ended(*outcome) > 0) {
            row(&format!("{name}, of either kind"), ended(outcome));
        }
        write!(f, "\n{table}")
    }

    fn group_table(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut table = Table::new("<".repeat(self.by.len()) + ">");
        let figures = [
            "out tok/s",
            "prompt tok/s",
            "requests",
            "TTFT p50",
            "p99",
            "TPOT p50",
            "p99",
            "total p50",
            "p99",
            "HTTP err",
            "soft",
        ];
        let has_cost = self.total.cost.is_some();
        let names = self.by.iter().map(ToString::to_string);
        table.row(names.chain(figures.map(String::from)).chain(has_cost.then(|| "cost".into())));
        for Group { key, stats } in &self.groups {
            let value = |dimension| match key.get(dimension).and_then(Option::as_deref) {
                Some(value) if *dimension == Dimension::Time => {
                    value.parse().map_or(value.into(), text::time)
                }
                value => value.unwrap_or("(none)").to_owned(),
            };
            let mut cells: Vec<String> = self.by.iter().map(value).collect();
            let about = self.token_mark(stats);
            for rate in [stats.output_tokens_per_second, stats.prompt_tokens_per_second] {
                cells.push(or_missing(rate, |rate| format!("{about}{}", amount(rate))));
            }
            cells.push(format!("{}{}", self.mark(), count(stats.requests)));
            for measure in [stats.ttft_ms, stats.tpot_ms, stats.total_ms] {
                cells.extend([
                    or_missing(measure, |m| duration(m.p50)),
                    or_missing(measure, |m| duration(m.p99)),
                ]);
            }
            cells.push(or_missing(stats.rates, |rates| percent(rates.http_error)));
            cells.push(or_missing(stats.rates, |rates| percent(rates.soft_failure)));
            cells.extend(has_cost.then(|| or_missing(self.cost_text(stats), |cost| cost)));
            table.row(cells);
        }
        write!(f, "\n{table}")?;
        if self.omitted_groups > 0 {
            writeln!(
                f,
                "... and {} with fewer tokens; raise --limit to see them",
                counted(self.omitted_groups as u64, "group")
            )?;
        }
        Ok(())
    }

    fn kind_text(&self) -> &'static str {
        match self.basis.kind {
            Kind::Exact => "Percentiles are exact (nearest rank).",
            Kind::Sketch => "From rollups: counts cover every request, and percentiles are within 1%.",
            Kind::Weighted if self.basis.sampled => {
                "~ From sampled rows and their weights: every figure is an estimate."
            }
            Kind::Weighted => "From rows: percentiles are within 1%.",
        }
    }

    fn caveats(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (total, basis) = (&self.total, &self.basis);
        if total.requests_with_estimated_tokens > 0 {
            let requests = counted(total.requests_with_estimated_tokens, "request");
            writeln!(f, "~ Tokens are estimated for {requests}, where the engine reported no usage.")?;
        }
        if total.requests_with_estimated_cost > 0 {
            let requests = counted(total.requests_with_estimated_cost, "request");
            writeln!(f, "~ The cost of {requests} rests on estimated tokens.")?;
        }
        let with_source = total.requests_with_reported_cost + total.requests_with_estimated_cost;
        // Weighted counts are rounded one by one, so they can be one short of their total.
        if total.requests_with_cost > with_source + u64::from(basis.sampled) {
            let requests = counted(total.requests_with_cost - with_source, "request");
            writeln!(
                f,
                "~ The cost of {requests} has no recorded source, and may price cached tokens in full."
            )?;
        }
        if total.requests_with_estimated_split > 0 {
            let answers = counted(total.requests_with_estimated_split, "answer");
            writeln!(f, "~ The split of the engine's time is estimated for {answers}.")?;
        }
        if basis.one_row_in > 1 {
            writeln!(f, "~ To answer quickly, only one row in {} was read.", count(basis.one_row_in))?;
        }
        if basis.sampled && total.requests == 0 {
            writeln!(f, "Rows were sampled in this range, so a few requests may have left none.")?;
        }
        self.omissions().iter().try_for_each(|omission| writeln!(f, "{omission}"))
    }

    /// What the figures leave out, which a CSV has no place for.
    pub fn omissions(&self) -> Vec<String> {
        let Basis { cut_by_retention, dropped_rows, pooled_requests, .. } = self.basis;
        let (rows, requests) = (counted(dropped_rows, "row"), counted(pooled_requests, "request"));
        let omissions = [
            (cut_by_retention, CUT_BY_RETENTION.into()),
            (dropped_rows > 0, format!("Up to {rows} could not be written in this range, and are left out.")),
            (
                pooled_requests > 0,
                format!(
                    "The rollups had no room to tell {requests} apart: groups show them as (other), and filters miss them."
                ),
            ),
        ];
        omissions.into_iter().filter_map(|(holds, text)| holds.then_some(text)).collect()
    }
}

fn money(cost: f64) -> String {
    if (0.1..1000.0).contains(&cost) { format!("{cost:.2}") } else { amount(cost) }
}
