//! The engine model on the real clock.
//!
//! Steps follow each other on the model's own timeline, so a timer that fires late delays one delivery and
//! never the steps after it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use weir_sim::{Engine, Profile, Stats, Step, TooLong, Truth};
use weir_types::Moment;

use super::SimEngineOptions;
use super::faults::{Break, Faults};
use super::metrics::Metrics;
use super::params::Params;

pub(super) struct Clocked {
    pub options: SimEngineOptions,
    /// Until when the engine is down. Every restart changes it, which closes all connections.
    pub down_until: watch::Sender<Instant>,
    start: Instant,
    state: Mutex<State>,
    /// Tells `run` that the next step's end may have moved.
    changed: Notify,
}

struct State {
    engine: Engine,
    step: Step,
    faults: Faults,
    metrics: Metrics,
    random: fastrand::Rng,
    listeners: HashMap<u64, Listener>,
}

struct Listener {
    progress: watch::Sender<Progress>,
    /// Its latest token, or else its submission.
    last_event: Moment,
    /// The output length at which it would end by itself, if it would.
    natural_tokens: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Progress {
    pub tokens: u32,
    pub end: Option<Truth>,
}

/// A request in the engine. Dropping it cancels the work.
pub(super) struct Work {
    pub id: u64,
    pub progress: watch::Receiver<Progress>,
    pub fault: Option<Break>,
    engine: Arc<Clocked>,
}

pub(super) enum Refusal {
    TooLong(TooLong),
    Fault { status: u16 },
}

impl Clocked {
    pub fn new(options: SimEngineOptions) -> Self {
        let state = State {
            engine: Engine::new(options.profile, options.seed),
            step: Step::default(),
            faults: Faults::default(),
            metrics: Metrics::new(),
            random: fastrand::Rng::with_seed(options.seed),
            listeners: HashMap::new(),
        };
        let (start, faults) = (Instant::now(), options.faults);
        let down_until = watch::Sender::new(start);
        let clocked = Self { options, down_until, start, state: Mutex::new(state), changed: Notify::new() };
        clocked.set_faults(faults);
        clocked
    }

    pub async fn run(&self) {
        loop {
            let next = self.now().0.engine.next_step_end();
            match next.and_then(|end| self.start.checked_add(end - Moment::START)) {
                Some(end) => drop(tokio::time::timeout_at(end, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
            tokio::task::yield_now().await;
        }
    }

    pub fn submit(self: &Arc<Self>, params: &Params) -> Result<Work, Refusal> {
        let (mut state, now) = self.now();
        let faults = state.faults;
        if state.random.f64() < faults.error_rate {
            return Err(Refusal::Fault { status: faults.error_status });
        }
        let (id, fault) = (fastrand::u64(..), faults.draw_break(&mut state.random));
        state.engine.submit(now, id, &params.job).map_err(Refusal::TooLong)?;
        let (sender, progress) = watch::channel(Progress::default());
        let natural_tokens = (!params.limited).then_some(params.job.output_tokens);
        state.listeners.insert(id, Listener { progress: sender, last_event: now, natural_tokens });
        self.changed.notify_one();
        Ok(Work { id, progress, fault, engine: self.clone() })
    }

    pub fn faults(&self) -> Faults {
        self.state.lock().faults
    }

    pub fn set_faults(&self, faults: Faults) {
        let (mut state, now) = self.now();
        state.apply(now, faults);
        self.changed.notify_one();
    }

    /// A hang ends with the restart. The other faults stay.
    pub fn restart(&self, profile: Profile, down_until: Instant) {
        let (mut state, now) = self.now();
        let faults = Faults { hang: false, ..state.faults };
        state.engine.restart(profile);
        state.apply(now, faults);
        state.listeners.clear();
        state.metrics = Metrics::new();
        self.down_until.send_replace(down_until);
    }

    pub fn profile(&self) -> Profile {
        *self.state.lock().engine.profile()
    }

    pub fn stats(&self) -> Stats {
        *self.now().0.engine.stats()
    }

    pub fn requests(&self) -> usize {
        self.now().0.engine.requests()
    }

    pub fn metrics_page(&self) -> String {
        let (state, _) = self.now();
        state.metrics.render(&self.options.model, state.engine.profile(), state.engine.stats())
    }

    /// The state, with every step that is due finished.
    fn now(&self) -> (MutexGuard<'_, State>, Moment) {
        let mut state = self.state.lock();
        let now = Moment::START + self.start.elapsed();
        while state.engine.next_step_end().is_some_and(|end| end <= now) {
            state.finish_step();
        }
        (state, now)
    }
}

impl State {
    fn apply(&mut self, now: Moment, faults: Faults) {
        self.faults = faults;
        self.engine.set_speed(faults.speed);
        if faults.hang { self.engine.hang() } else { self.engine.resume(now) }
    }

    fn finish_step(&mut self) {
        self.engine.finish_step(&mut self.step);
        let (step, metrics) = (&self.step, &mut self.metrics);
        if step.computed_tokens > 0 {
            metrics.step_tokens.observe(step.computed_tokens.into());
        }
        // A last token and its end go out together, so that the token's event can carry the finish reason.
        for token in &step.tokens {
            let Some(listener) = self.listeners.get_mut(&token.id) else { continue };
            let histogram = if token.count == 1 { &mut metrics.ttft } else { &mut metrics.gap };
            histogram.observe(step.at.seconds_since(listener.last_event));
            listener.last_event = step.at;
            if !step.finished.iter().any(|done| done.id == token.id) {
                listener.progress.send_replace(Progress { tokens: token.count, end: None });
            }
        }
        for done in &step.finished {
            let Some(listener) = self.listeners.remove(&done.id) else { continue };
            metrics.finished(&done.truth, listener.natural_tokens != Some(done.truth.output_tokens));
            listener
                .progress
                .send_replace(Progress { tokens: done.truth.output_tokens, end: Some(done.truth) });
        }
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        let (mut state, _) = self.engine.now();
        if state.listeners.remove(&self.id).is_some() {
            state.engine.cancel(self.id);
        }
    }
}
