//! The one record of a request: opened from its headers, and completed from its stopwatch, the engine's report and the
//! scheduler's estimates. Metrics, alerts, traces and the ledger all get that record.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use http::HeaderMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use weir_config::Config;
use weir_ledger::Ledger;
use weir_meter::Stopwatch;
use weir_sched::Patience;
use weir_types::{Moment, Name, Outcome, Reason, Record, Route, Source};
use weir_wire::ReplySummary;

use super::notes;
use super::share::WindowSizes;
use crate::accounts::Accounts;
use crate::call::{Call, Calls, Client, Ending, Finished, Key, Sink, note_account};
use crate::clock::Clock;
use crate::current::Current;
use crate::export::alerts::Alerts;
use crate::export::metrics::Tallies;
use crate::export::traces::Traces;

const BYTES_PER_TOKEN: u64 = 4;
/// Stream events that are longer than this on average hold several tokens each.
const LONG_EVENT_BYTES: u64 = 12;

pub struct Recorder {
    pub gateway: Name,
    pub clock: Clock,
    pub current: Arc<Current>,
    pub calls: Arc<Calls>,
    pub patience: Arc<Mutex<Patience>>,
    pub window_sizes: Arc<WindowSizes>,
    pub tallies: Arc<Tallies>,
    pub alerts: Arc<Alerts>,
    pub traces: Arc<Traces>,
    pub ledger: Arc<Ledger>,
    pub accounts: Arc<Accounts>,
    /// While a newer process has the ledger.
    pub successor: ArcSwapOption<mpsc::Sender<Box<Record>>>,
}

impl Recorder {
    /// Whatever happens from here on, the call gets exactly one record.
    pub fn open(self: &Arc<Self>, route: Route, headers: &mut HeaderMap, config: &Config) -> Client {
        // As the ledger keeps it.
        let arrived_at = Timestamp::from_microsecond(Timestamp::now().as_microsecond()).unwrap_or_default();
        let mut record = Record::new(notes::new_uid(arrived_at, fastrand::u64(..)), arrived_at, route);
        (record.gateway, record.class) = (self.gateway.clone(), config.default_class.clone());
        notes::note_headers(&mut record, headers);
        let span = self.traces.begin(&mut record, headers);
        Call::open(&self.calls, self.clone(), self.clock, record, span)
    }

    /// The record of a request that the process before this one has finished.
    pub fn adopt(&self, record: Record) {
        self.tallies.count(&record, None);
        self.alerts.count(&record, &self.current.config.load());
        self.store(&record);
    }

    fn store(&self, record: &Record) {
        let successor = self.successor.load();
        if successor.as_ref().is_none_or(|successor| successor.try_send(record.clone().into()).is_err()) {
            self.ledger.submit(record);
        }
    }
}

impl Sink for Recorder {
    fn record(&self, key: Key, finished: Finished) {
        let Finished { mut record, span, stopwatch, mut ending, client_end, software } = finished;
        let missed_answer = ending.outcome.is_whole() && !client_end.caught_up;
        if missed_answer || ending.outcome == Outcome::ClientGone {
            let left = if missed_answer { Some(Reason::LeftMidAnswer) } else { ending.reason };
            let reason = client_end.cut_for.or(left).unwrap_or(Reason::LeftMidAnswer);
            (ending.outcome, ending.reason) = (reason.outcome(record.status.is_some()), Some(reason));
        }
        if let Some(software) = software {
            let (mut patience, waited) = (self.patience.lock(), client_end.at - stopwatch.arrived());
            match record.status {
                Some(_) => patience.handle_answer(client_end.at, software, waited),
                None => patience.handle_hang_up(client_end.at, software, waited),
            }
        }
        let expected_wait = ending.account.as_ref().and_then(|account| account.expected_wait);
        let config = self.current.config.load();
        complete(&mut record, &stopwatch, client_end.at, *ending, &config);

        self.window_sizes.handle_end(&record, stopwatch.arrived(), client_end.at);
        self.accounts.charge(&record, &config);
        self.tallies.count(&record, expected_wait);
        self.alerts.count(&record, &config);
        self.traces.finish(span, &record);
        self.store(&record);
        self.calls.retire(key, record);
    }
}

