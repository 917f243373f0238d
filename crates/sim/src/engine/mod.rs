//! A continuous-batching engine, step by step, with the scheduling rules of vLLM V1.
//!
//! The caller owns the clock: it asks for `next_step_end`, and calls `finish_step` when that time has come.

mod kv;
mod output;
mod sequence;
mod slots;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use weir_model::Work;
use weir_types::Moment;

use self::kv::Kv;
pub use self::output::{Finished, Stats, Step, Token, Truth};
use self::sequence::Sequence;
use self::slots::Slots;
use crate::{Job, PrefixCache, Profile};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the maximum context length is {limit_tokens} tokens, and the prompt has {prompt_tokens}")]
pub struct TooLong {
    pub prompt_tokens: u32,
    pub limit_tokens: u32,
}

pub struct Engine {
    profile: Profile,
    random: fastrand::Rng,
    drift_phase: f64,
    speed: f64,
    hung: bool,
    kv: Kv,
    slots: Slots,
    /// Submitted but not yet seen by the scheduler, in order of the time from which it can be.
    intake: VecDeque<(Moment, Sequence)>,
    waiting: VecDeque<Sequence>,
    /// Oldest first.
    running: Vec<Sequence>,
    /// The end of the step in progress, and the tokens that it computes.
    step: Option<(Moment, u32)>,
    counters: Stats,
    published: Stats,
}

