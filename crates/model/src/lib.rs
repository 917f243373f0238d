//! The model of one engine: what work costs it, how much it holds, and which prefixes it has cached.
//!
//! It is learned from what the engine does, and is told nothing of its kind. There is no I/O or clock here.

mod cache_size;
mod cost;
mod fit;
mod hits;
mod idle;
mod learned;
mod memory;
mod prefixes;
mod work;

use weir_types::Moment;

pub use cost::Cost;
pub use learned::Learned;
pub use memory::Memory;
pub use prefixes::{PrefixMatch, Prefixes};
pub use work::{Load, Prices, Work};

/// A cache that holds this many times the prompts of its slots has other memory too.
const BEYOND_SLOTS_FACTOR: f64 = 2.5;

#[derive(Debug, Default)]
pub struct Model {
    pub cost: Cost,
    pub memory: Memory,
    pub prefixes: Prefixes,
    /// Of an engine that says it keeps the last prompt of each.
    stated_slots: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
pub struct Cache {
    pub tokens: f64,
    /// Set where it holds this many prompts, whatever their length. Then the shortest overwrites a whole session, and
    /// not always the one that has been idle longest.
    pub slots: Option<usize>,
}

impl Model {
    /// The time that `work` takes out of an engine that is kept full of the same, with no step over `longest_step`.
    ///
    /// Sequences share the fixed cost of a step. How many do is limited by the step's length, or else by memory.
    pub fn engine_seconds(&self, work: Work, longest_step: f64, most_sequences: Option<u32>) -> f64 {
        let prices = self.cost.prices();
        let own_seconds = prices.seconds(work);
        let load = Load { sequences: work.output_tokens, kv_tokens: work.held_tokens };
        let steps =
            self.memory.fill(load).max(most_sequences.map_or(0.0, |it| load.sequences / f64::from(it)));
        let fixed_share = if load.sequences > 0.0 { (prices.step / longest_step).min(0.9) } else { 0.0 };
        (own_seconds / (1.0 - fixed_share)).max(own_seconds + steps * prices.step)
    }

    /// What the engine may be asked to keep for later requests, with the prompts that are in use.
    pub fn cache(&self) -> Option<Cache> {
        let tokens = self.prefixes.room(self.memory.steady_kv_capacity())?;
        let usual_tokens = BEYOND_SLOTS_FACTOR * self.prefixes.hits.mean_prompt_tokens();
        let slots = self.stated_slots.filter(|slots| tokens < f64::from(*slots) * usual_tokens);
        Some(Cache { tokens, slots: slots.map(|slots| slots.max(1) as usize) })
    }

    pub fn handle_stated_slots(&mut self, now: Moment, slots: u32) {
        if self.stated_slots.replace(slots) != Some(slots) || self.memory.slots().is_none() {
            self.memory.handle_slots_full(now, slots.into());
        }
    }

    /// Engines restart with other settings.
    pub fn handle_restart(&mut self) {
        self.cost.doubt();
        self.memory.forget();
        self.prefixes.forget();
    }
}

/// Moves `mean` towards `sample` by `weight`, from 0 to 1.
pub fn blend(mean: &mut f64, sample: f64, weight: f64) {
    *mean += weight * (sample - *mean);
}
