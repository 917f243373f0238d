//! Named keys, budgets, aliases and the developers' view.

use serde_json::{Value, json};

use crate::support::*;

const PRICES: &str = "prices.m = { prompt = 1000, cached = 100, output = 2000 }\n";

impl Weir {
    async fn manage(&self, target: &str, body: Value) -> (u16, Value) {
        let answer = send(self.handle.admin, target, &[], body.to_string()).answer().await;
        (answer.status, answer.json().await)
    }

    async fn add_key(&self, tenant: &str, name: &str, mut terms: Value) -> String {
        (terms["tenant"], terms["name"]) = (json!(tenant), json!(name));
        let (status, made) = self.manage("POST /api/v1/keys", terms).await;
        assert_eq!(status, 200, "{made}");
        made["key"].as_str().unwrap().into()
    }

    /// It is served, for 7 prompt and 3 output tokens.
    async fn use_key(&self, engine: &mut Engine, key: &str, id: &str) {
        let sent = self.chat_with(id, &[("x-api-key", key)], CHAT);
        engine.next().await.reply(200, REPLY).await;
        assert_eq!(sent.answer().await.text().await, REPLY);
        self.record(id).await;
    }

    async fn with_key(&self, key: &str, path: &str) -> (u16, Value) {
        let answer = self.send(&format!("GET {path}"), &[("x-api-key", key)], "").answer().await;
        (answer.status, answer.json().await)
    }

    async fn refusal(&self, key: &str) -> (u16, String) {
        self.chat_with("refused", &[("x-api-key", key)], CHAT).error().await
    }
}

#[tokio::test]
async fn a_key_works_from_its_making_to_its_revoking_over_restarts_and_is_stored_nowhere() {
    let (weir, mut engine) = setup("").await;
    let key = weir.add_key("acme/eu", "ann", json!({})).await;
    assert_eq!(weir.refusal("other").await.0, 401);
    assert_eq!(weir.record("refused").await.tenant, "(unknown)");
    assert_eq!(weir.manage("POST /api/v1/keys", json!({"tenant": "acme/eu", "name": "ann"})).await.0, 409);
    assert_eq!(weir.act(json!({"action": "resume", "tenant": "acme/eu"})).await.status, 200);

    let weir = weir.restart("", &[&engine]).await;
    let sent = weir.chat_with("first", &[("authorization", &format!("Bearer {key}"))], CHAT);
    let exchange = engine.next().await;
    assert!(!exchange.head.contains(&key));
    exchange.reply(200, REPLY).await;
    sent.answer().await.text().await;
    let record = weir.record("first").await;
    assert_eq!((record.tenant.as_str(), record.key.as_deref()), ("acme/eu", Some("ann")));
    let by_key = "/api/v1/report?by=key&key=ann";
    weir.wait_for(by_key, |report| report["groups"][0]["requests"] == 1).await;
    weir.wait_for("/api/v1/requests?key=ann&order=slowest", |list| list["requests"][0]["id"] == "first")
        .await;
    let listed = weir.admin("/api/v1/keys").await.text().await;
    assert!(listed.contains("ann") && !listed.contains(&key) && !listed.contains("hash"));

    assert_eq!(weir.manage("DELETE /api/v1/keys/acme%2Feu/ann", json!({})).await.0, 200);
    assert_eq!(weir.manage("DELETE /api/v1/keys/acme%2Feu/ann", json!({})).await.0, 404);
    assert_eq!(weir.refusal(&key).await.0, 401);
    let weir = weir.restart("", &[&engine]).await;
    assert_eq!([weir.refusal(&key).await.0, weir.refusal("").await.0], [401; 2]);
    for file in std::fs::read_dir(weir.directory.path()).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(memchr::memmem::find(&bytes, key.as_bytes()).is_none());
    }
}

