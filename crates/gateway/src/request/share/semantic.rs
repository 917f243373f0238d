//! The semantic cache's endpoints: embeddings find a candidate, and an entailment model may check it. Whatever goes
//! wrong with either, the request goes on without.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use weir_config::{Config, KeySource, Semantic};
use weir_share::{Breaker, Directive, Key, Occupancy, Question, SimilarAnswers, details};
use weir_types::{Moment, Name};
use weir_wire::{RequestFields, last_user_text};

use super::key::Scope;
use super::recording::Cached;
use crate::clock::Clock;
use crate::credentials::first_key;
use crate::error::StartError;
use crate::net::tls::Connector;
use crate::net::upstream::{ConnectSettings, Origin, Outbound};

const MAX_AT_ONCE: usize = 64;
const MAX_REPLY_BYTES: usize = 1 << 20;

pub struct SemanticCache {
    settings: Semantic,
    origin: Arc<Origin>,
    checker: Option<Arc<Origin>>,
    places: Semaphore,
    state: Mutex<State>,
}

struct State {
    /// Each with the text of its question, if there is a check.
    answers: SimilarAnswers<(Arc<Cached>, Arc<str>)>,
    breaker: Breaker,
    lookups: [u64; Lookup::ALL.len()],
}

#[derive(Debug, Clone, Copy)]
pub enum Lookup {
    Hit,
    Miss,
    Failed,
    /// The endpoint was not asked: it has been failing, or has enough to do.
    Skipped,
}

impl Lookup {
    pub const ALL: [(Self, &str); 4] =
        [(Self::Hit, "hit"), (Self::Miss, "miss"), (Self::Failed, "failed"), (Self::Skipped, "skipped")];
}

/// A request's last user message, and a hash of all that must match exactly.
pub struct Query {
    text: String,
    context: Key,
}

/// What an engine's answer is to be kept under.
pub struct Asked {
    question: Question,
    text: Arc<str>,
}

#[derive(Deserialize)]
struct Prediction {
    label: String,
    score: f32,
}

#[derive(Deserialize)]
struct Embeddings {
    data: [Embedding; 1],
}

#[derive(Deserialize)]
struct Embedding {
    embedding: Vec<f32>,
}

impl SemanticCache {
    pub fn new(config: &Config, connector: &Connector) -> Result<Option<Self>, StartError> {
        let Some(settings) = config.sharing.semantic.clone() else { return Ok(None) };
        let origin = |url: &str, key: &Option<KeySource>| -> Result<_, StartError> {
            let (api_key, connector) = (first_key(key.as_ref())?, connector.clone());
            Ok(Origin::new(
                url,
                ConnectSettings { address: None, api_key, connect_timeout: settings.timeout, connector },
            ))
        };
        let checker = settings.check.as_ref().map(|check| origin(&check.url, &check.api_key)).transpose()?;
        let origin = origin(&settings.url, &settings.api_key)?;
        let answers = SimilarAnswers::new(&config.sharing, settings.threshold);
        let state = Mutex::new(State { answers, breaker: Breaker::default(), lookups: Default::default() });
        Ok(Some(Self { settings, origin, checker, places: Semaphore::new(MAX_AT_ONCE), state }))
    }

    /// `None` for a request that this cache is not for.
    pub(super) fn query(
        &self,
        scope: &Scope,
        tenant: &Name,
        fields: &RequestFields,
        body: &Bytes,
    ) -> Option<Query> {
        let settings = &self.settings;
        if !(fields.is_deterministic || settings.sampled)
            || !settings.tenants.iter().any(|on| on.matches(tenant))
        {
            return None;
        }
        let (place, text) = last_user_text(fields.route, body, settings.max_message_bytes)?;
        let details = if settings.match_details { details(&text) } else { String::new() };
        let context = scope.context([body.get(..place.start)?, body.get(place.end..)?, details.as_bytes()]);
        Some(Query { text, context })
    }

