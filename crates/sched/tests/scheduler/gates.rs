use weir_sched::{Arrival, CallId};
use weir_types::{EngineLoad, HeldBy, Outcome, PromptShape, Reason, Usage};

use crate::rig::{FIRST, Rig, backends, request, small, turn};

fn chat(tokens: u32) -> Arrival {
    Arrival { max_tokens: Some(1000), ..request("a", "interactive", tokens) }
}

fn patient(tokens: u32) -> Arrival {
    request("a", "standard", tokens)
}

/// Streams that have each had a first token.
fn running(rig: &mut Rig, count: usize, arrival: Arrival) -> Vec<CallId> {
    let mut streams = Vec::new();
    for _ in 0..count {
        streams.push(rig.send(arrival.clone()));
        rig.steps(&streams, 1, 0.02);
    }
    streams
}

/// An engine that reads 10,000 tokens a second after a delay.
fn taught(delay: f64) -> Rig {
    taught_with_attention(delay, f64::INFINITY)
}

fn taught_with_attention(delay: f64, doubling_tokens: f64) -> Rig {
    let mut rig = Rig::new(backends(1));
    for tokens in [100, 4000, 1000, 8000].repeat(10) {
        let call = rig.send(patient(tokens));
        let tokens = f64::from(tokens);
        rig.steps(&[call], 1, delay + tokens / 10_000.0 * (1.0 + tokens / 2.0 / doubling_tokens));
        rig.finish(call);
    }
    rig
}

#[test]
fn one_request_may_go_however_large_and_its_first_token_opens_the_window() {
    let mut rig = Rig::new(backends(1));
    let [first, second] = [(); 2].map(|()| rig.send(patient(100_000)));
    rig.wait(1.0);
    assert!(rig.is_sent(first) && !rig.is_sent(second));
    rig.token(first);
    assert_eq!(rig.finish(second).held_by, Some(HeldBy::PrefillWindow));
    assert!(rig.is_sent(second));
}

#[test]
fn a_fixed_delay_is_not_mistaken_for_a_lack_of_capacity() {
    for delay in [0.02, 1.5] {
        let learned = taught_with_attention(delay, 32_000.0).backend(FIRST).learned;
        assert!((learned.prefill_tokens_per_second.unwrap() - 10_000.0).abs() < 300.0, "{learned:?}");
        assert!((learned.first_token_delay_ms.unwrap() - delay * 1e3).abs() < 15.0, "{learned:?}");
    }
}

#[test]
fn the_window_is_an_eighth_of_the_strictest_objective() {
    let mut rig = taught(0.02);
    rig.dispatched.clear();
    rig.send_many(10, chat(400));
    assert_eq!(rig.dispatched.len(), 6);
}

#[test]
fn a_very_fast_engine_has_its_window_open_after_one_answer() {
    let mut rig = Rig::new(backends(1));
    let unstreamed = Arrival { streamed: false, ..patient(60_000) };
    let first = rig.send(unstreamed.clone());
    rig.wait(0.001);
    rig.finish(first);
    rig.send_many(500, unstreamed);
    assert_eq!(rig.scheduler.queued(), 0);
}

#[test]
fn a_stream_that_a_parser_holds_back_does_not_shut_the_window_for_good() {
    let mut rig = taught(0.02);
    let [_, second] = [(); 2].map(|()| rig.send(patient(30_000)));
    rig.wait(20.0);
    assert!(rig.is_sent(second));
}

