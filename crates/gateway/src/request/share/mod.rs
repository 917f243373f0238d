//! A request either gets the permit to produce an answer, or reads another's: one that is being made, one that is
//! cached, or its part of a batch. Each gives its call the same events.
//!
//! `weir_share` decides. This module hashes requests, asks for embeddings, and acts on the verdict.

mod answer;
mod batching;
mod buffered;
mod deadlines;
mod key;
mod merged;
mod permit;
mod publish;
mod recording;
mod semantic;
mod table;

use std::sync::Arc;

use parking_lot::Mutex;
use weir_config::Config;
use weir_share::{Directive, Eligibility, Occupancy, Repeats, Table, Verdict};
use weir_types::{CacheUse, Moment, Reason};

use self::answer::{Answer, Context, Listing, Reader, Role, Shared};
use self::batching::Batcher;
pub use self::batching::WindowSizes;
use self::buffered::Buffered;
use self::key::Scope;
use self::merged::BatchCounts;
use self::permit::Kind;
pub use self::permit::{NewPermit, Permit};
use self::recording::Author;
pub use self::semantic::Lookup as SemanticLookup;
use self::semantic::{Asked, Query, SemanticCache};
use self::table::Answers;
use super::degrade::degrade;
use super::limit::Prepared;
use crate::call::Call;
use crate::current::Current;
use crate::dispatcher::Dispatcher;
use crate::error::StartError;
use crate::failure::Failure;
use crate::store::{Secret, random_secret};

pub struct Sharing {
    secret: Secret,
    repeats: Mutex<Repeats>,
    context: Arc<Context>,
    answers: Arc<Answers>,
    batcher: Arc<Batcher>,
}

/// What a request that finds no answer to read does next.
enum OnMiss {
    /// It has one made that others may join, and that the semantic cache may keep under this question.
    Lead(Option<Asked>),
    GoOn,
}

enum Resolved {
    /// It reads another's answer.
    Answer,
    Permit(Option<Box<NewPermit>>),
    Nothing(Box<Prepared>),
}

impl Sharing {
    pub fn new(current: Arc<Current>, dispatcher: Arc<Dispatcher>) -> Result<Self, StartError> {
        let config = current.config();
        let semantic = SemanticCache::new(&config, &current.credentials().connector)?;
        let buffered = Buffered::new(config.sharing.max_buffered_bytes);
        let context = Arc::new(Context { current, dispatcher, buffered });
        Ok(Self {
            secret: random_secret()?,
            repeats: Mutex::default(),
            answers: Arc::new(Answers { table: Mutex::new(Table::new(&config.sharing)), semantic }),
            batcher: Arc::new(Batcher::new(&config, context.clone())),
            context,
        })
    }

    /// `produce` gets any permit that comes of it, now or when a batch's window ends.
    pub async fn share(
        &self,
        call: &Arc<Call>,
        mut prepared: Box<Prepared>,
        config: &Config,
        produce: impl Fn(Box<NewPermit>) + Clone + Send + 'static,
    ) -> Result<(), Failure> {
        let scope =
            Scope::new(self.secret, &prepared.arrival, &prepared.upload.request, &config.sharing.vary);
        let fingerprint = scope.fingerprint(&prepared.body);
        prepared.arrival.attempt.fingerprint = Some(fingerprint);
        let is_repeat = self.repeats.lock().note(call.arrived, fingerprint);
        call.describe(|record| record.repeated = is_repeat);

        let (eligibility, query) = self.eligibility(&scope, &prepared, config).unzip();
        // Only an answer of its own can fill the cache.
        if !eligibility.is_some_and(|eligibility| eligibility.aliases().any(|alias| alias.is_kept)) {
            let Some(alone) = self.batcher.add(call, prepared, &scope, config, &produce) else {
                return Ok(());
            };
            prepared = alone;
        }
        // A degraded answer must not pass for a full one, so such a request only reads.
        let may_lead = prepared.degradation.is_none();
        let found = match (eligibility, query.flatten().filter(|_| may_lead)) {
            (None, _) => Resolved::Nothing(prepared),
            (Some(eligibility), Some(query)) => {
                Box::pin(self.find_similar(call, prepared, &eligibility, query, config)).await?
            }
            (Some(eligibility), None) if may_lead => {
                self.find(call, prepared, &eligibility, OnMiss::Lead(None), config)?
            }
            (Some(eligibility), None) => self.find(call, prepared, &eligibility, OnMiss::GoOn, config)?,
        };
        let permit = match found {
            Resolved::Answer => None,
            Resolved::Permit(permit) => permit,
            Resolved::Nothing(mut prepared) => {
                if let Some(degradation) = prepared.degradation.take() {
                    degrade(call, &mut prepared.arrival, &mut prepared.upload.request, degradation);
                }
                NewPermit::alone(&self.context, call.clone(), *prepared)
            }
        };
        permit.into_iter().for_each(produce);
        Ok(())
    }

