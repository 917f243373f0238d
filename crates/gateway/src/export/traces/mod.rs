//! OTLP traces. A request only joins a trace and hands over its finished record; a task makes the spans and sends them.

mod context;
mod export;
mod otlp;
mod spans;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use http::HeaderMap;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use weir_config::Config;
use weir_types::Record;

pub use self::context::Span;
use self::export::Exporter;
use crate::error::StartError;
use crate::export::http::{FLUSH_TIME, HttpExporter};

const ROUTE: &str = "/v1/traces";
const MAX_QUEUED: usize = 4096;

/// With no `[traces]` it is empty, and leaves requests as they are.
pub struct Traces(Option<Sender>);

struct Sender {
    sample: f64,
    queue: mpsc::Sender<Box<Traced>>,
    counts: Arc<Counts>,
    /// The exporter holds the other end until it is done.
    is_closing: watch::Sender<bool>,
}

struct Traced {
    span: Span,
    record: Record,
}

/// Of spans, by what became of them.
#[derive(Default)]
struct Counts {
    exported: AtomicU64,
    queue_full: AtomicU64,
    undelivered: AtomicU64,
    rejected: AtomicU64,
}

impl Traces {
    /// Reads the endpoint and its headers, so it blocks.
    pub fn start(config: &Config) -> Result<Self, StartError> {
        let Some(settings) = &config.traces else { return Ok(Self(None)) };
        let client = settings.uri().and_then(|uri| HttpExporter::new(&uri, Some(ROUTE), settings.headers()?));
        let client = client.map_err(StartError::Receiver)?;
        let ((queue, queued), (is_closing, closing)) = (mpsc::channel(MAX_QUEUED), watch::channel(false));
        let counts = Arc::<Counts>::default();
        tokio::spawn(
            Exporter::new(client, settings.service_name.clone(), counts.clone(), closing).run(queued),
        );
        Ok(Self(Some(Sender { sample: settings.sample, queue, counts, is_closing })))
    }

    /// Sets the context that the engine gets. `None` unless the request is to be traced.
    pub fn begin(&self, record: &mut Record, headers: &mut HeaderMap) -> Option<Box<Span>> {
        let span = context::join(headers, self.0.as_ref()?.sample, &mut fastrand::Rng::new())?;
        record.trace_id = Some(format!("{:032x}", span.trace_id).into());
        Some(Box::new(span))
    }

    /// Never waits.
    pub fn finish(&self, span: Option<Box<Span>>, record: &Record) {
        let (Some(sender), Some(span)) = (&self.0, span) else { return };
        match sender.queue.try_reserve() {
            Ok(place) => place.send(Box::new(Traced { span: *span, record: record.clone() })),
            Err(_) => _ = sender.counts.queue_full.fetch_add(spans::count(record), Ordering::Relaxed),
        }
    }

    /// Each fate with its spans so far. Nothing with no `[traces]`.
    pub fn fates(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.0.iter().flat_map(|sender| {
            let Counts { exported, queue_full, undelivered, rejected } = &*sender.counts;
            [
                ("exported", exported),
                ("queue_full", queue_full),
                ("undelivered", undelivered),
                ("rejected", rejected),
            ]
            .map(|(fate, count)| (fate, count.load(Ordering::Relaxed)))
        })
    }

    /// Sends what is queued, within a bound.
    pub async fn close(&self) {
        let Some(sender) = &self.0 else { return };
        sender.is_closing.send_replace(true);
        if timeout(FLUSH_TIME, sender.is_closing.closed()).await.is_err() {
            tracing::warn!("stopping with spans undelivered");
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use weir_config::Overrides;
    use weir_types::Route;

    use super::*;

    fn trace(traces: &Traces) -> (Record, HeaderMap) {
        let mut record = Record::new("uid".into(), Timestamp::UNIX_EPOCH, Route::Chat);
        let mut headers = HeaderMap::new();
        let span = traces.begin(&mut record, &mut headers);
        traces.finish(span, &record);
        (record, headers)
    }

    #[test]
    fn with_no_config_nothing_is_touched_or_started() {
        let traces = Traces::start(&Config::default()).unwrap();
        let (record, headers) = trace(&traces);
        assert_eq!((record.trace_id, headers.len(), traces.fates().count()), (None, 0, 0));
    }

    #[test]
    fn what_a_full_queue_turns_away_is_counted() {
        // The exporter is spawned on a runtime that never runs it.
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let _entered = runtime.enter();
        let config = Config::parse("traces.endpoint = 'http://127.0.0.1:1'", &Overrides::default()).unwrap();
        let traces = Traces::start(&config).unwrap();
        (0..MAX_QUEUED + 7).for_each(|_| drop(trace(&traces)));
        assert_eq!(Vec::from_iter(traces.fates().filter(|(_, spans)| *spans > 0)), [("queue_full", 7)]);
    }
}