#[tokio::test]
async fn a_key_expires_and_the_configs_keys_go_on_beside_it() {
    let (weir, mut engine) = setup("tenants.etl.keys = ['from-config']").await;
    let key = weir.add_key("acme", "ann", json!({"expires_in": "300ms"})).await;
    weir.wait_for("/api/v1/keys", |list| list["keys"][0]["state"] == "expired").await;
    assert_eq!(weir.refusal(&key).await.0, 401);
    weir.use_key(&mut engine, "from-config", "etl").await;
    weir.manage("PATCH /api/v1/keys/acme/ann", json!({"expires_at": null})).await;
    weir.use_key(&mut engine, &key, "extended").await;
    for bad in [
        json!({"name": ".."}),
        json!({"name": "a\nb"}),
        json!({"name": "b", "budget": {"cost": 1}}),
        json!({}),
    ] {
        let mut body = bad;
        body["tenant"] = json!("acme");
        assert_eq!(weir.manage("POST /api/v1/keys", body).await.0, 400);
    }
}

#[tokio::test]
async fn a_spent_budget_refuses_the_new_and_the_waiting_but_cuts_no_answer_and_outlives_a_restart() {
    let config = "time_zone = 'Asia/Shanghai'\nmax_concurrency = 2\nalerts.interval = '100ms'\n\
        tenants.acme = { keys = ['k'], budget = { tokens = 20 } }";
    let (weir, mut engine) = setup(config).await;
    let key = [("x-api-key", "k")];
    weir.use_key(&mut engine, "k", "1").await;
    let long = (weir.chat_with("long", &key, STREAM), engine.next().await.begin_stream().await);
    let last = (weir.chat_with("last", &key, CHAT), engine.next().await);
    let next = weir.chat_with("next", &key, CHAT);
    weir.wait_until_queued(1).await;
    let waiting = weir.chat_with("waiting", &key, CHAT);
    weir.wait_until_queued(2).await;
    last.1.reply(200, REPLY).await;
    last.0.answer().await.text().await;
    assert_eq!(waiting.error().await, (429, "budget_exhausted".into()));
    long.1.finish_stream().await;
    assert!(long.0.answer().await.text().await.ends_with(DONE));
    drop(next);
    let alerts = weir.wait_for("/api/v1/alerts", |alerts| alerts["firing"][0]["rule"] == "budget").await;
    assert!(
        alerts["firing"][0]["summary"].as_str().unwrap().starts_with("Tenant acme: it has spent"),
        "{alerts}"
    );

    let weir = weir.restart(config, &[&engine]).await;
    let refused = weir.chat_with("later", &key, CHAT).answer().await;
    assert_eq!((refused.status, refused.header("x-should-retry")), (429, "false"));
    assert!(!refused.headers.contains_key("retry-after"));
    let body = refused.json().await;
    assert!(body["renews_at"].as_str().unwrap().ends_with("T16:00:00Z"), "{body}");
    assert!(
        body["error"]["message"].as_str().unwrap().contains("acme has spent its budget of 20 tokens a month")
    );
}

#[tokio::test]
async fn the_list_of_keys_shows_what_their_tenant_has_spent() {
    let (weir, mut engine) = setup("tenants.acme.budget = { tokens = 100, per = 'day' }").await;
    let ann = weir.add_key("acme", "ann", json!({})).await;
    weir.use_key(&mut engine, &ann, "used").await;
    let listed = &weir.admin("/api/v1/keys").await.json().await["keys"][0];
    assert_eq!((&listed["budget"], &listed["tenant_budget"]["left"]), (&Value::Null, &json!(90.0)));
}

