//! Open-loop load: each request goes at its planned time, however the earlier ones are doing.
//!
//! Every latency counts from that planned time, so a generator that falls behind cannot flatter the server.

mod agents;
mod client;
mod exchange;
mod prompt;
mod report;

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, header};
use tokio::task::JoinSet;
use tokio::time::Instant;
use weir_sim::Job;
use weir_types::{Moment, Objective, Outcome};

pub use self::agents::{Agents, AgentsReport};
use self::client::Client;
pub use self::exchange::Sample;
use self::exchange::exchange;
use self::prompt::Prompts;
pub use self::report::{LoadReport, Percentiles, SlowRequest};

/// Beyond this, a request counts as timed out without being sent.
const MAX_IN_FLIGHT: usize = 20_000;
/// Left free in the context for the chat template, and for words that are more than one token.
const CONTEXT_MARGIN_TOKENS: u32 = 96;

#[derive(Debug, Clone)]
pub struct LoadOptions {
    /// With or without a trailing `/v1`.
    pub url: String,
    /// By default the first that the server lists.
    pub model: Option<String>,
    pub api_key: Option<String>,
    pub headers: HeaderMap,
    pub streamed: bool,
    /// Ask for each length in the prompt and let the model stop, rather than force it with `ignore_eos`.
    pub natural_stop: bool,
    /// Members to add to every body, or to replace in it.
    pub extra_body: serde_json::Map<String, serde_json::Value>,
    /// Jobs are cut to fit it. By default the limit that the server lists.
    pub context_tokens: Option<u32>,
    pub objective: Objective,
    /// From a request's planned time to its last byte.
    pub timeout: Duration,
}

impl LoadOptions {
    /// Streamed, with the objective of the `interactive` class.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            model: None,
            api_key: None,
            headers: HeaderMap::new(),
            streamed: true,
            natural_stop: false,
            extra_body: serde_json::Map::new(),
            context_tokens: None,
            objective: Objective { ttft: Some(Duration::from_secs(2)), min_tokens_per_second: Some(10.0) },
            timeout: Duration::from_secs(600),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{0:?} is not an http:// or https:// URL")]
    Url(String),
    #[error("the API key has a character that cannot go in a header")]
    ApiKey,
    #[error("cannot read this system's root certificates: {0}")]
    Certificates(String),
    #[error("cannot reach {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error(
        "cannot find a model at {url} ({cause}); name one with --model, or give --api-key if it needs one"
    )]
    NoModel { url: String, cause: String },
}

/// A server that is ready to be loaded.
#[derive(Clone)]
pub struct Load {
    client: Arc<Client>,
    model: String,
    options: LoadOptions,
}

impl Load {
    /// Checks that the server answers, and finds its model and context limit.
    pub async fn connect(mut options: LoadOptions) -> Result<Self, LoadError> {
        let mut headers = options.headers.clone();
        if let Some(key) = &options.api_key {
            let value = HeaderValue::try_from(format!("Bearer {key}")).map_err(|_| LoadError::ApiKey)?;
            headers.insert(header::AUTHORIZATION, value);
        }
        let client = Client::new(&options.url, headers)?;
        let (model, context_tokens) = client.find_model(options.model.as_deref()).await?;
        options.context_tokens = options.context_tokens.or(context_tokens);
        Ok(Self { client: Arc::new(client), model, options })
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    /// Sends each job at its arrival time, counted from now, and hands over each result as it ends.
    /// Dropping the future hangs up on everything in flight.
    pub async fn run(&self, jobs: impl IntoIterator<Item = Job>, mut on_end: impl FnMut(Sample)) {
        let (start, run) = (Instant::now(), fastrand::u64(..));
        let mut prompts = Prompts::new(&self.model, &self.options, run);
        let mut in_flight = JoinSet::new();
        for (number, mut job) in jobs.into_iter().enumerate() {
            let asked_tokens = job.tokens();
            if let Some(limit) = self.options.context_tokens {
                job.fit(limit.saturating_sub(CONTEXT_MARGIN_TOKENS));
            }
            let (route, body) = prompts.request(&job);
            let Some(planned) = start.checked_add(job.arrival - Moment::START) else { break };
            let sample =
                Sample::new(format!("load-{:06x}-{number}", run >> 40), &job, job.tokens() < asked_tokens);
            while let Ok(Some(ended)) = tokio::time::timeout_at(planned, in_flight.join_next()).await {
                ended.into_iter().for_each(&mut on_end);
            }
            tokio::time::sleep_until(planned).await;
            if in_flight.len() < MAX_IN_FLIGHT {
                in_flight.spawn(exchange(
                    self.client.clone(),
                    (&self.options).into(),
                    route,
                    body,
                    planned,
                    sample,
                ));
            } else {
                on_end(sample.failed(Outcome::Timeout, format!("not sent: {MAX_IN_FLIGHT} were in flight")));
            }
        }
        while let Some(ended) = in_flight.join_next().await {
            ended.into_iter().for_each(&mut on_end);
        }
    }

    /// Runs the jobs to their end, and scores them all.
    pub async fn report(&self, jobs: impl IntoIterator<Item = Job>) -> LoadReport {
        let mut samples = Vec::new();
        self.run(jobs, |sample| samples.push(sample)).await;
        LoadReport::new(&samples, Duration::ZERO)
    }
}
