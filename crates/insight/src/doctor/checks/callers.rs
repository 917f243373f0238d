//! What callers do: give up, retry, send slowly and read slowly.

use weir_types::{Outcome, Reason, Record};

use crate::doctor::case::Case;
use crate::doctor::draft::{Draft, Rank, requests};
use crate::doctor::harm::{FEWEST_ROWS, MATERIAL_MS};
use crate::doctor::rows::{Rows, highest, is_retry, ratio, slot_ms, tenant, wait_ms};
use crate::doctor::{Change, FindingId, Helps, Layer, Severity};
use crate::text::{amount, count, duration, percent};

const STORM_SHARE: f64 = 0.2;
const FEWEST_LEAVERS: usize = 5;
/// Callers with one timeout leave within this share of it, or within this time, of each other.
const SAME_AGE: (f64, f64) = (0.05, 100.0);
/// A caller that leaves sooner has changed its mind, as an editor does on the next keystroke.
const SHORTEST_TIMEOUT_MS: f64 = 400.0;
const SLOW_PREPARE_MS: f64 = 250.0;

/// Callers that hung up at one age, which is their timeout.
struct Leavers<'a> {
    rows: Rows<'a>,
    age_ms: f64,
}

impl<'a> Leavers<'a> {
    fn of(case: &Case<'a>) -> Option<Self> {
        let gone = case.chosen.ended(Outcome::ClientGone).only(|row| {
            row.total_ms >= SHORTEST_TIMEOUT_MS
                && !matches!(row.reason, Some(Reason::StoppedReading | Reason::LeftWhileSending))
        });
        let mut ages: Vec<_> = gone.0.iter().map(|row| row.total_ms).collect();
        ages.sort_by(f64::total_cmp);
        let reach = |age: f64| age + (age * SAME_AGE.0).max(SAME_AGE.1);
        let crowds = ages
            .iter()
            .enumerate()
            .map(|(first, &age)| (age, (ages.partition_point(|other| *other <= reach(age)) - first) as f64));
        let (first_ms, _) = highest(crowds)?;
        let rows = gone.only(|row| (first_ms..=reach(first_ms)).contains(&row.total_ms));
        let age_ms = rows.quantile(0.5, |row| row.total_ms)?;
        // Against the ages around it, so that neither random leaving nor a second timeout hides or fakes one.
        let near = gone.only(|row| (age_ms / 2.0..age_ms * 2.0).contains(&row.total_ms));
        let is_clear = rows.len() >= FEWEST_LEAVERS
            && rows.share_of(&near) >= 0.6
            && rows.share_of(&case.chosen) >= 0.01;
        is_clear.then_some(Self { rows, age_ms })
    }

    /// A timeout is a round number, and we see a little less or more of it.
    fn change(&self) -> Change {
        let is_whole =
            (self.age_ms - (self.age_ms / 1e3).round() * 1e3).abs() < (0.03 * self.age_ms).max(50.0);
        let unit_ms = if is_whole { 1e3 } else { 50.0 };
        Change::ClientTimeout { ms: ((self.age_ms / unit_ms).round() * unit_ms) as u64 }
    }
}

pub fn timeouts_inverted(case: &Case<'_>) -> Option<Draft> {
    let leavers = Leavers::of(case)?;
    let (rows, age) = (&leavers.rows, duration(leavers.age_ms));
    let share = rows.share_of(&case.chosen);
    let wait_share = ratio(rows.sum(wait_ms), rows.sum(|row| row.total_ms));
    let (variant, layer, replicas, step) = if wait_share >= 0.5 {
        (
            "while_waiting",
            Layer::OurQueue,
            Helps::Partly,
            "Shorten the wait, or raise that timeout in the SDK or a proxy in front.",
        )
    } else {
        (
            "while_answering",
            Layer::Delivery,
            Helps::No,
            "Their answers need longer than their timeout allows. Raise it, in the SDK or a proxy in front, or stream the answers.",
        )
    };
    let severity = if share >= 0.1 { Severity::Critical } else { Severity::Warning };
    let rank = if wait_share >= 0.5 { Rank::Impatience } else { Rank::Abandonment };
    let rank = if share >= 0.05 { rank } else { Rank::Apart };
    let title = format!("Callers give up after {age}, before any timeout of ours");
    let draft = Draft::new(FindingId::TimeoutsInverted, variant, layer, title)
        .ranked(rank, severity)
        .shows(
            format!(
                "{} ({} of all) hung up at that same age, which marks a timeout.",
                requests(rows.requests()),
                percent(share)
            ),
            &[
                ("client_timeout_ms", leavers.age_ms),
                ("affected_requests", rows.requests()),
                ("affected_share", share),
            ],
        )
        .shows(
            format!("They had spent {} of that time waiting.", percent(wait_share)),
            &[("wait_share", wait_share)],
        )
        .tenant(rows.singled_out(&case.chosen, tenant))
        .examples(rows.worst(slot_ms))
        .next_step(replicas, step)
        .given((wait_share >= 0.5).then(|| leavers.change()), Draft::change);
    Some(draft)
}

