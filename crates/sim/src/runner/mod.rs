//! Plays a scenario in virtual time, through the scheduler and the meter that the gateway ships.

mod call;
mod host;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use weir_sched::{Action, BackendId, CallId, Ending, Scheduler, Snapshot};
use weir_types::{Moment, Outcome, Reason, Record, Usage};

use self::call::Call;
use self::host::Host;
use crate::{Routing, Scenario, Step, Truth};

const HEALTH_INTERVAL: Duration = Duration::from_secs(1);

/// How one request of the scenario went.
#[derive(Debug, Clone)]
pub struct Played {
    /// Its place in the scenario's list.
    pub request: usize,
    pub record: Record,
    /// The engine's side of its last flight.
    pub truth: Option<Truth>,
    pub expected_wait: Option<Duration>,
}

#[derive(Debug, Clone)]
pub struct Run {
    /// In order of their ends.
    pub played: Vec<Played>,
    pub last_snapshot: Snapshot,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Fault(usize),
    Arrival(usize),
    Leave(usize),
    Scrape,
    HealthCheck,
}

struct Runner<'a> {
    scenario: &'a Scenario,
    now: Moment,
    scheduler: Scheduler,
    hosts: Vec<Host>,
    events: BinaryHeap<Reverse<(Moment, Event)>>,
    /// By request, while it lasts. A request's place is also its id in the engine.
    calls: Vec<Option<Box<Call>>>,
    requests_by_call: foldhash::HashMap<CallId, usize>,
    played: Vec<Played>,
    random: fastrand::Rng,
    arrivals: usize,
}

impl Scenario {
    pub fn run(&self) -> Run {
        self.run_watched(|_, _| {})
    }

    /// `watch` sees the scheduler after everything that happens.
    pub fn run_watched(&self, mut watch: impl FnMut(Moment, &Scheduler)) -> Run {
        let mut runner = Runner::new(self);
        let mut step = Step::default();
        while runner.played.len() < self.requests.len() && runner.advance(&mut step) {
            watch(runner.now, &runner.scheduler);
        }
        Run { last_snapshot: runner.scheduler.snapshot(runner.now), played: runner.played }
    }
}

