//! Finished records as an OTLP `ExportTraceServiceRequest`.
//!
//! A record holds no prompt, answer or key, so neither can a span.

use prost::Message;
use weir_types::{Api, Outcome, Phase, Record, Route, Source};

use super::otlp::{self, AnyValue, KeyValue, Value};
use super::{Span, Traced};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const KIND_INTERNAL: i32 = 1;
const KIND_SERVER: i32 = 2;
const STATUS_ERROR: i32 = 2;

pub fn count(record: &Record) -> u64 {
    1 + phases(record).count() as u64
}

pub fn encode<'a>(service_name: &str, gateway: &str, batch: impl Iterator<Item = &'a Traced>) -> Vec<u8> {
    let spans = batch.flat_map(|Traced { span, record }| {
        let phases = phases(record).map(|(phase, times_ms)| phase_span(span, record, phase, times_ms));
        std::iter::once(request_span(span, record)).chain(phases)
    });
    let scope = otlp::Scope { name: "tokenweir".into(), version: VERSION.into() };
    let service =
        [("service.name", service_name), ("service.version", VERSION), ("service.instance.id", gateway)];
    let resource_spans = otlp::ResourceSpans {
        resource: Some(otlp::Resource {
            attributes: service.map(|(key, value)| attribute(key, text(value))).into(),
        }),
        scope_spans: vec![otlp::ScopeSpans { scope: Some(scope), spans: spans.collect() }],
    };
    otlp::ExportRequest { resource_spans: vec![resource_spans] }.encode_to_vec()
}

/// From an answer of success: the spans that the receiver turned down all the same, and why.
pub fn rejected(answer: &[u8]) -> Option<(u64, String)> {
    let partial = otlp::ExportResponse::decode(answer).ok()?.partial_success?;
    Some((partial.rejected_spans.try_into().ok()?, partial.error_message))
}

/// Those that took any time, end to end, in milliseconds from the arrival.
fn phases(record: &Record) -> impl Iterator<Item = (Phase, [f64; 2])> {
    let laid = Phase::ALL.into_iter().scan(0.0, |end, phase| {
        let start = std::mem::replace(end, *end + record.phases.get(phase));
        Some((phase, [start, *end]))
    });
    laid.filter(|(_, [start, end])| end > start)
}

fn request_span(span: &Span, record: &Record) -> otlp::Span {
    let (operation, error) = (operation(record.route), error(record));
    // Backends index by name, and a model that no engine served is whatever the caller typed.
    let was_served = record.is_whole() || record.output_tokens > 0;
    let model = record.model.as_ref().filter(|_| was_served);
    let named =
        conventional(record).into_iter().chain(our_own(record)).chain([("error.type", error.map(text))]);
    let tags =
        record.tags.iter().map(|(name, value)| attribute(&format!("tokenweir.tag.{name}"), text(value)));
    otlp::Span {
        name: model.map_or(operation.into(), |model| format!("{operation} {model}")),
        kind: KIND_SERVER,
        attributes: attributes(named).chain(tags).collect(),
        status: error.map(|error| otlp::Status { message: error.into(), code: STATUS_ERROR }),
        ..placed(span, record, span.id, span.parent_id, [0.0, record.total_ms])
    }
}

fn phase_span(span: &Span, record: &Record, phase: Phase, times_ms: [f64; 2]) -> otlp::Span {
    let is_split = match phase {
        Phase::EngineWait | Phase::Prefill => true,
        Phase::Decode => record.ttft_ms.is_none(),
        _ => false,
    };
    let is_estimated = is_split && record.split_source == Source::Estimated;
    let named = [
        ("tokenweir.estimated", is_estimated.then_some(Value::Bool(true))),
        ("tokenweir.held_by", record.held_by.filter(|_| phase == Phase::Queue).map(|it| text(it.as_str()))),
    ];
    otlp::Span {
        name: phase.as_str().into(),
        kind: KIND_INTERNAL,
        attributes: attributes(named).collect(),
        ..placed(span, record, fastrand::u64(1..), Some(span.id), times_ms)
    }
}

/// Has only its place in its trace and in time.
fn placed(
    request: &Span,
    record: &Record,
    id: u64,
    parent_id: Option<u64>,
    times_ms: [f64; 2],
) -> otlp::Span {
    let arrived_ns = u64::try_from(record.arrived_at.as_nanosecond()).unwrap_or_default();
    let [start_time_unix_nano, end_time_unix_nano] =
        times_ms.map(|ms| arrived_ns.saturating_add((ms * 1e6) as u64));
    otlp::Span {
        trace_id: request.trace_id.to_be_bytes().into(),
        span_id: id.to_be_bytes().into(),
        trace_state: request.state.to_string(),
        parent_span_id: parent_id.map(|id| id.to_be_bytes().into()).unwrap_or_default(),
        start_time_unix_nano,
        end_time_unix_nano,
        flags: request.flags.into(),
        ..otlp::Span::default()
    }
}

