//! Which request gets which answer.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use weir_types::Route;

use super::answer::{self, Answer, error};
use super::clocked::{Clocked, Refusal};
use super::faults::{Faults, MetricsFault};
use super::params::Params;
use super::reply::Reply;
use super::tokens::tokenize;

const SERVED: [Route; 6] =
    [Route::Chat, Route::Completions, Route::Responses, Route::Messages, Route::Embeddings, Route::Rerank];

const MAX_BODY_BYTES: usize = 64 << 20;
/// The release whose behaviour is modelled, marked so that nobody takes it for the real one.
const VERSION: &str = "0.32.0+sim";

pub(super) async fn handle(engine: Arc<Clocked>, request: Request<Incoming>) -> io::Result<Answer> {
    let (head, body) = request.into_parts();
    if head.method == Method::GET {
        return Ok(get(&engine, head.uri.path()).await);
    }
    let Ok(body) = Limited::new(body, MAX_BODY_BYTES).collect().await else {
        return Ok(error(413, "the body is broken or too large"));
    };
    let bytes = body.to_bytes();
    let body = match serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes }) {
        Ok(fields) => Value::Object(fields),
        Err(cause) => return Ok(error(400, &format!("the body is not a JSON object: {cause}"))),
    };
    let result = match (head.uri.path(), head.uri.path().parse()) {
        (_, Ok(route)) if SERVED.contains(&route) => return infer(&engine, route, &body).await,
        ("/tokenize", _) => Ok(tokenized(&engine, &body)),
        ("/sim/faults", _) => set_faults(&engine, body),
        ("/sim/restart", _) => restart(engine, body),
        _ => return Ok(not_found()),
    };
    Ok(result.map_or_else(|cause| error(400, &cause), |body| answer::json(200, &body)))
}

fn not_found() -> Answer {
    answer::json(404, &json!({"detail": "Not Found"}))
}

async fn get(engine: &Clocked, path: &str) -> Answer {
    let body = match (path, engine.faults().metrics) {
        ("/health", _) => return answer::plain(200, "text/plain", ""),
        ("/metrics", MetricsFault::Stalled) => std::future::pending().await,
        ("/metrics", MetricsFault::On) => {
            return answer::plain(200, "text/plain; version=0.0.4; charset=utf-8", engine.metrics_page());
        }
        ("/version", _) => json!({"version": VERSION}),
        ("/sim/faults", _) => json!(engine.faults()),
        ("/v1/models", _) => json!({"object": "list", "data": [{
            "id": engine.options.model, "object": "model", "created": 0, "owned_by": "vllm", "root": engine.options.model,
            "parent": null, "max_model_len": engine.profile().longest_sequence_tokens(),
        }]}),
        _ => return not_found(),
    };
    answer::json(200, &body)
}

async fn infer(engine: &Arc<Clocked>, route: Route, body: &Value) -> io::Result<Answer> {
    if let Some(model) = body["model"].as_str().filter(|model| *model != engine.options.model) {
        return Ok(error(404, &format!("The model `{model}` does not exist.")));
    }
    let params = match Params::read(route, body, engine.options.seed) {
        Ok(params) => params,
        Err(cause) => return Ok(error(400, &cause)),
    };
    let work = match engine.submit(&params) {
        Ok(work) => work,
        Err(Refusal::TooLong(cause)) => return Ok(error(400, &cause.to_string())),
        Err(Refusal::Fault { status }) => return Ok(answer::failure(status)),
    };
    let reply = Reply::new(params, work.id, &engine.options, !engine.faults().no_usage);
    if reply.params.streamed { Ok(answer::stream(work, reply)) } else { answer::whole(work, reply).await }
}

fn tokenized(engine: &Clocked, body: &Value) -> Value {
    let mut tokens = Vec::new();
    ["tools", "prompt", "messages"].into_iter().for_each(|field| tokenize(&body[field], &mut tokens));
    let limit = engine.profile().longest_sequence_tokens();
    json!({"count": tokens.len(), "max_model_len": limit, "tokens": tokens, "token_strs": null})
}

fn set_faults(engine: &Clocked, body: Value) -> Result<Value, String> {
    let faults: Faults = serde_json::from_value(body).map_err(|cause| cause.to_string())?;
    faults.validate()?;
    engine.set_faults(faults);
    Ok(json!(faults))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Restart {
    profile: Option<String>,
    #[serde(default)]
    down_ms: u32,
}

fn restart(engine: Arc<Clocked>, body: Value) -> Result<Value, String> {
    let asked: Restart = serde_json::from_value(body).map_err(|cause| cause.to_string())?;
    let profile =
        asked.profile.map_or(Ok(engine.profile()), |name| name.parse()).map_err(|cause| cause.to_string())?;
    engine.restart(profile, Instant::now() + Duration::from_millis(asked.down_ms.into()));
    Ok(json!({"profile": profile.name}))
}
