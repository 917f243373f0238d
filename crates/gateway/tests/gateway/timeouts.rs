//! Each timeout has its own reason, and so has a shutdown.

use weir_ledger::Reader;
use weir_types::Reason;

use crate::support::*;

#[tokio::test]
async fn a_timeout_is_a_504_before_the_answer_and_an_error_event_in_it() {
    for name in ["total", "inference"] {
        let (weir, mut engine) = setup(&format!("[timeouts]\n{name} = '1500ms'")).await;
        let reason = format!("{name}_timeout");
        let (answer, mut streaming) = weir.open_stream("during", &mut engine).await;
        let sent = weir.chat("before", CHAT);
        let mut silent = engine.next().await;
        assert_eq!(sent.error().await, (504, reason.clone()));
        assert!(answer.text().await.contains(&reason));
        soon(async { tokio::join!(silent.closed(), streaming.closed()) }).await;
        assert_eq!(weir.ending("before").await, format!("timeout {reason} 504"));
        assert_eq!(weir.ending("during").await, format!("timeout {reason} 200"));
    }
}

#[tokio::test]
async fn a_stream_that_falls_silent_times_out() {
    let (weir, mut engine) = setup("[timeouts]\nidle = '300ms'").await;
    let (answer, _exchange) = weir.open_stream("a", &mut engine).await;
    assert!(answer.text().await.contains("idle_timeout"));
    assert_eq!(weir.ending("a").await, "timeout idle_timeout 200");
}

#[tokio::test]
async fn a_wait_ends_at_the_queue_timeout_or_the_callers_patience() {
    let (weir, mut engine) = setup("max_concurrency = 1\n[timeouts]\nqueue = '500ms'").await;
    let _running = weir.open_stream("first", &mut engine).await;
    assert_eq!(weir.chat("a", CHAT).error().await, (503, "queue_timeout".into()));
    assert!(weir.record("a").await.total_ms >= 500.0);
    let impatient = weir.chat_with("b", &[("x-weir-timeout-ms", "100")], CHAT);
    assert_eq!(impatient.error().await, (503, "patience_expired".into()));
}

#[tokio::test]
async fn a_body_that_stops_coming_times_out() {
    let (weir, _engine) = setup("[timeouts]\nreceive = '100ms'").await;
    let _socket = weir.raw("a", "content-length: 99\r\n\r\n{").await;
    assert_eq!(weir.ending("a").await, "timeout receive_timeout 408");
}

#[tokio::test]
async fn a_shutdown_lets_some_finish_ends_the_rest_and_records_all() {
    let (weir, mut engine) = setup("max_concurrency = 1\n[timeouts]\ndrain = '1h'").await;
    let (quick, quick_exchange) = weir.open_stream("quick", &mut engine).await;
    let slow = weir.chat("slow", STREAM);
    weir.wait_until_queued(1).await;
    let queued = weir.chat("queued", CHAT);
    weir.wait_until_queued(2).await;
    let _sending = weir.raw("sending", "content-length: 99\r\n\r\n{").await;
    weir.wait_for("/api/v1/status", |status| status["open"] == 4).await;

    let Weir { handle, directory } = weir;
    let (admin, (hurry, hurried)) = (handle.admin, tokio::sync::oneshot::channel());
    let shutdown = tokio::spawn(handle.shutdown_unless(async { hurried.await.unwrap() }));
    eventually(async || (send(admin, "GET /readyz", &[], "").answer().await.status == 503).then_some(()))
        .await;
    quick_exchange.finish_stream().await;
    assert!(quick.text().await.ends_with(DONE));
    let _slow_exchange = engine.next().await.begin_stream().await;
    let slow = slow.answer().await;
    hurry.send(()).unwrap();
    assert!(slow.text().await.contains("shutting_down"));
    assert_eq!(queued.error().await, (503, "shutting_down".into()));
    soon(shutdown).await.unwrap();

    let ledger = Reader::open(directory.path()).unwrap();
    let ending = |id| {
        ledger.record(id).unwrap().map(|record| (record.outcome.unwrap().as_str(), record.reason)).unwrap()
    };
    let cut = Some(Reason::ShuttingDown);
    let expected = [("complete", None), ("stream_broken", cut), ("refused", cut), ("refused", cut)];
    assert_eq!(["quick", "slow", "queued", "sending"].map(ending), expected);
}