fn complete(record: &mut Record, stopwatch: &Stopwatch, ended: Moment, ending: Ending, config: &Config) {
    let (outcome, usage) =
        (ending.outcome, ending.reply.as_ref().map(|reply| reply.usage).unwrap_or_default());
    let has_ending =
        ending.reply.as_ref().is_some_and(|reply| reply.outcome().0.is_whole() && !reply.is_pending);
    let reported_output =
        if record.route.generates() { usage.output_tokens.filter(|_| has_ending) } else { Some(0) };
    (record.outcome, record.reason) = (Some(outcome), ending.reason);
    let account = ending.account.as_ref();
    record.prompt_tokens =
        usage.prompt_tokens.or(account.map(|account| account.prompt_tokens)).or(record.prompt_tokens);
    record.output_tokens = reported_output.unwrap_or_else(|| estimated_output_tokens(&ending));
    let is_reported = usage.prompt_tokens.is_some() && reported_output.is_some();
    record.tokens_source = if is_reported { Source::Reported } else { Source::Estimated };
    record.reasoning_tokens = usage.reasoning_tokens;

    // These are facts of the engine's work, which must add up to what it did.
    let was_worked_on = ending.was_sent
        && !record.work_saved
        && !matches!(outcome, Outcome::Invalid | Outcome::UpstreamError);
    record.cached_tokens = usage.cached_tokens.filter(|_| !record.work_saved);
    let is_unknown = was_worked_on && record.cached_tokens.is_none() && record.route.generates();
    let estimate = account.zip(record.prompt_tokens).filter(|_| is_unknown);
    record.estimated_cached_tokens =
        estimate.map(|(account, prompt)| (account.cached_share.min(1.0) * f64::from(prompt)) as u32);
    let has_no_sign_of_work =
        record.output_tokens == 0 && usage.prompt_tokens.is_none() && !outcome.is_whole();
    let cut_short = account.zip(record.prompt_tokens).filter(|_| was_worked_on && has_no_sign_of_work);
    record.unread_prompt_tokens =
        cut_short.map(|(account, prompt)| (account.unread_share * f64::from(prompt)) as u32);
    record.finish_reason = ending.reply.and_then(|reply| reply.finish_reason);
    note_account(record, stopwatch, ended, ending.account);
    record.failovers *= u32::from(!record.work_saved);

    if let Some(price) = record.model.as_ref().and_then(|model| config.prices.get(model)) {
        let cached = record.likely_cached_tokens().min(record.read_prompt_tokens());
        let prompt = record.prompt_tokens.filter(|_| was_worked_on).map(|_| record.read_prompt_tokens());
        record.cost = Some(prompt.map_or(0.0, |prompt| price.cost(prompt, cached, record.output_tokens)));
        let is_estimate = was_worked_on && (!is_reported || (is_unknown && price.cached != price.prompt));
        record.cost_source = Some(if is_estimate { Source::Estimated } else { Source::Reported });
    }
    let objective = config.classes.get(&record.class).map(|class| class.objective).unwrap_or_default();
    weir_meter::judge(record, objective);
}

/// Where the engine did not say, or said it only at the start of an answer that was then cut.
fn estimated_output_tokens(ending: &Ending) -> u32 {
    let from_text = |reply: &ReplySummary| match u64::from(reply.token_events) {
        events if events > 0 && reply.output_bytes <= events * LONG_EVENT_BYTES => reply.token_events,
        _ => {
            let tokens = u32::try_from(reply.output_bytes.div_ceil(BYTES_PER_TOKEN)).unwrap_or(u32::MAX);
            tokens.min(reply.output_limit.unwrap_or(u32::MAX)).max(reply.token_events)
        }
    };
    // With no answer to go by, the engine has worked for a known time.
    let by_time = ending.account.as_ref().map_or(0, |account| account.output_tokens);
    match &ending.reply {
        Some(reply) if reply.is_pending => from_text(reply).max(by_time),
        Some(reply) => from_text(reply).max(reply.usage.output_tokens.unwrap_or(0)),
        None if matches!(ending.outcome, Outcome::ClientGone | Outcome::Timeout) => by_time,
        None => 0,
    }
}
