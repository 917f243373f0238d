//! Counters and histograms of the records. A record costs one lock and a few lookups; series are made at a scrape.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use http::StatusCode;
use parking_lot::Mutex;
use weir_config::Config;
use weir_ledger::{LengthBucket, LengthEdges};
use weir_types::{CacheUse, HeldBy, Name, Outcome, Phase, Reason, Record, Route, Source};

use super::histogram::{Histogram, RATIO, SECONDS, TOKEN_SECONDS};
use super::page::Page;

/// The label that values beyond the bound share.
const OTHER: Name = Name::new_static("__other__");
/// Bounded labels can still multiply. Beyond this many, a new combination has `OTHER` for tenant and model.
const MAX_COMBINATIONS: usize = 10_000;
/// A shorter wait is not worth estimating.
const MIN_JUDGED_WAIT_MS: f64 = 500.0;

pub struct Tallies {
    output_edges: LengthEdges,
    state: Mutex<State>,
}

#[derive(Clone)]
struct State {
    tenants: LabelValues,
    models: LabelValues,
    counts: HashMap<Kind, Counts>,
    /// By class, model and output length.
    latencies: HashMap<(Name, Name, LengthBucket), Latencies>,
    ttft_by_prompt: HashMap<(Name, LengthBucket), Histogram>,
    held: HashMap<(Name, HeldBy), u64>,
    wait_error: Histogram,
    passthrough: HashMap<StatusCode, u64>,
    overflows: u64,
}

/// The values that one label may take: those in the config, and the first ones to be served.
#[derive(Clone)]
struct LabelValues {
    kept: HashSet<Name>,
    limit: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Kind {
    tenant: Name,
    class: Name,
    model: Name,
    backend: Name,
    route: Route,
    outcome: Option<Outcome>,
    reason: Option<Reason>,
    status: Option<u16>,
}

#[derive(Clone, Default)]
struct Counts {
    requests: u64,
    within_objective: u64,
    late: u64,
    degraded: u64,
    retries: u64,
    failovers: u64,
    received: (u64, u64),
    wasted: (u64, u64),
    repeated: u64,
    /// By [`CacheUse`].
    shared: [u64; CacheUse::ALL.len()],
    engine_requests: u64,
    engine_tokens: (u64, u64),
    saved: (u64, u64),
    /// Cached tokens, and the whole prompts of the requests that reported them.
    cached: Option<(u64, u64)>,
    estimated_cached: Option<u64>,
    /// By [`Source`].
    cost: [Option<f64>; Source::ALL.len()],
}

/// Of whole answers only, so that a quick failure does not pass for a quick success.
#[derive(Clone)]
struct Latencies {
    total: Histogram,
    ttft: Histogram,
    tpot: Histogram,
    phases: [Histogram; Phase::ALL.len()],
}

impl LabelValues {
    fn new(limit: u32) -> Self {
        Self { kept: HashSet::default(), limit: limit as usize }
    }

    fn keep<'a>(&mut self, configured: impl Iterator<Item = &'a Name>) {
        self.limit += configured.filter(|&value| self.kept.insert(value.clone())).count();
    }

    fn label(&mut self, value: &Name, may_add: bool) -> Name {
        let is_kept = value.is_empty()
            || self.kept.contains(value)
            || (may_add && self.kept.len() < self.limit && self.kept.insert(value.clone()));
        if is_kept { value.clone() } else { OTHER }
    }
}

impl Tallies {
    pub fn new(config: &Config) -> Self {
        let limit = config.metrics.max_label_values;
        let state = State {
            tenants: LabelValues::new(limit),
            models: LabelValues::new(limit),
            counts: HashMap::default(),
            latencies: HashMap::default(),
            ttft_by_prompt: HashMap::default(),
            held: HashMap::default(),
            wait_error: Histogram::new(RATIO),
            passthrough: HashMap::default(),
            overflows: 0,
        };
        let output_edges = LengthEdges::new(config.metrics.output_length_buckets.iter().copied());
        let tallies = Self { output_edges, state: Mutex::new(state) };
        tallies.keep_labels(config);
        tallies
    }

