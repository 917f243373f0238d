//! What an engine's steps cost, and how much it holds.

use std::f64::consts::GOLDEN_RATIO;
use std::str::FromStr;

use weir_model::Prices;
use weir_types::{Moment, UnknownWord};

/// The GPU profiles are rounded from published fits for an 8B model; none was measured here.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Profile {
    pub name: &'static str,
    /// At full speed and without noise.
    pub prices: Prices,
    /// Added once to a step that reads any prompt, which many engines take by a slower path.
    pub prefill_step_seconds: f64,
    pub step_tokens: u32,
    pub max_sequences: u32,
    pub kv_tokens: u32,
    /// The longest sequence, where the KV cache allows it.
    pub context_tokens: u32,
    pub prefix_cache: PrefixCache,
    /// The delay before a request is queued, as for tokenising it.
    pub intake_seconds: f64,
    pub intake_token_seconds: f64,
    /// The standard deviation of a step's time, as a share of it.
    pub noise: f64,
    pub drift: Option<Drift>,
}

/// What an engine keeps of a prompt for later ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PrefixCache {
    Off,
    /// As in vLLM: whatever fits in the KV cache, and this much more in other memory. Fetching that takes no time here.
    Blocks {
        offloaded_tokens: u32,
    },
    /// As in llama.cpp: the last prompt of each slot. It reports no use of its KV cache.
    Slots,
}

/// Spells in which an engine is slower or faster than usual, as beside a noisy neighbour.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Drift {
    /// The standard deviation of the logarithm of a spell's speed.
    pub spread: f64,
    pub spell_seconds: f64,
}

impl Drift {
    /// What a step's time is multiplied by. `phase` is an engine's own number from 0 to 1.
    pub(crate) fn factor(self, now: Moment, phase: f64) -> f64 {
        // Steps of the golden ratio spread evenly, so that even a few spells are a fair sample.
        let rank = (phase + (now.seconds() / self.spell_seconds).floor() * GOLDEN_RATIO).fract();
        // Tukey's lambda distribution, which here is near the normal one, and bounded.
        let deviations = 4.91 * (rank.powf(0.14) - (1.0 - rank).powf(0.14));
        (self.spread * deviations).exp()
    }
}

impl Profile {
    pub const A100: Self = Self {
        name: "a100",
        prices: Prices {
            step: 12e-3,
            output_token: 57e-6,
            held_token: 65e-9,
            prompt_token: 57e-6,
            pair: 2.6e-9,
        },
        prefill_step_seconds: 0.0,
        step_tokens: 2048,
        max_sequences: 256,
        kv_tokens: 400_000,
        context_tokens: 262_144,
        prefix_cache: PrefixCache::Blocks { offloaded_tokens: 0 },
        intake_seconds: 0.0,
        intake_token_seconds: 0.0,
        noise: 0.0,
        drift: None,
    };
    pub const H100: Self = Self {
        name: "h100",
        prices: Prices {
            step: 6e-3,
            output_token: 17e-6,
            held_token: 40e-9,
            prompt_token: 17e-6,
            pair: 1e-9,
        },
        step_tokens: 8192,
        max_sequences: 1024,
        kv_tokens: 467_000,
        ..Self::A100
    };
    pub const TIGHT_KV: Self = Self { name: "tight-kv", kv_tokens: 40_000, ..Self::A100 };
    pub const FEW_SLOTS: Self = Self { name: "few-slots", max_sequences: 16, ..Self::A100 };
    /// vLLM with SmolLM2-135M on two cores: 31 ms a step, 1.5 ms a decoding sequence, 850 prompt tokens a second.
    pub const CPU: Self = Self {
        name: "cpu",
        prices: Prices {
            step: 31e-3,
            output_token: 1.5e-3,
            held_token: 0.0,
            prompt_token: 1.0 / 850.0,
            pair: 0.0,
        },
        max_sequences: 128,
        kv_tokens: 93_000,
        context_tokens: 4096,
        ..Self::A100
    };

    pub const GPUS: [Self; 4] = [Self::A100, Self::H100, Self::TIGHT_KV, Self::FEW_SLOTS];
    pub const ALL: [Self; 5] = [Self::A100, Self::H100, Self::TIGHT_KV, Self::FEW_SLOTS, Self::CPU];
    pub const NAMES: [&'static str; 5] = ["a100", "h100", "tight-kv", "few-slots", "cpu"];

    /// The most prompt and output tokens that one request can have.
    pub fn longest_sequence_tokens(&self) -> u32 {
        self.context_tokens.min(self.kv_tokens)
    }
}

impl FromStr for Profile {
    type Err = UnknownWord;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.into_iter().find(|profile| profile.name == name);
        known.ok_or_else(|| UnknownWord { given: name.to_owned(), known: &Self::NAMES })
    }
}