#[test]
fn a_prompt_waits_until_the_running_answers_are_far_enough_ahead_to_bear_it() {
    let steps_waited = |class: &str, tokens: u32, slow_steps: usize| {
        let mut rig = taught(0.02);
        let streams = running(&mut rig, 30, chat(10));
        rig.steps(&streams, slow_steps, 0.3);
        let call = rig.send(request("a", class, tokens));
        assert!(rig.is_sent(call) || rig.peek(call).held_by == Some(HeldBy::Pace));
        let is_held = |_: &usize| {
            !rig.is_sent(call) && {
                rig.steps(&streams, 1, 0.02);
                true
            }
        };
        (0..200).take_while(is_held).count()
    };
    assert_eq!(steps_waited("interactive", 10, 0), 0);
    let [usual, after_slow_steps, yielding] = [("interactive", 0), ("interactive", 3), ("batch", 0)]
        .map(|(class, slow)| steps_waited(class, 15_000, slow));
    assert!(
        0 < usual && usual < after_slow_steps && usual < yielding && yielding < 20,
        "{usual} {after_slow_steps} {yielding}"
    );
}

#[test]
fn answers_with_no_minimum_speed_hold_no_prompt_back() {
    let mut rig = taught(0.02);
    running(&mut rig, 30, Arrival { max_tokens: Some(1000), ..request("a", "batch", 10) });
    let call = rig.send(chat(15_000));
    assert!(rig.is_sent(call));
}

#[test]
fn one_streams_silence_is_no_debt() {
    for others in [0, 2] {
        let mut rig = Rig::new(backends(1));
        let streams = running(&mut rig, others + 1, chat(10));
        rig.steps(&streams, 5, 0.02);
        rig.steps(&streams[1..], 100, 0.02);
        rig.steps(&streams, 1, 0.02);
        assert!(rig.backend(FIRST).pace_debt_ms < 20.0);
    }
}

#[test]
fn an_engine_too_slow_for_the_objective_still_gets_a_batch() {
    let mut rig = Rig::new(backends(1));
    let first = rig.send(small());
    rig.steps(&[first], 30, 0.3);
    assert!(rig.backend(FIRST).speed_floor.unwrap() < 3.0);
    let second = rig.send(small());
    assert!(rig.is_sent(second));
}

#[test]
fn events_that_hold_several_tokens_are_not_slow_steps() {
    let mut rig = Rig::new(backends(1));
    for _ in 0..20 {
        let streams = [(); 2].map(|()| rig.send(small()));
        rig.steps(&streams, 100, 0.05);
        for call in streams {
            rig.finish_with(call, Usage { output_tokens: Some(400), ..Usage::default() });
        }
    }
    let streams = running(&mut rig, 2, small());
    rig.steps(&streams, 20, 0.3);
    assert_eq!(rig.backend(FIRST).pace_debt_ms, 0.0);
}

fn with_slots_learned(slots: usize) -> (Rig, Vec<CallId>) {
    let mut rig = Rig::new(backends(1));
    let mut streams = running(&mut rig, slots, small());
    let passed_over = rig.send(small());
    rig.steps(&streams, 15, 0.02);
    rig.finish(std::mem::replace(&mut streams[0], passed_over));
    rig.steps(&streams, 1, 0.02);
    (rig, streams)
}

#[test]
fn steps_that_pass_a_request_over_show_the_ceiling_and_it_is_probed_later() {
    let (mut rig, streams) = with_slots_learned(4);
    assert_eq!(rig.backend(FIRST).learned.slots, Some(4));
    let next = rig.send(small());
    assert_eq!(rig.peek(next).held_by, Some(HeldBy::Slots));
    rig.steps(&streams, 100, 0.02);
    assert!(rig.is_sent(next));
}

#[test]
fn a_wait_during_one_long_step_is_no_ceiling() {
    let mut rig = Rig::new(backends(1));
    let streams = running(&mut rig, 4, small());
    rig.send(small());
    rig.steps(&streams, 1, 3.4);
    rig.steps(&streams, 2, 0.02);
    assert_eq!(rig.backend(FIRST).learned.slots, None);
}

