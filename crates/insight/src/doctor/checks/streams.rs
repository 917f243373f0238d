//! Answers are slow or stall once they have begun.

use std::collections::BTreeMap;

use weir_types::Record;

use super::backends::{bypass_traffic, instance_skew};
use crate::doctor::case::Case;
use crate::doctor::draft::{Draft, Rank};
use crate::doctor::harm::{FEWEST_ROWS, MATERIAL_MS};
use crate::doctor::onset::Onset;
use crate::doctor::rows::{
    Steps, arrival_seconds, gap_ms, is_retry, prompt_tokens, ratio, slot_ms, tenant, wait_ms,
};
use crate::doctor::{Change, FindingId, Helps, Layer};
use crate::text::{amount, count, duration, percent};

const STALL_MS: f64 = 500.0;
const MATERIAL_STALLED_SHARE: f64 = 0.1;
/// Load that grew by less than this does not explain answers at half their speed.
const SAME_LOAD: f64 = 1.3;
/// The least that the default class promises.
const CRAWL_TOKENS_PER_SECOND: f64 = 7.0;

pub fn slow_decode(case: &Case<'_>) -> Option<Draft> {
    let pace = case.pace?;
    let examples = case.chosen.worst(|row| case.unloaded.lost_ms(row));
    if let Some(draft) =
        case.onset.as_ref().filter(|_| pace.is_harmed()).and_then(|onset| slower_engine(case, onset))
    {
        return Some(draft.examples(examples));
    }
    let draft = if pace.is_harmed() {
        Draft::new(
            FindingId::SlowDecode,
            "crowded",
            Layer::RunningBatch,
            "The engine runs so much at once that answers run at under half their speed",
        )
        .ranked(Rank::Symptom, case.severity())
        .shows_pace("Answers", pace)
        .shows(
            format!("That adds {} to the mean answer.", duration(pace.lost_ms)),
            &[("lost_ms", pace.lost_ms)],
        )
        .next_step(Helps::Yes, "More capacity would cure it without a wait.")
        .change(Change::SpeedFloor { tokens_per_second: (pace.unloaded_tokens_per_second / 2.0).ceil() })
    } else if pace.tokens_per_second < CRAWL_TOKENS_PER_SECOND
        && case.rows.mean(|row| row.phases.decode_ms) > MATERIAL_MS
    {
        Draft::new(FindingId::SlowDecode, "always", Layer::RunningBatch, "Even the fastest answers are slow")
            .ranked(if case.waits.is_some() { Rank::Symptom } else { Rank::Apart }, case.severity())
            .shows_pace("Answers", pace)
            .next_step(
                if case.waits.is_some() { Helps::Partly } else { Helps::No },
                "Make a single stream faster: quantisation, speculative decoding, a smaller model or a faster card.",
            )
    } else {
        return None;
    };
    Some(draft.examples(examples))
}

fn slower_engine(case: &Case<'_>, onset: &Onset<'_>) -> Option<Draft> {
    let (before, after) = (1e3 / onset.before.gap_ms?, 1e3 / onset.after.gap_ms?);
    let loads = [
        onset.growth(|p| p.requests_per_second * p.prompt_tokens),
        onset.growth(|p| p.requests_per_second * p.output_tokens),
    ];
    if before < 1.8 * after || loads.iter().any(|growth| *growth > SAME_LOAD) {
        return None;
    }
    // The load above is that of first attempts through this gateway, on all backends together.
    let has_retries = case.rows.only(is_retry).share_of(&case.rows) >= 0.05;
    if has_retries || bypass_traffic(case).is_some() || instance_skew(case).is_some() {
        return None;
    }
    let (load_before, load) = (onset.before.tokens_per_second(), onset.after.tokens_per_second());
    let draft = Draft::new(FindingId::SlowDecode, "engine_slowed", Layer::RunningBatch, "The engine itself became slower, with no more work to do")
        .ranked(Rank::SlowerEngine, case.severity())
        .hypothesis(true)
        .shows(
            format!("At {} UTC the median answer fell from {} to {} tokens/s.", onset.at.strftime("%T"), amount(before), amount(after)),
            &[("tokens_per_second_before", before), ("tokens_per_second", after)],
        )
        .shows(
            format!("The load was {} tokens a second before, and {} after.", amount(load_before), amount(load)),
            &[("load_tokens_per_second_before", load_before), ("load_tokens_per_second", load)],
        )
        .shows_last_event(case, None)
        .next_step(
            Helps::Partly,
            "Look at what changed on the host then: an upgrade or new flags, a throttled GPU, another process, or traffic that does not pass the gateway.",
        );
    Some(draft)
}

