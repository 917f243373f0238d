//! Shows a recorded run to the scheduler that the gateway ships, in observe mode.

use std::collections::BTreeMap;

use weir_config::{Backend, Config};
use weir_model::Prices;
use weir_sched::{Arrival, Attempt, BackendId, CallId, CallResult, Scheduler};
use weir_types::{Moment, Outcome, PromptShape, Route, Usage};

use crate::run::Run;

const ENGINE: BackendId = BackendId(0);
const PROBE_TOKENS: u32 = 10_000;

pub struct Gateway {
    scheduler: Scheduler,
    now: Moment,
    /// By request, while it lasts.
    calls: BTreeMap<usize, CallId>,
    /// The model's own running median of its error, after each first token.
    pub first_token_errors: Vec<f64>,
}

impl Gateway {
    /// Each request is sent when the engine scheduled it, so the engine's queue plays no part.
    pub fn watch(run: &Run, streamed: bool, until: f64) -> Self {
        let mut events = Vec::new();
        for (index, request) in run.requests.iter().enumerate() {
            let times = [request.scheduled_ts].into_iter().chain(run.token_times(request));
            let shown = times
                .zip(0..)
                .filter(|&(at, count)| at < until && (streamed || count % request.output_toks == 0));
            events.extend(shown.map(|(at, count)| (Moment::from_seconds(at), index, count)));
        }
        events.sort_unstable();
        let config = Config { backends: vec![Backend::at("engine")], observe: true, ..Config::default() };
        let scheduler = Scheduler::new(&config, 0);
        let mut this =
            Self { scheduler, now: Moment::START, calls: BTreeMap::new(), first_token_errors: Vec::new() };
        for (at, index, count) in events {
            this.wait_until(at);
            let request = &run.requests[index];
            let Some(&call) = this.calls.get(&index) else {
                let call = this.send(request.input_toks, streamed);
                this.calls.insert(index, call);
                continue;
            };
            if streamed {
                this.scheduler.handle_output(at, call, 1);
            }
            if count == 1 {
                this.first_token_errors.extend(this.scheduler.learned(ENGINE).first_token_error);
            } else if count == request.output_toks {
                let usage = Usage {
                    prompt_tokens: Some(request.input_toks),
                    output_tokens: Some(count),
                    ..Usage::default()
                };
                this.scheduler.handle_end(at, call, &CallResult::whole(usage));
                this.calls.remove(&index);
            }
        }
        this
    }

    /// `None` until it has learned them. The scheduler shows only some, so the rest are read from the time that it
    /// expects a tiny prompt to take: beside one long sequence, and alone.
    pub fn into_prices(mut self) -> Option<Prices> {
        let learned = self.scheduler.learned(ENGINE);
        let prompt_token = learned.prefill_tokens_per_second?.recip();
        let pair = prompt_token / learned.prefill_doubling_tokens?;
        let lone_step = learned.single_stream_tokens_per_second?.recip();
        let left = CallResult { outcome: Outcome::ClientGone, ..CallResult::whole(Usage::default()) };
        for call in std::mem::take(&mut self.calls).into_values() {
            self.scheduler.handle_end(self.now, call, &left);
        }
        let long = self.send(PROBE_TOKENS, false);
        self.wait_until(self.now.plus_seconds(1.0 + 10.0 * prompt_token * f64::from(PROBE_TOKENS)));
        let tiny = self.send(1, true);
        let held_tokens = self.scheduler.own_load(self.now, ENGINE).tokens_in_flight as f64 - 1.0;
        let beside = self.scheduler.peek(self.now, tiny)?.split.prefill.as_secs_f64() - prompt_token;
        self.scheduler.handle_end(self.now, long, &left);
        let step = self.scheduler.peek(self.now, tiny)?.split.prefill.as_secs_f64() - prompt_token;
        let [output_token, held_token] =
            [lone_step - step, (beside - lone_step) / held_tokens].map(|it| it.max(0.0));
        Some(Prices { step, output_token, held_token, prompt_token, pair })
    }

    fn send(&mut self, token_ids: u32, streamed: bool) -> CallId {
        let arrival = Arrival {
            arrived: self.now,
            tenant: Default::default(),
            key: None,
            class: Default::default(),
            model: None,
            route: Route::Chat,
            streamed,
            prompt: PromptShape { token_ids, ..PromptShape::default() },
            max_tokens: None,
            choices: 1,
            patience: None,
            backend: None,
            attempt: Attempt::default(),
            session: None,
        };
        self.scheduler.handle_arrival(self.now, arrival)
    }

    fn wait_until(&mut self, at: Moment) {
        while let Some(timer) = self.scheduler.poll_timer().filter(|timer| *timer <= at) {
            self.now = self.now.max(timer);
            self.scheduler.handle_timer(self.now);
        }
        while self.scheduler.poll_action().is_some() {}
        self.now = at;
    }
}
