use std::collections::HashMap;
use std::time::Duration;

use weir_config::{Backend, Config};
use weir_sched::{
    Account, Action, Arrival, BackendId, BackendSnapshot, CallId, CallResult, Check, Refusal, Scheduler,
};
use weir_types::{EngineLoad, Moment, Outcome, PrefixMark, PromptShape, Reason, Route, Usage};

pub const FIRST: BackendId = BackendId(0);
pub const SECOND: BackendId = BackendId(1);

pub struct Rig {
    pub scheduler: Scheduler,
    pub now: Moment,
    pub dispatched: Vec<(CallId, BackendId)>,
    pub refused: HashMap<CallId, (Moment, Refusal)>,
    pub aborted: HashMap<CallId, (Moment, Reason)>,
}

pub fn backends(count: usize) -> Config {
    Config {
        backends: (0..count).map(|n| Backend::at(&format!("engine-{n}"))).collect(),
        ..Config::default()
    }
}

pub fn capped(cap: u32) -> Config {
    let mut config = backends(1);
    config.backends[0].max_concurrency = Some(cap);
    config
}

pub fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// A streamed request with exactly this many prompt tokens, and an answer of at most 10.
pub fn request(tenant: &str, class: &str, tokens: u32) -> Arrival {
    Arrival {
        arrived: Moment::START,
        tenant: tenant.into(),
        key: None,
        class: class.into(),
        model: None,
        route: Route::Chat,
        streamed: true,
        prompt: PromptShape { token_ids: tokens, ..PromptShape::default() },
        max_tokens: Some(10),
        choices: 1,
        patience: None,
        backend: None,
        attempt: Default::default(),
        session: None,
    }
}

pub fn small() -> Arrival {
    request("a", "standard", 10)
}

/// Shares its start with every other request of the session.
pub fn turn(session: u64, tokens: u32) -> Arrival {
    let mut arrival = request("a", "standard", tokens);
    let mark = |block: u32| PrefixMark { hash: session << 32 | u64::from(block), offset: block * 100 };
    arrival.prompt.marks = (1..=tokens / 100).map(mark).collect();
    arrival.prompt.length = tokens;
    arrival
}

impl Rig {
    pub fn new(config: Config) -> Self {
        let mut rig = Self {
            scheduler: Scheduler::new(&config, 1),
            now: Moment::from_seconds(1.0),
            dispatched: Vec::new(),
            refused: HashMap::new(),
            aborted: HashMap::new(),
        };
        (0..config.backends.len()).for_each(|backend| rig.check_health(BackendId(backend), true));
        rig
    }

    pub fn send(&mut self, arrival: Arrival) -> CallId {
        let call = self.scheduler.handle_arrival(self.now, Arrival { arrived: self.now, ..arrival });
        self.collect();
        call
    }

    pub fn send_many(&mut self, count: usize, arrival: Arrival) -> Vec<CallId> {
        (0..count).map(|_| self.send(arrival.clone())).collect()
    }

    pub fn token(&mut self, call: CallId) {
        self.scheduler.handle_output(self.now, call, 1);
        self.collect();
    }

    /// `count` steps of `gap` seconds, each with a token for every stream.
    pub fn steps(&mut self, streams: &[CallId], count: usize, gap: f64) {
        for _ in 0..count {
            self.wait(gap);
            streams.iter().for_each(|&call| self.token(call));
        }
    }

    pub fn finish(&mut self, call: CallId) -> Account {
        self.finish_with(call, Usage::default())
    }

    pub fn finish_with(&mut self, call: CallId, usage: Usage) -> Account {
        self.end(call, CallResult::whole(usage))
    }

    pub fn cut(&mut self, call: CallId, outcome: Outcome, reason: Reason) -> Account {
        self.end(call, CallResult::cut_short(outcome, reason))
    }

    fn end(&mut self, call: CallId, ending: CallResult) -> Account {
        let account = self.scheduler.handle_end(self.now, call, &ending).unwrap();
        self.collect();
        account
    }

    pub fn fail(&mut self, call: CallId, reason: Reason) -> bool {
        let is_requeued = self.scheduler.handle_failure(self.now, call, reason);
        self.collect();
        is_requeued
    }

    /// Finishes the latest flight `count` times, each after 0.1 s, and gives the calls that took its place.
    pub fn serve(&mut self, count: usize) -> Vec<CallId> {
        let first = self.dispatched.len();
        for _ in 0..count {
            self.wait(0.1);
            self.finish_with(self.latest(), Usage { output_tokens: Some(10), ..Usage::default() });
        }
        self.dispatched[first..].iter().map(|&(call, _)| call).collect()
    }

    pub fn scrape(&mut self, load: EngineLoad) {
        self.scheduler.handle_load(self.now, FIRST, self.now, &load);
        self.collect();
    }

    pub fn check_health(&mut self, backend: BackendId, passed: bool) {
        self.scheduler.handle_health(self.now, backend, if passed { Check::Passed } else { Check::Failed });
        self.collect();
    }

    pub fn wait(&mut self, seconds: f64) {
        self.collect();
        let until = self.now.plus_seconds(seconds);
        while let Some(at) = self.scheduler.poll_timer().filter(|at| *at <= until) {
            self.now = self.now.max(at);
            self.scheduler.handle_timer(self.now);
            self.collect();
        }
        self.now = until;
    }

    pub fn reconfigure(&mut self, config: &Config) -> Vec<BackendId> {
        let ids = self.scheduler.reconfigure(self.now, config);
        self.collect();
        ids
    }

    pub fn latest(&self) -> CallId {
        self.dispatched.last().unwrap().0
    }

    pub fn backend_of(&self, call: CallId) -> Option<BackendId> {
        self.dispatched.iter().rev().find(|(dispatched, _)| *dispatched == call).map(|&(_, backend)| backend)
    }

    pub fn is_sent(&self, call: CallId) -> bool {
        self.backend_of(call).is_some()
    }

    pub fn peek(&self, call: CallId) -> Account {
        self.scheduler.peek(self.now, call).unwrap()
    }

    pub fn refusal(&self, call: CallId) -> Option<Reason> {
        self.refused.get(&call).map(|(_, refusal)| refusal.reason)
    }

    pub fn backend(&self, backend: BackendId) -> BackendSnapshot {
        self.scheduler.snapshot(self.now).backends.swap_remove(backend.0)
    }

    fn collect(&mut self) {
        while let Some(action) = self.scheduler.poll_action() {
            match action {
                Action::Dispatch { call, backend } => self.dispatched.push((call, backend)),
                Action::Refuse { call, refusal } => {
                    assert!(self.refused.insert(call, (self.now, refusal)).is_none())
                }
                Action::Abort { call, reason } => drop(self.aborted.insert(call, (self.now, reason))),
                Action::Ejected { .. } | Action::Recovered { .. } => {}
            }
        }
    }
}
