//! Waiting, being refused, and observing.

use weir_types::HeldBy;

use crate::support::*;

#[tokio::test]
async fn a_second_request_waits_for_the_first_body_and_can_be_read_meanwhile() {
    let (weir, mut engine) = setup("max_concurrency = 1").await;
    let (_answer, mut exchange) = weir.open_stream("first", &mut engine).await;
    let second = weir.chat_with("second", &[("x-weir-tenant", "late")], CHAT);
    weir.wait_until_queued(1).await;
    pass(100).await;
    exchange.chunk(token("more")).await;
    let waiting = weir.admin("/api/v1/requests/second").await.json().await;
    assert!(waiting["outcome"].is_null() && waiting["queue_ms"].as_f64().unwrap() >= 99.0, "{waiting}");
    assert_eq!(waiting["place_in_line"], 0);
    assert_eq!(weir.admin("/api/v1/open").await.json().await["requests"][1]["id"], "second");
    let metrics = weir.admin("/metrics").await.text().await;
    assert!(metrics.contains("tokenweir_queue_depth{class=\"standard\",tenant=\"late\"} 1"), "{metrics}");
    assert!(engine.has_no_request());

    exchange.finish_stream().await;
    engine.next().await.reply(200, REPLY).await;
    assert!(second.answer().await.header("x-weir-queue-ms").parse::<u32>().unwrap() >= 99);
    let record = weir.record("second").await;
    assert_eq!((record.held_by, &*record.blame[0].tenant), (Some(HeldBy::MaxConcurrency), "default"));
}

#[tokio::test]
async fn a_refusal_says_how_many_wait_and_when_to_come_back() {
    let (weir, mut engine) = setup("max_concurrency = 1\n[classes.standard]\nqueue_limit = 1").await;
    let _running = weir.open_stream("first", &mut engine).await;
    let _waiting = weir.chat("second", CHAT);
    weir.wait_until_queued(1).await;
    let answer = weir.chat("third", STREAM).answer().await;
    let hint = |name| answer.header(name).parse::<u64>().unwrap();
    assert_eq!((answer.status, answer.header("x-request-id")), (503, "third"));
    assert!(
        (1..=60).contains(&hint("retry-after"))
            && hint("retry-after-ms").div_ceil(1000) == hint("retry-after")
    );
    let body = answer.json().await;
    assert_eq!([&body["error"]["type"], &body["error"]["code"]], ["overloaded", "queue_full"]);
    assert!(body["queued"] == 1 && body["eta_ms"].as_u64().unwrap() > 0, "{body}");
    assert_eq!(weir.ending("third").await, "refused queue_full 503");
}

#[tokio::test]
async fn a_tenants_own_limit_is_a_429() {
    let (weir, mut engine) = setup("[tenants.default]\ntokens_per_minute = 1").await;
    let first = weir.chat("first", CHAT);
    engine.next().await.reply(200, REPLY).await;
    first.answer().await.text().await;
    let answer = weir.chat("second", CHAT).answer().await;
    assert!(answer.headers.contains_key("retry-after"));
    assert_eq!(weir.ending("second").await, "refused tenant_rate_limit 429");
}

#[tokio::test]
async fn observing_holds_nothing_times_nothing_out_and_leaves_models_to_the_engine() {
    let (weir, mut engine) = setup("observe = true\nmax_concurrency = 1\n[timeouts]\ntotal = '50ms'").await;
    let (answer, exchange) = weir.open_stream("first", &mut engine).await;
    let _other = weir.chat("other", r#"{"model":"unlisted"}"#);
    engine.next().await.reply(404, "{}").await;
    assert_eq!(weir.ending("other").await, "invalid engine_rejected 404");
    pass(200).await;
    exchange.finish_stream().await;
    assert!(answer.text().await.ends_with(DONE));
    assert_eq!(weir.ending("first").await, "complete - 200");
}