impl Engine {
    pub fn new(profile: Profile, seed: u64) -> Self {
        Self {
            profile,
            random: fastrand::Rng::with_seed(seed),
            drift_phase: fastrand::Rng::with_seed(!seed).f64(),
            speed: 1.0,
            hung: false,
            kv: Kv::new(&profile),
            slots: Slots::default(),
            intake: VecDeque::new(),
            waiting: VecDeque::new(),
            running: Vec::new(),
            step: None,
            counters: Stats::default(),
            published: Stats::default(),
        }
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// What a scrape would show now.
    pub fn stats(&self) -> &Stats {
        &self.published
    }

    /// The true number of requests in the engine.
    pub fn requests(&self) -> usize {
        self.intake.len() + self.waiting.len() + self.running.len()
    }

    /// Of a request that is still in the engine.
    pub fn truth(&self, id: u64) -> Option<Truth> {
        self.sequences().find(|sequence| sequence.id == id).map(|sequence| sequence.truth)
    }

    /// Takes a request. Its output is cut where it would pass the context limit.
    pub fn submit(&mut self, now: Moment, id: u64, job: &Job) -> Result<(), TooLong> {
        let prompt_tokens = job.prompt_tokens.max(1);
        let limit_tokens = self.profile.longest_sequence_tokens();
        let room = limit_tokens.checked_sub(prompt_tokens).filter(|&room| room >= job.output_tokens.min(1));
        let output_tokens = room.ok_or(TooLong { prompt_tokens, limit_tokens })?.min(job.output_tokens);
        let job = Job { prompt_tokens, output_tokens, ..job.clone() };
        let (blocks, block_tokens) = (job.whole_blocks(), job.prefix.block_tokens);
        if let Some(count @ 1..) = job.precached_tokens.checked_div(block_tokens) {
            let blocks = blocks.get(..count as usize).unwrap_or(blocks);
            blocks.iter().for_each(|&id| self.kv.hold(id, block_tokens));
            self.kv.release(blocks, 0);
            self.kv.grow(0);
        }
        let delay =
            self.profile.intake_seconds + self.profile.intake_token_seconds * f64::from(prompt_tokens);
        let ready = now.plus_seconds(delay);
        let place = self.intake.partition_point(|(other, _)| *other <= ready);
        let shares_blocks = matches!(self.profile.prefix_cache, PrefixCache::Blocks { .. });
        self.intake.insert(place, (ready, Sequence::new(now, id, job, shares_blocks)));
        if self.step.is_none() && !self.hung {
            self.start_step(now);
        }
        Ok(())
    }

    /// Drops a request and frees its room. The step in progress takes as long as it would have.
    pub fn cancel(&mut self, id: u64) -> Option<Truth> {
        if let Some(place) = self.running.iter().position(|sequence| sequence.id == id) {
            let mut sequence = self.running.remove(place);
            sequence.release(&mut self.kv);
            return Some(sequence.truth);
        }
        if let Some(place) = self.waiting.iter().position(|sequence| sequence.id == id) {
            return self.waiting.remove(place).map(|sequence| sequence.truth);
        }
        let place = self.intake.iter().position(|(_, sequence)| sequence.id == id)?;
        self.intake.remove(place).map(|(_, sequence)| sequence.truth)
    }

    /// When to call `finish_step`; `None` while idle or hung. Any call that changes the engine can change it.
    pub fn next_step_end(&self) -> Option<Moment> {
        let next = self.step.map(|(end, _)| end).or(self.intake.front().map(|(ready, _)| *ready));
        next.filter(|_| !self.hung)
    }

    /// Ends the step in progress, overwrites `step` with its results, and starts the next.
    pub fn finish_step(&mut self, step: &mut Step) {
        step.tokens.clear();
        step.finished.clear();
        step.computed_tokens = 0;
        let Some(now) = self.next_step_end() else { return };
        step.at = now;
        if let Some((_, computed_tokens)) = self.step.take() {
            step.computed_tokens = computed_tokens;
            self.collect(step);
            self.publish(step);
        }
        self.start_step(now);
    }

    /// 0.5 makes every later step take twice as long.
    pub fn set_speed(&mut self, speed: f64) {
        self.speed = speed.max(1e-6);
    }

    /// Stops all progress. It still takes requests, and still shows its last metrics.
    pub fn hang(&mut self) {
        self.hung = true;
    }

    pub fn resume(&mut self, now: Moment) {
        if std::mem::take(&mut self.hung) {
            match &mut self.step {
                Some((end, _)) => *end = now.max(*end),
                None => self.start_step(now),
            }
        }
    }

    /// Starts afresh, with an empty cache and zeroed counters. Returns the requests that were lost.
    pub fn restart(&mut self, profile: Profile) -> Vec<u64> {
        let lost = self.sequences().map(|sequence| sequence.id).collect();
        *self = Self::new(profile, self.random.u64(..));
        lost
    }

    fn sequences(&self) -> impl Iterator<Item = &Sequence> {
        self.running.iter().chain(&self.waiting).chain(self.intake.iter().map(|(_, sequence)| sequence))
    }

    fn collect(&mut self, step: &mut Step) {
        for sequence in &mut self.running {
            if sequence.advance(step.at, &mut self.counters) {
                step.tokens.push(Token { id: sequence.id, count: sequence.truth.output_tokens });
            }
            if sequence.is_done() {
                sequence.release(&mut self.kv);
                step.finished.push(Finished { id: sequence.id, truth: sequence.truth });
            }
        }
        if !step.finished.is_empty() {
            self.running.retain(|sequence| !sequence.is_done());
        }
    }

    fn publish(&mut self, step: &Step) {
        let seconds = |span: Option<Duration>| span.unwrap_or_default().as_secs_f64();
        let counters = &mut self.counters;
        for Finished { truth, .. } in &step.finished {
            counters.finished += 1;
            counters.queue_seconds += seconds(truth.queue());
            counters.prefill_seconds += seconds(truth.prefill());
            counters.decode_seconds += seconds(truth.decode());
        }
        counters.steps += 1;
        counters.computed_tokens += u64::from(step.computed_tokens);
        counters.running = self.running.len() as u32;
        counters.waiting = self.waiting.len() as u32;
        counters.kv_usage = self.kv.held_tokens() as f64 / f64::from(self.profile.kv_tokens.max(1));
        self.published = *counters;
    }

    fn start_step(&mut self, now: Moment) {
        while let Some((_, mut sequence)) = self.intake.pop_front_if(|(ready, _)| *ready <= now) {
            sequence.truth.queued = Some(now);
            self.waiting.push_back(sequence);
        }
        if self.running.is_empty() && self.waiting.is_empty() {
            return;
        }
        let step_tokens = self.profile.step_tokens.max(1);
        let mut budget = step_tokens;
        let preemptions = self.counters.preemptions;
        self.continue_running(&mut budget);
        if self.counters.preemptions == preemptions {
            self.admit_waiting(now, &mut budget);
        }
        let scheduled = self.running.iter().filter(|sequence| sequence.scheduled_tokens > 0);
        let work =
            scheduled.fold(Work { steps: 1.0, ..Work::default() }, |work, it| work + it.scheduled_work());
        let mut seconds = self.profile.prices.seconds(work);
        if work.prompt_tokens > 0.0 {
            seconds += self.profile.prefill_step_seconds;
        }
        // The sum of two uniform draws: bounded, with a standard deviation of 1.
        let draw = (self.random.f64() + self.random.f64() - 1.0) * 6f64.sqrt();
        let drift = self.profile.drift.map_or(1.0, |drift| drift.factor(now, self.drift_phase));
        let jitter = (1.0 + self.profile.noise * draw).max(0.1) * drift;
        self.step = Some((now.plus_seconds((seconds * jitter / self.speed).max(1e-6)), step_tokens - budget));
    }

    /// Running sequences go first. One that finds no room takes it from the newest, which starts over later.
    fn continue_running(&mut self, budget: &mut u32) {
        let mut place = 0;
        while *budget > 0
            && let Some(sequence) = self.running.get_mut(place)
        {
            let tokens = sequence.missing_tokens().min(*budget);
            if u64::from(tokens) <= self.kv.free_tokens() {
                sequence.schedule(tokens, &mut self.kv);
                *budget -= tokens;
                place += 1;
            } else if let Some(mut newest) = self.running.pop() {
                newest.release(&mut self.kv);
                newest.truth.preemptions += 1;
                self.counters.preemptions += 1;
                self.waiting.push_front(newest);
            }
        }
    }

    /// First come, first served: a request that does not fit holds up all behind it.
    fn admit_waiting(&mut self, now: Moment, budget: &mut u32) {
        while *budget > 0
            && self.running.len() < self.profile.max_sequences.max(1) as usize
            && let Some(mut sequence) =
                self.waiting.pop_front_if(|next| next.try_start(now, &mut self.kv, &mut self.counters))
        {
            if self.profile.prefix_cache == PrefixCache::Slots {
                let is_running = |id| self.running.iter().any(|other| other.id == id);
                let cached =
                    self.slots.take(self.profile.max_sequences, sequence.id, &sequence.job, is_running);
                self.kv.grow(cached);
                (sequence.held_tokens, sequence.truth.cached_tokens) = (cached, cached);
                self.counters.prefix_hit_tokens += u64::from(cached);
            }
            let tokens = sequence.missing_tokens().min(*budget);
            sequence.schedule(tokens, &mut self.kv);
            *budget -= tokens;
            self.running.push(sequence);
        }
    }
}
