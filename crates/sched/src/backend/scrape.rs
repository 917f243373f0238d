//! The last scrape, brought up to date by what we have seen since.

use weir_types::{EngineLoad, Moment};

const FRESH_SECONDS: f64 = 5.0;
/// About how long a request takes to show in the gauges.
const INTAKE_SECONDS: f64 = 0.1;
/// The same number running for this long, with others waiting and places changing hands, is a ceiling.
const PLATEAU_SECONDS: f64 = 0.9;
/// Unless it read prompts for most of that time: then those waiting wait for that, and not for room.
const MOST_PREFILL_SHARE: f64 = 0.6;
/// Or unless each place changed hands more often than this: the gauge misses requests that end in their first step.
const MOST_TURNOVERS: u32 = 8;

#[derive(Debug, Default)]
pub(super) struct Scrape {
    last: Option<(Moment, EngineLoad)>,
    kv_tokens_then: f64,
    acknowledged_since: u32,
    landed_since: u32,
    plateau: Option<Plateau>,
    has_just_landed: bool,
    has_progressed: bool,
}

#[derive(Debug, Clone, Copy)]
struct Plateau {
    running: u32,
    since: Moment,
    landings: u32,
    prefill_seconds: f64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct View {
    /// Each first token or ending since the scrape has let one of those waiting in.
    pub waiting: u32,
    pub running: Option<u32>,
    pub kv_usage: Option<f64>,
    pub kv_tokens_then: f64,
    /// Its counters move with every step, and now stand still.
    pub is_frozen: bool,
}

impl Scrape {
    /// Returns the engine's number of slots when this scrape shows them all taken.
    pub fn handle_load(&mut self, began: Moment, load: &EngineLoad, kv_tokens: f64) -> Option<u32> {
        let is_full = load.waiting > Some(0) && load.kv_usage.is_none_or(|usage| usage < 0.85);
        self.plateau = load.running.filter(|running| is_full && *running > 0).map(|running| {
            match self.plateau.filter(|plateau| plateau.running == running) {
                Some(plateau) => Plateau { landings: plateau.landings + self.landed_since, ..plateau },
                None => Plateau { running, since: began, landings: 0, prefill_seconds: 0.0 },
            }
        });
        self.last = Some((began, *load));
        self.kv_tokens_then = kv_tokens;
        // A counter that moves only when a request ends stands still during every long answer.
        let is_by_step = self.landed_since == 0 && !std::mem::take(&mut self.has_just_landed);
        self.has_just_landed = self.landed_since > 0;
        self.has_progressed |= load.counts_steps || (is_by_step && load.progressed == Some(true));
        (self.acknowledged_since, self.landed_since) = (0, 0);
        let is_ceiling = |plateau: &mut Plateau| {
            let seconds = began.seconds_since(plateau.since);
            (1..=MOST_TURNOVERS.saturating_mul(plateau.running)).contains(&plateau.landings)
                && seconds >= PLATEAU_SECONDS
                && plateau.prefill_seconds < MOST_PREFILL_SHARE * seconds
        };
        self.plateau.take_if(is_ceiling).map(|plateau| plateau.running)
    }

    pub fn has_cache_grown(&self, load: &EngineLoad) -> bool {
        self.last.and_then(|(_, last)| last.kv_usage.zip(load.kv_usage)).is_some_and(|(then, now)| now > then)
    }

    pub fn handle_prefill(&mut self, seconds: f64) {
        if let Some(plateau) = &mut self.plateau {
            plateau.prefill_seconds += seconds;
        }
    }

    pub fn handle_acknowledgement(&mut self) {
        self.acknowledged_since = self.acknowledged_since.saturating_add(1);
    }

    pub fn handle_flight_end(&mut self) {
        self.landed_since = self.landed_since.saturating_add(1);
    }

    /// `None` unless a scrape that counts waiting requests began well after `at`.
    pub fn showed_waiting_after(&self, at: Moment) -> Option<bool> {
        let (_, load) = self.last.filter(|(began, _)| began.seconds_since(at) > INTAKE_SECONDS)?;
        Some(load.waiting? > 0 || load.progressed == Some(false))
    }

    /// `None` when there is no scrape fresh enough to go by.
    pub fn current(&self, now: Moment) -> Option<View> {
        let (_, load) = self.last.filter(|(began, _)| now.seconds_since(*began) < FRESH_SECONDS)?;
        (load.waiting.is_some() || load.kv_usage.is_some()).then(|| View {
            waiting: load.waiting.unwrap_or(0).saturating_sub(self.acknowledged_since.max(self.landed_since)),
            running: load.running,
            kv_usage: load.kv_usage,
            kv_tokens_then: self.kv_tokens_then,
            is_frozen: self.has_progressed && load.progressed == Some(false),
        })
    }
}
