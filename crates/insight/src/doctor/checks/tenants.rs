//! One tenant sends too much.

use std::collections::BTreeMap;

use weir_types::{Blame, Name, Reason, Record};

use crate::doctor::case::Case;
use crate::doctor::draft::{Draft, Rank, requests};
use crate::doctor::harm::{FEWEST_ROWS, Pace, Waits};
use crate::doctor::onset::Period;
use crate::doctor::rows::{
    Rows, arrival_seconds, highest, is_retry, ratio, slot_ms, tenant, tokens, wait_ms,
};
use crate::doctor::{Change, FindingId, Helps, Layer, Severity};
use crate::text::percent;

/// Of the others' lost time, or of the tokens. Half of this is enough for a tenant whose growth began the harm.
const DOMINANT_SHARE: f64 = 0.6;
/// Load that grew by less did not begin the harm.
const GROWN: f64 = 1.3;
const STANDARD_ERRORS: f64 = 3.0;
const SHARE_OF_GROWTH: f64 = 0.75;

pub fn noisy_tenant(case: &Case<'_>) -> Option<Draft> {
    crowding_out(case).or_else(|| over_its_limit(case))
}

/// The time that it lost in waiting and in decoding, each with whose work that was.
fn losses(row: &Record) -> [(f64, &[Blame]); 2] {
    let decode_ms = row.decode_lost_ms.filter(|_| !row.decode_blame.is_empty());
    [(wait_ms(row), &row.blame), (decode_ms.unwrap_or(0.0), &row.decode_blame)]
}

/// The share of these requests' time of one kind, or of both, that was lost to a tenant.
fn blamed_share(rows: &Rows<'_>, name: &Name, kinds: std::ops::Range<usize>) -> f64 {
    let sum = |share: &dyn Fn(&[Blame]) -> f64| {
        rows.sum(|row| losses(row)[kinds.clone()].iter().map(|(ms, blame)| ms * share(blame)).sum())
    };
    ratio(sum(&|blame| blame.iter().filter(|it| it.tenant == *name).map(|it| it.share).sum()), sum(&|_| 1.0))
}

/// With whether its growth began the harm. Where the load grew, the largest tenant may only be the largest victim.
fn suspect(case: &Case<'_>) -> Option<(Name, bool)> {
    let load = |period: &Period<'_>| -> BTreeMap<Name, f64> {
        let tenants = period.rows.by(tenant).into_iter();
        tenants.map(|(name, own)| (name, ratio(own.sum(tokens), period.seconds))).collect()
    };
    if let Some(onset) = &case.onset {
        let (before, after) = (load(&onset.before), load(&onset.after));
        let [sum_before, sum] = [&before, &after].map(|loads| loads.values().sum::<f64>());
        // A few long requests can make a rise by chance.
        let noise =
            ratio(onset.after.rows.sum(|row| row.weight * tokens(row).powi(2)).sqrt(), onset.after.seconds);
        if sum > GROWN * sum_before && sum - sum_before > STANDARD_ERRORS * noise {
            let rises =
                after.into_iter().map(|(name, load)| (before.get(&name).map_or(load, |it| load - it), name));
            let (name, rise) = highest(rises.map(|(rise, name)| (name, rise)))?;
            return (rise >= SHARE_OF_GROWTH * (sum - sum_before)).then_some((name, true));
        }
    }
    let mut blamed = BTreeMap::<&Name, f64>::new();
    for row in &case.chosen.0 {
        for (ms, blame) in losses(row) {
            blame.iter().for_each(|it| *blamed.entry(&it.tenant).or_default() += row.weight * ms * it.share);
        }
    }
    let most_blamed = highest(blamed.into_iter()).map(|(name, _)| name.clone());
    Some((most_blamed.or_else(|| Some(case.rows.largest(tenant, tokens)?.0))?, false))
}

