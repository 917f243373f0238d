//! One receiver's queue, and the task that empties it in order. A receiver that hangs holds up no other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode, header};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};
use weir_config::{AlertSettings, Receiver, ReceiverKind};
use weir_insight::alerts::Alert;
use weir_types::Name;

use super::message::Sender;
use super::reply;
use crate::export::http::{HttpExporter, Undelivered, back_off};

const MAX_QUEUED: usize = 256;
const MAX_TRIES: u32 = 8;
/// In intervals. The first pause is a tenth of one, and each is twice the one before.
const LONGEST_PAUSE_INTERVALS: u32 = 6;
const ALERTMANAGER_ROUTE: &str = "/api/v2/alerts";

pub struct Destination {
    client: HttpExporter,
    queue: Mutex<VecDeque<Alert>>,
    offered: Notify,
    /// Those in the queue, and the one that is being tried.
    unsent: watch::Sender<usize>,
    is_closing: watch::Sender<bool>,
    delivery: Mutex<Delivery>,
}

/// How a receiver has fared since the gateway started. It counts firings and endings.
#[derive(Debug, Clone, Serialize)]
pub struct Delivery {
    pub kind: ReceiverKind,
    pub origin: String,
    pub delivered: u64,
    /// Given up on, or pushed out of a full queue.
    pub dropped: u64,
    /// `None` once a message gets through.
    pub error: Option<String>,
}

impl Destination {
    pub fn new(receiver: &Receiver) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        let keys =
            receiver.api_key.as_ref().map(|key| key.read()).transpose().map_err(|error| error.to_string())?;
        let bearer = keys.and_then(|keys| format!("Bearer {}", keys.first()?).parse().ok());
        headers.extend(bearer.map(|bearer: http::HeaderValue| (header::AUTHORIZATION, bearer)));
        let route = (receiver.kind == ReceiverKind::Alertmanager).then_some(ALERTMANAGER_ROUTE);
        let client = HttpExporter::new(&receiver.uri()?, route, headers)?;
        let delivery = Delivery {
            kind: receiver.kind,
            origin: client.origin.clone(),
            delivered: 0,
            dropped: 0,
            error: None,
        };
        let (queue, offered, unsent, is_closing) = Default::default();
        Ok(Self { client, queue, offered, unsent, is_closing, delivery: Mutex::new(delivery) })
    }

    pub fn delivery(&self) -> Delivery {
        self.delivery.lock().clone()
    }

    /// In a full queue the oldest gives way, since the newest says how things are.
    pub fn offer(&self, alert: Alert) {
        let mut queue = self.queue.lock();
        if queue.len() >= MAX_QUEUED && queue.pop_front().is_some() {
            self.delivery.lock().dropped += 1;
        } else {
            self.unsent.send_modify(|unsent| *unsent += 1);
        }
        queue.push_back(alert);
        self.offered.notify_one();
    }

    /// Shortens the pauses between tries, for a shutdown.
    pub fn hurry(&self) {
        self.is_closing.send_replace(true);
    }

    pub async fn flush(&self, deadline: Instant) {
        if timeout_at(deadline, self.unsent.subscribe().wait_for(|unsent| *unsent == 0)).await.is_err() {
            let (origin, unsent) = (&self.client.origin, *self.unsent.borrow());
            tracing::error!("stopping with {unsent} of the alert messages for {origin} undelivered");
        }
    }

    pub async fn run(
        self: Arc<Self>,
        gateway: Name,
        settings: AlertSettings,
        firing: impl Fn() -> Vec<Alert>,
    ) {
        let sender = Sender { gateway: &gateway, settings: &settings };
        let mut resend_at = Instant::now();
        loop {
            let next = self.queue.lock().pop_front();
            if let Some(alert) = next {
                self.deliver(&sender, alert).await;
                self.unsent.send_modify(|unsent| *unsent -= 1);
            } else if timeout_at(resend_at, self.offered.notified()).await.is_err() {
                resend_at = Instant::now() + sender.resend_interval();
                let firing = firing();
                if self.delivery().kind == ReceiverKind::Alertmanager && !firing.is_empty() {
                    // The next resend is the retry.
                    let _ = self.try_once(&sender, &firing).await;
                }
            }
        }
    }

    async fn deliver(&self, sender: &Sender<'_>, alert: Alert) {
        let interval = sender.settings.interval;
        for tries in 1..=MAX_TRIES {
            match self.try_once(sender, std::slice::from_ref(&alert)).await {
                Ok(()) => return self.delivery.lock().delivered += 1,
                Err(Some(asked)) if tries < MAX_TRIES => {
                    let (pause, longest) =
                        (interval / 10 * (1 << (tries - 1)), LONGEST_PAUSE_INTERVALS * interval);
                    back_off(pause.min(longest), asked.min(longest), self.is_closing.subscribe()).await;
                }
                Err(_) => break,
            }
        }
        self.delivery.lock().dropped += 1;
        tracing::error!("gave up telling {} of the alert {}", self.client.origin, alert.id);
    }

    /// The error is the least wait before another try, if one is of use.
    async fn try_once(&self, sender: &Sender<'_>, alerts: &[Alert]) -> Result<(), Option<Duration>> {
        let kind = self.delivery().kind;
        let body = sender.body(kind, alerts, Timestamp::now()).to_string();
        // Every such refusal is tried again, since the services' codes do not say which will pass.
        let refused = |cause| Undelivered { cause, status: None, retry_after: Duration::ZERO };
        let answer = self.client.post("application/json", body.into()).await;
        let result = answer.and_then(|answer| reply::check(kind, &answer).map_err(refused));
        let cause = result.as_ref().err().map(|failure| failure.cause.clone());
        let before = std::mem::replace(&mut self.delivery.lock().error, cause.clone());
        if let Some(cause) = cause.filter(|cause| before.as_ref() != Some(cause)) {
            tracing::warn!("cannot deliver alerts to {}: {cause}", self.client.origin);
        }
        let may_pass = |status: StatusCode| {
            status.is_server_error()
                || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
        };
        result.map_err(|Undelivered { status, retry_after, .. }| {
            status.is_none_or(may_pass).then_some(retry_after)
        })
    }
}
