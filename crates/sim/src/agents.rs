//! Coding agents in a closed loop. Each plays one session after another, and sends its whole history with each turn.

use std::time::Duration;

use fastrand::Rng;
use weir_types::Moment;

use crate::workload::{Lengths, draw};
use crate::{Job, Prefix, Request};

/// The tools and instructions that every session starts with.
const SYSTEM_TOKENS: u32 = 15_000;
const BLOCK_TOKENS: u32 = 32;
const BUILT_IN_SESSIONS: usize = 200;
/// A built-in session is compacted when it passes this.
const CONTEXT_TOKENS: u32 = 200_000;

/// One request of a session, as sizes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Turn {
    pub prompt_tokens: u32,
    /// How much of its start is the same as in the turn before it.
    pub shared_tokens: u32,
    pub output_tokens: u32,
    /// Since the answer before it.
    pub gap_seconds: f64,
    pub calls_tool: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sessions {
    /// None is empty.
    sessions: Vec<Vec<Turn>>,
    system_tokens: u32,
}

/// A turn with its prompt, to be sent after a pause.
#[derive(Debug, Clone)]
pub struct AgentJob {
    pub job: Job,
    pub pause: Duration,
    pub calls_tool: bool,
    pub starts_session: bool,
}

impl Sessions {
    /// `None` without a turn.
    pub fn new(mut sessions: Vec<Vec<Turn>>) -> Option<Self> {
        sessions.retain(|turns| !turns.is_empty());
        (!sessions.is_empty()).then_some(Self { sessions, system_tokens: SYSTEM_TOKENS })
    }

    /// With about the sizes and gaps of real Claude Code sessions.
    pub fn built_in(seed: u64) -> Self {
        const TURNS: Lengths = [4, 7, 18, 45, 90, 155, 200, 320, 400];
        const FIRST: Lengths = [17_000, 20_000, 25_000, 35_000, 55_000, 80_000, 100_000, 140_000, 160_000];
        const NEW: Lengths = [60, 230, 380, 700, 1600, 4000, 7000, 20_000, 40_000];
        const OUTPUT: Lengths = [20, 105, 140, 216, 420, 900, 1400, 3600, 6000];
        const GAP_SECONDS: Lengths = [1, 4, 6, 10, 25, 170, 400, 3000, 6000];
        let mut random = Rng::with_seed(seed);
        let session = |_| {
            let mut tokens = 0;
            let turns = (0..draw(&TURNS, &mut random)).map(|_| {
                let shared_tokens = if tokens > CONTEXT_TOKENS { 0 } else { tokens };
                tokens = shared_tokens + draw(if shared_tokens == 0 { &FIRST } else { &NEW }, &mut random);
                Turn {
                    prompt_tokens: tokens,
                    shared_tokens,
                    output_tokens: draw(&OUTPUT, &mut random),
                    gap_seconds: draw(&GAP_SECONDS, &mut random).into(),
                    calls_tool: random.f64() < 0.86,
                }
            });
            turns.collect()
        };
        Self { sessions: (0..BUILT_IN_SESSIONS).map(session).collect(), system_tokens: SYSTEM_TOKENS }
    }

    pub fn system_tokens(&self) -> u32 {
        self.system_tokens
    }

    pub fn iter(&self) -> impl Iterator<Item = &[Turn]> {
        self.sessions.iter().map(Vec::as_slice)
    }

    /// Multiplies prompts and answers. Gaps are cut to `longest_gap`, and then pass `speed` times as fast.
    pub fn scaled(
        mut self,
        prompt_factor: f64,
        output_factor: f64,
        longest_gap: Duration,
        speed: f64,
    ) -> Self {
        let times = |tokens: u32, factor: f64| (f64::from(tokens) * factor).round() as u32;
        self.system_tokens = times(self.system_tokens, prompt_factor);
        for turn in self.sessions.iter_mut().flatten() {
            turn.prompt_tokens = times(turn.prompt_tokens, prompt_factor).max(1);
            turn.shared_tokens = times(turn.shared_tokens, prompt_factor);
            turn.output_tokens = times(turn.output_tokens, output_factor).max(1);
            turn.gap_seconds = turn.gap_seconds.min(longest_gap.as_secs_f64()) / speed;
        }
        self
    }

    /// The endless turns of one agent.
    pub fn agent(&self, seed: u64) -> impl Iterator<Item = AgentJob> {
        let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..));
        let (mut blocks, mut turns) = (Vec::new(), [].iter());
        std::iter::from_fn(move || {
            let starts_session = turns.len() == 0;
            if starts_session {
                turns = self.sessions[random.usize(..self.sessions.len())].iter();
            }
            let turn: &Turn = turns.next()?;
            blocks.truncate(if starts_session { 0 } else { (turn.shared_tokens / BLOCK_TOKENS) as usize });
            let (count, system) = (turn.prompt_tokens / BLOCK_TOKENS, self.system_tokens / BLOCK_TOKENS);
            let new = blocks.len() as u32..count;
            blocks
                .extend(new.map(|place| if place < system { u64::from(place) + 1 } else { random.u64(..) }));
            let prefix = Prefix { block_tokens: BLOCK_TOKENS, blocks: blocks.as_slice().into() };
            Some(AgentJob {
                job: Job { prefix, ..Job::new(turn.prompt_tokens, turn.output_tokens) },
                pause: Duration::try_from_secs_f64(turn.gap_seconds).unwrap_or_default(),
                calls_tool: turn.calls_tool,
                starts_session,
            })
        })
    }

    /// Adds to a scenario's requests an agent that starts then, with turns enough to last until `end`.
    pub fn add_agent(&self, requests: &mut Vec<Request>, tenant: &str, [start, end]: [Moment; 2], seed: u64) {
        /// No engine is quicker for an output token.
        const QUICKEST_SECONDS: f64 = 0.005;
        let (mut at, mut follows) = (start, None);
        for AgentJob { job, pause, calls_tool, starts_session } in self.agent(seed) {
            let job = Job { arrival: start, ..job };
            at = (at + pause).plus_seconds(QUICKEST_SECONDS * f64::from(job.output_tokens));
            requests.push(Request {
                follows,
                pause,
                calls_tool,
                starts_session,
                ..Request::new(job, tenant, "standard")
            });
            follows = Some(requests.len() - 1);
            if at > end {
                return;
            }
        }
    }
}
