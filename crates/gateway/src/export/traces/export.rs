//! Empties the queue of traced requests in batches, one at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use weir_types::Name;

use super::{Counts, Traced, spans};
use crate::export::http::{HttpExporter, Undelivered, back_off};

/// Requests. Even with every name and tag at its longest, a batch stays under the usual limit of 4 MiB.
const MAX_BATCH: usize = 200;
const BATCH_TIME: Duration = Duration::from_secs(1);
const MAX_TRIES: u32 = 5;
/// Each pause is about twice the one before.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MAX_LOGGED_CHARS: usize = 200;
/// Between warnings, so that a receiver that flaps cannot fill the log.
const QUIET_TIME: Duration = Duration::from_mins(1);

pub struct Exporter {
    client: HttpExporter,
    service_name: Name,
    counts: Arc<Counts>,
    is_closing: watch::Receiver<bool>,
    quiet_until: Instant,
}

impl Exporter {
    pub fn new(
        client: HttpExporter,
        service_name: Name,
        counts: Arc<Counts>,
        is_closing: watch::Receiver<bool>,
    ) -> Self {
        Self { client, service_name, counts, is_closing, quiet_until: Instant::now() }
    }

    /// Ends once the gateway is closing and the queue is empty.
    pub async fn run(mut self, mut queue: mpsc::Receiver<Box<Traced>>) {
        loop {
            let (mut batch, mut due) = (Vec::new(), None);
            while batch.len() < MAX_BATCH {
                let room = MAX_BATCH - batch.len();
                tokio::select! {
                    biased;
                    1.. = queue.recv_many(&mut batch, room) => due = due.or(Some(Instant::now() + BATCH_TIME)),
                    () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => break,
                    _ = self.is_closing.wait_for(|is_closing| *is_closing) => break,
                }
            }
            let Some(first) = batch.first() else { return };
            let count = batch.iter().map(|traced| spans::count(&traced.record)).sum();
            let body =
                spans::encode(&self.service_name, &first.record.gateway, batch.iter().map(Box::as_ref));
            drop(batch);
            self.deliver(body.into(), count).await;
        }
    }

    async fn deliver(&mut self, body: Bytes, count: u64) {
        for tries in 1..=MAX_TRIES {
            match self.client.post("application/x-protobuf", body.clone()).await {
                Ok(answer) => return self.count_answer(&answer, count),
                Err(Undelivered { cause, status, retry_after }) => {
                    self.warn(&cause);
                    if tries == MAX_TRIES || !status.is_none_or(may_pass) {
                        break;
                    }
                    // With jitter, so that many gateways do not come back at once.
                    let pause = (FIRST_PAUSE * (1 << (tries - 1))).mul_f64(0.75 + fastrand::f64() / 2.0);
                    back_off(pause, retry_after.min(LONGEST_PAUSE), self.is_closing.clone()).await;
                }
            }
        }
        self.counts.undelivered.fetch_add(count, Ordering::Relaxed);
    }

    fn count_answer(&mut self, answer: &[u8], sent: u64) {
        let (rejected, why) = spans::rejected(answer).unwrap_or_default();
        let rejected = rejected.min(sent);
        if rejected > 0 {
            let why: String = why.chars().take(MAX_LOGGED_CHARS).collect();
            self.warn(&format!("it rejected {rejected} of {sent}, saying {why:?}"));
        }
        self.counts.rejected.fetch_add(rejected, Ordering::Relaxed);
        self.counts.exported.fetch_add(sent - rejected, Ordering::Relaxed);
    }

    fn warn(&mut self, cause: &str) {
        if Instant::now() < self.quiet_until {
            return;
        }
        self.quiet_until = Instant::now() + QUIET_TIME;
        let origin = &self.client.origin;
        let hint =
            if origin.ends_with(":4317") { "; 4317 is OTLP's port for gRPC, and 4318 for HTTP" } else { "" };
        tracing::warn!("cannot deliver spans to {origin}: {cause}{hint}");
    }
}

/// OTLP forbids another try after any other status.
fn may_pass(status: StatusCode) -> bool {
    matches!(status.as_u16(), 429 | 502 | 503 | 504)
}
