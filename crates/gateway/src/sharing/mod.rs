//! Knows a request again, so that no answer is computed twice.
//!
//! `weir_sched::sharing` decides. This module hashes requests, asks for embeddings, and acts on the verdict.

mod buffered;
mod kept;
mod key;
mod semantic;

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use parking_lot::Mutex;
use weir_config::Config;
use weir_sched::sharing::{Ask, Directive, Occupancy, Question, Repeats, Table, Verdict};
use weir_types::{CacheUse, Fingerprint, Moment, Name, Reason, Route};
use weir_wire::RequestFields;

pub use self::buffered::Buffered;
pub use self::kept::Kept;
pub use self::key::Scope;
pub use self::semantic::Lookup;
use self::semantic::{Query, SemanticCache};
use crate::call::Client;
use crate::flight::{Audience, Flight, Listing, Party, Plan};
use crate::front::failure::Failure;
use crate::{Connector, StartError};

pub struct Sharing {
    config: Arc<Config>,
    secret: [u8; 32],
    repeats: Mutex<Repeats>,
    table: Mutex<Table<Arc<Party>, Arc<Kept>>>,
    pub semantic: Option<SemanticCache>,
    pub buffered: Buffered,
}

/// What a request may share.
pub struct Wish {
    ask: Ask,
    query: Option<Query>,
}

impl Wish {
    pub fn is_kept(&self) -> bool {
        self.ask.aliases().any(|alias| alias.is_kept)
    }
}

impl Sharing {
    pub fn new(config: Arc<Config>, secret: &[u8; 32], connector: &Connector) -> Result<Self, StartError> {
        Ok(Self {
            secret: blake3::derive_key("tokenweir request keys", secret),
            repeats: Mutex::default(),
            table: Mutex::new(Table::new(&config.sharing)),
            semantic: SemanticCache::new(&config, connector)?,
            buffered: Buffered::new(config.sharing.max_buffered_bytes),
            config,
        })
    }

    pub fn scope(&self, route: Route, tenant: &Name, class: &Name, request: &Parts) -> Scope {
        Scope::new(self.secret, route, tenant, class, request, &self.config.sharing.vary)
    }

    pub fn is_repeat(&self, now: Moment, fingerprint: Fingerprint) -> bool {
        self.repeats.lock().note(now, fingerprint)
    }

    /// `None` for a request that shares nothing.
    pub fn wish(
        &self,
        scope: &Scope,
        tenant: &Name,
        request: &Parts,
        fields: &RequestFields,
        body: &Bytes,
    ) -> Option<Wish> {
        let directive = key::directive(&request.headers);
        let semantic =
            self.semantic.as_ref().filter(|_| !fields.has_side_effect && directive != Directive::NoStore);
        let query = semantic.and_then(|semantic| semantic.query(scope, tenant, fields, body));
        let ask = Ask::new(
            &self.config.sharing,
            fields.is_deterministic && !fields.has_side_effect,
            query.is_some(),
            scope.idempotency_key(&request.headers),
            directive,
            || scope.digest(body),
        );
        Some(Wish { ask: ask?, query })
    }

    /// Answers the client from a cache, joins it to a flight, or launches one.
    pub async fn serve(&self, client: &Client, plan: Plan, Wish { ask, query }: Wish) -> Result<(), Failure> {
        let (mut plan, mut question) = (Some(plan), None);
        if let (Some(semantic), Some(query)) = (&self.semantic, query) {
            // The very same request needs no embedding.
            let now = client.gateway().clock.now();
            let verdict = self.table.lock().decide(now, &ask, |party| party.join(client, &ask, &mut plan));
            if !matches!(verdict, Verdict::Lead) {
                return follow(client, verdict, plan);
            }
            client.mark_waiting();
            match Box::pin(semantic.look_up(client.gateway().clock, query, ask.directive)).await {
                Ok(kept) => {
                    kept.answer(client, CacheUse::Similar);
                    return Ok(());
                }
                Err(unanswered) => question = unanswered,
            }
        }
        self.join_or_lead(client, plan, &ask, question)
    }

    /// For a request that must not lead: gives the plan back unless the very same answer is cached or in flight.
    pub fn serve_if_made(
        &self,
        client: &Client,
        plan: Plan,
        Wish { ask, .. }: Wish,
    ) -> Result<Option<Plan>, Failure> {
        let (now, mut plan) = (client.gateway().clock.now(), Some(plan));
        let verdict = self.table.lock().decide(now, &ask, |party| party.join(client, &ask, &mut plan));
        if matches!(verdict, Verdict::Lead) { Ok(plan) } else { follow(client, verdict, plan).map(|()| None) }
    }

    fn join_or_lead(
        &self,
        client: &Client,
        mut plan: Option<Plan>,
        ask: &Ask,
        question: Option<Question>,
    ) -> Result<(), Failure> {
        let gateway = client.gateway();
        // One hold of the lock, so that of two that come together only one leads.
        let mut table = self.table.lock();
        let verdict = table.decide(gateway.clock.now(), ask, |party| party.join(client, ask, &mut plan));
        match (verdict, plan) {
            (Verdict::Lead, Some(plan)) => {
                let party = Party::led_by(client, &plan, ask, question);
                table.announce(ask, &party);
                drop(table);
                Flight::launch(gateway, Audience::Party(party), plan, None);
                Ok(())
            }
            (verdict, plan) => {
                drop(table);
                follow(client, verdict, plan)
            }
        }
    }

    /// Forgets a party and keeps its answer in one step, so that no request can fall between the two.
    pub fn retire(&self, party: &Party, close: impl FnOnce() -> Option<(Listing, Option<Kept>)>) {
        let mut table = self.table.lock();
        let Some((listing, kept)) = close() else { return };
        table.withdraw(&listing.aliases, |listed| std::ptr::eq(&**listed, party));
        let Some(kept) = kept.map(Arc::new) else { return };
        table.keep(kept.made_at, listing.digest, listing.aliases.into_iter(), &kept, kept.size_bytes());
        drop(table);
        if let (Some(semantic), Some(question)) = (&self.semantic, listing.question) {
            semantic.keep(question, kept);
        }
    }

    /// The result cache's contents, hits and misses. Expired answers leave memory here.
    pub fn result_cache(&self, now: Moment) -> (Occupancy, u64, u64) {
        let mut table = self.table.lock();
        (table.occupancy(now), table.hits, table.misses)
    }

    pub fn tidy(&self, now: Moment) {
        self.result_cache(now);
        self.semantic.iter().for_each(|semantic| semantic.tidy(now));
    }
}

/// A joiner's plan has gone to its party.
fn follow(client: &Client, verdict: Verdict<Arc<Kept>>, plan: Option<Plan>) -> Result<(), Failure> {
    match (verdict, plan) {
        (Verdict::Conflict, _) => return Err(Failure::of(Reason::IdempotencyKeyReused)),
        (Verdict::Hit(kept), _) => kept.answer(client, CacheUse::Hit),
        (_, Some(plan)) => Flight::launch_alone(client, plan),
        (_, None) => {}
    }
    Ok(())
}
