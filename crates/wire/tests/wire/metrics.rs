use weir_types::{Moment, Signals};
use weir_wire::*;

use crate::captures::body_of;

fn once(text: &str) -> Reading {
    MetricsReader::default().read(Moment::START, text.as_bytes(), None).unwrap()
}

/// The second of two scrapes, 10 s apart.
fn twice(first: impl AsRef<[u8]>, second: impl AsRef<[u8]>) -> Reading {
    let mut reader = MetricsReader::default();
    reader.read(Moment::START, first.as_ref(), None).unwrap();
    reader.read(Moment::from_seconds(10.0), second.as_ref(), None).unwrap()
}

fn mean(name: &str, sum: f64, count: f64) -> String {
    format!("{name}_sum {sum}\n{name}_count {count}\n")
}

fn histogram(name: &str, labels: &str, buckets: &[(&str, u32)]) -> String {
    let lines = buckets.iter().map(|(le, count)| format!("{name}_bucket{{{labels}le=\"{le}\"}} {count}\n"));
    let count = buckets.last().unwrap().1;
    lines.collect::<String>() + &format!("{name}_sum{{{labels}}} 1\n{name}_count{{{labels}}} {count}\n")
}

#[test]
fn real_vllm_under_overload() {
    let reading =
        twice(body_of("vllm-0.32.0/metrics-overload-1.http"), body_of("vllm-0.32.0/metrics-overload-2.http"));
    assert_eq!(
        (reading.engine, reading.load.running, reading.load.waiting),
        (Engine::Vllm, Some(4), Some(26))
    );
    assert_eq!((reading.load.progressed, reading.load.restarted), (Some(true), false));
    assert!((0.02..0.08).contains(&reading.load.mean_gap.unwrap()));
    assert_eq!(reading.signals.kv_size_tokens, Some(93_184));
    let totals = Counters {
        finished_requests: Some(52),
        prompt_tokens: Some(2149),
        output_tokens: Some(1724),
        cached_tokens: Some(0),
    };
    assert_eq!(reading.counters, totals);
    assert_eq!(reading.settings["block_size"], "128");
    assert_eq!(reading.histograms[&Signal::Ttft].count, 70.0);
    assert!(reading.origins.values().all(|origin| origin.missing.is_none()));
}

#[test]
fn real_llama_cpp_shows_progress_but_no_gap() {
    let reading = twice(
        body_of("llamacpp-b9222/metrics-overload-1.http"),
        body_of("llamacpp-b9222/metrics-overload-2.http"),
    );
    assert_eq!((reading.load.running, reading.load.waiting, reading.load.kv_usage), (Some(4), Some(0), None));
    assert_eq!((reading.load.progressed, reading.load.mean_gap), (Some(true), None));
    assert_eq!(reading.signals.output_tokens_per_second, Some(38.4));
    assert_eq!(reading.signals.mean_tpot_ms.map(f64::round), Some(48.0));
    assert_eq!(reading.engine.min_scrape_interval().as_secs(), 2);
}

#[test]
fn every_signal_is_named_after_the_field_that_it_fills() {
    let idle = body_of("vllm-0.32.0/metrics-overload-1.http");
    let reading = twice(&idle, &idle);
    let fields = serde_json::to_value(&reading.signals).unwrap();
    for signal in Signal::ALL {
        let field = fields.get(signal.as_str()).unwrap();
        assert_eq!(field.is_null(), reading.origins[&signal].missing.is_some(), "{signal:?}");
    }
}

#[test]
fn colon_and_underscore_spellings_read_the_same() {
    for text in [
        "sglang:num_queue_reqs 7\nsglang:token_usage 0.5",
        "vllm:num_requests_waiting 7",
        "ray_vllm:num_requests_waiting 7",
    ] {
        let (colon, underscore) = (once(text), once(&text.replace(':', "_")));
        assert_eq!(colon.signals.waiting, Some(7));
        assert_eq!((colon.engine, colon.signals), (underscore.engine, underscore.signals));
    }
}

