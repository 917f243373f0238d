//! A record in plain sentences.

use weir_types::{Name, Outcome, Phase, Reason, Record, Source};

use crate::text::{count, counted, duration, percent};

/// A wait that is shorter, and also a smaller share of the total, is not worth a sentence.
const NOTABLE_WAIT_MS: f64 = 100.0;
const NOTABLE_LOST_SHARE: f64 = 0.2;
const NOTABLE_WAIT_SHARE: f64 = 0.05;

pub fn ending(record: &Record) -> String {
    let Some(outcome) = record.outcome else { return progress(record) };
    let what = match outcome {
        Outcome::Complete => "It was answered whole",
        Outcome::Truncated => "The answer was cut short",
        Outcome::ClientGone => "The client left",
        Outcome::StreamBroken => "The answer broke off",
        Outcome::UpstreamError => "The backend failed it",
        Outcome::Timeout => "It timed out",
        Outcome::Refused => "It was refused",
        Outcome::Invalid => "It was rejected as invalid",
    };
    let mut sentence =
        record.reason.map_or(format!("{what}."), |reason| format!("{what}: {}.", cause(reason, record)));
    if outcome != Outcome::Complete && record.status == Some(200) {
        sentence += " Its HTTP status was still 200.";
    }
    sentence
}

fn cause(reason: Reason, record: &Record) -> String {
    let text = match reason {
        Reason::LengthLimit => match record.max_tokens {
            Some(limit) if record.output_tokens >= limit => {
                return format!("it reached its max_tokens of {}", count(limit));
            }
            _ => "it reached the engine's length limit",
        },
        Reason::LeftWhileSending => "it hung up before it had sent the whole request",
        Reason::LeftQueue => "it hung up while the request waited in our queue, so no engine worked on it",
        Reason::LeftBeforeFirstToken if !record.streamed => {
            "it hung up while the engine was working on the answer"
        }
        Reason::LeftBeforeFirstToken => {
            "it hung up after the request reached the engine, before the first token"
        }
        Reason::LeftMidAnswer => "it hung up in the middle of the answer",
        Reason::StoppedReading => "it stayed connected but stopped reading, so we closed the connection",
        Reason::ErrorEvent => "the engine sent an error inside the stream",
        Reason::EndedEarly => "the engine's reply ended without a proper finish",
        Reason::EngineAborted => "the engine aborted the request",
        Reason::ConnectionLost => "the connection to the engine was lost",
        Reason::BackendStalled => "the engine stopped making progress on all its requests",
        Reason::ConnectFailed => "no connection to the engine could be made",
        Reason::EngineError => "the engine answered with a server error",
        Reason::EngineOverloaded => "the engine said that it was overloaded",
        Reason::ReceiveTimeout => "the client took too long to send the request",
        Reason::InferenceTimeout => "the engine took longer than timeouts.inference",
        Reason::TotalTimeout => "the whole request took longer than timeouts.total",
        Reason::IdleTimeout => "the stream was silent for longer than timeouts.idle",
        Reason::QueueFull => "its class's queue was at its queue_limit",
        Reason::QueueTimeout => "it waited in our queue until its queue timeout",
        Reason::PatienceExpired => "the client's own timeout would have passed before an answer",
        Reason::WouldBeLate => "its first token would have come too late for its class's objective",
        Reason::PoolFull => "its pool's queue was full",
        Reason::RetryBudget => "it was a retry past its tenant's budget",
        Reason::TenantRate => "its tenant was over its rate limit",
        Reason::TenantConcurrency => "its tenant was at its concurrency limit",
        Reason::NoBackend => "every backend that serves its model was down or drained",
        Reason::GatewayFull => "the gateway had no memory or file descriptors left for it",
        Reason::ShuttingDown => "the gateway was shutting down",
        Reason::Cancelled => "an operator cancelled it",
        Reason::Paused => "an operator had paused its tenant",
        Reason::BudgetExhausted => "the budget of its tenant or key was spent",
        Reason::ModelNotAllowed => "its key may not use the model that it asked for",
        Reason::MalformedBody => "its body was not a well-formed request",
        Reason::BodyTooLarge => "its body was larger than limits.max_body",
        Reason::BadHeader => "one of its headers had a value that cannot be used",
        Reason::BadKey => "its API key was missing or wrong",
        Reason::UnknownClass => "it asked for a class that does not exist",
        Reason::UnknownResponse => "it named a stored response that its tenant does not have",
        Reason::UnknownModel => "no backend serves the model that it asked for",
        Reason::TooLargeForPools => "it was larger than the largest pool allows",
        Reason::IdempotencyKeyReused => "its idempotency key had been used with another body",
        Reason::EngineRejected => {
            "the engine would not take it, as with a long prompt, a bad parameter, or an unknown model or path"
        }
    };
    text.into()
}

