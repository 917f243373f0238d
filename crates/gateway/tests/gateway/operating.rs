//! Reloads, operators' actions and the shutdown.

use serde_json::json;

use crate::support::*;

fn backends(engines: &[&Engine]) -> String {
    engines.iter().map(|engine| format!("[[backends]]\nurl = '{}'\n", engine.address)).collect()
}

#[tokio::test]
async fn a_reload_keeps_streams_and_moves_the_queue_to_a_new_backend() {
    let (weir, mut old) = setup("max_concurrency = 1").await;
    let (stream, exchange) = weir.open_stream("running", &mut old).await;
    let waiting = weir.chat("waiting", CHAT);
    weir.wait_until_queued(1).await;
    let mut new = Engine::serving("m").await;
    assert!(weir.reload(&backends(&[&new])));
    new.next().await.reply(200, REPLY).await;
    assert_eq!(waiting.answer().await.text().await, REPLY);
    exchange.finish_stream().await;
    assert!(stream.text().await.ends_with(DONE));
    let page = weir.wait_for("/api/v1/engines", |page| page["engines"].as_array().unwrap().len() == 1).await;
    assert_eq!(page["engines"][0]["name"], new.address.to_string());
}

#[tokio::test]
async fn a_bad_reload_changes_nothing_and_says_why() {
    let (weir, mut engine) = setup("").await;
    let listed = backends(&[&engine]);
    for (bad, cause) in [
        (format!("observ = true\n{listed}"), "line 1: unknown key"),
        (format!("tenants.a.keys = ['file:/no/such/file']\n{listed}"), "/no/such/file"),
        (format!("tls.ca = '/no/such/ca'\n{listed}"), "tls.ca"),
        (String::new(), "no backend"),
    ] {
        assert!(!weir.reload(&bad));
        let status = weir.admin("/api/v1/status").await.json().await;
        assert!(status["reload_error"].as_str().unwrap().contains(cause), "{status}");
        let sent = weir.chat("a", CHAT);
        engine.next().await.reply(200, REPLY).await;
        assert_eq!(sent.answer().await.status, 200);
    }
    assert_eq!(weir.metric("config_reload_failed").await, 1.0);
    assert!(weir.reload(&listed));
    assert_eq!(weir.metric("config_reload_failed").await, 0.0);
}

#[tokio::test]
async fn an_action_outlasts_a_reload_until_the_file_changes_the_same_key() {
    let (weir, engine) = setup("").await;
    let listed = backends(&[&engine]);
    weir.act(json!({"action": "throttle", "tenant": "a", "max_concurrency": 1})).await;
    weir.act(json!({"action": "pause", "tenant": "a"})).await;
    assert!(weir.reload(&format!("tenants.a.tokens_per_minute = 5\n{listed}")));
    assert_eq!(weir.metric("operator_changes").await, 2.0);
    assert!(weir.reload(&format!("tenants.a.max_concurrency = 5\n{listed}")));
    assert_eq!(weir.metric("operator_changes").await, 1.0);
    assert_eq!(weir.chat_with("a", &[("x-weir-tenant", "a")], CHAT).error().await, (429, "paused".into()));
    assert_eq!(weir.send("POST /tokenize", &[("x-weir-tenant", "a")], CHAT).error().await.0, 429);
    weir.act(json!({"action": "resume", "tenant": "a"})).await;
    assert_eq!(weir.metric("operator_changes").await, 0.0);
}

#[tokio::test]
async fn a_drained_backend_gets_nothing_until_it_is_resumed_and_both_are_in_the_ledger() {
    let (weir, mut engine) = setup("").await;
    let name = engine.address.to_string();
    assert_eq!(weir.act(json!({"action": "drain", "backend": name})).await.status, 200);
    let _sent = weir.chat("a", CHAT);
    weir.wait_until_queued(1).await;
    let unready = weir.admin("/readyz").await;
    assert_eq!((unready.status, &*unready.text().await), (503, "every healthy backend is drained\n"));
    weir.act(json!({"action": "resume", "backend": name})).await;
    engine.next().await;
    let is_action = |event: &&serde_json::Value| event["kind"] == "action" && event["backend"] == name;
    weir.wait_for("/api/v1/events", |page| {
        page["events"].as_array().unwrap().iter().filter(is_action).count() == 2
    })
    .await;
}

