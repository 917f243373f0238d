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
async fn a_tenant_cannot_take_a_place_in_the_engines_queue_above_its_class() {
    let (body, edited) = (r#"{"priority":-9,"model":"m","priorit\u0079":-9}"#, r#"{"model":"m"}"#);
    let part = |name| format!("--x\r\ncontent-disposition: form-data; name=\"{name}\"\r\n\r\nm\r\n");
    let [form, edited_form] =
        [part("priority"), String::new()].map(|it| format!("preamble\r\n{it}{}--x--\r\n", part("model")));
    let top = format!("{KEYS}max_class = 'interactive'");
    for (config, key, is_kept) in [(&*top, "key-of-a", false), (&top, "key-of-b", true), ("", "any", true)] {
        let (weir, mut engine) = setup(config).await;
        for (target, body, edited) in [
            ("POST /v1/chat/completions", body, edited),
            ("POST /generate", body, edited),
            ("POST /tokenize", body, edited),
            ("POST /v1/audio/transcriptions", &form, &edited_form),
        ] {
            let headers = [("x-api-key", key), ("x-vllm-priority", "-9"), ("x-override-priority", "9")];
            let sent = weir.send(target, &headers, body.to_owned());
            let exchange = engine.next().await;
            assert_eq!(exchange.body, if is_kept { body } else { edited }.as_bytes());
            assert_eq!(exchange.head.matches("-priority").count(), 2 * usize::from(is_kept));
            exchange.reply(200, REPLY).await;
            sent.answer().await.text().await;
        }
    }
}

#[tokio::test]
async fn a_caller_whose_class_is_lowered_is_told_which_it_got() {
    let (weir, mut engine) = setup(&format!("{KEYS}max_class = 'interactive'")).await;
    for (key, asked, told) in [
        ("key-of-a", "interactive", Some("standard")),
        ("key-of-a", "batch", None),
        ("key-of-b", "interactive", None),
    ] {
        let sent = weir.send(
            "POST /v1/chat/completions",
            &[("x-api-key", key), ("x-weir-class", asked)],
            CHAT.to_owned(),
        );
        engine.next().await.reply(200, REPLY).await;
        let answer = sent.answer().await;
        assert_eq!(answer.headers.get("x-weir-class").map(|class| class.to_str().unwrap()), told);
    }
}

#[tokio::test]
async fn a_key_stops_working_however_it_is_taken_out_and_the_gateway_stays_closed() {
    let (directory, engine) = (tempfile::tempdir().unwrap(), Engine::serving("m").await);
    let (path, backend) =
        (directory.path().join("keys"), format!("[[backends]]\nurl = '{}'", engine.address));
    let from_file = format!("tenants.a.keys = ['file:{}']", path.display());
    for (left, config, is_reloaded) in [
        (Some(""), &*from_file, true),
        (Some("\r\n# k was revoked\r\n#k\r\n"), &from_file, true),
        (Some("other # not k"), &from_file, true),
        (Some("k"), "tenants.a.keys = []", true),
        (Some("k"), "", true),
        (None, &from_file, false),
        (Some("not a key"), &from_file, false),
        (Some(""), "not TOML", false),
    ] {
        std::fs::write(&path, "# for the team\n\nk  # Ann's\n").unwrap();
        let weir = Weir::ready(&from_file, &[&engine]).await;
        let status = async |key| weir.send("GET /v1/models", &[("x-api-key", key)], "").answer().await.status;
        assert_eq!(status("k").await, 200);
        left.map_or_else(|| std::fs::remove_file(&path), |text| std::fs::write(&path, text)).unwrap();
        assert_eq!(weir.reload(&format!("{config}\n{backend}")), is_reloaded, "{left:?}");
        assert_eq!([status("k").await, status("#k").await, status("").await], [401; 3], "{left:?} {config}");
    }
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
