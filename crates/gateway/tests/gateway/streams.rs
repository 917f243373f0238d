//! Streams: their bytes, their timing, and how they really end.

use weir_types::Source;

use crate::support::*;

/// What the client gets when the engine sends `pieces` and ends its body.
async fn relayed(weir: &Weir, engine: &mut Engine, id: &str, request: &str, pieces: &[&[u8]]) -> String {
    let sent = weir.chat(id, request.to_owned());
    let mut exchange = engine.next().await.begin_stream().await;
    let answer = sent.answer().await;
    assert_eq!(answer.header("x-accel-buffering"), "no");
    for piece in pieces {
        exchange.chunk(piece).await;
        pass(1).await;
    }
    exchange.end_body().await;
    answer.text().await
}

#[tokio::test]
async fn a_stream_cut_at_any_byte_gives_the_same_bytes_and_counts() {
    let (weir, mut engine) = setup("").await;
    for line_end in ["\n", "\r\n"] {
        let [first, stop, usage, done] =
            [&token("你"), STOP, USAGE, DONE].map(|event| event.replace('\n', line_end));
        let wire = [&*first, &stop, &usage, &done].concat();
        for cut in 1..wire.len() {
            let (before, after) = wire.as_bytes().split_at(cut);
            let text = relayed(&weir, &mut engine, "cut", STREAM, &[before, after]).await;
            assert_eq!(text, [&*first, &stop, &done].concat(), "cut at {cut}");
        }
    }
    weir.wait_until_idle().await;
    let totals = &weir.admin("/api/v1/status").await.json().await["totals"];
    assert_eq!(totals["output_tokens"], 3 * totals["requests"].as_u64().unwrap());
}

#[tokio::test]
async fn only_a_client_that_asked_for_usage_sees_it() {
    let (weir, mut engine) = setup("").await;
    let wire = [&token("a"), STOP, USAGE, DONE].concat();
    for asked in [false, true] {
        let request =
            format!(r#"{{"model":"m","stream":true,"stream_options":{{"include_usage":{asked}}}}}"#);
        let text = relayed(&weir, &mut engine, &asked.to_string(), &request, &[wire.as_bytes()]).await;
        assert_eq!(text, if asked { wire.clone() } else { wire.replace(USAGE, "") });
        assert_eq!(weir.record(&asked.to_string()).await.tokens_source, Source::Reported);
    }
}

#[tokio::test]
async fn the_one_edit_asks_for_usage_and_can_be_turned_off() {
    for asks in [true, false] {
        let (weir, mut engine) = setup(&format!("ask_usage = {asks}")).await;
        let _sent = weir.chat("a", STREAM);
        let body = String::from_utf8(engine.next().await.body).unwrap();
        assert_eq!(body.contains(r#""include_usage":true"#), asks);
        assert_eq!(body.replace(r#","stream_options":{"include_usage":true}"#, ""), STREAM);
    }
}

#[tokio::test]
async fn cumulative_usage_is_not_summed_and_hides_no_content() {
    let (weir, mut engine) = setup("").await;
    let event = |n| {
        token("a").replace("}]}", &format!(r#"}}],"usage":{{"prompt_tokens":7,"completion_tokens":{n}}}}}"#))
    };
    let wire = [&event(1), &event(2), &event(3), STOP, DONE].concat();
    assert_eq!(relayed(&weir, &mut engine, "a", STREAM, &[wire.as_bytes()]).await, wire);
    assert_eq!(weir.record("a").await.output_tokens, 3);
}

#[tokio::test]
async fn each_event_is_flushed_and_only_tokens_are_timed() {
    let (weir, mut engine) = setup("[classes.standard]\nttft = '100ms'").await;
    let sent = weir.chat_with("timed", &[(":h2", "")], STREAM);
    let mut exchange = engine.next().await.begin_stream().await;
    exchange.chunk(": ping\n\ndata: {\"choices\":[{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n").await;
    let mut answer = sent.answer().await;
    answer.until("assistant").await;
    for (silence_ms, text) in [(200, "one"), (50, "two"), (50, "three")] {
        pass(silence_ms).await;
        exchange.chunk(token(text)).await;
        answer.until(text).await;
    }
    pass(200).await;
    exchange.chunk([STOP, USAGE, DONE].concat()).await;
    exchange.end_body().await;
    answer.text().await;
    let record = weir.record("timed").await;
    let (ttft, tpot) = (record.ttft_ms.unwrap(), record.tpot_ms.unwrap());
    assert!(ttft >= 200.0 && tpot >= 50.0 && record.max_gap_ms.unwrap() >= 50.0, "{record:?}");
    assert!(ttft + 2.0 * tpot + 199.0 <= record.total_ms, "{record:?}");
    assert_eq!((record.first_token_late, record.within_objective), (true, Some(false)));
}

#[tokio::test]
async fn an_error_event_under_a_200_is_a_failure_and_not_a_fast_success() {
    let (weir, mut engine) = setup("").await;
    let wire = ["data: {\"error\":{\"message\":\"x\",\"code\":500}}\n\n", DONE].concat();
    assert_eq!(relayed(&weir, &mut engine, "a", STREAM, &[wire.as_bytes()]).await, wire);
    assert_eq!(weir.ending("a").await, "upstream_error error_event 200");
    assert!(!weir.admin("/metrics").await.text().await.contains("tokenweir_request_duration_seconds"));
}

#[tokio::test]
async fn a_stream_that_stops_short_ends_with_an_error_event() {
    let (weir, mut engine) = setup("").await;
    for reason in ["ended_early", "connection_lost"] {
        let (answer, mut exchange) = weir.open_stream(reason, &mut engine).await;
        exchange.chunk([&token("b"), "data: {\"half"].concat()).await;
        if reason == "ended_early" {
            exchange.end_body().await;
        } else {
            drop(exchange);
        }
        let text = answer.text().await;
        let error = text.strip_prefix(&token("b")).unwrap();
        assert!(
            error.starts_with("data: {\"error\"") && error.contains(reason) && !error.contains("DONE"),
            "{error}"
        );
        assert_eq!(weir.ending(reason).await, format!("stream_broken {reason} 200"));
        let record = weir.record(reason).await;
        assert_eq!((record.output_tokens, record.tokens_source), (2, Source::Estimated));
    }
}

#[tokio::test]
async fn an_engine_that_keeps_its_body_open_after_the_last_event_holds_nobody() {
    let (weir, mut engine) = setup("").await;
    let (answer, mut exchange) = weir.open_stream("a", &mut engine).await;
    exchange.chunk([STOP, DONE].concat()).await;
    assert_eq!(answer.text().await, [STOP, DONE].concat());
    assert_eq!(weir.ending("a").await, "complete - 200");
}