    pub fn keep_labels(&self, config: &Config) {
        let mut state = self.state.lock();
        state.tenants.keep(config.tenants.keys());
        state
            .models
            .keep(config.backends.iter().flat_map(|backend| &backend.models).chain(config.prices.keys()));
    }

    pub fn count(&self, record: &Record, expected_wait: Option<Duration>) {
        let state = &mut *self.state.lock();
        // An invalid request claims no label, so typos cannot crowd out real tenants and models.
        let may_add = record.outcome != Some(Outcome::Invalid);
        let mut kind = Kind {
            tenant: state.tenants.label(&record.tenant, may_add),
            class: record.class.clone(),
            model: state.models.label(&record.model.clone().unwrap_or_default(), may_add),
            backend: record.backend.clone().unwrap_or_default(),
            route: record.route,
            outcome: record.outcome,
            reason: record.reason,
            status: record.status,
        };
        if state.counts.len() >= MAX_COMBINATIONS && !state.counts.contains_key(&kind) {
            (kind.tenant, kind.model) = (OTHER, OTHER);
        }
        state.overflows += u64::from(kind.tenant == OTHER || kind.model == OTHER);
        if record.measured_phases().next().is_some() {
            let key =
                (kind.class.clone(), kind.model.clone(), self.output_edges.bucket(record.output_tokens));
            state.latencies.entry(key).or_insert_with(Latencies::new).observe(record);
        }
        if let Some((ttft_ms, prompt_tokens)) =
            record.ttft_ms.zip(record.prompt_tokens).filter(|_| record.is_whole())
        {
            let key = (kind.class.clone(), LengthEdges::of_prompts().bucket(prompt_tokens));
            state.ttft_by_prompt.entry(key).or_insert_with(|| Histogram::new(SECONDS)).observe(ttft_ms / 1e3);
        }
        if let Some(limit) = record.held_by {
            *state.held.entry((kind.class.clone(), limit)).or_default() += 1;
        }
        let waited_ms = record.phases.queue_ms;
        let waited_to_the_end = record.reached_engine() && record.failovers == 0;
        if let Some(expected) = expected_wait.filter(|_| waited_to_the_end && waited_ms > MIN_JUDGED_WAIT_MS)
        {
            state.wait_error.observe((weir_types::millis(expected) - waited_ms).abs() / waited_ms);
        }
        state.counts.entry(kind).or_default().add(record);
    }

    pub fn count_passthrough(&self, status: StatusCode) {
        *self.state.lock().passthrough.entry(status).or_default() += 1;
    }

    pub fn tenant_label(&self, tenant: &Name) -> Name {
        self.state.lock().tenants.label(tenant, true)
    }

    pub fn write(&self, page: &mut Page) {
        // A copy, so that requests do not wait while the page is made.
        let state = self.state.lock().clone();
        state.counts.iter().for_each(|(kind, counts)| counts.write(kind, page));
        for ((class, model, length), latencies) in &state.latencies {
            latencies.write(class, model, &length.to_string(), page);
        }
        for ((class, length), ttft) in &state.ttft_by_prompt {
            let labels = [("class", class.as_str()), ("prompt_length_bucket", &length.to_string())];
            page.histogram(
                "ttft_by_prompt_seconds",
                "Time to the first token, by prompt length",
                &labels,
                ttft,
            );
        }
        for ((class, limit), count) in &state.held {
            let labels = [("class", class.as_str()), ("held_by", limit.as_str())];
            page.counter(
                "held_requests",
                "Requests that waited, by the limit that held them",
                &labels,
                *count as f64,
            );
        }
        for (status, count) in &state.passthrough {
            let labels = [("status", status.as_str())];
            page.counter(
                "passthrough_requests",
                "Requests relayed without admission",
                &labels,
                *count as f64,
            );
        }
        let help = "The error of the wait estimate, as a share of the real wait";
        page.histogram("wait_estimate_error_ratio", help, &[], &state.wait_error);
        let help = "Requests counted under __other__ for their tenant or model";
        page.counter("label_overflows", help, &[], state.overflows as f64);
    }
}

