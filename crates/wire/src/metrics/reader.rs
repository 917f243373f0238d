//! Follows one engine from scrape to scrape.

use std::collections::{BTreeMap, VecDeque};

use weir_types::{EngineLoad, Moment, Signals};

use super::dialect::{Engine, Formula};
use super::figure::Figure;
use super::histogram::Histogram;
use super::ranks;
use super::scrape::Scrape;
use super::series::EngineScrape;
use super::settings::{Settings, cache_settings};
use super::signal::{Origin, Signal};

const MAX_SCRAPE_MIB: usize = 16;
/// Python works the start time out from the boot time, which moves a little when the clock is set.
const START_TIME_SLACK_SECONDS: f64 = 2.0;
/// Over a shorter time, one long step would show as a rate of zero.
const RATE_SECONDS: f64 = 2.0;
/// Above 0 where vLLM has a KV connector, and where SGLang has its hierarchical cache.
const OFFLOADING: [&str; 2] = ["external_prefix_cache_queries_total", "hicache_host_total_tokens"];
const SCRAPES_KEPT: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum MetricsError {
    #[error("it is larger than {MAX_SCRAPE_MIB} MiB")]
    TooLarge,
    #[error("it is empty")]
    Empty,
    #[error("it is not Prometheus text")]
    NotPrometheus,
    #[error("it has no series of vLLM, SGLang, llama.cpp, TGI or TensorRT-LLM")]
    UnknownEngine,
}

/// Totals since the engine started, to set against our own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counters {
    /// vLLM counts each choice, and failures too, but not a request whose client hung up.
    pub finished_requests: Option<u64>,
    /// llama.cpp leaves out the cached ones.
    pub prompt_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// Prompt tokens found in the prefix cache.
    pub cached_tokens: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reading {
    pub engine: Engine,
    pub signals: Signals,
    pub load: EngineLoad,
    pub counters: Counters,
    /// For every signal.
    pub origins: BTreeMap<Signal, Origin>,
    /// The latency histograms since the engine started, in seconds.
    pub histograms: BTreeMap<Signal, Histogram>,
    /// Those that the metrics show. [`read_settings`](super::read_settings) gives the others.
    pub settings: Settings,
    /// Each data-parallel rank by itself, where there are several. The rest is of them all together.
    pub ranks: Vec<Self>,
    /// Not 0 for a server that has only some of a deployment's ranks.
    pub first_rank: u32,
}

/// One for each engine instance. A scrape that fails changes nothing.
#[derive(Debug, Default)]
pub struct MetricsReader {
    /// Oldest first, and no more than rates need.
    earlier: VecDeque<Snapshot>,
    ranks: Vec<Self>,
}

#[derive(Debug)]
struct Snapshot {
    at: Moment,
    engine: Engine,
    started_seconds: Option<f64>,
    steps: Option<f64>,
    figures: BTreeMap<Signal, (Formula, Figure, Vec<String>)>,
}

impl MetricsReader {
    /// `start_header` is the reply's `process-start-time-unix`, which llama.cpp sends in place of a series.
    pub fn read(
        &mut self,
        now: Moment,
        body: &[u8],
        start_header: Option<&str>,
    ) -> Result<Reading, MetricsError> {
        if body.len() > MAX_SCRAPE_MIB << 20 {
            return Err(MetricsError::TooLarge);
        }
        let text = String::from_utf8_lossy(body);
        let parsed = Scrape::parse(&text);
        let engine = Engine::detect(&parsed)?;
        let whole = EngineScrape { engine, scrape: &parsed, parts: 1 };
        let reading = self.next(Snapshot::take(now, whole, start_header), whole, false);
        let (first_rank, parts) = ranks::split(whole).unwrap_or_default();
        self.ranks.resize_with(parts.len(), Self::default);
        let ranks = self.ranks.iter_mut().zip(&parts).map(|(reader, scrape)| {
            let part = EngineScrape { engine, scrape, parts: parts.len() };
            reader.next(Snapshot::take(now, part, None), part, reading.load.restarted)
        });
        Ok(Reading { ranks: ranks.collect(), first_rank, ..reading })
    }

