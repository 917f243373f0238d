//! `[embeddings]`: merging small requests.

use std::time::Duration;

use serde::Deserialize;

use crate::values::{Key, Switch, or};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Embeddings {
    /// How long a small request waits for others to be merged with.
    pub batch_window: Option<Duration>,
    /// The most inputs in a merged request.
    pub batch_inputs: u32,
}

impl Default for Embeddings {
    fn default() -> Self {
        Self { batch_window: None, batch_inputs: 32 }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WrittenEmbeddings {
    batch_window: Switch<Duration>,
    batch_inputs: Key<u32>,
}

impl From<WrittenEmbeddings> for Embeddings {
    fn from(written: WrittenEmbeddings) -> Self {
        Self {
            batch_window: or(written.batch_window, None),
            batch_inputs: or(written.batch_inputs, Self::default().batch_inputs),
        }
    }
}