pub fn retry_storm(case: &Case<'_>) -> Option<Draft> {
    let retries = case.rows.only(is_retry);
    let share = retries.share_of(&case.rows);
    let gone = case.rows.ended(Outcome::ClientGone);
    let gone_share = gone.share_of(&case.rows);
    let is_timing_out = gone_share >= STORM_SHARE / 2.0;
    let is_felt = case.harm().is_some()
        || case.chosen.ended(Outcome::ClientGone).share_of(&case.chosen) >= STORM_SHARE / 2.0;
    if retries.len() < FEWEST_LEAVERS || share < STORM_SHARE || !is_felt {
        return None;
    }
    let amplification = ratio(case.rows.requests(), case.rows.requests() - retries.requests());
    let wasted_share = ratio(gone.sum(slot_ms), case.rows.sum(slot_ms));
    let served_share = retries.whole().share_of(&retries);
    // A retry after a refusal costs no engine anything. It is the cause only where it has become most of the traffic.
    let (variant, rank, step) = match is_timing_out {
        true => (
            "after_timeouts",
            Rank::Retries,
            "Have callers retry less (max_retries in the SDK) or wait longer.",
        ),
        false => (
            "after_refusals",
            if share > 0.5 { Rank::Retries } else { Rank::Symptom },
            "Have callers wait for as long as `retry-after` says, and retry fewer times.",
        ),
    };
    let draft = Draft::new(
        FindingId::RetryStorm,
        variant,
        Layer::Arrivals,
        "Retries multiply the load and keep the service from recovering",
    )
    .ranked(rank, case.severity())
    .shows(
        format!(
            "{} of requests were retries, and {} of those got their answer.",
            percent(share),
            percent(served_share)
        ),
        &[("retry_share", share), ("retries_served_share", served_share)],
    )
    .given(Some(amplification).filter(|times| *times > 0.0), |draft, times| {
        draft.shows(
            format!("Each call was sent {} times on average.", amount(times)),
            &[("attempts_per_call", times)],
        )
    })
    .given(is_timing_out.then_some(()), |draft, ()| {
        draft.shows(
            format!(
                "{} of requests were abandoned, and they took {} of the engines' time.",
                percent(gone_share),
                percent(wasted_share)
            ),
            &[("abandoned_share", gone_share), ("wasted_share", wasted_share)],
        )
    })
    .shows_harm(case)
    .tenant(retries.singled_out(&case.rows, tenant))
    .examples(retries.worst(|row| row.attempt.into()))
    .next_step(Helps::Partly, step);
    Some(draft.given(Leavers::of(case), |draft, leavers| draft.change(leavers.change())))
}

/// Those that `phase` costs `least_ms` and a fifth of `whole`, if they are a twentieth of all or of one tenant's.
fn held_up<'a>(
    case: &Case<'a>,
    phase: fn(&Record) -> f64,
    least_ms: f64,
    whole: fn(&Record) -> f64,
) -> Option<Rows<'a>> {
    let rows = case.chosen.only(|row| phase(row) > least_ms && phase(row) > 0.2 * whole(row));
    let name = rows.singled_out(&case.chosen, tenant);
    let among = case.chosen.only(|row| name.as_ref().is_none_or(|name| row.tenant == *name));
    (rows.len() >= FEWEST_ROWS && rows.share_of(&among) >= 0.05).then_some(rows)
}

