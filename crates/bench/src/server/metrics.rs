//! The engine's metrics, under vLLM's names and with its histogram bounds.

use std::fmt::Write;
use std::time::Duration;

use weir_sim::{Profile, Stats, Truth};

use super::tokens::BLOCK_TOKENS;
use super::unix_seconds;

const TTFT: &[f64] = &[
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1., 2.5, 5., 7.5, 10., 20., 40., 80.,
    160., 640., 2560.,
];
const GAP: &[f64] =
    &[0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1., 2.5, 5., 7.5, 10., 20., 40., 80.];
const PHASE: &[f64] = &[
    0.3, 0.5, 0.8, 1., 1.5, 2., 2.5, 5., 10., 15., 20., 30., 40., 50., 60., 120., 240., 480., 960., 1920.,
    7680.,
];
const STEP: &[f64] = &[1., 8., 16., 32., 64., 128., 256., 512., 1024., 2048., 4096., 8192., 16384.];
const LENGTH: &[f64] = &[1., 2., 5., 10., 20., 50., 100., 200., 500., 1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5];

type Measure = fn(&Truth) -> f64;

/// The histograms that take one sample when a request ends.
const AT_END: [(&str, &[f64], Measure); 8] = [
    ("e2e_request_latency_seconds", PHASE, |t| seconds(t.last_token.map(|end| end - t.submitted))),
    ("request_queue_time_seconds", PHASE, |t| seconds(t.queue())),
    ("request_prefill_time_seconds", PHASE, |t| seconds(t.prefill())),
    ("request_decode_time_seconds", PHASE, |t| seconds(t.decode())),
    ("request_inference_time_seconds", PHASE, |t| seconds(t.prefill()) + seconds(t.decode())),
    ("request_time_per_output_token_seconds", GAP, |t| {
        seconds(t.decode()) / f64::from(t.output_tokens.max(2) - 1)
    }),
    ("request_prompt_tokens", LENGTH, |t| t.prompt_tokens.into()),
    ("request_generation_tokens", LENGTH, |t| t.output_tokens.into()),
];

fn seconds(span: Option<Duration>) -> f64 {
    span.unwrap_or_default().as_secs_f64()
}

pub(super) struct Histogram {
    name: &'static str,
    bounds: &'static [f64],
    /// One more than the bounds, and not cumulative.
    counts: Vec<u64>,
    sum: f64,
}

impl Histogram {
    fn new(name: &'static str, bounds: &'static [f64]) -> Self {
        Self { name, bounds, counts: vec![0; bounds.len() + 1], sum: 0.0 }
    }

    pub fn observe(&mut self, value: f64) {
        self.counts[self.bounds.partition_point(|&bound| bound < value)] += 1;
        self.sum += value;
    }

    fn write(&self, page: &mut Page) {
        page.family(self.name, "histogram");
        let mut total = 0;
        for (place, count) in self.counts.iter().enumerate() {
            total += count;
            let bound = self.bounds.get(place).map_or("+Inf".to_owned(), |bound| format!("{bound:?}"));
            page.sample(&format!("{}_bucket", self.name), &format!("le=\"{bound}\","), total as f64);
        }
        page.sample(&format!("{}_count", self.name), "", total as f64);
        page.sample(&format!("{}_sum", self.name), "", self.sum);
    }
}

/// What the engine model's own counters lack.
pub(super) struct Metrics {
    pub ttft: Histogram,
    pub gap: Histogram,
    pub step_tokens: Histogram,
    at_end: [Histogram; AT_END.len()],
    stopped: u64,
    cut_short: u64,
    started_at: f64,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            ttft: Histogram::new("time_to_first_token_seconds", TTFT),
            gap: Histogram::new("inter_token_latency_seconds", GAP),
            step_tokens: Histogram::new("iteration_tokens_total", STEP),
            at_end: AT_END.map(|(name, bounds, _)| Histogram::new(name, bounds)),
            stopped: 0,
            cut_short: 0,
            started_at: unix_seconds(),
        }
    }

    pub fn finished(&mut self, truth: &Truth, cut_short: bool) {
        *(if cut_short { &mut self.cut_short } else { &mut self.stopped }) += 1;
        self.at_end.iter_mut().zip(AT_END).for_each(|(histogram, (_, _, of))| histogram.observe(of(truth)));
    }

    pub fn render(&self, model: &str, profile: &Profile, stats: &Stats) -> String {
        let model = model.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let mut page = Page { text: String::new(), model };
        for (name, kind, value) in [
            ("num_requests_running", "gauge", stats.running.into()),
            ("num_requests_waiting", "gauge", stats.waiting.into()),
            ("kv_cache_usage_perc", "gauge", stats.kv_usage),
            ("prefix_cache_queries_total", "counter", stats.prefix_query_tokens as f64),
            ("prefix_cache_hits_total", "counter", stats.prefix_hit_tokens as f64),
            ("num_preemptions_total", "counter", stats.preemptions as f64),
            ("prompt_tokens_total", "counter", stats.prompt_tokens as f64),
            ("generation_tokens_total", "counter", stats.output_tokens as f64),
        ] {
            page.family(name, kind);
            page.sample(name, "", value);
        }
        page.family("request_success_total", "counter");
        for (reason, count) in
            [("stop", self.stopped), ("length", self.cut_short), ("abort", 0), ("error", 0)]
        {
            page.sample("request_success_total", &format!("finished_reason=\"{reason}\","), count as f64);
        }
        [&self.ttft, &self.gap, &self.step_tokens]
            .into_iter()
            .chain(&self.at_end)
            .for_each(|h| h.write(&mut page));
        page.family("cache_config_info", "gauge");
        let _ = write!(
            page.text,
            "vllm:cache_config_info{{block_size=\"{BLOCK_TOKENS}\",enable_prefix_caching=\"{}\",engine=\"0\",\
             kv_cache_size_tokens=\"{}\",num_gpu_blocks=\"{}\"}} 1.0\n\
             # HELP process_start_time_seconds Simulated.\n\
             # TYPE process_start_time_seconds gauge\n\
             process_start_time_seconds {}\n",
            if profile.prefix_cache == weir_sim::PrefixCache::Off { "False" } else { "True" },
            profile.kv_tokens,
            profile.kv_tokens / BLOCK_TOKENS,
            self.started_at,
        );
        page.text
    }
}

struct Page {
    text: String,
    model: String,
}

impl Page {
    fn family(&mut self, name: &str, kind: &str) {
        let _ = writeln!(self.text, "# HELP vllm:{name} Simulated.\n# TYPE vllm:{name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &str, value: f64) {
        let _ = writeln!(
            self.text,
            "vllm:{name}{{engine=\"0\",{labels}model_name=\"{}\"}} {value:?}",
            self.model
        );
    }
}