    fn next(&mut self, snapshot: Snapshot, scrape: EngineScrape<'_, '_>, has_restarted: bool) -> Reading {
        let (now, engine) = (snapshot.at, scrape.engine);
        let restarted = has_restarted || self.earlier.back().is_some_and(|last| snapshot.is_restart_of(last));
        if restarted {
            self.earlier.clear();
        }
        while self.earlier.len() >= SCRAPES_KEPT
            || self.earlier.get(1).is_some_and(|next| now.seconds_since(next.at) >= RATE_SECONDS)
        {
            self.earlier.pop_front();
        }
        let (signals, origins) = snapshot.signals_since(self.earlier.front());
        let last = self.earlier.back();
        let last_gap_ms = last.and_then(|last| snapshot.signals_since(Some(last)).0.mean_gap_ms);
        let count = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let reading = Reading {
            engine,
            load: EngineLoad {
                running: signals.running.map(count),
                waiting: signals.waiting.map(count),
                kv_usage: signals.kv_usage,
                mean_gap: last_gap_ms.map(|ms| ms / 1e3),
                hit_share: signals.prefix_hit_rate,
                progressed: snapshot
                    .steps
                    .zip(last.and_then(|last| last.steps))
                    .map(|(now, then)| now > then),
                counts_steps: engine == Engine::Vllm,
                offloads: OFFLOADING.iter().filter_map(|name| scrape.series(name)).any(|it| it.total() > 0.0),
                is_asleep: scrape
                    .series("engine_sleep_state{sleep_state=awake}")
                    .is_some_and(|awake| awake.total() == 0.0),
                restarted,
            },
            signals,
            origins,
            counters: snapshot.counters(scrape),
            histograms: snapshot.histograms(scrape),
            settings: cache_settings(scrape),
            ranks: Vec::new(),
            first_rank: 0,
        };
        self.earlier.push_back(snapshot);
        reading
    }
}

impl Snapshot {
    fn take(at: Moment, scrape: EngineScrape<'_, '_>, start_header: Option<&str>) -> Self {
        let dialect = scrape.engine.dialect();
        let mut figures = BTreeMap::new();
        for &(signal, formula) in dialect.formulas {
            if !figures.contains_key(&signal)
                && let Some((figure, series)) = Figure::read(formula, scrape)
            {
                figures.insert(signal, (formula, figure, series));
            }
        }
        let start_series =
            scrape.scrape.family("process_start_time_seconds").first().map(|start| start.value);
        Self {
            at,
            engine: scrape.engine,
            started_seconds: start_series.or_else(|| start_header?.trim().parse().ok()),
            steps: dialect.steps.iter().filter_map(|name| scrape.total(name)).reduce(|a, b| a + b),
            figures,
        }
    }

    /// The figure for `signal`, if it came by the same formula.
    fn figure(&self, signal: Signal, by: Formula) -> Option<Figure> {
        self.figures.get(&signal).filter(|(formula, ..)| *formula == by).map(|(_, figure, _)| *figure)
    }

    fn is_restart_of(&self, last: &Self) -> bool {
        let fell = |now: Option<f64>, then: Option<f64>| {
            now.zip(then).is_some_and(|(now, then)| now < then * (1.0 - 1e-9))
        };
        let starts = self.started_seconds.zip(last.started_seconds);
        self.engine != last.engine
            || starts.is_some_and(|(now, then)| (now - then).abs() > START_TIME_SLACK_SECONDS)
            || fell(self.steps, last.steps)
            || self.figures.iter().any(|(signal, (formula, figure, _))| {
                fell(figure.counter(), last.figure(*signal, *formula).and_then(Figure::counter))
            })
    }

    fn signals_since(&self, last: Option<&Self>) -> (Signals, BTreeMap<Signal, Origin>) {
        let mut signals = Signals::default();
        let origins = Signal::ALL.map(|signal| {
            let Some((formula, figure, series)) = self.figures.get(&signal) else {
                return (
                    signal,
                    Origin { series: Vec::new(), missing: Some(self.engine.why_absent(signal)) },
                );
            };
            let earlier =
                last.and_then(|last| Some((last.figure(signal, *formula)?, self.at.seconds_since(last.at))));
            let value = match figure.value(earlier) {
                Ok(size) if signal == Signal::KvSize && size < 1.0 => {
                    Err("the engine has not sized its cache")
                }
                value => value,
            };
            let missing = value.map(|value| signal.store(value, &mut signals)).err();
            (signal, Origin { series: series.clone(), missing })
        });
        (signals, origins.into())
    }

    fn counters(&self, scrape: EngineScrape<'_, '_>) -> Counters {
        let dialect = self.engine.dialect();
        let behind = |signal| Some(self.figures.get(&signal)?.1.counter()? as u64);
        let first_of =
            |names: &[&str]| names.iter().find_map(|name| scrape.total(name)).map(|total| total as u64);
        Counters {
            finished_requests: first_of(dialect.finished_requests),
            prompt_tokens: behind(Signal::PromptRate),
            output_tokens: behind(Signal::OutputRate),
            cached_tokens: first_of(dialect.cached_tokens),
        }
    }

    fn histograms(&self, scrape: EngineScrape<'_, '_>) -> BTreeMap<Signal, Histogram> {
        let latencies = self.figures.iter().filter(|(signal, _)| **signal != Signal::TokensPerStep);
        latencies
            .filter_map(|(signal, (formula, ..))| match formula {
                Formula::Mean(name) | Formula::MeanWithout(name, _) => {
                    Some((*signal, scrape.histogram(name)?))
                }
                _ => None,
            })
            .collect()
    }
}
