//! One backend differs from the rest, or does work that we did not send.

use weir_types::{EngineSample, Name, Outcome, Record};

use crate::doctor::case::Case;
use crate::doctor::draft::{Draft, Rank};
use crate::doctor::harm::{FEWEST_ROWS, MATERIAL_MS, MATERIAL_SLOWDOWN, has_failed};
use crate::doctor::rows::{Rows, backend, gap_ms, highest, mean, output_tokens, ratio, tokens, wait_ms};
use crate::doctor::{FindingId, Helps, Layer, Severity};
use crate::text::{amount, duration, percent};

const FEWEST_BACKEND_ROWS: usize = 5;
const MATERIAL_BYPASS_SHARE: f64 = 0.1;

pub fn bypass_traffic(case: &Case<'_>) -> Option<Draft> {
    let foreign = |sample: &EngineSample| sample.bypass_requests.unwrap_or(0.0);
    let measured = case.fresh_samples().into_iter().filter_map(|(name, samples)| {
        let seen: Vec<_> = samples.iter().filter(|sample| foreign(sample) > 0.0).collect();
        let theirs: f64 = seen.iter().map(|sample| foreign(sample)).sum();
        let share = ratio(
            theirs,
            theirs + samples.iter().map(|sample| f64::from(sample.ours.in_flight)).sum::<f64>(),
        );
        let at_once = mean(seen.iter().map(|sample| foreign(sample)))?;
        (seen.len() >= FEWEST_ROWS && share >= MATERIAL_BYPASS_SHARE)
            .then_some(((name, share, at_once), theirs))
    });
    let ((name, share, at_once), _) = highest(measured)?;
    let own = case.rows.only(|row| row.backend.as_ref() == Some(name));
    let may_be_orphans = own.ended(Outcome::ClientGone).share_of(&own) >= 0.1;
    let (rank, severity) = match case.harm() {
        Some(severity) if share >= 0.25 && !may_be_orphans => (Rank::UnseenLoad, severity),
        _ if share >= 0.25 => (Rank::Apart, Severity::Warning),
        _ => (Rank::Apart, Severity::Notice),
    };
    let title = format!("Backend {name} is serving requests that did not come through this gateway");
    let draft = Draft::new(FindingId::BypassTraffic, "direct", Layer::Arrivals, title)
        .ranked(rank, severity)
        .hypothesis(may_be_orphans)
        .shows(
            format!("It ran {} more requests at a time than we had sent it: {} of all that it held.", amount(at_once), percent(share)),
            &[("bypass_requests", at_once), ("bypass_share", share)],
        )
        .given(may_be_orphans.then_some(()), |draft, ()| {
            draft.shows("Many of our callers hung up, so these may be their requests, which the engine did not cancel.", &[])
        })
        .shows_harm(case)
        .backend(Some(name.clone()))
        .examples(own.only(|_| case.harm().is_some()).worst(|row| wait_ms(row) + case.unloaded.lost_ms(row)))
        .next_step(
            Helps::Partly,
            "Find the callers in the engine's access log and point them at the gateway, which can neither order nor account for what it does not see. An API key on the engine keeps them out. If they come from another gateway of yours, this is expected.",
        );
    Some(draft)
}

pub fn instance_skew(case: &Case<'_>) -> Option<Draft> {
    // Beside a replica that is down or fails at once, any other looks slow and overworked.
    let lost = case.lost_backends();
    let is_serving = |(name, rows): &(Name, Rows<'_>)| {
        !lost.contains_key(name) && rows.only(has_failed).share_of(rows) < 0.5
    };
    let serving = case.rows.only(Record::reached_engine).by(backend).into_iter().filter(is_serving);
    let served = Rows(serving.flat_map(|(_, rows)| rows.0).collect());
    let models = served.by(|row| Some(row.model.clone()));
    let drafts = models.values().flat_map(|rows| {
        let backends = rows.by(backend);
        // Only the slowest and the one with the longest waits can stand out, and each comparison sorts every row.
        let scores: [fn(&Rows<'_>) -> Option<f64>; 2] =
            [|own| own.quantile(0.5, gap_ms), |own| own.quantile(0.95, wait_ms)];
        scores.into_iter().filter_map(move |score| {
            let eligible = backends.iter().filter(|(_, own)| own.len() >= FEWEST_BACKEND_ROWS);
            let ((name, own), _) = highest(eligible.filter_map(|each| Some((each, score(each.1)?))))?;
            let peers = rows.only(|row| row.backend.as_ref() != Some(name));
            against_peers(case, name, own, &peers, backends.len() - 1)
        })
    });
    highest(drafts).map(|(draft, _)| draft)
}

/// With the time that each of its requests loses.
fn against_peers(
    case: &Case<'_>,
    name: &Name,
    own: &Rows<'_>,
    peers: &Rows<'_>,
    peer_count: usize,
) -> Option<(Draft, f64)> {
    if peers.len() < FEWEST_BACKEND_ROWS {
        return None;
    }
    let gaps = own.quantile(0.5, gap_ms).zip(peers.quantile(0.5, gap_ms));
    let slow_ms = gaps
        .filter(|(own, peers)| *own >= MATERIAL_SLOWDOWN * peers)
        .map_or(0.0, |(gap, peers)| (gap - peers) * own.mean(output_tokens));
    let (wait, peer_wait) = (own.quantile(0.95, wait_ms)?, peers.quantile(0.95, wait_ms)?);
    let waits_alone =
        wait > 4.0 * peer_wait && own.only(|row| wait_ms(row) > MATERIAL_MS).len() >= FEWEST_ROWS;
    let lost_ms = slow_ms.max(if waits_alone { wait } else { 0.0 });
    if lost_ms < MATERIAL_MS {
        return None;
    }
    let load = ratio(own.sum(tokens), peers.sum(tokens) / peer_count as f64);
    let (variant, title, layer, step) = if load >= 1.5 {
        (
            "uneven_load",
            format!("Backend {name} gets more than its share of the work, while the others have room"),
            Layer::Arrivals,
            "Find what ties requests to it: stored responses, a long shared prefix, or a model name that only it lists. A new replica would stay as idle as the others.",
        )
    } else {
        (
            "slow_backend",
            format!("Backend {name} is slower than the others, with no more work"),
            Layer::RunningBatch,
            "Compare its version, flags and GPU with the others' (`tokenweir probe URL` on each), and restart it or take it out. A new replica would leave it as slow.",
        )
    };
    let draft = Draft::new(FindingId::InstanceSkew, variant, layer, title)
        .ranked(Rank::OneBackend, case.severity())
        .given(gaps, |draft, (gap, peers)| {
            let (speed, peers) = (1e3 / gap, 1e3 / peers);
            draft.shows(
                format!(
                    "Its median answer ran at {} tokens/s, and the others' at {}.",
                    amount(speed),
                    amount(peers)
                ),
                &[("tokens_per_second", speed), ("peer_tokens_per_second", peers)],
            )
        })
        .shows(
            format!("Its p95 wait was {}, and the others' {}.", duration(wait), duration(peer_wait)),
            &[("wait_p95_ms", wait), ("peer_wait_p95_ms", peer_wait)],
        )
        .shows(
            format!("It was sent {} times as many tokens as each of the others.", amount(load)),
            &[("load_ratio", load)],
        )
        .shows_last_event(case, Some(name))
        .backend(Some(name.clone()))
        .examples(own.worst(|row| row.total_ms))
        .next_step(Helps::No, step);
    Some((draft, lost_ms))
}
