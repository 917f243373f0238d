//! The semantic cache: answers by the meaning of their question, and when to do without it.

use std::time::Duration;

use weir_config::Sharing;
use weir_types::Moment;

use super::Key;
use super::cache::{ExpiringCache, Occupancy};

/// A search compares with each, under a lock.
const MAX_FOR_ONE_CONTEXT: usize = 1024;
const LANES: usize = 8;

/// A request's last user message as a unit vector, and all the rest of it as a hash.
#[derive(Debug, Clone, PartialEq)]
pub struct Question {
    context: Key,
    direction: Box<[f32]>,
}

impl Question {
    /// `None` for an embedding that has no direction.
    pub fn new(context: Key, embedding: &[f32]) -> Option<Self> {
        let length = dot(embedding, embedding).sqrt();
        let direction = embedding.iter().map(|part| part / length);
        length.is_normal().then(|| Self { context, direction: direction.collect() })
    }
}

/// Separate sums let the compiler use vectors.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

pub struct SimilarAnswers<A> {
    threshold: f32,
    cache: ExpiringCache<(Box<[f32]>, A)>,
}

impl<A: Clone> SimilarAnswers<A> {
    pub fn new(settings: &Sharing, threshold: f32) -> Self {
        Self {
            threshold,
            cache: ExpiringCache::new(settings.cache_ttl, settings.cache_bytes, MAX_FOR_ONE_CONTEXT),
        }
    }

    /// The answer to the nearest question, if that is near enough. Of equals, the newest.
    pub fn find(&mut self, now: Moment, question: &Question) -> Option<A> {
        self.cache.expire(now);
        // The endpoint may have changed its model.
        let comparable =
            self.cache.get(&question.context).filter(|(known, _)| known.len() == question.direction.len());
        let scored = comparable.map(|(known, answer)| (dot(known, &question.direction), answer));
        let (similarity, answer) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
        (similarity >= self.threshold).then(|| answer.clone())
    }

    pub fn keep(&mut self, now: Moment, question: Question, answer: A, bytes: usize) {
        let bytes = bytes.saturating_add(size_of_val(&*question.direction));
        self.cache.put(now, question.context, (question.direction, answer), bytes);
    }

    /// Also frees what has expired.
    pub fn occupancy(&mut self, now: Moment) -> Occupancy {
        self.cache.expire(now);
        self.cache.occupancy()
    }
}

/// Keeps an endpoint that is slow or down from costing every request its timeout.
#[derive(Debug, Default)]
pub struct Breaker {
    failures_in_a_row: u32,
    next_trial: Moment,
}

impl Breaker {
    const FAILURES: u32 = 3;
    const PAUSE: Duration = Duration::from_secs(5);

    pub fn is_tripped(&self) -> bool {
        self.failures_in_a_row >= Self::FAILURES
    }

    /// Once tripped, it lets one request through after each pause.
    pub fn allows(&mut self, now: Moment) -> bool {
        let is_trial = self.is_tripped() && now >= self.next_trial;
        if is_trial {
            self.next_trial = now + Self::PAUSE;
        }
        is_trial || !self.is_tripped()
    }

    pub fn handle_result(&mut self, now: Moment, succeeded: bool) {
        self.failures_in_a_row = if succeeded { 0 } else { self.failures_in_a_row.saturating_add(1) };
        self.next_trial = now + Self::PAUSE;
    }
}
