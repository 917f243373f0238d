//! What the runner plays: requests, engines, the gateway's settings, and what goes wrong when.

use std::time::Duration;

use weir_config::{Backend, Config};
use weir_types::{Moment, Name, Route};

use crate::{Client, Job, Profile};

#[derive(Debug, Clone)]
pub struct Scenario {
    /// Has one backend for each engine.
    pub config: Config,
    pub engines: Vec<Profile>,
    /// In any order.
    pub requests: Vec<Request>,
    /// Work that reaches an engine, named by its place, without passing the gateway.
    pub bypass: Vec<(usize, Job)>,
    pub faults: Vec<Fault>,
    pub routing: Routing,
    /// `None` is an engine with no metrics.
    pub scrape_interval: Option<Duration>,
    /// Whether usage has cached tokens and timings, which vLLM leaves out by default.
    pub detailed_usage: bool,
    /// The run stops here even if requests are left.
    pub until: Moment,
    /// A request that would follow another later than this is never sent, and nor are its own followers.
    pub follow_until: Moment,
    pub seed: u64,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub job: Job,
    pub tenant: Name,
    pub class: Name,
    pub streamed: bool,
    /// When the client hangs up, whatever it has received.
    pub leaves_after: Option<Duration>,
    pub client: Client,
    /// A longer answer is truncated.
    pub max_tokens: Option<u32>,
    /// Marks its record as `repeated`. Nothing is joined or cached.
    pub is_repeat: bool,
    /// The time that the gateway takes to parse it.
    pub prepare: Duration,
    /// The only engine that it may go to, as for a sticky session.
    pub engine: Option<usize>,
    /// The engine fails it with an error event after this many tokens.
    pub breaks_after_tokens: Option<u32>,
    /// Its stream shows nothing until the answer is whole, as when a parser holds back a tool call.
    pub is_silent: bool,
    /// It arrives a `pause` after the client has finished with that request, and not at its job's time.
    pub follows: Option<usize>,
    pub pause: Duration,
    pub calls_tool: bool,
    /// The truth, which the gateway is not told.
    pub starts_session: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Fault {
    pub at: Moment,
    pub engine: usize,
    pub kind: FaultKind,
}

#[derive(Debug, Clone, Copy)]
pub enum FaultKind {
    /// 0.5 halves it.
    Speed(f64),
    /// No progress, while its health check passes.
    Hang,
    Resume,
    /// Drops its requests and refuses connections.
    Die,
    /// Drops any requests, and is up with these settings.
    Restart(Profile),
}

/// The scheduler's own choice of backend, or a plain balancer's, made on arrival, to compare it with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Routing {
    Scheduler,
    RoundRobin,
    LeastConnections,
}

impl Scenario {
    /// The gateway with its default settings, in front of engines that behave like a default vLLM.
    pub fn new(engines: &[Profile], requests: Vec<Request>, seed: u64) -> Self {
        let backends = (1..=engines.len()).map(|number| Backend::at(&format!("engine-{number}"))).collect();
        Self {
            config: Config { backends, ..Config::default() },
            engines: engines.to_vec(),
            requests,
            bypass: Vec::new(),
            faults: Vec::new(),
            routing: Routing::Scheduler,
            scrape_interval: Some(Duration::from_millis(500)),
            detailed_usage: false,
            until: Moment::NEVER,
            follow_until: Moment::NEVER,
            seed,
        }
    }

    /// They take requests in turn, and swap reports as through Redis. Samples and snapshots are the first one's.
    pub fn with_gateways(mut self, gateways: u32) -> Self {
        self.config.fleet.gateways = Some(gateways);
        self
    }

    /// Replaces the gates with what other gateways offer: a fixed cap, strict priority and a queue
    /// timeout for the interactive class. With no cap, everything goes straight to the engine.
    pub fn with_fixed_cap(mut self, cap: Option<u32>, queue_timeout: Duration) -> Self {
        for backend in &mut self.config.backends {
            backend.gates.enabled = false;
            backend.max_concurrency = cap;
        }
        for class in self.config.classes.values_mut() {
            class.min_share = 0.0;
            if std::mem::take(&mut class.refuse_late) {
                class.queue_timeout = Some(queue_timeout);
            }
        }
        self
    }
}

impl Request {
    /// Streamed, and with a client that stays.
    pub fn new(job: Job, tenant: &str, class: &str) -> Self {
        let streamed = job.output_tokens > 0;
        Self {
            job,
            tenant: tenant.into(),
            class: class.into(),
            streamed,
            leaves_after: None,
            client: Client::default(),
            max_tokens: None,
            is_repeat: false,
            prepare: Duration::ZERO,
            engine: None,
            breaks_after_tokens: None,
            is_silent: false,
            follows: None,
            pause: Duration::ZERO,
            calls_tool: false,
            starts_session: false,
        }
    }

    pub fn route(&self) -> Route {
        if self.job.output_tokens > 0 { Route::Chat } else { Route::Embeddings }
    }
}