#[test]
fn a_request_that_is_slow_to_reach_the_engines_queue_is_no_ceiling() {
    let mut image = small();
    image.prompt.attachments = 1;
    for (arrival, is_scraped) in [(small(), true), (image, false), (small(), false)] {
        let mut rig = Rig::new(backends(1));
        let mut streams = running(&mut rig, 4, small());
        let slow = rig.send(arrival);
        for _ in 0..20 {
            rig.steps(&streams, 6, 0.02);
            if is_scraped {
                rig.scrape(EngineLoad { waiting: Some(0), progressed: Some(true), ..EngineLoad::default() });
            }
        }
        streams.push(slow);
        rig.steps(&streams, 1, 0.02);
        assert_eq!(rig.backend(FIRST).learned.slots, None);
    }
}

#[test]
fn where_the_engine_counts_its_queue_only_that_count_shows_a_ceiling() {
    for (waiting, slots) in [(None, None), (Some(0), None), (Some(1), Some(4))] {
        let mut rig = Rig::new(backends(1));
        let mut streams = running(&mut rig, 4, small());
        let scrape = |waiting| EngineLoad { waiting, progressed: Some(true), ..EngineLoad::default() };
        rig.scrape(scrape(Some(0)));
        let slow = rig.send(small());
        rig.steps(&streams, 15, 0.02);
        // With `None`, it has begun before the next scrape.
        waiting.inspect(|_| rig.scrape(scrape(waiting)));
        rig.steps(&streams, 5, 0.02);
        rig.finish(std::mem::replace(&mut streams[0], slow));
        rig.steps(&streams, 1, 0.02);
        assert_eq!(rig.backend(FIRST).learned.slots, slots, "{waiting:?}");
    }
}

#[test]
fn unstreamed_answers_that_slow_down_in_a_crowd_set_a_limit_and_a_slow_lone_one_does_not() {
    for (crowd, is_limited) in [(1, false), (20, true)] {
        let mut rig = Rig::new(backends(1));
        let unstreamed = Arrival { streamed: false, max_tokens: Some(1000), ..small() };
        for (count, seconds) in [(1, 1.0), (crowd, 100.0)] {
            let calls = rig.send_many(count, unstreamed.clone());
            rig.wait(seconds);
            for call in calls.into_iter().rev() {
                rig.finish_with(call, Usage { output_tokens: Some(100), ..Usage::default() });
            }
        }
        rig.send_many(20, unstreamed);
        assert_eq!(rig.scheduler.queued() > 0, is_limited, "{:?}", rig.backend(FIRST));
    }
}

#[test]
fn batch_leaves_room_while_more_urgent_traffic_is_about() {
    let (mut rig, streams) = with_slots_learned(20);
    rig.finish(streams[0]);
    let batch = rig.send(request("a", "batch", 10));
    assert!(!rig.is_sent(batch));
    let urgent = rig.send(small());
    assert!(rig.is_sent(urgent));
}

#[test]
fn a_scrape_can_stop_dispatch_but_never_to_an_engine_with_none_of_our_work() {
    let crowded = EngineLoad { waiting: Some(40), ..EngineLoad::default() };
    let full = EngineLoad { kv_usage: Some(0.99), ..EngineLoad::default() };
    for (load, limit) in [(crowded, HeldBy::EngineQueue), (full, HeldBy::KvCache)] {
        let mut rig = Rig::new(backends(1));
        rig.scrape(load);
        let streams = running(&mut rig, 1, small());
        assert!(rig.is_sent(streams[0]));
        rig.scrape(load);
        let second = rig.send(small());
        assert_eq!(rig.peek(second).held_by, Some(limit));
        // An outage of the metrics must not stop traffic.
        rig.steps(&streams, 300, 0.02);
        assert!(rig.is_sent(second));
    }
}

#[test]
fn a_cached_prefix_is_free_in_the_window_and_counts_once_in_the_kv_cache() {
    let mut rig = Rig::new(backends(1));
    let first = rig.send(turn(1, 100_000));
    rig.steps(&[first], 1, 5.0);
    rig.send(turn(1, 102_000));
    let backend = rig.backend(FIRST);
    assert!(backend.unacknowledged_tokens < 3000);
    assert!((102_000..102_100).contains(&backend.kv_tokens_used));
}

