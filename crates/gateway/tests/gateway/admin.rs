//! The admin port, and what the gateway sees of an engine.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use weir_ledger::Reader;

use crate::support::*;

fn vllm_metrics(running: u32, generated: u32, first_bound: f64) -> String {
    let ttft = "vllm:time_to_first_token_seconds";
    format!(
        "vllm:num_requests_running {running}\nvllm:num_requests_waiting 0\nvllm:generation_tokens_total {generated}\n\
         {ttft}_bucket{{le=\"{first_bound}\"}} 1\n{ttft}_bucket{{le=\"+Inf\"}} 1\n{ttft}_sum 0.1\n{ttft}_count 1\n"
    )
}

fn event<'a>(page: &'a Value, kind: &str) -> Option<&'a Value> {
    page["events"].as_array()?.iter().find(|event| event["kind"] == kind)
}

async fn metrics_after_many_odd_labels() -> String {
    let (weir, mut engine) = setup("[metrics]\nmax_label_values = 3\n[prices.m]\noutput = 1").await;
    for n in 0..20 {
        let tenant = format!("t\"\\{n}");
        let sent = weir.chat_with("a", &[("x-weir-tenant", &tenant)], STREAM);
        engine.next().await.begin_stream().await.finish_stream().await;
        sent.answer().await.text().await;
        let sent = weir.chat("b", format!(r#"{{"model":"typo{n}"}}"#));
        engine.next().await.reply(404, "{}").await;
        sent.answer().await.text().await;
    }
    weir.wait_until_idle().await;
    weir.admin("/metrics").await.text().await
}

#[tokio::test]
async fn labels_that_clients_choose_are_bounded() {
    let page = metrics_after_many_odd_labels().await;
    let series = |name: &'static str| page.lines().filter(move |line| line.starts_with(name));
    let sum =
        |name| series(name).map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>();
    assert_eq!(
        (series("tokenweir_requests_total").count(), sum("tokenweir_requests_total")),
        (5, 40.0),
        "{page}"
    );
    assert_eq!((sum("tokenweir_output_tokens_total"), sum("tokenweir_ttft_seconds_count")), (60.0, 20.0));
    assert!(page.contains("output_length_bucket=\"0-127\"") && !page.contains("typo"));
}

#[tokio::test]
#[ignore = "needs promtool; scripts/test runs it"]
async fn labels_that_clients_choose_pass_promtool() {
    let page = metrics_after_many_odd_labels().await;
    let mut promtool =
        Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(page.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
}

#[tokio::test]
async fn signals_are_missing_then_fresh_then_stale_and_never_a_false_zero() {
    let (weir, engine) = setup("").await;
    let state = async |wanted: &str| {
        weir.wait_for("/api/v1/engines", |page| page["engines"][0]["freshness"] == wanted).await["engines"][0]
            .take()
    };
    assert!(state("missing").await["signals"]["running"].is_null());
    engine.set_page("/metrics", 200, &vllm_metrics(4, 100, 0.5));
    let fresh = state("fresh").await;
    assert_eq!(
        [&fresh["engine"], &fresh["signals"]["running"], &fresh["signals"]["kv_usage"]],
        [&json!("vllm"), &json!(4), &Value::Null]
    );
    weir.wait_for("/api/v1/engines", |page| page["engines"][0]["bypass_requests"] == 4.0).await;
    engine.set_page("/metrics", 500, "");
    assert_eq!(state("stale").await["signals"]["running"], 4);
    assert!(!weir.admin("/metrics").await.text().await.contains("tokenweir_engine_running_requests"));
}

#[tokio::test]
async fn a_restart_a_new_version_and_a_note_become_events() {
    let mut engine = Engine::serving("m").await;
    engine.set_page("/version", 200, r#"{"version":"1"}"#);
    engine.set_page("/metrics", 200, &vllm_metrics(9, 100, 0.5));
    let weir = Weir::ready("", &[&engine]).await;
    let page = weir.wait_for("/api/v1/events", |page| event(page, "seen").is_some()).await;
    assert_eq!(event(&page, "seen").unwrap()["settings"], json!({"models": "m", "version": "1"}));

    // The engine claims to be busy, which must not hold back our only request.
    let _stream = weir.open_stream("a", &mut engine).await;
    assert_eq!(weir.admin("/api/v1/requests/a").await.json().await["engine_version"], "1");
    weir.wait_for("/api/v1/engines", |page| page["engines"][0]["freshness"] == "fresh").await;
    engine.set_page("/version", 200, r#"{"version":"2"}"#);
    engine.set_page("/metrics", 200, &vllm_metrics(0, 5, 0.5));
    for (note, status) in
        [(r#"{"text":"deploy"}"#, 201), (r#"{"text":""}"#, 400), (r#"{"text":"x","backend":"no"}"#, 400)]
    {
        assert_eq!(send(weir.handle.admin, "POST /api/v1/events", &[], note).answer().await.status, status);
    }
    let all = |page: &Value| ["restarted", "changed", "note"].iter().all(|kind| event(page, kind).is_some());
    let page = weir.wait_for("/api/v1/events?since=1h", all).await;
    assert_eq!(event(&page, "changed").unwrap()["text"], "version 1 -> 2");
}

#[tokio::test]
async fn histograms_merge_only_where_their_bounds_agree_and_skew_is_in_tokens() {
    let engines = [Engine::serving("m").await, Engine::serving("m").await];
    engines.iter().for_each(|engine| engine.set_page("/metrics", 200, &vllm_metrics(0, 1, 0.5)));
    let weir = Weir::ready("", &[&engines[0], &engines[1]]).await;
    let page = weir.wait_for("/api/v1/engines", |page| page["latencies"]["ttft"]["count"] == 2.0).await;
    assert!(page["token_skew"].is_null());
    let _sent = weir.chat("a", STREAM);
    engines[1].set_page("/metrics", 200, &vllm_metrics(0, 1, 0.25));
    let page = weir.wait_for("/api/v1/engines", |page| page["latencies"]["ttft"]["error"].is_string()).await;
    assert_eq!(page["token_skew"], 2.0);
}

#[tokio::test]
async fn gpu_use_comes_from_a_dcgm_exporter() {
    let engine = Engine::serving("m").await;
    engine.set_page("/dcgm", 200, "DCGM_FI_DEV_GPU_UTIL{gpu=\"0\"} 50\n");
    let config = format!("[[backends]]\nurl = '{0}'\ndcgm = '{0}/dcgm'\nmetrics = 'off'", engine.address);
    let weir = Weir::ready(&config, &[]).await;
    let page =
        weir.wait_for("/api/v1/engines", |page| page["engines"][0]["signals"]["gpu_usage"] == 0.5).await;
    assert_eq!(page["engines"][0]["freshness"], "missing");
}

#[tokio::test]
async fn what_the_gates_have_learned_survives_a_restart() {
    let (weir, mut engine) = setup("").await;
    let rate = |status: &Value| status["backends"][0]["learned"]["prefill_tokens_per_second"].as_f64();
    let sent = weir.chat("a", STREAM);
    engine.next().await.begin_stream().await.finish_stream().await;
    sent.answer().await.text().await;
    let learned = rate(&weir.wait_for("/api/v1/status", |status| rate(status).is_some()).await).unwrap();
    weir.handle.shutdown().await;

    let weir = Weir::start_in(weir.directory, "", &[&engine]).await;
    let restored = rate(&weir.wait_for("/api/v1/status", |_| true).await).unwrap();
    assert!((restored / learned - 1.0).abs() < 1e-9);
}

#[tokio::test]
async fn totals_and_a_callers_name_survive_a_restart_and_a_reused_id_gives_the_newest() {
    let (mut engine, mut directory) = (Engine::serving("m").await, tempfile::tempdir().unwrap());
    let mut records = Vec::new();
    for run in 1..=2 {
        let weir = Weir::start_in(directory, "", &[&engine]).await;
        let sent = weir.chat_with("reused", &[("authorization", "Bearer sk-1")], CHAT);
        engine.next().await.reply(200, REPLY).await;
        sent.answer().await.text().await;
        weir.wait_for("/api/v1/status", |status| status["totals"]["output_tokens"] == 3 * run).await;
        records.push(weir.record("reused").await);
        assert_eq!(weir.admin("/api/v1/requests/nobody").await.status, 404);
        weir.handle.shutdown().await;
        directory = weir.directory;
    }
    assert!(records[0].tenant == records[1].tenant && records[0].uid != records[1].uid);
    assert_eq!(
        Reader::open(directory.path()).unwrap().record("reused").unwrap().unwrap().uid,
        records[1].uid
    );
}
