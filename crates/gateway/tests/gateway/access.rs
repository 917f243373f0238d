//! Tenant keys, and engines that want a key of their own.

use crate::support::*;

const KEYS: &str = "[tenants.a]\nkeys = ['key-of-a']\n[tenants.b]\nkeys = ['key-of-b']\n";
const AS_A: (&str, &str) = ("authorization", "Bearer key-of-a");

#[tokio::test]
async fn a_tenants_key_is_required_and_never_reaches_the_engine() {
    let (weir, mut engine) = setup(KEYS).await;
    assert_eq!(weir.chat("keyless", CHAT).error().await, (401, "invalid_api_key".into()));
    assert_eq!(weir.ending("keyless").await, "invalid invalid_api_key 401");
    assert_eq!(weir.send("GET /v1/models", &[], "").answer().await.status, 401);
    assert_eq!(weir.send("GET /health", &[], "").answer().await.status, 200);
    for target in ["POST /v1/chat/completions", "POST /tokenize"] {
        let _sent = weir.send(target, &[AS_A, ("x-api-key", "key-of-a")], CHAT);
        assert!(!engine.next().await.head.contains("key-of-a"));
    }
}

#[tokio::test]
async fn a_backends_own_key_replaces_the_callers() {
    let mut engine = Engine::serving("m").await;
    let weir = Weir::ready(&format!("[[backends]]\nurl = '{}'\napi_key = 'up'", engine.address), &[]).await;
    let _sent = weir.chat_with("a", &[("authorization", "Bearer mine")], CHAT);
    let exchange = engine.next().await;
    assert!(exchange.header("authorization") == Some("Bearer up") && !exchange.head.contains("mine"));
}

#[tokio::test]
async fn an_engine_that_refuses_our_poll_is_still_ready_and_served() {
    let mut engine = Engine::serving("m").await;
    engine.set_page("/v1/models", 401, "{}");
    let weir = Weir::ready("", &[&engine]).await;
    assert_eq!(weir.admin("/readyz").await.status, 200);
    assert_eq!(weir.send("GET /v1/models", &[], "").answer().await.status, 401);
    let _sent = weir.chat("a", CHAT);
    engine.next().await.reply(200, REPLY).await;
    assert_eq!(weir.ending("a").await, "complete - 200");
}

#[tokio::test]
async fn one_tenant_cannot_read_anothers_stored_response() {
    let (weir, mut engine) = setup(KEYS).await;
    let sent = weir.send("POST /v1/responses", &[AS_A], r#"{"model":"m","input":"x"}"#);
    engine.next().await.reply(200, r#"{"id":"resp_1","object":"response","status":"completed"}"#).await;
    sent.answer().await.text().await;
    let as_b = [("authorization", "Bearer key-of-b")];
    assert_eq!(weir.send("GET /v1/responses/resp_1", &as_b, "").answer().await.status, 404);
    let follow_up =
        weir.send("POST /v1/responses", &as_b, r#"{"model":"m","previous_response_id":"resp_1"}"#);
    assert_eq!(follow_up.answer().await.status, 404);
    assert!(engine.has_no_request());
}
