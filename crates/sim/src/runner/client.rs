//! How a caller waits, gives up and tries again.

use std::time::Duration;

use weir_sched::Refusal;
use weir_types::{Outcome, Reason};

const FIRST_BACKOFF_SECONDS: f64 = 0.5;
const LONGEST_BACKOFF_SECONDS: f64 = 8.0;
const LONGEST_HINT: Duration = Duration::from_secs(60);

/// The default waits for ever, reads at once and never retries.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Client {
    /// It hangs up after this long without a byte. An answer's first byte comes with its first token.
    pub timeout: Option<Duration>,
    /// Whether a header tells the gateway of the timeout, as in the Python SDK. An ingress sends none.
    pub tells_timeout: bool,
    pub max_retries: u32,
    /// Whether it backs off by its own rule even when told when to come back.
    pub ignores_hints: bool,
    /// The fastest that it takes an answer.
    pub reads_tokens_per_second: Option<f64>,
}

/// What a client saw of an attempt.
pub(super) struct Attempt {
    pub number: u32,
    pub outcome: Outcome,
    pub reason: Option<Reason>,
    pub has_begun: bool,
    pub timed_out: bool,
    pub refusal: Option<Refusal>,
}

impl Client {
    /// The OpenAI SDKs' retries, with a timeout that the gateway is not told of.
    pub fn sdk(timeout: Duration) -> Self {
        Self { timeout: Some(timeout), max_retries: 2, ..Self::default() }
    }

    /// The pause before its next attempt, if it makes one. The SDKs never retry a stream that has begun.
    pub(super) fn pause_after(&self, attempt: &Attempt, random: &mut fastrand::Rng) -> Option<Duration> {
        let is_retried = match attempt.outcome {
            Outcome::Refused => {
                attempt.refusal.is_none_or(|refusal| refusal.should_retry)
                    && !matches!(attempt.reason, Some(Reason::UnknownModel | Reason::TooLargeForPools))
            }
            Outcome::UpstreamError | Outcome::Timeout => true,
            Outcome::ClientGone => attempt.timed_out,
            Outcome::Complete | Outcome::Truncated | Outcome::StreamBroken | Outcome::Invalid => false,
        };
        if !is_retried || attempt.has_begun || attempt.number >= self.max_retries {
            return None;
        }
        let hint = attempt
            .refusal
            .map(|refusal| refusal.retry_after)
            .filter(|hint| !self.ignores_hints && *hint <= LONGEST_HINT);
        Some(hint.unwrap_or_else(|| {
            let seconds = FIRST_BACKOFF_SECONDS * f64::from(attempt.number).exp2();
            Duration::from_secs_f64(seconds.min(LONGEST_BACKOFF_SECONDS) * (1.0 - 0.25 * random.f64()))
        }))
    }
}

#[cfg(test)]
mod tests {
    use weir_types::{Moment, Record};

    use super::*;
    use crate::{Fault, FaultKind, Job, Profile, Request, Scenario};

    fn attempts(client: Client, fault: FaultKind, at_seconds: f64) -> Vec<Record> {
        let job = Job { arrival: Moment::from_seconds(10.0), ..Job::new(100, 500) };
        let request = Request { client, ..Request::new(job, "app", "standard") };
        let mut scenario = Scenario::new(&[Profile::A100], vec![request], 1);
        scenario.faults.push(Fault { at: Moment::from_seconds(at_seconds), engine: 0, kind: fault });
        scenario.run().played.into_iter().map(|played| played.record).collect()
    }

    fn pauses(records: &[Record]) -> Vec<f64> {
        let between = |pair: &[Record]| pair[1].arrived_at.duration_since(pair[0].arrived_at).as_secs_f64();
        records.windows(2).map(|pair| between(pair) - pair[0].total_ms / 1e3).collect()
    }

    #[test]
    fn a_client_that_hears_nothing_tries_three_times_with_a_doubling_pause() {
        let records = attempts(Client::sdk(Duration::from_secs(2)), FaultKind::Hang, 0.0);
        let seen: Vec<_> = records.iter().map(|r| (r.attempt, r.outcome, r.total_ms)).collect();
        assert_eq!(seen, [0, 1, 2].map(|attempt| (attempt, Some(Outcome::ClientGone), 2000.0)));
        let pauses = pauses(&records);
        assert!((0.375..=0.5).contains(&pauses[0]) && (0.75..=1.0).contains(&pauses[1]), "{pauses:?}");
    }

    #[test]
    fn a_refused_client_comes_back_when_told_unless_it_ignores_hints() {
        let pause = |ignores_hints| {
            let client = Client { max_retries: 1, ignores_hints, ..Client::default() };
            let request = |seconds| {
                let job = Job { arrival: Moment::from_seconds(seconds), ..Job::new(500, 100) };
                Request { client, ..Request::new(job, "app", "standard") }
            };
            let mut scenario = Scenario::new(&[Profile::A100], vec![request(0.0), request(5.0)], 1);
            scenario.config.tenants.entry("app".into()).or_default().tokens_per_minute = Some(600);
            let records: Vec<_> = scenario.run().played.into_iter().map(|played| played.record).collect();
            assert_eq!(records[1].reason, Some(Reason::TenantRate));
            pauses(&records)[1]
        };
        assert!(pause(false) > 10.0 && pause(true) <= 0.5);
    }

    #[test]
    fn tokens_keep_a_client_waiting_and_a_stream_that_falls_silent_is_not_retried() {
        let records = attempts(Client::sdk(Duration::from_secs(2)), FaultKind::Hang, 13.0);
        assert_eq!((records.len(), records[0].reason), (1, Some(Reason::LeftMidAnswer)));
        assert!((4900.0..5001.0).contains(&records[0].total_ms));
    }
}
