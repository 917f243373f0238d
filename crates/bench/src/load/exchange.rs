//! One request, and what was measured of it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use reqwest::Response;
use serde_json::Value;
use tokio::time::Instant;
use weir_sim::Job;
use weir_tls::root_cause;
use weir_types::{Moment, Objective, Outcome, Route, millis};
use weir_wire::{BodyReader, ReplySummary, RequestFields, StreamReader, read_request};

use super::LoadOptions;
use super::client::{Client, small_body};

const CAUSE_CHARS: usize = 200;

/// One request's result. Its times count from `planned`.
#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    /// Sent as `x-request-id`.
    pub id: String,
    pub planned: Moment,
    /// The job's prompt and output tokens, whatever became of it.
    pub offered_tokens: u64,
    /// Whether the job was cut to fit the context.
    pub shortened: bool,
    pub outcome: Outcome,
    /// Of a failure; safe to print.
    pub cause: Option<String>,
    pub within_objective: bool,
    /// As the server reported them, or else as planned or counted.
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    pub tokens_reported: bool,
    /// How late it was sent.
    pub lag_ms: f64,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub total_ms: f64,
}

impl Sample {
    pub(super) fn new(id: String, job: &Job, shortened: bool) -> Self {
        Self {
            id,
            planned: job.arrival,
            offered_tokens: job.tokens(),
            shortened,
            outcome: Outcome::Complete,
            cause: None,
            within_objective: false,
            prompt_tokens: job.prompt_tokens,
            output_tokens: job.output_tokens,
            tokens_reported: false,
            lag_ms: 0.0,
            ttft_ms: None,
            tpot_ms: None,
            total_ms: 0.0,
        }
    }

    pub(super) fn failed(self, outcome: Outcome, cause: String) -> Self {
        let cause = cause.chars().take(CAUSE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
        Self { outcome, cause: Some(cause), output_tokens: 0, ..self }
    }
}

/// The options that an exchange goes by.
pub(super) struct ExchangeOptions {
    pub streamed: bool,
    pub objective: Objective,
    pub timeout: Duration,
}

impl From<&LoadOptions> for ExchangeOptions {
    fn from(options: &LoadOptions) -> Self {
        Self { streamed: options.streamed, objective: options.objective, timeout: options.timeout }
    }
}

type Failure = (Outcome, String);

pub(super) async fn exchange(
    client: Arc<Client>,
    terms: ExchangeOptions,
    route: Route,
    body: Bytes,
    planned: Instant,
    mut sample: Sample,
) -> Sample {
    sample.lag_ms = millis(planned.elapsed());
    let streamed = terms.streamed && route.generates();
    let (mut first_token, mut last_token) = (None, planned);
    let answer = async {
        // The readers need only the route's shape, and a long prompt is slow to read again.
        let fields = read_request(route, b"{}").map_err(|error| (Outcome::Invalid, error.to_string()))?;
        let response =
            client.post(route, &sample.id, body).await.map_err(|cause| (Outcome::UpstreamError, cause))?;
        if !response.status().is_success() {
            Err(refusal(response).await)
        } else if streamed {
            let on_token = || {
                last_token = Instant::now();
                first_token.get_or_insert(last_token);
            };
            read_stream(&fields, response, on_token).await
        } else {
            read_whole(&fields, response).await
        }
    };
    let result = tokio::time::timeout(terms.timeout.saturating_sub(planned.elapsed()), answer).await;
    sample.total_ms = millis(planned.elapsed());
    sample.ttft_ms = first_token.map(|at| millis(at - planned));
    let summary = match result {
        Ok(Ok(summary)) => summary,
        Ok(Err((outcome, cause))) => return sample.failed(outcome, cause),
        Err(_) => return sample.failed(Outcome::Timeout, format!("no end within {:?}", terms.timeout)),
    };
    let (outcome, reason) = summary.outcome();
    if !outcome.is_whole() {
        return sample.failed(outcome, reason.map(|reason| reason.to_string()).unwrap_or_default());
    }

    let asked_tokens = sample.output_tokens;
    sample.tokens_reported = summary.usage.prompt_tokens.is_some();
    sample.prompt_tokens = summary.usage.prompt_tokens.unwrap_or(sample.prompt_tokens);
    sample.output_tokens =
        summary.usage.output_tokens.unwrap_or(if streamed { summary.token_events } else { asked_tokens });
    // An answer that stops at just the length that we forced is all that we asked for.
    sample.outcome = if sample.output_tokens == asked_tokens { Outcome::Complete } else { outcome };
    let gaps = sample.output_tokens.checked_sub(1).filter(|gaps| *gaps > 0);
    sample.tpot_ms = first_token.zip(gaps).map(|(first, gaps)| millis(last_token - first) / f64::from(gaps));
    sample.within_objective = match sample.ttft_ms {
        Some(ttft_ms) => terms.objective.met_by_stream(ttft_ms, sample.tpot_ms),
        None => terms.objective.met_unstreamed(sample.total_ms, sample.output_tokens),
    };
    sample
}

async fn refusal(response: Response) -> Failure {
    let status = response.status().as_u16();
    let outcome = match status {
        429 | 503 => Outcome::Refused,
        408 | 504 => Outcome::Timeout,
        400..500 => Outcome::Invalid,
        _ => Outcome::UpstreamError,
    };
    let body: Value = serde_json::from_slice(&small_body(response).await).unwrap_or_default();
    match body["error"]["message"].as_str().or(body["message"].as_str()) {
        Some(message) => (outcome, format!("HTTP {status}: {message}")),
        None => (outcome, format!("HTTP {status}")),
    }
}

async fn read_stream(
    fields: &RequestFields,
    mut body: Response,
    mut on_token: impl FnMut(),
) -> Result<ReplySummary, Failure> {
    let mut reader = StreamReader::new(fields, false);
    // A connection that breaks shows as a stream without an ending.
    while let Ok(Some(data)) = body.chunk().await {
        if reader.feed(data).token_events > 0 {
            on_token();
        }
    }
    reader.finish();
    Ok(reader.summary())
}

async fn read_whole(fields: &RequestFields, mut body: Response) -> Result<ReplySummary, Failure> {
    let (mut reader, mut first_byte) = (BodyReader::new(fields), None);
    while let Some(data) = body.chunk().await.map_err(|error| (Outcome::UpstreamError, root_cause(&error)))? {
        first_byte = first_byte.or(data.trim_ascii_start().first().copied());
        reader.feed(&data);
    }
    match first_byte {
        Some(b'{') => Ok(reader.finish()),
        _ => Err((Outcome::UpstreamError, "the answer is not JSON".to_owned())),
    }
}