pub fn prefill_interference(case: &Case<'_>) -> Option<Draft> {
    let streams = case.chosen.only(|row| row.max_gap_ms.is_some() && gap_ms(row).is_some());
    let ran = case.rows.only(|row| row.backend.is_some() && slot_ms(row) > 0.0);
    let (long, _) = ran.top_tenth(prompt_tokens);
    let long_share = ratio(long.sum(prompt_tokens), ran.sum(prompt_tokens));

    // A stream suffers from prefill if it stalled or crawled, and prompts that take as long were read while it ran.
    let prefills = ran.only(|row| row.phases.prefill_ms >= STALL_MS / 2.0).by(|row| row.backend.clone());
    let read = |row: &&Record| (first_token_seconds(row), row.weight * row.phases.prefill_ms);
    let prefills: BTreeMap<_, _> =
        prefills.into_iter().map(|(name, rows)| (name, Steps::new(rows.0.iter().map(read)))).collect();
    let harm_ms = |row: &Record| {
        let stall =
            row.max_gap_ms.filter(|ms| *ms >= STALL_MS && gap_ms(row).is_some_and(|gap| *ms > 3.0 * gap));
        let crawl = Some(case.unloaded.lost_ms(row))
            .filter(|ms| *ms >= MATERIAL_MS && case.unloaded.slowdown(row) >= Some(2.0));
        crawl.filter(|_| long_share > 0.5).or(stall).unwrap_or(0.0)
    };
    let harmed = streams.only(|row| harm_ms(row) > 0.0);
    let hit = harmed.only(|row| {
        let start = first_token_seconds(row);
        let own = row.backend.as_ref().and_then(|name| prefills.get(name));
        own.is_some_and(|read_ms| {
            read_ms.at(start + row.phases.decode_ms / 1e3) - read_ms.at(start) >= harm_ms(row) / 2.0
        })
    });
    let hit_share = hit.share_of(&streams);
    if hit.len() < FEWEST_ROWS || hit_share < MATERIAL_STALLED_SHARE || hit.share_of(&harmed) < 0.5 {
        return None;
    }
    let (stall_ms, lost_ms) = (hit.quantile(0.5, |row| row.max_gap_ms)?, hit.mean(harm_ms));
    let culprits = if long.len() > 0 { &long } else { &ran };
    let (tokens, prefill_ms) = (culprits.mean(prompt_tokens), culprits.mean(|row| row.phases.prefill_ms));
    let is_cause = long_share > 0.5 || case.waits.is_none();
    // Short requests that also wait behind those prompts have the same cause, and this remedy is the cheaper.
    let is_worse_than_waiting = long_share > 0.5 && hit.sum(harm_ms) > streams.sum(wait_ms);
    let rank = match () {
        () if is_worse_than_waiting => Rank::Stalls,
        () if is_cause => Rank::LongPrompts,
        () => Rank::Symptom,
    };
    let draft = Draft::new(FindingId::PrefillInterference, "long_prompts", Layer::RunningBatch, "Streams stall while the engine reads long prompts")
        .ranked(rank, case.severity())
        .shows(
            format!(
                "{} of streams lost {} each while other prompts were read. Their longest silence was {} at the median.",
                percent(hit_share), duration(lost_ms), duration(stall_ms)
            ),
            &[("affected_share", hit_share), ("lost_ms", lost_ms), ("max_gap_ms", stall_ms)],
        )
        .shows(
            format!("The longest 10% of prompts have {} tokens on average, and take {} to read.", count(tokens as u64), duration(prefill_ms)),
            &[("long_prompt_tokens", tokens), ("long_prefill_ms", prefill_ms)],
        )
        .tenant(long.singled_out(&ran, tenant))
        .examples(hit.worst(harm_ms))
        .next_step(
            Helps::Partly,
            "Lower the engine's token budget for a step, so that a prompt is read in smaller pieces between tokens (vLLM: --max-num-batched-tokens; SGLang: --chunked-prefill-size; llama.cpp: --batch-size). Prefix caching shortens the reading, and a replica kept for long prompts takes it away.",
        );
    Some(draft)
}

fn first_token_seconds(row: &Record) -> f64 {
    arrival_seconds(row) + (row.total_ms - row.phases.deliver_ms - row.phases.decode_ms) / 1e3
}
