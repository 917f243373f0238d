//! Requests wait: because there are too many, or because a few long ones are in the way.

use weir_types::{HeldBy, Record};

use crate::doctor::case::Case;
use crate::doctor::draft::{Draft, Rank};
use crate::doctor::harm::Waits;
use crate::doctor::rows::{prompt_tokens, ratio, slot_ms, tenant, wait_ms};
use crate::doctor::{Change, FindingId, Helps, Layer};
use crate::text::{amount, count, duration, percent};

/// Of the engine's places, the share that the proposed pools keep free of long requests.
const RESERVED_SHARE: f64 = 0.25;
/// Lengths always vary. The long ones must be another kind of request, and not just the tail.
const LONG_FACTOR: f64 = 5.0;

pub fn queue_bound(case: &Case<'_>) -> Option<Draft> {
    let waits = case.waits.as_ref()?;
    let lost = case.lost_backends().pop_first();
    let (variant, title, replicas, step) = match waits.held_by {
        Some(HeldBy::NoBackend) => (
            "no_backend",
            "Requests wait because no backend is healthy",
            Helps::Partly,
            "Find out why the backend is down. A second replica would take over from it.",
        ),
        Some(HeldBy::Pool) => (
            "pool",
            "Requests wait because their pool is full",
            Helps::Partly,
            "Raise the pool's concurrency, or set `lend = true` on the other pools. A pool's concurrency covers all backends, so new replicas need it raised too.",
        ),
        Some(HeldBy::TenantConcurrency) => (
            "tenant_limit",
            "Requests wait because their tenant is at its own max_concurrency",
            Helps::No,
            "If that limit is not meant to bite here, raise it.",
        ),
        _ if lost.is_some() => (
            "replica_down",
            "A replica is down, and the others cannot carry its share",
            Helps::Yes,
            "Bring that replica back; its log says why it stopped. To outlast this next time, keep a spare one.",
        ),
        _ if waits.layer == Layer::EngineQueue => (
            "engine_queue",
            "The engines are full, and requests pile up inside them",
            Helps::Yes,
            "Add capacity; `tokenweir whatif` says how much.",
        ),
        _ => (
            "our_queue",
            "The engines are full, and requests wait in our queue",
            Helps::Yes,
            "Add capacity; `tokenweir whatif` says how much.",
        ),
    };
    let place = if waits.layer == Layer::OurQueue { "our queue" } else { "the engine's queue" };
    let because =
        waits.held_by.map(|limit| format!(", mostly because {}", limit.explanation())).unwrap_or_default();
    let wait_share = ratio(case.chosen.sum(wait_ms), case.chosen.sum(|row| row.total_ms));
    let sufferer = waits.victims.singled_out(&case.chosen, tenant);
    let is_outage = matches!(variant, "no_backend" | "replica_down");
    let lost = lost.filter(|_| is_outage);
    let draft = Draft::new(FindingId::QueueBound, variant, waits.layer, title)
        .ranked(if is_outage { Rank::Outage } else { Rank::Capacity }, case.severity())
        .shows_harm(case)
        .shows(
            format!(
                "Waiting took {} of all their time, {} of it in {place}{because}.",
                percent(wait_share),
                percent(waits.layer_share)
            ),
            &[
                ("wait_share", wait_share),
                ("layer_share", waits.layer_share),
                ("affected_share", waits.victim_share),
            ],
        )
        .given(
            case.onset.as_ref().filter(|onset| onset.growth(|period| period.requests_per_second) > 1.3),
            |draft, onset| {
                let (before, after) = (onset.before.requests_per_second, onset.after.requests_per_second);
                draft.shows(
                    format!(
                        "Arrivals rose from {} to {} a second at {} UTC.",
                        amount(before),
                        amount(after),
                        onset.at.strftime("%T")
                    ),
                    &[("requests_per_second_before", before), ("requests_per_second", after)],
                )
            },
        )
        .given(sufferer.as_ref(), |draft, name| {
            draft.shows(format!("The waiting falls mostly on tenant {name}."), &[])
        })
        .given(lost, |draft, (name, share)| {
            let draft = draft.backend(Some(name.clone()));
            draft.shows(
                format!("Backend {name} was out of service for {} of this time.", percent(share)),
                &[("down_share", share)],
            )
        })
        .given((variant == "engine_queue").then_some(Change::StopObserving), Draft::change)
        .tenant(sufferer)
        .examples(waits.victims.worst(wait_ms))
        .next_step(replicas, step);
    Some(if is_outage { draft.shows_last_event(case, lost.map(|(name, _)| name)) } else { draft })
}

