//! The engine runs out of something other than compute: KV cache, sequence slots or its step's token budget.

use weir_types::{EngineSample, HeldBy};

use crate::doctor::batch::FULL_KV;
use crate::doctor::case::Case;
use crate::doctor::draft::{Draft, Rank};
use crate::doctor::harm::{FEWEST_ROWS, MATERIAL_SLOWDOWN};
use crate::doctor::rows::{highest, mean, median, prompt_tokens, ratio, wait_ms};
use crate::doctor::{Change, FindingId, Helps, Layer};
use crate::text::{amount, count, percent};

/// With this many sequences an engine is short of compute too, and a full cache is only where an overload ends up.
const LARGE_BATCH: f64 = 100.0;
/// So it is with answers this many times slower than usual. Reading a full cache alone slows them less.
const SATURATED_SLOWDOWN: f64 = 6.0;
/// Slower answers show a busy engine, even where no unloaded ones were seen to compare them with.
const BRISK_TOKENS_PER_SECOND: f64 = 20.0;
/// Steps of this size keep an accelerator busy.
const AMPLE_STEP_TOKENS: f64 = 512.0;

pub fn kv_pressure(case: &Case<'_>) -> Option<Draft> {
    case.harm()?;
    let is_full = |sample: &&EngineSample| sample.signals.kv_usage.is_some_and(|usage| usage >= FULL_KV);
    let samples = case.fresh_samples();
    let preempted = |name| {
        let counts: Vec<_> =
            samples.get(name)?.iter().filter_map(|sample| sample.signals.preemptions).collect();
        (!counts.is_empty())
            .then(|| counts.windows(2).map(|pair| pair[1].saturating_sub(pair[0]) as f64).sum::<f64>())
    };
    let batch = case.batch.as_ref().filter(|batch| batch.is_kv_full);
    let backend = match batch {
        Some(batch) => &batch.backend,
        None => {
            let (name, count) = highest(samples.keys().filter_map(|name| Some((*name, preempted(*name)?))))?;
            (count >= (FEWEST_ROWS as f64).max(0.02 * case.rows.requests())).then_some(name)?
        }
    };
    let full: Vec<_> = samples.get(backend).into_iter().flatten().copied().filter(is_full).collect();
    let when_full = |of: fn(&EngineSample) -> Option<f64>| median(full.iter().copied().filter_map(of));
    let usage = batch.map_or_else(|| when_full(|sample| sample.signals.kv_usage), |batch| batch.kv_usage);
    let running =
        batch.and_then(|batch| batch.running).or_else(|| when_full(|s| s.signals.running.map(|n| n as f64)));
    let preemptions = preempted(backend);
    let own = case.rows.only(|row| row.backend.as_ref() == Some(backend));
    let is_thrashing = preemptions.is_some_and(|count| count >= 0.02 * own.requests());
    let output_rate = mean(full.iter().filter_map(|sample| sample.signals.output_tokens_per_second));
    let length =
        own.whole().mean(|row| f64::from(row.prompt_tokens.unwrap_or(0)) + f64::from(row.output_tokens));

    let (variant, title) = match is_thrashing {
        true => ("preempting", "The KV cache is full, and the engine throws work away to make room"),
        false => ("full", "The KV cache is full, and limits how many requests can run"),
    };
    let is_cause = running.is_none_or(|count| count < LARGE_BATCH)
        && case.pace.is_none_or(|pace| pace.slowdown < SATURATED_SLOWDOWN);
    let draft = Draft::new(FindingId::KvPressure, variant, Layer::RunningBatch, title)
        .ranked(if is_cause { Rank::Memory } else { Rank::Symptom }, case.severity())
        .hypothesis(usage.is_none())
        .given(usage, |draft, usage| draft.shows(format!("The KV cache of {backend} stood at {}.", percent(usage)), &[("kv_usage", usage)]))
        .given(running.filter(|_| length > 0.0), |draft, running| {
            draft.shows(
                format!("It held {} requests at a time, of {} tokens on average.", count(running as u64), count(length as u64)),
                &[("running", running), ("mean_sequence_tokens", length)],
            )
        })
        .given(preemptions.filter(|count| *count > 0.0), |draft, times| {
            draft.shows(format!("Running requests were preempted, to be computed again, {} times.", count(times as u64)), &[("preemptions", times)])
        })
        .given(output_rate, |draft, rate| {
            draft.shows(format!("While full, it wrote {} tokens a second in all.", amount(rate)), &[("output_tokens_per_second", rate)])
        })
        .given(is_cause.then_some(case), Draft::shows_harm)
        .backend(Some(backend.clone()))
        .examples(own.worst(|row| wait_ms(row) + row.max_gap_ms.unwrap_or(0.0)))
        .next_step(
            Helps::Yes,
            "Shorten the contexts, or give the cache more room (vLLM: --kv-cache-dtype fp8, --gpu-memory-utilization). Do not allow more sequences: that makes it worse.",
        );
    Some(draft.given(running.filter(|_| is_thrashing), |draft, running| {
        draft.change(Change::LowerCap { requests: (0.8 * running).max(1.0) as u32 })
    }))
}

