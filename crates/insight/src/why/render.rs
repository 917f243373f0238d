//! One request for a terminal.

use std::fmt::{self, Formatter};

use jiff::Timestamp;
use weir_ledger::{Dimension, Kind, Percentiles};
use weir_types::{CacheUse, EngineSample, Freshness, Phase, Source};

use super::words::is_estimated;
use super::{EngineView, Peers, Why};
use crate::text::{self, Table, amount, count, counted, duration, or_missing, percent, printable};

const BAR_WIDTH: usize = 40;

impl fmt::Display for Why {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let record = &self.record;
        let state = record.outcome.map_or("running", |outcome| outcome.as_str());
        let state = if record.place_in_line.is_some() { "waiting" } else { state };
        let verdict = match record.within_objective {
            Some(true) => ", within its objective",
            Some(false) if record.first_token_late => ", outside its objective: the first token was late",
            Some(false) if record.is_whole() => ", outside its objective: too slow",
            _ => "",
        };
        writeln!(
            f,
            "Request {}: {state} after {}{verdict}\n",
            printable(&record.id),
            duration(record.total_ms)
        )?;
        for sentence in [&self.ending].into_iter().chain(&self.explanation) {
            writeln!(f, "{}", printable(sentence))?;
        }
        self.waterfall(f)?;
        self.facts(f)?;
        if let Some(peers) = &self.peers {
            self.comparison(f, peers)?;
        }
        self.engines.iter().try_for_each(|engine| self.engine(f, engine))?;
        self.nearby_events(f)
    }
}

