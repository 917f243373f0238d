//! Whose a failure is decides what follows from it.

use serde_json::json;

use crate::support::*;

const ROLE: &str = "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n";
const DIED: &str = "data: {\"error\":{\"type\":\"InternalServerError\",\"code\":500}}\n\ndata: [DONE]\n\n";

#[tokio::test]
async fn a_stream_fails_over_however_its_engine_dies_before_the_first_token() {
    for (last_words, ends_cleanly) in [("", false), (ROLE, false), (ROLE, true), (DIED, true), (DIED, false)]
    {
        let (weir, mut engines) = pair("", ["m", "m"]).await;
        let sent = weir.chat("a", STREAM);
        let (first, exchange) = either(&mut engines).await;
        let mut exchange = exchange.begin_stream().await;
        exchange.chunk(last_words).await;
        if ends_cleanly {
            exchange.end_body().await
        } else {
            drop(exchange)
        }
        let mut second = engines[1 - first].next().await.begin_stream().await;
        second.chunk(ROLE).await;
        second.finish_stream().await;
        assert_eq!(
            sent.answer().await.text().await,
            [ROLE, &token("end"), STOP, DONE].concat(),
            "{last_words}"
        );
        assert_eq!((weir.ending("a").await, weir.record("a").await.failovers), ("complete - 200".into(), 1));
    }
}

#[tokio::test]
async fn an_unstreamed_answer_that_breaks_off_fails_over_and_a_stream_with_a_token_does_not() {
    let (weir, mut engines) = pair("", ["m", "m"]).await;
    let sent = weir.chat("body", CHAT);
    let (first, mut exchange) = either(&mut engines).await;
    exchange.write("HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{").await;
    drop(exchange);
    engines[1 - first].next().await.reply(200, REPLY).await;
    assert_eq!(sent.answer().await.text().await, REPLY);

    let sent = weir.chat("stream", STREAM);
    either(&mut engines).await.1.begin_stream().await.chunk(token("a")).await;
    assert!(sent.answer().await.text().await.contains("connection_lost"));
    assert!(engines.iter().all(Engine::has_no_request));
}

#[tokio::test]
async fn a_callers_mistake_is_relayed_once_and_ejects_nobody_whatever_its_status() {
    let (weir, mut engines) = pair("", ["m", "m"]).await;
    let too_long = r#"{"error":{"code":500,"type":"exceed_context_size_error","message":"too long"}}"#;
    let in_stream = "data: {\"error\":{\"type\":\"BadRequestError\",\"code\":400}}\n\ndata: [DONE]\n\n";
    for round in 0..8 {
        let (id, sent) = (round.to_string(), weir.chat(&round.to_string(), STREAM));
        let exchange = either(&mut engines).await.1;
        let (status, text) = if round % 2 == 0 { (500, too_long) } else { (200, in_stream) };
        if status == 500 {
            exchange.reply(status, text).await;
        } else {
            let mut exchange = exchange.begin_stream().await;
            exchange.chunk(text).await;
            exchange.end_body().await;
        }
        assert_eq!(sent.answer().await.text().await, text);
        assert_eq!(weir.ending(&id).await, format!("invalid engine_rejected {status}"));
    }
    assert!(engines.iter().all(Engine::has_no_request));
    assert_eq!(weir.metric("backend_healthy").await, 2.0);
}

#[tokio::test]
async fn an_engine_that_sleeps_or_drains_gets_no_work_and_finishes_what_it_has() {
    let asleep = "vllm:num_requests_running 0\nvllm:engine_sleep_state{sleep_state=\"awake\"} 0\n";
    for (owner, path, status, page) in [
        ("vllm", "/is_sleeping", 200, r#"{"is_sleeping":true}"#),
        ("vllm", "/metrics", 200, asleep),
        ("sglang", "/health", 503, ""),
    ] {
        let (mut leaving, mut other) = (Engine::serving("m").await, Engine::serving("m").await);
        leaving.set_page("/v1/models", 200, &json!({"data": [{"id": "m", "owned_by": owner}]}).to_string());
        leaving.set_page(path, 200, &page.replace("true", "false").replace("} 0", "} 1"));
        let weir = Weir::ready("", &[&leaving, &other]).await;
        let (running, exchange) = weir.open_stream("running", &mut leaving).await;
        leaving.set_page(path, status, page);
        weir.wait_for("/api/v1/engines", |page| page["engines"][0]["healthy"] == false).await;
        exchange.finish_stream().await;
        assert!(running.text().await.ends_with(DONE));
        let _open = [weir.open_stream("a", &mut other).await, weir.open_stream("b", &mut other).await];
        assert!(leaving.has_no_request());
    }
}

#[tokio::test]
async fn an_engine_that_fails_every_request_has_not_recovered_until_it_answers_one() {
    let mut engine = Engine::serving("m").await;
    let weir = Weir::ready("", &[&engine]).await;
    for round in 0..3 {
        let sent = weir.chat(&round.to_string(), CHAT);
        engine.next().await.reply(500, "{}").await;
        sent.answer().await.text().await;
    }
    // Its health check passes all the while, and would have brought it back by now.
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    let is = |page: &serde_json::Value, failing: bool| {
        page["engines"][0]["failing"] == failing && page["engines"][0]["healthy"] == !failing
    };
    weir.wait_for("/api/v1/engines", |page| is(page, true)).await;
    let has = |page: &serde_json::Value, kind: &str| {
        page["events"].as_array().unwrap().iter().any(|it| it["kind"] == kind)
    };
    weir.wait_for("/api/v1/events", |page| has(page, "ejected") && !has(page, "recovered")).await;

    let sent = weir.chat("good", CHAT);
    engine.next().await.reply(200, REPLY).await;
    sent.answer().await.text().await;
    weir.wait_for("/api/v1/engines", |page| is(page, false)).await;
    weir.wait_for("/api/v1/events", |page| has(page, "recovered")).await;
}
