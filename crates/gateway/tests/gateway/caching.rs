//! The result cache, idempotency keys, and the semantic cache.

use serde_json::{Value, json};
use weir_types::CacheUse;

use crate::support::*;

const KEY: (&str, &str) = ("idempotency-key", "k");

/// A request that must reach the engine.
async fn computed(weir: &Weir, engine: &mut Engine, headers: &[(&str, &str)], body: &str, reply: &str) {
    let sent = weir.chat_with("computed", headers, body.to_owned());
    engine.next().await.reply(200, reply).await;
    let answer = sent.answer().await;
    assert_eq!((answer.cache().to_owned(), answer.text().await), ("-".into(), reply.into()));
}

async fn hit(weir: &Weir, headers: &[(&str, &str)], body: &str) -> String {
    let answer = weir.chat_with("hit", headers, body.to_owned()).answer().await;
    assert_eq!(answer.cache(), "hit");
    answer.text().await
}

#[tokio::test]
async fn by_default_only_an_idempotency_key_is_answered_again() {
    let (weir, mut engine) = setup("[prices.m]\noutput = 1e6").await;
    for headers in
        [&[][..], &[], &[KEY], &[], &[("idempotency-key", "other")], &[KEY, ("x-weir-tenant", "b")]]
    {
        computed(&weir, &mut engine, headers, GREEDY, REPLY).await;
    }
    assert_eq!(hit(&weir, &[KEY], GREEDY).await, REPLY);
    let record = weir.record("hit").await;
    assert_eq!((record.cache, record.saved_tokens(), record.cost), (Some(CacheUse::Hit), (7, 3), Some(0.0)));
    assert_eq!((record.backend, record.within_objective), (None, Some(true)));
    assert_eq!(weir.record(&record.joined_to.unwrap()).await.id, "computed");
}

#[tokio::test]
async fn a_key_joins_and_replays_a_sampled_stream_and_refuses_another_body() {
    let (weir, mut engine) = setup("").await;
    let reused = async || weir.chat_with("reused", &[KEY], CHAT).error().await;
    let first = weir.chat_with("first", &[KEY], STREAM);
    let exchange = engine.next().await.begin_stream().await;
    let second = weir.chat_with("second", &[KEY], STREAM).answer().await;
    assert_eq!(reused().await, (422, "idempotency_key_reused".into()));
    exchange.finish_stream().await;
    let text = first.answer().await.text().await;
    assert_eq!(second.text().await, text);
    assert_eq!(hit(&weir, &[KEY], STREAM).await, text);
    assert!(weir.record("hit").await.ttft_ms.is_some());
    assert_eq!(reused().await, (422, "idempotency_key_reused".into()));
    assert_eq!(weir.ending("reused").await, "invalid idempotency_key_reused 422");
}

