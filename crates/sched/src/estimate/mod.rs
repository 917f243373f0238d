//! Guesses that reported figures correct.

mod output;
mod prompt;
mod recent;
mod wait;

pub(crate) use output::{MOST_CHOICES, OutputEstimator};
pub(crate) use prompt::PromptEstimator;
pub(crate) use recent::Recent;
pub(crate) use wait::Drain;