#[test]
fn the_old_kv_name_the_new_and_both_agree_and_neither_is_missing() {
    let (old, new) = ("vllm:gpu_cache_usage_perc 0.25\n", "vllm:kv_cache_usage_perc 0.25\n");
    for text in [old, new, &format!("{old}{new}")] {
        assert_eq!(once(text).signals.kv_usage, Some(0.25));
    }
    let neither = once("vllm:num_requests_running 0");
    assert_eq!((neither.signals.kv_usage, neither.signals.running), (None, Some(0)));
    assert!(neither.origins[&Signal::KvUsage].missing.unwrap().contains("--disable-log-stats"));
}

#[test]
fn one_name_is_the_gap_in_vllm_and_tpot_in_trt_llm() {
    let vllm = once(&mean("vllm:time_per_output_token_seconds", 2.0, 100.0)).signals;
    assert_eq!((vllm.mean_gap_ms, vllm.mean_tpot_ms), (Some(20.0), None));
    let trt = once(&mean("trtllm_time_per_output_token_seconds", 2.0, 100.0)).signals;
    assert_eq!((trt.mean_gap_ms, trt.mean_tpot_ms), (None, Some(20.0)));
}

#[test]
fn the_gap_is_per_output_however_many_tokens_each_held() {
    let text = mean("vllm:inter_token_latency_seconds", 4.0, 100.0) + "vllm:generation_tokens_total 400";
    assert_eq!(once(&text).signals.mean_gap_ms, Some(40.0));
    assert_eq!(once(&text).load.mean_gap, None, "a lifetime mean must not steer admission");
}

#[test]
fn one_token_answers_do_not_dilute_tpot() {
    let text = mean("vllm:request_time_per_output_token_seconds", 1.0, 100.0)
        + &histogram("vllm:request_generation_tokens", "", &[("1.0", 50), ("10.0", 60), ("+Inf", 100)]);
    assert_eq!(once(&text).signals.mean_tpot_ms, Some(20.0));
}

#[test]
fn a_quantile_in_the_first_bucket_is_only_a_bound() {
    let reading =
        once(&histogram("vllm:request_queue_time_seconds", "", &[("0.3", 80), ("0.5", 90), ("+Inf", 100)]));
    let queue = &reading.histograms[&Signal::Queue];
    assert_eq!(reading.signals.mean_queue_ms, Some(10.0));
    assert_eq!(queue.quantile(0.5), Some(Quantile::AtMost(0.3)));
    assert_eq!(queue.quantile(0.85), Some(Quantile::About(0.4)));
    assert_eq!(queue.quantile(0.99), Some(Quantile::Over(0.5)));
    let sglang = once(&histogram("sglang:queue_time_seconds", "", &[("0.0", 0), ("1.0", 10), ("+Inf", 10)]));
    assert_eq!(sglang.histograms[&Signal::Queue].quantile(0.5), Some(Quantile::About(0.5)));
}

#[test]
fn queue_time_is_missing_while_an_overload_ends_no_request() {
    let ended = mean("vllm:request_queue_time_seconds", 0.1, 100.0);
    let reading = twice(&ended, format!("{ended}vllm:num_requests_waiting 140"));
    assert_eq!((reading.signals.waiting, reading.signals.mean_queue_ms), (Some(140), None));
}

#[test]
fn iteration_tokens_is_a_histogram_despite_its_suffix() {
    assert_eq!(once(&mean("vllm:iteration_tokens_total", 900.0, 3.0)).signals.tokens_per_step, Some(300.0));
}