fn progress(record: &Record) -> String {
    let stage = match (record.place_in_line, &record.backend) {
        (Some(0), _) => "it is first in line in our queue".into(),
        (Some(ahead), _) => format!("it is waiting in our queue, behind {}", counted(ahead, "request")),
        (None, Some(_)) if record.output_tokens > 0 => {
            format!("the engine is answering, with about {} so far", counted(record.output_tokens, "token"))
        }
        (None, Some(_)) if record.streamed => "it is in the engine, with no token yet".into(),
        (None, Some(_)) => "it is in the engine, and an unstreamed answer shows no progress".into(),
        (None, None) if record.phases.queue_ms > 0.0 => "it is waiting in our queue".into(),
        (None, None) => "it is still being received".into(),
    };
    format!("It has not ended: {stage}.")
}

fn waited_ms(record: &Record) -> Option<f64> {
    let waited_ms = record.phases.queue_ms + record.phases.engine_wait_ms;
    let notable = waited_ms >= NOTABLE_WAIT_MS || waited_ms > NOTABLE_WAIT_SHARE * record.total_ms;
    (notable && waited_ms >= 1.0).then_some(waited_ms)
}

/// Whether this phase's time comes from our model of the engine.
pub fn is_estimated(record: &Record, phase: Phase) -> bool {
    let is_split =
        matches!(phase, Phase::EngineWait | Phase::Prefill) || (phase == Phase::Decode && !record.streamed);
    is_split && record.split_source == Source::Estimated && record.backend.is_some()
}

pub fn waiting(record: &Record) -> Option<String> {
    let waited_ms = waited_ms(record)?;
    // The parts of a wait of seconds are in seconds too, so that they can be seen to add up.
    let span = |ms: f64| {
        if waited_ms >= 1e3 && (100.0..1e3).contains(&ms) {
            format!("{:.1} s", ms / 1e3)
        } else {
            duration(ms)
        }
    };
    let mut causes = Vec::from_iter(record.held_by.map(|limit| limit.explanation().to_owned()));
    causes.extend(
        (record.failovers > 0)
            .then(|| format!("this includes {}", counted(record.failovers, "failed attempt"))),
    );
    let because = if causes.is_empty() { String::new() } else { format!(" ({})", causes.join("; ")) };
    let estimated = if is_estimated(record, Phase::EngineWait) { " (estimated)" } else { "" };
    let (ours, engines) = (record.phases.queue_ms, record.phases.engine_wait_ms);
    let place = match (ours >= 0.5, engines >= 0.5) {
        (true, true) => {
            format!(": {} in our queue{because} and {} in the engine's{estimated}", span(ours), span(engines))
        }
        (true, false) => format!(" in our queue{because}"),
        (false, _) => format!(" in the engine's queue{estimated}"),
    };
    let verb = if record.outcome.is_some() { "were" } else { "so far were" };
    Some(format!("{} of {} {verb} spent waiting{place}.", duration(waited_ms), duration(record.total_ms)))
}

pub fn slowing(record: &Record) -> Option<String> {
    let decode_ms = record.phases.decode_ms;
    let lost_ms =
        record.decode_lost_ms.filter(|ms| *ms >= NOTABLE_WAIT_MS && *ms >= NOTABLE_LOST_SHARE * decode_ms)?;
    Some(format!(
        "Decoding took {}, an estimated {} longer than it would have alone.",
        duration(decode_ms),
        duration(lost_ms)
    ))
}

pub fn blame(record: &Record) -> Option<String> {
    waited_ms(record)?;
    shares(record, &record.blame, "the engine's work in that time was for")
}

pub fn decode_blame(record: &Record) -> Option<String> {
    slowing(record)?;
    shares(record, &record.decode_blame, "that delay came from")
}

fn shares(record: &Record, blame: &[weir_types::Blame], what: &str) -> Option<String> {
    let (first, rest) = blame.split_first()?;
    let mut sentence = format!(
        "{} of {what} {}tenant {}: {} of about {} prompt tokens.",
        percent(first.share),
        if first.tenant == record.tenant { "its own " } else { "" },
        first.tenant,
        counted(first.requests, "request"),
        count(two_figures(first.mean_prompt_tokens)),
    );
    let rest: Vec<_> =
        rest.iter().take(3).map(|next| format!("{} {}", next.tenant, percent(next.share))).collect();
    if !rest.is_empty() {
        sentence += &format!(" Then {}.", rest.join(", "));
    }
    Some(sentence)
}

pub fn eviction(record: &Record) -> Option<String> {
    let tokens = record.recomputed_tokens.filter(|tokens| *tokens > 0)?;
    Some(format!("Its cache was evicted: about {} tokens were read again.", count(two_figures(tokens))))
}

pub fn sessions_ahead(sessions: &[(Name, u32)]) -> Option<String> {
    const MOST_NAMED: usize = 3;
    let named = sessions
        .iter()
        .take(MOST_NAMED)
        .map(|(id, tokens)| format!("{id} ({} tokens)", count(two_figures(*tokens))));
    let (named, more) = (named.collect::<Vec<_>>().join(", "), sessions.len().saturating_sub(MOST_NAMED));
    let more = if more > 0 { format!(" and {} more", count(more as u64)) } else { String::new() };
    (!named.is_empty())
        .then(|| format!("It waited for room in the cache, behind these sessions: {named}{more}."))
}

fn two_figures(number: u32) -> u64 {
    let unit = 10_u64.pow(number.checked_ilog10().unwrap_or(0).saturating_sub(1));
    (u64::from(number) + unit / 2) / unit * unit
}
