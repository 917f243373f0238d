use weir_config::Pool;
use weir_sched::Arrival;
use weir_types::{EngineLoad, PromptShape, Usage};

use crate::rig::{FIRST, Rig, backends, request, small, turn};

/// A tokenizer that is far from the prior: Chinese at nearly a token a byte, and costly images.
fn true_tokens(shape: &PromptShape) -> u32 {
    30 + shape.word_bytes / 4
        + shape.symbol_bytes * 9 / 10
        + shape.wide_bytes * 8 / 10
        + shape.attachments * 2500
}

#[test]
fn prompt_estimates_learn_each_kind_of_text_apart() {
    let mut rig = Rig::new(backends(1));
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..60 {
        let size = random.u32(500..20_000);
        let (word_bytes, symbol_bytes, wide_bytes, attachments) = match round % 4 {
            0 => (size, size / 30, 0, 0),
            1 => (size / 50, size / 50, size, 0),
            2 => (size / 2, size / 2, 0, 0),
            _ => (30, 1, 0, 2),
        };
        let prompt = PromptShape {
            word_bytes,
            symbol_bytes,
            wide_bytes,
            attachments,
            messages: 1,
            ..PromptShape::default()
        };
        let tokens = true_tokens(&prompt);
        let call = rig.send(Arrival { prompt, ..small() });
        let estimate =
            rig.finish_with(call, Usage { prompt_tokens: Some(tokens), ..Usage::default() }).prompt_tokens;
        assert!(
            round < 20 || estimate.abs_diff(tokens) < tokens / 20,
            "round {round}: {estimate} for {tokens}"
        );
    }
}

#[test]
fn output_length_is_learned_for_each_tenant_rather_than_taken_from_max_tokens() {
    let mut config = backends(1);
    config.pools.insert("short".into(), Pool { max_tokens: Some(200), ..Pool::default() });
    config.pools.insert("long".into(), Pool::default());
    let mut rig = Rig::new(config);
    let mut pool_of = |tenant: &str, output_tokens: u32| {
        let call = rig.send(Arrival { max_tokens: Some(4000), ..request(tenant, "standard", 10) });
        rig.finish_with(call, Usage { output_tokens: Some(output_tokens), ..Usage::default() }).pool.unwrap()
    };
    let pools: Vec<_> = (0..20).map(|_| (pool_of("terse", 20), pool_of("wordy", 1500))).collect();
    assert_eq!(pools[0].0, "long");
    assert_eq!(pools[19], ("short".into(), "long".into()));
}

#[test]
fn the_speed_of_prefill_is_learned_however_slow_the_engine_is() {
    for tokens_per_second in [20.0, 200.0, 2000.0, 200_000.0] {
        let mut rig = Rig::new(backends(1));
        for _ in 0..20 {
            let call = rig.send(request("a", "standard", 2000));
            rig.wait(2000.0 / tokens_per_second);
            rig.steps(&[call], 10, 1e-4);
            rig.finish(call);
        }
        let learned = rig.backend(FIRST).learned.prefill_tokens_per_second;
        assert!(
            learned.is_some_and(|it| (0.5..2.0).contains(&(it / tokens_per_second))),
            "{tokens_per_second}: {learned:?}"
        );
    }
}

/// As when the engine's server is short of CPU for tokenising. Its usage has no cached tokens.
#[test]
fn slow_first_tokens_are_taken_for_cache_misses_only_if_the_engines_metrics_agree() {
    for (seed, has_cache) in (0..20).map(|seed| (seed, seed % 2 == 0)) {
        let (mut rig, mut random) = (Rig::new(backends(1)), fastrand::Rng::with_seed(seed));
        let mut estimated_shares = Vec::new();
        for number in 0..200 {
            let (session, tokens) = (u64::from(number % 5), 20_000 + number / 5 * 200);
            let read = if has_cache && number >= 5 { 200 } else { tokens };
            let call = rig.send(turn(session, tokens));
            rig.wait(f64::from(read) * 45e-6 + f64::from(tokens) * 40e-6 * random.f64());
            rig.steps(&[call], 10, 0.01);
            estimated_shares.push(rig.finish(call).cached_share);
            let hit_share = Some(1.0 - f64::from(read) / f64::from(tokens));
            rig.scrape(EngineLoad { hit_share, ..EngineLoad::default() });
        }
        let share = estimated_shares[100..].iter().sum::<f64>() / 100.0;
        assert!(if has_cache { share > 0.95 } else { share < 0.3 }, "seed {seed}: {share}");
    }
}
