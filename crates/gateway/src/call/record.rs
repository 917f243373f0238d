//! Completes a record from the stopwatch, the engine's report and the scheduler's estimates.

use weir_config::Config;
use weir_meter::{EngineSplit, Stopwatch};
use weir_sched::Account;
use weir_types::{Moment, Outcome, Reason, Record, Source};
use weir_wire::ReplySummary;

use crate::front::failure;

const BYTES_PER_TOKEN: u64 = 4;
/// Stream events that are longer than this on average hold several tokens each.
const LONG_EVENT_BYTES: u64 = 12;

/// How the engine's side of a call ended.
#[derive(Debug, Clone)]
pub struct Settlement {
    pub outcome: Outcome,
    pub reason: Option<Reason>,
    /// Whether it ended in an engine and not in our queue.
    pub was_sent: bool,
    /// Of an answer with a status of success.
    pub reply: Option<ReplySummary>,
    pub account: Option<Account>,
}

impl Settlement {
    /// For a call that never reached the scheduler.
    pub fn unsent(reason: Reason) -> Self {
        let outcome = failure::outcome(reason, false);
        Self { outcome, reason: Some(reason), was_sent: false, reply: None, account: None }
    }

    /// Where the engine did not say, or said it only at the start of an answer that was then cut.
    fn estimated_output_tokens(&self) -> u32 {
        let from_text = |reply: &ReplySummary| match u64::from(reply.token_events) {
            events if events > 0 && reply.output_bytes <= events * LONG_EVENT_BYTES => reply.token_events,
            _ => {
                let tokens = u32::try_from(reply.output_bytes.div_ceil(BYTES_PER_TOKEN)).unwrap_or(u32::MAX);
                tokens.min(reply.output_limit.unwrap_or(u32::MAX)).max(reply.token_events)
            }
        };
        match (&self.reply, &self.account) {
            (Some(reply), _) => from_text(reply).max(reply.usage.output_tokens.unwrap_or(0)),
            // Cut off before any answer: the engine has worked for a known time.
            (None, Some(account)) if matches!(self.outcome, Outcome::ClientGone | Outcome::Timeout) => {
                account.output_tokens
            }
            (None, _) => 0,
        }
    }
}

/// For a call that has not ended. Its tokens are estimates.
pub fn note_progress(record: &mut Record, stopwatch: &Stopwatch, now: Moment, account: Option<&Account>) {
    record.prompt_tokens = account.map(|account| account.prompt_tokens);
    record.output_tokens = account.map_or(0, |account| account.output_tokens);
    record.place_in_line = account.and_then(|account| account.place_in_line);
    note_times(record, stopwatch, now, account.cloned());
}

pub fn settle(
    record: &mut Record,
    stopwatch: &Stopwatch,
    ended: Moment,
    settlement: Settlement,
    config: &Config,
) {
    let (outcome, usage) =
        (settlement.outcome, settlement.reply.as_ref().map(|reply| reply.usage).unwrap_or_default());
    let has_ending = settlement.reply.as_ref().is_some_and(|reply| reply.outcome().0.is_whole());
    let reported_output =
        if record.route.generates() { usage.output_tokens.filter(|_| has_ending) } else { Some(0) };
    (record.outcome, record.reason) = (Some(outcome), settlement.reason);
    record.prompt_tokens = usage
        .prompt_tokens
        .or(settlement.account.as_ref().map(|account| account.prompt_tokens))
        .or(record.prompt_tokens);
    record.output_tokens = reported_output.unwrap_or_else(|| settlement.estimated_output_tokens());
    (record.cached_tokens, record.reasoning_tokens) = (usage.cached_tokens, usage.reasoning_tokens);
    let is_reported = usage.prompt_tokens.is_some() && reported_output.is_some();
    record.tokens_source = if is_reported { Source::Reported } else { Source::Estimated };
    record.finish_reason = settlement.reply.and_then(|reply| reply.finish_reason);
    note_times(record, stopwatch, ended, settlement.account);
    if record.work_saved {
        // These are facts of the engine's work, which must add up to what it did.
        (record.cached_tokens, record.failovers) = (None, 0);
    }

    let price = record.model.as_ref().and_then(|model| config.prices.get(model));
    let was_worked_on = settlement.was_sent
        && !record.work_saved
        && !matches!(outcome, Outcome::Invalid | Outcome::UpstreamError);
    record.cost = price.map(|price| match record.prompt_tokens.filter(|_| was_worked_on) {
        Some(prompt) => price.cost(prompt, record.cached_tokens.unwrap_or(0), record.output_tokens),
        None => 0.0,
    });

    let objective = config.classes.get(&record.class).map(|class| class.objective).unwrap_or_default();
    weir_meter::judge(record, objective);
}

fn note_times(record: &mut Record, stopwatch: &Stopwatch, now: Moment, account: Option<Account>) {
    let split = account.as_ref().map_or(EngineSplit::NONE, |account| account.split);
    weir_meter::note_times(record, stopwatch, now, split);
    if let Some(account) = account {
        (record.pool, record.failovers) = (account.pool, record.failovers + account.failovers);
        record.retry |= account.is_retry;
        (record.held_by, record.blame) = (account.held_by, account.blame);
    }
}