pub fn head_of_line(case: &Case<'_>) -> Option<Draft> {
    let ran = case.rows.only(|row| row.backend.is_some() && slot_ms(row) > 0.0);
    let batch = case.batch.as_ref();
    // Where places are short, a request is in the way for as long as it runs. Otherwise only its prompt is.
    let is_short_of_places = batch.is_some_and(|batch| batch.is_capped || batch.is_kv_full);
    let (variant, what, size): (_, _, fn(&Record) -> f64) = if is_short_of_places {
        ("slots", "the time in the batch", slot_ms)
    } else {
        ("prefill", "all prompt tokens", prompt_tokens)
    };
    let (long, short) = ran.top_tenth(size);
    let long_share = ratio(long.sum(size), ran.sum(size));
    let (long_ms, short_ms) = (long.mean(slot_ms), short.quantile(0.5, slot_ms)?);
    if long_share <= 0.5 || long.mean(size) < LONG_FACTOR * short.mean(size) {
        return None;
    }
    let waits = Waits::of(&short).filter(|waits| case.waits.is_some() && waits.p99_ms > short_ms)?;

    let length = |row: &Record| f64::from(row.prompt_tokens.unwrap_or(0)) + f64::from(row.output_tokens);
    // The longest tenth can start among the short ones, so its length is taken where its time is.
    let long_tokens = ratio(long.sum(|row| length(row) * size(row)), long.sum(size));
    let bound_tokens = (short.quantile(0.75, length)? * long_tokens).sqrt().ceil().max(1.0) as u32;
    let backends = ran.by(|row| row.backend.clone()).len() as f64;
    let places =
        batch.and_then(|batch| batch.running).filter(|_| is_short_of_places).map(|each| each * backends);
    let long_places = places.map_or(backends, |places| (places * (1.0 - RESERVED_SHARE)).floor().max(1.0));
    let cost = match places {
        Some(places) => format!(
            "The cost: long requests get {long_places} of {places} places, so up to {} less throughput when only they are about.",
            percent(1.0 - long_places / places)
        ),
        None => "The cost: long requests run one at a time on each backend, so they queue for longer and their throughput falls.".into(),
    };
    let in_use = long.largest(|row| row.pool.clone(), |_| 1.0).map(|(name, _)| name);
    let requests = long_places as u32;
    let pool = match in_use.filter(|name| short.0.iter().any(|row| row.pool.as_ref() != Some(name))) {
        Some(name) => Change::LongPool { name, requests, short_tokens: None },
        None => Change::LongPool { name: "long".into(), requests, short_tokens: Some(bound_tokens) },
    };
    let draft = Draft::new(
        FindingId::HeadOfLine,
        variant,
        waits.layer,
        "Short requests are stuck behind a few long ones",
    )
    .ranked(Rank::LongRequests, case.severity())
    .shows(
        format!(
            "The longest 10% of requests take {} of {what}. They run for {} each, and the others for {}.",
            percent(long_share),
            duration(long_ms),
            duration(short_ms)
        ),
        &[("longest_tenth_share", long_share), ("long_run_ms", long_ms), ("short_run_ms", short_ms)],
    )
    .shows_waits("The others", &waits)
    .given(places, |draft, places| {
        draft.shows(
            format!("While they waited, all {} places in the batch were taken.", count(places as u64)),
            &[("places", places), ("pool_cost_share", 1.0 - long_places / places)],
        )
    })
    .tenant(long.singled_out(&ran, tenant))
    .examples(waits.victims.worst(wait_ms))
    .next_step(
        Helps::Partly,
        format!("Pools go by estimated length, which callers make clear by setting max_tokens. {cost}"),
    )
    .change(pool);
    Some(draft)
}