#[tokio::test]
async fn a_cancelled_request_ends_for_client_and_engine_wherever_it_is() {
    let (other, mut engine) = (Engine::serving("m").await, Engine::serving("m").await);
    let weir = Weir::ready("max_concurrency = 1", &[&engine, &other]).await;
    let cancel = async |id| assert_eq!(weir.act(json!({"action": "cancel", "id": id})).await.status, 200);
    let sent = weir.chat("sent", CHAT);
    let mut exchange = engine.next().await;
    cancel("sent").await;
    let answer = sent.answer().await;
    assert_eq!((answer.status, answer.header("x-should-retry")), (503, "false"));
    exchange.closed().await;
    assert!(other.has_no_request());

    weir.act(json!({"action": "drain", "backend": other.address.to_string()})).await;
    let (stream, mut exchange) = weir.open_stream("streaming", &mut engine).await;
    let waiting = weir.chat("waiting", CHAT);
    weir.wait_until_queued(1).await;
    cancel("waiting").await;
    assert_eq!(waiting.error().await, (503, "cancelled".into()));
    cancel("streaming").await;
    assert!(stream.text().await.contains("cancelled"));
    exchange.closed().await;
    assert_eq!(weir.ending("streaming").await, "stream_broken cancelled 200");
    weir.wait_until_idle().await;
}

#[tokio::test]
async fn observing_one_class_lets_its_queue_go() {
    let (weir, mut engine) = setup("max_concurrency = 1").await;
    let _running = weir.open_stream("running", &mut engine).await;
    let _waiting = [weir.chat("standard", CHAT), weir.chat_with("batch", &[("x-weir-class", "batch")], CHAT)];
    weir.wait_until_queued(2).await;
    weir.act(json!({"action": "observe", "class": "batch"})).await;
    assert_eq!(engine.next().await.header("x-request-id"), Some("batch"));
    weir.wait_until_queued(1).await;
    weir.act(json!({"action": "enforce"})).await;
    assert_eq!(weir.metric("operator_changes").await, 0.0);
}

#[tokio::test]
async fn a_wrong_action_is_named_and_does_nothing() {
    let (weir, _engine) = setup("tenants.acme.keys = ['k']").await;
    for (action, status, cause) in [
        (json!({"action": "pause", "tenant": "acne"}), 404, "did you mean \"acme\""),
        (json!({"action": "drain", "backend": "x"}), 404, "unknown backend"),
        (json!({"action": "observe", "class": "x"}), 404, "unknown class"),
        (json!({"action": "cancel", "id": "x"}), 404, "no open request"),
        (json!({"action": "throttle", "tenant": "acme"}), 400, "tokens_per_minute"),
        (json!({"action": "throttle", "tenant": "acme", "max_concurrency": 0}), 400, "nonzero"),
        (json!({"action": "explode"}), 400, "drain"),
    ] {
        let answer = weir.act(action).await;
        assert_eq!(answer.status, status);
        assert!(answer.json().await["error"]["message"].as_str().unwrap().contains(cause), "{cause}");
    }
    assert_eq!(weir.metric("operator_changes").await, 0.0);
}

#[tokio::test]
async fn readiness_fails_while_requests_are_still_taken() {
    let (weir, mut engine) = setup("timeouts.unready = '1h'").await;
    let (listen, admin) = (weir.handle.listen, weir.handle.admin);
    let serve_one = async {
        eventually(async || (send(admin, "GET /readyz", &[], "").answer().await.status == 503).then_some(()))
            .await;
        let sent = send(listen, "POST /v1/chat/completions", &[], CHAT);
        engine.next().await.reply(200, REPLY).await;
        assert_eq!(sent.answer().await.text().await, REPLY);
    };
    weir.handle.shutdown_unless(serve_one).await;
    assert!(tokio::net::TcpStream::connect(listen).await.is_err());
}

#[tokio::test]
async fn a_reload_renames_the_models_of_an_engine_that_lists_none() {
    let engine = Engine::serving("m").await;
    engine.set_page("/v1/models", 401, "{}");
    let config = |model| format!("{}models = ['{model}']", backends(&[&engine]));
    let weir = Weir::ready(&config("old"), &[]).await;
    assert!(weir.reload(&config("new")));
    weir.wait_for("/api/v1/engines", |page| page["engines"][0]["models"] == json!(["new"])).await;
}

#[tokio::test]
async fn a_stored_response_does_not_pass_to_the_backend_that_takes_its_holders_place() {
    let (weir, mut holder) = setup("").await;
    let sent = weir.send("POST /v1/responses", &[], r#"{"model":"m","input":"x"}"#);
    holder.next().await.reply(200, r#"{"id":"resp_1","object":"response","status":"completed"}"#).await;
    sent.answer().await.text().await;
    let (first, second) = (Engine::serving("m").await, Engine::serving("m").await);
    for engines in [&[&first][..], &[&first, &second], &[&first, &second, &holder]] {
        assert!(weir.reload(&backends(engines)));
    }
    let _sent = weir.send("GET /v1/responses/resp_1", &[], "");
    holder.next().await;
}
