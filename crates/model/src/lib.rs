//! The model of one engine: what work costs it, how much it holds, and which prefixes it has cached.
//!
//! It is learned from what the engine does, and is told nothing of its kind. There is no I/O or clock here.

mod cost;
mod fit;
mod hits;
mod idle;
mod learned;
mod memory;
mod prefixes;
mod work;

pub use cost::Cost;
pub use learned::Learned;
pub use memory::Memory;
pub use prefixes::{Found, Prefixes};
pub use work::{Load, Prices, Work};

#[derive(Debug, Default)]
pub struct Model {
    pub cost: Cost,
    pub memory: Memory,
    pub prefixes: Prefixes,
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

    /// The tokens of prompts that the engine keeps for later requests, those in use included.
    pub fn cache_tokens(&self) -> Option<f64> {
        self.prefixes.capacity(self.memory.steady_kv_capacity())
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
