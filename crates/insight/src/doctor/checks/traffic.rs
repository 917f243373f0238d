//! What arrives has changed, or repeats itself.

use std::collections::BTreeMap;

use weir_types::{Name, Record};

use crate::doctor::case::Case;
use crate::doctor::draft::{Draft, Rank, requests};
use crate::doctor::harm::MATERIAL_MS;
use crate::doctor::onset::Period;
use crate::doctor::rows::{highest, is_retry, output_tokens, prompt_tokens, ratio, slot_ms, tenant};
use crate::doctor::{Change, FindingId, Helps, Layer, Severity};
use crate::text::{amount, count, duration, percent};

const SOURCE_SHARE_OF_RISE: f64 = 0.6;
/// A rate or a size that grew by less is flat.
const GROWN: f64 = 1.5;

pub fn workload_shift(case: &Case<'_>) -> Option<Draft> {
    let onset = case.onset.as_ref()?;
    let (before, after) = (&onset.before, &onset.after);
    let latency = onset.growth(|period| period.total_ms);
    let has_jumped = after.total_ms - before.total_ms >= MATERIAL_MS
        && latency >= if case.harm().is_some() { GROWN } else { 2.0 };
    type Size = (&'static str, fn(&Record) -> f64);
    let sizes: [Size; 2] = [("prompts", prompt_tokens), ("answers", output_tokens)];
    let mean = |period: &Period<'_>, size| period.rows.whole().mean(size);
    let grown = sizes.into_iter().filter(|(_, size)| onset.clearly_grew(size));
    let ((what, size), growth) =
        highest(grown.map(|each| (each, onset.growth(|period| mean(period, each.1)))))?;
    if !has_jumped || growth < GROWN || onset.growth(|period| period.requests_per_second) > GROWN {
        return None;
    }
    let part = |period: &Period<'_>| -> BTreeMap<Name, f64> {
        let whole = period.rows.whole();
        whole.by(tenant).into_iter().map(|(name, own)| (name, own.sum(size) / whole.requests())).collect()
    };
    let (parts_before, parts) = (part(before), part(after));
    let (size_before, size_after) = (mean(before, size), mean(after, size));
    let rises = parts.iter().map(|(name, part)| {
        (name, (part - parts_before.get(name).unwrap_or(&0.0)) / (size_after - size_before))
    });
    let source = highest(rises).filter(|(_, share)| *share >= SOURCE_SHARE_OF_RISE && parts.len() > 1);
    let is_newcomer = source.is_some_and(|(name, _)| !parts_before.contains_key(name));
    let whose = source.map(|(name, _)| format!("Tenant {name}'s {what}"));
    let title = format!(
        "{} became longer, while requests a second stayed flat",
        whose.unwrap_or_else(|| format!("The {what}"))
    );
    let (rate_before, rate) = (before.requests_per_second, after.requests_per_second);
    let draft = Draft::new(FindingId::WorkloadShift, what, Layer::Arrivals, title)
        .ranked(if is_newcomer { Rank::Contributor } else { Rank::Workload }, case.severity())
        .shows(
            format!(
                "At {} UTC {what} grew from {} to {} tokens on average{}.",
                onset.at.strftime("%T"), count(size_before as u64), count(size_after as u64),
                if what == "prompts" { ", not counting those reported as cached" } else { "" }
            ),
            &[("tokens_before", size_before), ("tokens", size_after)],
        )
        .shows(
            format!(
                "Mean latency went from {} to {}, and requests a second from {} to {}.",
                duration(before.total_ms), duration(after.total_ms), amount(rate_before), amount(rate)
            ),
            &[("total_ms_before", before.total_ms), ("total_ms", after.total_ms), ("requests_per_second_before", rate_before), ("requests_per_second", rate)],
        )
        .given(source, |draft, (name, share)| {
            draft.shows(format!("Tenant {name} accounts for {} of the growth.", percent(share.min(1.0))), &[("tenant_share", share.min(1.0))])
        })
        .shows_last_event(case, None)
        .tenant(source.map(|(name, _)| name.clone()))
        .examples(after.rows.worst(size))
        .next_step(
            if case.harm().is_some() { Helps::Partly } else { Helps::No },
            "Ask those callers what they changed then: a template, more retrieved text, a reasoning mode or max_tokens. If it is to stay, plan capacity in tokens a second, not in requests.",
        );
    Some(draft)
}

pub fn repeated_prompts(case: &Case<'_>) -> Option<Draft> {
    const FEWEST_REPEATS: usize = 10;
    let worked = case.rows.only(Record::reached_engine);
    let repeats = worked.only(|row| row.repeated && !is_retry(row));
    let (share, spent_ms) = (ratio(repeats.sum(slot_ms), worked.sum(slot_ms)), repeats.sum(slot_ms));
    if repeats.len() < FEWEST_REPEATS || share < 0.2 || spent_ms < 10.0 * MATERIAL_MS {
        return None;
    }
    let title = "The engines answer the same requests again and again";
    let draft = Draft::new(FindingId::RepeatedPrompts, "exact", Layer::Arrivals, title)
        .ranked(Rank::Apart, if case.harm().is_some() { Severity::Warning } else { Severity::Notice })
        .shows(
            format!("{} repeated one of the 10 minutes before exactly, and took {} of the engines' time.", requests(repeats.requests()), percent(share)),
            &[("affected_requests", repeats.requests()), ("time_share", share)],
        )
        .tenant(repeats.singled_out(&case.rows, tenant))
        .examples(repeats.worst(slot_ms))
        .next_step(
            Helps::No,
            "If one answer will do for them all, have the callers send temperature 0. If they want a new sample each time, this is expected.",
        )
.change(Change::ResultCache);
    Some(draft)
}
