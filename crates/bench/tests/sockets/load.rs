use std::time::Duration;

use weir_bench::{Faults, Load, LoadError, LoadOptions, LoadReport, SimEngine};
use weir_sim::{Job, Prefix, Profile};
use weir_types::{Objective, Outcome};

use crate::{engine_with, fast, until};

async fn run(engine: &SimEngine, jobs: Vec<Job>, change: impl FnOnce(&mut LoadOptions)) -> LoadReport {
    let mut options =
        LoadOptions { objective: Objective::default(), ..LoadOptions::new(engine.url() + "/v1/") };
    change(&mut options);
    Load::connect(options).await.unwrap().report(jobs).await
}

#[tokio::test]
async fn its_token_counts_are_the_engines_however_it_asks() {
    for (streamed, natural_stop) in [(true, false), (false, false), (true, true)] {
        let engine = engine_with(fast());
        let jobs = vec![Job::new(300, 20), Job::new(50, 1), Job::new(70, 0)];
        let report =
            run(&engine, jobs, |options| (options.streamed, options.natural_stop) = (streamed, natural_stop))
                .await;
        assert_eq!((report.outcomes[&Outcome::Complete], report.tokens_within_objective), (3, Some(1.0)));
        assert_eq!((report.prompt_tokens, report.output_tokens), (engine.stats().prompt_tokens, 21));
        assert!((420..435).contains(&report.prompt_tokens), "{}", report.prompt_tokens);
        assert_eq!(report.ttft_ms.is_some(), streamed);
    }
}

#[tokio::test]
async fn prompts_share_only_what_their_jobs_share_and_nothing_with_another_run() {
    let engine = engine_with(fast());
    let job = |blocks: [u64; 2]| Job {
        prefix: Prefix { block_tokens: 160, blocks: blocks.into() },
        ..Job::new(400, 2)
    };
    for round in 1..=2 {
        run(&engine, vec![job([1, 2]), job([1, 3]), job([4, 5]), Job::new(400, 2)], |_| {}).await;
        assert_eq!(engine.stats().prefix_hit_tokens, 160 * round);
    }
}

#[tokio::test]
async fn each_fault_has_its_outcome() {
    let engine = engine_with(fast());
    for (faults, streamed_outcome, unstreamed_outcome) in [
        (Faults { error_rate: 1.0, error_status: 503, ..fast() }, Outcome::Refused, Outcome::Refused),
        (Faults { error_event_rate: 1.0, ..fast() }, Outcome::StreamBroken, Outcome::UpstreamError),
        (Faults { cut_rate: 1.0, ..fast() }, Outcome::StreamBroken, Outcome::UpstreamError),
        (Faults { garbage_rate: 1.0, ..fast() }, Outcome::StreamBroken, Outcome::UpstreamError),
    ] {
        engine.set_faults(faults);
        for (streamed, outcome) in [(true, streamed_outcome), (false, unstreamed_outcome)] {
            let report = run(&engine, vec![Job::new(10, 10)], |options| options.streamed = streamed).await;
            assert_eq!(report.outcomes, [(outcome, 1)].into(), "{faults:?}");
            assert_eq!(report.requests_within_objective, Some(0.0));
        }
    }
    engine.set_faults(Faults { no_usage: true, ..fast() });
    let report = run(&engine, vec![Job::new(10, 10)], |_| {}).await;
    assert_eq!((report.estimated_requests, report.output_tokens), (1, 10));
}

#[tokio::test]
async fn it_keeps_sending_to_an_engine_that_never_answers() {
    let engine = engine_with(Faults { hang: true, ..fast() });
    tokio::select! {
        _ = run(&engine, vec![Job::new(10, 10); 50], |_| {}) => panic!("a hung engine answered"),
        () = until(|| engine.requests() == 50) => {}
    }
    let report =
        run(&engine, vec![Job::new(10, 10)], |options| options.timeout = Duration::from_millis(50)).await;
    assert_eq!(report.outcomes, [(Outcome::Timeout, 1)].into());
}

#[tokio::test]
async fn a_stall_in_the_generator_counts_against_the_request() {
    let engine = engine_with(fast());
    let late_job = std::iter::once_with(|| {
        std::thread::sleep(Duration::from_millis(200));
        Job::new(10, 2)
    });
    let report = Load::connect(LoadOptions::new(engine.url())).await.unwrap().report(late_job).await;
    assert!(report.send_lag_ms.unwrap().max >= 200.0 && report.ttft_ms.unwrap().max >= 200.0);
}

#[tokio::test]
async fn jobs_are_cut_to_the_listed_context() {
    let engine = engine_with(fast());
    engine.restart(Profile::CPU, Duration::ZERO);
    let report = run(&engine, vec![Job::new(9000, 5)], |_| {}).await;
    assert_eq!((report.shortened_requests, report.output_tokens), (1, 5));
}

#[tokio::test]
async fn a_server_that_is_down_is_named_at_once() {
    let engine = engine_with(fast());
    engine.restart(Profile::A100, Duration::from_secs(600));
    assert!(matches!(
        Load::connect(LoadOptions::new(engine.url())).await,
        Err(LoadError::Unreachable { .. })
    ));
    assert!(matches!(Load::connect(LoadOptions::new("ftp://127.0.0.1")).await, Err(LoadError::Url(_))));
}
