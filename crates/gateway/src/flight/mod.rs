//! The engine's side of a call, or of a party of them: one task, from the queue to the engine's last byte.
//!
//! It never waits on the client except for room in the buffer, and even then an abort or the client's leaving
//! ends it at once. Ending drops the engine's socket, which is how an engine learns to stop.

mod audience;
mod ending;
mod party;
mod reader;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use tokio::time::timeout;
use weir_sched::{Arrival, CallId, Ending};
use weir_types::{Moment, Name, Reason, Route};
use weir_wire::RequestFields;

pub use self::audience::Audience;
use self::ending::{Progress, Stop};
pub use self::party::{Listing, Party};
use self::reader::Reader;
use crate::backend::Backend;
use crate::call::Client;
use crate::dispatcher::Orders;
use crate::front::failure::reason_for;
use crate::front::intake::Held;
use crate::gateway::Gateway;
use crate::net::upstream::{Head, Outbound, Reply};

/// After a stream's last event, how long the end of its body may take. Waiting for it saves the socket.
const LINGER: Duration = Duration::from_secs(1);

/// The request, which is kept only until an engine has answered it.
pub struct Cargo {
    pub request: Outbound,
    pub _held: Held,
}

/// All that it takes to launch a flight.
pub struct Plan {
    pub arrival: Arrival,
    pub cargo: Cargo,
    pub fields: RequestFields,
    pub usage_added: bool,
}

pub struct Flight {
    gateway: Arc<Gateway>,
    audience: Audience,
    id: CallId,
    tenant: Name,
    fields: RequestFields,
    usage_added: bool,
    /// Where it is now; `None` in the queue.
    backend: Option<Arc<Backend>>,
    /// `None` until the engine's head has come.
    reader: Option<Reader>,
    /// The client knows the answer's end without being told.
    has_declared_length: bool,
    /// What dropping it will report.
    stop: Stop,
}

impl Flight {
    pub fn launch_alone(client: &Client, plan: Plan) {
        Self::launch(client.gateway(), Audience::One(client.call().clone()), plan, None);
    }

    /// `waiting_since` is for a request that has waited as a joiner.
    pub fn launch(gateway: &Arc<Gateway>, audience: Audience, plan: Plan, waiting_since: Option<Moment>) {
        let Plan { arrival, cargo, fields, usage_added } = plan;
        let (gateway, tenant) = (gateway.clone(), arrival.tenant.clone());
        let (id, orders) = gateway.dispatcher.arrive(arrival, waiting_since);
        audience.mark_scheduled(gateway.clock.now(), id);
        let stop = Stop::Cut(Reason::ShuttingDown);
        let flight = Self {
            gateway,
            audience,
            id,
            tenant,
            fields,
            usage_added,
            backend: None,
            reader: None,
            has_declared_length: false,
            stop,
        };
        // Boxed, since spawning would copy it several times.
        tokio::spawn(Box::pin(Box::new(flight).run(orders, Box::new(cargo))));
    }

    async fn run(mut self: Box<Self>, orders: Arc<Orders>, cargo: Box<Cargo>) {
        let audience = self.audience.clone();
        self.stop = tokio::select! {
            biased;
            stop = audience.deserted() => stop,
            stop = self.fly(&orders, cargo) => stop,
        };
        // The client has all that it needs, so its answer goes out before the books are done. Under load, the second
        // turn lets all the ready answers go out back to back, which wakes their readers a quarter as often.
        if self.stop == Stop::Ended && self.has_declared_length {
            let_others_run().await;
            let_others_run().await;
        }
    }

    async fn fly(&mut self, orders: &Orders, cargo: Box<Cargo>) -> Stop {
        match Box::pin(self.get_answer(orders, cargo)).await {
            Ok(reply) => orders.unless_aborted(self.relay_body(reply)).await.unwrap_or_else(Stop::Cut),
            Err(stop) => stop,
        }
    }

    async fn relay_body(&mut self, mut reply: Reply) -> Stop {
        loop {
            let is_done = self.reader.as_ref().is_some_and(Reader::is_done);
            let piece = if is_done {
                Box::pin(timeout(LINGER, reply.next_piece())).await.unwrap_or(Ok(None))
            } else {
                reply.next_piece().await
            };
            let Ok(piece) = piece else { return Stop::Cut(Reason::ConnectionLost) };
            let is_last = piece.is_none() || reply.has_ended();
            let is_full = self.relay(piece.unwrap_or_default(), is_last);
            if is_last {
                return Stop::Ended;
            } else if is_full {
                let (dispatcher, id) = (&self.gateway.dispatcher, self.id);
                dispatcher.tell(|scheduler, now| scheduler.handle_backpressure(now, id, true));
                self.audience.room(self.gateway.clock).await;
                dispatcher.tell(|scheduler, now| scheduler.handle_backpressure(now, id, false));
            }
        }
    }