fn shows_held_up(
    draft: Draft,
    case: &Case<'_>,
    rows: &Rows<'_>,
    doing: &str,
    phase: fn(&Record) -> f64,
) -> Draft {
    let (share, mean_ms) = (rows.share_of(&case.chosen), rows.mean(phase));
    let time_share = ratio(rows.sum(phase), rows.sum(|row| row.total_ms));
    draft
        .shows(
            format!(
                "{} of requests spent {} on average {doing}: {} of their time.",
                percent(share),
                duration(mean_ms),
                percent(time_share)
            ),
            &[("affected_share", share), ("lost_ms", mean_ms), ("time_share", time_share)],
        )
        .tenant(rows.singled_out(&case.chosen, tenant))
        .examples(rows.worst(phase))
}

pub fn slow_client(case: &Case<'_>) -> Option<Draft> {
    stalled_readers(case).or_else(|| slow_links(case))
}

/// Buffers on the way hide most of such a client's delay, so its ending is the evidence.
fn stalled_readers(case: &Case<'_>) -> Option<Draft> {
    let cut = case.chosen.only(|row| row.reason == Some(Reason::StoppedReading));
    let share = cut.share_of(&case.chosen);
    if cut.len() < FEWEST_ROWS || share < 0.01 {
        return None;
    }
    let draft = Draft::new(FindingId::SlowClient, "stopped", Layer::Delivery, "Clients stop reading their answers, and are cut off")
        .shows(
            format!("{} ({} of all) were cut off because their client took no more bytes.", requests(cut.requests()), percent(share)),
            &[("affected_requests", cut.requests()), ("affected_share", share)],
        )
        .tenant(cut.singled_out(&case.chosen, tenant))
        .examples(cut.worst(slot_ms))
        .next_step(Helps::No, "Look at those clients and at any proxy before them. If they only pause, raise timeouts.deliver. The engines are not at fault.");
    Some(draft)
}

fn slow_links(case: &Case<'_>) -> Option<Draft> {
    let phase = |row: &Record| row.phases.deliver_ms + row.phases.receive_ms;
    let rows = held_up(case, phase, MATERIAL_MS, |row| row.total_ms)?;
    let (draft, doing) = if rows.sum(|row| row.phases.deliver_ms) >= rows.sum(|row| row.phases.receive_ms) {
        let draft = Draft::new(
            FindingId::SlowClient,
            "reading",
            Layer::Delivery,
            "Clients read their answers more slowly than the engine writes them",
        );
        let step = "Look between the gateway and those clients: a slow link, a busy event loop, or a proxy that buffers (nginx: proxy_buffering off). The engines are not at fault.";
        (draft.next_step(Helps::No, step), "held back by their client")
    } else {
        let draft = Draft::new(
            FindingId::SlowClient,
            "sending",
            Layer::Arrivals,
            "Clients take long to send their requests",
        );
        let step = "Look at those clients' links, and shrink or compress large bodies such as images. The engines are not at fault.";
        (draft.next_step(Helps::No, step), "sending their body")
    };
    Some(shows_held_up(draft, case, &rows, doing, phase))
}

pub fn slow_prepare(case: &Case<'_>) -> Option<Draft> {
    let phase = |row: &Record| row.phases.prepare_ms;
    let rows = held_up(case, phase, SLOW_PREPARE_MS, |row| row.ttft_ms.unwrap_or(row.total_ms))?;
    let tokens = rows.mean(|row| row.prompt_tokens.unwrap_or(0).into());
    let draft = Draft::new(FindingId::SlowPrepare, "gateway", Layer::OurQueue, "The gateway takes long to parse and classify requests")
        .next_step(Helps::No, "Check that the gateway's host or container is not short of CPU, and look for very large or compressed bodies. The engines are not at fault.");
    let sentence = format!("Their prompts have {} tokens on average.", count(tokens as u64));
    Some(
        shows_held_up(draft, case, &rows, "being prepared", phase)
            .shows(sentence, &[("prompt_tokens", tokens)]),
    )
}
