//! Plays a scenario in virtual time, through the scheduler and the meter that the gateway ships.

mod agents_score;
mod call;
mod client;
mod host;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use weir_sched::fleet::{EXCHANGE_INTERVAL, Peers, Report};
use weir_sched::{Action, Attempt, BackendId, CallId, CallResult, Check, Scheduler, Snapshot};
use weir_types::{EngineSample, Fingerprint, Moment, Name, Outcome, Reason, Record, Usage};

pub use self::agents_score::AgentsScore;
use self::call::SimulatedCall;
pub use self::client::Client;
use self::host::Host;
use crate::{Job, PrefixCache, Routing, Scenario, Step, Truth};

const HEALTH_INTERVAL: Duration = Duration::from_secs(1);

/// How one attempt at a request of the scenario went.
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
    /// As the gateway writes them to its ledger.
    pub samples: Vec<EngineSample>,
    pub last_snapshot: Snapshot,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Fault(usize),
    /// These three name a request, and the client's attempt at it.
    Arrival(usize, u32),
    Leave(usize, u32),
    ClientTimeout(usize, u32),
    Bypass(usize),
    Scrape,
    Exchange(usize),
    HealthCheck,
}

struct Runner<'a> {
    scenario: &'a Scenario,
    now: Moment,
    schedulers: Vec<Scheduler>,
    /// What each knows of the others, and the reports that are posted.
    peers: Vec<Peers>,
    reports: BTreeMap<Name, Report>,
    hosts: Vec<Host>,
    events: BinaryHeap<Reverse<(Moment, Event)>>,
    /// By request, while it lasts. A request's place is also its id in the engine, and bypass work comes after.
    calls: Vec<Option<Box<SimulatedCall>>>,
    /// By gateway and call.
    requests_by_call: foldhash::HashMap<(usize, CallId), usize>,
    /// By the request that each follows.
    followers: foldhash::HashMap<usize, usize>,
    played: Vec<Played>,
    samples: Vec<EngineSample>,
    /// Requests whose clients have not finished with them.
    unfinished: usize,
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
        while runner.unfinished > 0 && runner.advance(&mut step) {
            watch(runner.now, &runner.schedulers[0]);
        }
        Run {
            last_snapshot: runner.schedulers[0].snapshot(runner.now),
            played: runner.played,
            samples: runner.samples,
        }
    }

    fn scheduler(&self, seed: u64) -> Scheduler {
        let mut scheduler = Scheduler::new(&self.config, seed);
        for (index, engine) in
            self.engines.iter().enumerate().filter(|(_, it)| it.prefix_cache == PrefixCache::Slots)
        {
            scheduler.handle_slots(Moment::START, BackendId(index), engine.max_sequences);
        }
        scheduler
    }
}

fn in_flight(schedulers: &[Scheduler], backend: BackendId) -> u32 {
    schedulers.iter().map(|scheduler| scheduler.in_flight(backend)).sum()
}

/// The start of time is the Unix epoch.
fn timestamp(at: Moment) -> Timestamp {
    Timestamp::from_duration(SignedDuration::from_micros(at.micros() as i64)).unwrap_or(Timestamp::MAX)
}