    /// Goes round again for a failover, which is possible only here, while the client has been sent nothing.
    async fn get_answer(&mut self, orders: &Orders, cargo: Box<Cargo>) -> Result<Reply, Stop> {
        let gateway = self.gateway.clone();
        loop {
            let id =
                orders.unless_aborted(orders.verdict()).await.map_err(Stop::Cut)?.map_err(Stop::Refused)?;
            let backend = gateway.backends.get(id).ok_or(Stop::Cut(Reason::NoBackend))?;
            let now = gateway.clock.now();
            self.audience.mark_dispatched(now, &backend);
            backend.take_on(now, self.fields.choices);
            let origin = backend.origin();
            let backend = self.backend.insert(backend);

            let note_resend = || {
                self.audience.count_failover();
                self.audience.mark_dispatched(gateway.clock.now(), backend);
            };
            let sent = orders
                .unless_aborted(origin.send_noting(&cargo.request, note_resend))
                .await
                .and_then(|sent| sent.map_err(|error| error.reason()));
            let fault =
                sent.as_ref().map_or_else(|reason| Some(*reason), |(head, _)| reason_for(head.status));
            if let Some(reason) = fault.filter(|reason| *reason != Reason::ShuttingDown)
                && gateway.dispatcher.tell(|scheduler, now| scheduler.handle_failure(now, self.id, reason))
            {
                self.leave_backend();
                self.audience.mark_requeued();
                continue;
            }
            let (head, reply) = sent.map_err(Stop::Cut)?;
            self.begin_answer(head);
            return Ok(reply);
        }
    }

    fn begin_answer(&mut self, head: Head) {
        let reader = self.reader.insert(Reader::new(&head, &self.fields, self.usage_added));
        self.has_declared_length = !reader.is_stream() && head.headers.contains_key(CONTENT_LENGTH);
        self.audience.begin_answer(head, reader.is_stream());
    }

    /// Says whether every call's buffer is now full.
    fn relay(&mut self, piece: Bytes, is_last: bool) -> bool {
        let Some(reader) = &mut self.reader else { return false };
        let now = self.gateway.clock.now();
        if !reader.is_stream() {
            self.audience.mark_answered(now);
        }
        let relayed = reader.feed(piece);
        if is_last && (self.fields.route == Route::Responses || matches!(self.audience, Audience::Party(_))) {
            reader.read_whole_body();
        }
        // Before the client can learn the id and ask for it.
        if self.fields.route == Route::Responses
            && let (Some(id), Some(backend)) = (reader.new_response_id(), &self.backend)
        {
            self.gateway.stored.remember(id, backend.name.clone(), self.tenant.clone());
        }
        let tokens = relayed.token_events;
        if tokens > 0 {
            self.gateway.dispatcher.tell(|scheduler, now| scheduler.handle_output(now, self.id, tokens));
        }
        let is_end = is_last || reader.is_done();
        if let (Audience::Party(party), true) = (&self.audience, is_end) {
            party.finish(&relayed.bytes, reader.final_summary());
        }
        self.audience.deliver(now, relayed.bytes, tokens, is_end)
    }

    fn leave_backend(&mut self) {
        if let Some(backend) = self.backend.take() {
            backend.let_go(self.fields.choices);
        }
    }
}

/// Unlike tokio's `yield_now`, it does not wait for a poll of the sockets.
async fn let_others_run() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Frees the capacity exactly once, also if the task is dropped or panics.
impl Drop for Flight {
    fn drop(&mut self) {
        let progress = match (self.reader.take(), &self.backend) {
            (Some(reader), _) => {
                let (progress, had_last_token) = reader.finish();
                if had_last_token {
                    self.audience.deliver(self.gateway.clock.now(), Bytes::new(), 1, false);
                }
                progress
            }
            (None, Some(_)) => Progress::Sent,
            (None, None) => Progress::Queued,
        };
        self.leave_backend();
        let (mut settlement, tail) = ending::conclude(self.stop, progress, self.fields.route);
        let usage = settlement.reply.as_ref().map(|reply| reply.usage).unwrap_or_default();
        let ending = Ending { outcome: settlement.outcome, reason: settlement.reason, usage };
        settlement.account = self.gateway.dispatcher.end(self.id, ending);
        self.audience.land(&self.gateway, self.stop, settlement, tail);
    }
}