impl Why {
    fn waterfall(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let record = &self.record;
        let share = |ms: f64| if record.total_ms > 0.0 { ms / record.total_ms } else { 0.0 };
        let column = |ms: f64| ((share(ms) * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH);
        let mut table = Table::new("<>><");
        let mut start_ms = 0.0;
        for phase in Phase::ALL {
            let ms = record.phases.get(phase);
            if phase == Phase::EngineWait && record.engine_wait_known == Some(false) {
                start_ms += ms;
                table.row([format!("  {phase}"), "unknown".into()]);
                continue;
            }
            let (start, end) = (column(start_ms), column(start_ms + ms));
            start_ms += ms;
            let bar =
                if end == start && ms > 0.0 { "▏".into() } else { "█".repeat(end.saturating_sub(start)) };
            table.row([
                format!("  {phase}"),
                format!("{}{}", if is_estimated(record, phase) && ms > 0.0 { "~" } else { "" }, duration(ms)),
                percent(share(ms)),
                format!("{:start$}{bar}", ""),
                if self.marked_phases.contains(&phase) { "◀ over 20%" } else { "" }.into(),
            ]);
        }
        table.row(["  total", &duration(record.total_ms)]);
        write!(f, "\n{table}")?;
        if Phase::ALL.into_iter().any(|phase| is_estimated(record, phase) && record.phases.get(phase) > 0.0) {
            writeln!(f, "  ~ estimated: the engine did not report how its time was split")?;
        }
        if record.engine_wait_known == Some(false) {
            writeln!(
                f,
                "  With no stream and no metrics, a wait in the engine may hide in prefill and decode."
            )?;
        }
        Ok(())
    }

    fn facts(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let record = &self.record;
        let mut table = Table::new("<");
        let mut row = |name: &str, parts: &[Option<String>]| {
            let parts: Vec<_> = parts.iter().flatten().map(String::as_str).collect();
            if !parts.is_empty() {
                table.row([name, &parts.join(", ")]);
            }
        };
        let arrived = record.arrived_at.strftime("%Y-%m-%d %H:%M:%S%.3f UTC").to_string();
        let network = record.network_ms.map(|ms| format!("{} after it was sent", duration(ms)));
        row(
            "Arrived",
            &[Some(arrived), network, (record.attempt > 0).then(|| format!("retry {}", record.attempt))],
        );
        row(
            "From",
            &[
                named("tenant", Some(&record.tenant)),
                named("key", record.key.as_ref()),
                named("user", record.user.as_ref()),
                named("class", Some(&record.class)),
                named("pool", record.pool.as_ref()),
            ],
        );
        row(
            "Session",
            &[
                record.session.as_ref().map(ToString::to_string),
                named("turn", record.turn),
                named("known by its", record.session_source),
                named("started by", record.parent_session.as_ref()),
            ],
        );
        row("Tags", &Vec::from_iter(record.tags.iter().map(|(name, value)| Some(format!("{name}={value}")))));
        row(
            "Asked",
            &[
                Some(record.route.to_string()),
                named("model", record.requested_model.as_ref().or(record.model.as_ref())),
                Some(if record.streamed { "streamed" } else { "unstreamed" }.into()),
                named("max_tokens", record.max_tokens.map(count)),
            ],
        );
        row(
            "Served",
            &[
                named("by", record.backend.as_ref()),
                named("version", record.engine_version.as_ref()),
                named(
                    "with model",
                    record
                        .model
                        .as_ref()
                        .filter(|model| record.requested_model.as_ref().is_some_and(|asked| asked != *model)),
                ),
                (record.failovers > 0)
                    .then(|| format!("after {}", counted(record.failovers, "failed attempt"))),
                record.cache.map(|cache| cache_use(cache).into()),
                named("sharing the work of", record.joined_to.as_ref()),
                record.degraded.then(|| "in degraded mode".into()),
            ],
        );
        row(
            "Ended",
            &[
                named("HTTP", record.status),
                named("reason", record.reason),
                named("finish_reason", record.finish_reason.as_ref()),
            ],
        );
        let about = if record.tokens_source == Source::Estimated { "~" } else { "" };
        let tokens =
            |name: &str, tokens: Option<u32>| tokens.map(|tokens| format!("{about}{} {name}", count(tokens)));
        row(
            "Tokens",
            &[
                tokens("prompt", record.prompt_tokens),
                tokens("cached", record.cached_tokens),
                tokens(
                    "output",
                    Some(record.output_tokens).filter(|&tokens| tokens > 0 || record.is_whole()),
                ),
                tokens("reasoning", record.reasoning_tokens),
                record
                    .prompt_tokens
                    .map(|_| if about.is_empty() { "as the engine reported" } else { "estimated" }.into()),
            ],
        );
        if record.cached_tokens.is_none() && record.reached_engine() {
            let estimate = record
                .estimated_cached_tokens
                .map(|tokens| format!("~{} tokens by our estimate", count(tokens)));
            row("Cached", &[Some("not reported by the engine".into()), estimate]);
        }
        let cost = record.cost.map(|cost| match record.cost_source {
            Some(Source::Reported) => amount(cost),
            Some(Source::Estimated) => format!("~{}, from estimated tokens", amount(cost)),
            None => format!("~{}, with no recorded source", amount(cost)),
        });
        row("Cost", &[cost]);
        let speed = |ms: f64| format!("TPOT {} ({} tokens/s)", duration(ms), amount(1e3 / ms));
        row(
            "Speed",
            &[
                named("TTFT", record.ttft_ms.map(duration)),
                record.tpot_ms.filter(|&ms| ms > 0.0).map(speed),
                named("longest gap", record.max_gap_ms.map(duration)),
            ],
        );
        row(
            "Ids",
            &[
                named("uid", Some(&record.uid).filter(|&uid| *uid != record.id)),
                named("trace", record.trace_id.as_ref()),
            ],
        );
        row(
            "Sampled",
            &[(record.weight > 1.0).then(|| format!("this row stands for {} requests", record.weight))],
        );
        write!(f, "\n{table}")
    }

    fn comparison(&self, f: &mut Formatter<'_>, peers: &Peers) -> fmt::Result {
        let record = &self.record;
        let lengths = [(Dimension::PromptLength, "prompt"), (Dimension::OutputLength, "output")]
            .map(|(length, name)| peers.alike_in.get(&length).map(|bucket| format!("{bucket} {name}")));
        let lengths = lengths.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        let answers = counted(peers.total_ms.count, "whole answer");
        let accuracy = if peers.kind == Kind::Exact { "" } else { " (to 1%)" };
        writeln!(
            f,
            "\nAmong {answers} of this model with {} tokens, within 15 min{accuracy}",
            printable(&lengths)
        )?;
        let mut table = Table::new("<>>>><");
        table.row(["", "this", "p50", "p95", "p99"]);
        for (name, own, others) in [
            ("  TTFT", record.ttft_ms, peers.ttft_ms),
            ("  TPOT", record.tpot_ms, peers.tpot_ms),
            ("  total", Some(record.total_ms), Some(peers.total_ms)),
        ] {
            let Some(others) = others else { continue };
            let remark = own.and_then(|own| standing(own, &others)).unwrap_or_default();
            let [p50, p95, p99] = [others.p50, others.p95, others.p99].map(duration);
            table.row([name.into(), or_missing(own, duration), p50, p95, p99, remark]);
        }
        write!(f, "{table}")
    }

    fn engine(&self, f: &mut Formatter<'_>, engine: &EngineView) -> fmt::Result {
        let backend = printable(&engine.backend);
        let Some(sample) = &engine.sample else {
            return writeln!(f, "\nEngine {backend}: signals missing, none were recorded near that time");
        };
        let state = match (engine.freshness, sample.freshness) {
            (Freshness::Fresh, _) => "fresh",
            (Freshness::Stale, Freshness::Fresh) => "stale: the nearest sample",
            (Freshness::Stale, _) => "stale: its metrics could not be read, and these are the last seen",
            (Freshness::Missing, _) => "missing: it has given no metrics",
        };
        writeln!(f, "\nEngine {backend}, {} ({state})", self.relative(sample.at))?;
        let mut table = Table::new("<");
        if engine.freshness != Freshness::Missing {
            engine_rows(&mut table, sample);
        }
        let ours = &sample.ours;
        let parts = [
            Some(format!("{} in flight with {} tokens", count(ours.in_flight), count(ours.tokens_in_flight))),
            named("longest", ours.longest_sequence_tokens.map(count)),
            ours.median_stream_tokens_per_second
                .map(|speed| format!("median stream {} tokens/s", amount(speed))),
            sample
                .bypass_requests
                .filter(|&others| others >= 0.5)
                .map(|others| format!("about {others:.0} more not through us")),
        ];
        table.row(["  Ours", &parts.into_iter().flatten().collect::<Vec<_>>().join(", ")]);
        write!(f, "{table}")
    }

    fn nearby_events(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.events.is_empty() {
            return Ok(());
        }
        let mut table = Table::new("<");
        for event in &self.events {
            let about = event.backend.as_deref().unwrap_or("service");
            let when = format!("  {}  {}", text::time(event.at), self.relative(event.at));
            table.row([&when, event.kind.as_str(), &format!("{about}: {}", event.text)]);
        }
        write!(f, "\nNearby events\n{table}")
    }

    fn relative(&self, at: Timestamp) -> String {
        let ms = at.duration_since(self.record.arrived_at).as_millis_f64();
        format!("{} {} arrival", duration(ms.abs()), if ms < 0.0 { "before" } else { "after" })
    }
}

fn engine_rows(table: &mut Table, sample: &EngineSample) {
    let signals = &sample.signals;
    let shown =
        |name: &str, value: Option<String>| format!("{name} {}", value.as_deref().unwrap_or("missing"));
    let load = [
        shown("running", signals.running.map(count)),
        shown("waiting", signals.waiting.map(count)),
        shown("KV cache", signals.kv_usage.map(percent)),
        shown("preemptions/s", signals.preemptions_per_second.map(amount)),
    ];
    table.row([
        "  Load",
        &load.into_iter().chain(named("GPU", signals.gpu_usage.map(percent))).collect::<Vec<_>>().join(", "),
    ]);
    let work = [
        shown("output tokens/s", signals.output_tokens_per_second.map(amount)),
        shown("prompt tokens/s", signals.prompt_tokens_per_second.map(amount)),
        shown("tokens a step", signals.tokens_per_step.map(amount)),
        shown("prefix hits", signals.prefix_hit_rate.map(percent)),
    ];
    table.row(["  Work", &work.join(", ")]);
}

fn standing(own_ms: f64, others: &Percentiles) -> Option<String> {
    let ratio = own_ms / others.p50;
    let tail =
        [(others.p99, ", above p99"), (others.p95, ", above p95")].into_iter().find(|(ms, _)| own_ms > *ms);
    (ratio.is_finite() && ratio >= 1.5)
        .then(|| format!("{}x the median{}", amount(ratio), tail.map_or("", |(_, tail)| tail)))
}

fn named(name: &str, value: Option<impl fmt::Display>) -> Option<String> {
    value.map(|value| format!("{name} {value}"))
}

fn cache_use(cache: CacheUse) -> &'static str {
    match cache {
        CacheUse::Joined => "joined to an identical request",
        CacheUse::Hit => "from the cache",
        CacheUse::Similar => "from the cache, for a similar prompt",
    }
}