#[test]
fn a_false_kv_size_is_missing() {
    let config =
        |more: &str| format!("vllm:cache_config_info{{block_size=\"16\",num_gpu_blocks=\"144\",{more}}} 1\n");
    let size = |text: &str| once(text).signals.kv_size_tokens;
    assert_eq!(size(&config(r#"mamba_block_size="None",kv_cache_size_tokens="None""#)), Some(2304));
    assert_eq!(size(&config(r#"mamba_block_size="65536""#)), None);
    assert_eq!(size(&config(r#"mamba_block_size="16",kv_cache_size_tokens="90000""#)), Some(90_000));
    assert_eq!(size(&(config("") + &mean("vllm:request_prompt_tokens", 9000.0, 2.0))), None);
    assert_eq!(
        size(&(config("") + &histogram("vllm:request_prompt_tokens", "", &[("5000", 9), ("+Inf", 10)]))),
        None
    );
    assert_eq!(size(&config("").replace("144", "None")), None);
    assert_eq!(size("sglang:max_total_num_tokens 0"), None);
}

#[test]
fn data_parallel_engines_add_counts_and_show_the_fullest_cache() {
    let engine = |index, waiting, kv| {
        format!(
            "vllm:num_requests_waiting{{engine=\"{index}\"}} {waiting}\n\
             vllm:kv_cache_usage_perc{{engine=\"{index}\"}} {kv}\n\
             vllm:cache_config_info{{engine=\"{index}\",kv_cache_size_tokens=\"800\",num_gpu_blocks=\"100\",block_size=\"16\"}} 1\n"
        )
    };
    let both = engine(0, 0, 0.25) + &engine(1, 40, 0.75);
    let signals = once(&both).signals;
    assert_eq!(
        (signals.waiting, signals.kv_usage, signals.kv_size_tokens),
        (Some(40), Some(0.75), Some(1600))
    );
    assert_eq!(once(&both.replace("800", "None")).signals.kv_size_tokens, Some(1600));
}

fn ranks(labels: impl IntoIterator<Item = u32>, tokens: u32) -> String {
    let rank = |label: u32| {
        let own = label % 10 + 1;
        format!(
            "vllm:num_requests_running{{engine=\"{label}\"}} {own}\n\
             vllm:generation_tokens_total{{engine=\"{label}\"}} {}\n\
             vllm:cache_config_info{{engine=\"{label}\",num_gpu_blocks=\"100\",block_size=\"16\"}} 1\n",
            own * tokens
        )
    };
    labels.into_iter().map(rank).collect()
}

#[test]
fn each_rank_is_read_by_itself_in_the_order_of_its_number() {
    let whole = twice(ranks([10, 9], 0), ranks([10, 9], 7));
    assert_eq!((whole.first_rank, whole.signals.running), (9, Some(11)));
    let own = |it: &Reading| (it.signals.running, it.counters.output_tokens, it.signals.kv_size_tokens);
    let expected = [(Some(10), Some(70), Some(800)), (Some(1), Some(7), Some(800))];
    assert_eq!(Vec::from_iter(whole.ranks.iter().map(own)), expected);
    let rates = whole.ranks.iter().map(|rank| rank.signals.output_tokens_per_second.unwrap());
    assert_eq!(Some(rates.sum()), whole.signals.output_tokens_per_second);

    let started = |at| format!("{}process_start_time_seconds {at}\n", ranks(0..2, 0));
    let restarted = twice(started(100), started(200)).ranks;
    assert_eq!(Vec::from_iter(restarted.iter().map(|rank| rank.load.restarted)), [true, true]);
}

#[test]
fn only_a_bounded_row_of_vllms_ranks_is_split() {
    assert_eq!(once(&ranks(0..64, 1)).ranks.len(), 64);
    let unnumbered = ranks(0..2, 1).replace("\"1\"", "\"x\"");
    let other_engine = ranks(0..2, 1).replace("vllm:", "trtllm_");
    for text in [ranks([3], 1), ranks(0..65, 1), ranks([0, u32::MAX], 1), unnumbered, other_engine] {
        assert_eq!(once(&text).ranks, [], "{text}");
    }
}

#[test]
fn only_the_engines_own_words_refuse_a_rank() {
    let refuses = |error: serde_json::Value| weir_wire::refuses_rank(error.to_string().as_bytes());
    let refusal = serde_json::json!({"error": {"message": "data_parallel_rank 2 is out of range [0, 2)."}});
    assert!(!refuses(serde_json::json!({"error": {"message": format!("unknown model {refusal}")}})));
    assert!(refuses(refusal));
}

#[test]
fn sglang_ranks_and_priorities_count_once() {
    let mut text = String::new();
    for (dp, tp) in [(0, 0), (0, 1), (1, 2), (1, 3)] {
        for (priority, waiting) in [("", 10 + dp), ("1", 4), ("2", 6 + dp)] {
            text += &format!(
                "sglang:num_queue_reqs{{dp_rank=\"{dp}\",tp_rank=\"{tp}\",priority=\"{priority}\"}} {waiting}\n"
            );
        }
    }
    text += "sglang:token_usage 0.1\nsglang:mamba_usage 0.9\nsglang:num_retracted_reqs 3";
    let signals = once(&text).signals;
    assert_eq!((signals.waiting, signals.kv_usage, signals.preemptions), (Some(21), Some(0.9), None));
}

#[test]
fn sglang_requests_with_no_priority_are_added_to_those_with_one() {
    let reading = once(
        r#"sglang:num_requests_total{priority=""} 1
        sglang:num_requests_total{priority="5"} 3
        sglang:time_to_first_token_seconds_sum{priority=""} 1
        sglang:time_to_first_token_seconds_sum{priority="5"} 7
        sglang:time_to_first_token_seconds_count{priority=""} 1
        sglang:time_to_first_token_seconds_count{priority="5"} 3"#,
    );
    assert_eq!((reading.counters.finished_requests, reading.signals.mean_ttft_ms), (Some(4), Some(2000.0)));
}

#[test]
fn only_a_counter_of_every_step_tells_of_progress() {
    let stale = "sglang:num_running_reqs 8\nsglang:generation_tokens_total 50";
    assert_eq!(twice(stale, stale).load.progressed, None);
    let live = |decode| {
        format!(
            "sglang:realtime_tokens_total{{mode=\"decode\"}} {decode}\nsglang:realtime_tokens_total{{mode=\"prefill_compute\"}} {decode}0"
        )
    };
    assert_eq!(twice(live(1), live(1)).load.progressed, Some(false));
    let moved = twice(live(1), live(51));
    assert_eq!((moved.load.progressed, moved.signals.output_tokens_per_second), (Some(true), Some(5.0)));
}

#[test]
fn created_samples_are_not_counters() {
    let text = "# TYPE vllm:num_preemptions counter\nvllm:num_preemptions_total 3\nvllm:num_preemptions_created 1.7e9\n# EOF";
    assert_eq!(once(text).signals.preemptions, Some(3));
}

#[test]
fn nan_wrong_types_and_odd_lines_cost_only_themselves() {
    let llama = once(
        "# TYPE llamacpp:requests_deferred counter\nllamacpp:requests_deferred 2\nllamacpp:kv_cache_usage_ratio -nan",
    );
    assert_eq!((llama.signals.waiting, llama.signals.kv_usage), (Some(2), None));
    let tgi = "\u{feff}tgi_queue_size 5 1700000000\r\n\r\n# TYPE tgi_x summary\r\ntgi_x{quantile=\"0.5\"} 0\r\n}{ junk\r\n\
               tgi_batch_current_size { a = \"}\\\"\\\\\", } 3 # {trace=\"1\"} 9\r\ntgi_batch_max_total_tokens undefined";
    let signals = once(tgi).signals;
    assert_eq!((signals.waiting, signals.running, signals.kv_size_tokens), (Some(5), Some(3), None));
    assert_eq!(Scrape::parse(tgi).family("tgi_batch_current_size")[0].label("a").unwrap(), "}\"\\");
    assert_eq!(once("vllm:kv_cache_usage_perc 31").signals.kv_usage, None);
}

#[test]
fn trt_llm_is_read_with_and_without_its_prefix() {
    let early = once(&(mean("time_to_first_token_seconds", 1.0, 4.0) + "request_success_total 4"));
    assert_eq!((early.engine, early.signals.mean_ttft_ms), (Engine::TrtLlm, Some(250.0)));
    assert!(early.origins[&Signal::Waiting].missing.unwrap().contains("enable_iter_perf_stats"));
    let later = once(
        "trtllm_kv_cache_max_blocks{model_name=\"undefined\"} 10\ntrtllm_kv_cache_tokens_per_block 32\n\
                      trtllm_kv_cache_reused_blocks_total 1\ntrtllm_kv_cache_missed_blocks_total 3",
    );
    assert_eq!((later.signals.kv_size_tokens, later.signals.prefix_hit_rate), (Some(320), Some(0.25)));
}

#[test]
fn hits_counted_in_blocks_give_a_rate_but_no_tokens() {
    let reading = once("vllm:gpu_prefix_cache_hits_total 1\nvllm:gpu_prefix_cache_queries_total 4");
    assert_eq!((reading.signals.prefix_hit_rate, reading.counters.cached_tokens), (Some(0.25), None));
}

#[test]
fn one_long_step_between_quick_scrapes_is_no_rate_of_zero() {
    let mut reader = MetricsReader::default();
    let readings = [0, 25, 50, 75, 100, 100].into_iter().zip(0..).map(|(tokens, scrape)| {
        let text = format!("vllm:generation_tokens_total {tokens}\n");
        reader.read(Moment::from_seconds(f64::from(scrape) / 4.0), text.as_bytes(), None).unwrap()
    });
    assert_eq!(readings.last().unwrap().signals.output_tokens_per_second, Some(80.0));
}

#[test]
fn an_engine_offloads_only_where_its_other_memory_is_in_use() {
    for name in ["vllm:external_prefix_cache_queries_total", "sglang:hicache_host_total_tokens"] {
        assert_eq!([0, 5000].map(|tokens| once(&format!("{name} {tokens}\n")).load.offloads), [false, true]);
    }
}

#[test]
fn a_restart_is_no_spike() {
    let scrape =
        |tokens, start| format!("vllm:generation_tokens_total {tokens}\nprocess_start_time_seconds {start}");
    for after in [scrape(5, 100), scrape(9000, 500)] {
        let reading = twice(scrape(1000, 100), after);
        assert!(reading.load.restarted);
        assert_eq!((reading.signals.output_tokens_per_second, reading.load.progressed), (None, None));
    }
    assert!(!twice(scrape(1000, 100), scrape(1000, 101)).load.restarted);
    let mut reader = MetricsReader::default();
    let restarts = ["7", "7", "90"].map(|start| {
        reader.read(Moment::START, b"llamacpp:n_decode_total 0", Some(start)).unwrap().load.restarted
    });
    assert_eq!(restarts, [false, false, true]);
}

#[test]
fn an_idle_engine_has_zero_rates_and_no_means() {
    let idle = mean("vllm:time_to_first_token_seconds", 3.0, 2.0) + "vllm:generation_tokens_total 9";
    assert_eq!(
        twice(&idle, &idle).signals,
        Signals { output_tokens_per_second: Some(0.0), ..Signals::default() }
    );
}

#[test]
fn histograms_merge_only_where_their_bounds_agree() {
    let text = |labels, bound| histogram("tgi_request_duration", labels, &[(bound, 1), ("+Inf", 2)]);
    let of = |bound| once(&text("", bound)).histograms[&Signal::Total].clone();
    assert_eq!(of("0.00015").merge(&of("0.00015000000000000001")).unwrap().count, 4.0);
    assert!(of("0.1").merge(&of("0.2")).unwrap_err().to_string().contains("bounds differ: [0.1] and [0.2]"));
    let mixed = once(&(text("a=\"1\",", "0.1") + &text("a=\"2\",", "0.2")));
    assert_eq!((mixed.histograms.len(), mixed.signals.mean_total_ms), (0, Some(500.0)));
}

#[test]
fn what_is_not_an_engines_metrics_is_named() {
    let error = |text: &str| MetricsReader::default().read(Moment::START, text.as_bytes(), None).unwrap_err();
    assert_eq!(error("\n"), MetricsError::Empty);
    assert_eq!(error(r#"[{"iter": 1}]"#), MetricsError::NotPrometheus);
    assert_eq!(error("404 page not found"), MetricsError::NotPrometheus);
    assert_eq!(error("node_load1 0.5"), MetricsError::UnknownEngine);
    assert_eq!(error(&" ".repeat(17 << 20)), MetricsError::TooLarge);
}

#[test]
fn settings_hold_the_version_and_never_a_key() {
    assert_eq!(read_settings(&body_of("vllm-0.32.0/version.http"))["version"], "0.32.0");
    let llama = read_settings(&body_of("llamacpp-b9222/props.http"));
    assert_eq!([&llama["version"], &llama["total_slots"], &llama["n_ctx"]], ["b1-3c585b3", "4", "4096"]);
    let sglang = read_settings(br#"{"api_key":"secret","tp_size":2,"quantization":null}"#);
    assert_eq!(sglang, Settings::from([("tp_size".into(), "2".into())]));
    assert!(read_settings(b"<html>").is_empty());
}

#[test]
fn gpu_load_covers_the_cards_that_can_be_read() {
    let text = "DCGM_FI_DEV_GPU_UTIL{gpu=\"0\"} 100\nDCGM_FI_DEV_GPU_UTIL{gpu=\"1\"} 50\nDCGM_FI_DEV_GPU_UTIL{gpu=\"2\"} 2147483632\n\
                DCGM_FI_DEV_FB_USED{gpu=\"0\"} 30\nDCGM_FI_DEV_FB_FREE{gpu=\"0\"} 90";
    assert_eq!(read_gpu_load(text.as_bytes()), GpuLoad { usage: Some(0.75), memory_usage: Some(0.25) });
    assert_eq!(read_gpu_load(b"up 1"), GpuLoad::default());
}

#[test]
fn tabs_and_a_carriage_return_in_a_label_are_as_the_format_allows() {
    let scrape = weir_wire::Scrape::parse("#\tTYPE\ta\tgauge\na{\tb=\"x\ry\",\tc=\"\"\t}\t1\t5\na 2\n");
    let first = scrape.family("a")[0];
    assert_eq!((scrape.kind("a"), scrape.unreadable_lines), (Some(weir_wire::MetricKind::Gauge), 0));
    assert_eq!((first.value, first.label("b").unwrap(), first.labels().count()), (1.0, "x\ry".into(), 2));
    assert_eq!(weir_wire::Scrape::parse("a 1\ra 2\r").family("a").len(), 2);
}

#[test]
fn a_figure_that_would_overflow_is_missing_and_not_infinite() {
    let ttft = |sum, count| once(&mean("vllm:time_to_first_token_seconds", sum, count)).signals.mean_ttft_ms;
    assert_eq!([ttft(2.0, 1.0), ttft(1e307, 1.0), ttft(1e7, 1e-300)], [Some(2000.0), None, None]);
}

#[test]
fn a_count_that_falls_gives_no_mean() {
    let name = "vllm:time_to_first_token_seconds";
    assert_eq!(twice(mean(name, 2.0, 5.0), mean(name, 2.0, 4.0)).signals.mean_ttft_ms, None);
}
