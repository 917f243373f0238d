//! Retries and degraded mode, as a client and an operator see them.

use serde_json::json;

use crate::support::*;

const NO_BUDGET: &str = "max_concurrency = 1\n[retries]\nbudget = 0\nreserve = 0\nover_budget = 'refuse'";
const RETRY: &[(&str, &str)] = &[("x-stainless-retry-count", "1")];

async fn has_series(weir: &Weir, series: &str) -> bool {
    weir.admin("/metrics")
        .await
        .text()
        .await
        .lines()
        .any(|line| line.strip_prefix("tokenweir_") == Some(series))
}

#[tokio::test]
async fn a_retry_past_the_budget_is_told_not_to_come_back() {
    let (weir, mut engine) = setup(NO_BUDGET).await;
    let _running = weir.open_stream("running", &mut engine).await;
    let answer = weir.chat_with("retry", RETRY, CHAT).answer().await;
    assert_eq!(answer.header("x-should-retry"), "false");
    assert!(answer.headers.contains_key("retry-after-ms"));
    assert_eq!(weir.ending("retry").await, "refused retry_budget 429");
    assert!(has_series(&weir, r#"retries_total{tenant="default",class="standard",model="m"} 1.0"#).await);
    assert!(has_series(&weir, "retries_over_budget_total 1.0").await);
}

#[tokio::test]
async fn a_repeat_with_no_header_is_a_retry_after_a_failure_of_the_same_tenants() {
    let (weir, mut engine) = setup("").await;
    for (id, tenant, status, is_retry) in
        [("1", "a", 200, false), ("2", "a", 500, false), ("3", "b", 200, false), ("4", "a", 200, true)]
    {
        let sent = weir.chat_with(id, &[("x-weir-tenant", tenant)], CHAT);
        engine.next().await.reply(status, REPLY).await;
        sent.answer().await.text().await;
        assert_eq!(weir.record(id).await.retry, is_retry, "{id}");
    }
    let report = weir.wait_for("/api/v1/report", |report| report["requests"] == 4).await;
    assert_eq!((&report["retries"], &report["amplification"]), (&json!(1), &json!(4.0 / 3.0)));
}

/// With `big` overloaded by two streams, which are given back to be kept open.
async fn degraded(config: &str, big: &mut Engine, small: &Engine) -> (Weir, impl Sized + use<>) {
    let config = format!(
        "max_concurrency = 1\n{config}\n[classes.standard.degrade]\nwait = '1ms'\nhold = '10m'\nmax_tokens = 8\nfallback_model = 'small'"
    );
    let weir = Weir::ready(&config, &[big, small]).await;
    assert!(has_series(&weir, r#"degraded_mode{class="standard"} 0.0"#).await);
    let load = (
        weir.open_stream("running", big).await,
        weir.chat_with("waiting", &[("idempotency-key", "k")], STREAM),
    );
    eventually(async || has_series(&weir, r#"degraded_mode{class="standard"} 1.0"#).await.then_some(()))
        .await;
    (weir, load)
}

#[tokio::test]
async fn a_degraded_answer_says_so_and_is_a_soft_failure() {
    let (mut big, mut small) = (Engine::serving("m").await, Engine::serving("small").await);
    let (weir, _load) = degraded("", &mut big, &small).await;
    let sent = weir.chat("degraded", STREAM);
    let exchange = small.next().await;
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&exchange.body).unwrap(),
        json!({"model": "small", "stream": true, "messages": [{"role": "user", "content": "secret prompt"}],
            "max_tokens": 8, "stream_options": {"include_usage": true}})
    );
    exchange.begin_stream().await.finish_stream().await;
    let answer = sent.answer().await;
    assert_eq!(answer.header("x-weir-degraded"), "max_tokens=8, model=small");
    answer.text().await;
    let record = weir.record("degraded").await;
    assert_eq!((record.degraded, record.model.as_deref(), record.max_tokens), (true, Some("small"), Some(8)));
    let counted =
        r#"soft_failures_total{tenant="default",class="standard",model="small",kind="degraded"} 1.0"#;
    assert!(has_series(&weir, counted).await);

    let failed = weir.chat("failed", CHAT);
    small.next().await.reply(400, "{}").await;
    assert!(!failed.answer().await.headers.contains_key("x-weir-degraded"));
    assert!(!weir.record("failed").await.degraded);
}

#[tokio::test]
async fn a_degraded_answer_is_neither_joined_nor_cached_and_a_full_one_still_is() {
    let (mut big, mut small) = (Engine::serving("m").await, Engine::serving("small").await);
    let (weir, _load) = degraded("sharing.cache = 'deterministic'", &mut big, &small).await;
    let body = r#"{"model":"m","temperature":0,"messages":[]}"#;
    let together = ["1", "2"].map(|id| weir.chat(id, body));
    for _ in 0..2 {
        small.next().await.reply(200, REPLY).await;
    }
    let later = async |small: &mut Engine| {
        let sent = weir.chat("3", body);
        small.next().await.reply(200, REPLY).await;
        sent.answer().await
    };
    let [first, second] = together;
    for answer in [first.answer().await, second.answer().await, later(&mut small).await] {
        assert!(
            answer.headers.contains_key("x-weir-degraded") && !answer.headers.contains_key("x-weir-cache")
        );
    }
    let whole = weir.chat_with("joined", &[("idempotency-key", "k")], STREAM);
    weir.wait_for("/api/v1/requests/joined", |record| record["cache"] == "joined" && record["model"] == "m")
        .await;
    drop(whole);
}