impl Counts {
    fn add(&mut self, record: &Record) {
        let plus = |sum: (u64, u64), more: (u64, u64)| (sum.0 + more.0, sum.1 + more.1);
        self.requests += 1;
        self.within_objective += u64::from(record.within_objective == Some(true));
        self.late += u64::from(record.first_token_late);
        self.degraded += u64::from(record.degraded);
        self.retries += u64::from(record.retry);
        self.failovers += u64::from(record.failovers);
        self.received = plus(self.received, record.received_tokens());
        self.wasted = plus(self.wasted, record.wasted_tokens());
        self.repeated += u64::from(record.repeated);
        record.cache.iter().for_each(|&cache| self.shared[cache as usize] += 1);
        self.engine_requests += u64::from(record.reached_engine());
        self.engine_tokens = plus(self.engine_tokens, record.engine_tokens());
        self.saved = plus(self.saved, record.saved_tokens());
        if let Some(cached) = record.cached_tokens {
            let prompt = record.prompt_tokens.unwrap_or(cached);
            self.cached = Some(plus(self.cached.unwrap_or_default(), (cached.into(), prompt.into())));
        }
        if let Some(cached) = record.estimated_cached_tokens {
            *self.estimated_cached.get_or_insert(0) += u64::from(cached);
        }
        if let Some(cost) = record.cost {
            *self.cost[record.cost_source.unwrap_or(Source::Estimated) as usize].get_or_insert(0.0) += cost;
        }
    }

    fn write(&self, kind: &Kind, page: &mut Page) {
        let status = kind.status.map(|status| status.to_string()).unwrap_or_default();
        let who = [("tenant", kind.tenant.as_str()), ("class", &kind.class), ("model", &kind.model)];
        let mut count = |name, help, more: &[(&'static str, &str)], value: u64| {
            page.counter(name, help, &[&who, more].concat(), value as f64);
        };
        let backend = ("backend", kind.backend.as_str());
        let how = [
            backend,
            ("route", kind.route.as_str()),
            ("outcome", kind.outcome.map_or("", Outcome::as_str)),
            ("reason", kind.reason.map_or("", Reason::as_str)),
            ("status", &status),
        ];
        count("requests", "Requests that have ended, by how they really did", &how, self.requests);
        count(
            "requests_within_objective",
            "Requests that met their class's objective",
            &[],
            self.within_objective,
        );
        count("retries", "Requests that were a client's retry", &[], self.retries);
        count("failovers", "Attempts that failed and were sent to another backend", &[], self.failovers);
        count("prompt_tokens", "Prompt tokens of answers that clients received", &[backend], self.received.0);
        count("output_tokens", "Output tokens that clients received", &[backend], self.received.1);
        if let Some((cached, prompt)) = self.cached {
            count("cached_tokens", "Prompt tokens that engines reported as cached", &[backend], cached);
            let help = "Prompt tokens of the requests whose engine reported its cached tokens";
            count("cache_reported_prompt_tokens", help, &[backend], prompt);
        }
        if let Some(cached) = self.estimated_cached {
            let help = "Prompt tokens that we estimate were cached, where the engine did not say";
            count("estimated_cached_tokens", help, &[backend], cached);
        }
        count("repeated_requests", "Requests that their tenant had sent shortly before", &[], self.repeated);
        count(
            "engine_requests",
            "Requests that reached an engine, shared work counted once",
            &[],
            self.engine_requests,
        );
        for (cache, requests) in CacheUse::ALL.into_iter().zip(self.shared) {
            count(
                "shared_requests",
                "Requests given another's answer",
                &[("cache", cache.as_str())],
                requests,
            );
        }
        for (name, help, (prompt, output)) in [
            ("wasted_tokens", "Tokens spent on answers that nobody received whole", self.wasted),
            ("engine_tokens", "Tokens that engines took on, shared work counted once", self.engine_tokens),
            ("saved_tokens", "Tokens received that no engine had to make again", self.saved),
        ] {
            count(name, help, &[("kind", "prompt")], prompt);
            count(name, help, &[("kind", "output")], output);
        }
        let by_outcome = [Outcome::Truncated, Outcome::StreamBroken, Outcome::ClientGone]
            .map(|outcome| (outcome.as_str(), if kind.outcome == Some(outcome) { self.requests } else { 0 }));
        for (failure, requests) in
            by_outcome.into_iter().chain([("first_token_late", self.late), ("degraded", self.degraded)])
        {
            count(
                "soft_failures",
                "Failures that an HTTP status does not show",
                &[("kind", failure)],
                requests,
            );
        }
        for (source, cost) in Source::ALL.into_iter().zip(self.cost) {
            if let Some(cost) = cost {
                let labels = [&who[..], &[("source", source.as_str())]].concat();
                page.counter("cost", "Cost at the configured prices", &labels, cost);
            }
        }
    }
}

impl Latencies {
    fn new() -> Self {
        let seconds = || Histogram::new(SECONDS);
        Self {
            total: seconds(),
            ttft: seconds(),
            tpot: Histogram::new(TOKEN_SECONDS),
            phases: Phase::ALL.map(|_| seconds()),
        }
    }