pub fn small_batches(case: &Case<'_>) -> Option<Draft> {
    let (waits, batch) = case.waits.as_ref().zip(case.batch.as_ref())?;
    let is_our_rule = matches!(
        waits.held_by,
        Some(HeldBy::Pool | HeldBy::TenantConcurrency | HeldBy::NoBackend | HeldBy::CacheRoom)
    );
    let pace = case.unloaded.pace(&waits.victims).or(case.pace)?;
    let has_compute_to_spare =
        pace.slowdown < MATERIAL_SLOWDOWN && pace.tokens_per_second >= BRISK_TOKENS_PER_SECOND;
    if is_our_rule || batch.is_kv_full || !has_compute_to_spare {
        return None;
    }
    let running = batch.running?;
    let step_tokens = batch.tokens_per_step;
    // A step that is mostly prompt tokens and still small has met its budget, whatever the number running.
    let is_budget_bound = step_tokens
        .is_some_and(|tokens| tokens < AMPLE_STEP_TOKENS && tokens > 2.0 * running)
        && !batch.is_capped
        && ratio(waits.victims.mean(prompt_tokens), step_tokens?) > 2.0;
    let places = count(running as u64);
    let (variant, title, step) = match waits.held_by {
        Some(HeldBy::MaxConcurrency) => (
            "max_concurrency",
            format!("Our max_concurrency lets only {places} run at once, though the engine could run more"),
            "With no max_concurrency at all, the gateway finds the engine's limit by itself.",
        ),
        _ if batch.is_capped => (
            "sequence_limit",
            format!("The engine's sequence limit keeps the batch at {places}, though it could run more"),
            "Double the engine's limit and compare (vLLM: --max-num-seqs; SGLang: --max-running-requests; llama.cpp: --parallel). Its token budget is not what binds.",
        ),
        _ if is_budget_bound => (
            "token_budget",
            "The engine's token budget for a step is too small for these prompts".into(),
            "Double the budget and compare (vLLM: --max-num-batched-tokens; SGLang: --chunked-prefill-size; llama.cpp: --batch-size). Allowing more sequences would change nothing.",
        ),
        _ => return None,
    };
    let steadiness = if batch.is_capped { "a steady" } else { "about" };
    let draft = Draft::new(FindingId::SmallBatches, variant, waits.layer, title)
        .ranked(Rank::BatchLimit, case.severity())
        .hypothesis(variant == "token_budget" || batch.kv_usage.is_none())
        .shows(
            format!("While requests waited, {} ran {steadiness} {places} at a time.", batch.backend),
            &[("running", running)],
        )
        .given(step_tokens, |draft, tokens| {
            draft.shows(
                format!("A step held {} tokens on average.", amount(tokens)),
                &[("tokens_per_step", tokens)],
            )
        })
        .given(batch.kv_usage, |draft, usage| {
            draft.shows(format!("Its KV cache stood at only {}.", percent(usage)), &[("kv_usage", usage)])
        })
        .shows_pace("It was not short of compute: answers", pace)
        .shows_waits("Requests", waits)
        .backend(Some(batch.backend.clone()))
        .examples(waits.victims.worst(wait_ms))
        .next_step(Helps::Partly, step);
    Some(match variant {
        "max_concurrency" => draft.change(Change::RaiseCap { requests: (4.0 * running) as u32 }),
        _ => draft,
    })
}