#[test]
fn hits_that_never_come_true_stop_being_expected() {
    for reported in [Some(0), None] {
        let mut rig = taught(0.02);
        for _ in 0..40 {
            let call = rig.send(turn(1, 20_000));
            rig.steps(&[call], 1, 2.02);
            rig.finish_with(call, Usage { cached_tokens: reported, ..Usage::default() });
        }
        rig.send(turn(1, 20_000));
        let backend = rig.backend(FIRST);
        assert!(backend.unacknowledged_tokens > 17_000, "{backend:?}");
        assert_eq!(backend.evicted_tokens > 0, reported.is_some());
    }
}

#[test]
fn learned_values_survive_a_restart_and_pins_beat_them() {
    let learned = with_slots_learned(4).0.backend(FIRST).learned;
    let mut rig = Rig::new(backends(1));
    rig.scheduler.restore(FIRST, &learned);
    assert_eq!(rig.backend(FIRST).learned.slots, Some(4));
    assert!(rig.backend(FIRST).learned.prefill_tokens_per_second.is_some());

    let mut config = backends(1);
    (config.backends[0].gates.slots, config.backends[0].gates.prefill_tokens_per_second) =
        (Some(2), Some(512.0));
    let mut rig = Rig::new(config);
    rig.scheduler.restore(FIRST, &learned);
    let streams = running(&mut rig, 2, small());
    let third = rig.send(small());
    rig.steps(&streams, 1000, 0.02);
    assert!(!rig.is_sent(third));
    assert_eq!(rig.backend(FIRST).learned.prefill_tokens_per_second, Some(512.0));
}

#[test]
fn a_prompt_that_can_never_fit_does_not_wait_for_the_engine_to_empty() {
    let mut config = backends(1);
    config.backends[0].gates.kv_tokens = Some(10_000);
    let mut rig = Rig::new(config);
    running(&mut rig, 2, small());
    let absurd = rig.send(patient(500_000));
    assert!(rig.is_sent(absurd));
}

#[test]
fn a_kv_gauge_that_others_hold_up_does_not_lock_us_at_one_request() {
    let mut rig = Rig::new(backends(1));
    let streams = running(&mut rig, 1, patient(3000));
    let load = EngineLoad { waiting: Some(0), kv_usage: Some(0.6), ..EngineLoad::default() };
    rig.scrape(load);
    let second = rig.send(patient(3000));
    for _ in 0..20 {
        rig.steps(&streams, 25, 0.02);
        rig.scrape(load);
    }
    assert!(rig.is_sent(second));
}

#[test]
fn several_choices_in_one_stream_are_not_fast_steps() {
    let mut rig = Rig::new(backends(1));
    let call = rig.send(Arrival { choices: 8, ..small() });
    rig.steps(&[call], 200, 0.001);
    assert_eq!(rig.backend(FIRST).learned.single_stream_tokens_per_second, None);
}

#[test]
fn a_background_response_teaches_nothing() {
    let mut rig = Rig::new(backends(1));
    let call = rig.send(Arrival { route: weir_types::Route::Responses, streamed: false, ..patient(20_000) });
    rig.wait(0.005);
    rig.finish(call);
    assert_eq!(rig.backend(FIRST).learned.prefill_tokens_per_second, None);
}

#[test]
fn scrapes_that_lag_or_stop_do_not_let_an_unstreamed_flood_through() {
    let idle = EngineLoad { waiting: Some(0), progressed: Some(true), ..EngineLoad::default() };
    let sent = |scrape_seconds: Option<f64>| {
        let mut rig = Rig::new(backends(1));
        rig.scrape(idle);
        rig.send_many(500, Arrival { streamed: false, ..patient(2000) });
        for _ in 0..15 {
            let began = rig.now.plus_seconds(1.0 - scrape_seconds.unwrap_or(0.0));
            rig.wait(1.0);
            if scrape_seconds.is_some() {
                rig.scheduler.handle_load(rig.now, FIRST, began, &idle);
            }
        }
        rig.dispatched.len()
    };
    assert!(sent(Some(0.01)) > 400);
    assert!(sent(Some(1.0)) < 25 && sent(None) < 25);
}