impl<'a> Runner<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let mut random = fastrand::Rng::with_seed(scenario.seed);
        let arrivals =
            scenario.requests.iter().enumerate().map(|(n, request)| (request.job.arrival, Event::Arrival(n)));
        let faults = scenario.faults.iter().enumerate().map(|(n, fault)| (fault.at, Event::Fault(n)));
        let polls = [(Moment::START, Event::Scrape), (Moment::START, Event::HealthCheck)];
        Self {
            scenario,
            now: Moment::START,
            scheduler: Scheduler::new(&scenario.config, random.u64(..)),
            hosts: scenario.engines.iter().map(|profile| Host::new(*profile, random.u64(..))).collect(),
            events: arrivals.chain(faults).chain(polls).map(Reverse).collect(),
            calls: scenario.requests.iter().map(|_| None).collect(),
            requests_by_call: foldhash::HashMap::default(),
            played: Vec::with_capacity(scenario.requests.len()),
            random,
            arrivals: 0,
        }
    }

    /// Jumps to whatever is next, and plays it. Returns `false` at the end of the scenario's time.
    fn advance(&mut self, step: &mut Step) -> bool {
        let never = |at: Option<Moment>| at.unwrap_or(Moment::NEVER);
        let step_ends = self.hosts.iter().map(|host| never(host.engine.next_step_end())).zip(0..);
        let (step_end, host) = step_ends.min().unwrap_or((Moment::NEVER, 0));
        let timer = never(self.scheduler.poll_timer());
        let event = never(self.events.peek().map(|Reverse((at, _))| *at));
        let next = step_end.min(timer).min(event);
        if next >= self.scenario.until {
            return false;
        }
        self.now = self.now.max(next);
        if next == step_end {
            self.finish_step(host, step);
        } else if next == timer {
            self.scheduler.handle_timer(self.now);
        } else if let Some(Reverse((_, event))) = self.events.pop() {
            self.handle_event(event);
        }
        self.act();
        true
    }

    fn finish_step(&mut self, host: usize, step: &mut Step) {
        self.hosts[host].engine.finish_step(step);
        for token in &step.tokens {
            let request = token.id as usize;
            if let Some(call) =
                self.calls[request].as_mut().filter(|_| self.scenario.requests[request].streamed)
            {
                call.handle_token(self.now);
                self.scheduler.handle_output(self.now, call.id, 1);
            }
        }
        for finished in &step.finished {
            let request = finished.id as usize;
            if let Some(call) = &mut self.calls[request] {
                call.truth = Some(finished.truth);
            }
            let mut usage = finished.truth.usage();
            if !self.scenario.detailed_usage {
                usage = Usage { cached_tokens: None, prefill: None, decode: None, ..usage };
            }
            self.end(request, Ending { outcome: Outcome::Complete, reason: None, usage });
        }
    }

    fn handle_event(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Arrival(request) => self.arrive(request),
            Event::Leave(request) => {
                let Some(call) = &self.calls[request] else { return };
                self.cut_short(request, Outcome::ClientGone, call.reason_for_leaving());
            }
            Event::Fault(index) => {
                let fault = self.scenario.faults[index];
                for request in self.hosts[fault.engine].suffer(now, fault.kind) {
                    self.fail(request as usize, Reason::ConnectionLost);
                }
            }
            Event::Scrape => {
                let Some(interval) = self.scenario.scrape_interval else { return };
                for (index, host) in self.hosts.iter_mut().enumerate() {
                    if let Some(load) = host.scrape() {
                        self.scheduler.handle_load(now, BackendId(index), now, &load);
                    }
                }
                self.events.push(Reverse((now + interval, event)));
            }
            Event::HealthCheck => {
                for (index, host) in self.hosts.iter().enumerate() {
                    self.scheduler.handle_health(now, BackendId(index), host.is_up);
                }
                self.events.push(Reverse((now + HEALTH_INTERVAL, event)));
            }
        }
    }

    fn arrive(&mut self, index: usize) {
        let request = &self.scenario.requests[index];
        let backends = (0..self.hosts.len()).map(BackendId);
        let backend = match self.scenario.routing {
            Routing::Scheduler => None,
            Routing::RoundRobin => backends.cycle().nth(self.arrivals % self.hosts.len().max(1)),
            Routing::LeastConnections => {
                backends.min_by_key(|backend| self.hosts[backend.0].engine.requests())
            }
        };
        self.arrivals += 1;
        let id = self.scheduler.handle_arrival(self.now, call::arrival(request, backend, &mut self.random));
        self.calls[index] = Some(Box::new(Call::new(id, self.now)));
        self.requests_by_call.insert(id, index);
        self.events
            .extend(request.leaves_after.map(|after| Reverse((self.now + after, Event::Leave(index)))));
    }

    fn act(&mut self) {
        while let Some(action) = self.scheduler.poll_action() {
            let request = |call| self.requests_by_call.get(&call).copied();
            match action {
                Action::Dispatch { call, backend } => {
                    if let Some(request) = request(call) {
                        self.dispatch(request, backend);
                    }
                }
                Action::Refuse { call, refusal } => {
                    if let Some(request) = request(call) {
                        self.cut_short(request, Outcome::Refused, refusal.reason);
                    }
                }
                Action::Abort { call, reason } => match (request(call), reason) {
                    (Some(request), Reason::BackendStalled) => self.fail(request, reason),
                    (Some(request), _) => self.cut_short(request, Outcome::Timeout, reason),
                    (None, _) => {}
                },
                Action::Ejected { .. } | Action::Recovered { .. } => {}
            }
        }
    }

    fn dispatch(&mut self, request: usize, backend: BackendId) {
        let Some(call) = &mut self.calls[request] else { return };
        call.handle_dispatch(self.now, backend);
        let host = &mut self.hosts[backend.0];
        if !host.is_up {
            self.fail(request, Reason::ConnectFailed);
        } else if host.engine.submit(self.now, request as u64, &self.scenario.requests[request].job).is_err()
        {
            self.cut_short(request, Outcome::Invalid, Reason::EngineRejected);
        }
    }

    fn fail(&mut self, request: usize, reason: Reason) {
        self.cancel(request);
        let Some(call) = &mut self.calls[request] else { return };
        if call.tokens_received > 0 {
            self.cut_short(request, Outcome::StreamBroken, reason);
        } else if self.scheduler.handle_failure(self.now, call.id, reason) {
            call.handle_requeue();
        } else {
            self.cut_short(request, Outcome::UpstreamError, reason);
        }
    }

    fn cancel(&mut self, request: usize) {
        if let Some(call) = &mut self.calls[request]
            && let Some(backend) = call.backend
        {
            call.truth = self.hosts[backend.0].engine.cancel(request as u64).or(call.truth);
        }
    }

    fn cut_short(&mut self, request: usize, outcome: Outcome, reason: Reason) {
        self.cancel(request);
        self.end(request, Ending { outcome, reason: Some(reason), usage: Usage::default() });
    }

    fn end(&mut self, request: usize, ending: Ending) {
        let Some(call) = self.calls[request].take() else { return };
        self.requests_by_call.remove(&call.id);
        let Some(account) = self.scheduler.handle_end(self.now, call.id, &ending) else { return };
        self.played.push(Played {
            request,
            truth: call.truth,
            expected_wait: account.expected_wait,
            record: call.into_record(self.now, self.scenario, request, &ending, account),
        });
    }
}
