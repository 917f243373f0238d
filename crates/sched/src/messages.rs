//! What goes into the scheduler, and what comes out.

use std::time::Duration;

use weir_meter::EngineSplit;
use weir_types::{
    Api, Blame, Fingerprint, HeldBy, Moment, Name, Outcome, PromptShape, Reason, Route, Session, Usage,
};

slotmap::new_key_type! {
    /// One client's request.
    pub struct CallId;
}

/// At first the backend's place in the config's list. One that has gone leaves its id to a later one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BackendId(pub usize);

#[derive(Debug, Clone)]
pub struct Arrival {
    /// When its headers came. Objectives and timeouts count from here.
    pub arrived: Moment,
    pub tenant: Name,
    /// The name of its key, if it has one. A tenant's keys share its turns and its tokens a minute.
    pub key: Option<Name>,
    /// One that the config does not have counts as the default class.
    pub class: Name,
    pub model: Option<Name>,
    pub route: Route,
    pub streamed: bool,
    pub prompt: PromptShape,
    pub max_tokens: Option<u32>,
    /// How many answers it asks for.
    pub choices: u32,
    pub patience: Option<Duration>,
    /// The only backend that can serve it, as for a follow-up to a stored response.
    pub backend: Option<BackendId>,
    pub attempt: Attempt,
    /// The one that its client names. Without one, its prompt decides.
    pub session: Option<Session>,
}

/// What tells a retry from a first attempt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Attempt {
    /// The client's own count, from 0.
    pub number: u32,
    /// The same for the same request of the same caller.
    pub fingerprint: Option<Fingerprint>,
}

/// What a request gives up in degraded mode. At least one is set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Degradation {
    pub max_tokens: Option<u32>,
    pub model: Option<Name>,
}

impl Degradation {
    pub fn apply(&self, request: &mut Arrival) {
        request.max_tokens = self.max_tokens.or(request.max_tokens);
        request.model = self.model.clone().or(request.model.take());
    }
}

/// What a backend serves. Until it is known, the backend is offered what no other backend lists.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Models {
    /// As it lists them. Backends with the same first one are scaled and degraded together.
    pub ids: Vec<Name>,
    /// Each id or alias, with its context limit in tokens.
    pub context_limits: std::collections::BTreeMap<Name, Option<u32>>,
}

impl Models {
    pub fn main(&self) -> Name {
        self.ids.first().cloned().unwrap_or_default()
    }
}

/// Whether Ollama would take two names for one model: it ignores case, and adds its own registry, namespace and tag.
pub fn is_same_model(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|name| {
        name.trim_start_matches("registry.ollama.ai/")
            .trim_start_matches("library/")
            .trim_end_matches(":latest")
    });
    one.eq_ignore_ascii_case(other)
}

impl Arrival {
    /// How many inputs it holds that an engine reads apart.
    pub(crate) fn prompts(&self) -> u32 {
        let is_list =
            matches!(self.route.api(), Api::Completions | Api::Native | Api::Embeddings | Api::Scores);
        if is_list { self.prompt.messages.max(1) } else { 1 }
    }
}

/// What a backend's health check says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    Passed,
    /// It refused the connection, or answered with an error.
    Failed,
    Unanswered,
    /// Unanswered, by a server that may do one thing at a time. That is no sign of death while it has work.
    Blocked,
    /// It is alive and wants no new work, as while it drains or sleeps.
    Declined,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    /// Send the call to this backend.
    Dispatch {
        call: CallId,
        backend: BackendId,
    },
    /// Answer the call ourselves. It is out of the queue.
    Refuse {
        call: CallId,
        refusal: Refusal,
    },
    /// Close the call's flight. Unless `handle_failure` finds it another, end the call with an error.
    Abort {
        call: CallId,
        reason: Reason,
    },
    Ejected {
        backend: BackendId,
        reason: Reason,
    },
    Recovered {
        backend: BackendId,
    },
}

/// `UnknownModel` and `TooLargeForPools` are the request's fault, and coming back will not help.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Refusal {
    pub reason: Reason,
    /// Requests waiting ahead.
    pub queued: u32,
    /// The expected wait; at least 1 ms.
    pub eta: Duration,
    /// The wait with jitter, from 100 ms to 60 s.
    pub retry_after: Duration,
    /// `false` for a retry past its tenant's budget, whose client is told to give up.
    pub should_retry: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CallResult {
    pub outcome: Outcome,
    pub reason: Option<Reason>,
    pub usage: Usage,
    /// Its answer asks the client to run a tool.
    pub calls_tool: bool,
}

impl CallResult {
    pub fn whole(usage: Usage) -> Self {
        Self { outcome: Outcome::Complete, reason: None, usage, calls_tool: false }
    }

    pub fn cut_short(outcome: Outcome, reason: Reason) -> Self {
        Self { outcome, reason: Some(reason), ..Self::whole(Usage::default()) }
    }
}

/// What the scheduler knows of a call, for its record. Tokens here are estimates.
#[derive(Debug, Clone, PartialEq)]
pub struct Account {
    pub pool: Option<Name>,
    pub backend: Option<BackendId>,
    pub failovers: u32,
    /// By its client's count, or because it repeats a request that failed.
    pub is_retry: bool,
    pub prompt_tokens: u32,
    /// The share of them that its backend should have had in its cache.
    pub cached_share: f64,
    /// With the number of its turn.
    pub session: Option<(Session, u32)>,
    /// `None` unless it has a session and has reached an engine.
    pub recomputed_tokens: Option<u32>,
    /// The share of the prompt that its engine should not have reached yet.
    pub unread_share: f64,
    /// From its stream events; for an unstreamed call, from the time that it has run.
    pub output_tokens: u32,
    /// Already corrected by the usage that `handle_end` was given.
    pub split: EngineSplit,
    pub held_by: Option<HeldBy>,
    pub blame: Vec<Blame>,
    pub slowing: Option<weir_meter::Slowing>,
    /// Only while it waits.
    pub place_in_line: Option<u32>,
    /// The wait in the queue that was expected when it arrived; `None` if it did not have to wait.
    pub expected_wait: Option<Duration>,
}