fn crowding_out(case: &Case<'_>) -> Option<Draft> {
    case.harm()?;
    let (name, has_grown) = suspect(case)?;
    let own = case.rows.only(|row| row.tenant == name);
    let worked = |rows: &Rows<'_>| rows.only(Record::reached_engine).sum(tokens);
    let token_share = ratio(worked(&own), worked(&case.rows));
    let (class, _) = own.largest(|row| Some(row.class.clone()), tokens)?;

    // The others are judged while it was about. Those of a lower class are meant to give way to it.
    let start = own.quantile(0.05, arrival_seconds)?;
    let end = own.quantile(1.0, |row| arrival_seconds(row) + row.total_ms / 1e3)?;
    let others = if case.chosen.0.iter().any(|row| row.tenant != name) { &case.chosen } else { &case.rows };
    let beside = others.only(|row| {
        row.tenant != name
            && case.priority(&row.class) >= case.priority(&class)
            && (start..=end).contains(&arrival_seconds(row))
    });
    let (waits, pace) = (Waits::of(&beside), case.unloaded.pace(&beside).filter(Pace::is_harmed));
    let least = if has_grown { DOMINANT_SHARE / 2.0 } else { DOMINANT_SHARE };
    if waits.is_none() && pace.is_none() || blamed_share(&beside, &name, 0..2).max(token_share) < least {
        return None;
    }
    let request_share = own.share_of(&case.rows);
    let at_once = ratio(own.sum(slot_ms) / 1e3, end - start);
    let has_few_requests = own.only(|row| !is_retry(row)).share_of(&case.rows) <= 0.2;
    // Among tenants that are alike, one has the long requests of the moment by chance.
    if !has_grown && !has_few_requests && token_share < 0.5 {
        return None;
    }
    let draft = Draft::new(
        FindingId::NoisyTenant,
        "crowds_out",
        Layer::Arrivals,
        format!("Tenant {name} is crowding out the others"),
    )
    .ranked(if has_few_requests { Rank::Contributor } else { Rank::OneTenant }, case.severity())
    .shows(
        format!(
            "It sent {} of the requests and took {} of the tokens that the engines worked on.",
            percent(request_share),
            percent(token_share)
        ),
        &[("request_share", request_share), ("token_share", token_share)],
    )
    .given(waits.as_ref(), |draft, waits| {
        let share = blamed_share(&waits.victims, &name, 0..1);
        draft.shows_waits("The other tenants", waits).shows(
            format!("{} of that waiting was behind its work.", percent(share)),
            &[("blame_share", share)],
        )
    })
    .given(pace, |draft, pace| draft.shows_pace("The other tenants' answers", pace))
    .given(pace.map(|_| blamed_share(&beside, &name, 1..2)).filter(|share| *share > 0.0), |draft, share| {
        draft.shows(
            format!("{} of that slowing came from its work.", percent(share)),
            &[("decode_blame_share", share)],
        )
    })
    .examples(beside.worst(|row| wait_ms(row) + case.unloaded.lost_ms(row)))
    .given((class != "batch").then(|| Change::BatchClass { tenant: name.clone() }), Draft::change)
    .change(Change::TenantLimit { tenant: name.clone(), requests: (at_once / 2.0).ceil().max(1.0) as u32 })
    .next_step(
        Helps::Partly,
        "Cap it now with `tokenweir control throttle`, and ask its owner to spread that work out.",
    );
    Some(draft.tenant(Some(name)))
}

fn over_its_limit(case: &Case<'_>) -> Option<Draft> {
    let refused =
        case.chosen.only(|row| matches!(row.reason, Some(Reason::TenantRate | Reason::TenantConcurrency)));
    let (name, _) = refused.largest(tenant, |_| 1.0)?;
    let refused = refused.only(|row| row.tenant == name);
    let share = refused.share_of(&case.chosen.only(|row| row.tenant == name));
    if refused.len() < FEWEST_ROWS || share < 0.05 {
        return None;
    }
    let title = format!("Tenant {name} sends more than its limits allow");
    let draft = Draft::new(FindingId::NoisyTenant, "over_its_limit", Layer::Arrivals, title)
        .ranked(Rank::Apart, Severity::Notice)
        .shows(
            format!("{} ({} of its own) got a 429.", requests(refused.requests()), percent(share)),
            &[("affected_requests", refused.requests()), ("affected_share", share)],
        )
        .examples(refused.worst(arrival_seconds))
        .next_step(Helps::No, "Have it slow down, or raise its tokens_per_minute or max_concurrency.");
    Some(draft.tenant(Some(name)))
}