    /// An answer, or else the question to keep the engine's answer under.
    pub(super) async fn look_up(
        &self,
        clock: Clock,
        query: Query,
        directive: Directive,
    ) -> Result<Arc<Cached>, Option<Asked>> {
        let place = self.places.try_acquire().ok().filter(|_| self.state.lock().breaker.allows(clock.now()));
        let Some(_place) = place else {
            self.state.lock().lookups[Lookup::Skipped as usize] += 1;
            return Err(None);
        };
        let searched = timeout(self.settings.timeout, self.search(clock, query, directive))
            .await
            .unwrap_or_else(|_| Err(io::Error::other("a look-up took longer than sharing.semantic.timeout")));

        let (mut state, now) = (self.state.lock(), clock.now());
        let was_tripped = state.breaker.is_tripped();
        state.breaker.handle_result(now, searched.is_ok());
        match (&searched, was_tripped, state.breaker.is_tripped()) {
            (Err(error), false, true) => {
                tracing::warn!("going on without the semantic cache: {error}");
            }
            (Ok(_), true, _) => tracing::info!("the semantic cache's endpoint answers again"),
            _ => {}
        }
        let (lookup, found) = match searched {
            Err(_) => (Lookup::Failed, Err(None)),
            Ok((asked, _)) if directive != Directive::Any => return Err(Some(asked)),
            Ok((_, Some(cached))) => (Lookup::Hit, Ok(cached)),
            Ok((asked, None)) => (Lookup::Miss, Err(Some(asked))),
        };
        state.lookups[lookup as usize] += 1;
        found
    }

    async fn search(
        &self,
        clock: Clock,
        query: Query,
        directive: Directive,
    ) -> io::Result<(Asked, Option<Arc<Cached>>)> {
        let question = self.embed(&query).await.map_err(|error| failed(&self.settings.url, error))?;
        let nearest =
            (directive == Directive::Any).then(|| self.state.lock().answers.find(clock.now(), &question));
        let Some((check, checker)) = self.settings.check.as_ref().zip(self.checker.as_ref()) else {
            return Ok((
                Asked { question, text: Arc::default() },
                nearest.flatten().map(|(cached, _)| cached),
            ));
        };
        let mut found = None;
        if let Some((cached, known)) = nearest.flatten() {
            let doubt = contradiction(checker, &known, &query.text)
                .await
                .map_err(|error| failed(&check.url, error))?;
            found = (1.0 - doubt >= check.threshold).then_some(cached);
        }
        Ok((Asked { question, text: query.text.into() }, found))
    }

    async fn embed(&self, Query { text, context }: &Query) -> io::Result<Question> {
        let mut request = json!({"input": [text], "encoding_format": "float"});
        if let Some(model) = &self.settings.model {
            request["model"] = json!(model);
        }
        let read = post(&self.origin, "/v1/embeddings", request).await?;
        read.and_then(|Embeddings { data: [first] }| Question::new(*context, &first.embedding))
            .ok_or_else(|| io::Error::other("its answer holds no embedding"))
    }

    pub(super) fn keep(&self, Asked { question, text }: Asked, cached: Arc<Cached>) {
        let (now, bytes) = (cached.made_at, cached.size_bytes() + text.len());
        self.state.lock().answers.keep(now, question, (cached, text), bytes);
    }

    pub(super) fn tidy(&self, now: Moment) {
        self.state.lock().answers.occupancy(now);
        self.checker.iter().chain([&self.origin]).for_each(|origin| origin.close_stale_sockets());
    }

    /// Its contents, and its lookups by [`Lookup`].
    pub fn figures(&self, now: Moment) -> (Occupancy, [u64; Lookup::ALL.len()]) {
        let mut state = self.state.lock();
        (state.answers.occupancy(now), state.lookups)
    }
}

/// The higher of the two probabilities that one text contradicts the other, from the `/predict` of Text Embeddings Inference.
async fn contradiction(checker: &Arc<Origin>, one: &str, other: &str) -> io::Result<f32> {
    let read = post(checker, "/predict", json!({"inputs": [[one, other], [other, one]]})).await?;
    let score = |labels: Vec<Prediction>| {
        Some(labels.iter().find(|it| it.label.eq_ignore_ascii_case("contradiction"))?.score)
    };
    read.and_then(|[forth, back]: [_; 2]| Some(score(forth)?.max(score(back)?)))
        .ok_or_else(|| io::Error::other("its answer has no label named contradiction"))
}

/// An error never quotes the endpoint's answer, which may quote the prompt.
async fn post<T: DeserializeOwned>(
    origin: &Arc<Origin>,
    path: &'static str,
    body: Value,
) -> io::Result<Option<T>> {
    let (head, reply) =
        origin.send(&Outbound::post_json(path, body.to_string().into())).await.map_err(io::Error::other)?;
    let body = reply.read_whole(MAX_REPLY_BYTES).await?;
    if !head.status.is_success() {
        return Err(io::Error::other(format!("it answers {}", head.status)));
    }
    Ok(serde_json::from_slice(&body).ok())
}

fn failed(url: &str, error: io::Error) -> io::Error {
    io::Error::other(format!("{url} fails: {error}"))
}