#[tokio::test]
async fn a_keys_budget_in_cost_prices_cached_tokens_and_can_lower_its_class() {
    let (weir, mut engine) = setup(PRICES).await;
    let budget = json!({"budget": {"cost": 0.01, "per": "day", "when_spent": "batch"}});
    let (ann, bob) =
        (weir.add_key("acme", "ann", budget).await, weir.add_key("acme", "bob", json!({})).await);
    let sent = weir.chat_with("cached", &[("x-api-key", &ann)], CHAT);
    let usage = r#""prompt_tokens":7,"prompt_tokens_details":{"cached_tokens":5}"#;
    engine.next().await.reply(200, &REPLY.replace(r#""prompt_tokens":7"#, usage)).await;
    sent.answer().await.text().await;
    weir.record("cached").await;
    let left = weir.with_key(&ann, "/weir/usage").await.1["budgets"][0]["left"].as_f64().unwrap();
    assert!((left - 0.0015).abs() < 1e-9, "{left}");
    for (key, id, class) in
        [(&ann, "within", "standard"), (&ann, "past", "batch"), (&bob, "other", "standard")]
    {
        weir.use_key(&mut engine, key, id).await;
        assert_eq!(weir.record(id).await.class, class);
    }
}

#[tokio::test]
async fn a_caller_who_leaves_pays_only_for_the_prompt_that_the_engine_has_read() {
    let long =
        format!(r#"{{"model":"m","stream":true,"messages":[{{"content":"{}"}}]}}"#, "word ".repeat(200_000));
    for has_first_token in [false, true] {
        let (weir, mut engine) = setup(PRICES).await;
        let sent = weir.chat("left", long.clone());
        let mut exchange = engine.next().await.begin_stream().await;
        let mut answer = sent.answer().await;
        if has_first_token {
            exchange.chunk(token("first")).await;
            answer.until("first").await;
        }
        drop(answer);
        let record = weir.record("left").await;
        let (prompt, billed) = (u64::from(record.prompt_tokens.unwrap()), record.billed_tokens().0);
        assert!(if has_first_token { billed == prompt } else { billed < prompt / 2 }, "{billed} of {prompt}");
        assert_eq!((record.wasted_tokens().0, record.engine_tokens().0), (billed, billed));
        let cost = (1000.0 * billed as f64 + 2000.0 * f64::from(record.output_tokens)) / 1e6;
        assert!((record.cost.unwrap() - cost).abs() < 1e-9);
    }
}

#[tokio::test]
async fn a_reload_warns_of_an_alias_or_a_price_for_a_model_that_nobody_serves() {
    let (weir, engine) = setup("").await;
    let config = format!(
        "aliases = {{ a = 'm', b = 'typo', c = 'typo' }}\n{PRICES}prices.a = {{ prompt = 1, output = 1 }}\n[[backends]]\nurl = '{}'",
        engine.address
    );
    let reloaded = weir.handle.reloader().reload(weir_config::Config::parse(&config, &Default::default()));
    let warnings = reloaded.unwrap().warnings;
    assert!(
        matches!(&warnings[..], [alias, price] if alias.contains("\"typo\"") && price.contains("\"a\"")),
        "{warnings:?}"
    );
}

#[tokio::test]
async fn an_alias_leads_to_its_model_on_every_route_and_no_name_leads_past_a_keys_limit() {
    let config =
        "[aliases]\n'claude-*' = 'm'\n'*' = 'big'\n[[rules]]\nmatch.model = 'claude-haiku*'\nclass = 'batch'";
    let (weir, [mut engine, _big]) = pair(config, ["m", "big"]).await;
    let key = weir.add_key("acme", "ann", json!({"models": ["m*"]})).await;
    let headers = [("x-api-key", key.as_str()), ("x-request-id", "aliased")];
    let form =
        |model| format!("--b\r\ncontent-disposition: form-data; name=\"model\"\r\n\r\n{model}\r\n--b--\r\n");
    let json = |model| format!(r#"{{"model":"{model}", "messages":[]}}"#);
    for (path, asked, sent) in [
        ("/v1/messages/count_tokens", json("claude-sonnet-4-5"), json("m")),
        ("/v1/audio/transcriptions", form("claude-x"), form("m")),
        ("/v1/chat/completions", json("claude-haiku-4-5"), json("m")),
    ] {
        let request = weir.send(&format!("POST {path}"), &headers, asked);
        let exchange = engine.next().await;
        assert_eq!(String::from_utf8_lossy(&exchange.body), sent);
        exchange.reply(200, REPLY).await;
        request.answer().await.text().await;
    }
    let record = weir.record("aliased").await;
    let names = [record.requested_model.unwrap(), record.model.unwrap(), record.class];
    assert_eq!(names, ["claude-haiku-4-5", "m", "batch"]);

    for body in
        [json("big"), json("mx"), r#"{"messages":[]}"#.into(), r#"{"model":"m","model":"big"}"#.into()]
    {
        let refused = weir.send("POST /v1/chat/completions", &headers, body).answer().await;
        assert_eq!(refused.status, 403);
        assert!(refused.text().await.contains("these names work: claude-*, m\""));
    }
    let listed = weir.with_key(&key, "/v1/models").await.1;
    assert_eq!(listed["data"], json!([{"id": "m"}, {"id": "claude-*", "alias_of": "m"}]));
    assert_eq!(weir.with_key(&key, "/v1/models/claude-opus").await.1["id"], "claude-opus");
    assert_eq!(weir.with_key(&key, "/v1/models/big").await.0, 404);
}

#[tokio::test]
async fn a_404_for_a_model_lists_the_names_that_work_whoever_finds_it_unknown() {
    let (alone, mut engine) = setup("aliases.coder = 'm'").await;
    let (both, _engines) = pair("aliases.coder = 'm'", ["m", "n"]).await;
    let unknown = CHAT.replace(r#""m""#, r#""gpt-5-codex""#);
    let sent = [alone.chat("a", unknown.clone()), both.chat("b", unknown)];
    engine.next().await.reply(404, r#"{"error":{"message":"no"}}"#).await;
    for sent in sent {
        let answer = sent.answer().await;
        assert_eq!(answer.status, 404);
        assert!(answer.text().await.contains("these names work: coder, m"));
    }
    let (weir, _engines) = pair("aliases.coder = 'gone'", ["m", "n"]).await;
    let answer = weir.chat("c", CHAT.replace(r#""m""#, r#""coder""#)).answer().await;
    assert_eq!(answer.status, 404);
    assert!(answer.text().await.contains(r#"\"coder\" is an alias of the model \"gone\""#));
}

#[tokio::test]
async fn a_developer_sees_their_own_use_and_nothing_of_anyone_elses() {
    let (weir, mut engine) =
        setup("max_concurrency = 1\nprices.m = { prompt = 10000, output = 20000 }").await;
    assert_eq!(weir.with_key("", "/weir/usage").await.0, 404);
    let ann = weir.add_key("acme", "ann", json!({"budget": {"tokens": 100}})).await;
    let (bob, rival) =
        (weir.add_key("acme", "bob", json!({})).await, weir.add_key("rival", "ann", json!({})).await);
    let ahead = (
        weir.chat_with("theirs", &[("x-api-key", &rival)], STREAM),
        engine.next().await.begin_stream().await,
    );
    let slow = weir.chat_with("slow", &[("x-api-key", &ann)], CHAT);
    weir.wait_until_queued(1).await;
    pass(150).await;
    ahead.1.finish_stream().await;
    ahead.0.answer().await.text().await;
    engine.next().await.reply(200, REPLY).await;
    slow.answer().await.text().await;
    assert_eq!(weir.record("slow").await.blame[0].tenant, "rival");
    // A later request of another tenant with the same id must not hide it.
    weir.use_key(&mut engine, &rival, "slow").await;
    weir.use_key(&mut engine, &bob, "colleagues").await;

    let weir = weir.restart("", &[&engine]).await;
    let (_, usage) = weir.with_key(&ann, "/weir/usage").await;
    let figures =
        [&usage["prompt_tokens"], &usage["output_tokens"], &usage["cost"], &usage["budgets"][0]["left"]];
    assert_eq!(json!(figures), json!([7, 3, 0.13, 90.0]));
    let ((_, why), (_, list)) =
        (weir.with_key(&ann, "/weir/requests/slow").await, weir.with_key(&ann, "/weir/requests").await);
    assert_eq!((&why["held_by"], &why["own_tenant_share"]), (&json!("max_concurrency"), &json!(0.0)));
    assert_eq!(list["requests"], json!([why]));
    let seen = format!("{usage}{why}");
    assert!(["rival", "bob", &engine.address.to_string()].iter().all(|name| !seen.contains(name)), "{seen}");
    let never = weir.with_key(&ann, "/weir/requests/never").await;
    for id in ["theirs", "colleagues"] {
        assert_eq!(weir.with_key(&ann, &format!("/weir/requests/{id}")).await, never);
    }
    assert_eq!(never.0, 404);

    weir.manage("DELETE /api/v1/keys/acme/ann", json!({})).await;
    for path in ["/weir/usage", "/weir/requests", "/weir/requests/slow"] {
        assert_eq!(weir.with_key(&ann, path).await, weir.with_key("wrong", path).await);
        assert_eq!(weir.with_key(&ann, path).await.0, 401);
    }
    assert_eq!(weir.send("GET /weir/", &[], "").answer().await.status, 200);
}
