use serde_json::json;

use super::FindingKind::*;
use super::*;

const VLLM: &str = include_str!("../../../../testdata/captures/vllm-0.32.0/metrics-overload-2.http");

fn of_file(text: &str, metrics: &str) -> Audit {
    audit(&read_queries("file", text).unwrap(), metrics).unwrap()
}

fn of_panel(query: &str, metrics: &str) -> Audit {
    of_file(&json!({"panels": [{"title": "Panel", "targets": [{"expr": query}]}]}).to_string(), metrics)
}

fn kinds(audit: &Audit) -> Vec<FindingKind> {
    audit.findings.iter().map(|finding| finding.kind).collect()
}

/// The correction must also pass the audit itself.
#[track_caller]
fn corrects(metrics: &str, query: &str, expected: &[FindingKind], corrected: &str) {
    let audit = of_panel(query, metrics);
    assert_eq!(kinds(&audit), expected, "{audit}");
    assert_eq!(audit.findings[0].corrected.as_deref(), Some(corrected));
    let again = of_panel(corrected, metrics);
    assert!(again.is_clean() && again.unknown.is_empty(), "{again}");
}

#[test]
fn a_gateways_own_series_are_checked_against_its_scrape() {
    const GATEWAY: &str = "# TYPE tokenweir_queue_depth gauge
tokenweir_queue_depth{class=\"batch\",tenant=\"etl\"} 4
# TYPE tokenweir_requests_total counter
tokenweir_requests_total{model=\"m\"} 9
";
    corrects(GATEWAY, "tokenweir_queue_dept", &[Renamed], "tokenweir_queue_depth");
    corrects(GATEWAY, "rate(tokenweir_queue_depth[1m])", &[Type], "deriv(tokenweir_queue_depth[1m])");
    corrects(
        GATEWAY,
        r#"tokenweir_requests_total{model_name="m"}"#,
        &[Label],
        r#"tokenweir_requests_total{model="m"}"#,
    );
    let audit = of_panel("tokenweir_invented + vllm:num_requests_running", GATEWAY);
    assert_eq!((json!(audit.engine), audit.unknown.len()), (json!("tokenweir"), 2), "{audit}");
    assert!(of_panel("tokenweir_invented", VLLM).unknown.is_empty());
}

#[test]
fn stale_names_give_way_to_their_successors() {
    corrects(VLLM, "vllm:gpu_cache_usage_perc", &[Renamed], "vllm:kv_cache_usage_perc");
    corrects(VLLM, r#"{__name__="vllm_num_requests_running"}"#, &[Renamed], "vllm:num_requests_running");
    corrects(VLLM, "vllm:num_request_running", &[Renamed], "vllm:num_requests_running");
    corrects(VLLM, "rate(vllm:num_preemptions[1m])", &[Renamed], "rate(vllm:num_preemptions_total[1m])");
    corrects(VLLM, "vllm:num_requests_swapped", &[Removed], "rate(vllm:num_preemptions_total[5m])");
    corrects(
        VLLM,
        "vllm:time_per_output_token_seconds_sum",
        &[Renamed],
        "vllm:inter_token_latency_seconds_sum",
    );
}

#[test]
fn an_older_engine_gets_the_older_name_and_an_overlap_the_newer() {
    corrects(
        "vllm:gpu_cache_usage_perc 0",
        "vllm:kv_cache_usage_perc",
        &[Renamed],
        "vllm:gpu_cache_usage_perc",
    );
    let both = "vllm:gpu_cache_usage_perc 0\nvllm:kv_cache_usage_perc 0";
    corrects(both, "vllm:gpu_cache_usage_perc", &[Renamed], "vllm:kv_cache_usage_perc");
    corrects("sglang_num_queue_reqs 0", "sglang:num_queue_reqs", &[Renamed], "sglang_num_queue_reqs");
}

#[test]
fn a_series_with_no_successor_gets_no_correction() {
    let audit = of_panel("llamacpp:kv_cache_usage_ratio", "llamacpp:requests_deferred 0");
    assert_eq!((kinds(&audit), &audit.findings[0].corrected), (vec![Removed], &None));
}

#[test]
fn changed_types_and_units_are_rewritten() {
    corrects(
        VLLM,
        r#"avg_over_time(vllm:gpu_prefix_cache_hit_rate{job="a"}[1h])"#,
        &[Type],
        r#"avg_over_time((rate(vllm:prefix_cache_hits_total{job="a"}[5m]) / rate(vllm:prefix_cache_queries_total{job="a"}[5m]))[1h:])"#,
    );
    corrects(
        VLLM,
        "rate(vllm:gpu_prefix_cache_hits_total[1m])",
        &[Unit],
        "rate(vllm:prefix_cache_hits_total[1m])",
    );
    corrects(
        VLLM,
        "rate(vllm:iteration_tokens_total[1m])",
        &[Type],
        "rate(vllm:iteration_tokens_total_sum[1m])",
    );
    corrects(VLLM, "rate(vllm:num_requests_running[1m])", &[Type], "deriv(vllm:num_requests_running[1m])");
    corrects(VLLM, "max(vllm:kv_cache_usage_perc) > 90", &[Unit], "max(vllm:kv_cache_usage_perc) > 0.9");
}

#[test]
fn a_panels_unit_and_title_count() {
    let dashboard = json!({"panels": [
        {"title": "KV", "fieldConfig": {"defaults": {"unit": "percent"}}, "targets": [{"expr": "vllm:kv_cache_usage_perc"}]},
        {"title": "Successes", "targets": [{"expr": "rate(vllm:request_success_total[1m])"}]},
    ]});
    let audit = of_file(&dashboard.to_string(), VLLM);
    assert_eq!(kinds(&audit), [Unit, Meaning]);
    assert_eq!(audit.findings[0].corrected.as_deref(), Some("100 * vllm:kv_cache_usage_perc"));
    assert!(audit.findings[1].corrected.as_ref().unwrap().contains(r#"finished_reason!="abort""#));
}

#[test]
fn labels_and_bounds_that_the_engine_lacks() {
    corrects(
        VLLM,
        r#"vllm:num_requests_running{model="m"}"#,
        &[Label],
        r#"vllm:num_requests_running{model_name="m"}"#,
    );
    corrects(VLLM, r#"vllm:cache_config_info{model_name="m"}"#, &[Label], "vllm:cache_config_info");
    corrects(
        VLLM,
        "sum by (finish_reason) (vllm:request_success_total)",
        &[Label],
        "sum by (finished_reason) (vllm:request_success_total)",
    );
    let at_most = |le| format!(r#"vllm:request_queue_time_seconds_bucket{{le="{le}"}}"#);
    corrects(VLLM, &at_most("0.1"), &[Label], &at_most("0.3"));
}

#[test]
fn a_zero_that_hides_a_missing_series() {
    corrects(
        VLLM,
        "max(vllm:gpu_cache_usage_perc) or on() vector(0)",
        &[HiddenAbsence, Renamed],
        "max(vllm:kv_cache_usage_perc)",
    );
}

#[test]
fn quantiles_are_taken_of_merged_buckets() {
    let rate = |window| format!("rate(vllm:inter_token_latency_seconds_bucket[{window}])");
    let sound = |by, window| format!("histogram_quantile(0.99, sum by ({by}) ({}))", rate(window));
    let minute = rate("1m");
    corrects(VLLM, &format!("histogram_quantile(0.99, sum({minute}))"), &[MissingLe], &sound("le", "1m"));
    corrects(VLLM, &sound("pod", "1m"), &[MissingLe], &sound("pod, le", "1m"));
    corrects(
        VLLM,
        &format!("avg by (job) ({})", sound("pod, le", "1m")),
        &[AveragedQuantile],
        &sound("job, le", "1m"),
    );
    corrects(
        VLLM,
        &format!("avg(histogram_quantile(0.99, {minute}))"),
        &[AveragedQuantile],
        &sound("le", "1m"),
    );
    corrects(
        VLLM,
        &format!("avg_over_time({}[1h:])", sound("le", "1m")),
        &[AveragedQuantile],
        &sound("le", "1h"),
    );
    corrects(
        r#"tgi_x{quantile="0.9"} 1"#,
        r#"avg(tgi_x{quantile="0.9"})"#,
        &[AveragedQuantile],
        r#"max(tgi_x{quantile="0.9"})"#,
    );
}

#[test]
fn a_sum_that_hides_one_queue() {
    corrects(
        VLLM,
        "sum by (job) (vllm:num_requests_waiting) > 5",
        &[HiddenQueue],
        "max by (job) (vllm:num_requests_waiting) > 5",
    );
}

#[test]
fn a_quantile_in_the_first_bucket_becomes_a_mean() {
    let quantile = |share| {
        format!("histogram_quantile({share}, sum by (le) (rate(vllm:request_queue_time_seconds_bucket[1m])))")
    };
    let mean = "(sum(rate(vllm:request_queue_time_seconds_sum[1m])) / sum(rate(vllm:request_queue_time_seconds_count[1m])))";
    corrects(VLLM, &quantile(0.5), &[BelowFirstBucket], mean);
    corrects(VLLM, &format!("{} > 0.1", quantile(0.99)), &[BelowFirstBucket], &format!("{mean} > 0.1"));
    assert!(of_panel(&quantile(0.99), VLLM).is_clean());
    assert!(of_panel(&format!("{} > 2", quantile(0.5)), VLLM).is_clean());
}

#[test]
fn sound_queries_are_left_alone() {
    for query in [
        "vllm:kv_cache_usage_perc or vllm:gpu_cache_usage_perc",
        "(vllm:kv_cache_usage_perc or vllm:gpu_cache_usage_perc) or vector(0)",
        "vllm:num_requests_running or vllm_num_requests_running",
        r#"sum(rate(vllm:request_success_total{finished_reason="error",job="a",pod=~"b.*"}[1m])) or vector(0)"#,
        r#"vllm:request_queue_time_seconds_bucket{le="1"}"#,
        "sum by (instance) (vllm:num_requests_waiting)",
        "sum without (engine) (vllm:num_requests_waiting)",
        r#"sum(vllm:num_requests_waiting{pod="$pod"})"#,
        "sum(vllm:num_requests_waiting) / count(up)",
        "sum(vllm:num_requests_running)",
        "100 * vllm:kv_cache_usage_perc > 90",
        "vllm:kv_cache_usage_perc > $limit",
        "max(histogram_quantile(0.99, rate(vllm:inter_token_latency_seconds_bucket[1m])))",
        r#"sum by (model) (label_replace(vllm:num_requests_running, "model", "$1", "model_name", "(.*)"))"#,
        "sum($series)",
    ] {
        let audit = of_panel(query, VLLM);
        assert!(audit.is_clean() && audit.unknown.is_empty(), "{query}: {audit}");
    }
}

#[test]
fn grafanas_variables_survive_a_correction() {
    let query = |name| {
        format!(
            r#"topk($top, max by ($group) (max_over_time({name}{{$filter,pod=~"${{pod:regex}}|[[other]]"}}[${{__range_s}}s] offset $shift))) * $__interval_ms"#
        )
    };
    corrects(VLLM, &query("vllm:gpu_cache_usage_perc"), &[Renamed], &query("vllm:kv_cache_usage_perc"));
}

#[test]
fn a_routers_series_and_our_relabelling_are_unknown_and_not_stale() {
    let audit = of_panel(r#"vllm:current_qps + vllm:num_requests_running{team="a"}"#, VLLM);
    let names: Vec<_> = audit.unknown.iter().map(|unknown| &unknown.name).collect();
    assert_eq!(names, ["vllm:current_qps", "vllm:num_requests_running{team}"]);
    assert!(audit.is_clean());
}

#[test]
fn what_cannot_be_parsed_is_listed() {
    for query in [
        "sum(",
        "é$",
        "a[1e300]",
        "\u{1b}[2J",
        &"(".repeat(100_000),
        &"1+".repeat(100_000),
        &"a or ".repeat(100_000),
    ] {
        let audit = of_panel(query, VLLM);
        assert_eq!((audit.unparsed.len(), audit.is_clean()), (1, false));
        assert!(!audit.to_string().contains('\u{1b}'));
    }
}

#[test]
fn alerts_on_the_engines_queue_get_our_equivalent() {
    let rules = "
kind: PrometheusRule
spec:
  groups:
  - name: llm
    rules:
    - record: vllm:ttft:p95
      expr: histogram_quantile(0.95, sum by (le) (rate(vllm:time_to_first_token_seconds_bucket[5m])))
    - alert: Slow
      expr: vllm:ttft:p95 > 2
    - alert: Queue
      expr: |
        vllm:num_requests_waiting{job=\"vllm\"}
          > 10
    - alert: Wait
      expr: sum by (model_name) (rate(vllm:request_queue_time_seconds_sum[1m])) > 1
    - alert: Down
      expr: absent(vllm:num_requests_waiting)
---
";
    let audit = of_file(rules, VLLM);
    assert_eq!((kinds(&audit), audit.unknown.len()), (vec![QuietAlert; 3], 0));
    let offers: Vec<_> =
        audit.findings.iter().map(|f| (&*f.place.panel, f.corrected.as_deref().unwrap())).collect();
    assert_eq!(
        offers[0],
        ("Slow", "(histogram_quantile(0.95, sum by (le) (rate(tokenweir_ttft_seconds_bucket[5m])))) > 2")
    );
    assert_eq!(offers[1], ("Queue", "sum(tokenweir_queue_depth) > 10"));
    assert_eq!(offers[2].1, r#"sum(rate(tokenweir_phase_seconds_sum{phase="queue"}[1m])) > 1"#);
}

#[test]
fn queries_are_found_however_the_dashboard_is_wrapped() {
    let stale = json!([{"expr": "vllm:gpu_cache_usage_perc"}]);
    let dashboard = json!({
        "templating": {"list": [{"type": "query", "name": "pod", "query": {"query": "label_values(vllm:gpu_cache_usage_perc, pod)"}}]},
        "panels": [
            {"type": "row", "title": "Row", "panels": [{"title": "Folded", "targets": stale}, {"id": 7, "targets": stale}]},
            {"title": "Logs", "datasource": {"type": "loki"}, "targets": [{"expr": "{app=\"x\"} |= \"y\""}]},
        ],
    });
    let config_map = format!("kind: ConfigMap\ndata:\n  llm.json: |\n    {dashboard}\n");
    for text in [dashboard.to_string(), json!({"dashboard": dashboard}).to_string(), config_map] {
        let audit = of_file(&text, VLLM);
        let panels: Vec<_> = audit.findings.iter().map(|finding| &finding.place.panel).collect();
        assert_eq!(panels, ["variable pod", "Folded", "panel 7"]);
        assert_eq!(
            audit.findings[0].corrected.as_deref(),
            Some("label_values(vllm:kv_cache_usage_perc, pod)")
        );
        assert_eq!((audit.queries, &*audit.skipped[0].panel), (3, "Logs"));
    }
}

#[test]
fn a_file_of_another_kind_is_named() {
    let error = |text| read_queries("file", text).unwrap_err().to_string();
    assert!(error("{\"panels\": [").contains("not valid JSON: EOF while parsing a list at line 1"));
    assert!(error("groups:\n  - a\n b: [").contains("not valid YAML"));
    assert!(error("").contains("no PromQL"));
}
