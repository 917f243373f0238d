//! `[embeddings]`: merging small requests.

use std::time::Duration;

use serde::Deserialize;
use toml::Value;

use crate::values::{FromValue, Key, Switch, given, or};

/// The longest window for `"auto"`.
const AUTO_WINDOW: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Embeddings {
    /// The longest that a small request waits for others to be merged with.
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
    batch_window: Switch<Window>,
    batch_inputs: Key<u32>,
}

struct Window(Duration);

impl FromValue for Window {
    fn from_value(value: &Value) -> Result<Self, String> {
        if value.as_str() == Some("auto") {
            Ok(Self(AUTO_WINDOW))
        } else {
            Duration::from_value(value).map(Self)
        }
    }
}

impl From<WrittenEmbeddings> for Embeddings {
    fn from(written: WrittenEmbeddings) -> Self {
        Self {
            batch_window: given(written.batch_window).flatten().map(|window| window.0),
            batch_inputs: or(written.batch_inputs, Self::default().batch_inputs),
        }
    }
}
