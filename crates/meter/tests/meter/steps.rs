use weir_meter::{FirstToken, StepLog};

use crate::at;

/// A prompt that is ready at 1 s, in an engine with decode steps of 20 ms that reads 10,000 tokens a second.
fn prefill_start(step_ends: &[f64], previous: f64, tokens: f64) -> f64 {
    let mut log = StepLog::default();
    for end in step_ends {
        // Two streams speak at the end of each step.
        log.handle_event(at(*end), 0.02, true);
        log.handle_event(at(end + 0.001), 0.02, true);
    }
    log.prefill_start(&FirstToken {
        sent: at(1.0),
        idle_delay_seconds: 0.0,
        previous: at(previous),
        at: at(step_ends[step_ends.len() - 1] + 0.002),
        uncached_tokens: tokens,
        seconds_per_token: 1e-4,
        decode_step_seconds: 0.02,
        engine_was_busy: true,
    })
    .seconds()
}

#[test]
fn the_step_in_progress_is_wait() {
    assert_eq!(prefill_start(&[0.9, 4.3, 4.33], 4.3, 100.0), 4.3);
}

#[test]
fn steps_that_only_decode_are_wait_and_full_ones_are_prefill() {
    assert_eq!(prefill_start(&[1.01, 1.03, 1.05, 1.27, 1.49, 1.61], 0.5, 5000.0), 1.05);
}

#[test]
fn an_earlier_prompts_steps_are_wait() {
    assert_eq!(prefill_start(&[1.01, 1.23, 1.45, 1.67, 1.79], 1.67, 1500.0), 1.45);
}