    /// `None` for a request that shares nothing.
    fn eligibility(
        &self,
        scope: &Scope,
        prepared: &Prepared,
        config: &Config,
    ) -> Option<(Eligibility, Option<Query>)> {
        let (fields, headers) = (&prepared.meta.fields, &prepared.upload.request.headers);
        if config.observes(&prepared.arrival.class) {
            return None;
        }
        let directive = key::directive(headers);
        let semantic = self
            .answers
            .semantic
            .as_ref()
            .filter(|_| !fields.has_side_effect && directive != Directive::NoStore);
        let query = semantic
            .and_then(|semantic| semantic.query(scope, &prepared.arrival.tenant, fields, &prepared.body));
        let eligibility = Eligibility::new(
            &config.sharing,
            fields.is_deterministic && !fields.has_side_effect,
            query.is_some(),
            scope.idempotency_key(headers),
            directive,
            || scope.digest(&prepared.body),
        );
        Some((eligibility?, query))
    }

    /// Answers the call from the cache, or joins it to an answer that is being made.
    fn find(
        &self,
        call: &Arc<Call>,
        prepared: Box<Prepared>,
        eligibility: &Eligibility,
        on_miss: OnMiss,
        config: &Config,
    ) -> Result<Resolved, Failure> {
        let patience = [prepared.arrival.patience, config.timeouts.client].into_iter().flatten().min();
        let (now, mut prepared) = (self.context.dispatcher.clock.now(), Some(prepared));
        // One hold of the lock, so that of two that come together only one leads.
        let mut table = self.answers.table.lock();
        let verdict = table.decide(now, eligibility, |answer| {
            let has_joined = answer.join(call, eligibility, &mut prepared);
            if has_joined {
                deadlines::watch(answer.clone(), call, patience, &config.timeouts);
            }
            has_joined
        });
        Ok(match (verdict, prepared, on_miss) {
            (Verdict::Conflict, ..) => return Err(Failure::of(Reason::IdempotencyKeyReused)),
            (Verdict::Hit(cached), ..) => {
                drop(table);
                cached.play(now, call, eligibility.idempotency_key(), CacheUse::Hit);
                Resolved::Answer
            }
            (_, None, _) => Resolved::Answer,
            (Verdict::Lead, Some(prepared), OnMiss::Lead(question)) => {
                let listing = Listing {
                    digest: eligibility.digest,
                    aliases: eligibility.aliases().collect(),
                    question,
                };
                let answer = self.new_shared(now, call, eligibility, listing);
                answer.iter().for_each(|answer| table.announce(eligibility, answer));
                drop(table);
                Resolved::Permit(answer.map(|answer| {
                    deadlines::watch(answer.clone(), call, None, &config.timeouts);
                    NewPermit::new(answer, *prepared, Kind::Listed(self.answers.clone()))
                }))
            }
            (_, Some(prepared), _) => Resolved::Nothing(prepared),
        })
    }

    async fn find_similar(
        &self,
        call: &Arc<Call>,
        prepared: Box<Prepared>,
        eligibility: &Eligibility,
        query: Query,
        config: &Config,
    ) -> Result<Resolved, Failure> {
        // The very same request needs no embedding.
        let (prepared, semantic) =
            match (self.find(call, prepared, eligibility, OnMiss::GoOn, config)?, &self.answers.semantic) {
                (Resolved::Nothing(prepared), Some(semantic)) => (prepared, semantic),
                (found, _) => return Ok(found),
            };
        let clock = self.context.dispatcher.clock;
        match semantic.look_up(clock, query, eligibility.directive).await {
            Ok(cached) => {
                cached.play(clock.now(), call, eligibility.idempotency_key(), CacheUse::Similar);
                Ok(Resolved::Answer)
            }
            Err(question) => self.find(call, prepared, eligibility, OnMiss::Lead(question), config),
        }
    }

    /// `None` for a call that has ended.
    fn new_shared(
        &self,
        now: Moment,
        call: &Arc<Call>,
        eligibility: &Eligibility,
        listing: Listing,
    ) -> Option<Arc<Answer>> {
        let (answer, uid) = (Answer::new(&self.context), call.describe(|record| record.uid.clone())?);
        let author = Author { uid, idempotency_key: eligibility.idempotency_key(), response_id: None };
        let mut state = answer.state.lock();
        state.shared =
            Some(Box::new(Shared { author, listing: Some(listing), recording: None, charged_bytes: 0 }));
        let is_open = answer
            .add(&mut state, Reader { call: call.clone(), joined: now, role: Role::Leader, prepared: None });
        drop(state);
        is_open.then_some(answer)
    }

    /// The result cache's contents, hits and misses. Expired answers leave memory here.
    pub fn result_cache(&self, now: Moment) -> (Occupancy, u64, u64) {
        let mut table = self.answers.table.lock();
        (table.occupancy(now), table.hits, table.misses)
    }

    pub fn semantic(&self) -> Option<&SemanticCache> {
        self.answers.semantic.as_ref()
    }

    pub fn buffered(&self) -> &Buffered {
        &self.context.buffered
    }

    pub fn batches(&self) -> &BatchCounts {
        &self.batcher.counts
    }

    pub fn window_sizes(&self) -> Arc<WindowSizes> {
        self.batcher.sizes.clone()
    }

    pub fn tidy(&self, now: Moment) {
        self.result_cache(now);
        self.semantic().iter().for_each(|semantic| semantic.tidy(now));
    }
}
