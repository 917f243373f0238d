//! Clients that leave, or stop reading.

use crate::support::*;

const ONE_AT_A_TIME: &str = "max_concurrency = 1";

#[tokio::test]
async fn leaving_at_any_stage_closes_the_engines_socket_and_frees_the_place() {
    let (weir, mut engine) = setup(ONE_AT_A_TIME).await;
    for version in ["x-version", ":h2"] {
        let id = |stage: &str| format!("{stage}{version}");
        let sent = weir.chat_with(&id("unanswered"), &[(version, "1")], CHAT);
        let mut exchange = engine.next().await;
        drop(sent);
        soon(exchange.closed()).await;
        assert_eq!(weir.ending(&id("unanswered")).await, "client_gone left_before_first_token -");

        for (stage, events, ending) in [
            ("prefill", String::new(), "client_gone left_before_first_token 200"),
            ("decode", token("a"), "client_gone left_mid_answer 200"),
        ] {
            let sent = weir.chat_with(&id(stage), &[(version, "1")], STREAM);
            let mut exchange = engine.next().await.begin_stream().await;
            exchange.chunk(&events).await;
            sent.answer().await.until(&events).await;
            soon(exchange.closed()).await;
            assert_eq!(weir.ending(&id(stage)).await, ending);
        }
    }
    drop(weir.raw("sending", "content-length: 99\r\n\r\n{").await);
    assert_eq!(weir.ending("sending").await, "client_gone left_while_sending -");
    weir.wait_until_idle().await;
    assert_eq!(weir.admin("/api/v1/status").await.json().await["totals"]["requests"], 7);
}

#[tokio::test]
async fn a_client_that_left_the_queue_never_reaches_the_engine() {
    let (weir, mut engine) = setup(ONE_AT_A_TIME).await;
    let (_answer, exchange) = weir.open_stream("running", &mut engine).await;
    let leaver = weir.chat("leaver", CHAT);
    weir.wait_until_queued(1).await;
    drop(leaver);
    assert_eq!(weir.ending("leaver").await, "client_gone left_queue -");
    assert_eq!(weir.record("leaver").await.backend, None);
    exchange.finish_stream().await;
    let _next = weir.chat("next", CHAT);
    assert_eq!(engine.next().await.header("x-request-id"), Some("next"));
}

#[tokio::test]
async fn a_client_that_hangs_up_as_it_sends_still_has_a_record() {
    let (weir, _engine) = setup("").await;
    for (id, body) in [("whole", CHAT), ("empty", "")] {
        drop(weir.raw(id, &format!("content-length: {}\r\n\r\n{body}", body.len())).await);
        assert!(!weir.record(id).await.is_whole());
    }
    weir.wait_until_idle().await;
}

#[tokio::test]
async fn closing_at_the_last_event_is_not_leaving() {
    let (weir, mut engine) = setup("").await;
    let (mut answer, mut exchange) = weir.open_stream("sdk", &mut engine).await;
    exchange.chunk([STOP, USAGE, DONE].concat()).await;
    answer.until("[DONE]").await;
    drop(answer);
    assert_eq!(weir.ending("sdk").await, "complete - 200");
}

/// Streams until the gateway hangs up.
async fn flood(exchange: Exchange) {
    let (mut exchange, event) = (exchange.begin_stream().await, token(&"x".repeat(50_000)));
    soon(async { while exchange.chunk(&event).await {} }).await;
}

#[tokio::test]
async fn a_client_that_never_reads_is_cut_off_and_the_time_is_its_own() {
    let (weir, mut engine) = setup("[timeouts]\ndeliver = '1s'").await;
    let _socket = weir.raw("deaf", &format!("content-length: {}\r\n\r\n{STREAM}", STREAM.len())).await;
    flood(engine.next().await).await;
    assert_eq!(weir.ending("deaf").await, "client_gone stopped_reading 200");
    assert!(weir.record("deaf").await.phases.deliver_ms >= 500.0);

    let _unread = weir.chat_with("deaf2", &[(":h2", "")], STREAM);
    flood(engine.next().await).await;
    assert_eq!(weir.ending("deaf2").await, "client_gone stopped_reading 200");
    weir.wait_until_idle().await;
}

#[tokio::test]
async fn a_timeout_frees_the_engine_even_when_the_client_never_reads() {
    let (weir, mut engine) = setup("[timeouts]\ninference = '1s'\ndeliver = '1h'").await;
    let socket = weir.raw("deaf", &format!("content-length: {}\r\n\r\n{STREAM}", STREAM.len())).await;
    flood(engine.next().await).await;
    drop(socket);
    assert_eq!(weir.ending("deaf").await, "timeout inference_timeout 200");
}