/// The seconds that an engine takes whose attention doubles a token's cost at a context of 15,000.
fn with_attention(new_tokens: u32, prompt_tokens: u32) -> f64 {
    let (new, prompt) = (f64::from(new_tokens), f64::from(prompt_tokens));
    0.02 + 2e-5 * new * (1.0 + (prompt - new / 2.0) / 15_000.0)
}

#[test]
fn the_first_token_is_predicted_for_prompts_of_any_length_and_for_turns_after_a_cached_one() {
    let (mut rig, mut random) = (Rig::new(backends(1)), fastrand::Rng::with_seed(1));
    for session in 0..100 {
        let tokens = 100 * 1000_f64.powf(random.f64()) as u32;
        for (new_tokens, prompt_tokens) in [(tokens, tokens), (700, tokens + 700)] {
            let call = rig.send(turn(session, prompt_tokens));
            rig.steps(&[call], 1, with_attention(new_tokens, prompt_tokens) * (0.95 + 0.1 * random.f64()));
            rig.finish(call);
        }
    }
    let learned = rig.backend(FIRST).learned;
    assert!(learned.first_token_error.unwrap() < 0.1, "{learned:?}");
    assert!((13_500.0..16_500.0).contains(&learned.prefill_doubling_tokens.unwrap()), "{learned:?}");
}

#[test]
fn a_prompt_that_the_engine_failed_on_leaves_its_cache_as_it_was() {
    for (outcome, reason) in
        [(Outcome::Invalid, Reason::EngineRejected), (Outcome::UpstreamError, Reason::EngineError)]
    {
        let mut rig = Rig::new(backends(1));
        let start = rig.send(turn(1, 5000));
        rig.finish(start);
        let longer = rig.send(turn(1, 20_000));
        rig.cut(longer, outcome, reason);
        rig.send(turn(1, 20_000));
        assert_eq!(rig.backend(FIRST).unacknowledged_tokens, 15_000);
    }
}

#[test]
fn each_choice_takes_a_place() {
    let mut config = backends(1);
    config.backends[0].gates.slots = Some(8);
    let mut rig = Rig::new(config);
    let streams = running(&mut rig, 2, Arrival { choices: 4, ..small() });
    let next = rig.send(small());
    assert_eq!(rig.peek(next).held_by, Some(HeldBy::Slots));
    rig.finish(streams[0]);
    assert!(rig.is_sent(next));
}

#[test]
fn a_gauge_that_misses_quick_requests_is_no_ceiling() {
    let mut rig = Rig::new(backends(1));
    rig.send(small());
    for _ in 0..10 {
        for call in rig.send_many(50, small()) {
            rig.finish(call);
        }
        rig.wait(0.5);
        rig.scrape(EngineLoad { running: Some(1), waiting: Some(1), ..EngineLoad::default() });
    }
    assert_eq!(rig.backend(FIRST).learned.slots, None);
}

#[test]
fn a_stored_conversation_teaches_nothing_of_a_prompts_tokens() {
    let mut rig = Rig::new(backends(1));
    let plain = Arrival { prompt: PromptShape { word_bytes: 400, ..PromptShape::default() }, ..small() };
    let before = rig.scheduler.prompt_tokens(&plain);
    let follow_up =
        rig.send(Arrival { prompt: PromptShape { has_history: true, ..plain.prompt.clone() }, ..small() });
    rig.finish_with(follow_up, Usage { prompt_tokens: Some(50_000), ..Usage::default() });
    assert_eq!(rig.scheduler.prompt_tokens(&plain), before);
}