#[tokio::test]
async fn an_answer_that_failed_or_broke_is_never_kept_and_frees_its_key() {
    let (weir, mut engine) = setup("").await;
    let aborted = REPLY.replace("stop", "abort");
    for (status, reply) in
        [(500, REPLY), (200, r#"{"error":{"message":"x"}}"#), (200, &aborted), (200, &REPLY[..30])]
    {
        let sent = weir.chat_with("failed", &[KEY], CHAT);
        engine.next().await.reply(status, reply).await;
        sent.answer().await.text().await;
    }
    for ending in ["", DONE, "data: {\"error\":{\"message\":\"x\"}}\n\ndata: [DONE]\n\n"] {
        let sent = weir.chat_with("broken", &[KEY], STREAM);
        let mut exchange = engine.next().await.begin_stream().await;
        exchange
            .chunk(if ending == DONE { STOP.replace("stop", "abort") } else { token("a") } + ending)
            .await;
        exchange.end_body().await;
        sent.answer().await.text().await;
    }
    computed(&weir, &mut engine, &[KEY], GREEDY, REPLY).await;
}

#[tokio::test]
async fn cache_control_is_honoured_in_requests_and_answers() {
    let (weir, mut engine) = setup("[sharing]\ncache = 'deterministic'").await;
    let newer = REPLY.replace("secret", "newer");
    computed(&weir, &mut engine, &[("cache-control", "no-store")], GREEDY, REPLY).await;
    let sent = weir.chat("private", GREEDY);
    engine.next().await.write(format!("HTTP/1.1 200 OK\r\ncache-control: no-store\r\n\r\n{REPLY}")).await;
    sent.answer().await.text().await;
    computed(&weir, &mut engine, &[], GREEDY, REPLY).await;
    computed(&weir, &mut engine, &[("cache-control", "no-store")], GREEDY, &newer).await;
    assert_eq!(hit(&weir, &[], GREEDY).await, REPLY);
    computed(&weir, &mut engine, &[("cache-control", "no-cache")], GREEDY, &newer).await;
    assert_eq!(hit(&weir, &[], GREEDY).await, newer);
    for _sample in 0..2 {
        computed(&weir, &mut engine, &[], CHAT, REPLY).await;
    }
}

#[tokio::test]
async fn an_answer_leaves_memory_when_it_expires() {
    let (weir, mut engine) = setup("[sharing]\ncache_ttl = '200ms'").await;
    computed(&weir, &mut engine, &[KEY], CHAT, REPLY).await;
    eventually(async || (weir.metric("cache_size_bytes").await == 0.0).then_some(())).await;
    computed(&weir, &mut engine, &[KEY], CHAT, REPLY).await;
}

async fn semantic_setup(settings: &str) -> (Weir, Engine, Engine) {
    let endpoint = Engine::serving("e").await;
    let config = format!("[sharing.semantic]\nurl = '{}/v1/embeddings'\n{settings}", endpoint.address);
    let (weir, engine) = setup(&config).await;
    (weir, engine, endpoint)
}

fn asking(system: &str, question: &str) -> String {
    let messages = json!([{"role": "system", "content": system}, {"role": "user", "content": question}]);
    json!({"model": "m", "temperature": 0, "messages": messages}).to_string()
}

fn embedding(vector: [f32; 2]) -> String {
    json!({"data": [{"embedding": vector}]}).to_string()
}

#[tokio::test]
async fn a_similar_question_hits_only_where_all_else_is_the_same() {
    let (weir, mut engine, mut endpoint) =
        semantic_setup("timeout = '30s'\nmodel = 'e'\napi_key = 'ek'").await;
    for (tenant, system, question, vector, cache) in [
        ("a", "s", "how do I do it", [1.0, 0.0], "-"),
        ("a", "s", "how is it done", [3.0, 0.01], "similar"),
        ("a", "s", "what is it", [1.0, 1.0], "-"),
        ("b", "s", "how is it done", [1.0, 0.0], "-"),
        ("a", "other", "how is it done", [1.0, 0.0], "-"),
        ("a", "s", "how is it not done", [1.0, 0.0], "-"),
    ] {
        let headers = [("x-weir-tenant", tenant), ("authorization", "Bearer callers")];
        let sent = weir.chat_with(cache, &headers, asking(system, question));
        let asked = endpoint.next().await;
        let body: Value = serde_json::from_slice(&asked.body).unwrap();
        assert_eq!((&body["input"], &body["model"]), (&json!([question]), &json!("e")));
        assert!(asked.head.starts_with("POST /v1/embeddings ") && !asked.head.contains("callers"));
        assert_eq!(asked.header("authorization"), Some("Bearer ek"));
        asked.reply(200, &embedding(vector)).await;
        if cache == "-" {
            engine.next().await.reply(200, REPLY).await;
        }
        let answer = sent.answer().await;
        assert_eq!((answer.cache().to_owned(), answer.text().await), (cache.into(), REPLY.into()));
    }
    assert_eq!(weir.record("similar").await.saved_tokens(), (7, 3));
    hit(&weir, &[("x-weir-tenant", "a"), ("authorization", "Bearer callers")], &asking("s", "what is it"))
        .await;
    assert!(endpoint.has_no_request());
}

#[tokio::test]
async fn a_candidate_hits_only_if_the_check_finds_no_contradiction_either_way() {
    let mut checker = Engine::serving("c").await;
    let settings = format!("timeout = '30s'\ncheck.url = '{}/predict'", checker.address);
    let (weir, mut engine, mut endpoint) = semantic_setup(&settings).await;
    let scores = |scores: [f32; 2]| json!(scores.map(|it| [json!({"label": "CONTRADICTION", "score": it})]));
    for (question, verdict, cache) in [
        ("turn it on", None, "-"),
        ("switch it on", Some(scores([0.0, 0.0])), "similar"),
        ("set it on", Some(json!([[{"label": "LABEL_0", "score": 0}], []])), "-"),
        ("turn it off", Some(scores([0.0, 0.4])), "-"),
    ] {
        let sent = weir.chat(cache, asking("s", question));
        endpoint.next().await.reply(200, &embedding([1.0, if verdict.is_some() { 0.3 } else { 0.0 }])).await;
        if let Some(verdict) = verdict {
            let asked = checker.next().await;
            let pairs = json!({"inputs": [["turn it on", question], [question, "turn it on"]]});
            assert_eq!(
                (asked.head.starts_with("POST /predict "), &asked.body),
                (true, &pairs.to_string().into())
            );
            asked.reply(200, &verdict.to_string()).await;
        }
        if cache == "-" {
            engine.next().await.reply(200, REPLY).await;
        }
        let answer = sent.answer().await;
        assert_eq!((answer.cache().to_owned(), answer.text().await), (cache.into(), REPLY.into()));
    }
}

#[tokio::test]
async fn requests_that_the_semantic_cache_is_not_for_never_reach_its_endpoint() {
    let (weir, mut engine, endpoint) = semantic_setup("timeout = '1h'\ntenants = ['team-*']").await;
    let team = ("x-weir-tenant", "team-a");
    computed(&weir, &mut engine, &[], GREEDY, REPLY).await;
    computed(&weir, &mut engine, &[team], CHAT, REPLY).await;
    computed(&weir, &mut engine, &[team], &asking("s", &"long ".repeat(200)), REPLY).await;
    computed(&weir, &mut engine, &[team, ("cache-control", "no-store")], GREEDY, REPLY).await;
    assert!(endpoint.has_no_request());
}

#[tokio::test]
async fn requests_go_on_without_an_endpoint_that_fails_and_soon_stop_waiting_for_it() {
    let (weir, mut engine, mut endpoint) = semantic_setup("timeout = '300ms'").await;
    let mut unanswered = Vec::new();
    for (question, reply) in
        [("a", Some((500, "{}".into()))), ("b", Some((200, embedding([0.0; 2])))), ("c", None)]
    {
        let sent = weir.chat(question, asking("s", question));
        match (endpoint.next().await, reply) {
            (asked, Some((status, body))) => asked.reply(status, &body).await,
            (asked, None) => unanswered.push(asked),
        }
        engine.next().await.reply(200, REPLY).await;
        assert_eq!(sent.answer().await.text().await, REPLY);
    }
    computed(&weir, &mut engine, &[], &asking("s", "d"), REPLY).await;
    assert!(weir.record("c").await.phases.prepare_ms >= 299.0);
    assert_eq!(weir.metric("cache_lookups_total{cache=\"semantic\",result=\"failed\"}").await, 3.0);
    assert_eq!(weir.metric("cache_lookups_total{cache=\"semantic\",result=\"skipped\"}").await, 1.0);
}
