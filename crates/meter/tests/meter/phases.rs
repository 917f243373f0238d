use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_meter::{EngineSplit, Stopwatch};
use weir_types::{Moment, Phase, Source, Usage};

use crate::at;

fn dispatched() -> Stopwatch {
    let mut watch = Stopwatch::start(at(10.0));
    watch.mark_received(at(10.001));
    watch.mark_prepared(at(10.003));
    watch.mark_dispatched(at(11.0));
    watch
}

fn split(prefill_ms: u64, decode_ms: Option<u64>) -> EngineSplit {
    let (prefill, decode) = (Duration::from_millis(prefill_ms), decode_ms.map(Duration::from_millis));
    EngineSplit { prefill, decode, source: Source::Estimated, knows_wait: true }
}

fn phases(watch: &Stopwatch, end: f64, split: EngineSplit) -> [f64; 7] {
    Phase::ALL.map(|phase| watch.read(at(end), split, 1).phases.get(phase))
}

#[test]
fn a_stream_is_timed_from_its_tokens_and_not_its_headers_or_usage() {
    let mut watch = dispatched();
    [13.0, 13.01, 13.04].into_iter().for_each(|seconds| watch.mark_token(at(seconds)));
    watch.mark_answered(at(15.0));
    assert_eq!(phases(&watch, 15.5, split(500, None)), [1.0, 2.0, 997.0, 1500.0, 500.0, 2000.0, 500.0]);
    let reading = watch.read(at(15.5), split(500, None), 5);
    assert_eq!(
        (reading.ttft_ms, reading.tpot_ms, reading.max_gap_ms),
        (Some(3000.0), Some(10.0), Some(30.0))
    );
    assert_eq!(watch.read(at(15.5), split(500, None), 1).tpot_ms, None);
}

#[test]
fn a_slow_client_is_not_a_slow_engine() {
    let mut watch = dispatched();
    watch.mark_token(at(11.1));
    watch.add_held_by_client(Duration::from_secs(3));
    watch.mark_token(at(14.12));
    watch.mark_answered(at(14.12));
    assert_eq!(phases(&watch, 14.12, split(100, None))[5..], [20.0, 3000.0]);
    let reading = watch.read(at(14.12), split(100, None), 2);
    assert_eq!((reading.tpot_ms, reading.max_gap_ms), (Some(20.0), Some(20.0)));
}

#[test]
fn an_unstreamed_answer_is_split_by_what_the_engine_reports() {
    let mut watch = dispatched();
    watch.mark_answered(at(15.0));
    let usage = Usage {
        prefill: Some(Duration::from_millis(200)),
        decode: Some(Duration::from_secs(1)),
        ..Usage::default()
    };
    let reported = split(50, None).corrected_by(&usage);
    assert_eq!(
        (reported.source, &phases(&watch, 15.0, reported)[3..6]),
        (Source::Reported, &[2800.0, 200.0, 1000.0][..])
    );
    assert_eq!(phases(&watch, 15.0, split(50, None))[3..6], [0.0, 50.0, 3950.0]);
    assert_eq!(watch.read(at(15.0), reported, 9).ttft_ms, None);
}

#[test]
fn a_failed_attempt_counts_as_queue() {
    let mut watch = dispatched();
    watch.mark_requeued();
    assert_eq!(phases(&watch, 12.003, EngineSplit::NONE), [1.0, 2.0, 2000.0, 0.0, 0.0, 0.0, 0.0]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn phases_add_up_exactly_whatever_marks_come(
        marks in prop::collection::vec((0..7u8, 0..3_000_000u64), 0..16),
        prefill_ms in 0..9000u64,
        decode_ms in prop::option::of(0..9000u64),
    ) {
        let (mut watch, mut now) = (Stopwatch::start(Moment::START), Moment::START);
        for (mark, micros) in marks {
            now += Duration::from_micros(micros);
            match mark {
                0 => watch.mark_received(now),
                1 => watch.mark_prepared(now),
                2 => watch.mark_dispatched(now),
                3 => watch.mark_requeued(),
                4 => watch.mark_token(now),
                5 => watch.add_held_by_client(Duration::from_micros(micros)),
                _ => watch.mark_answered(now),
            }
        }
        let reading = watch.read(now, split(prefill_ms, decode_ms), 7);
        let printed = Phase::ALL.map(|phase| format!("{:.3}", reading.phases.get(phase)).parse::<f64>().unwrap_or(-1.0));
        prop_assert!(printed.iter().all(|ms| *ms >= 0.0));
        prop_assert_eq!(printed.iter().sum::<f64>(), reading.total_ms);
        prop_assert_eq!(printed.iter().rev().sum::<f64>(), reading.total_ms);
        prop_assert!((reading.total_ms - now.seconds() * 1e3).abs() < 0.07);
    }
}
