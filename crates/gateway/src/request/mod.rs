//! The way of every request:
//!
//! ```text
//! route -> identify -> read -> model -> limit -> share -> queue -> send -> relay -> record
//! ```
//!
//! [`Pipeline::admit`] has the stages up to `share`, which run while the client waits. Whoever then holds the permit
//! to produce an answer goes through the rest in [`Pipeline::produce`], in a task that outlives any one caller.
//!
//! A module imports only those that are declared above it, which a test checks.

mod route;

mod notes;

mod identify;

mod session;

mod held;

mod read;

mod catalog;

mod model;

mod stored;

mod degrade;

mod limit;

mod share;

mod queue;

mod send;

mod reader;

mod relay;

mod background;

mod record;

mod response;

mod cors;

mod lookup;

mod own;

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::body::Incoming;
use tokio::sync::Notify;
use weir_types::{Lookup, Name, Reason, Route};
use weir_wire::Checkpoints;

pub use self::catalog::Catalog;
pub use self::cors::Cors;
use self::cors::Page;
pub use self::held::Bodies;
pub use self::limit::Limiter;
use self::limit::Upload;
pub use self::lookup::Lookups;
pub use self::own::OwnView;
pub use self::queue::Queue;
use self::queue::Ticket;
use self::read::Unread;
pub use self::record::Recorder;
use self::relay::Relay;
use self::response::Body;
use self::route::Target;
use self::share::{NewPermit, Permit};
pub use self::share::{SemanticLookup, Sharing};
pub use self::stored::StoredResponses;
use crate::accounts::Accounts;
use crate::call::{Call, Client, Data, Event, Stop};
use crate::credentials::Secrets;
use crate::current::Current;
use crate::failure::Failure;
use crate::net::upstream::Outbound;
use crate::pages;

pub struct Pipeline {
    pub current: Arc<Current>,
    pub secrets: Arc<Secrets>,
    pub accounts: Arc<Accounts>,
    pub own_view: Arc<OwnView>,
    pub cors: Cors,
    pub bodies: Arc<Bodies>,
    pub checkpoints: Checkpoints,
    pub limiter: Arc<Limiter>,
    pub sharing: Sharing,
    pub queue: Arc<Queue>,
    pub lookups: Lookups,
    pub recorder: Arc<Recorder>,
}

/// A request up to its body.
struct Arriving {
    peer: IpAddr,
    head: Parts,
    body: Unread,
}

