//! The batch window for embeddings. A small request waits here for others like it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir_config::Config;
use weir_sched::Attempt;
use weir_share::batching::{self, Batches, WindowSize};
use weir_types::{Moment, Name, Record, Route};
use weir_wire::{EmbeddingSettings, Mergeable};

use super::answer::{Answer, Context, Part, Reader, Role};
use super::key::Scope;
use super::merged::{BatchCounts, Merged};
use super::permit::{Kind, NewPermit};
use crate::call::Call;
use crate::request::limit::{Prepared, Upload};

/// A larger request gains nothing from company.
const MAX_BODY_BYTES: usize = 16 << 10;

/// Any further models share one size of window.
const MAX_MODELS: usize = 100;

/// With the patience in it, so that no caller's haste gets another refused.
type Key = (weir_share::Key, Option<Duration>, EmbeddingSettings);

pub struct Batcher {
    context: Arc<Context>,
    open: Mutex<Batches<Key, Reader>>,
    pub counts: Arc<BatchCounts>,
    pub sizes: Arc<WindowSizes>,
}

/// By model.
#[derive(Default)]
pub struct WindowSizes(Mutex<HashMap<Option<Name>, WindowSize>>);

impl WindowSizes {
    pub fn handle_end(&self, record: &Record, arrived: Moment, ended: Moment) {
        if record.route == Route::Embeddings && record.is_whole() {
            self.with(&record.model, |size| size.handle_answer(ended, arrived));
        }
    }

    fn with<T>(&self, model: &Option<Name>, act: impl FnOnce(&mut WindowSize) -> T) -> T {
        let mut sizes = self.0.lock();
        let has_room = sizes.len() < MAX_MODELS || sizes.contains_key(model);
        act(sizes.entry(model.clone().filter(|_| has_room)).or_default())
    }
}

impl Batcher {
    pub(super) fn new(config: &Config, context: Arc<Context>) -> Self {
        let open = Mutex::new(Batches::new(config.embeddings.batch_inputs as usize));
        Self { context, open, counts: Arc::default(), sizes: Arc::default() }
    }

    /// Gives the work back if it is to go by itself.
    pub(super) fn add(
        self: &Arc<Self>,
        call: &Arc<Call>,
        prepared: Box<Prepared>,
        scope: &Scope,
        config: &Config,
        produce: &(impl Fn(Box<NewPermit>) + Clone + Send + 'static),
    ) -> Option<Box<Prepared>> {
        let Some((window, part)) = self.part(&prepared, config) else { return Some(prepared) };
        let (clock, count) = (self.context.dispatcher.clock, part.inputs.count);
        let now = clock.now();
        call.mark_prepared(now);
        // The estimate stands if it leaves before the batch goes.
        call.describe(|record| record.prompt_tokens = Some(part.prompt_tokens));
        let key = (scope.key(), prepared.arrival.patience, part.inputs.settings.clone());
        let reader = Reader {
            call: call.clone(),
            joined: now,
            role: Role::Part(part.into()),
            prepared: Some(prepared),
        };
        let added = self.open.lock().add(&key, reader, count, now + window);
        self.permits(added.ready.unwrap_or_default()).into_iter().for_each(produce);
        if let Some(closes) = added.closes {
            let (batcher, produce) = (self.clone(), produce.clone());
            tokio::spawn(async move {
                tokio::time::sleep(clock.until(closes)).await;
                let due = batcher.open.lock().take_due(closes, &key);
                batcher.permits(due.unwrap_or_default()).into_iter().for_each(produce);
            });
        }
        None
    }

    fn part(&self, Prepared { arrival, body, .. }: &Prepared, config: &Config) -> Option<(Duration, Part)> {
        if arrival.route != Route::Embeddings || body.len() > MAX_BODY_BYTES {
            return None;
        }
        let longest = batching::window(config, &arrival.class, arrival.patience)?;
        let window =
            Some(self.sizes.with(&arrival.model, |size| size.of(longest))).filter(|it| !it.is_zero())?;
        let inputs =
            Mergeable::read(body).filter(|inputs| inputs.count < config.embeddings.batch_inputs as usize)?;
        // A retry goes alone, where its tenant's budget sees it.
        let prompt_tokens = self.context.dispatcher.tell(|scheduler, _| {
            (!scheduler.is_retry(arrival.attempt)).then(|| scheduler.prompt_tokens(arrival))
        })?;
        Some((window, Part { inputs, prompt_tokens, index: 0 }))
    }

    /// One for them all, or else one for each.
    #[expect(clippy::vec_box, reason = "each goes on in its box")]
    fn permits(&self, mut readers: Vec<Reader>) -> Vec<Box<NewPermit>> {
        readers.retain(|reader| reader.call.is_waiting());
        let Some(prepared) = self.merged_work(&readers) else {
            let alone = |reader: Reader| NewPermit::alone(&self.context, reader.call, *reader.prepared?);
            return readers.into_iter().filter_map(alone).collect();
        };
        let merged =
            Merged { counts: self.counts.clone(), queued_parts: readers.len(), sent: Mutex::default() };
        let answer = Answer::new(&self.context);
        let mut state = answer.state.lock();
        readers.into_iter().for_each(|reader| _ = answer.add(&mut state, reader));
        let has_readers = !state.readers.is_empty();
        drop(state);
        Vec::from_iter(has_readers.then(|| NewPermit::new(answer, prepared, Kind::Merged(merged.into()))))
    }

    /// `None` for fewer than two.
    fn merged_work(&self, readers: &[Reader]) -> Option<Prepared> {
        let mut works = readers.iter().filter_map(|reader| reader.prepared.as_deref());
        let first = works.next().filter(|_| readers.len() > 1)?;
        let mut arrival = weir_sched::Arrival { attempt: Attempt::default(), ..first.arrival.clone() };
        for other in works.map(|prepared| &prepared.arrival.prompt) {
            let sum = &mut arrival.prompt;
            for (sum, more) in [
                (&mut sum.word_bytes, other.word_bytes),
                (&mut sum.symbol_bytes, other.symbol_bytes),
                (&mut sum.wide_bytes, other.wide_bytes),
                (&mut sum.messages, other.messages),
                (&mut sum.token_ids, other.token_ids),
                (&mut sum.length, other.length),
            ] {
                *sum = sum.saturating_add(more);
            }
        }
        // A full allowance covers one request of any size, and a batch must not pass for one.
        self.context.dispatcher.tell(|scheduler, _| scheduler.fits_a_minute(&arrival)).then(|| Prepared {
            arrival,
            upload: Upload { request: first.upload.request.clone(), _held: None },
            meta: first.meta.clone(),
            body: Default::default(),
            degradation: None,
        })
    }
}
