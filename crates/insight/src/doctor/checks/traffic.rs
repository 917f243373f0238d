//! What arrives has changed, or one tenant sends too much of it.

use std::collections::BTreeMap;

use weir_types::{Name, Reason, Record};

use crate::doctor::case::Case;
use crate::doctor::draft::{Draft, Rank, requests, toml_key};
use crate::doctor::harm::{FEWEST_ROWS, MATERIAL_MS, Pace, Waits};
use crate::doctor::onset::Period;
use crate::doctor::rows::{
    Rows, arrival_seconds, highest, is_retry, output_tokens, prompt_tokens, ratio, slot_ms, tenant, tokens,
    wait_ms,
};
use crate::doctor::{FindingId, Helps, Layer, Severity};
use crate::text::{amount, count, duration, percent};

const DOMINANT_SHARE: f64 = 0.6;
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
    let source = highest(rises).filter(|(_, share)| *share >= DOMINANT_SHARE && parts.len() > 1);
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

pub fn noisy_tenant(case: &Case<'_>) -> Option<Draft> {
    crowding_out(case).or_else(|| over_its_limit(case))
}

fn crowding_out(case: &Case<'_>) -> Option<Draft> {
    case.harm()?;
    let mut blamed = BTreeMap::<&Name, f64>::new();
    for row in case.waits.iter().flat_map(|waits| &waits.victims.0) {
        row.blame.iter().for_each(|blame| {
            *blamed.entry(&blame.tenant).or_default() += row.weight * wait_ms(row) * blame.share
        });
    }
    let name = highest(blamed.into_iter())
        .map(|(name, _)| name.clone())
        .or_else(|| Some(case.rows.largest(tenant, tokens)?.0))?;
    let (own, others) = (case.rows.only(|row| row.tenant == name), case.rows.only(|row| row.tenant != name));
    let worked = |rows: &Rows<'_>| rows.only(Record::reached_engine).sum(tokens);
    let token_share = ratio(worked(&own), worked(&case.rows));

    // The others are judged while it was about, or a short flood would be lost in a long range.
    let (start, end) = (
        own.quantile(0.05, arrival_seconds),
        own.quantile(1.0, |row| arrival_seconds(row) + row.total_ms / 1e3),
    );
    let beside = others
        .only(|row| start.zip(end).is_none_or(|(start, end)| (start..=end).contains(&arrival_seconds(row))));
    let waits = Waits::of(&beside);
    let pace = case.unloaded.pace(&beside).filter(Pace::is_harmed);
    let behind_it = |row: &Record| {
        row.blame.iter().filter(|blame| blame.tenant == name).map(|blame| blame.share * wait_ms(row)).sum()
    };
    let blame_share =
        waits.as_ref().map(|waits| ratio(waits.victims.sum(behind_it), waits.victims.sum(wait_ms)));
    let is_dominant = blame_share >= Some(DOMINANT_SHARE)
        || ((waits.is_some() || pace.is_some()) && token_share >= DOMINANT_SHARE);
    let rate_of_others =
        |period: &Period<'_>| ratio(period.rows.only(|row| row.tenant != name).requests(), period.seconds);
    let all_grew = case.onset.as_ref().is_some_and(|onset| {
        let growth = onset.growth(rate_of_others);
        growth > GROWN && growth > onset.growth(|period| period.requests_per_second) / GROWN
    });
    if !is_dominant || all_grew {
        return None;
    }
    let request_share = own.share_of(&case.rows);
    let at_once = start.zip(end).map(|(start, end)| ratio(own.sum(slot_ms) / 1e3, end - start));
    let limit = at_once
        .map(|at_once| format!("\nmax_concurrency = {}", (at_once / 2.0).ceil().max(1.0)))
        .unwrap_or_default();
    let has_few_requests = own.len() > 0 && request_share <= 0.2;
    let draft = Draft::new(FindingId::NoisyTenant, "crowds_out", Layer::Arrivals, format!("Tenant {name} is crowding out the others"))
        .ranked(if has_few_requests { Rank::Contributor } else { Rank::OneTenant }, case.severity())
        .given((own.len() > 0).then_some(()), |draft, ()| {
            draft.shows(
                format!("It sent {} of the requests and took {} of the tokens that the engines worked on.", percent(request_share), percent(token_share)),
                &[("request_share", request_share), ("token_share", token_share)],
            )
        })
        .given(waits.as_ref().zip(blame_share), |draft, (waits, share)| {
            draft.shows_waits("The other tenants", waits).shows(format!("{} of that waiting was behind its work.", percent(share)), &[("blame_share", share)])
        })
        .given(pace, |draft, pace| draft.shows_pace("The other tenants' answers", pace))
        .examples(beside.worst(|row| wait_ms(row) + case.unloaded.lost_ms(row)))
        .next_step(Helps::Partly, "Cap what it runs at once, and keep it in a class below the others, so that it uses what they leave. That does nothing under --observe.")
        .config(format!("[tenants.{}]\nclass = \"batch\"{limit}", toml_key(&name)));
    Some(draft.tenant(Some(name)))
}

fn over_its_limit(case: &Case<'_>) -> Option<Draft> {
    let refused =
        case.rows.only(|row| matches!(row.reason, Some(Reason::TenantRate | Reason::TenantConcurrency)));
    let (name, _) = refused.largest(tenant, |_| 1.0)?;
    let refused = refused.only(|row| row.tenant == name);
    let share = refused.share_of(&case.rows.only(|row| row.tenant == name));
    if refused.len() < FEWEST_ROWS || share < 0.05 {
        return None;
    }
    let draft = Draft::new(
        FindingId::NoisyTenant,
        "over_its_limit",
        Layer::Arrivals,
        format!("Tenant {name} sends more than its limits allow"),
    )
    .ranked(Rank::Apart, Severity::Notice)
    .shows(
        format!("{} ({} of its own) got a 429.", requests(refused.requests()), percent(share)),
        &[("affected_requests", refused.requests()), ("affected_share", share)],
    )
    .examples(refused.worst(arrival_seconds))
    .next_step(Helps::No, "Have it slow down, or raise its tokens_per_minute or max_concurrency.");
    Some(draft.tenant(Some(name)))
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
            "If one answer will do for them all, have the callers send temperature 0 and turn on the result cache; it does nothing under --observe. If they want a new sample each time, this is expected.",
        )
.config("[sharing]\ncache = \"deterministic\"");
    Some(draft)
}
