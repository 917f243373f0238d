//! Answers that end badly, often under a status of 200.

use weir_types::{Outcome, Reason};

use crate::doctor::case::Case;
use crate::doctor::draft::{Draft, Rank, requests};
use crate::doctor::harm::{FEWEST_ROWS, has_failed};
use crate::doctor::rows::{backend, highest, output_tokens, tenant};
use crate::doctor::{FindingId, Helps, Layer, Severity};
use crate::text::{count, percent};

const MATERIAL_BROKEN_SHARE: f64 = 0.01;
const MATERIAL_TRUNCATED_SHARE: f64 = 0.05;
/// A caller that allows so few tokens wants a label or a score, and means to be cut off.
const DELIBERATE_MAX_TOKENS: u32 = 2;

pub fn broken_streams(case: &Case<'_>) -> Option<Draft> {
    let failed = case.chosen.only(has_failed);
    let share = failed.share_of(&case.chosen);
    if failed.len() < FEWEST_ROWS || share < MATERIAL_BROKEN_SHARE {
        return None;
    }
    let (reason, reason_share) = failed.largest(|row| row.reason, |_| 1.0)?;
    let begun = failed.ended(Outcome::StreamBroken);
    let source = failed.singled_out(&case.chosen, backend);
    let look = "Read the engine's log at those times: a crash, an out-of-memory error or a restart.";
    let (variant, title, rank, replicas, step) = match reason {
        Reason::TotalTimeout | Reason::InferenceTimeout => (
            "our_timeout",
            "Our own timeouts cut answers off",
            if case.harm().is_some() { Rank::Symptom } else { Rank::Apart },
            if case.harm().is_some() { Helps::Partly } else { Helps::No },
            "Raise timeouts.total and timeouts.inference to fit the longest answers, or have callers lower max_tokens.",
        ),
        Reason::ShuttingDown => (
            "shutdown",
            "The gateway shut down before answers had finished",
            Rank::Apart,
            Helps::No,
            "Raise timeouts.drain, and the grace period of whatever stops the gateway.",
        ),
        Reason::NoBackend | Reason::ConnectFailed => (
            "unreachable",
            "Requests fail because a backend cannot be reached",
            Rank::Failures,
            Helps::Partly,
            look,
        ),
        _ if begun.share_of(&failed) < 0.5 => {
            ("engine_errors", "The engine fails requests", Rank::Failures, Helps::No, look)
        }
        _ => ("mid_answer", "Answers break off before their end", Rank::Failures, Helps::No, look),
    };
    let severity = if share >= 5.0 * MATERIAL_BROKEN_SHARE { Severity::Critical } else { Severity::Warning };
    let draft = Draft::new(FindingId::BrokenStreams, variant, Layer::RunningBatch, title)
        .ranked(rank, severity)
        .shows(
            format!(
                "{} failed ({} of all), {} of them with the reason {reason}.",
                requests(failed.requests()),
                percent(share),
                percent(reason_share)
            ),
            &[("affected_requests", failed.requests()), ("affected_share", share)],
        )
        .given((begun.len() > 0).then(|| begun.requests()), |draft, hidden| {
            draft.shows(
                format!(
                    "{} had already sent a status of 200, so no HTTP error rate shows them.",
                    count(hidden.round() as u64)
                ),
                &[("broken_after_200_requests", hidden)],
            )
        })
        .given(source.as_ref(), |draft, name| draft.shows(format!("Nearly all were on {name}."), &[]))
        .shows_last_event(case, source.as_ref())
        .backend(source)
        .examples(failed.worst(output_tokens))
        .next_step(replicas, step);
    Some(draft)
}

pub fn truncation(case: &Case<'_>) -> Option<Draft> {
    let answers = case.chosen.whole().only(|row| {
        row.route.generates() && row.max_tokens.is_none_or(|limit| limit > DELIBERATE_MAX_TOKENS)
    });
    let cut = answers.ended(Outcome::Truncated);
    let share = cut.share_of(&answers);
    // A small tenant can lose every answer and not move the whole.
    let tenants = answers.by(tenant).into_iter().filter_map(|(name, own)| {
        let own_cut = own.ended(Outcome::Truncated);
        (own_cut.len() >= 2 * FEWEST_ROWS && own.len() < answers.len())
            .then(|| (name, own_cut.share_of(&own)))
    });
    let worst =
        highest(tenants).filter(|(_, own)| *own >= 5.0 * MATERIAL_TRUNCATED_SHARE && *own >= 1.2 * share);
    if cut.len() < FEWEST_ROWS || (share < MATERIAL_TRUNCATED_SHARE && worst.is_none()) {
        return None;
    }
    let by_caller = cut.only(|row| row.max_tokens.is_some_and(|limit| row.output_tokens >= limit));
    let draft = match by_caller.largest(|row| row.max_tokens, |_| 1.0).filter(|_| by_caller.share_of(&cut) >= 0.5) {
        Some((limit, _)) if by_caller.only(|row| row.max_tokens == Some(limit) && !row.degraded).len() == 0 => {
            Draft::new(FindingId::Truncation, "degraded", Layer::OurQueue, "Degraded mode cuts answers short to bear the load")
                .ranked(Rank::Symptom, Severity::Warning)
                .next_step(Helps::Yes, "Add capacity or shed other work, so that the class leaves degraded mode; or raise its degrade.max_tokens.")
                .shows(format!("Every answer that was cut at {limit} tokens was a degraded one."), &[("max_tokens", limit.into())])
        }
        Some((limit, _)) => Draft::new(FindingId::Truncation, "max_tokens", Layer::Arrivals, "Answers are cut short by the callers' max_tokens")
            .next_step(Helps::No, "Have those callers raise max_tokens, or ask for shorter answers. A model that reasons spends the same limit on its reasoning.")
            .shows(format!("The limit that cut the most was max_tokens = {limit}."), &[("max_tokens", limit.into())]),
        None => {
            let length = cut.quantile(0.5, |row| f64::from(row.prompt_tokens.unwrap_or(0)) + output_tokens(row))?;
            Draft::new(FindingId::Truncation, "engine_limit", Layer::RunningBatch, "Answers are cut short by the engine's own length limit")
                .next_step(Helps::No, "Raise the engine's context or its default answer length (vLLM: --max-model-len; llama.cpp: --ctx-size, which its slots share), or shorten the prompts.")
                .shows(format!("They stopped at {} tokens of prompt and answer, at the median.", count(length as u64)), &[("sequence_tokens", length)])
        }
    };
    let draft = draft
        .shows(
            format!(
                "{} ({} of answers) hit a length limit, each under a status of 200.",
                requests(cut.requests()),
                percent(share)
            ),
            &[("affected_requests", cut.requests()), ("affected_share", share)],
        )
        .given(worst.as_ref(), |draft, (name, own)| {
            draft.shows(
                format!("Tenant {name} had {} of its answers cut.", percent(*own)),
                &[("tenant_affected_share", *own)],
            )
        })
        .tenant(worst.map(|(name, _)| name))
        .examples(cut.worst(output_tokens));
    Some(draft)
}