impl Pipeline {
    /// A call begins here and not in the future, which is never polled if its client has hung up already.
    pub fn answer(
        self: Arc<Self>,
        peer: IpAddr,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<Body>, Infallible>> {
        let (mut head, body) = request.into_parts();
        let (config, body) = (self.current.config.load(), Unread::new(&head.headers, body));
        let page = Page::of(&head, &config);
        let target = page.as_ref().and_then(|page| page.answer(&head));
        let opened = match target.unwrap_or_else(|| route::route(&mut head, &config.passthrough)) {
            Target::Compute(route) => Ok((self.recorder.open(route, &mut head.headers, &config), route)),
            Target::Free(target) => Err(Box::new(target)),
        };
        let is_http1 = head.version == Version::HTTP_11;
        // Both are boxed, so that an open stream does not keep the room that its request took.
        let request = Box::new(Arriving { peer, head, body });
        Box::pin(async move {
            let mut response = match opened {
                Ok((client, route)) => self.serve(client, route, request).await,
                Err(target) => Box::pin(self.answer_free(*target, *request)).await,
            };
            if let Some(page) = page {
                Box::pin(self.cors.label(*page, response.headers_mut())).await;
            }
            if is_http1 && self.current.replaced.load(Relaxed) {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok(response)
        })
    }

    /// Dropping this future, as a client's leaving does, ends the call.
    async fn serve(self: &Arc<Self>, client: Client, route: Route, request: Box<Arriving>) -> Response<Body> {
        let admit = async {
            if let Err(failure) = Box::pin(self.admit(client.call(), route, *request)).await {
                client.call().fail(failure);
            }
            std::future::pending().await
        };
        let head = tokio::select! {
            biased;
            never = admit => never,
            head = client.head() => head,
        };
        response::to_call(client, head)
    }

    async fn admit(
        self: &Arc<Self>,
        call: &Arc<Call>,
        route: Route,
        request: Arriving,
    ) -> Result<(), Failure> {
        let (Arriving { peer, head, body }, config) = (request, self.current.config());
        // Before the body, so that a stranger's takes no memory.
        let caller =
            identify::identify(&self.current, &self.secrets, &self.accounts, &head.headers, peer, &config)
                .inspect_err(|_| _ = call.describe(|record| record.tenant = identify::NO_TENANT))?;
        let identity = caller.note(call, route, &head.headers, None, &config)?;
        let held = self.bodies.open(call, &identity);
        let (body, mut held) = read::read(body, &head.headers, held, &config).await?;
        let mut fields = read::parse(call, route, &body, &self.checkpoints)?;
        let body = model::resolve_alias(&self.limiter.catalog, &mut fields, body, &config);
        if fields.alias.is_some() {
            call.describe(|record| record.model = fields.model.clone());
        }
        // Only a rule can go by the body.
        let identity = match config.rules.is_empty() {
            true => identity,
            false => caller
                .note(call, route, &head.headers, Some(&fields), &config)
                .inspect(|it| held.reassign(it))?,
        };
        let upload = Upload { request: Outbound::new(head, body, !config.has_keys()), _held: Some(held) };
        let prepared = self.limiter.limit(call, identity, fields, upload, &config).await?;
        let pipeline = self.clone();
        self.sharing.share(call, prepared, &config, move |permit| pipeline.produce(permit)).await
    }

    /// It joins the queue before this returns, so that requests keep the order in which they came.
    fn produce(self: &Arc<Self>, new_permit: Box<NewPermit>) {
        let (pipeline, (permit, mut ticket)) = (self.clone(), self.queue.enter(*new_permit));
        // Boxed, since spawning would copy it several times.
        tokio::spawn(Box::pin(async move {
            let background = permit.meta.fields.is_background.then(|| permit.upload()).flatten();
            let background = background.map(|upload| Box::new(upload.request.on_behalf(Method::GET, "")));
            let mut ending = loop {
                let mut relay = Relay::new(&permit, &pipeline.limiter.stored);
                let stop = tokio::select! {
                    biased;
                    stop = permit.deserted() => stop,
                    stop = pipeline.attempt(&permit, &mut ticket, &mut relay) => stop.unwrap_or_else(Stop::Failed),
                };
                let ending = relay.end(stop).await;
                if !(relay.is_held() && ticket.fail_over(&ending)) {
                    relay.release(Data { is_last: true, ..Data::default() });
                    break ending;
                }
                permit.publish(Event::Requeued);
            };
            if let Some(caller) = background {
                ending = Box::pin(background::follow(&permit, &ticket, &caller, ending)).await;
            }
            ending.account = ticket.end(&ending, permit.is_as_queued());
            permit.end(ending).into_iter().for_each(|next| pipeline.produce(next));
        }));
    }

    /// A route that computes nothing has no queue and no record.
    async fn answer_free(&self, target: route::Free, request: Arriving) -> Response<Body> {
        let answer = match target {
            route::Free::Answered(response) => return response.map(Body::Whole),
            route::Free::Lookup(Lookup::Health, _) if self.current.is_draining() => {
                Err(Failure::of(Reason::ShuttingDown))
            }
            // These come with no key, so no body is taken from them.
            route::Free::Preflight | route::Free::Lookup(Lookup::Health, _) => {
                let request = Outbound::new(request.head, Bytes::new(), !self.current.config().has_keys());
                self.lookups.answer_anyone(&request).await
            }
            route::Free::Lookup(Lookup::OwnPage, _) => {
                Ok(pages::for_developers(request.head.uri.path()).map(Body::Whole))
            }
            route::Free::Lookup(lookup, name) => self.look_up(lookup, name, request).await,
        };
        self.lookups.count(answer)
    }

    async fn look_up(
        &self,
        lookup: Lookup,
        name: Name,
        request: Arriving,
    ) -> Result<Response<Body>, Failure> {
        let (Arriving { peer, head, body }, config) = (request, self.current.config());
        let caller =
            identify::identify(&self.current, &self.secrets, &self.accounts, &head.headers, peer, &config)?;
        let identity = caller.identity(None, &head.headers, None, &config);
        if matches!(lookup, Lookup::OwnUsage | Lookup::OwnRequests | Lookup::OwnRequest) {
            let mut response =
                self.own_view.clone().answer((lookup, name), head.uri.query(), identity, config).await;
            response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
            return Ok(response.map(Body::Whole));
        }
        let refused = Arc::new(Notify::new());
        let held = self.bodies.open(&refused, &identity);
        let answer = async {
            let (body, _held) = read::read(body, &head.headers, held, &config).await?;
            let request = Outbound::new(head, body, !config.has_keys());
            self.lookups.answer(lookup, name, &caller, request, &config).await
        };
        tokio::select! {
            answer = answer => answer,
            () = refused.notified() => Err(Failure::of(Reason::GatewayFull)),
        }
    }

    /// One try at one backend. Some engines answer to any name, so one that none lists may still have been sent.
    async fn attempt(
        &self,
        permit: &Permit,
        ticket: &mut Ticket,
        relay: &mut Relay<'_>,
    ) -> Result<Stop, Failure> {
        let backend = ticket
            .wait_for_turn()
            .await
            .map_err(|it| if it.reason == Reason::UnknownModel { self.unknown_model(permit) } else { it })?;
        relay.mark_sent(&backend);
        let (head, mut reply) = ticket.unless_aborted(Box::pin(send::send(permit, &backend))).await??;
        let is_unlisted = |model: &Name| !model.is_empty() && self.queue.backends.lack(model);
        if head.status == StatusCode::NOT_FOUND
            && !self.current.config().observe
            && permit.meta.fields.model.as_ref().is_some_and(is_unlisted)
        {
            return Err(self.unknown_model(permit));
        }
        relay.begin(head, ticket);
        ticket.unless_aborted(pin!(relay.run(&mut reply, ticket))).await?
    }

    fn unknown_model(&self, permit: &Permit) -> Failure {
        let (fields, key) = (&permit.meta.fields, permit.meta.key.as_deref());
        let model = fields.model.as_deref().unwrap_or_default();
        model::unknown_model(&self.limiter.catalog, model, fields.alias.as_ref(), key, &self.current.config())
    }
}
