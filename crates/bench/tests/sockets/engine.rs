use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use weir_bench::{Faults, MetricsFault, SimEngine};
use weir_sim::Profile;
use weir_types::Route;
use weir_wire::{BodyReader, ReplyEnd, ReplySummary, StreamReader, read_request};

use crate::{engine_with, fast, until};

/// A GET if `body` is null. `None` if the connection broke.
async fn call(engine: &SimEngine, path: &str, body: &Value) -> Option<(u16, Bytes)> {
    let (method, body) = if body.is_null() { ("GET", String::new()) } else { ("POST", body.to_string()) };
    let request = Request::builder().method(method).uri(engine.url() + path).body(Full::<Bytes>::from(body));
    let response = Client::builder(TokioExecutor::new()).build_http().request(request.unwrap()).await.ok()?;
    Some((response.status().as_u16(), response.collect().await.ok()?.to_bytes()))
}

async fn ask(engine: &SimEngine, route: Route, body: &Value) -> ReplySummary {
    let (status, reply) = call(engine, route.as_str(), body).await.unwrap();
    assert_eq!(status, 200, "{reply:?}");
    let fields = read_request(route, body.to_string().as_bytes()).unwrap();
    if body["stream"] == true {
        let mut reader = StreamReader::new(&fields, false);
        reader.feed(reply);
        reader.summary()
    } else {
        let mut reader = BodyReader::new(&fields);
        reader.feed(&reply);
        reader.finish()
    }
}

fn generating(route: Route, streamed: bool, max_tokens: u32) -> Value {
    let prompt = "Say something. Answer in 12 words.";
    let mut body = match route {
        Route::Completions => json!({"prompt": prompt, "max_tokens": max_tokens}),
        Route::Responses => json!({"input": prompt, "max_output_tokens": max_tokens}),
        _ => json!({"messages": [{"role": "user", "content": prompt}], "max_tokens": max_tokens}),
    };
    if streamed {
        body["stream"] = true.into();
        body["stream_options"] = json!({"include_usage": true});
    }
    body
}

#[tokio::test]
async fn every_generating_route_ends_by_itself_or_at_its_limit() {
    let engine = engine_with(fast());
    let mut prompt_tokens = 0;
    for route in [Route::Chat, Route::Completions, Route::Responses, Route::Messages] {
        for (limit, ending, tokens) in [(50, ReplyEnd::Complete, 12), (5, ReplyEnd::Truncated, 5)] {
            for streamed in [false, true] {
                let reply = ask(&engine, route, &generating(route, streamed, limit)).await;
                assert_eq!(
                    (reply.ending, reply.usage.output_tokens),
                    (ending, Some(tokens)),
                    "{route} {streamed}"
                );
                assert!(!streamed || reply.token_events == tokens, "{route}");
                assert_eq!(reply.usage.prefill.is_some(), route != Route::Messages, "{route}");
                prompt_tokens += u64::from(reply.usage.prompt_tokens.unwrap());
            }
        }
    }
    assert_eq!((engine.stats().prompt_tokens, engine.stats().output_tokens), (prompt_tokens, 8 * 17));
}

#[tokio::test]
async fn embeddings_and_rerank_decode_nothing() {
    let engine = engine_with(fast());
    let reply = ask(&engine, Route::Embeddings, &json!({"input": ["one two", "three"]})).await;
    assert_eq!(reply.usage.prompt_tokens, Some(3));
    let body = json!({"query": "red fox", "documents": ["blue whale", "a red fox"]});
    let ranked: Value = serde_json::from_slice(&call(&engine, "/v1/rerank", &body).await.unwrap().1).unwrap();
    assert_eq!((&ranked["results"][0]["index"], engine.stats().output_tokens), (&json!(1), 0));
}

#[tokio::test]
async fn bad_requests_get_a_4xx() {
    let engine = engine_with(fast());
    engine.restart(Profile::CPU, Duration::ZERO);
    for (body, status) in [
        (json!([]), 400),
        (json!({}), 400),
        (json!({"prompt": "a", "max_tokens": -1}), 400),
        (json!({"prompt": "a ".repeat(5000)}), 400),
        (json!({"prompt": "a", "model": "other"}), 404),
    ] {
        assert_eq!(call(&engine, "/v1/completions", &body).await.unwrap().0, status);
    }
    assert_eq!(call(&engine, "/sim/faults", &json!({"cut_rate": 2})).await.unwrap().0, 400);
}

#[tokio::test]
async fn a_client_that_hangs_up_cancels_its_work() {
    let engine = engine_with(Faults { hang: true, ..fast() });
    for streamed in [false, true] {
        let body = generating(Route::Chat, streamed, 50);
        tokio::select! {
            _ = call(&engine, Route::Chat.as_str(), &body) => panic!("a hung engine answered"),
            () = until(|| engine.requests() == 1) => {}
        }
        until(|| engine.requests() == 0).await;
    }
}

#[tokio::test]
async fn a_restart_cuts_work_off_and_zeroes_the_counters() {
    let engine = engine_with(fast());
    let body = generating(Route::Chat, true, 5);
    ask(&engine, Route::Chat, &body).await;
    assert_eq!(call(&engine, "/sim/faults", &json!({"hang": true})).await.unwrap().0, 200);
    let restart = async {
        until(|| engine.requests() == 1).await;
        call(&engine, "/sim/restart", &json!({"profile": "tight-kv"})).await
    };
    let (cut_off, restarted) = tokio::join!(call(&engine, Route::Chat.as_str(), &body), restart);
    assert_eq!((cut_off, restarted.unwrap().0), (None, 200));
    ask(&engine, Route::Chat, &body).await;
    let page = String::from_utf8(call(&engine, "/metrics", &Value::Null).await.unwrap().1.into()).unwrap();
    assert!(page.contains("vllm:generation_tokens_total{engine=\"0\",model_name=\"sim\"} 5.0\n"), "{page}");
    assert!(page.contains("vllm:inter_token_latency_seconds_count{engine=\"0\",model_name=\"sim\"} 4.0\n"));
    assert!(page.contains("kv_cache_size_tokens=\"40000\""));
}

#[tokio::test]
async fn metrics_can_fail_while_health_answers() {
    let engine = engine_with(Faults { metrics: MetricsFault::Off, ..fast() });
    assert_eq!(call(&engine, "/metrics", &Value::Null).await.unwrap().0, 404);
    engine.set_faults(Faults { metrics: MetricsFault::Stalled, ..fast() });
    assert!(
        tokio::time::timeout(Duration::from_millis(200), call(&engine, "/metrics", &Value::Null))
            .await
            .is_err()
    );
    assert_eq!(call(&engine, "/health", &Value::Null).await.unwrap().0, 200);
}

#[tokio::test]
async fn steps_far_shorter_than_a_timer_tick_keep_their_length() {
    let engine = engine_with(Faults { speed: 1000.0, ..fast() });
    let reply =
        ask(&engine, Route::Completions, &json!({"prompt": "a", "max_tokens": 1001, "ignore_eos": true}))
            .await;
    assert_eq!(reply.usage.decode.unwrap().as_millis(), 12);
}
