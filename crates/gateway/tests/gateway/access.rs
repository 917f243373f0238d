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
async fn one_tenant_can_neither_read_nor_claim_anothers_stored_response() {
    let (weir, mut engine) = setup(KEYS).await;
    let as_b = [("authorization", "Bearer key-of-b")];
    for (caller, body) in [
        ([AS_A], r#"{"model":"m","input":"x"}"#),
        (as_b, r#"{"model":"m","input":"x","request_id":"resp_1","store":false}"#),
    ] {
        let sent = weir.send("POST /v1/responses", &caller, body);
        engine.next().await.reply(200, r#"{"id":"resp_1","object":"response","status":"completed"}"#).await;
        sent.answer().await.text().await;
    }
    assert_eq!(weir.send("GET /v1/responses/resp_1", &as_b, "").answer().await.status, 404);
    let follow_up =
        weir.send("POST /v1/responses", &as_b, r#"{"model":"m","previous_response_id":"resp_1"}"#);
    assert_eq!(follow_up.answer().await.status, 404);
    assert!(engine.has_no_request());
    let _own = (weir.send("GET /v1/responses/resp_1", &[AS_A], ""), engine.next().await);
}

#[tokio::test]
async fn a_rotated_key_applies_from_the_reload() {
    let (weir, mut engine) = setup(KEYS).await;
    let backend = format!("backends = [{{ url = '{}', api_key = 'up' }}]", engine.address);
    assert!(weir.reload(&format!("{backend}\ntenants.a.keys = ['new']")));
    assert_eq!(weir.chat_with("old", &[AS_A], CHAT).error().await.0, 401);
    let _sent = weir.chat_with("new", &[("x-api-key", "new")], CHAT);
    assert_eq!(engine.next().await.header("authorization"), Some("Bearer up"));
}

#[tokio::test]
async fn a_tenant_header_counts_only_from_a_listed_address() {
    for (listed, expected) in [("127.0.0.0/8", "red"), ("10.0.0.0/8", "default")] {
        let (weir, mut engine) = setup(&format!("access.trusted_proxies = ['{listed}']")).await;
        let _sent = weir.chat_with("a", &[("x-weir-tenant", "red"), ("x-forwarded-for", "10.0.0.1")], CHAT);
        engine.next().await.reply(200, REPLY).await;
        assert_eq!(weir.record("a").await.tenant, expected);
    }
}

#[tokio::test]
async fn only_listed_pages_may_call_and_they_can_read_our_refusals() {
    let (weir, engine) = setup(&format!("access.cors_origins = ['https://*.example.com/']\n{KEYS}")).await;
    let (listed, unlisted) = (("origin", "https://app.example.com"), ("origin", "https://example.com.evil"));
    let asking = [listed, ("access-control-request-headers", "authorization")];
    let preflight = weir.send("OPTIONS /v1/chat/completions", &asking, "").answer().await;
    assert_eq!((preflight.status, preflight.header("access-control-allow-headers")), (204, "authorization"));
    let keyless = weir.chat_with("a", &[listed], CHAT).answer().await;
    assert_eq!((keyless.status, keyless.header("access-control-allow-origin")), (401, listed.1));
    for target in ["OPTIONS /v1/chat/completions", "POST /v1/chat/completions", "POST /tokenize"] {
        let answer = weir.send(target, &[unlisted, AS_A], CHAT).answer().await;
        assert!(answer.status == 403 && !answer.headers.contains_key("access-control-allow-origin"));
    }
    assert!(engine.has_no_request());
}

#[tokio::test]
async fn the_admin_port_judges_token_host_and_site() {
    let access = "access = { admin_token = 'all', read_token = 'look', admin_hosts = ['*.ops'] }";
    let weir = Weir::start(access, &[&Engine::serving("m").await]).await;
    let (all, look) = (("authorization", "Bearer all"), ("authorization", "Bearer look"));
    let (read, write, own_host) = ("GET /api/v1/status", "POST /api/v1/events", ("host", "weir.ops:8401"));
    for (target, headers, expected) in [
        ("GET /healthz", &[("host", "elsewhere")][..], 200),
        ("GET /", &[], 401),
        ("GET /metrics", &[], 401),
        ("GET /no/such/route", &[], 401),
        (read, &[("authorization", "Bearer al")], 401),
        (read, &[look], 200),
        // anyone:look
        (read, &[("authorization", "Basic YW55b25lOmxvb2s=")], 200),
        (write, &[look], 403),
        (write, &[all], 201),
        (read, &[all, ("host", "rebound.example.com")], 403),
        (read, &[all, ("host", "[::1]:8401")], 200),
        (write, &[all, own_host, ("origin", "http://weir.ops:8401")], 201),
        (write, &[all, own_host, ("origin", "http://weir.ops:9999")], 403),
        (write, &[all, own_host, ("origin", "null")], 403),
        (write, &[all, ("sec-fetch-site", "same-site")], 403),
    ] {
        let answer = send(weir.handle.admin, target, headers, r#"{"text": "hi"}"#).answer().await;
        assert_eq!(answer.status, expected, "{target} {headers:?}");
    }
}