impl<'a> Runner<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let mut random = fastrand::Rng::with_seed(scenario.seed);
        let arrivals = scenario
            .requests
            .iter()
            .enumerate()
            .filter(|(_, request)| request.follows.is_none())
            .map(|(n, request)| (request.job.arrival + request.prepare, Event::Arrival(n, 0)));
        let bypass = scenario.bypass.iter().enumerate().map(|(n, (_, job))| (job.arrival, Event::Bypass(n)));
        let faults = scenario.faults.iter().enumerate().map(|(n, fault)| (fault.at, Event::Fault(n)));
        let polls = [(Moment::START, Event::Scrape), (Moment::START, Event::HealthCheck)];
        let gateways = scenario.config.fleet.gateways.unwrap_or(1) as usize;
        let stagger = |n: usize| Moment::START + EXCHANGE_INTERVAL.mul_f64(n as f64 / gateways as f64);
        let exchanges = (0..gateways).filter(|_| gateways > 1).map(|n| (stagger(n), Event::Exchange(n)));
        Self {
            peers: (0..gateways).map(|n| Peers::new(n.to_string().into())).collect(),
            reports: BTreeMap::new(),
            scenario,
            now: Moment::START,
            schedulers: (0..gateways).map(|_| scenario.scheduler(random.u64(..))).collect(),
            hosts: scenario.engines.iter().map(|profile| Host::new(*profile, random.u64(..))).collect(),
            events: arrivals.chain(bypass).chain(faults).chain(polls).chain(exchanges).map(Reverse).collect(),
            calls: scenario.requests.iter().map(|_| None).collect(),
            requests_by_call: foldhash::HashMap::default(),
            followers: scenario
                .requests
                .iter()
                .zip(0..)
                .filter_map(|(it, n)| Some((it.follows?, n)))
                .collect(),
            played: Vec::with_capacity(scenario.requests.len()),
            samples: Vec::new(),
            unfinished: scenario.requests.len(),
            random,
            arrivals: 0,
        }
    }

    /// Jumps to whatever is next, and plays it. Returns `false` at the end of the scenario's time.
    fn advance(&mut self, step: &mut Step) -> bool {
        let never = |at: Option<Moment>| at.unwrap_or(Moment::NEVER);
        let step_ends = self.hosts.iter().map(|host| never(host.engine.next_step_end())).zip(0..);
        let (step_end, host) = step_ends.min().unwrap_or((Moment::NEVER, 0));
        let timers = self.schedulers.iter().map(|scheduler| never(scheduler.poll_timer())).zip(0..);
        let (timer, gateway) = timers.min().unwrap_or((Moment::NEVER, 0));
        let event = never(self.events.peek().map(|Reverse((at, _))| *at));
        let next = step_end.min(timer).min(event);
        if next >= self.scenario.until {
            return false;
        }
        self.now = self.now.max(next);
        if next == step_end {
            self.finish_step(host, step);
        } else if next == timer {
            self.schedulers[gateway].handle_timer(self.now);
        } else if let Some(Reverse((_, event))) = self.events.pop() {
            self.handle_event(event);
        }
        (0..self.schedulers.len()).for_each(|gateway| self.act(gateway));
        true
    }

    fn finish_step(&mut self, host: usize, step: &mut Step) {
        self.hosts[host].engine.finish_step(step);
        for token in &step.tokens {
            let request = token.id as usize;
            let gateway = self.gateway_of(request);
            let Some(Some(call)) = self.calls.get_mut(request) else { continue };
            let asked = &self.scenario.requests[request];
            if asked.streamed && (!asked.is_silent || token.count == asked.job.output_tokens) {
                call.handle_token(self.now);
                self.schedulers[gateway].handle_output(self.now, call.id, 1);
            }
            if asked.breaks_after_tokens == Some(token.count) {
                self.fail(request, Reason::ErrorEvent);
            }
        }
        for finished in &step.finished {
            let request = finished.id as usize;
            let Some(call) = self.calls.get_mut(request).and_then(Option::as_mut) else { continue };
            if call.backend.is_none() {
                continue;
            }
            call.truth = Some(finished.truth);
            let mut usage = finished.truth.usage();
            if !self.scenario.detailed_usage {
                usage = Usage { cached_tokens: None, prefill: None, decode: None, ..usage };
            }
            let asked = &self.scenario.requests[request];
            let is_cut =
                call.cap_tokens.or(asked.max_tokens).is_some_and(|limit| limit < asked.job.output_tokens);
            let outcome = if is_cut { Outcome::Truncated } else { Outcome::Complete };
            let reason = is_cut.then_some(Reason::LengthLimit);
            self.end(request, CallResult { outcome, reason, usage, calls_tool: asked.calls_tool });
        }
    }

    fn gateway_of(&self, request: usize) -> usize {
        request % self.schedulers.len()
    }

    fn schedule(&mut self, at: Moment, event: Event) {
        self.events.push(Reverse((at, event)));
    }

    fn handle_event(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Arrival(request, attempt) => self.arrive(request, attempt),
            Event::Leave(request, attempt) | Event::ClientTimeout(request, attempt) => {
                let Some(call) = self.calls[request].as_mut().filter(|call| call.attempt == attempt) else {
                    return;
                };
                if let (Event::ClientTimeout(..), Some(timeout)) =
                    (event, self.scenario.requests[request].client.timeout)
                {
                    let deadline = call.last_byte + timeout;
                    if deadline > now {
                        return self.schedule(deadline, event);
                    }
                    call.timed_out = true;
                }
                let reason = call.reason_for_leaving();
                self.cut_short(request, Outcome::ClientGone, reason);
            }
            Event::Bypass(index) => {
                let (engine, job) = &self.scenario.bypass[index];
                if let Some(host) = self.hosts.get_mut(*engine).filter(|host| host.is_up) {
                    // The gateway never hears that the engine rejected one.
                    let _ = host.engine.submit(now, (self.calls.len() + index) as u64, job);
                }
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
                    if let Some(load) = host.scrape(now, in_flight(&self.schedulers, BackendId(index))) {
                        self.schedulers
                            .iter_mut()
                            .for_each(|it| it.handle_load(now, BackendId(index), now, &load));
                    }
                }
                self.schedule(now + interval, event);
            }
            Event::Exchange(gateway) => {
                let (scheduler, peers) = (&mut self.schedulers[gateway], &mut self.peers[gateway]);
                let report = Report { serial: now.micros(), ..scheduler.report(now, peers, 0) };
                self.reports.insert(gateway.to_string().into(), report);
                peers.handle_reports(now, self.reports.clone());
                scheduler.handle_peers(now, peers);
                self.schedule(now + EXCHANGE_INTERVAL, event);
            }
            Event::HealthCheck => {
                for (index, host) in self.hosts.iter_mut().enumerate() {
                    self.schedulers.iter_mut().for_each(|it| {
                        it.handle_health(
                            now,
                            BackendId(index),
                            if host.is_up { Check::Passed } else { Check::Failed },
                        )
                    });
                    let ours = self.schedulers[0].own_load(now, BackendId(index));
                    self.samples.extend(host.sample(now, &self.scenario.config.backends[index].name, ours));
                }
                self.schedule(now + HEALTH_INTERVAL, event);
            }
        }
    }

    fn arrive(&mut self, index: usize, attempt: u32) {
        let request = &self.scenario.requests[index];
        let backends = (0..self.hosts.len()).map(BackendId);
        let backend = match self.scenario.routing {
            _ if request.engine.is_some() => request.engine.map(BackendId),
            Routing::Scheduler => None,
            Routing::RoundRobin => backends.cycle().nth(self.arrivals % self.hosts.len().max(1)),
            Routing::LeastConnections => {
                backends.min_by_key(|backend| self.hosts[backend.0].engine.requests())
            }
        };
        self.arrivals += 1;
        let gateway = self.gateway_of(index);
        let arrived = Moment::START + (self.now - Moment::START).saturating_sub(request.prepare);
        let known_by = Attempt { number: attempt, fingerprint: Some(Fingerprint(index as u64)) };
        let mut arrival = call::arrival(request, arrived, known_by, backend, &mut self.random);
        // Simulated engines list no models, so there is none to fall back on.
        let cap_tokens = self.schedulers[gateway]
            .degradation(self.now, &arrival)
            .and_then(|degradation| degradation.max_tokens);
        arrival.max_tokens = cap_tokens.or(arrival.max_tokens);
        let id = self.schedulers[gateway].handle_arrival(self.now, arrival);
        self.calls[index].insert(Box::new(SimulatedCall::new(id, attempt, arrived, self.now))).cap_tokens =
            cap_tokens;
        self.requests_by_call.insert((gateway, id), index);
        if let Some(after) = request.leaves_after {
            self.schedule(arrived + after, Event::Leave(index, attempt));
        }
        if let Some(timeout) = request.client.timeout {
            self.schedule(arrived + timeout, Event::ClientTimeout(index, attempt));
        }
    }

    fn act(&mut self, gateway: usize) {
        while let Some(action) = self.schedulers[gateway].poll_action() {
            let request = |call| self.requests_by_call.get(&(gateway, call)).copied();
            match action {
                Action::Dispatch { call, backend } => {
                    if let Some(request) = request(call) {
                        self.dispatch(request, backend);
                    }
                }
                Action::Refuse { call, refusal } => {
                    if let Some(request) = request(call) {
                        if let Some(call) = &mut self.calls[request] {
                            call.refusal = Some(refusal);
                        }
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
        let asked = &self.scenario.requests[request];
        let output_tokens =
            asked.job.output_tokens.min(call.cap_tokens.or(asked.max_tokens).unwrap_or(u32::MAX));
        let job = Job { output_tokens, ..asked.job.clone() };
        let host = &mut self.hosts[backend.0];
        host.note_in_flight(in_flight(&self.schedulers, backend));
        if !host.is_up {
            self.fail(request, Reason::ConnectFailed);
        } else if host.engine.submit(self.now, request as u64, &job).is_err() {
            self.cut_short(request, Outcome::Invalid, Reason::EngineRejected);
        }
    }

    fn fail(&mut self, request: usize, reason: Reason) {
        self.cancel(request);
        let gateway = self.gateway_of(request);
        let Some(Some(call)) = self.calls.get_mut(request) else { return };
        if call.tokens_received > 0 {
            self.cut_short(request, Outcome::StreamBroken, reason);
        } else if self.schedulers[gateway].handle_failure(self.now, call.id, reason) {
            call.handle_requeue();
        } else {
            self.cut_short(request, Outcome::UpstreamError, reason);
        }
    }

    fn cancel(&mut self, request: usize) {
        if let Some(Some(call)) = self.calls.get_mut(request)
            && let Some(backend) = call.backend
        {
            call.truth = self.hosts[backend.0].engine.cancel(request as u64).or(call.truth);
        }
    }

    fn cut_short(&mut self, request: usize, outcome: Outcome, reason: Reason) {
        self.cancel(request);
        self.end(request, CallResult::cut_short(outcome, reason));
    }

    fn send_follower(&mut self, request: usize) {
        let Some(next) = self.followers.remove(&request) else { return };
        let at = self.now + self.scenario.requests[next].pause;
        if at <= self.scenario.follow_until {
            return self.schedule(at, Event::Arrival(next, 0));
        }
        self.unfinished -= std::iter::successors(Some(next), |it| self.followers.remove(it)).count();
    }

    fn end(&mut self, request: usize, ending: CallResult) {
        let Some(call) = self.calls[request].take() else { return };
        let gateway = self.gateway_of(request);
        self.requests_by_call.remove(&(gateway, call.id));
        let asked = &self.scenario.requests[request];
        match asked.client.pause_after(&call.as_seen_by_client(&ending), &mut self.random) {
            Some(pause) => {
                self.schedule(self.now + pause + asked.prepare, Event::Arrival(request, call.attempt + 1))
            }
            None => {
                self.unfinished -= 1;
                self.send_follower(request);
            }
        }
        let Some(account) = self.schedulers[gateway].handle_end(self.now, call.id, &ending) else { return };
        self.played.push(Played {
            request,
            truth: call.truth,
            expected_wait: account.expected_wait,
            record: call.into_record(self.now, self.scenario, request, &ending, account),
        });
    }
}