fn operation(route: Route) -> &'static str {
    match route.api() {
        Api::Chat | Api::Responses | Api::Messages => "chat",
        Api::Ollama if route == Route::OllamaChat => "chat",
        Api::Completions | Api::Native | Api::Ollama => "text_completion",
        Api::Embeddings => "embeddings",
        Api::Scores => "rerank",
        Api::Transcription => "transcription",
        Api::Speech => "speech",
    }
}

/// As the conventions for a server have it, what the caller did wrong is no error.
fn error(record: &Record) -> Option<&'static str> {
    let outcome = record.outcome?;
    let is_error = match outcome {
        Outcome::Complete | Outcome::Truncated | Outcome::ClientGone | Outcome::Invalid => false,
        Outcome::Refused => record.status != Some(429),
        Outcome::StreamBroken | Outcome::UpstreamError | Outcome::Timeout => true,
    };
    is_error.then(|| record.reason.map_or(outcome.as_str(), |reason| reason.as_str()))
}

type Attribute = (&'static str, Option<Value>);

fn conventional(record: &Record) -> impl IntoIterator<Item = Attribute> {
    // A refused request has a prompt of known length, and used none of it.
    let is_used = record.is_whole() || record.received_tokens() != (0, 0) || record.engine_tokens() != (0, 0);
    let used = |tokens: Option<u32>| tokens.filter(|_| is_used).map(int);
    let api = if record.route == Route::Messages { "anthropic" } else { "openai" };
    [
        ("gen_ai.operation.name", Some(text(operation(record.route)))),
        ("gen_ai.provider.name", Some(text(api))),
        ("gen_ai.request.model", record.model.as_deref().map(text)),
        ("gen_ai.request.max_tokens", record.max_tokens.map(int)),
        ("gen_ai.request.stream", record.streamed.then_some(Value::Bool(true))),
        ("gen_ai.response.finish_reasons", record.finish_reason.as_deref().map(list_of_one)),
        ("gen_ai.response.time_to_first_chunk", record.ttft_ms.map(|ms| Value::Double(ms / 1e3))),
        ("gen_ai.usage.input_tokens", used(record.prompt_tokens)),
        ("gen_ai.usage.output_tokens", used(record.route.generates().then_some(record.output_tokens))),
        ("gen_ai.usage.cache_read.input_tokens", used(record.cached_tokens)),
        ("gen_ai.usage.reasoning.output_tokens", used(record.reasoning_tokens)),
        ("http.request.method", Some(text("POST"))),
        ("http.route", Some(text(record.route.as_str()))),
        ("http.response.status_code", record.status.map(|status| int(status.into()))),
    ]
}

fn our_own(record: &Record) -> impl IntoIterator<Item = Attribute> {
    let if_any = |count: u32| (count > 0).then_some(int(count));
    [
        ("tokenweir.id", Some(text(&record.id))),
        ("tokenweir.uid", Some(text(&record.uid))),
        ("tokenweir.tenant", Some(text(&record.tenant))),
        ("tokenweir.class", Some(text(&record.class))),
        ("tokenweir.pool", record.pool.as_deref().map(text)),
        ("tokenweir.backend", record.backend.as_deref().map(text)),
        ("tokenweir.outcome", record.outcome.map(|outcome| text(outcome.as_str()))),
        ("tokenweir.reason", record.reason.map(|reason| text(reason.as_str()))),
        ("tokenweir.within_objective", record.within_objective.map(Value::Bool)),
        ("tokenweir.tokens_source", Some(text(record.tokens_source.as_str()))),
        ("tokenweir.attempt", if_any(record.attempt)),
        ("tokenweir.failovers", if_any(record.failovers)),
        ("tokenweir.cache", record.cache.map(|cache| text(cache.as_str()))),
        ("tokenweir.joined_to", record.joined_to.as_deref().map(text)),
        ("tokenweir.degraded", record.degraded.then_some(Value::Bool(true))),
    ]
}

fn attributes(all: impl IntoIterator<Item = Attribute>) -> impl Iterator<Item = KeyValue> {
    all.into_iter().filter_map(|(key, value)| Some(attribute(key, value?)))
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }) }
}

fn text(text: &str) -> Value {
    Value::String(text.into())
}

fn int(count: u32) -> Value {
    Value::Int(count.into())
}

fn list_of_one(item: &str) -> Value {
    Value::Array(otlp::ArrayValue { values: vec![AnyValue { value: Some(text(item)) }] })
}