    fn observe(&mut self, record: &Record) {
        record.measured_phases().for_each(|(phase, ms)| self.phases[phase as usize].observe(ms / 1e3));
        if record.is_whole() {
            self.total.observe(record.total_ms / 1e3);
            record.ttft_ms.iter().for_each(|ms| self.ttft.observe(ms / 1e3));
            record.engine_tpot_ms().iter().for_each(|ms| self.tpot.observe(ms / 1e3));
        }
    }

    fn write(&self, class: &str, model: &str, length: &str, page: &mut Page) {
        let labels = [("class", class), ("model", model), ("output_length_bucket", length)];
        page.histogram(
            "request_duration_seconds",
            "From a request's headers to its last byte",
            &labels,
            &self.total,
        );
        page.histogram(
            "ttft_seconds",
            "From arrival to the first token, with every wait",
            &labels,
            &self.ttft,
        );
        page.histogram(
            "tpot_seconds",
            "A request's mean time per token after its first",
            &labels,
            &self.tpot,
        );
        for (phase, histogram) in Phase::ALL.into_iter().zip(&self.phases) {
            let labels = [("class", class), ("phase", phase.as_str()), ("output_length_bucket", length)];
            page.histogram("phase_seconds", "Time in each phase", &labels, histogram);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_has_series_of_its_own_and_an_unknown_has_none() {
        let tallies = Tallies::new(&Config::default());
        let count = |cached_tokens, estimated_cached_tokens, cost, source| {
            let record = Record {
                prompt_tokens: Some(100),
                cached_tokens,
                estimated_cached_tokens,
                cost: Some(cost),
                cost_source: Some(source),
                ..Record::new("r".into(), jiff::Timestamp::UNIX_EPOCH, Route::Chat)
            };
            tallies.count(&record, None);
        };
        let value = |name: &str, label: &str| {
            let mut page = Page::default();
            tallies.write(&mut page);
            let (text, name) = (page.into_text().unwrap(), format!("tokenweir_{name}_total{{"));
            let line = text.lines().find(|line| line.starts_with(&name) && line.contains(label))?;
            line.rsplit(' ').next()?.parse::<f64>().ok()
        };
        let tokens = || {
            ["cached_tokens", "cache_reported_prompt_tokens", "estimated_cached_tokens"]
                .map(|name| value(name, ""))
        };
        let costs = || Source::ALL.map(|source| value("cost", &format!("source=\"{source}\"")));

        count(None, Some(80), 1.0, Source::Estimated);
        assert_eq!((tokens(), costs()), ([None, None, Some(80.0)], [None, Some(1.0)]));
        count(Some(30), None, 2.0, Source::Reported);
        assert_eq!((tokens(), costs()), ([30.0, 100.0, 80.0].map(Some), [2.0, 1.0].map(Some)));
    }

    #[test]
    fn ten_thousand_tenants_and_models_make_a_hundred_series_and_one_more() {
        let tallies = Tallies::new(&Config::default());
        for number in 0..10_000 {
            let name = Name::from(number.to_string());
            let record = Record::new(name.clone(), jiff::Timestamp::UNIX_EPOCH, Route::Chat);
            let record = Record {
                tenant: name.clone(),
                model: Some(name),
                outcome: Some(Outcome::Complete),
                ..record
            };
            tallies.count(&record, None);
        }
        let counts = &tallies.state.lock().counts;
        assert_eq!((counts.len(), counts.values().map(|counts| counts.requests).sum()), (101, 10_000));
    }
}
